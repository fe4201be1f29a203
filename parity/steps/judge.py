"""The last step: makes the report of a run, from the verdict on each output and what is known of the run."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

from parity.core import records
from parity.core.records import Output, Report
from parity.core.scores import BY_ACCURACY, BY_DETECTIONS
from parity.core.tensors import Tensor
from parity.core.workdir import Run
from parity.steps import outputs, rounding, same_file, tasks
from parity.steps.provenance import judged_as, provenance


def excuses(
    run: Run, folder: Path, precision: str, wanted: dict[str, list[int]], actual: dict[str, list[Tensor]]
) -> dict[str, rounding.Excuse]:
    """Asking takes a run of the model, which is wasted on outputs that DETECTIONS decides."""
    wanted = {name: samples for name, samples in wanted.items() if name not in (run.config.detections or [])}
    return rounding.ask(run, folder, precision, wanted, actual) if wanted else {}


def with_verdict(report: Report, run: Run, folder: Path) -> Report:
    """On the engine's outputs in this folder."""
    learnt, conversion = records.reference_in(run.reference), records.conversion_in(run.converted)
    precision = judged_as(run.config, learnt, conversion, records.execution_in(folder))
    excuser = partial(excuses, run, folder, precision)
    by_errors = outputs.judge_outputs(run.config, precision, run.reference, folder, excuser)
    report = tasks.decide(run.config, precision, run.reference, folder, replace(report, outputs=by_errors))
    if report.coverage and all(output.rule in (BY_ACCURACY, BY_DETECTIONS) for output in report.outputs):
        report = replace(report, coverage=replace(report.coverage, corners=0))  # No value of theirs was compared.
    return report.with_outputs(report.outputs)


def outputs_in(run: Run, folder: Path) -> list[Output]:
    return with_verdict(Report(), run, folder).outputs


def judge(run: Run) -> Report:
    report = provenance(run)
    if run.actual.parent != run.folder:
        report = report.with_notes("these are the kept outputs of an earlier run; the engine was not run again")
    return same_file.checked(run, with_verdict(report, run, run.actual))
