"""The last step: makes the report of a run, from the verdict on each output and what is known of the run."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from parity.core import records
from parity.core.records import Output, Report
from parity.core.workdir import Run
from parity.steps import outputs, rounding
from parity.steps.provenance import judged_as, provenance


def outputs_in(run: Run, folder: Path) -> list[Output]:
    precision = judged_as(run.config, records.conversion_in(run.converted), records.execution_in(folder))
    excuser = partial(rounding.ask, run, folder, precision)
    return outputs.judge_outputs(run.config, precision, run.reference, folder, excuser)


def judge(run: Run) -> Report:
    report = provenance(run)
    if run.actual.parent != run.folder:
        report = report.with_notes("these are the kept outputs of an earlier run; the engine was not run again")
    return report.with_outputs(outputs_in(run, run.actual))
