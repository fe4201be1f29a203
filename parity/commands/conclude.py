"""How a validation ends, whoever started it: its report and page are written, and then the verdict is shown."""

from __future__ import annotations

from pathlib import Path

from parity.core import tensors
from parity.core.records import EXIT_STATUS, Report
from parity.core.workdir import Run
from parity.report import files, html, terminal


def record(run: Run, report: Report) -> None:
    files.write(run.report, report)
    files.write(run.actual / "report.json", report)  # for `make package`
    expected = {} if run.config.out_values else tensors.open_folder(run.reference / "expected")
    files.write_page(run.report, html.render(report, tensors.open_folder(run.actual), expected))


def show(report: Report, file: Path | None) -> int:
    """Gives the exit status."""
    print(terminal.text(report, file))
    return EXIT_STATUS[report.verdict]
