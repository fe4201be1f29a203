"""Faults that one number for a whole tensor can miss. Each check returns what it found, or nothing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from parity.compare.measure import Metrics, pooled
from parity.core.errors import Error
from parity.core.tensors import Array, Tensor, whole

MAX_WHOLE = 2**22  # elements of a sample that these checks will hold in memory
MAX_ROWS = 5000
GAP = 20  # between the scales of two kinds of channel


def steady_gain(metrics: Metrics, limit: float) -> str:
    """Rounding errs both ways. Being too large or too small in every sample is a wrong scale."""
    off = metrics.gain - 1
    typical, overall = float(np.median(off)), np.average(off, weights=metrics.rms**2 + 1e-300)
    # Probabilities that are merely flatter still add up to 1, whereas a factor moves the mean as well.
    mean = pooled(np.sqrt(np.maximum(metrics.rms**2 - metrics.flat_error**2, 0)))
    moved = pooled(metrics.mean_error) >= abs(typical) * mean / 2
    if min(abs(typical), abs(overall)) > limit and np.mean(off * typical > 0) > 0.85 and moved:
        return f"is steadily {1 + typical:.3g} times the reference; check its scale and quantisation parameters."
    return ""


def steady_offset(metrics: Metrics, limit: float) -> str:
    off = metrics.mean_error
    if (off > limit * metrics.rms_spread).all() or (off < -limit * metrics.rms_spread).all():
        return f"is off by about {off.mean():.3g} throughout; check its bias and zero point."
    return ""


def uninformed(metrics: Metrics, by_magnitude: bool, noise: float) -> str:
    """An output has to be nearer to the reference than the best answer that ignores the input."""
    if by_magnitude:
        error = np.sqrt(np.maximum(metrics.rms_error**2 - metrics.mean_error**2, 0))
        blind = bool(((error >= 0.99 * metrics.flat_error) & (metrics.flat_error > noise)).any())
    else:
        blind = pooled(metrics.rms_error) >= 0.99 * metrics.rms_spread and metrics.max_spread > noise
    return "is no nearer to the reference than a constant answer; check the layout and the input." if blind else ""


def small_channels(actual: Sequence[Tensor], expected: Sequence[Tensor], limit: float) -> str:
    """Channels on a far smaller scale than the rest, such as scores beside pixel coordinates, are judged on theirs."""
    if max(tensor.size for tensor in expected) > MAX_WHOLE or len({len(tensor.shape) for tensor in expected}) > 1:
        return ""
    for axis in range(len(expected[0].shape))[-2:]:
        lengths = {tensor.shape[axis] for tensor in expected}
        if len(lengths) > 1 or not 2 <= (length := min(lengths)) <= 256:
            continue
        scale, error = np.zeros((2, length))
        for got, wanted in zip(actual, expected, strict=True):
            a, e = (
                np.moveaxis(whole(tensor), axis, 0).reshape(length, tensor.size // length) for tensor in (got, wanted)
            )
            scale = np.maximum(scale, abs(e).max(1, initial=0))
            error = np.maximum(error, abs(a - e).max(1, initial=0))
        top = scale.max()
        small = scale < scale[scale >= top / GAP].min() / GAP
        own = scale.max(where=small, initial=0)
        apart = not ((scale < top / GAP) & ~small).any()
        # Unlikely classes are small without being of another kind, and so is a channel that is all but dead.
        if apart and top > 1 and own > top * 1e-5 and error[small].max() > limit * own:
            channel = int(np.where(small, error, 0).argmax())
            found = (
                f"is off by {error[channel]:.3g} at index {channel} of axis {axis}, whose values reach only {own:.3g}"
            )
            return f"{found} beside others of {top:.3g}; make that a separate output or raise the precision."
    return ""


def is_classifier(expected: Sequence[Tensor]) -> bool:
    """A row of scores. Without a batch axis it has to look like probabilities."""
    shape = expected[0].shape
    if not shape or expected[0].dtype.kind != "f" or any(tensor.shape != shape for tensor in expected):
        return False
    if not (shape[-1] > 1 and expected[0].size <= MAX_WHOLE and (len(shape) == 2 or shape[-1] == expected[0].size)):
        return False
    first = whole(expected[0])
    return (len(shape) > 1 and shape[-1] == first.size) or bool(
        first.min() >= 0 and np.allclose(first.sum(-1), 1, atol=0.02)
    )


def top1(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> tuple[int, int, float]:
    """Rows whose best class agrees, all rows, and the widest overturned lead as a share of the largest score."""
    agree, rows, lead = 0, 0, 0.0
    for got, wanted in zip(actual, expected, strict=True):
        a, e = (whole(tensor).reshape(-1, tensor.shape[-1]) for tensor in (got, wanted))
        lost = e.max(1) - e[np.arange(len(e)), a.argmax(1)]
        agree, rows = agree + int((lost == 0).sum()), rows + len(e)
        lead = max(lead, float(lost.max() / (abs(e).max() or 1)))
    return agree, rows, lead


def in_order_of(actual: Tensor, expected: Tensor) -> Array:
    """The rows of `actual`, each moved to the expected row that it is nearest to."""
    width = expected.shape[-1] if sum(size > 1 for size in expected.shape) > 1 else 1
    a, e = (whole(tensor).reshape(-1, width) for tensor in (actual, expected))
    if len(e) > MAX_ROWS:
        raise Error(f"ANY_ORDER pairs up to {MAX_ROWS} rows, not {len(e)}; leave it out for this output.")
    free, order = np.ones(len(a), bool), []
    for row in e.astype(float):
        places = np.flatnonzero(free)
        order.append(places[np.nan_to_num(abs(a[places] - row).sum(1), nan=np.inf).argmin()])
        free[order[-1]] = False
    return a[order].reshape(expected.shape)
