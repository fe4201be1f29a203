"""One sample of one output on both sides: as pictures where it is a picture, and else as a plot."""

from __future__ import annotations

import numpy as np

from parity.core.tensors import Array, Tensor, whole
from parity.core.wording import number
from parity.report.page import markup, pictures

MOST_POINTS = 1500
MOST_LISTED = 12


def scatter(actual: Array, expected: Array) -> str:
    known = np.flatnonzero(np.isfinite(actual) & np.isfinite(expected))
    if not known.size:
        return ""
    picked = np.append(known[:: known.size // MOST_POINTS + 1], known[abs(actual[known] - expected[known]).argmax()])
    got, wanted = actual[picked], expected[picked]
    low, high = min(got.min(), wanted.min()), max(got.max(), wanted.max())
    x, y = (10 + 260 * (side - low) / (high - low or 1) for side in (wanted, got))
    dots = "".join(f"M{across:.0f} {280 - up:.0f}h0" for across, up in zip(x, y, strict=True))
    drawing = '<path d="M10 270L270 10" stroke="#ccd"/>'
    drawing += f'<path d="{dots}" stroke="var(--blue)" stroke-opacity=".6" stroke-width="5" stroke-linecap="round"/>'
    caption = f"The engine's values (up) against the reference's, from {low:.3g} to {high:.3g}"
    return markup.figure(f'<svg viewBox="0 0 280 280" role="img">{drawing}</svg>', caption)


def error_map(error: Array) -> str:
    """`error` is height x width x channels."""
    pixels = np.nan_to_num(error, nan=np.inf, posinf=np.inf).max(-1)
    top = pixels[np.isfinite(pixels)].max(initial=0)
    share = pictures.shrunk(np.minimum(pixels / (top or 1), 1), pictures.PANEL, np.maximum)
    white_to_red = 255 - share[..., None] * [63, 227, 215]
    return markup.figure(pictures.image(white_to_red, "The error"), f"The error, from 0 (white) to {top:.3g} (red)")


def class_colours(scores: Array) -> Array:
    step = -(-max(scores.shape[:2]) // pictures.PANEL)
    hues = 2.4 * scores[::step, ::step].argmax(-1)[..., None]  # The golden angle keeps neighbours apart.
    return np.asarray(150 + 100 * np.cos(hues + np.array([4.2, 2.1, 0])))


def both_sides(actual: Array, expected: Array, holds_classes: bool) -> list[str]:
    """Nothing for a map of features, whose channels make no picture."""
    sides = {"The reference": expected, "The engine": actual}
    if holds_classes:
        drawn = {f"{name}'s top classes": class_colours(side) for name, side in sides.items()}
    elif expected.shape[-1] in (1, 3, 4):
        span = pictures.span_of(expected)
        drawn = {name: pictures.shaded(side, span, pictures.PANEL) for name, side in sides.items()}
    else:
        return []
    return [markup.figure(pictures.image(pixels, name), name) for name, pixels in drawn.items()]


def listed(actual: Array, expected: Array) -> str:
    pairs = enumerate(zip(actual.tolist(), expected.tolist(), strict=True))
    rows = [[str(at), number(wanted, got), number(got, wanted)] for at, (got, wanted) in pairs]
    return f'<div class="wide">{markup.table([["element", "reference", "engine"], *rows])}</div>'


def figures(actual: Tensor, expected: Tensor, row: int, holds_classes: bool) -> list[str]:
    got, wanted = (pictures.planes(side, row, any_depth=True) for side in (actual, expected))
    found = []
    if got is not None and wanted is not None:
        found = [*both_sides(got, wanted, holds_classes), error_map(np.where(got == wanted, 0, abs(got - wanted)))]
    if len(found) > 1:
        return found
    flat = [whole(side).real.astype(float).ravel() for side in (actual, expected)]
    return [*found, listed(*flat) if expected.size <= MOST_LISTED else scatter(*flat)]
