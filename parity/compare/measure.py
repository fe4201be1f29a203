"""Numbers about the difference between two series of tensors. Nothing here knows a limit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from parity.core.tensors import Array, Tensor, part

CHUNK = 2**15


@dataclass(frozen=True)
class Metrics:
    """Arrays hold one value per sample. The spread is how far the reference moves from its mean across samples."""

    max_error: Array
    rms_error: Array
    beyond_rounding: Array  # the largest error of an element that is off by more than `rounding` times its value
    mean_error: Array  # with its sign
    gain: Array  # the factor by which expected comes closest to actual
    cosine: Array
    length_ratio: Array
    magnitude: Array
    rms: Array
    flat_error: Array  # the RMS error of answering with one number, the sample's mean
    max_spread: float
    rms_spread: float
    extent: float  # from the least expected value to the greatest, zero included
    differing: int
    bad_actual: int  # NaN or infinite where the reference is finite
    bad_expected: int
    worst: tuple[int, int]  # sample and element


def ratio(part: Array | float, whole: Array | float) -> float:
    """The largest quotient. No error counts as none, even against nothing; NaN counts as infinite."""
    with np.errstate(all="ignore"):
        quotients = np.where(np.equal(part, 0), 0, np.divide(part, whole))
    return float(np.where(np.isnan(quotients), np.inf, quotients).max())


def pooled(rms: Array) -> float:
    return float(np.sqrt(np.mean(np.square(rms))))


def reals(values: Array) -> Array:
    return values.astype(np.complex128).view(np.float64) if values.dtype.kind == "c" else values.astype(np.float64)


def measure(actual: Sequence[Tensor], expected: Sequence[Tensor], rounding: float = 0) -> Metrics:
    """One pass over the same stretch of every sample at a time, so memory does not grow with size or count."""
    count, sizes = len(expected), np.array([tensor.size for tensor in expected])
    width, exact = 1 + (expected[0].dtype.kind == "c"), expected[0].dtype.kind in "biu"
    max_error, beyond, magnitude, errors, dots, squares, own_squares, totals, own_totals = np.zeros((9, count))
    max_spread = spread_squares = least = greatest = 0.0
    differing = bad_actual = bad_expected = 0
    worst, worst_error = (int(np.argmax(sizes > 0)), 0), 0.0
    with np.errstate(all="ignore"):
        for start in range(0, sizes.max(), CHUNK):
            for at in np.flatnonzero(sizes > start).tolist():
                got, wanted = part(actual[at], start, start + CHUNK), part(expected[at], start, start + CHUNK)
                a, e = reals(got), reals(wanted)
                if exact:  # Floats would merge large integers, and unsigned subtraction would wrap.
                    error = (
                        np.maximum(got, wanted).astype(np.uint64) - np.minimum(got, wanted).astype(np.uint64)
                    ).astype(float)
                else:
                    error = np.abs(difference := a - e, out=difference)
                place = int(error.argmax())
                if not np.isfinite(error[place]):
                    unknown, broken = ~np.isfinite(e), ~np.isfinite(a) & np.isfinite(e)
                    bad_expected, bad_actual = bad_expected + int(unknown.sum()), bad_actual + int(broken.sum())
                    a[unknown] = e[unknown] = error[unknown] = 0
                    error[broken] = np.inf
                    place = int(error.argmax())
                if error[place] > worst_error:
                    worst, worst_error = (int(at), (start * width + place) // width), error[place]
                low, high = e.min(), e.max()
                least, greatest = min(least, low), max(greatest, high)
                max_error[at], magnitude[at] = max(max_error[at], error[place]), max(magnitude[at], high, -low)
                if rounding:
                    beyond[at] = max(beyond[at], error.max(where=error > rounding * abs(e), initial=0))
                differing += int(np.count_nonzero(error)) if exact else 0
                errors[at] += error @ error
                dots[at] += a @ e
                squares[at] += e @ e
                own_squares[at] += a @ a
                totals[at] += e.sum()
                own_totals[at] += a.sum()
                if count > 1 and sizes.min() == sizes.max():
                    if at == 0:
                        first, moves, lowest, highest = e, np.zeros_like(e), np.zeros_like(e), np.zeros_like(e)
                    move = e - first  # Measuring from the first sample keeps a large offset out of the sums.
                    moves += move
                    np.minimum(lowest, move, out=lowest)
                    np.maximum(highest, move, out=highest)
                    spread_squares += move @ move
                    if at == count - 1:
                        mean = moves / count
                        spread_squares -= count * mean @ mean
                        max_spread = max(max_spread, (highest - mean).max(), (mean - lowest).max())
        elements = np.maximum(sizes * width, 1)
        both_zero = (magnitude == 0) & (max_error == 0)
        return Metrics(
            max_error,
            np.sqrt(errors / elements),
            beyond if rounding else max_error,
            (own_totals - totals) / elements,
            np.where(squares > 0, dots / squares, 1),
            np.where(max_error == 0, 1, np.minimum(1, dots / np.sqrt(squares) / np.sqrt(own_squares))),
            np.where(both_zero, 1, np.sqrt(own_squares / squares)),
            magnitude,
            np.sqrt(squares / elements),
            np.sqrt(np.maximum(squares / elements - (totals / elements) ** 2, 0)),
            float(max_spread),
            float(np.sqrt(max(spread_squares, 0) / elements.sum())),
            float(greatest - least),
            differing,
            bad_actual,
            bad_expected,
            worst,
        )
