"""LiteRT (TensorFlow Lite): converts with TensorFlow's converter, and runs on LiteRT's interpreter."""

from __future__ import annotations

import contextlib
import importlib.util
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from parity.core import records, tensors
from parity.core.errors import Error, gist
from parity.core.keys import Config
from parity.core.records import Conversion, Execution
from parity.core.tensors import Array, Inner, Spec
from parity.data import samples
from parity.device import runner_commands
from parity.engines._litert_ports import Port, bound, clipping_notes, ports, slots

if TYPE_CHECKING:
    from parity.sources.model import Model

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


def run(config: Config, converted: Path, reference: Path, folder: Path) -> Execution:
    loaded = interpreter(converted / FILE, config.threads)
    ins, outs = bound(loaded, config, converted, reference)
    wanted = tensors.output_dtypes(reference)

    def compute(values: list[Array]) -> list[Array]:
        for port, value in zip(ins, values, strict=True):
            loaded.set_tensor(port.index, port.encode(value))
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
    return Execution(version, times, clipping_notes(ins, reference))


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
        loaded.set_tensor(port.index, port.encode(value))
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


def stage(config: Config, converted: Path, reference: Path, files: Path, runner: Path) -> tuple[str, list[str]]:
    loaded, kind = interpreter(converted / FILE), runner_commands.kind_of(runner, config)
    ins, _ = bound(loaded, config, converted, reference)
    if kind != "own" and records.reference_in(reference).stateful:
        raise Error(
            "This runner starts afresh for each sample, so it cannot follow a stateful model; use Parity's own."
        )
    order = [detail["index"] for detail in loaded.get_input_details()]
    (files / "in").mkdir()
    for at, values in enumerate(tensors.samples(reference / "inputs")):
        for port, value in zip(ins, values, strict=True):
            (files / f"in/{at}_{order.index(port.index)}.raw").write_bytes(port.encode(value).tobytes())
    precision = records.conversion_in(converted).precision
    return runner_commands.SCRIPTS[kind](config, FILE, precision, *slots(loaded)), clipping_notes(ins, reference)


def collect(config: Config, converted: Path, reference: Path, job: Path, runner: Path, folder: Path) -> Execution:
    loaded, kind = interpreter(converted / FILE), runner_commands.kind_of(runner, config)
    _, outs = bound(loaded, config, converted, reference)
    _, out_slots = slots(loaded)
    printed, count = runner_commands.printed_in(job), records.listing_in(reference / "inputs").samples
    runner_commands.check_runtime(kind, printed, config, count)
    order, wanted = [detail["index"] for detail in loaded.get_output_details()], tensors.output_dtypes(reference)
    for at in range(count):
        arrays = runner_commands.read_outputs(runner_commands.output_files(job / "out", at, out_slots), out_slots)
        ordered = [arrays[order.index(port.index)] for port in outs]
        tensors.save_sample(folder, at, list(map(Port.decode, outs, ordered, wanted)))
    return Execution(f"litert ({runner_commands.runner_name(runner)})", runner_commands.times_ms(printed))
