#!/usr/bin/env python3
"""Makes the inputs and TensorFlow's reference, and judges an engine's outputs against it.

validate.py reference CONFIG [KEY=value ...]   prints the folder of inputs and expected outputs
validate.py judge CONFIG [KEY=value ...]       judges what run_device.sh brought back
validate.py locate CONFIG [KEY=value ...]      judges it, and names the layer that broke
validate.py --expected E --actual A            judges saved tensors, without TensorFlow
validate.py --out_values 1,2,3 --actual A      judges a saved tensor against inline values
validate.py --model_file ... --mace_out_file   as MACE's original validate.py
"""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from parity import Error, report
from parity.commands import script
from parity.core import cache, keys, process
from parity.core import workdir as run
from parity.steps import baseline


def reference(current: run.Run) -> Path:
    return current.cached("reference", cache.reference_name, "TensorFlow", process.parity("steps.reference", "main"))


def provenance(current: run.Run, ran: dict[str, Any]) -> dict[str, Any]:
    """What ran, on what and how fast."""
    made, converted = (cache.read_json(folder / "about.json") for folder in (current.reference, current.converted))
    model, times = current.converted / converted["file"], sorted(ran["times_ms"])
    given = cache.read_json(current.reference / "inputs/tensors.json")
    packages = {name: v for name, v in cache.versions().items() if name.startswith(("tensorflow", "keras", "numpy"))}
    latency = times and {
        "median": (times[len(times) // 2] + times[~(len(times) // 2)]) / 2,
        "min": min(times),
        "max": max(times),
        "runs": len(times),
    }
    return {
        "engine": current.config.engine,
        "runtime": current.config.runtime,
        "precision": converted["precision"],
        "samples": given["samples"] - 1,
        "latency_ms": latency or None,
        "model_bytes": converted["bytes"],
        "settings": current.settings,
        "hashes": {"model": made["model"], "converted": converted["sha256"], "inputs": given["sha256"]},
        "versions": packages | {"python": sys.version.split()[0], "engine": ran["engine"]},
        "device": ran.get("device"),
        "files": {"reference": current.reference, "converted": model, "actual": current.kept / "actual"},
        "notes": made["notes"] + converted["notes"] + ran["notes"],
    }


def judge_folder(current: run.Run, actual: Path, locating: bool) -> int:
    from parity.core import tensors
    from parity.locate import culprit as steps
    from parity.report import html as page
    from parity.steps import judge as outputs

    config, facts = current.config, provenance(current, cache.read_json(actual / "tensors.json"))
    judged, device = outputs.judge_run(config, facts["precision"], current.reference, actual), facts["device"]
    if actual.parent != current.folder:
        facts["notes"].append("these are the kept outputs of an earlier run; the engine was not run again")
    failed = report.decisive(judged)["verdict"] == "fail" and not current.is_probe
    more = " ".join(steps.explain(current, actual, judged, facts)) if failed else ""
    if config.baseline:
        baseline.compare(config.baseline, judged, facts)
    findings = steps.locate(current, judged, facts) if locating else []
    name = config.model_tag or Path(str(config.tf_model_file_path or config.converted_model)).name
    where = f"{config.runtime} of {device['model']} {device['serial']} ({device['abi']})" if device else "local"
    title = f"{name} on {facts['versions']['engine']}, {facts['precision']}, {where}, {facts['samples']} samples"
    status = report.conclude(
        [current.report, actual / "report.json"], judged, title=title, more=more, findings=findings, **facts
    )
    if (html := report.beside(current.report, ".html")) and (report.is_page(html) or not html.exists()):
        expected = {} if config.out_values else tensors.open_folder(current.reference / "expected")
        text = page.render(cache.read_json(actual / "report.json"), title, tensors.open_folder(actual), expected)
        with contextlib.suppress(OSError):  # The verdict has been given, and must not turn into an error.
            html.write_text(text, encoding="utf-8", errors="replace")
    return status


def judge(current: run.Run, locating: bool) -> int:
    """This run's outputs or, when called alone, those of the last run of this very model, data and engine."""
    if (current.folder / "reference").exists():
        return judge_folder(current, current.folder / "actual", locating)
    current.recall()
    with cache.locked(current.log):
        return judge_folder(current, current.kept / "actual", locating)


def one(key: str) -> Callable[[str], Any]:
    """Reads a flag as the config reads that key."""

    def parse(value: str) -> Any:
        found = keys.parse(key, value, [])
        if isinstance(found, list) and len(found) > 1:
            raise Error(f"{value} is several values; without a config there is one output, so give one.")
        return found[0] if isinstance(found, list) else found

    return parse


def arguments(words: list[str]) -> argparse.Namespace:
    parser = script.Parser(__doc__)
    saved = parser.add_argument_group("saved tensors")
    saved.add_argument("--expected", type=Path, help=".npy, text or raw file, or a folder with one per sample")
    saved.add_argument("--actual", type=Path, help="the same from the engine")
    saved.add_argument("--out_values", help="expected values, separated by commas or colons")
    saved.add_argument("--threshold", type=one("TOLERANCE"), help="short for --rule abs --tolerance")
    saved.add_argument("--precision", type=one("PRECISION"), help="fp32 (default), fp16 or int8")
    saved.add_argument("--rule", type=one("RULE"), help="auto (default), abs, max or cosine")
    saved.add_argument("--tolerance", type=one("TOLERANCE"), help="the rule's limit")
    saved.add_argument("--dtype", default="float32", help="of raw and text files, when neither side is .npy")
    saved.add_argument("--any-order", action="store_true", help="rows (detections) may come in any order")
    saved.add_argument("--report", type=Path, help="where to write the JSON report")
    mace = parser.add_argument_group("MACE's original validate.py (docs/originals.md)")
    for flag in "model_file", "input_file", "tf_input_file", "mace_input_file", "mace_out_file":
        mace.add_argument(f"--{flag}", type=Path, metavar="FILE")
    graph = "input_node", "output_node", "input_shape", "output_shape"
    for flag in *graph, "mace_runtime", "generate_data", "random_seed":
        mace.add_argument(f"--{flag}", metavar=flag.rpartition("_")[2].upper())
    if "--out_values" in words[:-1]:  # argparse would take -1,2 for a flag
        at = words.index("--out_values")
        words = [*words[:at], "=".join(words[at : at + 2]), *words[at + 2 :]]
    return parser.parse_args(words)


def with_config(words: list[str]) -> int:
    step, *target = words if words[0] in ("reference", "judge", "locate") else ["judge", *words]
    if not target:
        raise Error(f"Name a config: validate.py {step} model.config")
    with run.opened(*target) as current:
        if step != "reference":
            status = judge(current, step == "locate")
            if not current.is_probe:  # This is the last step, and closing here spares starting one more process.
                run.close(str(current.folder))
            return status
        current.announce(reference(current), target[0])
        return 0


def with_flags(words: list[str]) -> int:
    early = script.Parser(add_help=False)  # The last report has to go even if the other flags are wrong.
    early.add_argument("--report", type=Path)
    found, others = early.parse_known_args(words)
    with report.errors() as ending:
        ending.begin(found.report, [Path(word.split("=", word.startswith("--"))[-1]) for word in others])
        flags = arguments(words)
        from parity.commands import mace_flags as originals
        from parity.commands import saved_tensors as saved

        return saved.judge(flags) if flags.actual or flags.expected else originals.main(flags)


def main() -> int:
    words = sys.argv[1:]
    if not words:
        raise Error("Name a step and a config, or saved tensors; --help shows the ways to call validate.py.")
    if "--help" in words or "-h" in words:
        arguments(["--help"])
    return with_flags(words) if words[0].startswith("-") else with_config(words)


if __name__ == "__main__":
    script.main(main, "numpy" if "--actual" in " ".join(sys.argv) else "tensorflow")
