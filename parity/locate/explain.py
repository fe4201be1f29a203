"""What follows every fail: whether the device, the precision or the way an input is read is its cause."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from parity.compare import causes
from parity.core import records
from parity.core.errors import Error
from parity.core.findings import Cause
from parity.core.keys import QUANTISED
from parity.core.records import Output, Report
from parity.core.workdir import Run
from parity.locate import culprit, inspection
from parity.steps import judge, rerun

GROSS = 0.1  # of the spread; a misread input does at least that
AT_FP32 = {
    "pass": "At fp32 it passes, so the precision is the cause.",
    "fail": "At fp32 it fails too.",
}
ON_CPU = {
    "pass": "The same converted model passes on the CPU, so the fault lies with the GPU or its precision.",
    "fail": "The same converted model fails on the CPU too, so look at the conversion first.",
}


def on_cpu(run: Run) -> str:
    """The verdict on the same converted model, without this machine's GPU."""
    try:
        with rerun.other_run(run, run.given | {"BACKEND": ("cpu", [])}, same_conversion=True) as other:
            return judge.judge(other).verdict
    except Error:
        return "error"


def may_be_an_input_fault(run: Run, output: Output) -> bool:
    if (
        output.cause
        or output.corner
        or not output.worst
        or not run.config.has_graph
        or records.reference_in(run.reference).stateful
    ):
        return False
    return not (output.max_abs_error or 0) < GROSS * (output.spread or output.magnitude or 0)


def with_input_fault(run: Run, report: Report) -> Report:
    worst, file = report.decisive, run.folder / "cause.json"
    with contextlib.suppress(Error):  # The fail stands without a cause.
        run.call("Looking for the cause", inspection.write_input_fault, worst.name, report.fp32_verdict)
    if not file.exists():
        return report
    named = causes.named(worst, records.read(Cause, file))
    return report.with_outputs([named if output is worst else output for output in report.outputs])


def explain(run: Run, report: Report) -> Report:
    """The verdict is never touched."""
    if not culprit.differs(report) or report.cause == "regression":
        return report
    config, sentences = run.config, []
    if report.device:
        verdict, sentence = rerun.on_host(run)
        report = replace(report, host_verdict=verdict)
        sentences.append(sentence)
    elif config.backend == "gpu":
        report = replace(report, host_verdict=on_cpu(run))
        sentences.append(ON_CPU.get(str(report.host_verdict), "On the CPU the same converted model gives no verdict."))
    if (
        records.conversion_in(run.converted).precision in ("fp16", *QUANTISED)
        and not config.converted_model
        and config.runtime != "dsp"
    ):
        retried = rerun.at_fp32(run)
        only_beyond_range = retried.verdict == "inconclusive" and retried.decisive.corner
        verdict = "pass" if only_beyond_range else retried.verdict
        report = replace(report, fp32_verdict=verdict)
        sentences.append(AT_FP32.get(verdict, "At fp32 it gives no verdict."))
    is_lost_in_quantising = report.fp32_verdict == "pass" and report.precision in QUANTISED
    if not is_lost_in_quantising and may_be_an_input_fault(run, report.decisive):
        report = with_input_fault(run, report)
    if report.verdict == "inconclusive" and culprit.way_to_see(run, report):  # The user has to know which op it is.
        report = culprit.locate(run, report)
        if report.culprit:
            sentences.append(f"The op is {report.culprit.title}.")
    return replace(report, message=" ".join([report.message, *sentences]))
