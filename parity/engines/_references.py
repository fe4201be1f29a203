"""REFERENCE_MODEL: a .tflite or .onnx file, run on this machine's CPU in place of a TensorFlow model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from parity.core.errors import Error, NeedsSetting
from parity.core.keys import Config
from parity.core.tensors import Array
from parity.data import shapes
from parity.engines import _litert_ports, _onnx_quantise, _onnx_session
from parity.engines._litert_file import File
from parity.sources import probing
from parity.sources.runnable import Opaque


def from_tflite(path: Path, config: Config) -> Opaque:
    data = path.read_bytes()
    _litert_ports.interpreter(data, role="reference")  # which refuses a damaged file
    file = File(data)
    _litert_ports.refuse_flex_ops(file, "reference")
    offered = file.signatures()
    default = "serving_default" if "serving_default" in offered else None
    signature = offered[0] if len(offered) == 1 else config.signature or default
    loaded = _litert_ports.interpreter(data, signature=signature)
    ins, outs = _litert_ports.ports(loaded)
    is_ready = False

    def run(values: list[Array]) -> list[Array]:
        nonlocal is_ready
        if not is_ready:  # An open size is 1 until it is set, which the model may not take.
            for port, value in zip(ins, values, strict=True):
                loaded.resize_tensor_input(port.index, value.shape)
            loaded.allocate_tensors()
            is_ready = True
        _litert_ports.feed(loaded, ins, values)
        loaded.invoke()
        return [port.decode(loaded.get_tensor(port.index), "float32") for port in outs]

    quantised = [port for port in ins if port.scale]
    return Opaque(
        runs_on="LiteRT",
        inputs=[port.spec for port in ins],
        outputs=[port.names[0] for port in outs],
        run=run,
        aliases={port.names[0]: port.names[1:] for port in ins + outs},
        stateful=file.keeps_state(),
        holds=file.precision(),
        signature=signature,
        signatures=offered,
        notes=[
            "the reference quantises {}, so samples are real numbers, clipped to {:.4g}..{:.4g}".format(
                port.names[0], *port.span
            )
            for port in quantised
        ],
    )


def from_onnx(path: Path, config: Config) -> Opaque:
    loaded = _onnx_session.session(path, role="reference")
    feeds = [one.name for one in loaded.get_inputs()]
    return Opaque(
        runs_on="ONNX Runtime",
        holds=_onnx_quantise.held(path)[0],
        inputs=_onnx_session.input_specs(loaded),
        outputs=[one.name.removesuffix(":0") for one in loaded.get_outputs()],
        run=lambda values: loaded.run(None, dict(zip(feeds, values, strict=True))),
    )


def chosen(model: Opaque, config: Config) -> Opaque:
    """With the inputs in the order of TF_INPUT_NODE, and only the outputs of TF_OUTPUT_NODE. It cannot be cut."""
    offered = [spec.name for spec in model.inputs]
    ins, outs = config.tf_input_node or offered, config.tf_output_node or model.outputs
    if sorted(ins) != sorted(offered):
        raise NeedsSetting(f"TF_INPUT_NODE can only reorder this reference's inputs, which are: {', '.join(offered)}.")
    if unknown := [name for name in outs if name not in model.outputs]:
        raise NeedsSetting(f"TF_OUTPUT_NODE names {unknown[0]}; choose from the outputs: {', '.join(model.outputs)}.")

    def run(values: list[Array]) -> list[object]:
        results = model.run([values[ins.index(name)] for name in offered])
        return [results[model.outputs.index(name)] for name in outs]

    return replace(model, inputs=[model.inputs[offered.index(name)] for name in ins], outputs=outs, run=run)


def settled(model: Opaque, config: Config) -> Opaque:
    """With every size known, and the span of each input that may index a table."""
    model = replace(model, inputs=probing.with_named_masks(shapes.settle_shapes(model.inputs, config)))
    integers = [at for at, spec in enumerate(model.inputs) if np.issubdtype(spec.dtype, np.integer)]
    if model.stateful or not (indices := probing.without_data(model.inputs, integers, config)):
        return model
    return replace(model, inputs=probing.with_index_spans(model, indices, probing.trial_sample(model, indices, config)))


def load(config: Config) -> Opaque:
    path = Path(str(config.reference_model))
    opener = from_tflite if path.suffix.lower() == ".tflite" else from_onnx
    return settled(chosen(opener(path, config), config), config)


def not_convertible(config: Config) -> Error:
    name = Path(str(config.reference_model)).name
    remedy = "convert it yourself and set CONVERTED_MODEL, or choose another ENGINE"
    return Error(f"ENGINE={config.engine} has no converter for {name}; {remedy}.")


def reduced_already(config: Config, holds: str | None) -> Error:
    remedy = "name the float model in REFERENCE_MODEL, or leave out PRECISION"
    return Error(f"The reference is {holds} already, and cannot be made {config.wanted_precision}; {remedy}.")
