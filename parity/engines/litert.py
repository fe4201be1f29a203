"""LiteRT (TensorFlow Lite): converts with TensorFlow's converter, and runs on LiteRT's interpreter."""

from __future__ import annotations

import contextlib
import importlib.util
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from parity import Error
from parity.core import cache, tensors
from parity.core.keys import Config
from parity.core.process import gist
from parity.core.tensors import Array, Inner, Spec
from parity.data import samples as inputs
from parity.device import runner_commands as raw_runners
from parity.engines import _binding as binding

PACKAGES = ["ai-edge-litert==2.4.1"]
SUPPORTS = {
    "local": ("fp32", "fp16", "int8"),
    "cpu": ("fp32", "fp16", "int8"),
    "gpu": ("fp32", "fp16", "int8"),
    "dsp": ("int8",),
}
STOCK_RUNNER = "benchmark_model"
OWN_RUNNER = {
    "source": "runner/runner.c",
    "libraries": {"cpu": ["libLiteRt.so"], "gpu": ["libLiteRt.so", "libLiteRtWebGpuAccelerator.so"]},
}
SHOWS = "tensors"
FILE = "model.tflite"


def fix_loop_batch(definition: Any, batch: int) -> None:
    """A recurrent layer exported with an open batch keeps -1 in its loop's shape, which TensorFlow 2.22 refuses."""
    import tensorflow as tf

    shapes = {name for node in definition.node if node.op.startswith("TensorList") for name in node.input}
    for node in definition.node:
        if node.name in shapes and node.op == "Const":
            sizes = tf.make_ndarray(node.attr["value"].tensor)
            if sizes.ndim == 1 and sizes[:1].tolist() == [-1]:
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto([batch, *sizes[1:]], sizes.dtype))


def convert(config: Config, folder: Path) -> dict[str, Any]:
    import tensorflow as tf

    from parity.sources import graph
    from parity.sources import tensorflow as model

    source, precision = model.load(config), config.wanted_precision
    stateful, notes = graph.keeps_state(source.graph), []
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if stateful and source.export:  # Freezing would turn the state into constants.
            saved, signature = source.export(Path(scratch))
            converter = tf.lite.TFLiteConverter.from_saved_model(str(saved), [signature])
        else:
            frozen = source.frozen()
            fix_loop_batch(frozen.definition, (*source.inputs[0].shape, 1)[0])
            loaded = graph.imported(frozen.definition)
            ends = ([loaded.get_tensor_by_name(graph.full(n)) for n in side] for side in (frozen.feeds, frozen.fetches))
            converter = tf.compat.v1.lite.TFLiteConverter(frozen.definition, *ends)
        if precision != "fp32":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if precision == "fp16":
            converter.target_spec.supported_types = [tf.float16]
        if precision == "int8":
            plan, names = inputs.calibration(source.inputs, config), [spec.name for spec in source.inputs]
            converter.representative_dataset = lambda: (
                dict(zip(names, v, strict=True)) if stateful else v for v in plan
            )
            notes += [plan.note] * bool(plan.note)
        try:
            converted = converter.convert()
        except Exception as problem:  # The converter raises many kinds, some of them private.
            if isinstance(problem, Error | MemoryError):
                raise
            lacking = ", ".join(sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(problem)))))
            why = f"it has no op for {lacking}" if lacking else gist(problem)
            remedy = "replace that part of the model" + ", or cut it off with TF_INPUT_NODE or TF_OUTPUT_NODE" * (
                not stateful
            )
            raise Error(f"LiteRT cannot convert this {'stateful ' * stateful}model: {why}; {remedy}.") from problem
    (folder / FILE).write_bytes(converted)
    # The frozen route keeps the order of inputs and outputs, though not always their names.
    return {"precision": precision, "in_order": not stateful, "notes": notes}


def interpreter(file: Path, threads: int = 1, **options: Any) -> Any:
    if importlib.util.find_spec("ai_edge_litert"):
        from ai_edge_litert.interpreter import Interpreter
    else:
        import tensorflow as tf

        Interpreter = tf.lite.Interpreter
    try:
        return Interpreter(model_content=file.read_bytes(), num_threads=threads, **options)
    except (ValueError, RuntimeError) as problem:
        raise Error(
            f"The converted model is not a whole .tflite that LiteRT loads ({gist(problem)}); convert it again."
        ) from None


def adopt(config: Config, folder: Path) -> dict[str, Any]:
    """Integer inputs or outputs make a model int8. Small weights alone do not loosen the limit unasked."""
    loaded = interpreter(folder / FILE)
    quantised = any(port.scale for side in ports(loaded) for port in side)
    precision = config.precision or ("int8" if quantised else config.wanted_precision)
    kinds = {
        np.dtype(t["dtype"]).name for t in loaded.get_tensor_details() if t["quantization_parameters"]["scales"].size
    }
    halves = any(t["dtype"] == np.float16 for t in loaded.get_tensor_details())
    notes = []
    if quantised and not config.precision:
        notes.append("the converted model's inputs or outputs are quantised, so it is judged as int8")
    elif held := "int8" if kinds and precision != "int8" else "fp16" if halves and precision == "fp32" else "":
        notes.append(
            f"the converted model holds {held} tensors but is judged as {precision}; if meant, set PRECISION={held}"
        )
    return {"precision": precision, "in_order": False, "notes": notes}


@dataclass(frozen=True)
class Port:
    """An input or output of the converted model."""

    names: list[str]  # its keys in the signature, then its tensor's name
    index: int
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    scale: float
    zero: int

    def encode(self, values: Array, notes: set[str]) -> Array:
        name = self.names[0]
        if values.dtype == self.dtype:
            return values
        if not (self.scale and values.dtype.kind == "f"):
            raise Error(f"The converted model takes {self.dtype} for {name}, not {values.dtype}; convert it again.")
        steps, limits = np.rint(values / self.scale) + self.zero, np.iinfo(self.dtype)
        low, high = ((limit - self.zero) * self.scale for limit in (limits.min, limits.max))
        if ((steps < limits.min - 1) | (steps > limits.max + 1)).any():
            notes.add(f"{name} was clipped to what the converted model takes; check INPUT_RANGE={low:.4g},{high:.4g}")
        return np.asarray(np.clip(steps, limits.min, limits.max), self.dtype)

    def decode(self, values: Array, wanted: str) -> Array:
        if self.scale and wanted.startswith("float"):
            return np.asarray((values.astype(np.float64) - self.zero) * self.scale, wanted)
        return values


def ports(loaded: Any) -> Iterator[list[Port]]:
    """The inputs, then the outputs, of the main graph."""
    signatures = loaded._get_full_signature_list()
    if len(signatures) > 1:
        raise Error(f"The converted model has several signatures ({', '.join(signatures)}); convert one alone.")
    for side, details in ("inputs", loaded.get_input_details()), ("outputs", loaded.get_output_details()):
        keys = [(key, index) for one in signatures.values() for key, index in one[side].items()]
        yield [
            Port(
                [key for key, index in keys if index == detail["index"]] + [detail["name"].removesuffix(":0")],
                detail["index"],
                tuple(None if size < 0 else int(size) for size in detail["shape_signature"]),
                np.dtype(detail["dtype"]),
                *detail["quantization"],
            )
            for detail in details
        ]


def describe(config: Config) -> tuple[list[Spec], list[str]]:
    ins, outs = ports(interpreter(Path(str(config.converted_model))))
    specs = [Spec(port.names[0], port.shape, np.dtype("float32") if port.scale else port.dtype) for port in ins]
    return specs, [port.names[0] for port in outs]


def bound(loaded: Any, config: Config, converted: Path, reference: Path) -> tuple[list[Port], list[Port]]:
    """The ports in the order of the reference's tensors. Open sizes are set to the reference's."""
    ins, outs = ports(loaded)
    listed = tensors.listing(reference / "inputs")
    if len(ins) != len(listed["tensors"]):
        raise Error(f"The converted model has {len(ins)} inputs, not {len(listed['tensors'])}; check TF_INPUT_NODE.")
    if not cache.read_json(converted / "about.json")["in_order"]:
        places = binding.places(config, reference, [port.names for port in ins], [port.names for port in outs])
        ins, outs = [ins[at] for at in places[0]], [outs[at] for at in places[1]]
    for port, tensor in zip(ins, listed["tensors"], strict=True):
        if not inputs.fits(tensor["shape"], port.shape):
            shapes = f"{inputs.show(port.shape)} for {tensor['name']}, not {inputs.show(tensor['shape'])}"
            raise Error(f"The converted model takes {shapes}; check INPUT_SHAPE, or convert it again.")
        if None in port.shape:
            loaded.resize_tensor_input(port.index, tensor["shape"])
    return ins, outs


def run(config: Config, converted: Path, reference: Path, folder: Path) -> dict[str, Any]:
    loaded = interpreter(converted / FILE, config.threads)
    ins, outs = bound(loaded, config, converted, reference)
    wanted, notes = tensors.output_dtypes(reference), set[str]()

    def compute(values: list[Array]) -> list[Array]:
        for port, value in zip(ins, values, strict=True):
            loaded.set_tensor(port.index, port.encode(value, notes))
        loaded.invoke()
        return [port.decode(loaded.get_tensor(port.index), dtype) for port, dtype in zip(outs, wanted, strict=True)]

    try:
        loaded.allocate_tensors()
        times = tensors.run_samples(reference, folder, compute)
    except (ValueError, RuntimeError) as problem:
        raise Error(
            f"LiteRT cannot run the converted model: {gist(problem)}; replace that op, or change PRECISION."
        ) from problem
    package = "ai_edge_litert" if type(loaded).__module__.startswith("ai_edge") else "tensorflow"
    version = f"{package} {importlib.import_module(package).__version__}"
    return {"times_ms": times, "notes": sorted(notes), "engine": version}


def inner(config: Config, converted: Path, reference: Path, values: list[Array]) -> tuple[list[Inner], list[Any]]:
    """Every op's result, from the unchanged model; then the outputs. `values` are rounded as the model did."""
    loaded = interpreter(converted / FILE, config.threads, experimental_preserve_all_tensors=True)
    ins, outs = bound(loaded, config, converted, reference)
    made, reached = [], {port.index for port in ins}
    for op in loaded._get_ops_details():  # Weights that are unpacked by an op bear their layer's name too.
        if reached.intersection(op["inputs"]):
            reached.update(op["outputs"])
            made += [int(index) for index in op["outputs"][:1]]
    loaded.allocate_tensors()
    for port, value in zip(ins, values, strict=True):
        loaded.set_tensor(port.index, port.encode(value, set()))
    loaded.invoke()
    details = {detail["index"]: detail for detail in loaded.get_tensor_details()}

    def read(index: int) -> tuple[Any, ...]:
        raw, (scale, zero) = np.asarray(loaded.get_tensor(index)), details[index]["quantization"]
        if not scale:
            return (raw,)
        limits = np.iinfo(raw.dtype)
        return (
            (raw.astype(np.float32) - zero) * scale,
            scale,
            ((limits.min - zero) * scale, (limits.max - zero) * scale),
        )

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


def slots(loaded: Any) -> Iterator[list[raw_runners.Slot]]:
    """The inputs, then the outputs, in the model's own order."""
    ins, outs = ports(loaded)
    if any(None in port.shape for port in ins):
        loaded.allocate_tensors()  # which works out the outputs' shapes
    for side, details in (ins, loaded.get_input_details()), (outs, loaded.get_output_details()):
        yield [
            raw_runners.Slot(
                detail["name"],
                port.names[0] * (len(port.names) > 1),
                tuple(detail["shape"]),
                port.dtype,
                None in port.shape,
            )
            for port, detail in zip(side, details, strict=True)
        ]


def stage(config: Config, converted: Path, reference: Path, files: Path, runner: Path) -> tuple[str, list[str]]:
    loaded, kind, notes = interpreter(converted / FILE), raw_runners.kind_of(runner, config), set[str]()
    ins, _ = bound(loaded, config, converted, reference)
    if kind != "own" and cache.read_json(reference / "about.json")["stateful"]:
        raise Error(
            "This runner starts afresh for each sample, so it cannot follow a stateful model; use Parity's own."
        )
    order = [detail["index"] for detail in loaded.get_input_details()]
    (files / "in").mkdir()
    for at, values in enumerate(tensors.samples(reference / "inputs")):
        for port, value in zip(ins, values, strict=True):
            (files / f"in/{at}_{order.index(port.index)}.raw").write_bytes(port.encode(value, notes).tobytes())
    precision = cache.read_json(converted / "about.json")["precision"]
    return raw_runners.SCRIPTS[kind](config, FILE, precision, *slots(loaded)), sorted(notes)


def collect(config: Config, converted: Path, reference: Path, job: Path, runner: Path, folder: Path) -> dict[str, Any]:
    loaded, kind = interpreter(converted / FILE), raw_runners.kind_of(runner, config)
    _, outs = bound(loaded, config, converted, reference)
    _, out_slots = slots(loaded)
    printed, count = (job / "printed").read_text(errors="replace"), tensors.listing(reference / "inputs")["samples"]
    raw_runners.check_runtime(kind, printed, config, count)
    order, wanted = [detail["index"] for detail in loaded.get_output_details()], tensors.output_dtypes(reference)
    for at in range(count):
        arrays = raw_runners.read_outputs(raw_runners.output_files(job / "out", at, out_slots), out_slots)
        tensors.save_sample(
            folder, at, [p.decode(arrays[order.index(p.index)], w) for p, w in zip(outs, wanted, strict=True)]
        )
    through = runner.name if runner.is_file() else "RUNNER_COMMAND"
    return {"times_ms": raw_runners.times_ms(printed), "engine": f"litert ({through})"}
