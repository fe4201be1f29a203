"""A file that is compared with itself, on the same back end, agrees whatever it computes."""

from __future__ import annotations

from dataclasses import replace

from parity import engines
from parity.core import records
from parity.core.records import Report
from parity.core.workdir import Run

MESSAGE = (
    "was compared with itself, so the match shows nothing. Both sides ran the same file on this machine's CPU;"
    " set CONVERTED_MODEL to another file, or change PRECISION, ENGINE, BACKEND or RUNTIME."
)


def checked(run: Run, report: Report) -> Report:
    config, own = run.config, engines.of_reference(run.config)
    if not own or config.stands_in or report.verdict != "pass" or run.is_probe:  # A retry at fp32 is meant to do that.
        return report
    same_back_end = (config.engine, config.runtime, config.backend or "cpu") == (own.engine, "local", "cpu")
    same_bytes = records.reference_in(run.reference).model == records.conversion_in(run.converted).sha256
    if not (same_back_end and same_bytes) or config.engine_python:  # That may hold another build of the engine.
        return report
    return report.with_outputs([replace(one, verdict="inconclusive", message=MESSAGE) for one in report.outputs])
