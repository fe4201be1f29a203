"""The two command lines of MACE's original validate.py, with their files and thresholds and a true exit status.

The first (2017) has --tf_input_file and --mace_input_file: HWC for TensorFlow, CHW and NCHW for MACE, and an absolute
limit. The second (2018) has --input_file and --mace_runtime: NHWC on both sides, and a cosine.
"""

from __future__ import annotations

import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from parity import Error, report
from parity.compare import causes
from parity.compare import rules as verdict
from parity.core import cache, config, keys, process, tensors
from parity.data import files as data_files
from parity.data import samples as inputs

DEFAULT_SHAPES = {2017: ("480,480,3", "1,2,480,480"), 2018: ("1,64,64,3", "1,64,64,2")}
RUNTIMES = {"cpu": ("fp32", 0.999), "gpu": ("fp16", 0.995), "dsp": ("int8", 0.930)}
FLOAT = np.dtype("float32")
COPY_SLACK = 0.05  # seconds by which files that were copied together may be out of order


def need(flags: Namespace, *names: str) -> None:
    if missing := [f"--{name}" for name in names if not getattr(flags, name)]:
        raise Error(f"Give {' and '.join(missing)}; --help shows the ways to call this script.")


def sizes(value: str, key: str) -> tuple[int, ...]:
    found = keys.parse(key, value, [])
    if not found or len(found) != 1 or not found[0] or None in found[0]:
        raise Error(f"--{key.lower()} {value} is not one whole shape; give sizes such as 1,64,64,3.")
    return tuple(found[0])


def generate(flags: Namespace, year: int, shape: tuple[int, ...]) -> None:
    seed = keys.parse("SEED", flags.random_seed or "", [])
    if year == 2018:
        need(flags, "input_file")
        values = np.random.RandomState(seed if flags.random_seed else None).random_sample(shape) * 2 - 1
        written = {flags.input_file: values}
    else:
        need(flags, "tf_input_file", "mace_input_file")
        if len(shape) != 3 or flags.tf_input_file.resolve() == flags.mace_input_file.resolve():
            raise Error("Give --input_shape as height,width,channels, and two different input files.")
        values = np.random.RandomState(seed).random_sample(shape)
        written = {flags.tf_input_file: values, flags.mace_input_file: values.transpose(2, 0, 1)}
    for file, array in written.items():
        file.write_bytes(array.astype(FLOAT).tobytes())
        print(file)


def expected_for(flags: Namespace, data: Path, shape: tuple[int, ...], folder: Path) -> Any:
    """TensorFlow's output for the input file, then for some generated samples, and what it found doubtful."""
    tensors.save_npy(folder / "input.npy", tensors.whole(data_files.raw(data, shape, FLOAT)))
    settings = {
        "TF_MODEL_FILE_PATH": str(flags.model_file.resolve()),
        "TF_INPUT_NODE": flags.input_node or "input_node",
        "TF_OUTPUT_NODE": flags.output_node or "output_node",
        "INPUT_SHAPE": ",".join(map(str, shape)),
        "INPUT_DATA": "input.npy",
        "SAMPLES": "3",
        "BUILD_DIR": ".",
    }
    given = {key: (value, [str(folder)]) for key, value in settings.items()}
    cache.model_path(config.build(given))
    cache.write_json(folder / "settings.json", given)
    process.call_logged(process.parity("steps.reference", "main", folder, folder), "TensorFlow")
    (series, *others) = tensors.open_folder(folder / "expected").values()
    if others:
        raise Error("--output_node takes one name; use a config for several outputs.")
    return [tensors.whole(tensor) for tensor in series], cache.read_json(folder / "about.json")


def compare(flags: Namespace, year: int, shape: tuple[int, ...], out_shape: tuple[int, ...]) -> int:
    need(flags, "model_file", "tf_input_file" if year == 2017 else "input_file", "mace_out_file")
    data, criterion = flags.tf_input_file, verdict.Criterion(flags.precision or "fp32", "abs")
    if year == 2018:
        if (flags.mace_runtime or "gpu") not in RUNTIMES:
            raise Error(f"--mace_runtime {flags.mace_runtime} is not known; give {', '.join(RUNTIMES)}.")
        precision, limit = RUNTIMES[flags.mace_runtime or "gpu"]
        data, criterion = (
            flags.input_file,
            verdict.Criterion(flags.precision or precision, "cosine", cosine_limit=limit),
        )
    criterion = replace(criterion, rule=flags.rule or criterion.rule, tolerance=flags.tolerance)
    actual = tensors.whole(data_files.raw(flags.mace_out_file, out_shape, FLOAT))
    if flags.mace_out_file.stat().st_mtime < data.stat().st_mtime - COPY_SLACK:
        raise Error(f"{flags.mace_out_file} is older than {data}, so it is a stale result; run the engine again.")
    with tempfile.TemporaryDirectory() as folder:
        series, about = expected_for(flags, data, (1, *shape) if year == 2017 else shape, Path(folder))
    expected = series[0].transpose(0, 3, 1, 2) if year == 2017 and series[0].ndim == 4 else series[0]
    if expected.shape != out_shape:
        raise Error(
            f"--output_shape is {inputs.show(out_shape)}, not the model's {inputs.show(expected.shape)}; correct it."
        )
    if expected.dtype.kind in "biu" and np.array_equal(actual, np.rint(actual)):  # MACE writes everything as float32.
        actual, expected = actual.astype(np.int64), expected.astype(np.int64)
    name = flags.output_node or "output_node"
    pair = [actual], [expected.astype(actual.dtype)]
    result = causes.diagnosed(verdict.judge(name, *pair, criterion), *pair, criterion)
    if about["random"]:
        result = verdict.of_random(result)
    elif result["verdict"] == "pass" and all(np.array_equal(series[0], other) for other in series):
        result |= {
            "verdict": "inconclusive",
            "message": "is the same for any input; check --input_node and --output_node.",
        }
    return report.conclude(
        [flags.report], [result], [], precision=criterion.precision, hashes={"model": about["model"]}
    )


def main(flags: Namespace) -> int:
    if flags.out_values is not None:
        need(flags, "actual")
    year = 2018 if flags.input_file or flags.mace_runtime else 2017
    shape = sizes(flags.input_shape or DEFAULT_SHAPES[year][0], "INPUT_SHAPE")
    wish = (flags.generate_data or "false").lower()
    if wish not in ("true", "1", "false", "0"):
        raise Error(f"--generate_data {flags.generate_data} is neither true nor false; give one of those.")
    if wish in ("true", "1"):
        generate(flags, year, shape)
        return 0
    return compare(flags, year, shape, sizes(flags.output_shape or DEFAULT_SHAPES[year][1], "OUTPUT_SHAPE"))
