"""Exports a Keras model, a tf.function or a tf.Module as a SavedModel, which every step can then load."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from parity.core import disk
from parity.core.errors import Error, gist
from parity.core.keys import Config
from parity.core.tensors import Spec
from parity.sources import keras
from parity.sources.tensorflow import ALIASES

Examples = dict[str, Spec] | list[Spec] | None
Call = Callable[[list[Any]], Any]


def keras_package(model: Any) -> str | None:
    roots = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return next(iter(roots & {"keras", "tf_keras"}), None)


def is_function(model: Any) -> bool:
    return isinstance(model, tf.types.experimental.PolymorphicFunction | tf.types.experimental.ConcreteFunction)


def is_tensorflow(model: Any) -> bool:
    """Keras on PyTorch or JAX is neither, and counts as a Python function."""
    return is_function(model) or isinstance(model, tf.__internal__.tracking.Trackable)


def spec_like(example: Spec, name: str) -> Any:
    dtype = tf.float32 if example.dtype.name == "float64" else example.dtype
    return tf.TensorSpec(example.shape, dtype, name)


def from_examples(function: Any, examples: Examples) -> tuple[Call, list[Any]]:
    if examples is None:
        raise Error("This model does not declare its inputs; give some as arrays, or give it an input_signature.")
    code = getattr(function, "call", None) or getattr(function, "python_function", function)
    parameters = inspect.signature(code).parameters
    required = [name for name, one in parameters.items() if one.default is one.empty and one.kind != one.VAR_KEYWORD]
    if "training" in parameters or keras_package(function):
        function, required = partial(function, training=False), [name for name in required if name != "training"]
    takes_one = len(required) == 1 and parameters[required[0]].kind != inspect.Parameter.VAR_POSITIONAL
    if isinstance(examples, list):
        names = required if len(required) == len(examples) else [f"input_{at}" for at in range(len(examples))]
        specs = [spec_like(example, name) for example, name in zip(examples, names, strict=True)]
        return (lambda values: function(values) if takes_one and len(values) > 1 else function(*values)), specs

    def call(values: list[Any]) -> Any:
        keywords = dict(zip(examples, values, strict=True))
        return function(**keywords) if keywords.keys() <= parameters.keys() else function(keywords)

    return call, [spec_like(example, name) for name, example in examples.items()]


def from_function(function: Any, examples: Examples) -> tuple[Call, list[Any]]:
    if isinstance(function, tf.types.experimental.PolymorphicFunction) and function.input_signature is not None:
        function = function.get_concrete_function()
    if not isinstance(function, tf.types.experimental.ConcreteFunction):
        return from_examples(function, examples)
    structure = function.structured_input_signature
    leaves = tf.nest.flatten(structure)

    def call(values: list[Any]) -> Any:
        remaining = iter(values)
        filled = [next(remaining) if isinstance(leaf, tf.TensorSpec) else leaf for leaf in leaves]
        positional, keywords = tf.nest.pack_sequence_as(structure, filled)
        return function(*positional, **keywords)

    return call, [leaf for leaf in leaves if isinstance(leaf, tf.TensorSpec)]


def network_of(model: Any) -> keras.Network | None:
    """A subclassed Keras model has none."""
    package = keras_package(model)
    if not (package and (getattr(model, "_functional", None) or getattr(model, "_nodes_by_depth", None))):
        return None
    return keras.of_keras3(model) if package == "keras" else keras.of_keras2(model)


def from_network(model: Any, network: keras.Network, config: Config) -> tuple[Call, list[Any]]:
    """The inputs and outputs bear the names that they have in a saved Keras file."""
    is_cut = config.tf_input_node or config.tf_output_node
    chosen = keras.by_layer(network, config.tf_input_node, config.tf_output_node) if is_cut else None
    ins, outs = chosen or (keras.named(network.inputs), keras.named(network.outputs))
    structure = list(ins.values()) if chosen else network.inputs
    part = network.between(structure, list(outs.values()), name=model.name) if chosen else model

    def call(values: list[Any]) -> Any:
        results = part(tf.nest.pack_sequence_as(structure, values), training=False)
        return dict(zip(outs, tf.nest.flatten(results), strict=True))

    return call, [tf.TensorSpec(one.shape, one.dtype, name) for name, one in ins.items()]


def function_of(module: Any, signature: str | None) -> Any:
    """The one of a module's functions that is meant."""
    methods = {name: getattr(module, name) for name in {*vars(module), *vars(type(module))} if name[0] != "_"}
    offered = dict(getattr(module, "signatures", {})) or {
        name: one for name, one in methods.items() if is_function(one)
    }
    if signature in offered or (not signature and "serving_default" in offered):
        return offered[signature or "serving_default"]
    if not signature and callable(module):
        return module.__call__
    if not signature and len(offered) == 1:
        return next(iter(offered.values()))
    raise Error(f"Say which function of the module to judge: set signature to one of {sorted(offered)}.")


def named(results: Any) -> dict[str, Any]:
    if isinstance(results, Mapping) and not any(map(tf.nest.is_nested, results.values())):
        return dict(results)
    return {f"output_{at}": result for at, result in enumerate(tf.nest.flatten(results))}


def export(model: Any, examples: Examples, config: Config, folder: Path) -> None:
    network, signature = network_of(model), config.signature
    if network:
        call, specs = from_network(model, network, config)
    elif keras_package(model):
        call, specs = from_examples(model, examples)
    else:
        call, specs = from_function(model if is_function(model) else function_of(model, signature), examples)
    # A signature's inputs need names that differ, and that a graph allows.
    names = [re.sub(r"[^\w.-]", "_", spec.name or f"input_{at}", flags=re.ASCII) for at, spec in enumerate(specs)]
    specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for spec, name in zip(specs, names, strict=True)]
    try:
        traced = tf.function(lambda *values: named(call(list(values))), specs).get_concrete_function()
        holder = tf.Module()
        holder.state = list(traced.variables)
        holder.tables = None if keras_package(model) or is_function(model) else model
        tf.saved_model.save(holder, str(folder), signatures={signature or "serving_default": traced})
    except Exception as problem:  # Tracing runs the user's code, which may raise anything.
        remedy = "check the inputs' shapes, or give a plain Python function and converted_model"
        raise Error(f"TensorFlow cannot trace this model: {gist(problem)}; {remedy}.") from problem
    if network:
        (folder / ALIASES).parent.mkdir(exist_ok=True)
        disk.write_json(folder / ALIASES, keras.output_aliases(network))
