"""Causes that take TensorFlow to show: an input that the engine reads otherwise, and overflow inside the model."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from parity import Error
from parity.compare import causes
from parity.core import cache, tensors
from parity.core import workdir as run
from parity.core.keys import Config
from parity.core.tensors import Array
from parity.data import generate
from parity.sources import graph
from parity.sources import tensorflow as model
from parity.steps import judge as outputs
from parity.steps import reference

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
SCALINGS: dict[str, Callable[[Array], Array]] = {
    "divided by 255": lambda x: x / 255,
    "times 255": lambda x: x * 255,
    "moved from 0..255 to -1..1": lambda x: x / 127.5 - 1,
    "moved from -1..1 to 0..255": lambda x: (x + 1) * 127.5,
    "moved from 0..1 to -1..1": lambda x: x * 2 - 1,
    "moved from -1..1 to 0..1": lambda x: (x + 1) / 2,
}


def misreadings(x: Array) -> Iterator[tuple[str, str, Callable[[Array], Array]]]:
    if generate.channel_axis(x.shape) == 3 and x.shape[3] > 1:
        batch, height, width, channels = x.shape
        yield "channel-order", "as BGR", lambda x: x[..., ::-1]
        yield "layout", "as if it were NCHW", lambda x: x.reshape(batch, channels, height, width).transpose(0, 2, 3, 1)
        yield "layout", "transposed to NCHW", lambda x: x.transpose(0, 3, 1, 2).reshape(x.shape)
        if channels == 3 and x.dtype.kind == "f":
            yield "scale", "normalised as for ImageNet", lambda x: (x - MEAN) / DEVIATION
            yield "scale", "without ImageNet's normalising", lambda x: x * DEVIATION + MEAN
    if x.dtype.kind == "f":
        yield from (("scale", how, change) for how, change in SCALINGS.items())


def beyond_half(source: Any, samples: list[list[Array]]) -> causes.Found | None:
    frozen = source.frozen()
    loaded = graph.imported(frozen.definition)
    every = [
        t for op in loaded.get_operations() for t in op.outputs[:1] if t.dtype.is_floating and loaded.is_fetchable(op)
    ]
    with tf.compat.v1.Session(graph=loaded) as session:
        for values in samples:
            found = session.run(every, dict(zip(map(graph.full, frozen.feeds), values, strict=True)))
            for tensor, value in zip(every, found, strict=True):
                if (top := float(abs(value).max(initial=0))) > causes.HALF_MAX:
                    return "overflow", f"{tensor.op.name} reaches {top:.3g}, beyond fp16; scale it down or use fp32."
    return None


def find(config: Config, precision: str, made: Path, folder: Path, name: str, fp32_passes: bool) -> causes.Found | None:
    source = model.load(config)
    samples = list(itertools.islice(tensors.samples(made / "inputs"), causes.SAMPLES))
    if precision == "fp16" and fp32_passes and (found := beyond_half(source, samples)):
        return found
    got, wanted = (causes.arrays(tensors.open_folder(side)[name]) for side in (folder, made / "expected"))
    at, before = source.outputs.index(name), causes.distance(got, wanted)
    criterion = outputs.criteria(config, precision, source.outputs)[at]
    for place, spec in enumerate(source.inputs):
        for cause, how, change in misreadings(samples[0][place]):
            changed = ([*v[:place], np.asarray(change(v[place]), spec.dtype), *v[place + 1 :]] for v in samples)
            try:
                results = [reference.compute(source, values)[at] for values in changed]
            except Error:
                continue  # TensorFlow refuses such an input, so the engine did not compute with it.
            if causes.distance(got, results) < before / 4 and causes.explains(got, results, before, criterion):
                return cause, f"The engine's side takes {spec.name} {how}; make the preprocessing agree."
    return None


def main(run_folder: str, folder: str, name: str, fp32: str) -> None:
    current = run.load(run_folder)
    precision = cache.read_json(current.converted / "about.json")["precision"]
    found = find(current.config, precision, current.reference, Path(folder), name, fp32 != "fail")
    cache.write_json(current.folder / "misread.json", found)
