"""What a quantised tensor's step and range do to its real values, and how to say that in numbers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from parity.core.findings import Layer
from parity.core.tensors import Array, Inner

NARROW = 8  # A channel is narrow if the widest reaches this many times as far.
TOO_WIDE = 4  # times what the values need


def rounded(values: Array, grid: Inner) -> Array:
    if not grid.step:
        return values
    return np.asarray((np.rint(values / grid.step) * grid.step).clip(*grid.span), values.dtype)


def channel_reaches(samples: list[Array], channels_first: bool) -> Array:
    """The largest magnitude in each channel. Rows of attributes, as detectors give, may lie along either axis."""
    rank = samples[0].ndim
    axes = [1] if channels_first and rank > 3 else [1, 2] if rank == 3 else [rank - 1] if rank else []
    found = [np.zeros(1)]
    for axis in (axis for axis in axes if len({one.shape[axis] for one in samples}) == 1):
        others = tuple(other for other in range(rank) if other != axis)
        found.append(np.max([abs(one).max(others, initial=0) for one in samples], 0))
    return max(found, key=lambda reaches: np.mean((reaches > 0) & (NARROW * reaches < reaches.max(initial=0))))


def with_loss(layer: Layer, samples: list[Array], grid: Inner, channels_first: bool) -> Layer:
    """Adds whether the tensor loses more by its range or by its step, and a phrase with the numbers."""
    samples = [np.nan_to_num(one, posinf=0, neginf=0) for one in samples]
    values, (low, high) = np.concatenate([one.reshape(-1) for one in samples]), grid.span
    least, most = float(values.min(initial=0)), float(values.max(initial=0))
    beyond = abs(values - values.clip(low - grid.step, high + grid.step)).astype(float)
    held, reached = f"{low:.3g}..{high:.3g}", f"{least:.3g}..{most:.3g}"
    if values.size and np.mean(beyond**2) > grid.step**2 / 12:
        outside = f"{100 * np.mean(beyond > 0):.2g}% of them lie outside"
        detail = f"is clipped: it was calibrated for {held}, but its values reach {reached}, and {outside}"
        return replace(layer, loss="clipping", miscalibrated=True, detail=detail)
    if high - low > TOO_WIDE * (most - least):
        detail = f"is coarse: it was calibrated for {held}, so a step is {grid.step:.3g}, but it only reaches {reached}"
        return replace(layer, loss="coarse", miscalibrated=True, detail=detail)
    reaches = channel_reaches(samples, channels_first)
    narrow = reaches[(reaches > 0) & (NARROW * reaches < reaches.max())]
    if 8 * narrow.size >= reaches.size:
        widest = f"channel {reaches.argmax()} reaches {reaches.max():.3g} and makes a step {grid.step:.3g}"
        others = f"{narrow.size} of the {reaches.size} channels typically reach only {np.median(narrow):.3g}"
        return replace(layer, loss="coarse", detail=f"is coarse: {widest}, while {others}")
    return replace(layer, loss="coarse", detail=f"is rounded to steps of {grid.step:.3g}, over a range of {held}")
