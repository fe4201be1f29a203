"""Decides whether one output passes, fails or is inconclusive. docs/verdicts.md gives the reasons for the numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parity.compare import patterns
from parity.compare.measure import Metrics, measure, pooled, ratio
from parity.core.tensors import Tensor, part
from parity.report import number


@dataclass(frozen=True)
class Precision:
    limit: float  # error over spread
    cosine: float
    gain: float  # a steady factor further from 1 than this is no rounding
    step: float  # the finest difference that it shows, as a share of the output's extent
    noise: float  # what a sound conversion's rounding commonly adds up to, likewise
    own_rounding: float  # what storing an element may change, as a share of that element
    peak: float = 1  # the weight of the largest error, which varies more from draw to draw than the RMS
    doubt: float = 0  # up to this error over spread, sound conversions and faults are both seen
    grain: float = 0  # the step of fixed point, which does not shrink with the values


PRECISIONS = {
    "fp32": Precision(1e-3, 0.999, 0.025, 2**-23, 2**-18, 2**-18),
    "fp16": Precision(0.05, 0.995, 0.025, 2**-11, 2**-9, 2**-10),
    "fp16 on gpu": Precision(0.1, 0.995, 0.025, 2**-11, 2**-9, 2**-10, doubt=0.3),  # sums in fp16 too, not just weights
    "int8": Precision(0.3, 0.98, 0.06, 2**-8, 2**-6, 2**-18, peak=0.75, doubt=0.4),
}
MAX_LIMIT = 0.1
SUM_ROUNDING = 10 * 2**-23  # of the largest value: a small element may be the difference of large ones
LIVELIER = "give real INPUT_DATA or the right INPUT_RANGE, or judge an earlier tensor with TF_OUTPUT_NODE."


def precision_named(name: str) -> Precision:
    """`fixed16` is fixed point with 16 fractional bits. Each bit fewer doubles the limit, up to that of int8."""
    if not name.startswith("fixed"):
        return PRECISIONS[name]
    grain, floats = 2.0 ** -int(name.removeprefix("fixed")), PRECISIONS["fp32"]
    return replace(floats, limit=min(max(1024 * grain, floats.limit), PRECISIONS["int8"].limit), grain=grain)


@dataclass(frozen=True)
class Criterion:
    precision: str
    rule: str | None = None
    tolerance: float | None = None  # When given, it is the only limit: no allowance for rounding, no patterns.
    any_order: bool = False
    constant: bool = False  # by construction, so that standing still raises no doubt
    abs_limit: float = 1e-5
    cosine_limit: float | None = None


@dataclass(frozen=True)
class Test:
    """A criterion as it applies to one output."""

    rule: str
    limit: float
    precision: Precision
    by_default: bool
    lone: bool

    def value(self, metrics: Metrics) -> float:
        if self.rule == "cosine":
            return float(np.nan_to_num(metrics.cosine, nan=0).min())
        if self.rule == "max":
            return ratio(metrics.max_error, metrics.magnitude)
        if self.rule != "auto":
            return float(metrics.max_error.max())
        if self.lone:
            return max(
                ratio(metrics.max_error, metrics.magnitude.max()), ratio(pooled(metrics.rms_error), pooled(metrics.rms))
            )
        largest = self.precision.peak * ratio(metrics.max_error, metrics.max_spread)
        return max(largest, ratio(pooled(metrics.rms_error), metrics.rms_spread))

    def objection(self, metrics: Metrics) -> str:
        value = self.value(metrics)
        shown, limit = number(value, self.limit), number(self.limit, value)
        if self.rule == "cosine":
            if not value >= self.limit:
                return f"has a cosine of {shown} to the reference, below {limit}"
            # The cosine is blind to scale, so the length may differ only as much as the direction may.
            stretch = metrics.length_ratio[np.argmax(abs(metrics.length_ratio - 1))]
            return (
                ""
                if abs(stretch - 1) <= math.sqrt(2 * abs(1 - self.limit))
                else f"is {stretch:.3g} times the reference"
            )
        rounding = np.maximum(self.limit, SUM_ROUNDING * metrics.magnitude * self.by_default)
        if value <= self.limit or (self.rule == "abs" and (metrics.beyond_rounding <= rounding).all()):
            return ""
        if self.rule == "exact":
            return f"differs from the reference in {metrics.differing} of its whole-numbered elements, by up to {shown}"
        of = {"abs": "", "max": " of the largest value"}.get(
            self.rule, " of its magnitude" if self.lone else " of the spread"
        )
        return f"is off by {shown}{of}, over the limit of {limit}"


def test_for(criterion: Criterion, expected: Sequence[Tensor]) -> Test:
    dtype, rule, tolerance = expected[0].dtype, criterion.rule or "auto", criterion.tolerance
    halves = dtype.kind == "f" and dtype.itemsize == 2 and criterion.precision == "fp32"
    precision = precision_named("fp16" if halves else criterion.precision)
    if dtype.kind in "biu" and (rule != "abs" or tolerance is None):
        rule, tolerance = "exact", 0
    defaults = {"abs": criterion.abs_limit, "max": MAX_LIMIT, "cosine": criterion.cosine_limit or precision.cosine}
    lone = criterion.constant or len(expected) == 1 or len({tensor.shape for tensor in expected}) > 1
    return Test(
        rule,
        defaults.get(rule, precision.limit) if tolerance is None else tolerance,
        precision,
        tolerance is None,
        lone,
    )


def mismatch(actual: Sequence[Tensor], expected: Sequence[Tensor], precision: str) -> str:
    for sample, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if got.shape != wanted.shape:
            sizes = (
                f"{list(got.shape)} ({got.size} elements) in sample {sample}, not {list(wanted.shape)} ({wanted.size})"
            )
            return f"has shape {sizes}; check the output's name and layout."
        if got.dtype.name != wanted.dtype.name and (precision, got.dtype.name, wanted.dtype.kind) != (
            "fp16",
            "float16",
            "f",
        ):
            return f"has dtype {got.dtype.name}, not {wanted.dtype.name}; dequantise or cast it as the model does."
    return ""


def pattern(test: Test, metrics: Metrics, actual: Sequence[Tensor], expected: Sequence[Tensor], lead: float) -> str:
    if lead > test.precision.limit * 2:
        return "has another top class than the reference, which had a clear lead; check the last layers."
    found = ""
    if metrics.extent > 1 and metrics.max_error.max() > 1e-6 * metrics.magnitude.max():  # else no channel can be lost
        found = patterns.small_channels(actual, expected, max(test.precision.limit, MAX_LIMIT))
    if test.rule == "auto" and sum(tensor.size for tensor in expected) >= 16:
        found = found or patterns.steady_gain(metrics, test.precision.gain)
    if test.rule == "auto" and not test.lone and expected[0].size >= 64 and test.limit > 0.01:
        found = found or patterns.steady_offset(metrics, test.limit / 2)
    return found


def accepts_wrong(test: Test, expected: Sequence[Tensor]) -> str:
    """Pass needs proof that the test could have failed, so it is given an answer that is known to be wrong."""
    if test.rule == "auto":  # The spread is the error of the best constant answer, and the magnitude that of zeros.
        return "a constant answer" if test.limit >= 1 else ""
    zeros = [np.broadcast_to(np.zeros((), tensor.dtype), tensor.size) for tensor in expected]
    wrong = zeros if test.lone else [*expected[1:], expected[0]]
    if test.objection(measure(wrong, expected, test.precision.own_rounding * test.by_default)):
        return ""
    return "all zeros" if test.lone else "another sample's output"


def decide(
    test: Test, metrics: Metrics, actual: Sequence[Tensor], expected: Sequence[Tensor], constant: bool, lead: float
) -> tuple[str, str]:
    if metrics.bad_actual:
        return (
            "fail",
            f"holds {metrics.bad_actual} NaN or infinite values that the reference does not; look for an overflow.",
        )
    if metrics.bad_expected:
        return "inconclusive", f"has {metrics.bad_expected} NaN or infinite values in the reference itself; {LIVELIER}"
    floats, error = expected[0].dtype.kind in "fc", metrics.max_error.max()
    step = max(test.precision.step * metrics.extent, test.precision.grain) * floats
    noise = max(test.precision.noise * metrics.extent, 4 * test.precision.grain) * floats
    still = metrics.extent == 0 and not constant if test.lone else metrics.max_spread <= 2 * step
    objection = test.objection(metrics)
    if objection and test.rule == "auto" and not test.lone:
        # Where the output moves so little that rounding alone may break the limit, a small error proves nothing.
        rounding_only = test.precision is PRECISIONS["fp32"] and error <= noise and test.value(metrics) <= 0.05
        if test.by_default and rounding_only:
            objection = ""
        elif error <= 8 * noise and (still or (test.by_default and test.limit * metrics.max_spread < noise)):
            objection, still = "", True
    if objection and test.rule == "auto" and test.by_default and test.value(metrics) <= test.precision.doubt:
        if found := pattern(test, metrics, actual, expected, lead):
            return "fail", found
        return "inconclusive", f"{objection}, as both rounding and a fault can be; give more real INPUT_DATA."
    if objection:
        whole = "if that is acceptable, set RULE=abs and a TOLERANCE"
        return "fail", f"{objection}; {whole if test.rule == 'exact' else 'check the conversion and the engine'}."
    if still:
        moves = "is all zeros" if test.lone else f"moves by only {metrics.max_spread:.3g} between samples"
        return "inconclusive", f"{moves} in the reference, too little for this precision to show a fault; {LIVELIER}"
    if found := patterns.uninformed(metrics, test.lone, noise) * floats:
        return "fail" if test.by_default else "inconclusive", found
    if test.by_default and (found := pattern(test, metrics, actual, expected, lead)):
        return "fail", found
    if wrong := not constant and accepts_wrong(test, expected):
        return (
            "inconclusive",
            f"is within a limit that would pass {wrong} too; use RULE=auto with its own limit, or {LIVELIER}",
        )
    return "pass", "matches the reference."


def drift(again: Tensor, first: Tensor, metrics: Metrics, test: Test) -> str:
    """The same input has to give the same output. An accelerator may sum in another order, and no more."""
    if again.shape == first.shape and again.dtype == first.dtype:
        change = measure([again], [first]).max_error[0] if first.size else 0
        yardstick = metrics.magnitude.max() if test.lone else metrics.max_spread
        allowed = max(PRECISIONS["fp32"].noise * metrics.extent, test.precision.limit * yardstick / 30)
        if change <= allowed * (first.dtype.kind in "fc"):
            return ""
    return "changed when the first sample was run again; the engine keeps state or overwrites a buffer, so reset it."


def just_enough(value: float, rule: str) -> float:
    """The value, rounded away from failing to two digits (of its distance from 1, for a cosine)."""
    if rule == "cosine":
        return round(1 - just_enough(1 - value, ""), 15)
    unit = 10.0 ** (math.floor(math.log10(value)) - 1) if value else 0
    return float(f"{(math.floor(value / unit) + 1) * unit:.2g}") if unit else 0.0


def judge(
    name: str, actual: Sequence[Tensor], expected: Sequence[Tensor], criterion: Criterion, again: Tensor | None = None
) -> dict[str, Any]:
    """`again` is the engine's answer when it was given the first sample once more."""
    test = test_for(criterion, expected)
    result: dict[str, Any] = {"name": name, "shape": expected[0].shape, "dtype": expected[0].dtype.name}
    result |= {"rule": test.rule, "limit": test.limit, "value": None, "worst": None}
    if problem := mismatch(actual, expected, criterion.precision):
        return result | {"verdict": "fail", "message": problem}
    if not any(tensor.size for tensor in expected):
        return result | {"verdict": "inconclusive", "message": f"is empty in the reference; {LIVELIER}"}
    first = actual[0]
    if criterion.any_order:
        actual = [patterns.in_order_of(got, wanted) for got, wanted in zip(actual, expected, strict=True)]
    metrics = measure(actual, expected, test.precision.own_rounding * (test.by_default and test.rule == "abs"))
    (sample, element), lead = metrics.worst, 0.0
    index = [int(at) for at in np.unravel_index(element, expected[sample].shape)]
    got, wanted = (part(series[sample], element, element + 1)[0].item() for series in (actual, expected))
    result |= {
        "value": test.value(metrics),
        "max_abs_error": float(metrics.max_error.max()),
        "rms_error": pooled(metrics.rms_error),
        "cosine": float(metrics.cosine.min()),
        "magnitude": float(metrics.magnitude.max()),
        "spread": None if test.lone else metrics.max_spread,
        "worst": {"sample": sample, "index": index, "actual": got, "expected": wanted},
    }
    if test.lone and test.rule == "auto":
        result["note"] = f"{name} has no spread across samples to go by, and is judged against its own magnitude"
    if not (metrics.bad_actual or metrics.bad_expected) and patterns.is_classifier(expected):
        agree, rows, lead = patterns.top1(actual, expected)
        result["top1"] = {"agree": agree, "of": rows}
    verdict, message = decide(test, metrics, actual, expected, criterion.constant, lead)
    if again is not None and not metrics.bad_actual and (changed := drift(again, first, metrics, test)):
        return result | {"verdict": "fail", "message": changed, "cause": "state"}
    if (
        (verdict == "fail" or (verdict != "pass" and test.objection(metrics)))
        and test.rule != "exact"
        and math.isfinite(result["value"])
    ):
        looser = replace(test, limit=just_enough(result["value"], test.rule), by_default=False)
        passes = decide(looser, metrics, actual, expected, criterion.constant, lead)[0] == "pass"
        result["passing_tolerance"] = looser.limit if passes else None
    return result | {"verdict": verdict, "message": message}


def of_random(result: dict[str, Any]) -> dict[str, Any]:
    """Nothing can be said of an output that TensorFlow does not reproduce itself."""
    remedy = "switch dropout off (such as INPUT_DATA=keep_prob=1) or export the model for inference."
    kept = {key: value for key, value in result.items() if key not in ("cause", "passing_tolerance")}
    return kept | {
        "verdict": "inconclusive",
        "message": f"is random: TensorFlow gives another answer each time; {remedy}",
    }
