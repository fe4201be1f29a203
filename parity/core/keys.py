"""The one table of config keys: each key's type, default and help."""

from __future__ import annotations

import glob
import math
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from parity import PACKAGE, Error

MAX_ELEMENTS = 2**29
MAX_SAMPLES = 100_000
PRECISIONS = ("fp32", "fp16", "int8")
ABIS = ("arm64-v8a", "armeabi-v7a", "x86_64", "x86")
RULES = ("auto", "abs", "max", "cosine")
ENGINES = sorted(file.stem for file in (PACKAGE / "engines").glob("[a-z]*.py"))

# A parser gets the value and the folders that a relative path may start from.
Parser = Callable[[str, "list[str]"], Any]


def text(value: str, _: list[str]) -> str:
    return value


def path(value: str, bases: list[str]) -> Path:
    places = [Path(base, os.path.expanduser(value)) for base in bases]
    return next((place for place in places if os.path.lexists(place)), places[0])


def new_path(value: str, bases: list[str]) -> Path:
    return path(value, bases[:1])


def program(value: str, bases: list[str]) -> str:
    return str(path(value, bases)) if "/" in value else value


def names(value: str, _: list[str]) -> list[str]:
    found = [name.strip().removesuffix(":0") for name in value.split(",")]
    if "" in found or len(set(found)) < len(found):
        raise ValueError("names separated by commas, each once")
    return found


def choice(*allowed: str) -> Parser:
    def parse(value: str, _: list[str]) -> str:
        if value.lower() not in allowed:
            raise ValueError("one of " + ", ".join(allowed))
        return value.lower()

    return parse


def whole(low: int, high: int) -> Parser:
    def parse(value: str, _: list[str]) -> int:
        if not (re.fullmatch(r"[0-9]{1,20}", value) and low <= int(value) <= high):
            raise ValueError(f"a whole number from {low} to {high}")
        return int(value)

    return parse


def numbers(value: str, _: list[str]) -> list[float]:
    try:
        found = [float(part) for part in value.strip("[]() ").split(",")]
    except ValueError:
        found = [math.nan]
    if not all(map(math.isfinite, found)):
        raise ValueError("finite numbers separated by commas")
    return found


def amount(value: str, bases: list[str]) -> float:
    if not re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value):
        raise ValueError("a number from 0 up with a decimal point, such as 0.01; colons separate several")
    return numbers(value, bases)[0]


def interval(value: str, bases: list[str]) -> tuple[float, float]:
    found = numbers(value, bases)
    if len(found) != 2 or found[0] > found[1]:
        raise ValueError("LOW,HIGH with the lower first, such as 0,255")
    return found[0], found[1]


def shape(value: str, _: list[str]) -> tuple[int | None, ...]:
    parts = [part.strip() for part in value.strip("[](), ").split(",") if value.strip("[](), ")]
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,30}|-1|\?|None", part) for part in parts):
        raise ValueError("sizes from 1 up separated by commas, such as 1,224,224,3")
    sizes = tuple(int(part) if part.isdigit() else None for part in parts)
    if len(sizes) > 16 or math.prod(size or 1 for size in sizes) > MAX_ELEMENTS:
        raise ValueError(f"a shape within the limit of 16 axes and {MAX_ELEMENTS:,} elements")
    return sizes


def words(value: str, _: list[str]) -> list[str]:
    try:
        return shlex.split(value)
    except ValueError:
        raise ValueError("words as for a shell, with every quote closed") from None


def digest(value: str, _: list[str]) -> str:
    if not re.fullmatch("[0-9a-f]{64}", value.lower()):
        raise ValueError("64 hexadecimal digits")
    return value.lower()


def device_path(value: str, _: list[str]) -> str:
    if not re.fullmatch("(/[^/\n]+){2,}/?", value):
        raise ValueError("an absolute path at least two folders deep")
    return value.rstrip("/")


def each(parse: Parser) -> Parser:
    """One value per tensor, separated by colons. An empty one is None."""
    return lambda value, bases: [parse(part.strip(), bases) if part.strip() else None for part in value.split(":")]


@dataclass(frozen=True)
class Source:
    """One input's entry in INPUT_DATA: literal values or files, for the input named or the one at this position."""

    name: str
    literal: str
    files: list[Path]


def source(value: str, bases: list[str]) -> Source:
    name = ""
    if "=" in value and not any(glob.glob(os.path.join(glob.escape(base), value)) for base in bases):
        name, value = (part.strip() for part in value.split("=", 1))
    if re.fullmatch(r"(?i)(([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|true|false)\s*(,\s*|$))+", value):
        return Source(name, value, [])
    place = path(value, bases)
    found = [place] if place.is_file() else sorted(place.iterdir()) if place.is_dir() else []
    for base in bases:
        found = found or sorted(map(Path, glob.glob(os.path.join(glob.escape(base), os.path.expanduser(value)))))
    found = [file for file in found if file == place or is_sample(file)]
    if not found:
        raise ValueError(f"numbers, or a file, folder or pattern that holds samples; nothing is at {place}")
    return Source(name, "", found)


def is_sample(file: Path) -> bool:
    """False for what file managers leave in a folder of samples."""
    return file.is_file() and file.name[0] != "." and file.name.lower() not in ("thumbs.db", "desktop.ini")


def key(parse: Parser, default: str, help: str) -> Any:
    return field(metadata={"parse": parse, "default": default, "help": help})


@dataclass(frozen=True)
class Config:
    """A key that is not set and has no default is None."""

    tf_model_file_path: Path | None = key(path, "", "Frozen GraphDef, SavedModel folder, .keras, .h5 or .hdf5")
    tf_input_node: list[str] | None = key(names, "", "Inputs, when the model leaves doubt or to cut it")
    tf_output_node: list[str] | None = key(names, "", "Outputs, when the model leaves doubt or to cut it")
    signature: str | None = key(text, "", "Which signature of a SavedModel")
    input_shape: list[Any] | None = key(each(shape), "", "Per input; an unknown batch is 1")
    output_shape: list[Any] | None = key(each(shape), "", "Per output; checked when given")
    model_tag: str | None = key(text, "", "The model's name in reports")

    engine: str = key(choice(*ENGINES), "litert", "The engine to judge")
    runtime: str = key(choice("local", "cpu", "gpu", "dsp"), "local", "This machine, or a device's cpu, gpu or dsp")
    precision: str | None = key(choice(*PRECISIONS), "", "fp32, fp16 or int8; fp16 on gpu, int8 on dsp, else fp32")
    converted_model: Path | None = key(path, "", "Judge this file instead of converting")
    converted_inputs: list[str] | None = key(names, "", "Its inputs' names, in the order of TensorFlow's")
    converted_outputs: list[str] | None = key(names, "", "Its outputs' names, in the order of TensorFlow's")
    engine_python: str | None = key(program, "", "The interpreter that runs the engine")
    backend: str | None = key(choice("cpu", "opencl", "vulkan", "metal"), "", "MNN's; opencl on gpu, else cpu")
    precision_mode: str | None = key(choice("normal", "high", "low", "bf16"), "", "MNN's; low for fp16, else high")
    mace_home: Path | None = key(path, "", "A checkout of MACE in which it has been built")
    mpspdz_home: Path | None = key(path, "", "An MP-SPDZ installation")
    mpc_f: int = key(whole(4, 64), "16", "Fractional bits of MP-SPDZ's fixed point")
    mpc_k: int = key(whole(12, 128), "31", "All its bits")
    mpc_ring: int = key(whole(32, 512), "64", "Bits of the ring, at least twice MPC_K")
    mpc_protocol: str = key(choice("emulator", "replicated-ring"), "emulator", "The latter listens on all interfaces")
    threads: int = key(whole(1, 256), "1", "Threads for the engine")

    input_data: list[Source | None] | None = key(each(source), "", "Per input: files or numbers; else generated")
    calibration_data: list[Source | None] | None = key(each(source), "", "As INPUT_DATA, to calibrate int8")
    input_range: list[Any] | None = key(each(interval), "", "Range of generated data and pixels; -1,1 for floats")
    samples: int = key(whole(1, MAX_SAMPLES), "8", "Samples are generated until there are this many")
    seed: int = key(whole(0, 2**32 - 1), "0", "Seed of the generated data")
    image_mean: list[float] | None = key(numbers, "", "Subtracted from pixels scaled to 0..1")
    image_std: list[float] | None = key(numbers, "", "Divides the pixels after that")

    rule: list[str | None] | None = key(each(choice(*RULES)), "", "auto, abs, max or cosine; one, or one per output")
    tolerance: list[float | None] | None = key(each(amount), "", "The rule's limit; one, or one per output")
    baseline: Path | None = key(path, "", "A saved report; an error twice as large as in it fails")
    any_order: list[str] | None = key(names, "", "Outputs whose rows (detections) may come in any order")
    out_values: str | None = key(text, "", "Expected values that stand in for TensorFlow")
    expected_data: Path | None = key(path, "", "MNN's output.mnn, to stand in for TensorFlow")

    android_serial: str | None = key(text, "", "Which device; adb's own variable is honoured too")
    android_abi: str | None = key(choice(*ABIS), "", "The runner's ABI; else the device's first")
    device_dir: str = key(device_path, "/data/local/tmp/parity", "Parity's folder on the device")
    tuning_or_not: str = key(text, "1", "0 compiles an accelerator's kernels without tuning them")
    limit_opencl_kernel_time: int = key(whole(0, 1), "0", "1 splits long GPU work")
    dsp_mode: int = key(whole(0, 2**31 - 1), "0", "The DSP's graph mode")
    runner: Path | None = key(path, "", "A prebuilt runner, such as benchmark_model")
    runner_files: list[Path | None] | None = key(each(path), "", "Libraries to put beside the runner")
    runner_command: str | None = key(text, "", "How to call a runner that Parity does not know")
    runner_proof: str | None = key(text, "", "Text that it prints only when it ran on the accelerator")
    bazel_workspace: Path | None = key(path, "", "Where to build your own runner")
    bazel_target: str | None = key(text, "", "Its target")
    bazel_flags: list[str] | None = key(words, "", "Flags for bazel build; {abi} and {library} are filled in")
    library_url: str | None = key(text, "", "A prebuilt library archive; {abi}, {version} and {runtime} are filled in")
    library_version: str | None = key(text, "", "Its version")
    library_sha256: str | None = key(digest, "", "Its SHA-256")
    android_ndk_home: Path | None = key(path, "", "The NDK; the variable of this name is honoured too")
    cross_compile: str | None = key(program, "", "Prefix of a board's gcc, g++ and ar, such as aarch64-linux-gnu-")

    package_dir: Path | None = key(new_path, "", "Where `make package` writes; package/MODEL_TAG in BUILD_DIR")
    package_archives: list[Path | None] | None = key(each(path), "", "Static libraries to merge into the package's")
    package_headers: list[Path | None] | None = key(each(path), "", "Headers, or folders of them, to add")

    timeout: float | None = key(amount, "", "Seconds that one step may take")
    build_dir: Path = key(new_path, "build", "Where work goes")
    report: Path | None = key(new_path, "", "The JSON report; report.json in BUILD_DIR")

    @property
    def wanted_precision(self) -> str:
        return self.precision or {"gpu": "fp16", "dsp": "int8"}.get(self.runtime, "fp32")

    @property
    def stands_in(self) -> bool:
        return bool(self.out_values or self.expected_data)

    @property
    def splits_samples(self) -> bool:
        """Whether int8 calibration has to take its data from INPUT_DATA."""
        files = any(source and source.files for source in self.input_data or [])
        return files and self.wanted_precision == "int8" and not (self.converted_model or self.calibration_data)


KEYS = {entry.name.upper(): entry.metadata for entry in fields(Config)}


def parse(name: str, value: str, bases: list[str]) -> Any:
    value = value.strip() or KEYS[name]["default"]
    try:
        return KEYS[name]["parse"](value, bases) if value else None
    except ValueError as wanted:
        raise Error(f"{name}={value} is not usable: give {wanted}.") from None


def spread_over(values: list[Any] | None, tensors: list[str], name: str, repeat: bool = False) -> list[Any]:
    """One of a key's values for each tensor, None where it gives none. With `repeat`, a single one serves all."""
    values = values or []
    if len(values) > len(tensors) or (repeat and 1 < len(values) < len(tensors)):
        raise Error(f"{name} has {len(values)} values for {', '.join(tensors)}; give one each, separated by colons.")
    return values * len(tensors) if repeat and len(values) == 1 else values + [None] * (len(tensors) - len(values))


def table() -> str:
    rows = ((name, about["help"], about["default"] and f" [{about['default']}]") for name, about in KEYS.items())
    return "".join(f"  {name:25} {help}{default}\n" for name, help, default in rows)
