"""Makes a .tflite file with TensorFlow's converter, and tells what kind a supplied one is."""

from __future__ import annotations

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from parity.core.errors import Error, gist
from parity.core.keys import Config
from parity.core.records import Conversion
from parity.core.tensors import Spec
from parity.data import samples
from parity.engines._litert_ports import interpreter, ports

if TYPE_CHECKING:
    from parity.sources.model import Model

FILE = "model.tflite"


@dataclass(frozen=True)
class Recipe:
    """What TensorFlow's converter is asked for."""

    optimises: bool
    weight_types: tuple[str, ...] = ()


RECIPES = {
    "fp32": Recipe(optimises=False),
    "fp16": Recipe(optimises=True, weight_types=("float16",)),
    "int8": Recipe(optimises=True),
}


def fix_loop_batch(definition: Any, batch: int) -> None:
    """A recurrent layer exported with an open batch keeps -1 in its loop's shape, which TensorFlow 2.22 refuses."""
    import tensorflow as tf

    shapes = {name for node in definition.node if node.op.startswith("TensorList") for name in node.input}
    for node in definition.node:
        if node.name in shapes and node.op == "Const":
            sizes = tf.make_ndarray(node.attr["value"].tensor)
            if sizes.ndim == 1 and sizes[:1].tolist() == [-1]:
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto([batch, *sizes[1:]], sizes.dtype))


def converter_for(source: Model, scratch: Path) -> Any:
    import tensorflow as tf

    from parity.sources import graph

    if source.stateful and source.export:  # Freezing would turn the state into constants.
        saved, signature = source.export(scratch)
        return tf.lite.TFLiteConverter.from_saved_model(str(saved), [signature])
    frozen, first_shape = source.frozen(), source.inputs[0].shape
    fix_loop_batch(frozen.definition, first_shape[0] if first_shape else 1)
    loaded = graph.imported(frozen.definition)
    feeds = [loaded.get_tensor_by_name(graph.full(name)) for name in frozen.feeds]
    fetches = [loaded.get_tensor_by_name(graph.full(name)) for name in frozen.fetches]
    return tf.compat.v1.lite.TFLiteConverter(frozen.definition, feeds, fetches)


def refusal(problem: Exception, stateful: bool) -> Error:
    lacking = ", ".join(sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(problem)))))
    why = f"it has no op for {lacking}" if lacking else gist(problem)
    if stateful:
        return Error(f"LiteRT cannot convert this stateful model: {why}; replace that part of the model.")
    remedy = "replace that part of the model, or cut it off with TF_INPUT_NODE or TF_OUTPUT_NODE"
    return Error(f"LiteRT cannot convert this model: {why}; {remedy}.")


def convert(config: Config, folder: Path) -> Conversion:
    import tensorflow as tf

    from parity.sources import loader

    source, recipe, notes = loader.load(config), RECIPES[config.wanted_precision], []
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        converter = converter_for(source, Path(scratch))
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if recipe.optimises else []
        converter.target_spec.supported_types = [tf.as_dtype(name) for name in recipe.weight_types]
        if config.calibrates:
            plan, names = samples.calibration(source.inputs, config), [spec.name for spec in source.inputs]
            notes = plan.notes
            if source.stateful:  # A signature takes its inputs by name.
                converter.representative_dataset = lambda: (dict(zip(names, values, strict=True)) for values in plan)
            else:
                converter.representative_dataset = lambda: iter(plan)
        try:
            converted = converter.convert()
        except (Error, MemoryError):
            raise
        except Exception as problem:  # The converter raises many kinds, some of them private.
            raise refusal(problem, source.stateful) from problem
    (folder / FILE).write_bytes(converted)
    # The frozen route keeps the order of inputs and outputs, though not always their names.
    holds = held(folder / FILE) if config.calibrates else None
    return Conversion(config.wanted_precision, notes, holds=holds, in_order=not source.stateful)


def held(file: Path) -> str:
    details = interpreter(file).get_tensor_details()
    if any(detail["quantization_parameters"]["scales"].any() for detail in details):
        return "int8"
    return "fp16" if any(detail["dtype"] == np.float16 for detail in details) else "fp32"


def adopt(config: Config, folder: Path) -> Conversion:
    ports(interpreter(folder / FILE))  # which refuses several signatures
    return Conversion(config.wanted_precision, holds=held(folder / FILE))


def describe(config: Config) -> tuple[list[Spec], list[str]]:
    ins, outs = ports(interpreter(Path(str(config.converted_model))))
    specs = [Spec(port.names[0], port.shape, np.dtype("float32") if port.scale else port.dtype) for port in ins]
    return specs, [port.names[0] for port in outs]
