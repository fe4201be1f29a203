"""Takes a mask, such as -1e9 among logits, out of an output, so that what lies beside it is judged on its own scale."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from parity.compare.measure import excerpt, median
from parity.core.tensors import Array, Derived, Tensor, part

GAP = 8  # between a mask and the largest other value
# Nearer to zero than these, a value that repeats is more likely a saturated result, such as 100 per cent.
NEGATIVE_MASK, POSITIVE_MASK = -30, 999
MOST_MASKS = 3

Sides = tuple[Sequence[Tensor], Sequence[Tensor]]  # actual and expected


@dataclass(frozen=True)
class Mask:
    level: float
    others: float  # the middle of the values beside it


def find(expected: Sequence[Tensor]) -> Mask | None:
    """Values that lie far from all the others, and mostly at one level."""
    values = excerpt(expected).astype(float)
    values = values[np.isfinite(values)]
    if not ((values <= NEGATIVE_MASK) | (values >= POSITIVE_MASK)).any():
        return None
    values = values[np.argsort(abs(values))]
    sizes = abs(values)
    for first in 1 + np.flatnonzero((sizes[1:] > GAP * sizes[:-1]) & (sizes[:-1] > 0))[::-1]:
        far = values[first:]
        level = float(far[(len(far) - 1) // 4])  # Masks that were added twice lie at a multiple.
        multiples = np.rint(far / level)
        at_level = (multiples >= 1) & (multiples <= 3) & (abs(far / level - multiples) < 0.05)
        if at_level.mean() > 0.9 and not NEGATIVE_MASK < level < POSITIVE_MASK:
            return Mask(level, float(median(values[:first])))
    return None


def mapped(sides: Sides, change: Callable[[Array, Array], tuple[Array, Array]]) -> Sides:
    """Both sides as `change(actual, expected)` leaves them, worked out only when they are read."""

    def view(got: Tensor, wanted: Tensor, side: int) -> Derived:
        def read(start: int, stop: int) -> Array:
            with np.errstate(all="ignore"):
                return change(part(got, start, stop).astype(float), part(wanted, start, stop).astype(float))[side]

        return Derived(wanted.shape, wanted.dtype, read)

    pairs = list(zip(*sides, strict=True))
    return [view(got, wanted, 0) for got, wanted in pairs], [view(got, wanted, 1) for got, wanted in pairs]


def moved_in(sides: Sides, mask: Mask, rounding: float) -> Sides:
    """Masked elements are moved to the middle of the others. They keep what they are off by, beyond rounding."""

    def change(actual: Array, expected: Array) -> tuple[Array, Array]:
        multiples = np.rint(expected / mask.level)
        masked, allowed = np.isfinite(expected) & (multiples >= 1), rounding * abs(expected)
        rest, error = expected - multiples * mask.level, actual - expected
        moved = mask.others + np.where(abs(rest) <= allowed, 0, rest)
        got = moved + np.where(abs(error) <= allowed, 0, error)
        return np.where(masked, got, actual), np.where(masked, moved, expected)

    return mapped(sides, change)


def without_masks(sides: Sides, rounding: float) -> tuple[Sides, list[float]]:
    """Also gives the level of each mask that was found."""
    levels: list[float] = []
    while len(levels) < MOST_MASKS and sides[1][0].dtype.kind == "f" and (mask := find(sides[1])):
        sides = moved_in(sides, mask, rounding)
        levels.append(mask.level)
    return sides, levels


def without_infinities(sides: Sides) -> Sides:
    """For an output whose infinities are known to agree."""
    return mapped(
        sides, lambda *both: (np.nan_to_num(both[0], posinf=0, neginf=0), np.nan_to_num(both[1], posinf=0, neginf=0))
    )
