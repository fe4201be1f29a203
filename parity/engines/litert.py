"""LiteRT (TensorFlow Lite): converts with TensorFlow's converter, and runs on LiteRT's interpreter."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from parity.core import records, tensors
from parity.core.errors import Error, gist
from parity.core.keys import Config
from parity.core.records import Execution
from parity.core.tensors import Array
from parity.device import runner_commands
from parity.engines._litert_convert import adopt as adopt
from parity.engines._litert_convert import convert as convert
from parity.engines._litert_convert import describe as describe
from parity.engines._litert_inner import inner as inner
from parity.engines._litert_ports import Port, bound, clipping_notes, feed, interpreter, opened, slots

PACKAGES = ["ai-edge-litert==2.4.1"]
SUPPORTS = {
    "local": ("fp32", "fp16", "int8", "dynamic", "int16"),
    "cpu": ("fp32", "fp16", "int8", "dynamic", "int16"),
    "gpu": ("fp32", "fp16", "int8", "dynamic"),
    "dsp": ("int8",),
}
STOCK_RUNNER = "benchmark_model"
OWN_RUNNER = {
    "source": "runner/runner.c",
    "libraries": {"cpu": ["libLiteRt.so"], "gpu": ["libLiteRt.so", "libLiteRtWebGpuAccelerator.so"]},
}
SHOWS = "tensors"
FILE = "model.tflite"


def run(config: Config, converted: Path, reference: Path, folder: Path) -> Execution:
    loaded = opened(config, converted, reference)
    ins, outs = bound(loaded, config, converted, reference)
    wanted = tensors.output_dtypes(reference)

    def compute(values: list[Array]) -> list[Array]:
        feed(loaded, ins, values)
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
