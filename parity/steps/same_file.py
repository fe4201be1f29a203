"""A file that is compared with itself, on the same back end, agrees whatever it computes."""

from __future__ import annotations

from dataclasses import replace

from parity import engines
from parity.core import records
from parity.core.records import Report
from parity.core.workdir import Run

MESSAGE = (
    "was compared with itself, so the match shows nothing. Both sides ran the same model on this machine's CPU;"
    " set CONVERTED_MODEL to another file, or change PRECISION, ENGINE, BACKEND or RUNTIME."
)


def checked(run: Run, report: Report) -> Report:
    config, own = run.config, engines.of_reference(run.config)
    if not own or config.stands_in or report.verdict != "pass":
        return report
    conversion = records.conversion_in(run.converted)
    same_back_end = (config.engine, config.runtime, config.backend or "cpu") == (own.engine, "local", "cpu")
    same_bytes = records.reference_in(run.reference).model == conversion.sha256
    nothing_quantised = config.quantises and conversion.holds == "fp32"
    if (
        not (same_back_end and (same_bytes or nothing_quantised)) or config.engine_python
    ):  # That may hold another build.
        return report
    return report.with_outputs(
        [replace(one, verdict="inconclusive", message=MESSAGE, in_doubt=None) for one in report.outputs]
    )
