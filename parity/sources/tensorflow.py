"""Loads the user's model, of whichever kind, and runs it as TensorFlow does."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.lite.python.util import freeze_graph

from parity import Error
from parity.core import cache
from parity.core.keys import Config
from parity.core.process import gist
from parity.core.tensors import Array, Spec
from parity.data import generate
from parity.data import samples as inputs
from parity.sources import graph
from parity.sources.graph import Graph, full, node_of, short

v1 = tf.compat.v1
KINDS = "a frozen GraphDef, a SavedModel folder, .keras or .h5"
UNSAFE_OPS = {"WriteFile", "Save", "SaveV2", "SaveSlices", "PyFunc", "PyFuncStateless", "EagerPyFunc"}
# TensorFlow 1's freeze_graph made constants of batch norm's moving averages, but left the ops that update them.
FROZEN_FORM = {"RefSwitch": "Switch", "AssignSub": "Sub", "AssignAdd": "Add"}


@dataclass(frozen=True)
class Model:
    inputs: list[Spec]
    outputs: list[str]
    run: Callable[[list[Array]], list[Array]]
    graph: Graph  # as it runs, variables and all
    freeze: Callable[[], Any]  # that graph's definition, with constants for variables and its functions inlined
    aliases: dict[str, list[str]]  # what else a converter may have called an input or output
    export: Callable[[Path], tuple[Path, str]] | None = None  # as a SavedModel and signature, which keep state
    open_rank: tuple[str, ...] = ()

    def frozen(self) -> Graph:
        return graph.cut(replace(self.graph, definition=self.freeze()), self.inputs)


def refuse_unsafe(ops: set[str]) -> None:
    if unsafe := ", ".join(sorted(ops & UNSAFE_OPS)):
        raise Error(f"The model would write files or run Python ({unsafe}); export it without that.")


def spec_of(name: str, tensor: Any) -> Spec:
    dtype = tf.as_dtype(tensor.dtype)
    shape = tf.TensorShape(tensor.shape)
    numeric = dtype.is_floating or dtype.is_integer or dtype.is_bool or dtype.is_complex
    return Spec(
        name, None if shape.rank is None else tuple(shape), np.dtype(dtype.as_numpy_dtype if numeric else object)
    )


def in_session(session: Any, whole: Any, ins: dict[str, str], outs: dict[str, str], config: Config) -> Model:
    """`ins` and `outs` lead from the names that the user sees to tensors; with no `ins` the placeholders are taken."""
    needed = graph.upstream(Graph(whole, list(ins.values()), list(outs.values())))
    unfed = {node.name for node in needed if node.op == "Placeholder"}
    if unfed and config.tf_input_node:
        raise Error(f"The outputs also need {', '.join(sorted(unfed))}; add that to TF_INPUT_NODE.")
    ins = ins | {node.name: node.name for node in whole.node if node.name in unfed}
    if not ins:
        raise Error(f"No placeholder leads to {', '.join(outs)}; name the model's input with TF_INPUT_NODE.")
    feeds, fetches = ([session.graph.get_tensor_by_name(full(name)) for name in side.values()] for side in (ins, outs))
    if len(set(map(short, ins.values()))) < len(ins):
        raise Error(f"Some of {', '.join(ins)} are the same tensor; name each once in TF_INPUT_NODE.")
    declared = [spec_of(name, tensor) for name, tensor in zip(ins, feeds, strict=True)]
    specs = inputs.settle_shapes(declared, config)
    running = Graph(whole, list(ins.values()), list(outs.values()))

    def freeze() -> Any:
        if not whole.library.function and not any(op.startswith("Var") for op in graph.op_types(running)):
            return whole
        with session.graph.as_default():
            return freeze_graph(session, feeds, fetches)

    return Model(
        specs,
        list(outs),
        lambda values: session.run(fetches, dict(zip(feeds, values, strict=True))),
        running,
        freeze,
        {name: [short(tensor)] for name, tensor in (ins | outs).items()},
        open_rank=tuple(a.name for a, b in zip(declared, specs, strict=True) if a.shape is None and b.shape == ()),
    )


def from_graph(definition: Any, config: Config, known: dict[str, str] | None = None) -> Model:
    """`known` holds the names of a model that this graph was frozen from, which the config may mix with nodes."""
    known, nodes = known or {}, [node.name for node in definition.node]
    placeholders = [node.name for node in definition.node if node.op == "Placeholder"]
    graph.require(config.tf_input_node or [], [*nodes, *known], "TF_INPUT_NODE", known or placeholders)
    outputs = config.tf_output_node or graph.ends(definition)
    if not set(map(node_of, outputs)) <= {*nodes, *known}:
        graph.require(outputs, [*nodes, *known], "TF_OUTPUT_NODE", known or graph.ends(definition))
    training = any("gradients" in name or name.startswith("save/") for name in nodes)
    if not config.tf_output_node and (not 0 < len(outputs) <= 16 or (training and len(outputs) > 1)):
        raise Error(
            f"The model's output is not clear; set TF_OUTPUT_NODE. Candidates: {', '.join(outputs[:20] or nodes[-5:])}."
        )
    ins, outs = ({name: known.get(name, name) for name in side} for side in (config.tf_input_node or [], outputs))
    needed = graph.pruned(Graph(definition, [], [*ins.values(), *outs.values()]))
    for node in graph.upstream(Graph(needed, list(ins.values()), list(outs.values()))):
        if node.op.startswith("Var"):
            raise Error(
                f"The graph holds the variable {node.name} but not its value; freeze it, or name its SavedModel."
            )
    for node in needed.node:
        if node.op in FROZEN_FORM:
            node.op = FROZEN_FORM[node.op]
            node.attr.pop("use_locking", None)
    session = v1.Session(graph=graph.imported(needed))
    if not config.tf_output_node:  # Split and TopK have several results; batch norm's others are for training.
        ops = [session.graph.get_operation_by_name(name) for name in outputs]
        outs = {short(t.name): t.name for op in ops for t in op.outputs[: 1 if "BatchNorm" in op.type else None]}
    return in_session(session, needed, ins, outs, config)


def inside(whole: Graph, freeze: Callable[[], Any], ins: list[str], outs: list[str], config: Config) -> Model:
    """A part of a model whose nodes can be reached only once its functions are inlined."""
    if graph.keeps_state(whole):
        listed = f"its inputs are {', '.join(ins)} and its outputs {', '.join(outs)}"
        raise Error(f"A stateful model cannot be cut; correct TF_INPUT_NODE and TF_OUTPUT_NODE: {listed}.")
    known = dict(zip(ins + outs, whole.feeds + whole.fetches, strict=True))
    return from_graph(freeze(), replace(config, tf_output_node=config.tf_output_node or outs), known)


def from_saved_model(folder: Path, config: Config) -> Model:
    file = min(folder.glob("saved_model.pb*"))
    graphs = parse(file, saved_model_pb2.SavedModel()).meta_graphs
    if not graphs:
        raise Error(f"{file} holds no graph; export the model again.")
    bodies = [[one.graph_def.node, *(f.node_def for f in one.graph_def.library.function)] for one in graphs]
    refuse_unsafe({node.op for body in bodies for nodes in body for node in nodes} & {"WriteFile"})  # Loading runs ops.
    tags = list(min(graphs, key=lambda one: list(one.meta_info_def.tags) != ["serve"]).meta_info_def.tags)
    session = v1.Session(graph=tf.Graph())
    with session.graph.as_default():  # This loader takes every SavedModel; tf.saved_model.load trips on old optimisers.
        meta = v1.saved_model.loader.load(session, tags, str(folder), clear_devices=True)
    offered = sorted(name for name in meta.signature_def if not name.startswith("__"))
    chosen = config.signature or ("serving_default" if len(offered) != 1 else offered[0])
    if chosen not in offered and (config.signature or not config.tf_output_node):
        raise Error(
            f"{folder} has no signature {chosen}; set TF_OUTPUT_NODE, or SIGNATURE to one of: {', '.join(offered)}."
        )
    signature, nodes = meta.signature_def[chosen], {node.name for node in meta.graph_def.node}
    ins, outs = ({key: short(side[key].name) for key in sorted(side)} for side in (signature.inputs, signature.outputs))
    version2 = meta.HasField("object_graph_def")

    def pick(asked: list[str] | None, keys: dict[str, str]) -> dict[str, str]:
        if asked:
            return {n: keys[n] if n in keys and (version2 or n not in nodes) else n for n in asked}
        first = {tensor: key for key, tensor in sorted(keys.items(), key=lambda item: item[0] == item[1])}
        return {key: tensor for key, tensor in keys.items() if first[tensor] == key}  # keys may share a tensor

    feeds, fetches = pick(config.tf_input_node, ins), pick(config.tf_output_node, outs)
    if version2 and not {*feeds.values(), *fetches.values()} <= {*ins.values(), *outs.values()}:
        tensors = [[session.graph.get_tensor_by_name(full(t)) for t in side.values()] for side in (ins, outs)]
        with session.graph.as_default():
            whole = Graph(meta.graph_def, list(ins.values()), list(outs.values()))
            return inside(whole, lambda: freeze_graph(session, *tensors), list(ins), list(outs), config)
    graph.require(feeds.values(), nodes, "TF_INPUT_NODE", ins)
    graph.require(fetches.values(), nodes, "TF_OUTPUT_NODE", outs)
    if not version2 and not config.tf_input_node:  # A TensorFlow 1 signature may list inputs that these outputs ignore.
        whole = Graph(meta.graph_def, list(feeds.values()), [])
        feeds = {k: t for k, t in feeds.items() if any(graph.depends(whole, f, [t]) for f in fetches.values())}
    model = in_session(session, meta.graph_def, feeds, fetches, config)
    return replace(model, export=lambda _: (folder, chosen))


def parse(file: Path, proto: Any) -> Any:
    data = file.read_bytes()
    try:
        if b"\0" not in data and data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(
            (b"#", b"node", b"versions", b"library", b"saved_", b"meta_")
        ):
            return text_format.Parse(data.decode("utf-8-sig"), proto)
        proto.ParseFromString(data)
        return proto
    except (message.DecodeError, text_format.ParseError, UnicodeError) as problem:
        raise Error(
            f"{file} is damaged, cut short, or not {KINDS} ({gist(problem)}); copy or export it again."
        ) from None


def open_model(path: Path, config: Config) -> Model:
    if path.is_dir():
        return from_saved_model(path, config)
    with path.open("rb") as stream:
        head = stream.read(64)
    if head[4:8] == b"TFL3":
        raise Error(f"{path} is a converted LiteRT model; name it in CONVERTED_MODEL, and its source here.")
    if head.startswith(b"version https://git-lfs"):
        raise Error(f"{path} is a Git LFS pointer, not the model; run `git lfs pull`.")
    if head.startswith(b"\x89HDF") or (head.startswith(b"PK") and zipfile.is_zipfile(path)):
        from parity.sources import keras as keras_model

        return keras_model.load(path, config)
    definition = parse(path, v1.GraphDef())
    if not definition.node or not all(node.op for node in definition.node):
        raise Error(f"{path} holds no TensorFlow graph; set TF_MODEL_FILE_PATH to {KINDS}.")
    return from_graph(definition, config)


def takes(model: Model, values: list[Array]) -> str:
    """Why TensorFlow refuses these inputs, or nothing."""
    try:
        model.run(values)
    except (tf.errors.OpError, ValueError) as problem:
        return gist(problem)
    return ""


def probed(model: Model, config: Config) -> list[Spec]:
    """The inputs, after trying what the model does not declare: whether a scalar will do, and how far indices go."""
    specs, given = model.inputs, inputs.sources(config.input_data, model.inputs)
    looks_up = any("Gather" in op for op in graph.op_types(model.graph))
    indices = [
        at
        for at, (spec, source, span) in enumerate(zip(specs, given, inputs.spans(specs, config), strict=True))
        if not (source or span)
        and looks_up
        and not generate.is_picture(spec)
        and (spec.dtype.kind in "iu" or graph.cast_to_integer(model.graph, model.graph.feeds[at]))
    ]
    if not (model.open_rank or indices):
        return specs
    values = next(iter(inputs.judged(specs, config)))
    values = [np.ones_like(value) if at in indices else value for at, value in enumerate(values)]
    if model.open_rank and (problem := takes(model, values)):
        raise Error(f"The model declares no shape for {', '.join(model.open_rank)}; set INPUT_SHAPE. ({problem}.)")
    specs = list(specs)
    for at in indices:
        tried = ([*values[:at], np.full_like(values[at], top), *values[at + 1 :]] for top in (99, 31, 9, 3))
        specs[at] = replace(specs[at], span=(0, next((int(t[at].max()) for t in tried if not takes(model, t)), 1)))
    return specs


def load(config: Config) -> Model:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    path = cache.model_path(config)
    try:
        model = open_model(path, config)
    except (tf.errors.OpError, ValueError, TypeError, KeyError, IndexError, RuntimeError, OSError) as problem:
        raise Error(f"TensorFlow cannot load {path}: {gist(problem)}; check the file and the node names.") from problem
    refuse_unsafe(graph.op_types(model.graph))
    specs = probed(model, config)
    if specs is not model.inputs and graph.keeps_state(model.graph):
        model = open_model(path, config)  # Probing moved its state on.
    return replace(model, inputs=specs)
