"""Faults to plant in an engine's outputs. Each changes the output by far more than any precision's rounding."""

import numpy as np


def spoiled(stack, where, change):
    copy = stack.copy()
    copy[where] = change(copy[where])
    return copy


def ordinary_values(stack):
    """Without a mask."""
    return np.where(stack < -1000, 0, stack)


def middling(stack, axis):
    """The index along that axis whose values move neither most nor least, among those that move at all."""
    moves = np.moveaxis(ordinary_values(stack).std(0, keepdims=True), axis, 0).reshape(stack.shape[axis], -1).mean(1)
    live = np.flatnonzero(moves > moves.max() / 20)
    return live[np.argsort(moves[live])[len(live) // 2]]


def output_faults(stack, random):
    """Each is a name and the spoiled samples. `stack` has the samples along its first axis."""
    plain, unmasked = ordinary_values(stack), stack > -1000
    sizes = np.sqrt(np.square(plain).reshape(len(stack), -1).mean(1))
    sample = np.argsort(sizes)[len(stack) // 2]
    element = (sample, *np.argwhere(unmasked[sample])[random.integers(unmasked[sample].sum())])
    yield "another sample's output", np.roll(stack, 1, 0)
    yield "scale 0.5", spoiled(stack, unmasked, lambda x: x * 0.5)
    yield "scale 1.25", spoiled(stack, unmasked, lambda x: x * 1.25)
    yield "one NaN", spoiled(stack, element, lambda x: np.nan)
    yield "one wrong element", spoiled(stack, element, lambda x: x + abs(plain).max() / 2)
    yield "one sample zeroed", spoiled(stack, sample, lambda x: np.where(x > -1000, 0, x))
    if stack.shape[-1] > 1:
        channel = (..., middling(stack, stack.ndim - 1))
        yield "one channel zeroed", spoiled(stack, channel, lambda x: np.where(x > -1000, 0, x))
    if stack.ndim > 3 and stack.shape[2] > 1:
        yield "one row zeroed", spoiled(stack, (slice(None), slice(None), middling(stack, 2)), np.zeros_like)
    small = (abs(stack) <= 1).all(tuple(range(stack.ndim - 1)))
    if small.any() and abs(plain).max() > 100:
        yield "the scores zeroed", spoiled(stack, (..., small), np.zeros_like)
