"""The checks that decide whether one output passes, fails or is inconclusive. CHECKS has them in the docs' order.

A finding's first sentence says what is wrong, and continues the output's name. The second gives the likely cause.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from parity.compare import class_ids, decisions, patterns, rules
from parity.compare.comparison import Comparison
from parity.compare.decisions import Rows
from parity.compare.measure import measure
from parity.core.tensors import Array, Tensor
from parity.core.wording import count_of, number

BETTER_INPUTS = "Give inputs that move it (real INPUT_DATA, or the right INPUT_RANGE), or judge an earlier tensor."
# The causes that are given for want of a better one.
WRONG_OP = "Most likely an op is converted or computed wrongly."
TOO_COARSE = "Either this precision is too coarse for the model, or an op is converted or computed wrongly."
TOO_TIGHT = "Either an op is converted or computed wrongly, or TOLERANCE is too tight for this precision."
GUESSES = (WRONG_OP, TOO_COARSE, TOO_TIGHT)


@dataclass(frozen=True)
class Finding:
    verdict: str
    message: str
    wrong: Array | None = None  # for each sample, whether the finding is about it


def in_samples(wrong: Array) -> str:
    """An error that is spread thinly may put no sample over the limit by itself."""
    if len(wrong) == 1 or not wrong.any():
        return ""
    return f" in {int(wrong.sum()):,} of {len(wrong):,} samples"


def rows_named(case: Comparison, rows: Rows) -> str:
    return count_of(rows.count, "sample" if rows.count == len(case.expected) else "row")


def likely_cause(case: Comparison) -> str:
    if not case.rule.by_default and case.rule.name != "exact":
        return TOO_TIGHT
    return TOO_COARSE if case.rule.precision.limit > rules.FP32.limit else WRONG_OP


def same_shape_and_dtype(actual: Sequence[Tensor], expected: Sequence[Tensor], precision: str) -> Finding | None:
    for sample, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if got.shape != wanted.shape:
            wrong = np.array([one.shape != other.shape for one, other in zip(actual, expected, strict=True)])
            have, want = f"{list(got.shape)} ({got.size} elements)", f"{list(wanted.shape)} ({wanted.size})"
            if wrong.all():
                return Finding("fail", f"has shape {have}, not {want}. Check the output's name and layout.", wrong)
            found = f"has another shape{in_samples(wrong)}: in sample {sample} it is {have}, not {want}"
            return Finding("fail", f"{found}. An op whose size depends on the data keeps other rows, or pads.", wrong)
        halved = precision.startswith("fp16") and got.dtype.name == "float16" and wanted.dtype.kind == "f"
        if got.dtype.name != wanted.dtype.name and not halved:
            dtypes = f"{got.dtype.name}, not {wanted.dtype.name}"
            return Finding("fail", f"has dtype {dtypes}. Dequantise or cast it as the model does.")
    if not any(tensor.size for tensor in expected):
        return Finding("inconclusive", f"is empty in the reference. {BETTER_INPUTS}")
    return None


def finite_values(case: Comparison) -> Finding | None:
    if count := case.metrics.bad_actual:
        wrong = np.isinf(case.metrics.max_error)
        found = f"holds {count} NaN or infinite values{in_samples(wrong)}, where the reference is finite"
        return Finding("fail", f"{found}. Look for an overflow, or a division by zero.", wrong)
    if count := case.metrics.bad_expected:
        return Finding("inconclusive", f"has {count} NaN or infinite values in the reference itself. {BETTER_INPUTS}")
    return None


def objection_to_the_whole(case: Comparison) -> str:
    return "" if case.is_float32_rounding or case.is_lost_in_rounding else case.rule.objection(case.metrics)


def samples_over_the_limit(case: Comparison) -> Array:
    return case.rule.sample_values(case.metrics) > case.rule.distance(case.rule.limit)


def difference(case: Comparison, objection: str) -> str:
    where, largest = in_samples(samples_over_the_limit(case)), case.metrics.max_error.max()
    found = f"differs from the reference{where}, by up to {largest:.3g}"
    if case.is_classifier and case.rows and case.rows.agree < case.rows.count:
        changes = case.rows.count - case.rows.agree
        found += f", and the top class changes in {changes:,} of {rows_named(case, case.rows)}"
    return f"{found}: {objection}"


def within_the_limit(case: Comparison) -> Finding | None:
    objection = objection_to_the_whole(case)
    if not objection or case.is_in_the_unclear_band:
        return None
    cause = likely_cause(case)
    if case.rule.name == "exact":
        cause = f"{cause} If small differences are acceptable, set RULE=abs and a TOLERANCE."
    return Finding("fail", f"{difference(case, objection)}. {cause}", samples_over_the_limit(case))


def every_part_within_the_limit(case: Comparison) -> Finding | None:
    if not case.parts or case.part_value <= case.part_limit:
        return None
    if case.is_lost_in_rounding and case.part_value <= 2 * case.rule.value(case.metrics):
        return None  # The part only shares the fate of the whole, which is inconclusive.
    worst, limit = case.parts.worst, case.part_limit
    wrong = np.resize(worst.wrong_samples > limit, len(case.expected))
    place = f" at {worst.name}" if worst.name else ""
    size = f"the error there is {number(worst.value, limit)} times how far that part moves"
    found = f"differs from the reference{place}{in_samples(wrong)}: {size}, over the limit of {limit:.3g}"
    cause = likely_cause(case)
    if case.rule.precision.one_step_for_all:
        cause = "Small values are lost if large ones share their tensor's scale; keep that layer float, or split it."
    return Finding("fail", f"{found}. {cause}", wrong)


def within_the_limit_of_uneven_samples(case: Comparison) -> Finding | None:
    """Their magnitude may be mostly a bias, which an engine that ignores its input gets right."""
    rule, metrics, value = case.rule, case.metrics, case.uneven_value
    if value <= rule.limit or not case.uneven_spread:
        return None
    is_rounding = rule.by_default and metrics.max_error.max() <= case.noise
    if is_rounding and rule.precision is rules.FP32 and value <= 0.05:
        return None
    wrong = metrics.rms_error > rule.limit * case.uneven_spread
    size = f"the error is {number(value, rule.limit)} times its spread (how far it moves from its mean)"
    found = f"differs from the reference{in_samples(wrong)}: {size}, over the limit of {rule.limit:.3g}"
    if is_rounding or (rule.by_default and value <= rule.precision.inconclusive_up_to):
        return Finding("inconclusive", f"{found}. That may be rounding as well as a fault; give more real samples.")
    return Finding("fail", f"{found}. {likely_cause(case)}", wrong)


def same_class_ids(case: Comparison) -> Finding | None:
    may_differ = case.expected[0].dtype.kind == "f" and case.metrics.max_error.max() >= 0.5
    if not (case.rule.by_default and may_differ):
        return None
    found = class_ids.changed(case.name, case.actual, case.expected, case.rule.precision.is_quantised)
    return Finding("fail", found, case.metrics.max_error >= 0.5) if found else None


def same_top_classes(case: Comparison) -> Finding | None:
    rows = case.rows
    if not (rows and case.rule.by_default):
        return None
    if not case.by_rate:
        if rows.widest_lead <= 2 * case.rule.precision.limit:
            return None
        found = f"the top class changes in {rows.count - rows.agree:,} of {rows_named(case, rows)}"
        return Finding("fail", f"is wrong: {found}, though it had a clear lead. Check the last layers.")
    if count := int(rows.beyond_rounding.sum()):
        wrong = rows.beyond_rounding > 0
        found = f"has {count_of(count, 'row')} of probabilities{in_samples(wrong)} that rounding cannot explain"
        return Finding("fail", f"{found}. Check the last layers and the output's buffer.", wrong)
    count = int(rows.overturned.sum())
    if count <= case.rate_limit * rows.count:
        return None
    changes = f"the top class changes in {rows.count - rows.agree:,} of {rows_named(case, rows)}"
    found = f"{changes}, and in {count:,} it had a clear lead (over 0.1), which is allowed in {case.rate_limit:.0%}"
    sound_rate = decisions.SOUND_RATE * case.rate_limit / decisions.RATE_LIMIT
    if decisions.chance_of_at_least(count, rows.count, sound_rate) > 0.08:
        cause = "Among so few, a sound conversion may do that by chance; give more samples."
        return Finding("inconclusive", f"may be wrong too often: {found}. {cause}")
    return Finding("fail", f"is wrong too often: {found}. {likely_cause(case)}", rows.overturned > 0)


def clear_of_the_limit(case: Comparison) -> Finding | None:
    if objection := objection_to_the_whole(case):
        cause = "So near the limit, it may be rounding as well as a fault; give more real INPUT_DATA."
        return Finding("inconclusive", f"{difference(case, objection)}. {cause}")
    return None


def reference_moves(case: Comparison) -> Finding | None:
    if not (case.stands_still or case.is_lost_in_rounding):
        return None
    moves = f"moves by only {case.metrics.max_spread:.3g} between samples" if case.metrics.extent else "is all zeros"
    too_little = f"{moves} in the reference, too little for this precision to show a fault"
    return Finding("inconclusive", f"{too_little}. {BETTER_INPUTS}")


def nearer_than_a_constant(case: Comparison) -> Finding | None:
    if case.is_float and (found := patterns.uninformed(case.metrics, case.rule.by_magnitude, case.noise)):
        return Finding("fail" if case.rule.by_default else "inconclusive", found)
    return None


def no_pattern(case: Comparison) -> Finding | None:
    rule, metrics, expected = case.rule, case.metrics, case.expected
    if not rule.by_default or case.stands_still or case.is_lost_in_rounding:
        return None
    found = ""
    if rule.name == "auto" and sum(tensor.size for tensor in expected) >= 16:
        found = patterns.steady_gain(metrics, rule.precision.gain)
    if rule.name == "auto" and not rule.by_magnitude and expected[0].size >= 64 and rule.limit > 0.01:
        found = found or patterns.steady_offset(metrics, rule.limit / 2)
    return Finding("fail", found, metrics.max_error > 0) if found else None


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
    remedy = f"Use RULE=auto with its own limit, or {BETTER_INPUTS.replace('Give', 'give')}"
    return Finding("inconclusive", f"is within a limit that would pass {what} too. {remedy}")


# Between same_shape_and_dtype, which has to hold before anything is measured, and repeats. The first finding decides.
CHECKS: list[Callable[[Comparison], Finding | None]] = [
    finite_values,
    within_the_limit,
    every_part_within_the_limit,
    same_class_ids,
    no_pattern,
    same_top_classes,
    within_the_limit_of_uneven_samples,
    clear_of_the_limit,
    reference_moves,
    nearer_than_a_constant,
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
