#!/usr/bin/env python3
"""Makes the inputs and TensorFlow's reference, and judges an engine's outputs against it.

validate.py reference CONFIG [KEY=value ...]   prints the folder of inputs and expected outputs
validate.py judge CONFIG [KEY=value ...]       judges what run_device.sh brought back
validate.py --expected E --actual A            judges saved tensors, without TensorFlow
validate.py --out_values 1,2,3 --actual A      judges a saved tensor against inline values
validate.py --model_file ... --mace_out_file   as MACE's original validate.py
"""

from __future__ import annotations

import argparse
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

from parity import Error, cache, keys, process, report, run, script


def reference(current: run.Run) -> Path:
    return current.cached("reference", cache.reference_name, "TensorFlow", process.parity("reference", "main"))


def last_outputs(current: run.Run) -> Path:
    """This run's outputs or, for `judge` alone, those of the last run of this very model, data and engine."""
    if (current.folder / "reference").exists():
        return current.folder / "actual"
    (current.folder / "reference").write_text(cache.reference_name(current.config))
    (current.folder / "converted").write_text(cache.conversion_name(current.config))
    if not all(folder.is_dir() for folder in (current.reference, current.converted, current.kept)):
        raise Error("This model has not been run with these settings; run run_device.sh or `make validate`.")
    with cache.locked(current.kept.with_suffix(".log")):
        return Path(shutil.copytree(current.kept / "actual", current.folder / "copy"))


def judge(current: run.Run) -> int:
    from parity import outputs, tensors

    config, actual = current.config, last_outputs(current)
    made, converted = (cache.read_json(folder / "about.json") for folder in (current.reference, current.converted))
    given, ran = tensors.listing(current.reference / "inputs"), tensors.listing(actual)
    judged = outputs.judge_run(config, converted["precision"], current.reference, actual)
    times = ran["times_ms"]
    facts: dict[str, Any] = {
        "engine": config.engine,
        "runtime": config.runtime,
        "precision": converted["precision"],
        "samples": given["samples"] - 1,
        "latency_ms": {"median": statistics.median(times), "min": min(times), "max": max(times), "runs": len(times)},
        "settings": current.settings,
        "hashes": {"model": made["model"], "converted": converted["sha256"], "inputs": given["sha256"]},
        "versions": {
            name: v for name, v in cache.versions().items() if name.startswith(("tensorflow", "keras", "numpy"))
        }
        | {"python": sys.version.split()[0], "engine": ran["engine"]},
        "device": ran.get("device"),
        "files": {
            "reference": current.reference,
            "converted": current.converted / converted["file"],
            "actual": current.kept / "actual",
        },
    }
    name = config.model_tag or Path(str(config.tf_model_file_path or config.converted_model)).name
    title = f"{name} on {ran['engine']}, {facts['precision']}, {config.runtime}, {facts['samples']} samples"
    return report.conclude(current.report, judged, made["notes"] + converted["notes"] + ran["notes"], title, **facts)


def arguments() -> argparse.Namespace:
    parser = script.parser(__doc__)
    parser.add_argument("step", nargs="*", help=argparse.SUPPRESS)
    saved = parser.add_argument_group("saved tensors")
    saved.add_argument("--expected", type=Path, help=".npy, text or raw file, or a folder with one per sample")
    saved.add_argument("--actual", type=Path, help="the same from the engine")
    saved.add_argument("--out_values", help="expected values, separated by commas or colons")
    saved.add_argument("--threshold", help="with --out_values: the largest absolute error (1e-3)")
    saved.add_argument("--precision", help="fp32 (default), fp16 or int8")
    saved.add_argument("--rule", help="auto (default), abs, max or cosine")
    saved.add_argument("--tolerance", help="the rule's limit")
    saved.add_argument("--dtype", default="float32", help="of raw and text files, when neither side is .npy")
    saved.add_argument("--any-order", action="store_true", help="rows (detections) may come in any order")
    saved.add_argument("--report", type=Path, help="where to write the JSON report")
    mace = parser.add_argument_group("MACE's original validate.py (docs/originals.md)")
    for flag in "model_file", "input_file", "tf_input_file", "mace_input_file", "mace_out_file":
        mace.add_argument(f"--{flag}", type=Path, metavar="FILE")
    for flag in (
        "mace_runtime",
        "input_node",
        "output_node",
        "input_shape",
        "output_shape",
        "generate_data",
        "random_seed",
    ):
        mace.add_argument(f"--{flag}", metavar=flag.rpartition("_")[2].upper())
    words = sys.argv[1:]
    for at in reversed([at for at, word in enumerate(words[:-1]) if word == "--out_values"]):
        words[at : at + 2] = ["=".join(words[at : at + 2])]  # argparse would take -1,2 for a flag
    found, unknown = parser.parse_known_args(words)
    if not words:
        parser.error("name a step and a config, or saved tensors; --help shows how")
    found.unknown = unknown
    return found


def main() -> int:
    flags = arguments()
    if flags.step and not flags.unknown:
        step, *target = flags.step if flags.step[0] in ("reference", "judge") else ["judge", *flags.step]
        if not target or len(flags.step) < len(sys.argv) - 1:
            raise Error(
                f"Write validate.py {step} CONFIG [KEY=value ...]; with a config, settings are keys, not flags."
            )
        with run.opened(*target) as current:
            if step == "judge":
                return judge(current)
            current.announce(reference(current), target[0])
            return 0
    with report.errors() as ending:
        ending.begin(
            flags.report, [value for name, value in vars(flags).items() if isinstance(value, Path) and name != "report"]
        )
        if flags.unknown:
            raise Error(f"{flags.unknown[0]} is not a flag; --help lists them.")
        for name in "precision", "rule", "tolerance", "threshold":
            values = keys.parse(name.upper().replace("THRESHOLD", "TOLERANCE"), getattr(flags, name) or "", [])
            if isinstance(values, list) and len(values) > 1:
                raise Error(f"--{name} takes one value here.")
            setattr(flags, name, values[0] if isinstance(values, list) else values)
        from parity import originals, saved

        return saved.judge(flags) if flags.actual or flags.expected else originals.main(flags)


if __name__ == "__main__":
    script.main(main, "numpy" if "--actual" in " ".join(sys.argv) else "tensorflow")
