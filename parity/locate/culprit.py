"""`make locate`: chooses how to compare the layers, and adds the culprit to the report."""

from __future__ import annotations

import contextlib
import os
import shutil
from dataclasses import replace

from parity import engines
from parity.core import records
from parity.core.errors import Error
from parity.core.findings import Layer, Location, Structure
from parity.core.records import Report
from parity.core.workdir import Run
from parity.locate import bisection, inspection
from parity.report import files
from parity.steps import rerun


def differs(report: Report) -> bool:
    return report.verdict == "fail" or bool(report.decisive.corner)


def way_to_see(run: Run, report: Report) -> str | None:
    """How the engine can show its layers on this machine: as "tensors", as "outputs", or not at all."""
    if report.device and (
        not differs(report) or report.host_verdict != report.verdict
    ):  # The host would show nothing of what the device did.
        return None
    shows = engines.shows(run.config)
    if shows == "outputs" and run.config.converted_model:  # That takes a conversion of our own.
        return None
    return shows


def finding_for(report: Report, location: Location) -> str | None:
    layers, blamed, worst = location.layers, location.blamed, report.decisive
    if report.verdict == "fail" and not blamed:
        exposed = max((layer.cumulative or 0 for layer in layers[-len(report.outputs) :]), default=1)
        if exposed < (worst.max_abs_error or 0) / (worst.magnitude or 1) / 10:
            return "the fault vanishes when the tensors are exposed, so it lies in a fusion or in reused memory"
        return "no op stands out, so the error builds up along the network"
    if len(blamed) > max(3, len(layers) / 2):
        return f"{len(blamed)} of {len(layers)} ops are off, so the weights or the precision differ throughout"
    if len(layers) <= len(report.outputs) and blamed and len(blamed[0].nodes) > 8:
        return "the converted model's inner tensors bear none of TensorFlow's names, so this is as near as it gets"
    return None


def survey(run: Run, report: Report, *arguments: object) -> Location:
    run.call("Comparing the layers", inspection.write_survey, *arguments)
    location = records.read(Location, run.folder / "survey.json")
    return replace(location, finding=finding_for(report, location))


def find(run: Run, report: Report) -> Location:
    worst = report.decisive
    if run.config.stands_in or records.reference_in(run.reference).stateful or worst.cause == "state":
        return Location(finding="layers are compared only with a TensorFlow model and no state")
    sample, shows = worst.worst_sample, way_to_see(run, report)
    if shows == "tensors":
        return survey(run, report, sample)
    if not shows and not differs(report):
        return Location(finding="nothing failed, so there is nothing to bisect")
    run.call("Reading the graph", inspection.write_structure)
    structure, exposed = records.read(Structure, run.folder / "structure.json"), run.folder / "exposed"
    if shows == "outputs":
        every_layer = bisection.cut_at(run, structure, structure.layers, sample)
        with contextlib.suppress(Error), rerun.other_run(run, every_layer) as other:  # Bisection may still work.
            other.actual.rename(exposed)
    if exposed.exists():
        return survey(run, report, sample, exposed)
    return bisection.bisect(run, structure, report.outputs.index(worst), sample)


def for_report(layers: list[Layer]) -> list[Layer]:
    return [replace(layer, inputs=None, feeds=None) for layer in layers]


def locate(run: Run, report: Report) -> Report:
    try:
        location = find(run, report)
    except Error as problem:  # The verdict stands.
        location = Location(finding=f"the layers could not be compared: {problem}")
    culprits = for_report(location.blamed)
    report = replace(
        report,
        layers=for_report(location.layers),
        culprits=culprits,
        culprit=culprits[0] if culprits else None,
        finding=location.finding,
    )
    made, target = run.folder / "reproducer", files.beside(run.report, "-reproducer")
    if target and made.is_dir() and not os.path.lexists(target):
        report = replace(report, reproducer=str(shutil.move(made, target)))
    return report
