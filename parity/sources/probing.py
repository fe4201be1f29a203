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


def largest_index(model: Runnable, values: list[Array], at: int) -> int:
    for top in 99, 31, 9, 3:
        if not model.refusal([*values[:at], np.full_like(values[at], top), *values[at + 1 :]]):
            return top
    return 1


def with_index_spans(model: Runnable, indices: list[int], values: list[Array]) -> list[Spec]:
    specs = list(model.inputs)
    for at in indices:
        specs[at] = replace(specs[at], span=(0, largest_index(model, values, at)))
    return specs
