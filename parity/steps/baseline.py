"""Fails an output that still passes, but is clearly worse than in a saved report."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from parity.core import disk, records
from parity.core.errors import Error
from parity.core.records import Errors, Matrix, Output, Report

FACTOR = 2
NEGLIGIBLE = 0.02  # of the limit; below it, rounding alone doubles the error
PEAK_OVER_RMS = 4  # of a spread, about


def read(file: Path) -> Report | Matrix:
    try:
        saved = disk.read_json(file)
        if "cells" in saved:
            return records.from_json(Matrix, saved)
        if "outputs" in saved:
            return records.from_json(Report, saved)
    except (ValueError, TypeError):
        pass
    raise Error(f"{file} is not a report of Parity's; correct BASELINE.")


def identity(report: Report) -> list[object]:
    """What two runs must share to be compared, besides their precision."""
    device = (report.device.model, report.device.abi) if report.device else None
    return [
        (report.hashes or {}).get("model"),
        report.engine,
        report.runtime,
        device,
        (report.settings or {}).get("BACKEND", "").lower() == "gpu",
        [one.name for one in report.outputs],
    ]


def same_rules(old: Report, report: Report) -> bool:
    """A float that is an index is now held to `exact`, where the first release held it to `auto`."""
    pairs = zip(old.outputs, report.outputs, strict=True)
    return all(was.rule == now.rule or (was.rule, now.rule) == ("auto", "exact") for was, now in pairs)


def partners(report: Report, candidates: list[Report]) -> list[Report]:
    """Runs at the same precision, or else those that asked for the same and were then recognised as another."""
    alike = [old for old in candidates if identity(old) == identity(report) and same_rules(old, report)]
    asked = (report.settings or {}).get("PRECISION", "").lower()
    same = [old for old in alike if old.precision == report.precision]
    return same or [old for old in alike if (old.settings or {}).get("PRECISION", "").lower() == asked]


def draws(report: Report) -> dict[str | None, list[Errors]]:
    """Each output's errors, by the hash of the samples on which they were measured."""
    hashes = report.hashes or {}
    found = {hashes.get("inputs"): [Errors(output.value, output.rms_error) for output in report.outputs]}
    if "first_draw" in hashes:
        found[hashes["first_draw"]] = [output.first_draw or Errors(None, None) for output in report.outputs]
    return found


def held_against(output: Output, now: float | None, before: float | None, negligible: float, what: str) -> Output:
    if output.verdict != "pass" or now is None or before is None or now <= max(FACTOR * before, negligible):
        return output
    message = f"is within its limit, but its {what} grew from {before:.3g} to {now:.3g}. Find why, or renew BASELINE."
    return replace(output, verdict="fail", cause="regression", message=message)


def by_value(output: Output, now: Errors, before: Errors) -> Output:
    def as_error(value: float | None) -> float | None:
        return 1 - value if value is not None and output.rule == "cosine" else value

    if output.rule in ("accuracy", "detections"):  # One more sample that is wrong would double such a value.
        return by_rms(output, now, before)
    negligible = NEGLIGIBLE * (as_error(output.limit) or 0)
    return held_against(output, as_error(now.value), as_error(before.value), negligible, "error")


def by_rms(output: Output, now: Errors | Output, before: Errors | Output) -> Output:
    """The largest error grows with the number of samples, and the RMS error does not."""
    limit = output.limit if output.rule == "auto" else 1e-3
    negligible = NEGLIGIBLE * limit * (output.spread or output.magnitude or 0) / PEAK_OVER_RMS
    return held_against(output, now.rms_error, before.rms_error, negligible, "RMS error")


def compare(report: Report, file: Path) -> Report:
    saved = read(file)
    alike = partners(
        report, [cell.report for cell in saved.cells if cell.report] if isinstance(saved, Matrix) else [saved]
    )
    if not alike and isinstance(saved, Matrix):
        return report.with_notes("the baseline has no such cell")
    if not alike:
        raise Error(f"{file} is of another model, engine, precision, rule or kind of device; correct BASELINE.")
    ours = draws(report)
    before = next((old for old in alike if ours.keys() & draws(old).keys()), alike[0])
    outputs = [replace(one, baseline=old.value) for one, old in zip(report.outputs, before.outputs, strict=True)]
    for samples, errors in draws(before).items():
        if samples in ours:
            return report.with_outputs(list(map(by_value, outputs, ours[samples], errors)))
    report = report.with_notes("the baseline has other samples than this run, so their RMS errors are compared")
    return report.with_outputs(list(map(by_rms, outputs, outputs, before.outputs)))
