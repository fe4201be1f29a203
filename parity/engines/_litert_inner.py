"""The tensors inside a .tflite model, for `make locate`."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from parity.core import records
from parity.core.keys import Config
from parity.core.tensors import Array, Inner
from parity.engines._litert_ports import bound, feed, interpreter


def inner(config: Config, converted: Path, reference: Path, values: list[Array]) -> tuple[list[Inner], list[Any]]:
    """Every op's result, from the unchanged model; then the outputs. `values` are rounded as the model did."""
    loaded = interpreter(
        converted / records.conversion_in(converted).file, config.threads, experimental_preserve_all_tensors=True
    )
    ins, outs = bound(loaded, config, converted, reference)
    made, reached = [], {port.index for port in ins}
    for op in loaded._get_ops_details():  # Weights that are unpacked by an op bear their layer's name too.
        if reached.intersection(op["inputs"]):
            reached.update(op["outputs"])
            made += [int(index) for index in op["outputs"][:1]]
    loaded.allocate_tensors()
    feed(loaded, ins, values)
    loaded.invoke()
    details = {detail["index"]: detail for detail in loaded.get_tensor_details()}

    def read(index: int) -> tuple[Any, ...]:
        raw, (scale, zero) = np.asarray(loaded.get_tensor(index)), details[index]["quantization"]
        if not scale:
            return (raw,)
        limits = np.iinfo(raw.dtype)
        span = (limits.min - zero) * scale, (limits.max - zero) * scale
        return (raw.astype(np.float32) - zero) * scale, scale, span

    for at, port in enumerate(ins):
        ops = [op for op in loaded._get_ops_details() if op["op_name"] == "QUANTIZE" and port.index in op["inputs"]]
        rounded, *grid = read(int(ops[0]["outputs"][0]) if ops else port.index)
        if grid and values[at].dtype.kind == "f":  # Clipping is left for the first op to answer for.
            values[at] = np.where(abs(rounded - values[at]) <= grid[0], rounded, values[at]).astype(values[at].dtype)
    shown = []
    for index in made:
        with contextlib.suppress(ValueError):  # It is no array, or was computed once and for all inside a delegate.
            shown.append(Inner(details[index]["name"], *read(index)))
    return shown, [read(port.index) for port in outs]
