"""Tells what kind of model the user named, loads it, and finds out by trial what it does not declare."""

from __future__ import annotations

import os
import zipfile
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from parity.core import model_files
from parity.core.errors import Error, NeedsSetting, gist
from parity.core.keys import Config
from parity.core.tensors import Spec
from parity.data import shapes
from parity.sources import aims, graph, probing, tensorflow
from parity.sources.model import Model

INDEXING_OPS = ("Gather", "Scatter", "Segment")


def open_model(path: Path, config: Config) -> Model:
    if path.is_dir():
        return tensorflow.from_saved_model(path, config)
    with path.open("rb") as stream:
        head = stream.read(64)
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
    is_whole = [
        spec.dtype.kind in "iu" or graph.cast_to_integer(model.graph, feed)
        for spec, feed in zip(model.inputs, model.graph.feeds, strict=True)
    ]
    return probing.without_data(model.inputs, [at for at, whole in enumerate(is_whole) if whole], config)


def with_masks(model: Model) -> Model:
    """Marks the inputs that take only 0 and 1, going by their names and by what the graph does with integers."""
    specs = probing.with_named_masks(model.inputs)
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
    values = probing.trial_sample(model, indices, config)
    if model.open_rank and (problem := model.refusal(values)):
        raise NeedsSetting(
            f"The model declares no shape for {', '.join(model.open_rank)}; set INPUT_SHAPE. ({problem}.)"
        )
    return probing.with_index_spans(model, indices, values)


def load(config: Config) -> Model:
    if config.reference_model:
        refusal = f"ENGINE={config.engine} converts TensorFlow models only, and not {config.reference_model.name}"
        raise Error(f"{refusal}; convert it yourself and set CONVERTED_MODEL, or choose another ENGINE.")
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
    return load(shapes.as_run(config, reference))
