"""LABELS and MAX_DROP: finds the samples and the outputs that the labels belong to, and scores both sides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from parity.compare import accuracy, checks, finite
from parity.compare.accuracy import Reading
from parity.compare.checks import Finding
from parity.core import records, tensors
from parity.core.errors import Error
from parity.core.fields import ABSENT
from parity.core.keys import Config
from parity.core.records import Listing, Output, Report, TensorInfo
from parity.core.scores import BY_ACCURACY, Accuracy, Change
from parity.core.tensors import Array, Spec, Tensor
from parity.core.wording import count_of, show_shape
from parity.data import labels, origins
from parity.data.labels import Labels

MOST_CHANGES_SHOWN = 24
ALL_CALIBRATED = "every labelled sample also calibrated the conversion"


@dataclass(frozen=True)
class Samples:
    """The user's samples."""

    files: list[Path]  # of every given one
    given: Array  # the place among those of each one that was run
    scored: Array  # of those that were run, the ones that played no part in calibration


@dataclass(frozen=True)
class Head:
    """An output that gives classes."""

    name: str
    reading: Reading
    answers: Array  # the reference's, for each real sample that was run


def spec_of(first: TensorInfo, shapes: list[list[int]]) -> Spec:
    """`shapes` are all that the input's samples have, if they differ in size."""
    varying = tuple(axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1)
    return Spec(first.name, first.shape, np.dtype(first.dtype), varying=varying)


def samples_of(config: Config, reference: Path, listing: Listing) -> Samples:
    learnt = records.reference_in(reference)
    if not learnt.real:
        raise Error("LABELS belong to your own samples, and INPUT_DATA holds none that vary; give some.")
    specs = [spec_of(one, learnt.shapes.get(one.name, [])) for one in listing.tensors]
    is_split = learnt.given > learnt.real
    files = origins.owners(specs, config, max(learnt.given, learnt.real))
    given = np.arange(learnt.real) * (2 if is_split else 1)
    if config.calibrates and config.calibration_data:
        fed: list[Sequence[Tensor]] = [one[: learnt.real] for one in tensors.open_folder(reference / "inputs").values()]
        calibrated = origins.in_calibration(specs, config, fed, [files[at] for at in given])
    else:
        calibrated = np.full(learnt.real, config.calibrates and not is_split)
    return Samples(files, given, np.flatnonzero(~calibrated))


def heads_in(expected: dict[str, list[Tensor]], count: int, listing: Listing) -> list[Head]:
    batch, heads = (*listing.tensors[0].shape, 1)[0], []
    for name, series in expected.items():
        if reading := accuracy.reading_of(series[:count], batch):
            heads.append(Head(name, reading, reading.answers(series[:count])))
    if not heads:
        shapes = ", ".join(f"{name} is {show_shape(series[0].shape)}" for name, series in expected.items())
        remedy = "choose one with TF_OUTPUT_NODE, or leave LABELS out"
        raise Error(f"LABELS need an output with one class or one row of scores for a sample, but {shapes}; {remedy}.")
    return heads


def read_labels(config: Config, files: list[Path], rows: int) -> Labels:
    """`rows` is the size of the model's batch, each row of which has a label."""
    if isinstance(config.labels, Path):
        return labels.from_file(config.labels, rows * len(files), files)
    found = labels.from_folders(files)
    return replace(found, classes=found.classes.repeat(rows))


def labelled_heads(config: Config, heads: list[Head], samples: Samples) -> tuple[list[Head], Labels]:
    """The output on which the reference is most often right, and any that give the very same answers."""
    candidates, problems = [], []
    for rows in sorted({head.reading.rows for head in heads}, reverse=True):
        try:
            found = read_labels(config, samples.files, rows)
        except Error as problem:
            problems.append(problem)
            continue
        truth = found.classes.reshape(-1, rows)[samples.given]
        candidates += [(np.mean(head.answers == truth), head, found) for head in heads if head.reading.rows == rows]
    if not candidates:
        raise problems[0]
    _, best, found = max(candidates, key=lambda candidate: candidate[0])
    if best.reading.classes and (top := int(found.classes.max())) >= best.reading.classes:
        what = f"{top}, the folder {found.names[top]}" if found.names else top
        classes = f"{best.name} has {best.reading.classes} classes, which count from 0"
        raise Error(f"LABELS has a class {what}, but {classes}; number the labels as the model does.")
    return [head for head in heads if np.array_equal(head.answers, best.answers)], found


def changes(actual: Array, expected: Array, truth: Array, samples: Samples) -> Iterator[Change]:
    """The arrays hold the scored samples by the rows of their batch."""
    places = np.argwhere(actual != expected)
    lost_first = np.argsort((expected != truth)[actual != expected], kind="stable")
    has_own_files = len(set(samples.files)) == len(samples.files)
    for at, row in places[lost_first[:MOST_CHANGES_SHOWN]].tolist():
        sample = int(samples.scored[at])
        given = int(samples.given[sample])
        yield Change(
            sample=sample,
            row=row,
            given=given * truth.shape[1] + row,
            label=int(truth[at, row]),
            reference=int(expected[at, row]),
            engine=int(actual[at, row]),
            file=str(samples.files[given]) if has_own_files else None,
        )


def score(head: Head, actual: list[Tensor], truth: Array, samples: Samples) -> Accuracy:
    got, wanted = head.reading.answers([actual[at] for at in samples.scored]), head.answers[samples.scored]
    measured = accuracy.measure(head.name, got.ravel(), wanted.ravel(), truth.ravel())
    return replace(measured, changes=list(changes(got, wanted, truth, samples)))


def not_finite(actual: list[Tensor], expected: list[Tensor], listing: Listing) -> Finding | None:
    """A masked class is minus infinity on both sides, and no fault."""
    in_engine, in_reference = [], []
    for pair in zip(actual, expected, strict=True):
        got, wanted = map(tensors.whole, pair)
        shared = got == wanted if got.shape == wanted.shape else False
        in_engine.append(not (np.isfinite(got) | shared).all())
        in_reference.append(not (np.isfinite(wanted) | shared).all())
    return finite.judge(in_engine, in_reference, listing)


def with_finding(output: Output, finding: Finding) -> Output:
    """Nothing is left of what the error limit decided, but for the cause of a fail."""
    return replace(
        output,
        verdict=finding.verdict,
        message=finding.message,
        cause=output.cause if finding.verdict == "fail" else None,
        wrong_sample=None if finding.wrong is None else int(finding.wrong.argmax()),
        wrong_samples=None,
        corner=None,
        in_doubt=None,
        note=None,
        passing_tolerance=ABSENT,
    )


def by_drop(output: Output, measured: Accuracy, max_drop: float, guessing: float) -> Output:
    finding = accuracy.judge(measured, max_drop, guessing)
    decided = replace(with_finding(output, finding), rule=BY_ACCURACY, value=measured.drop, limit=max_drop)
    if finding.verdict == "fail":
        return replace(decided, wrong_samples=measured.lost)
    if output.verdict == "fail":
        decided = decided.with_note(f"without MAX_DROP, {output.name} would fail: it {output.message.rstrip('.')}")
    if finding.verdict == "pass" and measured.interval[1] > max_drop:
        reach = f"on other samples the drop of {output.name} may be up to {measured.interval[1]:.2g} points"
        decided = decided.with_note(f"{reach}; more samples would narrow that")
    return decided


def notes(samples: Samples, measured: Accuracy | None, guessing: float, head: Head, found: Labels) -> Iterator[str]:
    yield from found.notes
    if not len(samples.scored):
        yield f"no accuracy was measured, since {ALL_CALIBRATED}; give other samples as CALIBRATION_DATA"
    elif left_out := len(samples.given) - len(samples.scored):
        yield f"the accuracy leaves out {count_of(left_out, 'sample')} that CALIBRATION_DATA holds too"
    if measured and len(samples.given) < len(samples.files):
        yield f"to score all {len(samples.files):,} labelled samples, give other samples as CALIBRATION_DATA"
    if found.names and len(found.names) < (head.reading.classes or 0):
        counts = f"{head.name} has {head.reading.classes} classes, but there are {len(found.names)} folders"
        yield f"{counts}; add an empty folder for each class that has no samples"
    if measured and accuracy.is_no_better_than_guessing(measured, guessing):
        yield f"on these labels the reference is not clearly better than a constant answer, which gets {guessing:.3g}%"


def judge(config: Config, precision: str, reference: Path, folder: Path, report: Report) -> Report:
    listing, random = records.listing_in(reference / "inputs"), records.reference_in(reference).random
    actual, expected = tensors.open_folder(folder), tensors.open_folder(reference / "expected")
    samples = samples_of(config, reference, listing)
    heads, found = labelled_heads(config, heads_in(expected, len(samples.given), listing), samples)
    truth = found.classes.reshape(len(samples.files), -1)[samples.given[samples.scored]]
    guessing = accuracy.by_guessing(truth.ravel()) if truth.size else 0
    outputs, scores = {output.name: output for output in report.outputs}, []
    for head in heads:
        output, got, wanted = outputs[head.name], actual[head.name], expected[head.name]
        if checks.same_shape_and_dtype(got[: listing.ordinary], wanted[: listing.ordinary], precision):
            continue  # It has failed already, and its answers cannot be read.
        if truth.size:
            scores.append(replace(score(head, got, truth, samples), names=found.names))
        if not config.max_drop or output.cause == "state" or head.name in random:
            continue
        if finding := not_finite(got, wanted, listing):
            outputs[head.name] = with_finding(output, finding)
        elif truth.size:
            outputs[head.name] = by_drop(output, scores[-1], config.max_drop, guessing)
        elif output.verdict != "fail":
            needed = f"MAX_DROP={config.max_drop:g} takes {accuracy.samples_needed(config.max_drop):,} to score"
            message = f"has no accuracy, since {ALL_CALIBRATED}. Give other samples as CALIBRATION_DATA; {needed}."
            outputs[head.name] = with_finding(output, Finding("inconclusive", message))
    worst = max(scores, key=lambda one: one.drop, default=None)
    report = replace(report, outputs=list(outputs.values()), accuracy=worst)
    return report.with_notes(*notes(samples, worst, guessing, heads[0], found))
