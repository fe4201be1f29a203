"""Judges an output on the corner cases. Each is judged alone, and none counts in a spread or a rate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from parity.compare import masks, rules, verdict
from parity.compare.measure import CHUNK, measure
from parity.compare.rules import Criterion, Rule
from parity.core.fields import ABSENT
from parity.core.records import Corner, Listing, Output
from parity.core.tensors import Tensor, part
from parity.core.wording import count_of, number


@dataclass(frozen=True)
class Miss:
    """A corner case on which the engine differs."""

    sample: int
    corner: Corner
    value: float
    element: int | None  # None if the engine refused it, or gave another shape


def compares_values(criterion: Criterion) -> bool:
    """Corner cases lie outside any calibration, so with integer arithmetic only NaN and infinity are faults there."""
    precision = rules.precision_named(criterion.precision)
    return not (precision.is_quantised or precision.fixed_step)


def applies(corner: Corner, criterion: Criterion) -> bool:
    return criterion.precision == "fp32" or not corner.beyond_range


@np.errstate(all="ignore")
def furthest(actual: Tensor, expected: Tensor, scale: float) -> tuple[float, int]:
    """The largest error, as a share of its own element or of the scale if that is larger; and where it is."""
    found = 0.0, 0
    for start in range(0, expected.size, CHUNK):
        got, wanted = (part(side, start, start + CHUNK) + 0.0 for side in (actual, expected))
        shares = np.where(got == wanted, 0, abs(got - wanted) / np.maximum(abs(wanted), scale))
        shares = np.where(np.isnan(shares), np.inf, shares)
        found = max(found, (float(shares.max()), start + int(shares.argmax())))
    return found


def difference(actual: Tensor, expected: Tensor, rule: Rule, spread: float) -> tuple[float, int] | None:
    """How far and where one corner case is off, if that is too far."""
    ([got], [wanted]), _ = masks.without_masks(([actual], [expected]), rule.precision.noise)
    metrics = measure([got], [wanted])
    if metrics.bad_actual or metrics.bad_expected:
        return np.inf, furthest(actual, expected, np.inf)[1]
    if rule.name != "auto" and not replace(rule, by_magnitude=True).objection(metrics):
        return None
    if rule.name == "exact":
        return float(metrics.max_error[0]), metrics.worst[1]
    value, element = furthest(got, wanted, max(spread, float(metrics.rms[0]), 1e-37))
    limit = max(rule.precision.limit, rule.limit if rule.name == "auto" else 0)
    return (value, element) if value > limit else None


def misses(
    output: Output, actual: Sequence[Tensor], expected: Sequence[Tensor], criterion: Criterion, listing: Listing
) -> list[Miss]:
    rule, found = rules.rule_for(criterion, expected[: listing.ordinary]), []
    for sample, corner in zip(listing.corner_places, listing.corners, strict=True):
        got, wanted = actual[sample], expected[sample]
        if not applies(corner, criterion):
            continue
        if got.shape != wanted.shape:
            if compares_values(criterion):
                found.append(Miss(sample, corner, np.inf, None))
        elif wanted.size:
            off = difference(got, wanted, rule, output.spread or output.magnitude or 0)
            if off and (compares_values(criterion) or off[0] == np.inf):
                found.append(Miss(sample, corner, *off))
    return found


def described(output: Output, miss: Miss, actual: Tensor, expected: Tensor) -> tuple[Output, str]:
    """The output with the miss's numbers, and what differs as a phrase."""
    output = replace(output, corner=miss.corner.name, worst=None, wrong_sample=miss.sample, passing_tolerance=ABSENT)
    if miss.element is None:
        what = f"has shape {list(actual.shape)} where the reference has {list(expected.shape)}"
        if actual.shape == (0,):
            what = "is empty, or the engine refuses the input,"
        return output, what
    worst = verdict.element_at(miss.sample, miss.element, actual, expected)
    values = f"is {number(worst.actual, worst.expected)} where the reference is {number(worst.expected, worst.actual)}"
    return replace(output, worst=worst, value=miss.value, max_abs_error=abs(worst.actual - worst.expected)), values


def judge(
    output: Output, found: list[Miss], actual: Sequence[Tensor], expected: Sequence[Tensor], range_is_known: bool
) -> Output:
    """Adds the misses to the verdict on the ordinary samples. Beyond the range, a miss may not concern the user."""
    if not found:
        return output
    within = [miss for miss in found if not miss.corner.beyond_range]
    miss = (within or found)[0]
    missed, what = described(output, miss, actual[miss.sample], expected[miss.sample])
    if within:
        others = f" and on {count_of(len(within) - 1, 'other corner case')}" if len(within) > 1 else ""
        found_at = f"{what} on the input with {miss.corner.name}{others}, though on no ordinary sample"
        message = f"{found_at}. An op treats such values otherwise than the reference does."
        return replace(missed, verdict="fail", message=message, wrong_samples=len(within), in_doubt=None)
    beyond = f"{what} on {miss.corner.name}, beyond the range"
    if range_is_known or output.verdict != "pass":
        return output.with_note(f"{output.name} {beyond} that is judged")
    remedy = "If your inputs stay within a range, give it as INPUT_RANGE or give INPUT_DATA; if not, replace the op"
    message = f"matches on ordinary samples, but {beyond} that Parity assumed. {remedy}."
    return replace(missed, verdict="inconclusive", message=message)
