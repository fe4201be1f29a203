"""An .onnx file as a Network. It runs on ONNX Runtime, without optimisations."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from parity.core.errors import Error, gist
from parity.core.tensors import Array
from parity.engines import _onnx_inner
from parity.locate.network import Network

FUSED = {"Relu", "Clip", "BatchNormalization", "Add", "Sub", "Mul", "Identity", "Reshape", "Squeeze", "Transpose"}
FUSED |= {"QuantizeLinear", "DequantizeLinear"}
SWITCHABLE = ("float32", "float64", "int32", "int64")  # what ONNX Runtime has a Where for
FIRST_OPSET_WITH_WHERE = 9


def results(session: Any, wanted: list[str], feeds: dict[str, Array]) -> list[Any]:
    try:
        return list(session.run(wanted, feeds))
    except Exception as problem:  # Its errors share no narrower class.
        raise Error(f"ONNX Runtime cannot go on from the engine's tensors ({gist(problem)})") from problem


def add_switches(graph: Any, dtypes: dict[str, np.dtype[Any]]) -> None:
    """Puts a Where between each of these tensors and its users, so that one session serves every replacement."""
    for node in graph.node:
        node.input[:] = [f"{name}/as_read" if name in dtypes else name for name in node.input]
    for name, dtype in dtypes.items():
        flag, given = f"{name}/is_given", f"{name}/given"
        graph.input.append(onnx.helper.make_tensor_value_info(flag, onnx.TensorProto.BOOL, []))
        graph.input.append(onnx.helper.make_tensor_value_info(given, onnx.helper.np_dtype_to_tensor_dtype(dtype), None))
        graph.node.append(onnx.helper.make_node("Where", [flag, given, name], [f"{name}/as_read"]))


def title(node: Any, tensor: str) -> str:
    """Exporters often number a tensor, and put the layer's name on its node alone, or on its weights."""
    own = tensor.removesuffix(":0")
    if "/" in own:
        return own
    if "/" in node.name:
        return f"{node.name};{own}"
    return ";".join([*_onnx_inner.named_by_weights(node), own])


def network(file: Path, inputs: list[str], outputs: list[str], sample: list[Array]) -> Network:
    """The inputs and outputs are named as in the reference's listing, which leaves out `:0`."""
    model = onnx.load(str(file), load_external_data=False)
    if any(not one.domain and one.version < FIRST_OPSET_WITH_WHERE for one in model.opset_import):
        raise Error(f"{file.name} is older than opset {FIRST_OPSET_WITH_WHERE}; export it again with a newer one")
    nodes = _onnx_inner.live_nodes(model.graph)
    declared = {one.name.removesuffix(":0"): one.name for one in [*model.graph.input, *model.graph.output]}
    fed = [declared[name] for name in inputs]
    titles = dict(zip(fed, inputs, strict=True)) | {name: title(node, name) for node in nodes for name in node.output}
    titles.pop("", None)
    sources: dict[str, list[str]] = {name: [] for name in inputs}
    kinds = dict.fromkeys(inputs, "Input")
    for node in nodes:
        before = list(dict.fromkeys(titles[one] for one in _onnx_inner.reads(node) if one in titles))
        for name in filter(None, node.output):
            sources[titles[name]], kinds[titles[name]] = before, node.op_type
    _onnx_inner.expose(model.graph, list(titles))
    plain = _onnx_inner.open_session(model, file.parent, optimise=False)
    first = zip(titles, results(plain, list(titles), dict(zip(fed, sample, strict=True))), strict=True)
    arrays = {name: one.dtype for name, one in first if isinstance(one, np.ndarray) and one.dtype.kind in "biuf"}
    dtypes = {name: dtype for name, dtype in arrays.items() if dtype.name in SWITCHABLE}
    del plain, first
    add_switches(model.graph, dtypes)
    session, tensors = (
        _onnx_inner.open_session(model, file.parent, optimise=False),
        {titles[one]: one for one in arrays},
    )

    def compute(sample: list[Array], wanted: Sequence[str], replaced: dict[str, Array]) -> dict[str, Array]:
        feeds = dict(zip(fed, sample, strict=True))
        for name, dtype in dtypes.items():
            feeds[f"{name}/is_given"] = np.array(titles[name] in replaced)
            feeds[f"{name}/given"] = np.asarray(replaced.get(titles[name], 0), dtype, order="C")
        return dict(zip(wanted, results(session, [tensors[name] for name in wanted], feeds), strict=True))

    fetches = [titles.get(declared[name], name) for name in outputs]
    visible = [titles[name] for name in arrays if name in dtypes or titles[name] in fetches]
    random = {name for name, kind in kinds.items() if kind.startswith(("Random", "Bernoulli", "Multinomial"))}
    return Network(inputs, fetches, sources, kinds, visible, compute, FUSED, random, channels_first=True)
