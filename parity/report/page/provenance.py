"""The end of the page: what the verdict covers, and the settings and versions that it was reached with."""

from __future__ import annotations

from collections.abc import Iterator

from parity.core.records import Coverage, Report
from parity.core.wording import show_shape
from parity.report.page import markup


def inputs(coverage: Coverage) -> Iterator[tuple[str, str]]:
    for name, shapes in coverage.shapes.items():
        values = ", with values from {:.3g} to {:.3g}".format(*coverage.ranges[name]) if name in coverage.ranges else ""
        yield f"Input {name}", " and ".join(map(show_shape, shapes)) + values


def covered(report: Report) -> Iterator[tuple[str, object]]:
    if coverage := report.coverage:
        counts = {"of yours": coverage.real, "generated": (report.samples or 0) - coverage.real}
        yield "Samples", " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
        yield (
            "Corner cases",
            f"{coverage.corners} extreme inputs, such as all zeros" if coverage.corners else "no values compared",
        )
        yield from inputs(coverage)
    yield "Precision", report.precision
    if report.judged_as != report.precision:
        yield "Limits", f"those for {report.judged_as}"
    if device := report.device:
        yield "Device", f"{report.runtime} of {device.model} {device.serial} ({device.abi})"
    if report.model_bytes:
        yield "Converted model", f"{report.model_bytes:,} bytes"
    if times := report.latency_ms:
        yield "Latency", f"{times.median:.3g} ms median, {times.min:.3g} to {times.max:.3g} over {times.runs:,} runs"


def sections(report: Report) -> str:
    html = markup.section("What was covered", markup.facts(covered(report)) + markup.bullets(report.notes or []))
    html += markup.section("Settings", markup.facts((report.settings or {}).items()))
    html += markup.section("Versions", markup.facts((report.versions or {}).items()))
    hashes = [(f"SHA-256 of {name}", value) for name, value in (report.hashes or {}).items()]
    if files := markup.facts([*(report.files or {}).items(), *hashes]):
        html += markup.folded("Files and hashes", files)
    return html
