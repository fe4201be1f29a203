"""Decides whether one output passes, fails or is inconclusive. CHECKS lists the checks in the order of the docs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from parity.compare import patterns, rules
from parity.compare.measure import Metrics, measure, pooled
from parity.compare.rules import Criterion, Rule
from parity.core.records import ABSENT, Agreement, Element, Output
from parity.core.tensors import Tensor, part

BETTER_INPUTS = "give real INPUT_DATA or the right INPUT_RANGE, or judge an earlier tensor with TF_OUTPUT_NODE."


@dataclass(frozen=True)
class Finding:
    verdict: str
    message: str


@dataclass(frozen=True)
class Comparison:
    """One output on both sides, with all that the checks look at."""

    actual: Sequence[Tensor]
    expected: Sequence[Tensor]
    rule: Rule
    metrics: Metrics
    constant: bool  # by construction
    lost_lead: float  # the widest lead of a top class that the engine overturned

    @property
    def is_float(self) -> bool:
        return self.expected[0].dtype.kind in "fc"

    @property
    def noise(self) -> float:
        """What a sound conversion's rounding commonly adds up to."""
        precision = self.rule.precision
        return max(precision.noise * self.metrics.extent, 4 * precision.fixed_step) if self.is_float else 0

    @property
    def stands_still(self) -> bool:
        if self.rule.by_magnitude:
            return self.metrics.extent == 0 and not self.constant
        precision = self.rule.precision
        step = max(precision.step * self.metrics.extent, precision.fixed_step) if self.is_float else 0
        return self.metrics.max_spread <= 2 * step

    @property
    def is_over_the_spread_limit(self) -> bool:
        return self.rule.name == "auto" and not self.rule.by_magnitude and bool(self.rule.objection(self.metrics))

    @property
    def is_float32_rounding(self) -> bool:
        """Over the limit only because the output moves by few float32 steps."""
        usual = self.rule.by_default and self.rule.precision is rules.FP32
        small = self.metrics.max_error.max() <= self.noise and self.rule.value(self.metrics) <= 0.05
        return usual and small and self.is_over_the_spread_limit

    @property
    def is_lost_in_rounding(self) -> bool:
        """The output moves so little that rounding alone may break the limit, so a small error proves nothing."""
        if not self.is_over_the_spread_limit or self.is_float32_rounding:
            return False
        limit_is_noise = self.rule.by_default and self.rule.limit * self.metrics.max_spread < self.noise
        return bool(self.metrics.max_error.max() <= 8 * self.noise) and (self.stands_still or limit_is_noise)


def same_shape_and_dtype(actual: Sequence[Tensor], expected: Sequence[Tensor], precision: str) -> Finding | None:
    for sample, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if got.shape != wanted.shape:
            have = f"{list(got.shape)} ({got.size} elements) in sample {sample}"
            want = f"{list(wanted.shape)} ({wanted.size})"
            return Finding("fail", f"has shape {have}, not {want}; check the output's name and layout.")
        halved = precision == "fp16" and got.dtype.name == "float16" and wanted.dtype.kind == "f"
        if got.dtype.name != wanted.dtype.name and not halved:
            dtypes = f"{got.dtype.name}, not {wanted.dtype.name}"
            return Finding("fail", f"has dtype {dtypes}; dequantise or cast it as the model does.")
    if not any(tensor.size for tensor in expected):
        return Finding("inconclusive", f"is empty in the reference; {BETTER_INPUTS}")
    return None


def finite_values(case: Comparison) -> Finding | None:
    if count := case.metrics.bad_actual:
        return Finding(
            "fail", f"holds {count} NaN or infinite values that the reference does not; look for an overflow."
        )
    if count := case.metrics.bad_expected:
        return Finding("inconclusive", f"has {count} NaN or infinite values in the reference itself; {BETTER_INPUTS}")
    return None


def within_the_limit(case: Comparison) -> Finding | None:
    rule, objection = case.rule, case.rule.objection(case.metrics)
    if not objection or case.is_float32_rounding or case.is_lost_in_rounding:
        return None
    if rule.name == "auto" and rule.by_default and rule.value(case.metrics) <= rule.precision.inconclusive_up_to:
        unclear = f"{objection}, as both rounding and a fault can be; give more real INPUT_DATA."
        return no_pattern(case) or Finding("inconclusive", unclear)
    if rule.name == "exact":
        return Finding("fail", f"{objection}; if that is acceptable, set RULE=abs and a TOLERANCE.")
    return Finding("fail", f"{objection}; check the conversion and the engine.")


def reference_moves(case: Comparison) -> Finding | None:
    if not (case.stands_still or case.is_lost_in_rounding):
        return None
    moves = "is all zeros" if case.rule.by_magnitude else f"moves by only {case.metrics.max_spread:.3g} between samples"
    too_little = f"{moves} in the reference, too little for this precision to show a fault"
    return Finding("inconclusive", f"{too_little}; {BETTER_INPUTS}")


def nearer_than_a_constant(case: Comparison) -> Finding | None:
    if case.is_float and (found := patterns.uninformed(case.metrics, case.rule.by_magnitude, case.noise)):
        return Finding("fail" if case.rule.by_default else "inconclusive", found)
    return None


def no_pattern(case: Comparison) -> Finding | None:
    rule, metrics, expected = case.rule, case.metrics, case.expected
    if not rule.by_default:
        return None
    found = ""
    if case.lost_lead > rule.precision.limit * 2:
        found = "has another top class than the reference, which had a clear lead; check the last layers."
    if metrics.extent > 1 and metrics.max_error.max() > 1e-6 * metrics.magnitude.max():  # else no channel can be lost
        found = found or patterns.small_channels(case.actual, expected, max(rule.precision.limit, rules.MAX_LIMIT))
    if rule.name == "auto" and sum(tensor.size for tensor in expected) >= 16:
        found = found or patterns.steady_gain(metrics, rule.precision.gain)
    if rule.name == "auto" and not rule.by_magnitude and expected[0].size >= 64 and rule.limit > 0.01:
        found = found or patterns.steady_offset(metrics, rule.limit / 2)
    return Finding("fail", found) if found else None


def refuses_a_wrong_answer(case: Comparison) -> Finding | None:
    """Pass needs proof that the rule could have failed, so it is given an answer that is known to be wrong."""
    rule, expected = case.rule, case.expected
    if case.constant:
        return None
    if rule.name == "auto":  # The spread is the error of the best constant answer, and the magnitude that of zeros.
        what, refused = "a constant answer", rule.limit < 1
    else:
        what, wrong = "another sample's output", [*expected[1:], expected[0]]
        if rule.by_magnitude:
            what, wrong = "all zeros", [np.broadcast_to(np.zeros((), one.dtype), one.size) for one in expected]
        rounding = rule.precision.own_rounding if rule.by_default else 0
        refused = bool(rule.objection(measure(wrong, expected, rounding)))
    if refused:
        return None
    remedy = f"use RULE=auto with its own limit, or {BETTER_INPUTS}"
    return Finding("inconclusive", f"is within a limit that would pass {what} too; {remedy}")


# Between same_shape_and_dtype, which has to hold before anything is measured, and repeats. The first finding decides.
CHECKS: list[Callable[[Comparison], Finding | None]] = [
    finite_values,
    within_the_limit,
    reference_moves,
    nearer_than_a_constant,
    no_pattern,
    refuses_a_wrong_answer,
]


def decide(case: Comparison) -> Finding:
    for check in CHECKS:
        if finding := check(case):
            return finding
    return Finding("pass", "matches the reference.")


def repeats(again: Tensor, first: Tensor, case: Comparison) -> bool:
    """The same input has to give the same output. An accelerator may sum in another order, and no more."""
    if again.shape != first.shape or again.dtype != first.dtype:
        return False
    change = measure([again], [first]).max_error[0] if first.size else 0
    if not case.is_float:
        return bool(change == 0)
    yardstick = case.metrics.magnitude.max() if case.rule.by_magnitude else case.metrics.max_spread
    return bool(change <= max(rules.FP32.noise * case.metrics.extent, case.rule.precision.limit * yardstick / 30))


def passing_tolerance(case: Comparison) -> float | None:
    """The least TOLERANCE under which it passes, if there is one."""
    limit = rules.just_enough(case.rule.value(case.metrics), case.rule.name)
    looser = replace(case, rule=replace(case.rule, limit=limit, by_default=False))
    return limit if decide(looser).verdict == "pass" else None


def with_numbers(output: Output, case: Comparison) -> Output:
    metrics, (sample, element) = case.metrics, case.metrics.worst
    index = [int(at) for at in np.unravel_index(element, case.expected[sample].shape)]
    got, wanted = (part(side[sample], element, element + 1)[0].item() for side in (case.actual, case.expected))
    note = None
    if case.rule.by_magnitude and case.rule.name == "auto":
        note = f"{output.name} has no spread across samples to go by, and is judged against its own magnitude"
    return replace(
        output,
        value=case.rule.value(metrics),
        max_abs_error=float(metrics.max_error.max()),
        rms_error=pooled(metrics.rms_error),
        cosine=float(metrics.cosine.min()),
        magnitude=float(metrics.magnitude.max()),
        spread=None if case.rule.by_magnitude else metrics.max_spread,
        worst=Element(sample, index, got, wanted),
        note=note,
    )


def judge(
    name: str, actual: Sequence[Tensor], expected: Sequence[Tensor], criterion: Criterion, again: Tensor | None = None
) -> Output:
    """`again` is the engine's answer when it was given the first sample once more."""
    rule = rules.rule_for(criterion, expected)
    output = Output(name, expected[0].shape, expected[0].dtype.name, rule.name, rule.limit)
    if finding := same_shape_and_dtype(actual, expected, criterion.precision):
        return replace(output, verdict=finding.verdict, message=finding.message)
    first = actual[0]
    if criterion.any_order:
        actual = [patterns.in_order_of(got, wanted) for got, wanted in zip(actual, expected, strict=True)]
    metrics = measure(actual, expected, rule.precision.own_rounding if rule.by_default and rule.name == "abs" else 0)
    lost_lead = 0.0
    if not (metrics.bad_actual or metrics.bad_expected) and patterns.is_classifier(expected):
        agree, rows, lost_lead = patterns.top1(actual, expected)
        output = replace(output, top1=Agreement(agree, rows))
    case = Comparison(actual, expected, rule, metrics, criterion.constant, lost_lead)
    output, finding = with_numbers(output, case), decide(case)
    if again is not None and not metrics.bad_actual and not repeats(again, first, case):
        changed = (
            "changed when the first sample was run again; the engine keeps state or overwrites a buffer, so reset it."
        )
        return replace(output, verdict="fail", message=changed, cause="state")
    over_limit = finding.verdict == "fail" or (finding.verdict != "pass" and rule.objection(metrics))
    if over_limit and rule.name != "exact" and math.isfinite(rule.value(metrics)):
        output = replace(output, passing_tolerance=passing_tolerance(case))
    return replace(output, verdict=finding.verdict, message=finding.message)


def of_random(output: Output) -> Output:
    """Nothing can be said of an output that TensorFlow does not reproduce itself."""
    remedy = "switch dropout off (such as INPUT_DATA=keep_prob=1) or export the model for inference."
    message = f"is random: TensorFlow gives another answer each time; {remedy}"
    return replace(output, verdict="inconclusive", message=message, cause=None, passing_tolerance=ABSENT)
