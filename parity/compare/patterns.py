"""Errors that are small but follow a pattern, as rounding does not. Each check returns what it found, or nothing."""

from __future__ import annotations

import numpy as np

from parity.compare.measure import Metrics, pooled

MAX_WHOLE = 2**22  # elements of a sample that may be held in memory at once


def steady_gain(metrics: Metrics, limit: float) -> str:
    """Rounding errs both ways. Being too large or too small in every sample is a wrong scale."""
    off = metrics.gain - 1
    typical, overall = float(np.median(off)), np.average(off, weights=metrics.rms**2 + 1e-300)
    # Probabilities that are merely flatter still add up to 1, whereas a factor moves the mean as well.
    mean = pooled(np.sqrt(np.maximum(metrics.rms**2 - metrics.flat_error**2, 0)))
    moved = pooled(metrics.mean_error) >= abs(typical) * mean / 2
    if min(abs(typical), abs(overall)) > limit and np.mean(off * typical > 0) > 0.85 and moved:
        found = f"is steadily {1 + typical:.3g} times the reference"
        return f"{found}. Rounding errs both ways, so check its scale and quantisation parameters."
    return ""


def steady_offset(metrics: Metrics, limit: float) -> str:
    off = metrics.mean_error
    if (off > limit * metrics.rms_spread).all() or (off < -limit * metrics.rms_spread).all():
        found = f"is off by about {off.mean():.3g} throughout"
        return f"{found}. Rounding errs both ways, so check its bias and zero point."
    return ""


def uninformed(metrics: Metrics, by_magnitude: bool, noise: float) -> str:
    """An output has to be nearer to the reference than the best answer that ignores the input."""
    if by_magnitude:
        error = np.sqrt(np.maximum(metrics.rms_error**2 - metrics.mean_error**2, 0))
        blind = bool(((error >= 0.99 * metrics.flat_error) & (metrics.flat_error > noise)).any())
    else:
        blind = pooled(metrics.rms_error) >= 0.99 * metrics.rms_spread and metrics.max_spread > noise
    return "is no nearer to the reference than a constant answer. Check the layout and the input." if blind else ""
