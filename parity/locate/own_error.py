"""Each engine op's own error: its output, against TensorFlow's for the very inputs that the engine gave it.

The first or the largest cumulative error cannot find a bad int8 layer, since sound layers drift as far.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from parity.core.tensors import Array, Inner
from parity.sources import graph
from parity.sources import simplify as plain
from parity.sources.graph import Graph, full, node_of

# Ops that engines fold into the one before.
FUSED = {"BiasAdd", "Add", "AddV2", "Sub", "Mul", "Relu", "Relu6", "Identity", "IdentityN", "Squeeze", "Reshape"}
FUSED |= {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}


def live(frozen: Graph) -> dict[str, list[str]]:
    """The nodes that the inputs' values reach, in order, each with those of its inputs that they reach."""
    found: dict[str, list[str]] = {feed: [] for feed in frozen.feeds}
    for op in graph.imported(frozen.definition).get_operations():
        sources = list(dict.fromkeys(tensor.op.name for tensor in op.inputs if tensor.op.name in found))
        if sources and op.type not in graph.SHAPE_OPS:
            found[op.name] = sources
    return found


def covered(sources: dict[str, list[str]], end: str, stops: set[str]) -> tuple[list[str], list[str]]:
    """The nodes from the nearest stops up to `end`, and those stops."""
    inside, starts, waiting = set(), set(), [end]
    while waiting:
        if (name := waiting.pop()) != end and (name in stops or not sources[name]):
            starts.add(name)
        elif name not in inside:
            inside.add(name)
            waiting += sources[name]
    return [name for name in sources if name in inside], [name for name in sources if name in starts]


def fused_into(frozen: Graph) -> dict[str, str]:
    """For a node whose only user is one that engines fold into it, that user."""
    sources, kinds = live(frozen), {node.name: node.op for node in frozen.definition.node}
    users: dict[str, list[str]] = {name: [] for name in sources}
    for name, before in sources.items():
        for source in before:
            users[source].append(name)
    sole = ((name, found[0]) for name, found in users.items() if len(found) == 1)
    return {name: user for name, user in sole if kinds[user] in FUSED and len(sources[user]) == 1}


def natural_ends(frozen: Graph) -> list[str]:
    """Where a layer ends, so that cutting there splits nothing that an engine would fuse."""
    loaded, goes_on = graph.imported(frozen.definition), fused_into(frozen).keys() - set(map(node_of, frozen.fetches))
    names = (name for name, sources in live(frozen).items() if sources and name not in goes_on)
    return [name for name in names if loaded.get_tensor_by_name(full(name)).dtype.is_floating]


def matched(inner: list[Inner], shapes: dict[str, tuple[int, ...]], following: dict[str, str]) -> dict[str, Inner]:
    """Which node each tensor is. Its name lists nodes, separated by `;`. Of several for one node, the last counts."""

    def split(name: str) -> tuple[str, str]:
        layer, op = ["", *(part for part in name.split("/") if part != "batchnorm")][-2:]
        return layer, op

    # Keras 2 and 3 put a layer in different scopes, and build it of different ops.
    by_layer: dict[str, list[str]] = {}
    for name in shapes:
        if scope := split(name)[0]:
            by_layer.setdefault(scope, []).append(name)

    def node_for(part: str, shape: tuple[int, ...]) -> str | None:
        counted = [part, re.sub(r"\d$", "", part), re.sub(r"\d\d$", "", part)]
        own, (layer, op) = [name for name in counted if name in shapes][:1], split(part)
        near = own or by_layer.get(layer, [])
        near = [name for name in near if [n for n in shapes[name] if n != 1] == [n for n in shape if n != 1]]
        return next(iter([name for name in near if split(name)[1] == op] or near[-1:]), None)

    found = {}
    for one in inner:
        parts = [node_for(part, one.values.shape) for part in one.name.split(";")]
        node = later = parts[0]
        while later in following:  # The first is mostly the last of the fused nodes, but not after a MatMul.
            later = following[later]
            node = later if later in parts else node
        if node:
            found[node] = one
    return {name: found[name] for name in shapes if name in found}


def own_outputs(frozen: Graph, shown: dict[str, Array], feeds: dict[str, Array]) -> list[Array]:
    """One run of a graph in which every shown node's users read the engine's value instead."""
    definition = tf.compat.v1.GraphDef()
    definition.CopyFrom(frozen.definition)
    for node in definition.node:
        node.input[:] = [f"{graph.short(t)}/engine" if graph.short(t) in shown else t for t in node.input]
    for name, values in shown.items():
        node = definition.node.add(name=f"{name}/engine", op="Placeholder")
        node.attr["dtype"].type = tf.as_dtype(values.dtype).as_datatype_enum
    given = feeds | {f"{name}/engine:0": values for name, values in shown.items()}
    return list(plain.evaluate(graph.imported(definition), [full(name) for name in shown], given))


def error(got: Array, wanted: Array, about: Inner | None = None) -> float:
    """The larger of RMS error over deviation and largest error over largest value, less what quantising must cost."""
    known = np.isfinite(wanted)
    if not np.isfinite(got[known]).all():
        return np.inf
    a, e = got[known].astype(float), wanted[known].astype(float)
    if not e.size or not (top := max(abs(e).max(), abs(a).max())):
        return 0.0
    step, span = (about.step, about.span) if about else (0, (-np.inf, np.inf))
    rms = (np.sqrt(np.mean((a - e) ** 2)) - step) / max(e.std(), a.std(), top / 100)
    return float(max(rms, (abs(a - e.clip(*span)).max() - step) / top, 0))


@dataclass(frozen=True)
class Survey:
    rows: list[dict[str, Any]]  # per engine op: name, nodes, inputs, own, cumulative
    values: dict[str, Array]  # the engine's tensors, and the model's inputs
    own: dict[str, Array]


def survey(frozen: Graph, sample: list[Array], inner: list[Inner], limit: float) -> Survey:
    sources, feeds = live(frozen), dict(zip(map(full, frozen.feeds), sample, strict=True))
    loaded = graph.imported(frozen.definition)
    names = [name for name in sources if sources[name] and loaded.is_fetchable(loaded.get_operation_by_name(name))]
    names = [name for name in names if loaded.get_tensor_by_name(full(name)).dtype.is_numpy_compatible]
    truth = dict(zip(names, map(np.asarray, plain.evaluate(loaded, list(map(full, names)), feeds)), strict=True))
    shown = matched(inner, {name: value.shape for name, value in truth.items()}, fused_into(frozen))

    random = graph.draws_random(frozen)

    def measured(kept: list[str]) -> Survey:
        values = {name: shown[name].values.reshape(truth[name].shape).astype(truth[name].dtype) for name in kept}
        own, rows = dict(zip(kept, own_outputs(frozen, values, feeds) if kept else [], strict=True)), []
        for name in kept:
            nodes, starts = covered(sources, name, set(kept))
            spoiled = any(not np.isfinite(values[start]).all() for start in starts if start in values)
            spoiled |= random and graph.draws_random(Graph(frozen.definition, starts, [name]))
            errors = 0 if spoiled else error(values[name], own[name], shown[name]), error(values[name], truth[name])
            rows.append({"name": name, "nodes": nodes, "inputs": starts, "own": errors[0], "cumulative": errors[1]})
        return Survey(rows, values | dict(zip(frozen.feeds, sample, strict=True)), own)

    # A tensor that is not the node that it is named for looks wrong, and so does its user. Without it both are well.
    best = measured(list(shown))
    for suspect in [row["name"] for row in best.rows if row["own"] > limit][:8]:
        over = [row for row in best.rows if row["own"] > limit]
        if any(suspect in row["inputs"] for row in over):
            trial = measured([row["name"] for row in best.rows if row["name"] != suspect])
            best = trial if sum(row["own"] > limit for row in trial.rows) <= len(over) - 2 else best
    return best
