"""Tells what kind of model the user named, loads it, and finds out by trial what it does not declare."""

from __future__ import annotations

import os
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from parity.core import model_files, records
from parity.core.errors import Error, NeedsSetting, gist
from parity.core.keys import Config
from parity.core.tensors import Array, Spec
from parity.data import generate, samples
from parity.sources import aims, graph, tensorflow
from parity.sources.model import Model

INDEXING_OPS = ("Gather", "Scatter", "Segment")


def open_model(path: Path, config: Config) -> Model:
    if path.is_dir():
        return tensorflow.from_saved_model(path, config)
    with path.open("rb") as stream:
        head = stream.read(64)
    if head[4:8] == b"TFL3":
        raise Error(f"{path} is a converted LiteRT model; name it in CONVERTED_MODEL, and its source here.")
    if head.startswith(b"version https://git-lfs"):
        raise Error(f"{path} is a Git LFS pointer, not the model; run `git lfs pull`.")
    if head.startswith(b"\x89HDF") or (head.startswith(b"PK") and zipfile.is_zipfile(path)):
        from parity.sources import keras

        return keras.load(path, config)
    return tensorflow.from_graph_file(path, config)


def index_inputs(model: Model, config: Config) -> list[int]:
    """The places of the inputs that may index a table, and for which the user gave neither data nor a range."""
    if not any(word in op for op in graph.op_types(model.graph) for word in INDEXING_OPS):
        return []
    sources, spans = samples.sources(config.input_data, model.inputs), samples.spans(model.inputs, config)
    found = []
    for at, spec in enumerate(model.inputs):
        whole_numbers = spec.dtype.kind in "iu" or graph.cast_to_integer(model.graph, model.graph.feeds[at])
        if whole_numbers and not (sources[at] or spans[at] or spec.is_mask or generate.is_picture(spec)):
            found.append(at)
    return found


def largest_index(model: Model, values: list[Array], at: int) -> int:
    for top in 99, 31, 9, 3:
        if not model.refusal([*values[:at], np.full_like(values[at], top), *values[at + 1 :]]):
            return top
    return 1


def with_masks(model: Model) -> Model:
    """Marks the inputs that take only 0 and 1, going by their names and by what the graph does with integers."""
    specs = [replace(spec, is_mask=spec.dtype.kind in "iuf" and aims.is_named_mask(spec.name)) for spec in model.inputs]
    unnamed = [at for at, spec in enumerate(specs) if spec.dtype.kind in "iu" and not spec.is_mask]
    if unnamed and len(specs) > 1 and not model.stateful:
        frozen = model.frozen()
        for at in unnamed:
            specs[at] = replace(specs[at], is_mask=aims.is_used_as_mask(frozen, frozen.feeds[at]))
    return replace(model, inputs=specs)


def probed(model: Model, config: Config) -> list[Spec]:
    """The inputs, after trying whether a scalar will do, and how far indices go."""
    indices = index_inputs(model, config)
    if not (model.open_rank or indices):
        return model.inputs
    values = samples.judged(model.inputs, config).sample(0)
    values = [np.ones_like(value) if at in indices else value for at, value in enumerate(values)]
    if model.open_rank and (problem := model.refusal(values)):
        raise NeedsSetting(
            f"The model declares no shape for {', '.join(model.open_rank)}; set INPUT_SHAPE. ({problem}.)"
        )
    specs = list(model.inputs)
    for at in indices:
        specs[at] = replace(specs[at], span=(0, largest_index(model, values, at)))
    return specs


def load(config: Config) -> Model:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    path = model_files.model_path(config)
    try:
        model = open_model(path, config)
    except (tf.errors.OpError, ValueError, TypeError, KeyError, IndexError, RuntimeError, OSError) as problem:
        raise Error(f"TensorFlow cannot load {path}: {gist(problem)}; check the file and the node names.") from problem
    tensorflow.refuse_unsafe(graph.op_types(model.graph))
    model = with_masks(model)
    specs = probed(model, config)
    if specs is not model.inputs and model.stateful:
        model = open_model(path, config)  # Probing moved its state on.
    return replace(model, inputs=specs)


def load_as_run(config: Config, reference: Path) -> Model:
    """At the shapes of that reference's inputs, which are not the config's if another size was tried."""
    shapes = [tensor.shape for tensor in records.listing_in(reference / "inputs").tensors]
    return load(replace(config, input_shape=shapes))
