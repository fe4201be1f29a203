"""A model's own sensitivity: how far its outputs move when every op rounds otherwise than TensorFlow does.

An op that rounds gets noise of a few steps, with random signs, on its operands and its result. An op that only moves or
picks values gets none. At fp32 neither does arithmetic on numbers of few digits, which is exact on any engine, so an
engine that rounds a half the wrong way has no excuse.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from parity.core.tensors import Array
from parity.sources import graph, simplify
from parity.sources.graph import Graph

v1 = tf.compat.v1
# The noise, as a share of each value, and the least of it: fp16 loses what lies below its smallest step.
FP32_NOISE, FP16_NOISE, FP16_UNDERFLOW = 16 * 2**-23, 2**-11, 2**-24
EXACT_OPS = {
    "Abs", "BatchToSpaceND", "BroadcastTo", "Cast", "Ceil", "CheckNumerics", "ClipByValue", "ConcatV2", "Const",
    "DepthToSpace", "EnsureShape", "ExpandDims", "Fill", "Floor", "Gather", "GatherNd", "GatherV2", "Identity",
    "IdentityN", "Max", "MaxPool", "MaxPool3D", "Maximum", "Min", "Minimum", "MirrorPad", "Neg", "OneHot", "OnesLike",
    "Pack", "Pad", "PadV2", "Placeholder", "Relu", "Relu6", "Reshape", "ResizeNearestNeighbor", "ReverseV2", "Rint",
    "Round", "Select", "SelectV2", "Sign", "Slice", "Snapshot", "SpaceToBatchND", "SpaceToDepth", "Split", "SplitV",
    "Squeeze", "StopGradient", "StridedSlice", "Tile", "TopKV2", "Transpose", "Unpack", "ZerosLike",
}  # fmt: skip
# In these, large terms may cancel, so the noise is a share of the terms and not of the result.
SUMS = {
    "AddN", "AvgPool", "BatchMatMul", "BatchMatMulV2", "Conv2D", "Conv2DBackpropInput", "Conv3D", "Cumsum",
    "DepthwiseConv2dNative", "Einsum", "MatMul", "Mean", "Sum",
}  # fmt: skip
# Unlike exp or tanh, these are not approximated: where float32 can hold the true result, every engine gives it.
ARITHMETIC = SUMS | {
    "Add", "AddV2", "BiasAdd", "Div", "DivNoNan", "FloorDiv", "FloorMod", "LeakyRelu", "Mod", "Mul", "Prod", "RealDiv",
    "ScatterNd", "Square", "SquaredDifference", "Sub", "TruncateDiv", "TruncateMod", "UnsortedSegmentSum",
}  # fmt: skip
SIGN_OF_ZERO = 1e-30  # A Fourier transform of silence gives zeros of either sign, and their angle depends on it.
DRAWS = 2  # each of which is run with both signs


def rounds(op: Any) -> bool:
    return op.type not in EXACT_OPS and any(out.dtype.is_floating or out.dtype.is_complex for out in op.outputs)


def has_loops(frozen: Graph) -> bool:
    """No noise can be added inside a loop or a branch."""
    return bool(graph.op_types(frozen) & {*simplify.CONTROL_FLOW, "While", "StatelessWhile", "If", "StatelessIf"})


def is_exact(frozen: Graph, tensors: list[Any]) -> bool:
    """Whether nothing that rounds lies between the inputs and these tensors of the loaded graph."""
    own = {node.name for node in frozen.definition.node}
    seen, waiting = set(), [tensor.op for tensor in tensors]
    while waiting:
        if (op := waiting.pop()) not in seen:
            seen.add(op)
            waiting += [tensor.op for tensor in op.inputs]
    return not any(op.name in own and rounds(op) for op in seen)


def size_of_terms(result: Any) -> Any:
    op = result.op
    if result.dtype.is_complex:  # as after a Fourier transform, which mixes all of a row
        return tf.sqrt(tf.reduce_mean(tf.square(tf.abs(result))))
    if op.type not in SUMS:
        return tf.abs(result)
    squares = [tf.square(operand) if operand.dtype.is_floating else operand for operand in op.inputs]
    summed = op.graph.create_op(op.type, squares, attrs=dict(op.node_def.attr)).outputs[0]
    return tf.abs(result) + tf.sqrt(tf.abs(summed))


def quantiser_step(op: Any) -> Any:
    low, high = op.inputs[1:] if len(op.inputs) == 3 else (op.get_attr("min"), op.get_attr("max"))
    return (high - low) / (2 ** op.get_attr("num_bits") - 1)


def has_few_digits(values: Any) -> Any:
    return tf.equal(tf.cast(tf.cast(values, tf.float16), values.dtype), values)


def has_weights(op: Any) -> bool:
    return any(word in op.type for word in ("Conv", "MatMul", "Einsum"))


def amplitude(result: Any, halved: bool, floor: Any) -> Any:
    op = result.op
    if op.type.startswith("FakeQuant"):  # Rounding to the next step is rounding too.
        return quantiser_step(op) / 3
    size = size_of_terms(result)
    if has_weights(op):
        size += tf.cast(floor, size.dtype)
    if halved or result.dtype == tf.float16:
        return FP16_NOISE * size + FP16_UNDERFLOW
    if result.dtype.is_complex:
        return FP32_NOISE * size + SIGN_OF_ZERO
    if rounds(op) and op.type not in ARITHMETIC:
        return FP32_NOISE * size
    is_exact_here = has_few_digits(result)
    if op.type in SUMS:  # A sum whose terms all but cancel has few digits too, and is far from exact.
        is_exact_here = tf.reduce_all(is_exact_here)
    return tf.where(is_exact_here, tf.zeros_like(size), FP32_NOISE * size)


class Noisy:
    """The frozen graph with noise after its ops."""

    def __init__(self, frozen: Graph, halved: bool) -> None:
        loaded = graph.imported(frozen.definition)
        self.feeds = [loaded.get_tensor_by_name(graph.full(feed)) for feed in frozen.feeds]
        fetches = [loaded.get_tensor_by_name(graph.full(fetch)) for fetch in frozen.fetches]
        ops = [op for op in loaded.get_operations() if rounds(op)]
        results = [out for op in ops for out in op.outputs] + (self.feeds if halved else [])
        users = {result.name: list(result.consumers()) for result in results}
        for operand in (one for op in ops for one in op.inputs if one.name not in users and one.op.type != "Const"):
            users[operand.name] = [user for user in operand.consumers() if rounds(user)]
        results = [loaded.get_tensor_by_name(name) for name in users]
        results = [result for result in results if result.dtype.is_floating or result.dtype.is_complex]
        with loaded.as_default():
            self.draw, self.sign = v1.placeholder(tf.int32, []), v1.placeholder(tf.float32, [])
            self.floor = v1.placeholder(tf.float32, [])
            noisy = {result.name: self.with_noise(result, at, halved) for at, result in enumerate(results)}
        for result in results:
            for user in users[result.name]:
                for place in [place for place, operand in enumerate(user.inputs) if operand is result]:
                    user._update_input(place, noisy[result.name])
        self.fetches = [noisy.get(fetch.name, fetch) if rounds(fetch.op) else fetch for fetch in fetches]
        self.session = simplify.unoptimised_session(loaded)

    def with_noise(self, result: Any, number: int, halved: bool) -> Any:
        signs = self.sign * tf.sign(tf.random.stateless_uniform(tf.shape(result), [self.draw, number]) - 0.5)
        size = tf.convert_to_tensor(amplitude(result, halved, self.floor), result.dtype.real_dtype)
        size = tf.where(tf.math.is_finite(size), size, tf.zeros_like(size))
        return result + tf.cast(tf.cast(signs, size.dtype) * size, result.dtype)

    def runs(self, values: list[Array], input_size: float = 0) -> Iterator[list[Array]]:
        """The first has no noise. With `input_size`, a layer with weights errs by at least a step of such an input."""
        given = dict(zip(self.feeds, values, strict=True)) | {self.floor: input_size / 16}
        for draw, sign in (0, 0), *itertools.product(range(DRAWS), (1, -1)):
            results = self.session.run(self.fetches, given | {self.draw: draw, self.sign: sign})
            yield [np.asarray(result) for result in results]
