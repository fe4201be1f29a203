"""A frozen graph as layers: the runs of nodes that an engine computes as one op."""

from __future__ import annotations

from parity.core.findings import Layer, Structure
from parity.sources import graph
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


def structure(frozen: Graph) -> Structure:
    sources, ends = live(frozen), natural_ends(frozen)
    layers = []
    for end in ends:
        nodes, starts = covered(sources, end, set(ends))
        needed = {node.name for node in graph.upstream(Graph(frozen.definition, [], [end]))}
        layers.append(Layer(end, nodes, inputs=starts, feeds=sorted(needed & set(frozen.feeds))))
    return Structure(layers, frozen.feeds, frozen.fetches)
