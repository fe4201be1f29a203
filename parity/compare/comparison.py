"""One output on both sides, measured in every way that the checks look at."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from parity.compare import decisions, masks, parts, rules, uneven
from parity.compare.decisions import Rows
from parity.compare.measure import Metrics, measure, pooled, ratio, typical
from parity.compare.parts import Parts
from parity.compare.rules import Criterion, Rule
from parity.core.tensors import Tensor

SCORES_NAME = "(?i)logit|class|label|prob|softmax"


@dataclass(frozen=True)
class Comparison:
    """One output on both sides, with all that the checks look at."""

    name: str
    actual: Sequence[Tensor]
    expected: Sequence[Tensor]
    rule: Rule
    metrics: Metrics
    constant: bool  # by construction
    rate_limit: float  # of rows in which a clear lead may be overturned
    masks: Sequence[float] = ()  # the levels that were taken out of both sides
    parts: Parts | None = None
    rows: Rows | None = None  # of a classifier's scores or probabilities
    has_probabilities: bool = False  # those rows add up to 1
    uneven_spread: float | None = None  # the RMS spread, if the samples differ in size
    by_rate: bool = False  # they are probabilities at reduced precision

    @property
    def is_classifier(self) -> bool:
        """Logits look like any other row of numbers, so only their name can tell."""
        return bool(self.rows) and (self.has_probabilities or bool(re.search(SCORES_NAME, self.name)))

    @property
    def rate_is_unclear(self) -> bool:
        return bool(self.rows and self.by_rate and decisions.rate_is_unclear(self.rows, self.rate_limit))

    @property
    def part_value(self) -> float:
        return self.parts.worst.value if self.parts else 0

    @property
    def uneven_value(self) -> float:
        return 0 if self.uneven_spread is None else ratio(pooled(self.metrics.rms_error), self.uneven_spread)

    @property
    def part_limit(self) -> float:
        """The other rules have no measure for a part, and by default still refuse one that is lost."""
        if self.rule.name == "auto":
            return self.rule.limit
        return rules.INT8.limit if self.rule.by_default else math.inf

    @property
    def is_in_the_unclear_band(self) -> bool:
        rule = self.rule
        return rule.name == "auto" and rule.by_default and rule.value(self.metrics) <= rule.precision.inconclusive_up_to

    @property
    def is_float(self) -> bool:
        return self.expected[0].dtype.kind in "fc"

    @property
    def noise(self) -> float:
        """What a sound conversion's rounding commonly adds up to."""
        return float(self.rule.precision.noise_at(self.metrics.extent)) if self.is_float else 0

    @property
    def stands_still(self) -> bool:
        if self.rule.by_magnitude:
            return (self.metrics.extent == 0 or self.uneven_spread == 0) and not self.constant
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


def with_rows(case: Comparison) -> Comparison:
    actual, expected, precision = case.actual, case.expected, case.rule.precision
    axis, is_reduced = decisions.probability_axis(expected), precision.limit > rules.FP32.limit
    if axis is not None:
        case = replace(case, rows=decisions.measure_rows(actual, expected, axis, precision), has_probabilities=True)
    elif is_reduced and decisions.is_one_probability(expected):
        both = decisions.with_complement(actual), decisions.with_complement(expected)
        case = replace(case, rows=decisions.measure_rows(*both, 0, precision))
    elif decisions.is_row_of_scores(expected):
        last, usual_size = len(expected[0].shape) - 1, typical(case.metrics.magnitude)
        return replace(case, rows=decisions.measure_rows(actual, expected, last, precision, usual_size))
    if not (case.rows and is_reduced):
        return case
    return replace(case, by_rate=True, rule=replace(case.rule, peak_error=case.rows.usual_error))


def compare(
    name: str, actual: Sequence[Tensor], expected: Sequence[Tensor], rule: Rule, criterion: Criterion
) -> Comparison:
    precision, levels = rule.precision, list[float]()
    if rule.name != "exact" and (rule.name == "auto" or rule.by_default):
        (actual, expected), levels = masks.without_masks((actual, expected), precision.noise)
    metrics = measure(actual, expected, precision.own_rounding if rule.by_default and rule.name == "abs" else 0)
    case = Comparison(
        name, actual, expected, rule, metrics, criterion.constant, decisions.rate_limit(criterion.generated), levels
    )
    if metrics.bad_actual or metrics.bad_expected or expected[0].dtype.kind != "f" or rule.name == "exact":
        return case
    if metrics.infinite:
        actual, expected = masks.without_infinities((actual, expected))
        case = replace(case, actual=actual, expected=expected)
    case = with_rows(replace(case, uneven_spread=uneven.rms_spread(expected) if rule.name == "auto" else None))
    if metrics.max_error.any() and metrics.magnitude.any() and math.isfinite(case.part_limit):
        case = replace(
            case, parts=parts.measure(actual, expected, metrics, precision, not rule.by_magnitude, case.by_rate)
        )
    return case
