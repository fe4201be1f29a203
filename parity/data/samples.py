"""Decides each input's shape, and what it is fed: the user's files, literal values and generated samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from parity import Error
from parity.core import tensors
from parity.core.keys import MAX_ELEMENTS, MAX_SAMPLES, Config, Source, spread_over
from parity.core.tensors import Array, Spec, Tensor
from parity.data import files as data_files
from parity.data import generate, text

ENOUGH_TO_SPLIT = 16


def sources(given: list[Source | None] | None, specs: list[Spec], key: str = "INPUT_DATA") -> list[Source | None]:
    names = [spec.name for spec in specs]
    if (
        given
        and len(given) == 1
        and given[0]
        and not given[0].name
        and given[0].files[:1]
        and given[0].files[0].suffix == ".mnn"
    ):
        return given * len(specs)  # A file of MNN variables holds every input.
    found = spread_over([None if source and source.name else source for source in given or []], names, key)
    for source in given or []:
        if source and source.name:
            if source.name not in names or found[names.index(source.name)]:
                raise Error(f"{key} names {source.name}; name each of these inputs at most once: {', '.join(names)}.")
            found[names.index(source.name)] = source
    return found


def settle_shapes(specs: list[Spec], config: Config) -> list[Spec]:
    """Fixes every size from the model, INPUT_SHAPE or the data. An input of which nothing is known becomes a scalar."""
    settled = []
    asked = spread_over(config.input_shape, [spec.name for spec in specs], "INPUT_SHAPE")
    for spec, shape, source in zip(specs, asked, sources(config.input_data, specs), strict=True):
        if spec.dtype.kind not in "biufc":
            raise Error(f"The input {spec.name} is not numbers that NumPy holds; start after it with TF_INPUT_NODE.")
        if shape is not None and spec.shape is not None:
            if not fits(shape, spec.shape):
                raise Error(f"INPUT_SHAPE gives {show(shape)}, but {spec.name} takes {show(spec.shape)}; correct it.")
            shape = tuple(a or b for a, b in zip(shape, spec.shape, strict=True))
        shape = spec.shape if shape is None else shape
        if shape is None or None in shape[1:]:
            count = len(source.literal.strip(", ").split(",")) if source and source.literal else 1
            seen = (
                data_files.shape_in(source.files[0], replace(spec, shape=shape), config)
                if source and source.files
                else None
            )
            if shape is None:
                shape = seen or (count,) * (count > 1)
            elif seen and len(seen) == len(shape):
                shape = tuple(a or b for a, b in zip(shape, seen, strict=True))
            elif count > 1 and shape[1:].count(None) == 1:
                shape = (shape[0], *(size or count // math.prod(filter(None, shape)) or None for size in shape[1:]))
        elif len(shape) == 1 and not shape[0] and source and source.literal:
            shape = (len(source.literal.strip(", ").split(",")),)
        if None in shape[1:]:
            raise Error(f"{spec.name} has the open shape {show(shape)}; give every size with INPUT_SHAPE.")
        shape = tuple(1 if size is None else size for size in shape)
        if not 0 < math.prod(shape) <= MAX_ELEMENTS:
            raise Error(f"{spec.name} has shape {show(shape)}; an input takes 1 to {MAX_ELEMENTS:,} elements.")
        settled.append(replace(spec, shape=shape))
    return settled


def fits(one: Sequence[int | None], other: Sequence[int | None]) -> bool:
    return len(one) == len(other) and all(None in (a, b) or a == b for a, b in zip(one, other, strict=True))


def show(shape: Sequence[int | None]) -> str:
    return "[" + ",".join("?" if size is None else str(size) for size in shape) + "]"


def spans(specs: list[Spec], config: Config) -> list[tuple[float, float] | None]:
    """INPUT_RANGE for each input. A single range is meant for the signal, and not for the indices beside it."""
    found = spread_over(config.input_range, [spec.name for spec in specs], "INPUT_RANGE", repeat=True)
    signals = [spec.dtype.kind in "fc" or generate.is_picture(spec) for spec in specs]
    for at, spec in enumerate(specs):
        if spec.dtype.kind == "b" or (len(config.input_range or []) == 1 and any(signals) and not signals[at]):
            found[at] = None
        elif found[at] and spec.dtype.kind in "iu":
            limits = np.iinfo(spec.dtype)
            found[at] = max(math.ceil(found[at][0]), limits.min), min(math.floor(found[at][1]), limits.max)
            if found[at][0] > found[at][1]:
                raise Error(f"INPUT_RANGE holds no {spec.dtype} value for {spec.name}; widen it.")
    return found


@dataclass(frozen=True)
class Feed:
    """One input's data. Real samples are read when they are needed."""

    spec: Spec
    span: tuple[float, float] | None
    real: list[Callable[[], Array]]
    fixed: bool = False

    def sample(self, index: int, generated: bool, random: np.random.Generator) -> Array:
        if not self.real:
            return generate.sample(self.spec, self.span or generate.default_span(self.spec), random)
        real = self.real[index % len(self.real)]()
        return generate.companion(real, self.spec, self.span, random) if generated and not self.fixed else real


def feed(spec: Spec, source: Source | None, span: tuple[float, float] | None, config: Config) -> Feed:
    def converted(tensor: Tensor, file: Path) -> Array:
        return tensors.cast(tensors.whole(tensor), spec.dtype, file)

    if source and source.literal:
        values, size = text.inline(source.literal, spec.dtype, f"INPUT_DATA for {spec.name}"), math.prod(spec.shape)
        if values.size not in (1, size):
            raise Error(f"INPUT_DATA gives {values.size} numbers, but {spec.name} takes {size}; give 1 or {size}.")
        return Feed(spec, span, [lambda: np.resize(values, spec.shape)], fixed=True)
    real: list[Callable[[], Array]] = []
    for file in source.files if source else []:
        if file.suffix.lower() in data_files.PICTURES:
            real.append(partial(data_files.picture, file, spec, span or generate.default_span(spec), config))
        else:
            real += [partial(converted, tensor, file) for tensor in data_files.read(file, spec, config)]
    # One saved size or rate is a setting of the model, like a literal.
    setting = math.prod(spec.shape) == 1 or not (spec.dtype.kind in "fc" or generate.is_picture(spec))
    return Feed(spec, span, real, fixed=len(real) == 1 and setting)


def feeds(specs: list[Spec], given: list[Source | None], config: Config) -> list[Feed]:
    found = [feed(*entry, config) for entry in zip(specs, given, spans(specs, config), strict=True)]
    counts = {one.spec.name: len(one.real) for one in found if len(one.real) > 1}
    if len(set(counts.values())) > 1 or max(counts.values(), default=0) > MAX_SAMPLES:
        listed = ", ".join(f"{count} for {name}" for name, count in counts.items())
        raise Error(f"The samples given number {listed}; give each input one or equally many, up to {MAX_SAMPLES}.")
    if all(one.fixed for one in found):  # Something has to move: the largest input is the likeliest to be the signal.
        largest = max(found, key=lambda one: (one.spec.dtype.kind in "fc", math.prod(one.spec.shape)))
        found = [replace(one, fixed=one is not largest) for one in found]
    return found


@dataclass(frozen=True)
class Plan:
    """The real samples with these indices, then generated ones up to `count`."""

    feeds: list[Feed]
    real: range
    count: int
    seed: list[int]
    note: str = ""

    def sample(self, at: int) -> list[Array]:
        index, random = self.real[at % len(self.real)] if self.real else 0, np.random.default_rng([*self.seed, at])
        return [one.sample(index, at >= len(self.real), random) for one in self.feeds]

    def __iter__(self) -> Iterator[list[Array]]:
        return map(self.sample, range(self.count))


def affordable(specs: list[Spec], elements: int, least: int, most: int) -> int:
    """A number of samples that is large for small inputs, where it costs little."""
    return max(least, min(most, elements // sum(math.prod(spec.shape) for spec in specs)))


def real_count(found: list[Feed]) -> int:
    return max((len(one.real) for one in found if not one.fixed), default=0)


def judged(specs: list[Spec], config: Config) -> Plan:
    found = feeds(specs, sources(config.input_data, specs), config)
    real, note = range(real_count(found)), ""
    if config.splits_samples and len(real) >= ENOUGH_TO_SPLIT:
        real, note = real[::2], f"every other one of the {len(real)} samples calibrates int8 and is not judged"
    count = max(len(real), config.samples if config.samples > 1 else 8)  # One sample has no spread.
    if 0 < len(real) < count:
        note = f"{count - len(real)} generated samples follow the {len(real)} given, to measure the spread"
    return Plan(found, real, count, [config.seed, 0], note)


def calibration(specs: list[Spec], config: Config) -> Plan:
    given, seed, usual = sources(config.input_data, specs), [config.seed, 1], affordable(specs, 2**22, 32, 200)
    if config.calibration_data:
        own = sources(config.calibration_data, specs, "CALIBRATION_DATA")
        found = feeds(specs, [a or (b if b and b.literal else None) for a, b in zip(own, given, strict=True)], config)
        return Plan(found, range(real_count(found)), real_count(found) or usual, seed)
    found = feeds(specs, given, config)
    real = range(real_count(found))
    if len(real) >= ENOUGH_TO_SPLIT:
        # Generated samples will be judged too if SAMPLES asks for more, so the ranges have to cover such ones.
        extra = usual if config.samples > len(real[::2]) else 0
        return Plan(found, real[1::2], len(real[1::2]) + extra, seed)
    note = f"the {len(real)} given samples also calibrated int8; give {ENOUGH_TO_SPLIT}, or set CALIBRATION_DATA"
    return Plan(found, real, usual, seed, note if real else "")
