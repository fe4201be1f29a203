"""Fails an output that still passes, but is clearly worse than in a saved report."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from parity.core import disk, records
from parity.core.errors import Error
from parity.core.records import Matrix, Output, Report

FACTOR = 2
NEGLIGIBLE = 0.02  # of the limit; below it, rounding alone doubles the error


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
    """What two runs must share to be compared."""
    device = (report.device.model, report.device.abi) if report.device else None
    outputs = [(output.name, output.rule) for output in report.outputs]
    return [(report.hashes or {}).get("model"), report.engine, report.precision, report.runtime, device, outputs]


def same_inputs(one: Report, other: Report) -> bool:
    return (one.hashes or {}).get("inputs") == (other.hashes or {}).get("inputs")


def as_error(value: float, rule: str) -> float:
    return 1 - value if rule == "cosine" else value


def held_against(output: Output, old: Output) -> Output:
    output = replace(output, baseline=old.value)
    if output.verdict != "pass" or output.value is None or old.value is None:
        return output
    now, before, limit = (as_error(value, output.rule) for value in (output.value, old.value, output.limit))
    if now <= max(FACTOR * before, NEGLIGIBLE * limit):
        return output
    message = f"is within its limit, but its error grew from {before:.3g} to {now:.3g}; find why, or renew BASELINE."
    return replace(output, verdict="fail", cause="regression", message=message)


def compare(report: Report, file: Path) -> Report:
    saved = read(file)
    candidates = [cell.report for cell in saved.cells if cell.report] if isinstance(saved, Matrix) else [saved]
    alike = [old for old in candidates if identity(old) == identity(report)]
    if not alike and isinstance(saved, Matrix):
        return report.with_notes("the baseline has no such cell")
    if not alike:
        raise Error(f"{file} is of another model, engine, precision, rule or kind of device; correct BASELINE.")
    before = next((old for old in alike if same_inputs(old, report)), alike[0])
    return report.with_outputs(list(map(held_against, report.outputs, before.outputs)))
