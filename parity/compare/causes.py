"""Names what kind of fault a failed output has. A cause is named only if undoing it makes the output pass."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from parity.compare import patterns
from parity.compare import rules as verdict
from parity.compare.rules import Criterion
from parity.core.tensors import Array, Tensor, whole

SAMPLES = 8
HALF_MAX = 65504
Found = tuple[str, str]  # the cause, and what to change


def arrays(series: Sequence[Tensor]) -> list[Array]:
    return [whole(tensor) for tensor in series[:SAMPLES]]


def distance(actual: list[Array], expected: list[Array]) -> float:
    if [a.shape for a in actual] != [e.shape for e in expected]:
        return np.inf
    with np.errstate(all="ignore"):
        total = sum(np.sum(abs(a.astype(complex) - e) ** 2) for a, e in zip(actual, expected, strict=True))
    return float(np.sqrt(total)) if np.isfinite(total) else np.inf


def explains(actual: list[Array], expected: list[Array], before: float, criterion: Criterion) -> bool:
    """It must also take away most of the error: near a loose limit, almost any change might tip the verdict."""
    return (
        distance(actual, expected) < before / 2 and verdict.judge("", actual, expected, criterion)["verdict"] == "pass"
    )


def rearrangements(actual: Array, shape: tuple[int, ...]) -> Iterator[tuple[Found, Callable[[Array], Array]]]:
    if 2 <= len(shape) <= 5 and actual.size == np.prod(shape):
        for order in list(itertools.permutations(range(len(shape))))[1:]:
            if len(shape) == 2 or order[0] == 0:
                how = "NCHW" if order == (0, 3, 1, 2) else f"the axis order {list(order)}"
                stored, back = [shape[axis] for axis in order], np.argsort(order)
                undo = lambda a, stored=stored, back=back: a.reshape(stored).transpose(back)  # noqa: E731
                yield ("layout", f"It is laid out in {how}; transpose it back."), undo
    if len(shape) == 4 and actual.size == np.prod(shape[:3]) * -(-shape[3] // 4) * 4:
        blocks = shape[0], -1, *shape[1:3], 4
        yield (
            ("layout", "It is laid out in NC4HW4; convert it to NHWC before reading it."),
            lambda a: a.reshape(blocks).transpose(0, 2, 3, 1, 4).reshape(*shape[:3], -1)[..., : shape[3]],
        )
    if actual.shape == shape and shape and shape[-1] > 1:
        yield ("channel-order", "Its channels are reversed; swap RGB and BGR."), lambda a: a[..., ::-1]


def of_same_shape(actual: list[Array], expected: list[Array], before: float, criterion: Criterion) -> Found | None:
    a, e = (np.array(side, float) for side in (actual, expected))
    if len(a) > 1 and np.ptp(a, 0).max() <= 1e-6 * np.ptp(e, 0).max() > 0:
        return "ignores-input", "It is the same for every input; check that the input reaches the model."

    def mended(where: Array) -> bool:
        return bool(where.any()) and explains(list(np.where(where, expected, actual)), expected, before, criterion)

    if mended((abs(e) > HALF_MAX) & (abs(a) >= HALF_MAX)):
        return "overflow", f"It is wrong only where it passes {HALF_MAX}, fp16's largest; scale it down or use fp32."
    if np.isfinite(a).all() and a.size > 3 and a.std() > 0 and e.std() > 0 and expected[0].dtype.kind == "f":
        gain = float(np.mean((a - a.mean()) * (e - e.mean())) / e.var()) or 1.0
        offset = a.mean() - gain * e.mean()
        if explains(list(((a - offset) / gain).astype(expected[0].dtype)), expected, before, criterion):
            shift = f" {offset:+.4g}" * bool(abs(offset) > 1e-3 * abs(gain) * e.std())
            return "scale", f"It is {gain:.4g} times the reference{shift}; check dequantising and normalising."
    if e.ndim == 5:
        error = abs(a - e)
        rows, columns = (3, 4) if e.shape[2] <= 4 < e.shape[4] else (2, 3)
        for width in range(1, min(min(e.shape[rows], e.shape[columns]) // 4, 4) + 1):
            border = np.ones(e.shape, bool)
            np.moveaxis(border, (rows, columns), (0, 1))[width:-width, width:-width] = False
            # One stray element that happens to lie there is no fault of the border's.
            if np.sum(~(error <= error.max(where=np.isfinite(error), initial=0) / 100)) >= len(a) * e.shape[
                rows
            ] / 2 and mended(border):
                return "border", f"It is wrong only within {width} of the border; check the padding and the resizing."
    return None


def of_output(
    actual: Sequence[Tensor], expected: Sequence[Tensor], others: Mapping[str, Sequence[Tensor]], criterion: Criterion
) -> Found | None:
    """`others` are the references of the model's other outputs."""
    regular = all(len({tensor.shape for tensor in side}) == 1 for side in (actual, expected))
    if (
        not regular
        or not 0 < max(actual[0].size, expected[0].size) <= patterns.MAX_WHOLE
        or actual[0].dtype.kind == "c"
    ):
        return None
    got, wanted = arrays(actual), arrays(expected)
    before, criterion = distance(got, wanted), replace(criterion, any_order=False)
    for name, series in others.items():
        if series[0].shape == got[0].shape and explains(got, arrays(series), before, criterion):
            return "output-order", f"It holds the output {name}; bind the outputs by name."
    for found, undo in rearrangements(got[0], wanted[0].shape):
        if explains(list(map(undo, got)), wanted, before, criterion):
            return found
    return of_same_shape(got, wanted, before, criterion) if got[0].shape == wanted[0].shape else None


def named(result: dict[str, Any], found: Found | None) -> dict[str, Any]:
    """The verdict is never touched."""
    return result | {"cause": found[0], "message": f"{result['message']} {found[1]}"} if found else result


def diagnosed(
    result: dict[str, Any],
    actual: Sequence[Tensor],
    expected: Sequence[Tensor],
    criterion: Criterion,
    others: Mapping[str, Sequence[Tensor]] | None = None,
) -> dict[str, Any]:
    unexplained = result["verdict"] == "fail" and not result.get("cause")
    return named(result, of_output(actual, expected, others or {}, criterion)) if unexplained else result
