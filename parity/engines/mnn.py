"""MNN: its own converter, its Python package on the host, and its stock ModuleBasic.out on a device.

Nothing under MNN.tools may be imported: in 3.6.1 that installs a logging package and reports home.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from parity import Error
from parity.core import cache, process, tensors
from parity.core.keys import Config
from parity.core.tensors import Array, Inner, Spec
from parity.device import runner_commands as raw_runners
from parity.engines import _binding as binding

PACKAGES = ["MNN==3.6.1"]
SUPPORTS = {"local": ("fp32", "fp16", "int8"), "cpu": ("fp32", "fp16", "int8"), "gpu": ("fp32", "fp16", "int8")}
STOCK_RUNNER = "ModuleBasic.out"
SHOWS = "tensors"
FILE = "model.mnn"
WEIGHTS = {"fp32": [], "fp16": ["--fp16"], "int8": ["--weightQuantBits", "8"]}
BACKENDS = {"cpu": 0, "metal": 1, "opencl": 3, "vulkan": 7}
MODES = {"normal": 0, "high": 1, "low": 2, "bf16": 3}
NO_BACKEND = "Can't Find type="


def convert(config: Config, folder: Path) -> dict[str, Any]:
    import _tools

    from parity.sources import simplify as plain

    frozen = plain.tapped(plain.load(config)[1])
    (folder / "graph.pb").write_bytes(frozen.definition.SerializeToString())
    words = ["mnnconvert", "-f", "TF", "--modelFile", str(folder / "graph.pb"), "--MNNModel", str(folder / FILE)]
    with process.overheard() as said:
        _tools.mnnconvert(words + WEIGHTS[config.wanted_precision])
    (folder / "graph.pb").unlink()
    if "Converted Success" not in said[0] or not (folder / FILE).exists():  # It returns True whatever happened.
        lacking = ", ".join(sorted(set(re.findall(r"(?i)Tensorflow::(\w+)", said[0]))))
        why = f"it has no op for {lacking}" if lacking else process.last_line(said[0])
        raise Error(f"MNN cannot convert this model: {why}; replace that part, or cut it off.")
    return {"precision": config.wanted_precision, "notes": [], "inputs": frozen.feeds, "outputs": frozen.fetches}


def opened(file: Path, ins: list[str], outs: list[str], **options: Any) -> Any:
    import MNN

    try:
        return MNN.nn.load_module_from_file(str(file), ins, outs, **options)
    except Exception:  # It raises the base class.
        raise Error(
            f"MNN cannot load the converted model{' for ' * bool(outs)}{', '.join(outs)}; convert it again."
        ) from None


def adopt(config: Config, folder: Path) -> dict[str, Any]:
    opened(folder / FILE, [], [])
    return {"precision": config.wanted_precision, "notes": []}


def to_array(variable: Any, layout: Any) -> Array:
    import MNN

    if variable.data_format == MNN.expr.NC4HW4:  # Convolutions give this, with an NCHW shape.
        variable = MNN.expr.convert(variable, layout)
    return np.array(variable.read()).reshape(variable.shape)  # A copy: read() does not own its memory.


def to_variable(values: Array, name: str, like: Any, layout: Any) -> Any:
    """MNN reads the bytes as whatever the model's input is, so they have to be that."""
    import MNN

    values = np.ascontiguousarray(tensors.cast(values, dtype_of(like), name)).reshape(values.shape)
    order = layout if like.data_format == MNN.expr.NC4HW4 else like.data_format
    variable = MNN.expr.const(values.reshape(-1), list(values.shape), order, like.dtype)
    variable.name = name
    return variable


def dtype_of(variable: Any) -> np.dtype[Any]:
    kind = str(variable.dtype).rpartition(".")[2]
    return np.dtype({"float": "float32", "int": "int32"}.get(kind, kind))


def layout_of(info: dict[str, Any], config: Config) -> Any:
    """What the model's NC4HW4 tensors stand for. Its inputs show that, or else its coming from TensorFlow."""
    import MNN

    orders = [one.data_format for one in info["inputs"]]
    last = MNN.expr.NHWC in orders or (config.tf_model_file_path and MNN.expr.NCHW not in orders)
    return MNN.expr.NHWC if last else MNN.expr.NCHW


def variables(file: Path, config: Config) -> dict[str, Array]:
    """A file of MNN variables, such as input.mnn, in the model's layout."""
    import MNN

    model = config.converted_model if config.engine == "mnn" else None
    layout = layout_of(opened(model, [], []).get_info(), config) if model else MNN.expr.NHWC
    found = MNN.expr.load_as_list(str(file))
    if not found or any(variable.op_type not in ("Const", "TrainableParam") for variable in found):
        raise Error(f"{file} is not a file of MNN variables; give one that Variable::save wrote.")
    return {variable.name: to_array(variable, layout) for variable in found}


def describe(config: Config) -> tuple[list[Spec], list[str]]:
    info = opened(Path(str(config.converted_model)), [], []).get_info()
    shapes = (tuple(size if size > 0 else None for size in one.shape) or None for one in info["inputs"])
    listed = zip(info["inputNames"], shapes, info["inputs"], strict=True)
    return [Spec(name, shape, dtype_of(one)) for name, shape, one in listed], info["outputNames"]


def bound(config: Config, converted: Path, reference: Path) -> tuple[list[str], list[str]]:
    import MNN

    info, inner = opened(converted / FILE, [], []).get_info(), MNN.expr.load_as_dict(str(converted / FILE))
    ins, outs = binding.names(config, converted, reference, info["inputNames"], info["outputNames"], list(inner))
    if lost := [name for name in ins + outs if name not in inner]:
        raise Error(f"MNN's converter dropped {', '.join(lost)}; choose a neighbouring node.")
    return ins, outs


def choices(config: Config, converted: Path, on_host: bool) -> tuple[int, int]:
    """The back end and the precision mode, as MNN numbers them."""
    precision = cache.read_json(converted / "about.json")["precision"]
    backend = config.backend or ("opencl" if config.runtime == "gpu" else "cpu")
    if config.runtime != "local" and (backend == "cpu") != (config.runtime == "cpu"):
        raise Error(f"BACKEND={backend} is not the device's {config.runtime}; change it or RUNTIME.")
    mode = config.precision_mode or ("low" if precision == "fp16" else "high")
    return BACKENDS["cpu" if on_host and config.runtime != "local" else backend], MODES[mode]


def run(config: Config, converted: Path, reference: Path, folder: Path) -> dict[str, Any]:
    import MNN

    (ins, outs), (backend, mode) = bound(config, converted, reference), choices(config, converted, True)
    with process.overheard() as said:
        manager = MNN.nn.create_runtime_manager(({"backend": backend, "precision": mode, "numThread": config.threads},))
        net = opened(converted / FILE, ins, list(dict.fromkeys(outs)), runtime_manager=manager)
    if NO_BACKEND in said[0]:
        raise Error(f"This MNN has no {config.backend} back end here, and would use the CPU; leave out BACKEND.")
    layout = layout_of(info := net.get_info(), config)

    def forward(values: list[Array]) -> list[Any]:
        fed = [to_variable(*one, layout) for one in zip(values, ins, info["inputs"], strict=True)]
        results = net.forward(fed)
        if len(results) != len(set(outs)):  # An empty list is its only sign of failure.
            raise Error("MNN cannot run the converted model on these inputs; its log names the op. Check INPUT_SHAPE.")
        return [fed, dict(zip(dict.fromkeys(outs), results, strict=True))]

    def compute(values: list[Array]) -> list[Array]:
        _, results = forward(values)
        return [to_array(results[name], layout) for name in outs]

    times = tensors.run_samples(reference, folder, compute, convert=True)
    if (reference / "expected").is_dir():  # The first sample, for MNN's own testModel_expr.out.
        fed, results = forward(next(tensors.samples(reference / "inputs")))
        first = zip(next(tensors.samples(reference / "expected")), outs, strict=True)
        wanted = [MNN.expr.convert(to_variable(e, n, results[n], layout), results[n].data_format) for e, n in first]
        for variable, name in zip(wanted, outs, strict=True):
            variable.fix_as_const()
            variable.name = name
        MNN.expr.save(fed, str(folder / "input.mnn"))
        MNN.expr.save(wanted, str(folder / "output.mnn"))
    return {"times_ms": times, "notes": [], "engine": f"MNN {MNN.version()}"}


def inner(config: Config, converted: Path, reference: Path, values: list[Array]) -> tuple[list[Inner], list[Any]]:
    """Any tensor that survived conversion can be asked for when loading, which leaves the fusions as they are."""
    import MNN

    ins, outs = bound(config, converted, reference)
    every = MNN.expr.load_as_dict(str(converted / FILE))
    names = [name for name, one in every.items() if one.op_type not in ("Const", "Input", "TrainableParam")]
    backend, mode = choices(config, converted, True)
    manager = MNN.nn.create_runtime_manager(({"backend": backend, "precision": mode, "numThread": config.threads},))
    net = opened(converted / FILE, ins, names, runtime_manager=manager)
    layout = layout_of(info := net.get_info(), config)
    results = net.forward([to_variable(*one, layout) for one in zip(values, ins, info["inputs"], strict=True)])
    if len(results) != len(names):
        raise Error("MNN cannot show this model's tensors.")
    shown = {name: to_array(result, layout) for name, result in zip(names, results, strict=True)}
    return [Inner(*entry) for entry in shown.items()], [(shown[name],) for name in outs]


def stage(config: Config, converted: Path, reference: Path, files: Path, runner: Path) -> tuple[str, list[str]]:
    (ins, outs), (backend, mode) = bound(config, converted, reference), choices(config, converted, False)
    if unsafe := [name for name in ins if ".." in name.split("/") or not re.fullmatch(r"\w[\w./:-]*", name)]:
        raise Error(f"ModuleBasic.out makes a file name of the input {unsafe[0]}; rename it in the model.")
    for at, values in enumerate(tensors.samples(reference / "inputs")):
        for name, value in zip(ins, values, strict=True):
            raw_runners.write_text(files / f"in/{at}/{name}.txt", value, through_float=True)
        listed = [{"name": name, "shape": value.shape} for name, value in zip(ins, values, strict=True)]
        (files / f"in/{at}/input.json").write_text(json.dumps({"inputs": listed, "outputs": outs}))
    # On a GPU the place of the thread count holds the tuning level: 4 is wide and 1 none. It runs each input twice.
    threads = "$((TUNING ? 4 : 1))" if config.runtime == "gpu" else config.threads
    command = (
        f"rm -rf output; mkdir output; ./runner {FILE} in/$i 0 {backend} 1 {threads} {mode} cache/kernels.bin || exit\n"
    )
    command += "".join(
        f"[ ! -f output/1_{k}.txt ] || mv output/1_{k}.txt out/${{i}}_{k}.txt\n" for k in range(len(outs))
    )
    return raw_runners.each_sample(command), []


def collect(config: Config, converted: Path, reference: Path, job: Path, runner: Path, folder: Path) -> dict[str, Any]:
    printed = (job / "printed").read_text(errors="replace")
    if complaint := re.search(r"TESTERROR.*|Error in forward|Error: can't load module|Invalid json", printed):
        raise Error(f"ModuleBasic.out exited 0 but said `{complaint[0][:200]}`; check that it is MNN 3.x.")
    kernels = job / "out/cache/kernels.bin"
    if config.runtime == "gpu" and (NO_BACKEND in printed or not (kernels.exists() and kernels.stat().st_size)):
        raise Error(
            "MNN fell back to the CPU, or compiled no GPU kernel; check its build and BACKEND, or set RUNTIME=cpu."
        )
    raw_runners.collect_text(job / "out", reference, folder)
    return {
        "times_ms": [float(ms) for ms in re.findall(r"Avg= ([\d.]+) ms", printed)],
        "engine": f"mnn ({runner.name})",
    }
