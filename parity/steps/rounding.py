"""Before a small difference fails, asks the model itself whether it is rounding.

A choice may flip where the scores behind it nearly tie. Any other value may be off by as much as the model's own output
moves when its ops round otherwise. What is excused so is replaced by the reference's value, and the rest judged again.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from parity.compare import masks, pairing, rules
from parity.core import disk, records, tensors, workdir
from parity.core.errors import Error
from parity.core.tensors import Array, Tensor
from parity.core.workdir import Run
from parity.sources.runnable import Opaque
from parity.steps.nudging import Nudged

if TYPE_CHECKING:
    from parity.sources.choices import Choice
    from parity.sources.graph import Graph
    from parity.sources.noise import Noisy

MARGIN = 4  # times the largest move that was seen in a few noisy runs
MOST_SAMPLES = 256  # that are run with noise, for one output


@dataclass(frozen=True)
class Excuse:
    series: list[Tensor]  # the engine's output, with what is rounding taken out
    reason: str  # "ties" among the scores, "noise" that the model magnifies, or the "chance" of a random number


def ask(
    run: Run, folder: Path, precision: str, wanted: dict[str, list[int]], actual: dict[str, list[Tensor]]
) -> dict[str, Excuse]:
    """`wanted` has the samples to look at for each output. If the model cannot be asked, nothing is excused."""
    answers = run.folder / "rounding"
    shutil.rmtree(answers, ignore_errors=True)
    answers.mkdir()
    disk.write_json(answers / "wanted.json", wanted)
    try:
        run.call("Measuring the model's own rounding", write_excused, folder, precision)
    except Error:
        return {}
    found, reasons = {}, disk.read_json(answers / "reasons.json")
    for position, (name, series) in enumerate(actual.items()):
        files = [tensors.sample_file(answers, position, sample) for sample in range(len(series))]
        if any(file.exists() for file in files):
            excused = [
                tensors.open_npy(file) if file.exists() else own for file, own in zip(files, series, strict=True)
            ]
            found[name] = Excuse(excused, reasons[name])
    return found


def spread_of(scores: list[Array], choice: Choice) -> tuple[float, float]:
    """The largest and the RMS distance of scores from their mean, without any mask among them."""
    (_, plain), _ = masks.without_masks((scores, scores), rules.FP32.noise)
    values = [np.nan_to_num(tensors.whole(one).astype(float), posinf=0, neginf=0) for one in plain]
    if choice.kind == "index":
        values = [one - one.mean(-1, keepdims=True) for one in values]
    flat = np.concatenate([one.reshape(-1) for one in values])
    return float(abs(flat - flat.mean()).max()), float(flat.std())


@dataclass(frozen=True)
class Sides:
    """One output, in the child."""

    actual: list[Tensor]
    expected: list[Tensor]

    def arrays(self, sample: int) -> tuple[Array, Array]:
        return tensors.whole(self.actual[sample]), tensors.whole(self.expected[sample])


class Witness:
    """A TensorFlow graph, as it answers for its own rounding."""

    def __init__(self, frozen: Graph, reference: Path, precision: str) -> None:
        from parity.sources import choices, graph, simplify

        self.frozen, self.inputs, self.precision = frozen, reference / "inputs", rules.precision_named(precision)
        self.listing, self.ranges = records.listing_in(self.inputs), records.reference_in(reference).ranges
        self.draws_random = graph.draws_random(frozen)
        loaded, self.choices = choices.of_outputs(frozen)
        self.session = simplify.unoptimised_session(loaded)

    @cached_property
    def noisy(self) -> Noisy:
        from parity.sources import noise

        return noise.Noisy(self.frozen, halved=self.precision.limit > rules.FP32.limit)

    def scores(self, choice: Choice, sample: int) -> list[Array]:
        feeds = [f"{feed}:0" for feed in self.frozen.feeds]
        given = dict(zip(feeds, tensors.load_sample(self.inputs, sample), strict=True))
        return list(map(np.asarray, self.session.run(choice.scores, given)))

    def near_ties(self, choice: Choice, sides: Sides, wanted: list[int]) -> Iterator[tuple[int, Array]]:
        """Flips are held to the limits of a float output: each to that of the largest error, and all to the RMS's."""
        from parity.sources import noise

        if self.precision is rules.FP32 and noise.is_exact(self.frozen, choice.scores):
            return  # The engine has the very same scores.
        firsts = [self.scores(choice, sample) for sample in range(min(self.listing.ordinary, 8))]
        spreads = [spread_of(list(series), choice) for series in zip(*firsts, strict=True)]
        for sample in wanted:
            got, right = sides.arrays(sample)
            if got.shape != right.shape:
                continue
            for scores, usual in zip(self.scores(choice, sample), spreads, strict=True):
                peak, rms = np.maximum(usual, spread_of([scores], choice)) * self.precision.limit
                margins = choice.margins(scores.astype(float), got, right).reshape(right.shape)
                near = (got != right) & (margins <= peak)
                if np.square(np.maximum(margins[near], 0)).sum() <= (near.sum() + 4) * rms**2:  # A few may be unlucky.
                    got = np.where(near, right, got)
            yield sample, got

    def runs(self, sample: int) -> list[list[Array]]:
        """A faint corner case stays faint through layers without a bias, and is then rightly lost in rounding."""
        values = tensors.load_sample(self.inputs, sample)
        ranges = [self.ranges.get(tensor.name, [0]) for tensor in self.listing.tensors if "float" in tensor.dtype]
        size = max((abs(end) for span in ranges for end in span), default=0)
        return list(self.noisy.runs(values, size if sample in self.listing.corner_places else 0))


@np.errstate(all="ignore")
def within_noise(got: Array, right: Array, runs: list[Array], is_corner: bool) -> Array:
    """The engine's values, but the reference's where noise moves them as far. The first run has no noise."""
    if any(result.shape != right.shape for result in runs):
        return right if is_corner else got
    if got.shape != right.shape:
        return got
    moves = np.max([np.where(result == runs[0], 0, abs(result + 0.0 - runs[0])) for result in runs[1:]], 0)
    allowed = MARGIN * np.where(np.isnan(moves), np.inf, moves)
    if not is_corner:
        return np.where(abs(got + 0.0 - right) <= allowed, right, got)
    unstable = np.isinf(allowed)  # as the root of a variance that rounds to below zero
    largest = allowed.max(initial=0, where=~unstable)  # It may be full of ties, of which a few runs flip only some.
    return np.where(unstable | (abs(got + 0.0 - right) <= largest), right, got)


def excused_by_noise(
    witness: Witness | Nudged, position: int, sides: Sides, wanted: list[int], corners: range
) -> Iterator[tuple[int, Array]]:
    for sample in wanted[:MOST_SAMPLES]:
        got, right = sides.arrays(sample)
        is_rounded = right.dtype.kind == "f" and np.array_equal(right, np.rint(right)) and right.any()
        if isinstance(witness, Nudged) and sample in corners and is_rounded:
            continue  # Any nudge moves an exact half to the other side, where no engine's rounding would.
        yield (
            sample,
            within_noise(got, right, [results[position] for results in witness.runs(sample)], sample in corners),
        )


def witnesses(run: Run, precision: str) -> tuple[Witness | None, Witness | Nudged]:
    """What knows the scores behind a choice, if anything does; and what can be run with noise."""
    from parity.steps import source

    load = partial(source.load_as_run, run.config, run.reference)
    model, of_graph = load(), None
    if not (isinstance(model, Opaque) or model.stateful):
        from parity.sources import noise

        of_graph = Witness(model.frozen(), run.reference, precision)
        if not noise.has_loops(of_graph.frozen):
            return of_graph, of_graph
    return of_graph, Nudged(model, load, run.reference, rules.precision_named(precision).limit > rules.FP32.limit)


def write_excused(run_folder: str, folder: str, precision: str) -> None:
    run = workdir.load(run_folder)
    answers, expected = run.folder / "rounding", tensors.open_folder(run.reference / "expected")
    actual = pairing.in_order(tensors.open_folder(Path(folder)), expected, run.config.any_order or [])
    of_graph, noisy = witnesses(run, precision)
    corners, reasons = records.listing_in(run.reference / "inputs").corner_places, {}
    for name, wanted in disk.read_json(answers / "wanted.json").items():
        excused: Iterator[tuple[int, Array]]
        position, sides = list(expected).index(name), Sides(actual[name], expected[name])
        reasons[name] = "noise"
        if of_graph and of_graph.draws_random and len(wanted) == 1 and wanted[0] in corners:
            # Dropout that keeps everything is floor(1 + random), and on ONNX Runtime that is 2 once in millions.
            reasons[name], excused = "chance", iter([(wanted[0], sides.arrays(wanted[0])[1])])
        elif of_graph and (choice := of_graph.choices[position]):
            reasons[name], excused = "ties", of_graph.near_ties(choice, sides, wanted)
        elif rules.precision_named(precision).is_quantised:  # Noise of that size would excuse real faults.
            continue
        else:
            excused = excused_by_noise(noisy, position, sides, wanted, corners)
        for sample, values in excused:
            if not np.array_equal(values, sides.arrays(sample)[0]):
                tensors.sample_file(answers, position, sample).parent.mkdir(exist_ok=True)
                tensors.save_npy(tensors.sample_file(answers, position, sample), values)
    disk.write_json(answers / "reasons.json", reasons)
