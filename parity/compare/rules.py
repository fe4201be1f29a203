"""The rules and their limits: what number is held to what. docs/verdicts.md gives the reasons for the numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parity.compare.measure import Metrics, pooled, ratio
from parity.core.tensors import Array, Tensor
from parity.core.wording import number


@dataclass(frozen=True)
class Precision:
    limit: float  # error over spread
    cosine: float
    gain: float  # a steady factor further from 1 than this is no rounding
    step: float  # the finest difference that it shows, as a share of the output's extent
    noise: float  # what a sound conversion's rounding commonly adds up to, likewise
    own_rounding: float  # what storing an element may change, as a share of that element
    peak_weight: float = 1  # of the largest error, which varies more from draw to draw than the RMS
    inconclusive_up_to: float = 0  # up to this error over spread, sound conversions and faults are both seen
    fixed_step: float = 0  # the step of fixed point, which does not shrink with the values
    one_step_for_all: bool = False  # as in integers; a float's step shrinks with the value
    is_quantised: bool = False  # too coarse for corner cases, which lie outside its scales, and for excuses by noise

    def noise_at(self, scale: Any) -> Any:
        """A few steps, for values of this size."""
        return np.maximum(self.noise * scale, 4 * self.fixed_step)


FP32 = Precision(limit=1e-3, cosine=0.999, gain=0.025, step=2**-23, noise=2**-18, own_rounding=2**-18)
FP16 = Precision(limit=0.05, cosine=0.995, gain=0.025, step=2**-11, noise=2**-9, own_rounding=2**-10)
INT8 = Precision(
    limit=0.3,
    cosine=0.98,
    gain=0.06,
    step=2**-8,
    noise=2**-6,
    own_rounding=2**-18,
    peak_weight=0.75,
    inconclusive_up_to=0.4,
    one_step_for_all=True,
    is_quantised=True,
)
PRECISIONS = {
    "fp32": FP32,
    "fp16": FP16,
    "fp16 arithmetic": replace(FP16, limit=0.1, inconclusive_up_to=0.3),  # GPUs and ARM cores also sum in fp16.
    "bf16 arithmetic": replace(INT8, one_step_for_all=False),
    "int8": INT8,
    "dynamic": INT8,  # Engines quantise the activations too, as they run, and may err nearly as much.
    "int16": replace(INT8, limit=0.25),  # Most of its error comes from the 8-bit weights.
}
MAX_LIMIT = 0.1
SUM_ROUNDING = 10 * 2**-23  # of the largest value: a small element may be the difference of large ones


def precision_named(name: str) -> Precision:
    """`fixed16` is fixed point with 16 fractional bits. Each bit fewer doubles the limit, up to that of int8."""
    if not name.startswith("fixed"):
        return PRECISIONS[name]
    step = 2.0 ** -int(name.removeprefix("fixed"))
    return replace(FP32, limit=min(max(1024 * step, FP32.limit), INT8.limit), fixed_step=step)


@dataclass(frozen=True)
class Criterion:
    precision: str
    rule: str | None = None
    tolerance: float | None = None  # When given, it is the only limit: no allowance for rounding, no patterns.
    any_order: bool = False
    constant: bool = False  # by construction, so that standing still raises no doubt
    is_choice: bool = False  # an index or a flag, though its dtype may be a float
    generated: float = 0  # the share of the samples that Parity made up
    abs_limit: float = 1e-5
    cosine_limit: float | None = None


@dataclass(frozen=True)
class Rule:
    """A criterion as it applies to one output."""

    name: str
    limit: float
    precision: Precision
    by_default: bool  # the limit is Parity's, and not the user's TOLERANCE
    by_magnitude: bool  # there is no spread across samples to go by
    peak_error: float | None = None  # what counts as the largest error, where rare ones are judged by their rate

    def value(self, metrics: Metrics) -> float:
        if self.name == "cosine":
            return float(np.nan_to_num(metrics.cosine, nan=0).min())
        if self.name == "max":
            return ratio(metrics.max_error, metrics.magnitude)
        if self.name != "auto":
            return float(metrics.max_error.max())
        if self.by_magnitude:
            largest = ratio(metrics.max_error, metrics.magnitude.max())
            return max(largest, ratio(pooled(metrics.rms_error), pooled(metrics.rms)))
        peak = metrics.max_error if self.peak_error is None else self.peak_error
        largest = self.precision.peak_weight * ratio(peak, metrics.max_spread)
        return max(largest, ratio(pooled(metrics.rms_error), metrics.rms_spread))

    def distance(self, value: float) -> float:
        """A value of this rule as one that is 0 for no error, and grows with it."""
        return 1 - value if self.name == "cosine" else value

    def sample_values(self, metrics: Metrics) -> Array:
        """The distance of each sample on its own."""
        with np.errstate(all="ignore"):
            if self.name == "cosine":
                return np.asarray(
                    np.maximum(1 - np.nan_to_num(metrics.cosine), np.square(metrics.length_ratio - 1) / 2)
                )
            if self.name != "auto":
                return metrics.max_error / metrics.magnitude if self.name == "max" else metrics.max_error
            if self.by_magnitude:
                peaks, rms = metrics.max_error / metrics.magnitude.max(), metrics.rms_error / pooled(metrics.rms)
                return np.asarray(np.maximum(peaks, rms))
            peaks = self.precision.peak_weight * metrics.max_error / metrics.max_spread
            return np.maximum(peaks, metrics.rms_error / metrics.rms_spread)

    def objection(self, metrics: Metrics) -> str:
        """How the output breaks the limit, as a clause; or nothing."""
        value = self.value(metrics)
        shown, limit = number(value, self.limit), number(self.limit, value)
        if self.name == "cosine":
            if not value >= self.limit:
                return f"its cosine to the reference is {shown}, and the least allowed is {limit}"
            # The cosine is blind to scale, so the length may differ only as much as the direction may.
            stretch = metrics.length_ratio[np.argmax(abs(metrics.length_ratio - 1))]
            if not abs(stretch - 1) <= math.sqrt(2 * abs(1 - self.limit)):
                return f"it is {stretch:.3g} times the reference"
            return ""
        if value <= self.limit:
            return ""
        if self.name == "abs":
            allowed = np.maximum(self.limit, SUM_ROUNDING * metrics.magnitude)
            is_rounding = self.by_default and (metrics.beyond_rounding <= allowed).all()
            return "" if is_rounding else f"that is over the limit of {limit}"
        if self.name == "exact":
            return f"that is {metrics.differing:,} of its whole numbers, which have to be equal"
        yardstick = "its own magnitude" if self.by_magnitude else "its spread (how far it moves between samples)"
        if self.name == "max":
            yardstick = "the sample's largest value"
        if math.isinf(value):
            return f"no error is allowed, since {yardstick} is zero"
        return f"the error is {shown} times {yardstick}, over the limit of {limit}"


def rule_for(criterion: Criterion, expected: Sequence[Tensor]) -> Rule:
    dtype, name, tolerance = expected[0].dtype, criterion.rule or "auto", criterion.tolerance
    precision = precision_named(criterion.precision)
    if dtype.name == "float16" and criterion.precision == "fp32":
        precision = FP16
    if (dtype.kind in "biu" and (name != "abs" or tolerance is None)) or (
        criterion.is_choice and (name, tolerance) == ("auto", None)
    ):
        name, tolerance = "exact", 0
    defaults = {"abs": criterion.abs_limit, "max": MAX_LIMIT, "cosine": criterion.cosine_limit or precision.cosine}
    return Rule(
        name=name,
        limit=defaults.get(name, precision.limit) if tolerance is None else tolerance,
        precision=precision,
        by_default=tolerance is None,
        by_magnitude=criterion.constant or len(expected) == 1 or len({tensor.shape for tensor in expected}) > 1,
    )


def just_enough(value: float, rule: str) -> float:
    """The value, rounded away from failing to two digits (of its distance from 1, for a cosine)."""
    if rule == "cosine":
        return round(1 - just_enough(1 - value, ""), 15)
    unit = 10.0 ** (math.floor(math.log10(value)) - 1) if value else 0
    return float(f"{(math.floor(value / unit) + 1) * unit:.2g}") if unit else 0.0
