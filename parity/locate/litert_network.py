"""A .tflite file as a Network. To replace a tensor, a copy of the file gets an input that its users read instead."""

from __future__ import annotations

import copy
import functools
import importlib
import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from parity.core.errors import Error, gist
from parity.core.tensors import Array
from parity.engines import _litert_ports
from parity.engines._litert_file import File
from parity.locate.network import Network, own_path

FUSED = {"RESHAPE", "QUANTIZE", "DEQUANTIZE"}


def unpacked(data: bytes) -> Any:
    """As LiteRT's own objects. Weights may lie after the flatbuffer, and are taken into it."""
    package = "ai_edge_litert" if importlib.util.find_spec("ai_edge_litert") else "tensorflow.lite.python"
    model = importlib.import_module(f"{package}.schema_py_generated").ModelT.InitFromPackedBuf(data, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    return model


def rewired(model: Any, fed: list[int], replaced: Sequence[int], wanted: Sequence[int]) -> bytes:
    """A file with an input after `fed` for each replaced tensor, and the wanted ones as its outputs."""
    import flatbuffers  # type: ignore[import-untyped]

    changed, graph = copy.copy(model), copy.copy(model.subgraphs[0])
    stand_ins = {index: len(graph.tensors) + at for at, index in enumerate(replaced)}
    graph.tensors = [*graph.tensors, *(graph.tensors[index] for index in replaced)]
    graph.operators = list(map(copy.copy, graph.operators))
    for op in graph.operators:
        op.inputs = [stand_ins.get(int(index), int(index)) for index in op.inputs]
    graph.inputs, graph.outputs = [*fed, *stand_ins.values()], list(wanted)
    changed.subgraphs, changed.signatureDefs = [graph, *model.subgraphs[1:]], None
    builder = flatbuffers.Builder(1024)
    builder.Finish(changed.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def title(op: dict[str, Any], index: int, names: dict[int, str], live: dict[int, str]) -> str:
    """An output bears no layer's name, but the weights of its op may."""
    if len(own_path(names[index])) < 2:
        weights = [names[one] for one in op["inputs"] if one in names and one not in live]
        if scoped := next((name for name in weights if len(own_path(name)) > 1), None):
            return f"{scoped.partition(';')[0]};{names[index]}"
    return names[index]


def network(file: Path, signature: str | None, inputs: list[str], outputs: list[str]) -> Network:
    """The inputs and outputs are named as in the reference's listing."""
    data = file.read_bytes()
    if signature and len(File(data).signatures()) > 1:
        data = File(data).with_only(signature)
    loaded, model = _litert_ports.interpreter(data, role="reference"), unpacked(data)
    ins, outs = ({port.names[0]: port for port in side} for side in _litert_ports.ports(loaded))
    details = {detail["index"]: detail for detail in loaded.get_tensor_details()}
    names = {index: detail["name"] or f"tensor {index}" for index, detail in details.items()}
    titles = {ins[name].index: name for name in inputs}
    sources: dict[str, list[str]] = {name: [] for name in inputs}
    kinds = dict.fromkeys(inputs, "INPUT")
    for op in loaded._get_ops_details():
        before = list(dict.fromkeys(titles[index] for index in op["inputs"] if index in titles))
        for index in map(int, op["outputs"] if before and op["op_name"] not in ("SHAPE", "RANK") else []):
            name = title(op, index, names, titles)
            titles[index] = f"{name} ({index})" if name in sources else name
            sources[titles[index]], kinds[titles[index]] = before, op["op_name"]
    indices = {name: index for index, name in titles.items() if np.dtype(details[index]["dtype"]).kind in "biuf"}
    fed = [ins[name].index for name in inputs]

    def port(index: int) -> _litert_ports.Port:
        scale, zero = details[index]["quantization"]
        return replace(ins[inputs[0]], index=index, dtype=np.dtype(details[index]["dtype"]), scale=scale, zero=zero)

    @functools.lru_cache(maxsize=2)
    def runner(replaced: tuple[str, ...], wanted: tuple[str, ...]) -> Any:
        given, asked = ([indices[name] for name in side] for side in (replaced, wanted))
        return _litert_ports.interpreter(rewired(model, fed, given, [one for one in asked if one not in fed]))

    def compute(sample: list[Array], wanted: Sequence[str], replaced: dict[str, Array]) -> dict[str, Array]:
        changed = runner(tuple(replaced), tuple(wanted))
        ports = [port(index) for index in (*fed, *(indices[name] for name in replaced))]
        given = list(zip(changed.get_input_details(), ports, [*sample, *replaced.values()], strict=True))
        try:
            for detail, _, values in given:
                changed.resize_tensor_input(detail["index"], values.shape)
            changed.allocate_tensors()
            for detail, like, values in given:
                changed.set_tensor(detail["index"], like.encode(np.asarray(values, order="C")))
            changed.invoke()
            computed = {name: port(indices[name]) for name in wanted if name not in inputs}
            found = {name: one.decode(changed.get_tensor(one.index), "float32") for name, one in computed.items()}
        except (ValueError, RuntimeError) as problem:
            raise Error(f"LiteRT cannot go on from the engine's tensors ({gist(problem)})") from problem
        found |= dict(zip(inputs, sample, strict=True))
        return {name: np.asarray(found[name]) for name in wanted}

    fetches = [titles.get(outs[name].index, name) for name in outputs]
    random = {name for name, kind in kinds.items() if kind.startswith(("RANDOM", "MULTINOMIAL"))}
    return Network(inputs, fetches, sources, kinds, list(indices), compute, FUSED, random)
