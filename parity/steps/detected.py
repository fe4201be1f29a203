"""DETECTIONS: reads the named outputs of both sides as boxes, and gives them all one verdict."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from parity.compare import boxes, detection_checks, detections, finite, rules
from parity.compare.boxes import Boxes, Layout, Malformed
from parity.compare.checks import Finding
from parity.compare.detection_checks import Decision
from parity.compare.detections import Limits
from parity.core import records, tensors
from parity.core.errors import Error
from parity.core.keys import Config
from parity.core.records import Listing, Output, Report
from parity.core.scores import BY_DETECTIONS
from parity.core.tensors import Tensor
from parity.steps import outputs

Series = Sequence[Sequence[Tensor]]  # for each output that DETECTIONS names, its samples


def output_names(config: Config, listing: Listing) -> list[str]:
    names = config.detections or []
    if unknown := [name for name in names if name not in listing.outputs]:
        raise Error(f"DETECTIONS names {', '.join(unknown)}; choose from the outputs: {', '.join(listing.outputs)}.")
    return names


def limits_for(config: Config, precision: str, names: list[str], listing: Listing) -> Limits:
    """TOLERANCE replaces the limit on how far boxes move, and that on scores."""
    criteria = dict(zip(listing.outputs, outputs.criteria(config, precision, listing.outputs), strict=True))
    if ruled := [name for name in names if criteria[name].rule not in (None, "auto")]:
        raise Error(f"RULE does not apply to {', '.join(ruled)}, which DETECTIONS judges; give it auto.")
    usual = rules.precision_named(precision)
    box, score = (criteria[name].tolerance for name in (names * 2)[:2])
    return Limits(usual, usual.limit if box is None else box, usual.limit if score is None else score)


def read(layout: Layout, series: Series, sample: int) -> list[Boxes]:
    return layout.read([one[sample] for one in series])


def read_like(wanted: list[Boxes], layout: Layout, actual: Series, sample: int) -> list[Boxes]:
    try:
        found = read(layout, actual, sample)
    except Malformed as problem:
        raise Malformed(f"{problem} in sample {sample}") from None
    if len(found) != len(wanted):
        raise Malformed(f"has boxes for {len(found)} pictures in sample {sample}, and not for {len(wanted)}")
    return found


def boxes_if_any(layout: Layout, series: Series, sample: int) -> list[Boxes]:
    """An engine that refuses a corner case gives no boxes for it."""
    try:
        return read(layout, series, sample)
    except Malformed:
        return []


def not_finite(layout: Layout, actual: Series, expected: Series, listing: Listing) -> Finding | None:
    """Only in the boxes: rows past the count may hold anything."""
    in_engine, in_reference = (
        [not all(found.is_finite for found in boxes_if_any(layout, side, at)) for at in range(listing.samples)]
        for side in (actual, expected)
    )
    return finite.judge(in_engine, in_reference, listing)


def lowest_on_corners(layout: Layout, expected: Series, listing: Listing) -> float:
    """A detector is unsure of such pictures, so their scores come nearer to its threshold than those of real ones."""
    pictures = [found for at in listing.corner_places for found in boxes_if_any(layout, expected, at)]
    return min((float(found.scores.min()) for found in pictures if len(found) and found.is_finite), default=math.inf)


def dtype_fault(names: list[str], actual: Series, expected: Series, precision: str) -> Decision | None:
    for name, got, wanted in zip(names, actual, expected, strict=True):
        have, want = got[0].dtype, wanted[0].dtype
        if have != want and not (precision.startswith("fp16") and have.name == "float16" and want.kind == "f"):
            return Decision(
                "fail", f"comes with {name} as {have}, not {want}. Dequantise or cast it as the model does."
            )
    return None


def repeat_fault(first: list[Boxes], again: list[Boxes], limits: Limits) -> Decision | None:
    """An accelerator may sum in another order, and no more."""
    tighter = max(limits.precision.limit / 30, rules.FP32.limit)
    if detections.compare(again, first, Limits(limits.precision, tighter, tighter)).faults:
        remedy = "The engine keeps state or overwrites a buffer, so reset it"
        return Decision("fail", f"changed when the first sample was run again. {remedy}.", "state")
    return None


def with_decision(report: Report, names: list[str], decision: Decision, **numbers: float | None) -> Report:
    def decided(old: Output) -> Output:
        fresh = Output(old.name, old.shape, old.dtype, BY_DETECTIONS, limit=0)
        fresh = replace(fresh, verdict=decision.verdict, message=decision.message, cause=decision.cause)
        return replace(fresh, **numbers)  # type: ignore[arg-type]

    return replace(report, outputs=[decided(old) if old.name in names else old for old in report.outputs])


def judge(config: Config, precision: str, reference: Path, folder: Path, report: Report) -> Report:
    listing, learnt = records.listing_in(reference / "inputs"), records.reference_in(reference)
    names = output_names(config, listing)
    limits = limits_for(config, precision, names, listing)
    if set(names) & set(learnt.random):
        return report
    sides = tensors.open_folder(folder), tensors.open_folder(reference / "expected")
    actual, expected = ([side[name] for name in names] for side in sides)
    layout, wanted = boxes.reference_boxes(names, [series[: listing.ordinary] for series in expected])
    layout = replace(layout, rounds=limits.precision.limit > rules.FP32.limit)
    if decision := dtype_fault(names, actual, expected, precision):
        return with_decision(report, names, decision)
    try:
        got = [read_like(pictures, layout, actual, sample) for sample, pictures in enumerate(wanted)]
        again = read_like(wanted[0], layout, actual, listing.samples - 1)
    except Malformed as problem:
        return with_decision(report, names, Decision("fail", f"{problem}. Check the outputs' names and layout."))
    if finding := not_finite(layout, actual, expected, listing):
        sample = None if finding.wrong is None else int(finding.wrong.argmax())
        return with_decision(report, names, Decision(finding.verdict, finding.message), wrong_sample=sample)
    places = [(sample, row) for sample, pictures in enumerate(wanted) for row in range(len(pictures))]
    pictures = [got[at][row] for at, row in places], [wanted[at][row] for at, row in places]
    case = detections.compare(*pictures, limits, lowest_on_corners(layout, expected, listing))
    found = replace(detections.summary(case, places), columns=list(layout.columns) or None)
    decision = (None if learnt.stateful else repeat_fault(got[0], again, limits)) or detection_checks.decide(case)
    report = replace(report, detections=found)
    if decision.verdict == "pass" and case.faults:
        rate = f"within the {detection_checks.allowed_rate(limits.precision):.1%} that {precision} may change"
        report = report.with_notes(f"{detection_checks.differences(case)}, which is {rate}")
    wrong = {sample for sample, _ in found.differing}
    return with_decision(
        report,
        names,
        decision,
        value=case.faults / max(case.judged, 1),
        limit=detection_checks.allowed_rate(limits.precision),
        wrong_sample=found.worst.sample if found.worst else None,
        wrong_samples=len(wrong) if wrong and decision.verdict == "fail" else None,
    )
