"""The last step: makes the report of a run, from the verdict on each output and what is known of the run."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from parity.compare import corners
from parity.compare.rules import Criterion
from parity.core import cache, records
from parity.core.keys import Config
from parity.core.records import Conversion, Coverage, Execution, Latency, Listing, Output, Reference, Report
from parity.core.wording import show_shape
from parity.core.workdir import Run
from parity.steps import outputs, rounding

REPORTED_PACKAGES = ("tensorflow", "keras", "numpy")


def judged_as(config: Config, conversion: Conversion, execution: Execution) -> str:
    """Whose limits apply. Unless the user asks for fp32, an engine that computes in 16 bits is allowed to."""
    arithmetic = execution.arithmetic or ("fp16" if (conversion.precision, config.runtime) == ("fp16", "gpu") else None)
    if arithmetic and conversion.precision in ("fp32", "fp16") and config.precision != "fp32":
        return f"{arithmetic} arithmetic"
    return conversion.precision


def outputs_in(run: Run, folder: Path) -> list[Output]:
    precision = judged_as(run.config, records.conversion_in(run.converted), records.execution_in(folder))
    excuser = partial(rounding.ask, run, folder, precision)
    return outputs.judge_outputs(run.config, precision, run.reference, folder, excuser)


def coverage(given: Listing, learnt: Reference, precision: str) -> Coverage:
    criterion = Criterion(precision)
    judged = [corner for corner in given.corners if not corner.beyond_range and corners.compares_values(criterion)]
    shapes = {tensor.name: [list(tensor.shape)] for tensor in given.tensors}
    return Coverage(learnt.real, len(judged), learnt.ranges, shapes)


def limit_notes(run: Run, given: Listing, learnt: Reference, precision: str) -> Iterator[str]:
    """On what was not checked, or not by the limits that one would expect."""
    if precision.endswith("arithmetic"):
        yield f"the engine computes in {precision.split()[0]}, so the limits are those for {precision}"
    if given.corners and not corners.compares_values(Criterion(precision)):
        yield f"at {precision} the values of corner cases are not compared, since they lie outside its scales"
    if learnt.open_axes and not run.config.converted_model:
        fixed = ", ".join(
            f"{one.name} at {show_shape(one.shape)}" for one in given.tensors if one.name in learnt.open_axes
        )
        yield f"the model leaves a size open, and Parity's conversion fixes it: {fixed}; INPUT_SHAPE chooses another"


def latency(times: list[float]) -> Latency | None:
    if not times:
        return None
    times, count = sorted(times), len(times)
    return Latency(median=(times[(count - 1) // 2] + times[count // 2]) / 2, min=times[0], max=times[-1], runs=count)


def provenance(run: Run) -> Report:
    """What ran, on what and how fast."""
    learnt, conversion = records.reference_in(run.reference), records.conversion_in(run.converted)
    given, execution = records.listing_in(run.reference / "inputs"), records.execution_in(run.actual)
    packages = {name: version for name, version in cache.versions().items() if name.startswith(REPORTED_PACKAGES)}
    files = {"reference": run.reference, "converted": run.converted / conversion.file, "actual": run.kept / "actual"}
    if run.config.converted_model:
        files["supplied"] = run.config.converted_model
    precision = judged_as(run.config, conversion, execution)
    is_float_file = conversion.precision == "int8" and conversion.holds in ("fp32", "fp16")
    return Report(
        engine=run.config.engine,
        runtime=run.config.runtime,
        precision=conversion.holds if is_float_file else conversion.precision,
        judged_as=precision,
        samples=given.ordinary,
        coverage=coverage(given, learnt, precision),
        latency_ms=latency(execution.times_ms[: given.ordinary]),
        model_bytes=conversion.bytes,
        settings=run.settings,
        hashes={"model": learnt.model, "converted": conversion.sha256, "inputs": given.sha256},
        versions={**packages, "python": sys.version.split()[0], "engine": execution.engine},
        device=execution.device,
        files={name: str(path) for name, path in files.items()},
        notes=run.notes
        + learnt.notes
        + conversion.notes
        + execution.notes
        + list(limit_notes(run, given, learnt, precision)),
    )


def judge(run: Run) -> Report:
    report = provenance(run)
    if run.actual.parent != run.folder:
        report = report.with_notes("these are the kept outputs of an earlier run; the engine was not run again")
    return report.with_outputs(outputs_in(run, run.actual))
