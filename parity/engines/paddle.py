"""Paddle-Lite: x2paddle and the optimiser in an environment of their own, and the stock benchmark_bin on a device."""

from __future__ import annotations

import os
import platform
import re
import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from parity import Error, engines
from parity.core import cache, process, tensors
from parity.core.keys import Config
from parity.core.tensors import Array, Spec
from parity.data import samples as inputs
from parity.device import runner_commands as raw_runners
from parity.engines import _binding as binding

# With NumPy 2 Paddle-Lite is silently fed zeros, and its optimiser aborts on what PaddlePaddle 3 exports.
PACKAGES = [
    "numpy==1.26.4",
    "paddlelite==2.13rc0",
    "x2paddle==1.6.0",
    "paddlepaddle==2.6.2",
    "tensorflow-cpu==2.22.0",
    "setuptools<80",
]
OWN_PYTHON = "3.10"
SUPPORTS = {"local": ("fp32",), "cpu": ("fp32",), "gpu": ("fp32", "fp16")}
STOCK_RUNNER = "benchmark_bin"
CONVERSION_KEYS = ("RUNTIME", "ANDROID_ABI")
FILE = "model.nb"
TARGETS = {2: "x86", 4: "arm", 5: "opencl"}
DTYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
}


@dataclass(frozen=True)
class Program:
    inputs: list[Spec]
    outputs: list[str]
    targets: dict[str, set[str]]  # the ops that were given to each kind of processor


def read_program(file: Path) -> Program:
    """Paddle-Lite tells neither its inputs' dtypes nor what it was optimised for, so they are read from the file."""
    data = file.read_bytes()[26:]  # after two versions and a size: a FlatBuffer

    def number(kind: str, at: int) -> int:
        return int(struct.unpack_from("<" + kind, data, at)[0])

    def field(table: int, index: int) -> int:
        layout = table - number("i", table)
        offset = number("H", layout + 4 + 2 * index) if 4 + 2 * index < number("H", layout) else 0
        return offset and table + offset

    def child(table: int, index: int) -> int:
        return (at := table and field(table, index)) and at + number("I", at)

    def items(table: int, index: int) -> list[int]:
        start = child(table, index)
        return [at + number("I", at) for at in range(start + 4, start + 4 + 4 * number("I", start), 4)] if start else []

    def text(at: int) -> str:
        return data[at + 4 : at + 4 + number("I", at)].decode()

    def spec(name: str) -> Spec:
        tensor = child(child(child(declared[name], 1), 2), 0)
        sizes = child(tensor, 1)
        shape = [number("q", sizes + 4 + 8 * axis) for axis in range(number("I", sizes))] if sizes else []
        dtype = DTYPES[number("i", field(tensor, 0)) if field(tensor, 0) else 0] if tensor else "float32"
        return Spec(name, tuple(size if size > 0 else None for size in shape) or None, np.dtype(dtype))

    try:
        block = items(number("I", 0), 0)[0]
        declared = {text(child(variable, 0)): variable for variable in items(block, 2)}
        ends: dict[str, dict[int, str]] = {"feed": {}, "fetch": {}}
        targets: dict[str, set[str]] = {}
        for op in items(block, 3):
            kind, attributes = text(child(op, 0)), {text(child(one, 0)): one for one in items(op, 3)}
            if kind in ends:
                column = field(attributes["col"], 2)
                ends[kind][column and number("i", column)] = text(items(items(op, 2 if kind == "feed" else 1)[0], 1)[0])
            elif target := TARGETS.get(int(text(child(attributes["__@kernel_type_attr@__"], 4)).split("/")[2])):
                targets.setdefault(target, set()).add(kind)
        ins, outs = ([name for _, name in sorted(ends[kind].items())] for kind in ("feed", "fetch"))
        return Program([spec(name) for name in ins], outs, targets)
    except (struct.error, IndexError, KeyError, ValueError):
        raise Error("The converted model is not a whole .nb of Paddle-Lite 2.7 or later; optimise it again.") from None


def host_target() -> str:
    return "x86" if platform.machine().startswith(("x86", "i686")) else "arm"


def export(scratch: str, places: str) -> None:
    """In Paddle's environment: graph.pb to model.nb."""
    os.environ["HOME"] = scratch  # PaddlePaddle leaves generated code in ~/.cache.
    import paddle
    from paddlelite.lite import Opt
    from x2paddle.convert import tf2paddle

    tf2paddle(f"{scratch}/graph.pb", f"{scratch}/paddle", disable_feedback=True)  # or it reports home
    file = Path(scratch, "paddle/inference_model/model.pdmodel")
    program = paddle.base.core.ProgramDesc(file.read_bytes())
    for op in map(program.block(0).op, range(program.block(0).op_size())):
        if op.type() == "relu6":
            op._set_attr("threshold", 6.0)  # PaddlePaddle 2.6 no longer writes it, and Paddle-Lite 2.13 requires it.
    file.write_bytes(program.serialize_to_string())
    file.with_suffix(".pdiparams").touch()
    optimiser = Opt()
    optimiser.set_model_file(str(file))
    optimiser.set_param_file(str(file.with_suffix(".pdiparams")))
    optimiser.set_valid_places(places)
    optimiser.set_model_type("naive_buffer")
    optimiser.set_optimize_out(f"{scratch}/model")
    optimiser.run()


def convert(config: Config, folder: Path) -> dict[str, Any]:
    from parity.sources import graph
    from parity.sources import simplify as plain

    frozen = plain.tapped(plain.load(config)[1])
    plain.refuse_explicit_padding(frozen, "x2paddle")
    # x2paddle makes Python identifiers of names, and sorts the inputs by them.
    renamed = {node.name: f"n{at}" for at, node in enumerate(frozen.definition.node)}
    renamed |= {
        name: f"{side}{at:03}"
        for side, names in (("x", frozen.feeds), ("y", frozen.fetches))
        for at, name in enumerate(names)
    }
    for node in frozen.definition.node:
        if node.op == "Placeholder" and not node.attr["shape"].shape.dim:
            node.attr["shape"].shape.dim.add(
                size=1
            )  # It takes a scalar for an unknown shape, and would prompt for one.
        node.name = renamed[node.name]
        node.input[:] = [t.replace(graph.node_of(t), renamed[graph.node_of(t)], 1) for t in node.input]
    cpu = host_target() if config.runtime == "local" else "x86" if "x86" in (config.android_abi or "") else "arm"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, "graph.pb").write_bytes(frozen.definition.SerializeToString())
        places = f"opencl,{cpu}" if config.runtime == "gpu" else cpu
        command = process.parity("engines.paddle", "export", scratch, places, python=engines.python(config))
        status, said = process.tell(command, Path(scratch))
        if status or not Path(scratch, FILE).exists():
            lacking = re.findall(r"(?m)^=+ (\w+) =+$|unsupported ops?[^:']*[:'] *'?([\w, ]+)", said)
            why = "it has no op for " + ", ".join(a or b for a, b in lacking) if lacking else process.last_line(said)
            why += "".join(f" (in {op})" for op in re.findall(r'tf_op_mapper.py", line \d+, in ([A-Z]\w+)', said))
            raise Error(f"Paddle-Lite cannot convert this model: {why}; replace that part, or cut it off.")
        Path(scratch, FILE).rename(folder / FILE)
        returned = re.findall(
            r"y\d{3}", re.findall(r"return .*", Path(scratch, "paddle/x2paddle_code.py").read_text())[0]
        )
    program, wanted = read_program(folder / FILE), [renamed[name] for name in frozen.fetches]
    if sorted(returned) != sorted(wanted) or len(program.outputs) != len(wanted):
        raise Error("x2paddle dropped or added an output; judge the outputs one at a time with TF_OUTPUT_NODE.")
    outs = [program.outputs[returned.index(name)] for name in wanted]
    return adopt(config, folder) | {"inputs": [renamed[name] for name in frozen.feeds], "outputs": outs}


def adopt(config: Config, folder: Path) -> dict[str, Any]:
    targets = read_program(folder / FILE).targets
    if config.runtime == "gpu" and (set(targets) != {"opencl"}):
        left = ", ".join(sorted(op for target, ops in targets.items() if target != "opencl" for op in ops))
        raise Error(f"Paddle-Lite would run {left or 'the model'} on the CPU; replace those ops, or set RUNTIME=cpu.")
    return {"precision": config.wanted_precision, "notes": []}


def describe(config: Config) -> tuple[list[Spec], list[str]]:
    program = read_program(Path(str(config.converted_model)))
    return program.inputs, program.outputs


def bound(config: Config, converted: Path, reference: Path, cpu: str) -> tuple[Program, list[int], list[int]]:
    """Also which of the reference's inputs each of the model's is, and the reverse for the outputs."""
    program = read_program(converted / FILE)
    if foreign := set(program.targets) - {cpu, "opencl" * (config.runtime == "gpu")}:
        raise Error(
            f"The model is optimised for {', '.join(foreign)}, and would give wrong numbers on {cpu}; run it there."
        )
    names = [spec.name for spec in program.inputs]
    ins, outs = binding.names(config, converted, reference, names, program.outputs)
    for spec in program.inputs:
        shape = tensors.listing(reference / "inputs")["tensors"][ins.index(spec.name)]["shape"]
        if spec.shape and shape and not inputs.fits(spec.shape[1:], shape[1:]):
            raise Error(f"The converted model takes {inputs.show(spec.shape)} for {spec.name}; check INPUT_SHAPE.")
    return program, [ins.index(name) for name in names], [program.outputs.index(name) for name in outs]


def fed(program: Program, order: list[int], values: list[Array]) -> list[Array]:
    """x2paddle turns an int32 input into float32, and the engine only warns of a wrong dtype."""
    arrays = (tensors.cast(values[at], spec.dtype, spec.name) for spec, at in zip(program.inputs, order, strict=True))
    return [np.ascontiguousarray(array) for array in arrays]


def run(config: Config, converted: Path, reference: Path, folder: Path) -> dict[str, Any]:
    from paddlelite import lite

    if not np.__version__.startswith("1."):
        raise Error(f"With NumPy {np.__version__} Paddle-Lite is silently fed zeros; install numpy==1.26.4 for it.")
    if config.runtime == "gpu":
        raise Error("A model optimised for OpenCL does not run on the host; convert it for RUNTIME=local.")
    program, ins, outs = bound(config, converted, reference, host_target())
    options = lite.MobileConfig()
    options.set_model_from_file(str(converted / FILE))
    predictor = lite.create_paddle_predictor(options)

    def compute(values: list[Array]) -> list[Array]:
        for at, array in enumerate(fed(program, ins, values)):
            predictor.get_input(at).from_numpy(array)
        predictor.run()
        return [np.array(predictor.get_output(at).numpy()) for at in outs]

    notes = ["Paddle-Lite's x86 package takes no thread count"] * (config.threads > 1)
    times = tensors.run_samples(reference, folder, compute, convert=True)
    return {"times_ms": times, "notes": notes, "engine": f"paddlelite {cache.versions().get('paddlelite')}"}


def device_cpu(job: Path) -> str:
    return "x86" if "x86" in cache.read_json(job / "facts.json")["device"]["abi"] else "arm"


def stage(config: Config, converted: Path, reference: Path, files: Path, runner: Path) -> tuple[str, list[str]]:
    cpu = device_cpu(files.parent)
    program, ins, outs = bound(config, converted, reference, cpu)
    kinds = {spec.dtype.name for spec in program.inputs} - {"float32", "int32", "int64"}
    if kinds := kinds | set(tensors.output_dtypes(reference)) - {"float32"}:
        raise Error(f"benchmark_bin cannot take or give {', '.join(kinds)} there; cut it off, or use RUNNER_COMMAND.")
    for at, values in enumerate(tensors.samples(reference / "inputs")):
        for place, array in enumerate(arrays := fed(program, ins, values)):
            raw_runners.write_text(files / f"in/{at}_{place}.txt", array)
    written = [f"out/${{i}}_{outs.index(at)}.txt" if at in outs else "unused" for at in range(len(program.outputs))]
    flags = f"--optimized_model_file={FILE} --input_shape={':'.join(','.join(map(str, a.shape)) for a in arrays)}"
    flags += f" --input_data_type={':'.join(spec.dtype.name for spec in program.inputs)}"
    flags += f" --output_data_path={':'.join(written)}"
    flags += f" --input_data_path={':'.join(f'in/${{i}}_{place}.txt' for place in range(len(arrays)))}"
    flags += (
        f" --warmup=1 --repeats=1 --threads={config.threads} --backend={'opencl,' * (config.runtime == 'gpu')}{cpu}"
    )
    if config.runtime == "gpu":
        flags += f" --gpu_precision={config.wanted_precision} --opencl_cache_dir=cache"
        flags += " --opencl_kernel_cache_file=kernels.bin"
        flags += (
            f" --opencl_tuned_file=tuned.bin --opencl_tune_mode={'none' if config.tuning_or_not == '0' else 'normal'}"
        )
    return raw_runners.each_sample(f"./runner {flags}"), []


def collect(config: Config, converted: Path, reference: Path, job: Path, runner: Path, folder: Path) -> dict[str, Any]:
    printed = (job / "printed").read_text(errors="replace")
    if complaint := re.search(r"Open input image .* error|Fail to write output.*", printed):
        raise Error(f"benchmark_bin exited 0 but said `{complaint[0][:200]}`; check its version.")
    if config.runtime == "gpu" and not (job / "out/cache/kernels.bin").exists():
        raise Error("benchmark_bin compiled no OpenCL kernel, so it fell back to the CPU; use a build with OpenCL.")
    raw_runners.collect_text(job / "out", reference, folder)
    times = [float(ms) for ms in re.findall(r"avg += ([\d.]+)", printed)]
    return {"times_ms": times, "engine": f"paddle ({runner.name})"}
