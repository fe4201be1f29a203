"""Finds out by trial, and from names, what a model does not declare about its inputs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from parity.core.keys import Config
from parity.core.tensors import Array, Spec
from parity.data import generate, samples
from parity.sources.runnable import Runnable

MASK_NAME = r"(?i)(^|[^a-z])mask($|[^a-z])"
USUAL_TOP, LARGEST_TABLE = 99, 2**20


def with_named_masks(specs: list[Spec]) -> list[Spec]:
    return [replace(spec, is_mask=spec.dtype.kind in "iuf" and bool(re.search(MASK_NAME, spec.name))) for spec in specs]


def without_data(specs: list[Spec], places: Iterable[int], config: Config) -> list[int]:
    """Of these inputs that may index a table, those for which the user gave neither data nor a range."""
    sources, spans = samples.sources(config.input_data, specs), samples.spans(specs, config)
    return [
        at for at in places if not (sources[at] or spans[at] or specs[at].is_mask or generate.is_picture(specs[at]))
    ]


def trial_sample(model: Runnable, indices: list[int], config: Config) -> list[Array]:
    values = samples.judged(model.inputs, config).sample(0)
    return [np.ones_like(value) if at in indices else value for at, value in enumerate(values)]


def takes(model: Runnable, values: list[Array], at: int, index: int) -> bool:
    return not model.refusal([*values[:at], np.full_like(values[at], index), *values[at + 1 :]])


def last_taken(model: Runnable, values: list[Array], at: int, taken: int, refused: int) -> int:
    while refused - taken > 1:
        middle = (taken + refused) // 2
        taken, refused = (middle, refused) if takes(model, values, at, middle) else (taken, middle)
    return taken


def largest_index(model: Runnable, values: list[Array], at: int) -> int:
    """For ordinary samples."""
    return USUAL_TOP if takes(model, values, at, USUAL_TOP) else last_taken(model, values, at, 1, USUAL_TOP)


def last_row(model: Runnable, values: list[Array], at: int, top: int) -> int | None:
    """Of the table that this input indexes, given an index that it takes. None if the model refuses no index."""
    dtype = values[at].dtype
    most = min(LARGEST_TABLE, np.iinfo(dtype).max if dtype.kind in "iu" else np.finfo(dtype).max)
    while top < most:
        further = int(min(8 * top, most))
        if not takes(model, values, at, further):
            return last_taken(model, values, at, top, further)
        top = further
    return None


def with_index_spans(model: Runnable, indices: list[int], values: list[Array]) -> list[Spec]:
    specs = list(model.inputs)
    for at in indices:
        specs[at] = replace(specs[at], span=(0, largest_index(model, values, at)))
    return specs
