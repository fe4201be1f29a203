"""A report as text for the terminal."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path

from parity.core.fields import ABSENT
from parity.core.records import Output, Report
from parity.core.variables import MODEL_KEYS
from parity.core.wording import number, printable
from parity.report import commands, findings, scores


def title(report: Report) -> str:
    """What ran, and where. Saved tensors have no title."""
    if not (report.engine and report.settings and report.versions):
        return ""
    settings, device = report.settings, report.device
    name = settings.get("MODEL_TAG") or Path(next(settings[key] for key in MODEL_KEYS if key in settings)).name
    where = f"{report.runtime} of {device.model} {device.serial} ({device.abi})" if device else "local"
    ran = f"{name} on {report.versions['engine']}, {report.precision}, {where}, {report.samples} samples"
    if "supplied" in (files := report.files or {}):
        return f"{ran}: judging {commands.nearby(files['supplied'])}, which you supplied"
    return f"{ran}: judging {commands.nearby(files.get('converted', 'a model'))}, which Parity converted"


def rows(outputs: list[Output]) -> list[list[str]]:
    found = [["output", "shape", "rule", "value", "limit", "max abs", "top-1", "verdict"]]
    for output in outputs:
        shape = "x".join(map(str, output.shape)) or "scalar"
        value, limit = number(output.value, output.limit), number(output.limit, output.value)
        top1 = f"{output.top1.agree}/{output.top1.of}" if output.top1 else "-"
        largest = number(output.max_abs_error)
        found.append([printable(output.name), shape, output.rule, value, limit, largest, top1, output.verdict])
    return found


def aligned(cells: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def details(outputs: list[Output]) -> Iterator[str]:
    for output in outputs:
        worst = output.worst
        if worst and (output.verdict != "pass" or len(outputs) <= 3):
            values = f"actual {number(worst.actual, worst.expected)}, expected {number(worst.expected, worst.actual)}"
            yield f"worst element: {output.name}{worst.index} in sample {worst.sample}: {values}"
        if output.passing_tolerance is None:
            yield f"tolerance that would have passed {output.name}: none that would still refuse a wrong answer"
        elif output.passing_tolerance is not ABSENT:
            yield f"tolerance that would have passed {output.name}: {output.passing_tolerance}"


def lines(report: Report, file: Path | None) -> Iterator[str]:
    if heading := title(report):
        yield heading
    yield from aligned(rows(report.outputs))
    yield from details(report.outputs)
    if report.coverage and (folder := (report.files or {}).get("worst_input")):
        inputs = [commands.nearby(f"{folder}/{position}.npy") for position in range(len(report.coverage.shapes))]
        yield f"worst input: {shlex.quote('INPUT_DATA=' + ':'.join(inputs))}"
    if times := report.latency_ms:
        yield f"latency: {times.median:.3g} ms median, {times.min:.3g} to {times.max:.3g} over {times.runs} runs"
    yield from scores.lines(report)
    yield from findings.location(report)
    for note in report.notes or []:
        yield f"note: {note}"
    if file:
        yield f"report: {file}"
    yield f"{report.verdict.upper()} {report.message}"


def text(report: Report, file: Path | None = None) -> str:
    return "\n".join(map(printable, lines(report, file)))
