"""Fixes every size of a model's inputs, from the model, INPUT_SHAPE or the data."""

from __future__ import annotations

import math
from dataclasses import replace

from parity.core.errors import Error, NeedsSetting
from parity.core.keys import Config, spread_over
from parity.core.tensors import Spec, fits
from parity.core.values import MAX_ELEMENTS, Source
from parity.core.wording import show_shape
from parity.data import files, samples

Shape = tuple[int | None, ...]


def merged(one: Shape, other: Shape) -> Shape:
    return tuple(size or other_size for size, other_size in zip(one, other, strict=True))


def from_file(spec: Spec, source: Source, config: Config) -> Shape | None:
    shape: Shape | None = spec.shape
    if shape is not None and None not in shape[1:]:
        return shape
    seen = files.shape_in(source.files[0], spec, config)
    if shape is None:
        return seen
    return merged(shape, seen) if seen and len(seen) == len(shape) else shape


def from_literal(shape: Shape | None, literal: str) -> Shape | None:
    """The number of values settles one open size."""
    count = len(literal.strip(", ").split(","))
    if shape == (None,) or (shape is None and count > 1):
        return (count,)
    if shape is not None and count > 1 and shape[1:].count(None) == 1:
        rest = count // math.prod(filter(None, shape)) or None
        return shape[0], *(size or rest for size in shape[1:])
    return shape


def settle(spec: Spec, asked: Shape | None, source: Source | None, config: Config) -> Spec:
    """An open batch is 1, and an input of which nothing is known becomes a scalar."""
    if spec.dtype.kind not in "biufc":
        raise NeedsSetting(f"The input {spec.name} is not numbers that NumPy holds; start after it with TF_INPUT_NODE.")
    shape: Shape | None = spec.shape
    if asked is not None:
        if shape is not None and not fits(asked, shape):
            conflict = f"INPUT_SHAPE gives {show_shape(asked)}, but {spec.name} takes {show_shape(shape)}"
            raise NeedsSetting(f"{conflict}; correct it.")
        shape = asked if shape is None else merged(asked, shape)
    if source and source.files:
        shape = from_file(replace(spec, shape=shape), source, config)
    elif source:
        shape = from_literal(shape, source.literal)
    shape = shape or ()
    if None in shape[1:]:
        raise NeedsSetting(f"{spec.name} has the open shape {show_shape(shape)}; give every size with INPUT_SHAPE.")
    sizes = tuple(1 if size is None else size for size in shape)
    if not 0 < math.prod(sizes) <= MAX_ELEMENTS:
        raise Error(f"{spec.name} has shape {show_shape(sizes)}; an input takes 1 to {MAX_ELEMENTS:,} elements.")
    return replace(spec, shape=sizes, declared=spec.shape)


def settle_shapes(specs: list[Spec], config: Config) -> list[Spec]:
    asked = spread_over(config.input_shape, [spec.name for spec in specs], "INPUT_SHAPE")
    sources = samples.sources(config.input_data, specs)
    return [settle(*entry, config) for entry in zip(specs, asked, sources, strict=True)]
