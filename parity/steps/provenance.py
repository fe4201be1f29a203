"""What a report says of a run besides its verdict: what ran, on which samples, under whose limits and how fast."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from parity.compare import corners
from parity.compare.rules import Criterion
from parity.core import cache, records
from parity.core.keys import QUANTISED, Config
from parity.core.records import Conversion, Coverage, Execution, Latency, Listing, Reference, Report
from parity.core.wording import show_shape
from parity.core.workdir import Run

REPORTED_PACKAGES = ("tensorflow", "keras", "numpy")


def is_coarser(learnt: Reference, conversion: Conversion, config: Config) -> bool:
    """Whether the reference is a reduced file, and the supplied one the float model. Either loses as much as before."""
    is_finer = conversion.holds == "fp32" or (conversion.holds == "fp16" and learnt.holds in QUANTISED)
    return bool(config.converted_model and not config.precision and is_finer and learnt.holds not in (None, "fp32"))


def judged_as(config: Config, learnt: Reference, conversion: Conversion, execution: Execution) -> str:
    """Whose limits apply. Unless the user asks for fp32, an engine that computes in 16 bits is allowed to."""
    if is_coarser(learnt, conversion, config):
        return str(learnt.holds)
    arithmetic = execution.arithmetic or ("fp16" if (conversion.precision, config.runtime) == ("fp16", "gpu") else None)
    if arithmetic and conversion.precision in ("fp32", "fp16") and config.precision != "fp32":
        return f"{arithmetic} arithmetic"
    return conversion.precision


def coverage(given: Listing, learnt: Reference, precision: str) -> Coverage:
    criterion = Criterion(precision)
    judged = [corner for corner in given.corners if not corner.beyond_range and corners.compares_values(criterion)]
    shapes = {tensor.name: learnt.shapes.get(tensor.name, [list(tensor.shape)]) for tensor in given.tensors}
    return Coverage(learnt.real, len(judged), learnt.ranges, shapes)


def limit_notes(run: Run, given: Listing, learnt: Reference, precision: str) -> Iterator[str]:
    """On what was not checked, or not by the limits that one would expect."""
    if precision.endswith("arithmetic"):
        yield f"the engine computes in {precision.split()[0]}, so the limits are those for {precision}"
    if given.corners and not corners.compares_values(Criterion(precision)):
        why = "since one such input cannot tell 8-bit rounding from a fault"
        yield f"at {precision} corner cases are checked only for NaN and infinity, {why}"
    if is_coarser(learnt, records.conversion_in(run.converted), run.config):
        yield f"the reference is the coarser of the two files, so the limits are those for {precision}"
    if learnt.open_axes and run.config.tf_model_file_path and not run.config.converted_model:
        fixed = ", ".join(
            f"{one.name} at {show_shape(one.shape)}" for one in given.tensors if one.name in learnt.open_axes
        )
        yield f"the model leaves a size open, and Parity's conversion fixes it: {fixed}; INPUT_SHAPE chooses another"


def signature_notes(config: Config, learnt: Reference, conversion: Conversion) -> Iterator[str]:
    judged = [learnt.signature, conversion.signature_for(config.signature, learnt)]
    offered = dict.fromkeys(learnt.signatures + conversion.signatures)
    if others := [name for name in offered if name not in judged]:
        yield f"only the signature {judged[0] or judged[1]} was judged, and not {', '.join(others)}; SIGNATURE chooses"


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
    precision = judged_as(run.config, learnt, conversion, execution)
    is_float_file = conversion.precision in QUANTISED and conversion.holds in ("fp32", "fp16")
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
        + list(signature_notes(run.config, learnt, conversion))
        + list(limit_notes(run, given, learnt, precision)),
    )
