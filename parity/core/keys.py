"""The one table of config keys: each key's type, default and help, what it affects, and which engine owns it.

Cache names, the kept run's name, the keys of a rerun and of a reproducer, and the check of `make package` all derive
from this table. A new key needs a line here and nowhere else.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from parity.core import values
from parity.core.errors import Error
from parity.core.paths import PACKAGE
from parity.core.values import Source

MAX_SAMPLES = 100_000
PRECISIONS = ("fp32", "fp16", "int8", "dynamic", "int16")
QUANTISED = ("int8", "dynamic", "int16")
ABIS = ("arm64-v8a", "armeabi-v7a", "x86_64", "x86")
RULES = ("auto", "abs", "max", "cosine")
ENGINES = sorted(file.stem for file in (PACKAGE / "engines").glob("[a-z]*.py"))
RESIZING_ENGINES = ("litert", "mnn", "onnx")  # Their files can leave a size open.


class Affects(enum.Flag):
    """What has to be made again when a key changes. Whatever follows it in the chain is made again too."""

    REFERENCE = enum.auto()  # the inputs and the expected outputs
    STAND_IN = enum.auto()  # the reference, but only when saved values stand in for the model
    CONVERSION = enum.auto()
    CALIBRATION = enum.auto()  # the conversion, but only when Parity quantises
    RUN = enum.auto()  # the engine's outputs
    VERDICT = enum.auto()  # how those are judged
    BASELINE = enum.auto()  # what the verdict is then held against
    TOOLS = enum.auto()  # no result, only how the device is reached and compiled for
    NO_RESULT = enum.auto()  # only labels, time limits and where files go


GRAPH = Affects.REFERENCE | Affects.CONVERSION  # which part of which model, and its input shapes
DATA = Affects.REFERENCE | Affects.CALIBRATION


@dataclass(frozen=True)
class Key:
    parse: values.Parser
    affects: Affects
    help: str
    default: str = ""
    engines: tuple[str, ...] = ()  # those that own it; none means that it is every engine's
    refused_elsewhere: bool = False  # with another engine it is an error, and not merely unused
    sets_precision: bool = False  # so it is dropped when a fail is tried again at fp32
    of_machine: bool = False  # it may differ between the machines that share a matrix
    of_model: bool = False  # it names this model's file or tensors, though it does not decide the reference

    def serves(self, engine: str) -> bool:
        return not self.engines or engine in self.engines

    @property
    def fits_any_model(self) -> bool:
        """Whether the key still holds when the model is replaced by a piece cut from it."""
        tied = Affects.REFERENCE | Affects.CALIBRATION | Affects.VERDICT | Affects.BASELINE
        return not (self.of_model or self.affects & tied)


def key(parse: values.Parser, affects: Affects, help: str, **more: Any) -> Any:
    return field(metadata={"key": Key(parse, affects, help, **more)})


@dataclass(frozen=True)
class Config:
    """A key that is not set and has no default is None."""

    tf_model_file_path: Path | None = key(
        values.path, GRAPH, "Frozen GraphDef, SavedModel folder, .keras, .h5 or .hdf5"
    )
    reference_model: Path | None = key(values.path, GRAPH, "A .tflite or .onnx file, in place of TF_MODEL_FILE_PATH")
    custom_objects: Path | None = key(values.path, GRAPH, "A Python file that defines your own Keras layers")
    trust_model: int = key(values.whole(0, 1), GRAPH, "1 lets a Keras file run the code stored in it", default="0")
    tf_input_node: list[str] | None = key(values.names, GRAPH, "Inputs, when the model leaves doubt or to cut it")
    tf_output_node: list[str] | None = key(values.names, GRAPH, "Outputs, when the model leaves doubt or to cut it")
    signature: str | None = key(values.text, GRAPH, "Which signature of a SavedModel")
    input_shape: list[Any] | None = key(values.each(values.shape), GRAPH, "Each input's shape; an unknown batch is 1")
    output_shape: list[Any] | None = key(
        values.each(values.shape), Affects.REFERENCE, "Each output's shape; checked when given"
    )
    model_tag: str | None = key(values.text, Affects.NO_RESULT, "The model's name in reports")

    engine: str = key(
        values.choice(*ENGINES), Affects.CONVERSION | Affects.STAND_IN, "The engine to judge", default="litert"
    )
    runtime: str = key(
        values.choice("local", "cpu", "gpu", "dsp"),
        Affects.RUN,
        "This machine, or a device's cpu, gpu or dsp",
        default="local",
    )
    precision: str | None = key(
        values.choice(*PRECISIONS),
        Affects.CONVERSION,
        "fp32, fp16, int8, dynamic or int16; fp16 on gpu, int8 on dsp, else fp32",
        sets_precision=True,
    )
    integer_io: int = key(
        values.whole(0, 1),
        Affects.CONVERSION,
        "1 asks for integer inputs and outputs, and no float op",
        default="0",
        engines=("litert",),
        refused_elsewhere=True,
        sets_precision=True,
    )
    keep_float: list[str] | None = key(
        values.names,
        Affects.CONVERSION,
        "Layers or nodes, by name or pattern, that quantisation leaves alone",
        engines=("litert", "onnx"),
        refused_elsewhere=True,
        sets_precision=True,
        of_model=True,
    )
    converted_model: Path | None = key(
        values.path, Affects.CONVERSION | Affects.STAND_IN, "Judge this file instead of converting", of_model=True
    )
    converted_inputs: list[str] | None = key(
        values.names, Affects.RUN, "The converted model's input names, in the order of TensorFlow's", of_model=True
    )
    converted_outputs: list[str] | None = key(
        values.names, Affects.RUN, "The converted model's output names, in the order of TensorFlow's", of_model=True
    )
    engine_python: str | None = key(
        values.program, Affects.CONVERSION, "The interpreter that runs the engine", of_machine=True
    )
    backend: str | None = key(
        values.choice("cpu", "gpu", "opencl", "vulkan", "metal"),
        Affects.RUN,
        "LiteRT: gpu runs on this machine's GPU. MNN: cpu, opencl, vulkan or metal",
        engines=("litert", "mnn"),
        refused_elsewhere=True,
    )
    allow_fallback: int = key(
        values.whole(0, 1), Affects.RUN, "1 judges an accelerator's run that was partly on the CPU", default="0"
    )
    precision_mode: str | None = key(
        values.choice("normal", "high", "low", "bf16"),
        Affects.RUN,
        "MNN's precision mode; low for fp16, else high",
        engines=("mnn",),
        refused_elsewhere=True,
        sets_precision=True,
    )
    mace_home: Path | None = key(
        values.path, Affects.RUN, "A checkout of MACE in which it has been built", engines=("mace",), of_machine=True
    )
    mpspdz_home: Path | None = key(
        values.path, Affects.RUN, "An MP-SPDZ installation", engines=("mpspdz",), of_machine=True
    )
    mpc_f: int = key(
        values.whole(4, 64),
        Affects.CONVERSION,
        "Fractional bits of MP-SPDZ's fixed point",
        default="16",
        engines=("mpspdz",),
    )
    mpc_k: int = key(
        values.whole(12, 128),
        Affects.CONVERSION,
        "Bits of MP-SPDZ's fixed point, whole and fractional together",
        default="31",
        engines=("mpspdz",),
    )
    mpc_ring: int = key(
        values.whole(32, 512),
        Affects.CONVERSION,
        "Bits of the ring, at least twice MPC_K",
        default="64",
        engines=("mpspdz",),
    )
    mpc_protocol: str = key(
        values.choice("emulator", "replicated-ring"),
        Affects.RUN,
        "emulator, or replicated-ring: three parties that listen on all interfaces",
        default="emulator",
        engines=("mpspdz",),
    )
    threads: int = key(values.whole(1, 256), Affects.RUN, "Threads for the engine", default="1")

    input_data: list[Source | None] | None = key(
        values.each(values.source), GRAPH, "Per input: files or numbers; else generated"
    )
    calibration_data: list[Source | None] | None = key(
        values.each(values.source), Affects.CALIBRATION, "As INPUT_DATA, to calibrate int8"
    )
    input_range: list[Any] | None = key(
        values.each(values.interval), DATA, "Range of generated data and pixels; -1,1 for floats"
    )
    samples: int = key(
        values.whole(1, MAX_SAMPLES), DATA, "Samples are generated until there are this many", default="8"
    )
    corners: int = key(
        values.whole(0, 1), Affects.REFERENCE, "0 leaves out the corner cases that follow the samples", default="1"
    )
    seed: int = key(values.whole(0, 2**32 - 1), DATA, "Seed of the generated data", default="0")
    image_mean: list[float] | None = key(values.numbers, DATA, "Subtracted from pixels scaled to 0..1")
    image_std: list[float] | None = key(values.numbers, DATA, "Divides the pixels after IMAGE_MEAN is subtracted")

    rule: list[str | None] | None = key(
        values.each(values.choice(*RULES)), Affects.VERDICT, "auto, abs, max or cosine; one, or one per output"
    )
    tolerance: list[float | None] | None = key(
        values.each(values.amount), Affects.VERDICT, "The rule's limit; one, or one per output"
    )
    baseline: Path | None = key(values.path, Affects.BASELINE, "A saved report; an error twice as large as in it fails")
    any_order: list[str] | None = key(
        values.names, Affects.VERDICT, "Outputs whose rows (detections) may come in any order"
    )
    labels: Path | str | None = key(
        values.labels, Affects.VERDICT, "A .npy or text file with the class of each real sample, or `folders`"
    )
    max_drop: float | None = key(
        values.percentage_points, Affects.VERDICT, "Points of accuracy that may be lost; it then decides that output"
    )
    detections: list[str] | None = key(
        values.names, Affects.VERDICT, "The outputs boxes,scores,classes[,count], or the one that holds such rows"
    )
    out_values: str | None = key(values.text, Affects.REFERENCE, "Expected values that stand in for TensorFlow")
    expected_data: list[Source | None] | None = key(
        values.each(values.source), Affects.REFERENCE, "Per output: saved values that stand in for the model"
    )

    android_serial: str | None = key(
        values.text, Affects.RUN, "Which device; adb's own variable is honoured too", of_machine=True
    )
    ssh_host: str | None = key(
        values.ssh_host, Affects.RUN, "A Linux board to reach with ssh, in place of adb", of_machine=True
    )
    ssh_options: list[str] | None = key(values.words, Affects.TOOLS, "Words to put on ssh's command line")
    android_abi: str | None = key(values.choice(*ABIS), Affects.RUN, "The runner's ABI; else the device's first")
    device_dir: str = key(
        values.device_path, Affects.TOOLS, "Parity's folder on the device", default="/data/local/tmp/parity"
    )
    tuning_or_not: str = key(
        values.text, Affects.RUN, "0 compiles an accelerator's kernels without tuning them", default="1"
    )
    limit_opencl_kernel_time: int = key(values.whole(0, 1), Affects.RUN, "1 splits long GPU work", default="0")
    dsp_mode: int = key(values.whole(0, 2**31 - 1), Affects.RUN, "The DSP's graph mode", default="0")
    runner: Path | None = key(values.path, Affects.RUN, "A prebuilt runner, such as benchmark_model", of_machine=True)
    runner_files: list[Path | None] | None = key(
        values.each(values.path), Affects.RUN, "Libraries to put beside the runner", of_machine=True
    )
    runner_command: str | None = key(values.text, Affects.RUN, "How to call a runner that Parity does not know")
    runner_proof: str | None = key(
        values.text, Affects.RUN, "Text that the runner prints only when it ran on the accelerator"
    )
    bazel_workspace: Path | None = key(values.path, Affects.RUN, "Where to build your own runner", of_machine=True)
    bazel_target: str | None = key(values.text, Affects.RUN, "The bazel target that builds the runner")
    bazel_flags: list[str] | None = key(
        values.words, Affects.RUN, "Flags for bazel build; {abi} and {library} are filled in"
    )
    library_url: str | None = key(
        values.text, Affects.RUN, "A prebuilt library archive; {abi}, {version} and {runtime} are filled in"
    )
    library_version: str | None = key(values.text, Affects.RUN, "The library archive's version")
    library_sha256: str | None = key(values.digest, Affects.RUN, "The library archive's SHA-256")
    litert_binaries_url: str | None = key(
        values.text, Affects.RUN, "Where LiteRT's libraries for Android come from", of_machine=True
    )
    android_ndk_home: Path | None = key(
        values.path, Affects.TOOLS, "The NDK; the variable of this name is honoured too"
    )
    cross_compile: str | None = key(
        values.program, Affects.TOOLS, "Prefix of a board's gcc, g++ and ar, such as aarch64-linux-gnu-"
    )

    package_dir: Path | None = key(
        values.new_path, Affects.NO_RESULT, "Where `make package` writes; package/MODEL_TAG in BUILD_DIR"
    )
    package_archives: list[Path | None] | None = key(
        values.each(values.path), Affects.NO_RESULT, "Static libraries to merge into the package's"
    )
    package_headers: list[Path | None] | None = key(
        values.each(values.path), Affects.NO_RESULT, "Headers, or folders of them, to add"
    )

    timeout: float | None = key(values.amount, Affects.NO_RESULT, "Seconds that one step may take")
    build_dir: Path = key(values.new_path, Affects.NO_RESULT, "Where work goes", default="build")
    report: Path | None = key(values.new_path, Affects.NO_RESULT, "The JSON report; report.json in BUILD_DIR")

    @property
    def wanted_precision(self) -> str:
        if self.precision:
            return self.precision
        if self.runtime == "dsp" or self.integer_io or self.keep_float:
            return "int8"
        return "fp16" if "gpu" in (self.runtime, self.backend) else "fp32"

    @property
    def integer_only(self) -> bool:
        """A stock runner hands a DSP the whole model or proves nothing, and a DSP takes no float op."""
        has_own_runner = self.runner_command or self.bazel_target
        return bool(self.integer_io or (self.runtime == "dsp" and not has_own_runner and not self.keep_float))

    @property
    def quantises(self) -> bool:
        return self.wanted_precision in QUANTISED and not self.converted_model

    @property
    def takes_any_size(self) -> bool:
        return self.engine in RESIZING_ENGINES

    @property
    def original(self) -> Path | None:
        return self.tf_model_file_path or self.reference_model

    @property
    def may_transpose(self) -> bool:
        """A TensorFlow model's conversions keep its layout. With another reference, a supplied file may not."""
        return bool(self.converted_model) and not self.tf_model_file_path

    @property
    def device_name(self) -> str | None:
        """Which device was asked for, if one was."""
        return self.ssh_host or self.android_serial

    @property
    def stands_in(self) -> bool:
        """Whether saved values take the place of the model's own outputs."""
        return bool(self.out_values or self.expected_data)

    @property
    def has_graph(self) -> bool:
        """Whether the reference is a TensorFlow model, whose graph can be read, cut and run with noise."""
        return bool(self.tf_model_file_path) and not self.stands_in

    @property
    def calibrates(self) -> bool:
        return self.wanted_precision in ("int8", "int16") and not self.converted_model

    @property
    def splits_samples(self) -> bool:
        """Whether calibration has to take its data from INPUT_DATA."""
        has_files = any(source and source.files for source in self.input_data or [])
        return has_files and self.calibrates and not self.calibration_data

    def values_of(self, names: list[str]) -> dict[str, Any]:
        return {name: getattr(self, name.lower()) for name in names}


KEYS: dict[str, Key] = {entry.name.upper(): entry.metadata["key"] for entry in fields(Config)}


def affecting(what: Affects) -> list[str]:
    return [name for name, entry in KEYS.items() if entry.affects & what]


def parse(name: str, value: str, bases: list[str]) -> Any:
    value = value.strip() or KEYS[name].default
    try:
        return KEYS[name].parse(value, bases) if value else None
    except ValueError as wanted:
        raise Error(f"{name}={value} is not usable: give {wanted}.") from None


def spread_over(given: list[Any] | None, tensors: list[str], name: str, repeat: bool = False) -> list[Any]:
    """One of a key's values for each tensor, None where it gives none. With `repeat`, a single one serves all."""
    given = given or []
    if repeat and len(given) == 1:
        return given * len(tensors)
    if len(given) > len(tensors) or (repeat and 0 < len(given) < len(tensors)):
        raise Error(f"{name} has {len(given)} values for {', '.join(tensors)}; give one each, separated by colons.")
    return given + [None] * (len(tensors) - len(given))


def help_text() -> str:
    lines = []
    for name, entry in KEYS.items():
        default = f" [{entry.default}]" if entry.default else ""
        lines.append(f"  {name:25} {entry.help}{default}")
    return "\n".join(lines)
