"""The scores behind an output that is a choice: an index, a flag or a rounded number."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from parity.core.tensors import Array
from parity.sources import graph
from parity.sources.graph import Graph

KEEP_THE_ORDER = ("Identity", "StopGradient", "Reshape", "Squeeze", "ExpandDims", "Minimum", "Maximum", "ClipByValue")
THRESHOLDS = ("Greater", "GreaterEqual", "Less", "LessEqual")
TO_MIDDLE = {"Round": 0, "Rint": 0, "Floor": -0.5, "Ceil": 0.5}  # of the whole numbers that a value may become


@dataclass(frozen=True)
class Choice:
    kind: str  # "index": the scores' last axis is chosen along; "flag": they are above or below 0; or "rounding"
    # Tensors of the loaded graph. After a softmax or a sigmoid, the probabilities may tie and so may the logits.
    scores: list[Any]

    def margins(self, scores: Array, actual: Array, expected: Array) -> Array:
        """For each element, how far the scores would have to move for the engine's answer to be the right one."""
        actual, expected = actual.astype(float).reshape(-1), expected.astype(float).reshape(-1)
        if self.kind == "rounding":
            return np.asarray(np.where(actual == np.rint(actual), abs(actual - scores.reshape(-1)) - 0.5, np.inf))
        if self.kind == "flag":
            return np.where(np.isin(actual, (0, 1)), abs(scores.reshape(-1)), np.inf)
        rows = scores.reshape(-1, scores.shape[-1])
        valid = np.isin(actual, np.arange(rows.shape[1]))
        chosen, right = (np.where(valid, side, 0).astype(int).reshape(len(rows), -1) for side in (actual, expected))
        gaps = abs(np.take_along_axis(rows, chosen, 1) - np.take_along_axis(rows, right, 1))
        return np.where(valid, gaps.reshape(-1), np.inf)


def logits_of(tensor: Any, squashing: tuple[str, ...]) -> list[Any]:
    """What went into the op that made this tensor, if it is one of those."""
    if tensor.op.type in ("Identity", "IdentityN"):
        return logits_of(tensor.op.inputs[tensor.value_index], squashing)
    return [tensor.op.inputs[0]] if tensor.op.type in squashing else []


def behind(tensor: Any) -> Choice | None:
    """Adds the ops that give the scores to the tensor's graph."""
    op = tensor.op
    if op.type == "IdentityN":
        return behind(op.inputs[tensor.value_index])
    if op.type in KEEP_THE_ORDER or op.type == "Cast":
        source = op.inputs[0]
        found = behind(source)
        if not found and op.type == "Cast" and source.dtype.is_floating and tensor.dtype.is_integer:
            return Choice("rounding", [source - 0.5 * tf.sign(source)])
        return found
    if not (op.inputs and op.inputs[0].dtype.is_floating):
        return None
    source = op.inputs[0]
    if op.type in ("ArgMax", "ArgMin") and source.shape.rank:
        axis, axes = int(tf.get_static_value(op.inputs[1])) % source.shape.rank, range(source.shape.rank)
        order = [*(other for other in axes if other != axis), axis]
        before = logits_of(source, ("Sigmoid", "Softmax") if axis == axes[-1] else ("Sigmoid",))
        return Choice("index", [tf.transpose(scores, order) for scores in (source, *before)])
    if op.type == "TopKV2" and tensor.value_index == 1:
        return Choice("index", [source, *logits_of(source, ("Sigmoid", "Softmax"))])
    if op.type in THRESHOLDS:
        level = op.inputs[1]
        before = [logits - tf.math.log(level / (1 - level)) for logits in logits_of(source, ("Sigmoid",))]
        return Choice("flag", [source - level, *before])
    if op.type in TO_MIDDLE:
        return Choice("rounding", [source + TO_MIDDLE[op.type]])
    return None


def of_outputs(frozen: Graph) -> tuple[Any, list[Choice | None]]:
    """The loaded graph, and the choice behind each output."""
    loaded = graph.imported(frozen.definition)
    with loaded.as_default():
        return loaded, [behind(loaded.get_tensor_by_name(graph.full(fetch))) for fetch in frozen.fetches]
