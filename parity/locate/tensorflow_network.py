"""A frozen TensorFlow graph as a Network, and as layers to cut it at."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from parity.core.errors import Error, gist
from parity.core.findings import Layer, Structure
from parity.core.tensors import Array
from parity.locate.network import Network
from parity.sources import graph, simplify
from parity.sources.graph import Graph, full, short

FUSED = {"BiasAdd", "Add", "AddV2", "Sub", "Mul", "Relu", "Relu6", "Identity", "IdentityN", "Squeeze", "Reshape"}
FUSED |= {"RealDiv", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}
FUSED |= {"FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs"}


def live(loaded: Any, frozen: Graph) -> dict[str, list[str]]:
    """The tensors that the inputs' values reach, in order, each with those of its op's inputs that they reach."""
    found: dict[str, list[str]] = {feed: [] for feed in frozen.feeds}
    for op in loaded.get_operations():
        sources = list(dict.fromkeys(short(tensor.name) for tensor in op.inputs if short(tensor.name) in found))
        if sources and op.type not in graph.SHAPE_OPS:
            used = [tensor for tensor in op.outputs if tensor.consumers() or short(tensor.name) in frozen.fetches]
            found |= {short(tensor.name): sources for tensor in used}
    return found


def in_branches(loaded: Any) -> set[str]:
    """The nodes inside TensorFlow 1's loops and conditions, which have no single value."""
    depths: dict[str, int] = {}
    for op in loaded.get_operations():
        before = [*(tensor.op for tensor in op.inputs), *op.control_inputs]
        of_loop = any(source.type in ("Enter", "LoopCond") for source in before)
        steps = {"Enter": 1, "Exit": -1} if of_loop else {"Enter": 1, "Exit": -1, "Switch": 1, "Merge": -1}
        depths[op.name] = max((depths.get(source.name, 0) for source in before), default=0) + steps.get(op.type, 0)
    return {name for name, depth in depths.items() if depth > 0}


def stand_in(tensor: str) -> str:
    return f"{tensor.replace(':', '/result')}/as_read"


def with_stand_ins(frozen: Graph, dtypes: dict[str, Any]) -> Any:
    """The graph with an Identity between each of these tensors and its users, so that it can be fed and fetched."""
    definition = tf.compat.v1.GraphDef()
    definition.CopyFrom(frozen.definition)
    for node in definition.node:
        node.input[:] = [stand_in(short(tensor)) if short(tensor) in dtypes else tensor for tensor in node.input]
    for name, dtype in dtypes.items():
        definition.node.add(name=stand_in(name), op="Identity", input=[name]).attr["T"].type = dtype.as_datatype_enum
    return graph.imported(definition)


def random_tensors(frozen: Graph, sources: dict[str, list[str]]) -> set[str]:
    if not graph.draws_random(frozen):
        return set()
    return {name for name, before in sources.items() if graph.draws_random(Graph(frozen.definition, before, [name]))}


def network(frozen: Graph) -> Network:
    loaded = graph.imported(frozen.definition)
    sources, hidden = live(loaded, frozen), in_branches(loaded)
    found = {name: loaded.get_tensor_by_name(full(name)) for name in sources}
    dtypes = {
        name: tensor.dtype
        for name, tensor in found.items()
        if tensor.op.name not in hidden and graph.spec_of(name, tensor).dtype.kind in "biuf"
    }

    @cache
    def session() -> Any:
        return simplify.unoptimised_session(with_stand_ins(frozen, dtypes))

    def compute(sample: list[Array], wanted: Sequence[str], replaced: dict[str, Array]) -> dict[str, Array]:
        feeds = dict(zip(map(full, frozen.feeds), sample, strict=True))
        feeds |= {full(stand_in(name)): values for name, values in replaced.items()}
        try:
            results = session().run(list(map(full, wanted)), feeds)
        except (tf.errors.OpError, ValueError) as problem:
            raise Error(f"TensorFlow cannot go on from the engine's tensors ({gist(problem)})") from problem
        return dict(zip(wanted, map(np.asarray, results), strict=True))

    kinds = {name: tensor.op.type for name, tensor in found.items()}
    return Network(
        frozen.feeds, frozen.fetches, sources, kinds, list(dtypes), compute, FUSED, random_tensors(frozen, sources)
    )


def structure(frozen: Graph) -> Structure:
    """Its layers end where cutting splits nothing that an engine would fuse."""
    whole, loaded = network(frozen), graph.imported(frozen.definition)
    ends = [name for name in whole.visible if name in frozen.fetches or name not in whole.fused_into]
    ends = [name for name in ends if whole.sources[name] and loaded.get_tensor_by_name(full(name)).dtype.is_floating]
    spans = {end: whole.covered(end, set(ends)) for end in ends}
    labels, layers = whole.labels({end: nodes for end, (nodes, _) in spans.items()}), []
    for end, (nodes, starts) in spans.items():
        needed = {node.name for node in graph.upstream(Graph(frozen.definition, [], [end]))}
        layers.append(Layer(end, nodes, inputs=starts, feeds=sorted(needed & set(frozen.feeds)), label=labels[end]))
    return Structure(layers, frozen.feeds, frozen.fetches)
