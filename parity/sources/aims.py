"""What a graph tells about its inputs: which are masks, and which values it treats apart."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from parity.sources import graph
from parity.sources.graph import Graph, node_of

COMPARISONS = ("Greater", "Less", "Equal", "NotEqual", "Maximum", "Minimum", "ClipByValue", "FloorMod", "FloorDiv")
RESHAPES = ("Identity", "Reshape", "ExpandDims", "Squeeze", "StridedSlice", "Tile", "BroadcastTo")
MOST_THRESHOLDS = 16


def scalar(node: Any) -> float | None:
    """The value of a constant that is one real number."""
    if getattr(node, "op", "") != "Const":
        return None
    tensor = node.attr["value"].tensor
    dtype = tf.as_dtype(tensor.dtype)
    is_number = (dtype.is_floating or dtype.is_integer) and all(axis.size == 1 for axis in tensor.tensor_shape.dim)
    return float(tf.make_ndarray(tensor).reshape(())) if is_number else None


def thresholds(running: Graph) -> list[float]:
    found: set[float | None] = set()
    for body in [running.definition.node, *(function.node_def for function in running.definition.library.function)]:
        nodes = {node.name: node for node in body}
        for node in body:
            if node.op.startswith(COMPARISONS):
                found |= {scalar(nodes.get(node_of(tensor))) for tensor in node.input}
    return sorted((value for value in found if value is not None and np.isfinite(value)), key=abs)[:MOST_THRESHOLDS]


def is_used_as_mask(frozen: Graph, feed: str) -> bool:
    """Whether it is taken from 1 or turned into a flag, as attention masks are, and indexes nothing."""
    nodes = {node.name: node for node in frozen.definition.node}
    waiting, is_mask = [feed], False
    while waiting:
        name = waiting.pop()
        for user in (node for node in nodes.values() if name in map(graph.short, node.input)):
            is_taken_from_one = user.op == "Sub" and scalar(nodes[node_of(user.input[0])]) == 1
            if is_taken_from_one or (user.op == "Cast" and user.attr["DstT"].type == tf.bool.as_datatype_enum):
                is_mask = True
            elif user.op == "Cast" or user.op in RESHAPES:
                waiting.append(user.name)
            elif "Gather" in user.op or user.op == "OneHot":
                return False
    return is_mask
