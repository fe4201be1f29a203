"""MACE: the converter in the user's MACE_HOME under TensorFlow 1, and the user's mace_run here or on a device."""

from __future__ import annotations

import json
import re
import shlex
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from parity import Error
from parity.core import cache, process, tensors
from parity.core.keys import Config
from parity.core.tensors import Spec
from parity.data import samples as inputs
from parity.device import runner_commands as raw_runners

SUPPORTS = {"local": ("fp32", "fp16"), "cpu": ("fp32", "fp16"), "gpu": ("fp32", "fp16"), "dsp": ("int8",)}
STOCK_RUNNER = "mace_run"
CONVERTER_PYTHON = "one with TensorFlow 1.15, protobuf 3.20, PyYAML 5.3, jinja2, sh, six and filelock"
CONVERSION_KEYS = ("RUNTIME", "DSP_MODE", "LIMIT_OPENCL_KERNEL_TIME")
FILE = "model.pb"
COMPANION = ".data"
HOST_BUILDS = ("build/cmake-build/host/install/bin/mace_run", "bazel-bin/mace/tools/mace_run_static")
# Importing MACE's py_proto package starts bazel or CMake, which download things. So only its generated files are used.
LAUNCHER = """import runpy, sys, types
sys.argv = sys.argv[1:]
sys.path[0] = sys.argv[0].rpartition("/")[0]
sys.modules["py_proto"] = types.ModuleType("py_proto")
sys.modules["py_proto"].__path__ = [sys.path[0] + "/py_proto"]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def ranges(source: Any, frozen: Any, config: Config) -> dict[str, tuple[float, float]]:
    """Of every activation in TensorFlow, for quantising."""
    import tensorflow as tf

    from parity.sources import graph

    loaded = graph.imported(frozen.definition)
    every = [t for op in loaded.get_operations() if op.type != "Const" for t in op.outputs[:1] if t.dtype.is_floating]
    found = {tensor.op.name: (0.0, 0.0) for tensor in every}
    with tf.compat.v1.Session(graph=loaded) as session:
        for values in inputs.calibration(source.inputs, config):
            results = session.run(every, dict(zip(map(graph.full, frozen.feeds), values, strict=True)))
            for (name, (low, high)), result in zip(list(found.items()), results, strict=True):
                found[name] = min(low, float(result.min())), max(high, float(result.max()))
    return found


def description(ends: dict[str, Any], config: Config, scratch: Path) -> dict[str, Any]:
    tensors_part: dict[str, list[str]] = {}
    for side in "input", "output":
        listed = ends[f"{side}s"]
        for one in listed:
            if one["dtype"] not in ("float32", "int32", "int64") or one["shape"] is None or None in one["shape"]:
                raise Error(f"MACE takes float32 and int32 of fixed shape, which {one['name']} is not; cut it off.")
        tensors_part |= {
            f"{side}_tensors": [one["name"] for one in listed],
            f"{side}_shapes": [",".join(map(str, one["shape"] or [1])) for one in listed],
            f"{side}_data_types": [one["dtype"].replace("64", "32") for one in listed],
            f"{side}_data_formats": ["NHWC" if len(one["shape"]) == 4 else "NONE" for one in listed],
        }
    return {
        "platform": "tensorflow",
        "model_file_path": "graph.pb",
        "model_sha256_checksum": cache.sha256(scratch / "graph.pb"),
        "runtime": config.runtime.replace("local", "cpu"),
        "data_type": "fp16_fp32" if config.wanted_precision == "fp16" else "fp32_fp32",  # Left out, it means fp16.
        "limit_opencl_kernel_time": config.limit_opencl_kernel_time,
        "nnlib_graph_mode": config.dsp_mode,
        "subgraphs": [tensors_part],
    }


def convert(config: Config, folder: Path) -> dict[str, Any]:
    from parity.sources import simplify as plain

    tools = Path(str(config.mace_home), "tools/python")
    if not (tools / "py_proto/mace_pb2.py").exists():
        raise Error(f"{tools} lacks py_proto/mace_pb2.py; set MACE_HOME to a checkout in which MACE has been built.")
    source, frozen = plain.load(config)
    frozen = plain.in_order(plain.tapped(frozen))
    ends = plain.ends(frozen)
    plain.refuse_explicit_padding(frozen, "MACE")
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        (scratch / "graph.pb").write_bytes(frozen.definition.SerializeToString())
        model = description(ends, config, scratch)
        if config.wanted_precision == "int8":
            found = ranges(source, frozen, config)
            lines = (f"{node}{port}@@{low},{high}\n" for node, (low, high) in found.items() for port in ("", ":0"))
            (scratch / "ranges").write_text("".join(lines))
            model |= {"quantize": 1, "quantize_range_file": "ranges"}
            model["subgraphs"][0]["input_ranges"] = ["{},{}".format(*found.get(feed, (0, 1))) for feed in frozen.feeds]
        (folder / "mace.yml").write_text(json.dumps({"models": {"model": model}}, indent=1))  # JSON is YAML.
        command = [str(config.engine_python), "-c", LAUNCHER, str(tools / "convert.py")]
        status, said = process.tell([*command, "--config", str(folder / "mace.yml"), "--output", "out"], scratch)
        if status or not (scratch / "out/model/model/model.data").exists():
            lacking = re.search(r"op type (\w+) yet|Op type not registered '(\w+)'|not in Op<name=(\w+)", said)
            why = f"it cannot take {next(filter(None, lacking.groups()))}" if lacking else process.last_line(said)
            raise Error(f"MACE cannot convert this model: {why}; replace that part, and check ENGINE_PYTHON.")
        for file in FILE, "model.data":
            (scratch / "out/model/model" / file).rename(folder / file)
    return {"precision": config.wanted_precision, "notes": [], "inputs": frozen.feeds, "outputs": frozen.fetches}


def adopt(config: Config, folder: Path) -> dict[str, Any]:
    if not (folder / "model.data").exists():
        raise Error(f"MACE's weights belong beside {config.converted_model}, ending in .data; put them there.")
    return {"precision": config.wanted_precision, "notes": []}


def describe(config: Config) -> tuple[list[Spec], list[str]]:
    raise Error("mace_run has to be told its tensors' names and shapes; set TF_MODEL_FILE_PATH too.")


def slots(config: Config, converted: Path, reference: Path) -> list[list[raw_runners.Slot]]:
    """mace_run trusts the shapes that it is told and pads its files to them, so it is told TensorFlow's."""
    about, aliases = cache.read_json(converted / "about.json"), tensors.listing(reference / "inputs")["aliases"]
    sides = []
    for side, told, plain in zip(
        ("inputs", "outputs"),
        (config.converted_inputs, config.converted_outputs),
        raw_runners.plain_slots(reference),
        strict=True,
    ):
        names = about.get(side) or told or [(aliases.get(slot.name) or [slot.name])[0] for slot in plain]
        if len(names) != len(plain):
            raise Error(f"CONVERTED_{side.upper()} has {len(names)} names, not {len(plain)}; give one each.")
        kinds = (np.dtype("float32" if slot.dtype.kind == "f" else "int32") for slot in plain)
        keys = (re.sub(r"[^A-Za-z0-9]", "_", name) for name in names)
        sides.append(
            [
                raw_runners.Slot(*entry[:2], entry[2].shape, entry[3])
                for entry in zip(names, keys, plain, kinds, strict=True)
            ]
        )
        if len({slot.key for slot in sides[-1]}) < len(names):
            raise Error(f"mace_run would give two of {', '.join(names)} one file name; rename one.")
    return sides


def stage(config: Config, converted: Path, reference: Path, files: Path, runner: Path) -> tuple[str, list[str]]:
    ins, outs = slots(config, converted, reference)
    for part in "in", "first":
        (files / part).mkdir()
    for at, values in enumerate(tensors.samples(reference / "inputs")):
        for slot, value in zip(ins, values, strict=True):
            data = tensors.cast(value, slot.dtype, slot.name).tobytes()
            for name in [f"in/{slot.key}.{at}", *[f"first/{slot.key}.0", f"input_{slot.key}"] * (at == 0)]:
                (files / name).write_bytes(data)  # It reads --input_file even when it has --input_dir.
    words = ["--model_name=model", f"--model_file={FILE}", "--model_data_file=model.data", "--input_file=input"]
    words += ["--output_dir=out", f"--num_threads={config.threads}", "--cpu_affinity_policy=0"]
    # It finds samples by the first input's name, which must not be the start of another's.
    for side, listed in ("input", sorted(ins, key=lambda slot: -len(slot.key))), ("output", outs):
        words += [f"--{side}_node=" + ",".join(slot.name for slot in listed)]
        words += [f"--{side}_shape=" + ":".join(slot.sizes for slot in listed)]
        words += [f"--{side}_data_type=" + ",".join(slot.dtype.name for slot in listed)]
        words += [f"--{side}_data_format=" + ",".join("NHWC" if len(slot.shape) == 4 else "NONE" for slot in listed)]
    if config.runtime == "gpu":
        words += [
            "--opencl_cache_full_path=cache/mace_cl_compiled_program.bin",
            "--opencl_parameter_file=cache/tuned.bin",
        ]
    script = f"""export MACE_TUNING=$TUNING MACE_LIMIT_OPENCL_KERNEL_TIME=$LIMIT_OPENCL_KERNEL_TIME
export MACE_CPP_MIN_VLOG_LEVEL=0 MACE_RUN_PARAMETER_PATH=cache/tuned.bin MACE_KERNEL_PATH=cache
export MACE_INTERNAL_STORAGE_PATH=cache
if [ "$SAMPLES" = 1 ]; then samples=first; else samples=in; fi
# An abort loses buffered lines, and an error is retried for ever: head ends that.
by_line=$(command -v stdbuf >/dev/null && echo stdbuf -oL)
{{ $by_line ./runner --input_dir=$samples {shlex.join(words)}; echo $? >status; }} 2>&1 |
  head -n $((2000 + SAMPLES * {len(outs)} * 2))
exit "$(cat status)"
"""
    return script, []


def collect(config: Config, converted: Path, reference: Path, job: Path, runner: Path, folder: Path) -> dict[str, Any]:
    printed, (_, outs) = (job / "printed").read_text(errors="replace"), slots(config, converted, reference)
    asked = config.runtime.replace("local", "cpu").upper()
    fallen = re.findall(r"Op \S+\((\w+)\) fall back to CPU", printed)
    if f"runtimes: [{asked}]" not in printed or fallen:
        which = (
            f"ran {', '.join(sorted(set(fallen)))} on the CPU" if fallen else f"did not say that it ran on the {asked}"
        )
        raise Error(f"mace_run {which}; check its build and the model's ops, or change RUNTIME.")
    wanted = tensors.output_dtypes(reference)
    for at in range(tensors.listing(reference / "inputs")["samples"]):
        arrays = raw_runners.read_outputs([job / f"out/{slot.key}.{at}" for slot in outs], outs)
        tensors.save_sample(folder, at, list(map(tensors.as_wanted, arrays, wanted)))
    version = re.search(r"mace version: (\S+)", printed)
    return {"times_ms": [], "engine": f"mace {version[1] if version else runner.name}"}


def run(config: Config, converted: Path, reference: Path, folder: Path) -> dict[str, Any]:
    given = [config.runner] * (config.runtime == "local") + [
        Path(str(config.mace_home), place) for place in HOST_BUILDS
    ]
    runner = next((file for file in given if file and file.is_file()), None)
    if runner is None or config.runtime in ("gpu", "dsp"):
        raise Error(f"There is no mace_run for this model here; set RUNNER, or build MACE_HOME/{HOST_BUILDS[0]}.")
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        job = Path(name)
        for link, file in {"runner": runner, FILE: converted / FILE, "model.data": converted / "model.data"}.items():
            (job / link).symlink_to(file.resolve())
        script = "TUNING=0 SAMPLES={samples}; mkdir out cache\n".format(**tensors.listing(reference / "inputs"))
        status, said = process.tell(["sh", "-c", script + stage(config, converted, reference, job, runner)[0]], job)
        if status:
            raise Error(f"mace_run {process.ending(status)}: {process.last_line(said)}; check the model and its names.")
        (job / "printed").write_text(said, errors="replace")
        return collect(config, converted, reference, job, runner, folder) | {"notes": []}
