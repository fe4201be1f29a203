"""What a first verdict may call for: more samples while it is in doubt, and another size where one is open.

Both run the same converted model again. If such a run decides the verdict, its samples become the run's own.
"""

from __future__ import annotations

import math
import shutil
from dataclasses import replace

import numpy as np

from parity.core import config, records, tensors
from parity.core.errors import Error
from parity.core.records import Errors, Listing, Output, Report
from parity.core.wording import show_shape
from parity.core.workdir import Run
from parity.steps import baseline, judge, tasks
from parity.steps.provenance import provenance

DRAWS = (160, 640)  # With no change of class in 150 samples, the rate is under 2% at 95%.
MOST_ELEMENTS = 2**25  # in all inputs and outputs of a draw
MOST_SECONDS = 20  # that the model and the engine may need for it
RARE = 0.02  # of the samples, as for a changed class
SAMPLES_AT_ANOTHER_SIZE = 8
OF_THE_FIRST_SAMPLES = ("OUTPUT_SHAPE", "LABELS", "MAX_DROP")  # keys that do not hold for joined ones


def adopt(run: Run, other: Run, report: Report) -> Report:
    """Makes the other run's samples and outputs this run's, for the page, `make locate` and `make package`."""
    actual = run.actual
    shutil.rmtree(actual)
    other.actual.rename(actual)
    for folder in run.folder, actual.parent:
        (folder / "reference").write_text(other.reference.name)
    return replace(provenance(run), accuracy=report.accuracy, detections=report.detections).with_outputs(report.outputs)


def affordable(run: Run, report: Report) -> int:
    """How many samples can be drawn. None can if the user chose their number, or gave them all."""
    learnt, given = records.reference_in(run.reference), records.listing_in(run.reference / "inputs")
    if run.settings.get("SAMPLES") or learnt.stateful or run.config.stands_in or learnt.real >= given.ordinary:
        return 0
    shapes = [tensor.shape for tensor in given.tensors] + [output.shape for output in report.outputs]
    elements = sum(map(math.prod, shapes))
    seconds = learnt.seconds / given.samples + (report.latency_ms.median / 1000 if report.latency_ms else 0)
    return int(min(MOST_ELEMENTS / elements, MOST_SECONDS / seconds))


def is_in_doubt(report: Report) -> bool:
    settled_fail = any(output.verdict == "fail" and not output.in_doubt for output in report.outputs)
    return any(output.in_doubt for output in report.outputs) and not settled_fail


def rare_excess(report: Report) -> str:
    """A note, if all that is wrong is what calibration explains: among hundreds of samples a few exceed its ranges."""
    failed, count = [output for output in report.outputs if output.verdict != "pass"], report.samples or 0
    if not failed or report.judged_as not in ("int8", "int16"):
        return ""
    for output in failed:
        is_rare = output.verdict == "fail" and (output.wrong_samples or count) <= RARE * count
        is_mild = output.rule == "auto" and output.limit < (output.value or math.inf) <= 2 * output.limit
        if not (is_rare and is_mild) or output.corner or output.cause:
            return ""
    found = f"{failed[0].name} was over its limit in {failed[0].wrong_samples} of {count} further generated samples"
    return f"{found}, as a few that lie beyond the calibration are; SAMPLES={count} judges them"


def with_more_samples(run: Run, first: Report) -> Report:
    from parity.steps import rerun

    report = first
    for count in (min(draw, affordable(run, first)) for draw in DRAWS):
        if not is_in_doubt(report) or count < 2 * (report.samples or 0):
            break
        try:
            with rerun.other_run(run, run.given | {"SAMPLES": (str(count), [])}, same_conversion=True) as other:
                further = judge.judge(other)
                if report.verdict == "pass" and (note := rare_excess(further)):
                    report = report.with_notes(note)
                    break
                report = adopt(run, other, further)
        except Error as problem:
            return report.with_notes(f"more samples would have made the verdict surer, but could not be run: {problem}")
    if report.samples == first.samples:
        return report
    pairs = zip(report.outputs, first.outputs, strict=True)
    outputs = [replace(output, first_draw=Errors(old.value, old.rms_error)) for output, old in pairs]
    hashes = {**(report.hashes or {}), "first_draw": (first.hashes or {})["inputs"]}
    return replace(report, outputs=outputs, hashes=hashes)


def open_in_both(run: Run, given: Listing) -> list[list[int]]:
    """For each input, the axes that the model and the supplied file both leave open."""
    declared, offered = records.reference_in(run.reference).open_axes, records.conversion_in(run.converted).input_shapes
    found = []
    for tensor in given.tensors:
        fitting = [shape for shape in offered or [] if tensors.fits(shape, tensor.shape)]
        found.append([axis for axis in declared.get(tensor.name, []) if any(shape[axis] is None for shape in fitting)])
    return found


def doubled(run: Run, given: Listing, axes: list[list[int]], odd: bool) -> config.Given:
    """The settings for samples that are twice as long on those axes. They are made by joining this run's own.

    With `odd`, an even size other than the batch becomes an odd one, at which faults of padding and rounding show.
    """
    folder = run.folder / "doubled"
    shutil.rmtree(folder, ignore_errors=True)
    count = min(given.ordinary, SAMPLES_AT_ANOTHER_SIZE)
    samples = [tensors.load_sample(run.reference / "inputs", at) for at in range(count)]
    shapes = []
    for position, grown in enumerate(axes):
        series = [sample[position] for sample in samples]
        for axis in grown:
            series = [np.concatenate(pair, axis) for pair in zip(series, [*series[1:], series[0]], strict=True)]
            if odd and axis and given.tensors[position].shape[axis] % 2 == 0:
                series = [np.delete(values, -1, axis) for values in series]
        (folder / str(position)).mkdir(parents=True)
        for at, values in enumerate(series):
            tensors.save_npy(tensors.sample_file(folder, position, at), values)
        shapes.append(",".join(map(str, series[0].shape)))
    return {name: value for name, value in run.given.items() if name not in OF_THE_FIRST_SAMPLES} | {
        "INPUT_DATA": (":".join(f"doubled/{position}" for position in range(len(axes))), [str(run.folder)]),
        "INPUT_SHAPE": (":".join(shapes), []),
        "SAMPLES": (str(count), []),
        "CORNERS": ("0", []),
    }


def differ_in_size(run: Run, given: Listing) -> bool:
    every = tensors.open_folder(run.reference / "inputs").values()
    return any(len({tensor.shape for tensor in series[: given.ordinary]}) > 1 for series in every)


def is_worse(resized: Output, first: Output) -> bool:
    """Among so few samples, a classifier may go over its rate by chance, with errors no larger than it passed with."""
    if resized.verdict != "fail" or tasks.is_as_before(resized, first):
        return False
    return not (first.top1 and resized.top1 and (resized.max_abs_error or 0) <= (first.max_abs_error or 0))


def at_another_size(run: Run, report: Report) -> Report:
    given = records.listing_in(run.reference / "inputs")
    every = open_in_both(run, given)
    if not (any(every) and report.coverage) or records.reference_in(run.reference).stateful:
        return report
    if run.config.stands_in or differ_in_size(run, given):
        return report
    from parity.steps import rerun

    # A model may tie its other sizes together in ways that it does not declare, so the batch alone comes next.
    batch_only, why = [[axis for axis in axes if axis == 0] for axes in every], None
    sizes = [tensor.shape[axis] for tensor, axes in zip(given.tensors, every, strict=True) for axis in axes if axis]
    attempts = [(every, True)] if any(size % 2 == 0 for size in sizes) else []
    attempts.append((every, False))
    if any(batch_only) and batch_only != every:
        attempts.append((batch_only, False))
    for axes, odd in attempts:
        try:
            with rerun.other_run(run, doubled(run, given, axes, odd), same_conversion=True) as other:
                shapes = {one.name: list(one.shape) for one in records.listing_in(other.reference / "inputs").tensors}
                resized = judge.judge(other)
                pairs = zip(resized.outputs, report.outputs, strict=True)
                if any(is_worse(new, old) for new, old in pairs):
                    return failed_at(adopt(run, other, resized), shapes, report)
        except Error as problem:
            why = problem
            continue
        tried = {
            name: [*known, shapes[name]] if shapes[name] not in known else known
            for name, known in report.coverage.shapes.items()
        }
        return replace(report, coverage=replace(report.coverage, shapes=tried)).with_outputs(report.outputs)
    return report.with_notes(f"the converted model leaves a size open, but no other size could be run: {why}")


def failed_at(failed: Report, shapes: dict[str, list[int]], first: Report) -> Report:
    sizes = ", ".join(f"{name} is {show_shape(shape)}" for name, shape in shapes.items())
    where = f"matches at the size first tried, but when {sizes} it"
    outputs = [
        replace(one, message=f"{where} {one.message}") if one.verdict == "fail" else one for one in failed.outputs
    ]
    # The samples were joined from the first run's, and are no more the user's than those were.
    return replace(failed, coverage=first.coverage).with_outputs(outputs)


def settle(run: Run, report: Report) -> Report:
    if is_in_doubt(report):
        report = with_more_samples(run, report)
    if report.verdict == "pass" or (report.verdict == "inconclusive" and report.decisive.corner):
        report = at_another_size(run, report)
    return baseline.compare(report, run.config.baseline) if run.config.baseline else report
