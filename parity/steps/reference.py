"""Writes a reference folder: `inputs/`, and in `expected/` what TensorFlow computes from them.

Both hold one sample more than was asked for: the first again, after all the others.
"""

from __future__ import annotations

import itertools
import math
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from parity import Error
from parity.core import cache, tensors
from parity.core import workdir as run
from parity.core.keys import Config, spread_over
from parity.core.process import gist
from parity.core.tensors import Array, Spec
from parity.data import samples as inputs
from parity.engines import _binding as binding
from parity.steps import convert as adapter


def require_room(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        sizes = f"the samples need {needed / 1e6:,.1f} MB and {free / 1e6:,.1f} MB are free"
        raise Error(f"The disk is too full: {sizes}; free some space, move BUILD_DIR, or lower SAMPLES or INPUT_SHAPE.")


def save_inputs(folder: Path, specs: list[Spec], samples: Iterable[list[Array]], count: int, **facts: Any) -> None:
    require_room(folder.parent, (count + 1) * sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in specs))
    for at, values in enumerate(samples):
        tensors.save_sample(folder, at, values)
        if at == 0:
            tensors.save_sample(folder, count, values)
    digest = cache.sha256(*sorted(folder.glob("*/*.npy")))
    tensors.finish(folder, [spec.name for spec in specs], count + 1, sha256=digest, **facts)


def compute(model: Any, values: list[Array]) -> list[Array]:
    import tensorflow as tf

    try:
        results = [np.asarray(result) for result in model.run(values)]
    except (tf.errors.OpError, ValueError) as problem:
        raise Error(
            f"TensorFlow cannot run the model: {gist(problem)}; check INPUT_SHAPE and INPUT_RANGE."
        ) from problem
    for name, result in zip(model.outputs, results, strict=True):
        if result.dtype.kind not in "biufc":
            raise Error(f"The output {name} is not numbers that NumPy holds; stop before it with TF_OUTPUT_NODE.")
    return results


def check_shapes(names: list[str], shapes: list[tuple[int, ...]], config: Config) -> None:
    for name, shape, asked in zip(names, shapes, spread_over(config.output_shape, names, "OUTPUT_SHAPE"), strict=True):
        if asked and not inputs.fits(asked, shape):
            raise Error(f"OUTPUT_SHAPE gives {inputs.show(asked)}, but {name} is {inputs.show(shape)}; correct it.")


def differ(one: Array, other: Array) -> bool:
    """By more than the order of a sum can explain."""
    if one.shape != other.shape or one.dtype.kind not in "fc":
        return not np.array_equal(one, other)
    return not np.allclose(one, other, rtol=0, atol=1e-5 * float(np.nanmax(abs(one), initial=0)), equal_nan=True)


def liveliest(model: Any, plan: inputs.Plan) -> list[int]:
    """Which samples to judge: the real ones, and out of a larger draw those that move the outputs furthest apart."""
    drawn = inputs.affordable(model.inputs, 2**21, plan.count, 64)
    if drawn == plan.count or len(plan.real) == plan.count:
        return list(range(plan.count))
    glimpses = [
        [
            result.reshape(-1)[:: result.size // 4096 + 1].real.astype(float)
            for result in compute(model, plan.sample(at))
        ]
        for at in range(drawn)
    ]
    if (
        len({tuple(map(len, row)) for row in glimpses}) > 1
        or not np.isfinite([np.hstack(row) for row in glimpses]).all()
    ):
        return list(range(plan.count))
    centred = (np.array(output) - np.mean(output, 0) for output in zip(*glimpses, strict=True))
    points = np.hstack([output / (np.linalg.norm(output) or 1) for output in centred])  # Each output counts alike.
    chosen = list(range(max(1, len(plan.real))))
    while len(chosen) < plan.count:
        distance = np.min([np.linalg.norm(points - points[at], axis=1) for at in chosen], 0)
        distance[chosen] = -1
        chosen.append(int(distance.argmax()))
    return sorted(chosen)


def doubts(model: Any, plan: inputs.Plan, folder: Path) -> dict[str, list[str]]:
    """Which outputs are random, and which stand still because no input that varies leads to them."""
    from parity.sources import graph

    random, moved = set(), set()
    first = next(tensors.samples(folder / "expected"))
    pairs = zip(tensors.samples(folder / "inputs"), tensors.samples(folder / "expected"), strict=True)
    draws = graph.draws_random(model.graph)
    for values, results in pairs:
        moved |= {name for name, a, b in zip(model.outputs, results, first, strict=True) if not np.array_equal(a, b)}
        if draws:
            again = compute(model, values)
            random |= {name for name, a, b in zip(model.outputs, results, again, strict=True) if differ(a, b)}
    if not graph.keeps_state(model.graph):
        random |= {name for name, a, b in zip(model.outputs, results, first, strict=True) if differ(a, b)}
    fixed = []
    if moved and len(moved) < len(model.outputs) and not graph.keeps_state(model.graph):
        frozen = model.frozen()
        varying = [feed for feed, one in zip(frozen.feeds, plan.feeds, strict=True) if not one.fixed]
        fetches = zip(model.outputs, frozen.fetches, strict=True)
        fixed = [name for name, fetch in fetches if name not in moved and not graph.depends(frozen, fetch, varying)]
    return {"random": sorted(random), "fixed": fixed}


def write(config: Config, folder: Path) -> None:
    from parity.sources import graph
    from parity.sources import tensorflow as model

    loaded = model.load(config)
    plan, stateful = inputs.judged(loaded.inputs, config), graph.keeps_state(loaded.graph)
    notes = [plan.note] * bool(plan.note)
    notes += [f"{name} declares no shape and was fed a scalar" for name in loaded.open_rank if not config.input_data]
    notes += ["the model is stateful in TensorFlow too, so the samples are compared as one sequence"] * stateful
    samples = iter(plan) if stateful else map(plan.sample, liveliest(loaded, plan))
    save_inputs(folder / "inputs", loaded.inputs, samples, plan.count, outputs=loaded.outputs, aliases=loaded.aliases)
    started = time.monotonic()
    for at, values in enumerate(tensors.samples(folder / "inputs")):
        results = compute(loaded, values)
        if at == 0:
            check_shapes(loaded.outputs, [result.shape for result in results], config)
            require_room(folder, 2 * (plan.count + 1) * sum(result.nbytes for result in results))
        tensors.save_sample(folder / "expected", at, results)
    facts = {"seconds": time.monotonic() - started, "stateful": stateful, "notes": notes}
    tensors.finish(folder / "expected", loaded.outputs, plan.count + 1)
    cache.write_json(folder / "about.json", facts | doubts(loaded, plan, folder) | {"model": cache.model_hash(config)})


def write_stand_in(config: Config, folder: Path) -> None:
    """With OUT_VALUES or EXPECTED_DATA there is one sample: that to which those values belong."""
    if config.tf_model_file_path:
        from parity.sources import tensorflow as model

        loaded = model.load(config)
        specs, outputs, aliases = loaded.inputs, loaded.outputs, loaded.aliases
    else:
        specs, outputs = adapter.engine(config).describe(config)
        specs, outputs, aliases = inputs.settle_shapes(specs, config), config.tf_output_node or outputs, {}
    plan = inputs.judged(specs, config)
    if len(plan.real) > 1:
        raise Error(
            f"The expected values are one sample's, but INPUT_DATA holds {len(plan.real)}; give that one alone."
        )
    if config.expected_data:
        from parity.engines import mnn

        saved = mnn.variables(config.expected_data, config)
        outputs = outputs if config.tf_model_file_path or config.tf_output_node else list(saved)
        wanted = {name: aliases.get(name, []) for name in outputs}
        places = binding.bind(wanted, [[name] for name in saved], config.converted_outputs, "CONVERTED_OUTPUTS")
        for sample in 0, 1:
            tensors.save_sample(folder / "expected", sample, [list(saved.values())[at] for at in places])
        tensors.finish(folder / "expected", outputs, 2)
    save_inputs(folder / "inputs", specs, itertools.islice(plan, 1), 1, outputs=outputs, aliases=aliases)
    cache.write_json(
        folder / "about.json", {"seconds": 0, "stateful": False, "notes": [], "model": None, "random": [], "fixed": []}
    )


def main(run_folder: str, folder: str) -> None:
    config = run.load(run_folder).config
    (write_stand_in if config.stands_in else write)(config, Path(folder))
