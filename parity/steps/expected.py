"""Writes a reference folder: `inputs/`, and in `expected/` what the original computes from them.

Both hold the ordinary samples, then the corner cases, and last the first sample again.
"""

from __future__ import annotations

import itertools
import math
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from parity import engines
from parity.core import disk, model_files, progress, tensors
from parity.core.errors import Error
from parity.core.keys import Config, spread_over
from parity.core.records import Corner, Reference
from parity.core.tensors import Array, Spec
from parity.core.wording import show_range, show_shape
from parity.data import samples
from parity.sources.runnable import Opaque, Runnable
from parity.steps import corner_cases, source

if TYPE_CHECKING:
    from parity.sources.model import Model


def require_room(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        sizes = f"the samples need {needed / 1e6:,.1f} MB and {free / 1e6:,.1f} MB are free"
        raise Error(f"The disk is too full: {sizes}; free some space, move BUILD_DIR, or lower SAMPLES or INPUT_SHAPE.")


def save_inputs(folder: Path, specs: list[Spec], drawn: Iterable[list[Array]], count: int) -> None:
    require_room(folder.parent, (count + 1) * sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in specs))
    for at, values in enumerate(progress.counted(drawn, count, "preparing")):
        tensors.save_sample(folder, at, values)


def finish_inputs(folder: Path, specs: list[Spec], count: int, corners: list[Corner], **facts: Any) -> None:
    """Adds the first sample again. The hash leaves the corner cases out, so that it can pair a run with a baseline."""
    last = count + len(corners)
    tensors.save_sample(folder, last, tensors.load_sample(folder, 0))
    files = [
        tensors.sample_file(folder, position, at) for position in range(len(specs)) for at in (*range(count), last)
    ]
    names = [spec.name for spec in specs]
    tensors.finish(folder, names, last + 1, sha256=disk.sha256(*sorted(files)), corners=corners, **facts)


def refuse_quantised_samples(plan: samples.Plan, config: Config) -> None:
    """The raw integers of a quantised input would be taken for real numbers, and clipped to its two ends."""
    for feed in [] if config.tf_model_file_path else plan.feeds:
        if feed.real and feed.spec.span and feed.spec.dtype.kind == "f":
            (low, high), first = feed.spec.span, feed.real[0]()
            if (first == np.rint(first)).all() and np.mean((first < low - 1) | (first > high + 1)) > 0.25:
                takes = f"{feed.spec.name} is quantised, and stands for real numbers in {show_range(low, high)}"
                remedy = "give samples and expected outputs as real numbers: scale * (value - zero point)"
                raise Error(f"{takes}, but your samples look like its raw integers; {remedy}.")


def check_shapes(names: list[str], results: list[Array], config: Config) -> None:
    for name, result, asked in zip(
        names, results, spread_over(config.output_shape, names, "OUTPUT_SHAPE"), strict=True
    ):
        if asked and not tensors.fits(asked, result.shape):
            raise Error(
                f"OUTPUT_SHAPE gives {show_shape(asked)}, but {name} is {show_shape(result.shape)}; correct it."
            )


def differ(one: Array, other: Array) -> bool:
    """By more than the order of a sum can explain."""
    if one.shape != other.shape or one.dtype.kind not in "fc":
        return not np.array_equal(one, other)
    return not np.allclose(one, other, rtol=0, atol=1e-5 * float(np.nanmax(abs(one), initial=0)), equal_nan=True)


def subsampled(result: Array) -> Array:
    return result.reshape(-1)[:: result.size // 4096 + 1].real.astype(float)


def most_varied(model: Runnable, plan: samples.Plan) -> list[int]:
    """Which samples to judge: the real ones, and out of a larger draw those that move the outputs furthest apart."""
    drawn = samples.affordable(model.inputs, 2**21, plan.count, 64)
    if drawn == plan.count or len(plan.real) == plan.count:
        return list(range(plan.count))
    rows = [list(map(subsampled, model.compute(plan.sample(at)))) for at in range(drawn)]
    same_sizes = len({tuple(map(len, row)) for row in rows}) == 1
    if not (same_sizes and np.isfinite([np.hstack(row) for row in rows]).all()):
        return list(range(plan.count))
    centred = (np.array(output) - np.mean(output, 0) for output in zip(*rows, strict=True))
    points = np.hstack([output / (np.linalg.norm(output) or 1) for output in centred])  # Each output counts alike.
    chosen = list(range(max(1, len(plan.real))))
    while len(chosen) < plan.count:
        distance = np.min([np.linalg.norm(points - points[at], axis=1) for at in chosen], 0)
        distance[chosen] = -1
        chosen.append(int(distance.argmax()))
    return sorted(chosen)


def differing(model: Runnable, one: list[Array], other: list[Array]) -> set[str]:
    return {name for name, a, b in zip(model.outputs, one, other, strict=True) if differ(a, b)}


def may_draw_random(model: Model | Opaque) -> bool:
    if isinstance(model, Opaque):  # Only its first sample is run twice.
        return False
    from parity.sources import graph

    return graph.draws_random(model.graph)


def random_outputs(model: Model | Opaque, folder: Path, last: int) -> list[str]:
    """Those for which the model gives another answer to the same input."""
    found: set[str] = set()
    if not model.stateful:
        found = differing(model, *(tensors.load_sample(folder / "expected", at) for at in (last, 0)))
    if may_draw_random(model):
        for values, results in zip(
            tensors.samples(folder / "inputs"), tensors.samples(folder / "expected"), strict=True
        ):
            found |= differing(model, results, model.compute(values))
    return sorted(found)


def fixed_outputs(model: Model, plan: samples.Plan, folder: Path) -> list[str]:
    """Those that stand still because no input that varies leads to them, provided that another output moves."""
    from parity.sources import graph

    first, moved = tensors.load_sample(folder / "expected", 0), set()
    for results in itertools.islice(tensors.samples(folder / "expected"), plan.count):
        moved |= {name for name, a, b in zip(model.outputs, results, first, strict=True) if not np.array_equal(a, b)}
    if model.stateful or not 0 < len(moved) < len(model.outputs):
        return []
    frozen = model.frozen()
    varying = [name for name, feed in zip(frozen.feeds, plan.feeds, strict=True) if not feed.fixed]
    fetches = zip(model.outputs, frozen.fetches, strict=True)
    return [name for name, fetch in fetches if name not in moved and not graph.depends(frozen, fetch, varying)]


def choice_outputs(model: Model, first: list[Array]) -> list[str]:
    """The float outputs that are an index or a flag, such as an argmax cast to float."""
    from parity.sources import choices

    whole = [result.dtype.kind == "f" and bool((result == np.rint(result)).all()) for result in first]
    if model.stateful or not any(whole):
        return []
    found = zip(model.outputs, whole, choices.of_outputs(model.frozen())[1], strict=True)
    return [name for name, is_whole, choice in found if is_whole and choice and choice.kind != "rounding"]


def open_axes(spec: Spec) -> list[int]:
    """An input that declares no rank has none that is known to be open."""
    return [axis for axis, size in enumerate(spec.declared or ()) if size is None]


def write_ordinary(model: Runnable, plan: samples.Plan, config: Config, folder: Path) -> float:
    """Gives the seconds that the model took."""
    drawn = iter(plan) if model.stateful else map(plan.sample, most_varied(model, plan))
    save_inputs(folder / "inputs", model.inputs, drawn, plan.count)
    started = time.monotonic()
    for at in progress.counted(range(plan.count), plan.count, "computing"):
        results = model.compute(tensors.load_sample(folder / "inputs", at))
        if at == 0:
            check_shapes(model.outputs, results, config)
            require_room(folder, 2 * (plan.count + 1) * sum(result.nbytes for result in results))
        tensors.save_sample(folder / "expected", at, results)
    return time.monotonic() - started


def sizes_of(specs: list[Spec], folder: Path, count: int) -> dict[str, list[list[int]]]:
    """The smallest and the largest shape of each input whose samples differ in size."""
    found = {}
    for position, spec in enumerate(specs):
        if spec.varying:
            files = (tensors.sample_file(folder / "inputs", position, sample) for sample in range(count))
            seen = sorted({tensors.open_npy(file).shape for file in files}, key=lambda shape: (math.prod(shape), shape))
            found[spec.name] = [list(seen[0]), list(seen[-1])]
    return found


def model_hash(config: Config) -> str:
    if config.reference_model:
        return disk.sha256(*(file for _, file in sorted(engines.reference_files(config).items())))
    return model_files.model_hash(config)


def write_computed(config: Config, folder: Path) -> Reference:
    model = source.load(config)
    plan = samples.judged(model.inputs, config)
    refuse_quantised_samples(plan, config)
    notes = plan.notes
    if isinstance(model, Opaque):
        notes += model.notes
    elif not config.input_data:
        notes += [f"{name} declares no shape and was fed a scalar" for name in model.open_rank]
    seconds = write_ordinary(model, plan, config, folder)
    ranges, corners = corner_cases.ranges(plan, folder), []
    if model.stateful:
        notes.append("the model is stateful in the original too, so the samples are one sequence, without corner cases")
    elif sum(math.prod(spec.shape) for spec in model.inputs) > corner_cases.MAX_ELEMENTS:
        notes.append(f"no corner cases were tried, since a sample has over {corner_cases.MAX_ELEMENTS:,} elements")
    elif config.corners:
        corners = corner_cases.add(model, plan, ranges, folder)
    last = plan.count + len(corners)
    finish_inputs(folder / "inputs", model.inputs, plan.count, corners, outputs=model.outputs, aliases=model.aliases)
    again = model.compute(tensors.load_sample(folder / "inputs", last))
    tensors.save_sample(folder / "expected", last, again)
    tensors.finish(folder / "expected", model.outputs, last + 1)
    sizes = sizes_of(model.inputs, folder, plan.count)
    return Reference(
        model=model_hash(config),
        seconds=seconds * (last + 1) / plan.count,
        stateful=model.stateful,
        random=random_outputs(model, folder, last),
        fixed=[] if isinstance(model, Opaque) else fixed_outputs(model, plan, folder),
        choices=[] if isinstance(model, Opaque) else choice_outputs(model, again),
        real=len(plan.real),
        given=samples.real_count(plan.feeds),
        uses_seed=plan.generates,
        ranges=ranges,
        open_axes={spec.name: open_axes(spec) for spec in model.inputs if open_axes(spec) and not sizes},
        shapes=sizes,
        holds=model.holds if isinstance(model, Opaque) else None,
        signature=model.signature,
        signatures=model.signatures,
        notes=notes,
    )
