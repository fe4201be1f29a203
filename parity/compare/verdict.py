"""The verdict on one output's ordinary samples, with its numbers and notes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from parity.compare import checks, comparison, decisions, pairing, rules
from parity.compare.checks import Finding, decide
from parity.compare.comparison import Comparison
from parity.compare.decisions import Rows
from parity.compare.measure import pooled
from parity.compare.rules import Criterion
from parity.core.fields import ABSENT
from parity.core.records import Agreement, Element, Output
from parity.core.tensors import Tensor, part


def passing_tolerance(case: Comparison) -> float | None:
    """The least TOLERANCE under which it passes, if there is one."""
    value = max(case.rule.value(case.metrics), case.part_value if case.rule.name == "auto" else 0, case.uneven_value)
    limit = rules.just_enough(value, case.rule.name)
    looser = replace(case, rule=replace(case.rule, limit=limit, by_default=False))
    return limit if decide(looser).verdict == "pass" else None


def element_at(sample: int, element: int, actual: Tensor, expected: Tensor) -> Element:
    index = [int(at) for at in np.unravel_index(element, expected.shape)]
    return Element(sample, index, *(part(side, element, element + 1)[0].item() for side in (actual, expected)))


def with_numbers(output: Output, case: Comparison, worst: Element) -> Output:
    metrics, value = case.metrics, case.rule.value(case.metrics)
    if case.rule.name == "auto" and case.part_value > case.rule.limit and not checks.within_the_limit(case):
        value = max(value, case.part_value)
    if value <= case.rule.limit and case.uneven_spread:
        value = max(value, case.uneven_value)
    return replace(
        output,
        value=value,
        max_abs_error=float(metrics.max_error.max()),
        rms_error=pooled(metrics.rms_error),
        cosine=float(metrics.cosine.min()),
        magnitude=float(metrics.magnitude.max()),
        spread=None if case.rule.by_magnitude else metrics.max_spread,
        worst=worst,
        top1=Agreement(case.rows.agree, case.rows.count) if case.rows else None,
        classifier=case.is_classifier or None,
    )


def hides_errors(case: Comparison) -> bool:
    """On a few samples of which the model is sure, an argmax or a sigmoid hides even a large error before it."""
    metrics, count = case.metrics, len(case.expected)
    if case.constant or count >= 32 or max(tensor.size for tensor in case.expected) > 128:
        return False
    if case.rule.name == "exact":
        return not metrics.differing
    is_squashed = metrics.least >= 0 and metrics.extent <= 1
    return (
        is_squashed
        and case.rule.by_default
        and case.rule.name == "auto"
        and max(case.rule.value(metrics), case.part_value) < case.rule.limit
    )


def is_in_doubt(case: Comparison) -> bool:
    """Whether more samples might change the verdict. In a float format they can settle only a rate."""
    rule = case.rule
    if rule.precision.is_quantised and hides_errors(case):
        return True
    if not rule.by_default or rule.name != "auto" or rule.precision.limit <= rules.FP32.limit:
        return False
    value = max(replace(rule, peak_error=0).value(case.metrics), case.part_value)
    if not value < 2 * rule.limit:
        return False
    if case.rate_is_unclear:
        return True
    return rule.precision.is_quantised and rule.limit / 2 < max(value, rule.value(case.metrics)) < 3 * rule.limit


def notes_on_rate(name: str, case: Comparison, rows: Rows) -> Iterator[str]:
    events, counted = int(rows.overturned.sum()), checks.rows_named(case, rows)
    if events > decisions.RATE_LIMIT * rows.count and events > 2:
        changes = f"the top class of {name} changes despite a clear lead in {events:,} of {counted}"
        yield f"{changes}; sound conversions do that on generated inputs, so give real INPUT_DATA to hold it to 2%"
    elif case.rate_is_unclear:
        bound = min(1, (events + 1 + 2 * math.sqrt(events + 1)) / rows.count)  # the upper 95% bound, near enough
        shown = f"{counted} can show only that the top class of {name} changes in under {bound:.0%} of cases"
        yield f"{shown}; the limit is {case.rate_limit:.0%}, which takes at least {3 / case.rate_limit:.0f} to show"


def notes(name: str, case: Comparison, verdict: str) -> Iterator[str]:
    if case.rule.by_magnitude and case.rule.name == "auto" and case.uneven_spread is None:
        yield f"{name} is judged against its own magnitude, a weaker check, for want of several samples of one shape"
    for level in case.masks:
        yield f"{name} holds a mask of {level:.3g}, and the values beside it are judged on their own scale"
    for axis in case.parts.pooled_axes if case.parts else []:
        yield f"axis {axis} of {name} is too long to judge index by index, so its indices are judged in groups"
    if case.rows and case.by_rate and verdict == "pass":
        yield from notes_on_rate(name, case, case.rows)


def with_finding(output: Output, finding: Finding, count: int) -> Output:
    output = replace(output, verdict=finding.verdict, message=finding.message)
    if finding.verdict != "fail" or finding.wrong is None or count == 1:
        return output
    wrong = max(1, int(finding.wrong.sum()))
    if not (
        output.worst and finding.wrong[output.worst.sample]
    ):  # The largest error may be rounding, in another sample.
        output = replace(output, wrong_sample=int(finding.wrong.argmax()))
    return replace(output, wrong_samples=wrong)


def judge(
    name: str, actual: Sequence[Tensor], expected: Sequence[Tensor], criterion: Criterion, again: Tensor | None = None
) -> Output:
    """`again` is the engine's answer when it was given the first sample once more."""
    rule = rules.rule_for(criterion, expected)
    output = Output(name, expected[0].shape, expected[0].dtype.name, rule.name, rule.limit)
    if finding := checks.same_shape_and_dtype(actual, expected, criterion.precision):
        return with_finding(output, finding, len(expected))
    first = actual[0]
    if criterion.any_order:
        actual = pairing.in_order({name: actual}, {name: expected}, [name])[name]
    case = comparison.compare(name, actual, expected, rule, criterion)
    finding, (sample, element) = decide(case), case.metrics.worst
    output = with_numbers(output, case, element_at(sample, element, actual[sample], expected[sample]))
    for note in notes(name, case, finding.verdict):
        output = output.with_note(note)
    if again is not None and not case.metrics.bad_actual and not checks.repeats(again, first, case):
        remedy = "The engine keeps state or overwrites a buffer, so reset it."
        return replace(
            output, verdict="fail", message=f"changed when the first sample was run again. {remedy}", cause="state"
        )
    over_limit = finding.verdict == "fail" or (finding.verdict != "pass" and case.rule.objection(case.metrics))
    if over_limit and rule.name != "exact" and math.isfinite(output.value or 0):
        output = replace(output, passing_tolerance=passing_tolerance(case))
    return replace(with_finding(output, finding, len(expected)), in_doubt=is_in_doubt(case) or None)


def of_random(output: Output) -> Output:
    """Nothing can be said of an output that the reference does not reproduce itself."""
    remedy = "Switch dropout off (such as INPUT_DATA=keep_prob=1) or export the model for inference."
    message = f"is random: the reference gives another answer each time. {remedy}"
    return replace(output, verdict="inconclusive", message=message, cause=None, passing_tolerance=ABSENT)
