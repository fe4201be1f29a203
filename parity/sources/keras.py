"""A .keras or .h5 file as a traced TensorFlow function. Keras's safe mode stays on."""

from __future__ import annotations

import json
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from parity.core.errors import Error, gist
from parity.core.keys import Config
from parity.data import shapes
from parity.sources import keras2
from parity.sources.graph import Graph, short, spec_of
from parity.sources.model import Model
from parity.sources.tensorflow import inside

EXPORT = "export it as a SavedModel where it was made"


def read(path: Path) -> Any:
    zipped = not h5py.is_hdf5(path)
    if zipped:
        with zipfile.ZipFile(path) as archive:
            if not {"config.json", "metadata.json"} <= set(archive.namelist()):
                raise Error(f"{path} is a zip archive but no Keras model; unpack it and name the model inside.")
            layout, version = (
                archive.read("config.json").decode(),
                json.loads(archive.read("metadata.json"))["keras_version"],
            )
    else:
        with h5py.File(path) as file:
            layout, version = (keras2.text(file.attrs.get(name, "")) for name in ("model_config", "keras_version"))
        if not layout:
            raise Error(f"{path} holds weights but no model; save it with model.save, not save_weights.")
    if '"__lambda__"' in layout or '"function_type": "lambda"' in layout:
        raise Error(f"{path} holds a Lambda layer's Python code, which safe mode does not run; {EXPORT}.")
    try:
        with tempfile.TemporaryDirectory() as folder:
            link = Path(folder, "model.keras" if zipped else "model.h5")  # Keras goes by the suffix.
            link.symlink_to(path.resolve())
            if version[:2] in ("1.", "2."):
                return keras2.load(link, json.loads(layout))
            return keras.saving.load_model(link, compile=False, safe_mode=True)
    except (ValueError, TypeError, KeyError) as problem:
        raise Error(f"Keras cannot load {path}: {gist(problem)}; {EXPORT}.") from problem


def named(tensors: Any) -> dict[str, Any]:
    """By the key of a dictionary, or else by the layer that made each."""
    if isinstance(tensors, dict) and not any(map(tf.nest.is_nested, tensors.values())):
        return dict(sorted(tensors.items()))
    flat = tf.nest.flatten(tensors)
    names = [tensor._keras_history.operation.name for tensor in flat]
    return {
        f"{name}:{at}" if name in names[:at] else name: t for at, (name, t) in enumerate(zip(names, flat, strict=True))
    }


def load(path: Path, config: Config) -> Model:
    whole = read(path)
    functional = getattr(whole, "_functional", None) or whole  # A Sequential keeps its graph there.
    if not hasattr(functional, "_inputs_struct"):
        raise Error(f"{path} does not declare its inputs; build it on keras.Input, or {EXPORT}.")
    ins, outs = named(functional._inputs_struct), named(functional._outputs_struct)
    # The names that Keras's own export gives, and so a converted file's signature.
    aliases = {
        name: [f"output_{at}"] for at, name in enumerate(outs) if not isinstance(functional._outputs_struct, dict)
    }
    made = {
        node.operation.name: node.output_tensors[0] for nodes in functional._nodes_by_depth.values() for node in nodes
    } | ins | outs  # fmt: skip
    by_layer = {*(config.tf_input_node or []), *(config.tf_output_node or [])} <= set(made)
    if by_layer:
        ins = {name: made[name] for name in config.tf_input_node or ins}
        outs = {name: made[name] for name in config.tf_output_node or outs}
    specs = [spec_of(name, tensor) for name, tensor in ins.items()]
    specs = shapes.settle_shapes(specs, config) if by_layer else specs
    part = keras.Model(list(ins.values()), list(outs.values()), name="model")
    signature = [
        tf.TensorSpec(spec.shape, spec.dtype, "".join(c if c.isascii() and c.isalnum() else "_" for c in spec.name))
        for spec in specs
    ]

    @tf.function(input_signature=signature, autograph=False)  # type: ignore[untyped-decorator]
    def call(*values: Any) -> Any:
        return dict(zip(outs, tf.nest.flatten(part(list(values), training=False)), strict=True))

    traced = call.get_concrete_function()
    feeds = [short(tensor.name) for tensor in traced.inputs[: len(specs)]]
    fetches = [short(traced.outputs[sorted(outs).index(name)].name) for name in outs]
    graph = Graph(traced.graph.as_graph_def(), feeds, fetches)

    def freeze() -> Any:
        return convert_variables_to_constants_v2(traced, lower_control_flow=False).graph.as_graph_def()

    def run(values: list[Any]) -> list[Any]:
        results = traced(*map(tf.constant, values))
        return [results[name].numpy() for name in outs]

    def export(folder: Path) -> tuple[Path, str]:
        holder = tf.Module()
        holder.state = list(traced.variables)
        tf.saved_model.save(holder, str(folder), signatures=traced)
        return folder, "serving_default"

    if not by_layer:
        return inside(graph, freeze, list(ins), list(outs), config)
    aliases |= {name: [feed] for name, feed in zip(ins, feeds, strict=True)}
    return Model(specs, list(outs), run, graph, freeze, aliases, export)
