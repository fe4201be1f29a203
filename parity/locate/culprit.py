"""What follows a verdict: the cause of every fail, and for `make locate` the culprit."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from parity import HOME, Error, engines, report
from parity.compare import causes
from parity.core import cache, config, process
from parity.core import workdir as run
from parity.locate import bisection as search

GROSS = 0.1  # of the spread; a misread input does at least that


def probe(current: run.Run, what: str, changes: config.Given, dropped: tuple[str, ...] = ()) -> dict[str, Any]:
    """The report of the ordinary steps under other settings."""
    file = current.folder / "probe.json"
    given = {key: value for key, value in current.given.items() if not key.startswith(("BASELINE", *dropped))}
    folder = run.begin(given | changes | {"REPORT": (str(file), ["/"])}, current.config.build_dir)
    try:
        report.write(file, "error", "")
        (folder / "probe").touch()
        command = ["env", f"PARITY_RUN={folder}", "MAKEFLAGS=", f"PYTHON={sys.executable}", "make", "-s", "-j2"]
        with contextlib.suppress(Error):  # Its report says why.
            process.call([*command, "-f", str(HOME / "Makefile"), "step-judge"], what, current.log, 86400)
        if (folder / "actual").is_dir():
            shutil.rmtree(current.folder / "probed", ignore_errors=True)
            (folder / "actual").rename(current.folder / "probed")
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    found: dict[str, Any] = cache.read_json(file)
    return found


def child(current: run.Run, what: str, module: str, function: str, *arguments: object) -> None:
    command = process.parity(f"locate.{module}", function, current.folder, *arguments)
    process.call(command, what, current.log, current.config.timeout or 1800)


def explain(current: run.Run, actual: Path, judged: list[dict[str, Any]], facts: dict[str, Any]) -> list[str]:
    """Sentences for a fail. It may give the first failed output a cause, and the report more fields."""
    from parity.steps import run as job

    settings, worst, more = current.config, report.decisive(judged), []
    if facts["device"]:
        facts["host_verdict"], sentence = job.on_host(current)
        more.append(sentence)
    gross = not (worst.get("max_abs_error") or 0) < GROSS * (worst.get("spread") or worst.get("magnitude") or 0)
    if facts["precision"] in ("fp16", "int8") and not settings.converted_model and settings.runtime != "dsp":
        facts["fp32_verdict"] = probe(current, "Trying fp32", {"PRECISION": ("fp32", [])}, ("PRECISION_MODE",))[
            "verdict"
        ]
        outcomes = {
            "pass": "passes, so the precision is the cause; `make locate` ranks the layers",
            "fail": "fails too",
        }
        more.append(f"At fp32 it {outcomes.get(facts['fp32_verdict'], 'gives no verdict')}.")
    stateless = not cache.read_json(current.reference / "about.json")["stateful"]
    if gross and stateless and worst["worst"] and not worst.get("cause") and not settings.stands_in:
        with contextlib.suppress(Error):  # The fail stands without a cause.
            child(current, "Looking for the cause", "input_faults", "main", actual, worst["name"], facts.get("fp32_verdict"))
            worst |= causes.named(worst, cache.read_json(current.folder / "misread.json"))
    return more


def cut_at(current: run.Run, structure: dict[str, Any], rows: list[dict[str, Any]], what: str) -> dict[str, Any]:
    """The frozen graph up to these layers, on this run's own inputs."""
    feeds = [feed for feed in structure["feeds"] if any(feed in row["feeds"] for row in rows)]
    changes: config.Given = {
        "TF_MODEL_FILE_PATH": ("graph.pb", [str(current.folder)]),
        "TF_INPUT_NODE": (",".join(feeds), []),
        "TF_OUTPUT_NODE": (",".join(row["name"] for row in rows), []),
        "INPUT_DATA": (
            ":".join(f"inputs/{structure['feeds'].index(feed)}" for feed in feeds),
            [str(current.reference)],
        ),
        "SAMPLES": ("2", []),
    }
    if current.config.wanted_precision == "int8":
        changes["CALIBRATION_DATA"] = changes["INPUT_DATA"]
    stale = ("INPUT_", "OUTPUT_", "CONVERTED_", "SIGNATURE", "RULE", "TOLERANCE", "ANY_ORDER", "CALIBRATION_")
    return probe(current, what, changes, stale)


def bisect(current: run.Run, at: int, sample: int) -> dict[str, Any]:
    structure = cache.read_json(current.folder / "structure.json")
    rows = {row["name"]: row for row in structure["layers"]}
    tried: list[str] = []

    def judge_cut(name: str) -> str:
        found = cut_at(current, structure, [rows[name]], f"Probe {len(tried) + 1} of about {len(rows).bit_length()}")
        tried.append(name)
        rows[name] |= {
            "verdict": found["verdict"],
            "cumulative": found["outputs"][0]["value"] if found["outputs"] else None,
        }
        print(f"probe {len(tried)}: up to {report.printable(name)}: {found['verdict']}", file=sys.stderr)
        return str(found["verdict"])

    last = structure["fetches"][at].partition(":")[0]
    last = last if last in rows else next(reversed(rows), "")  # Whole-numbered outputs are no layers.
    remade = current.config.converted_model or last != structure["fetches"][at]
    if not last or (remade and judge_cut(last) != "fail"):
        why = "Parity's own conversion does not fail before the last op, and only that one can be cut"
        return {"layers": list(rows.values()), "blamed": [], "probes": len(tried), "finding": why}
    left = [
        rows[name] for name in search.first_bad({name: row["inputs"] for name, row in rows.items()}, last, judge_cut)
    ]
    result = {"layers": list(rows.values()), "probes": len(tried)}
    result["blamed"] = [left[-1] | {"nodes": [node for row in left for node in row["nodes"]]}]
    if len(left) > 1:
        return result | {"finding": f"it is one of {len(left)} layers: the cuts between them gave no verdict"}
    child(current, "Cutting the culprit out", "reproducer", "reproduce", sample, left[0]["name"])
    given: config.Given = {}
    config.read(str(current.folder / "reproducer/model.config"), [], given)
    given["BUILD_DIR"] = (str(current.config.build_dir), ["/"])
    if probe(current, "Trying it alone", given, ("",))["verdict"] == "pass":
        result["finding"] = "this layer passes alone, so the fault lies in its fusion with those before it"
    return result


def find(current: run.Run, judged: list[dict[str, Any]], facts: dict[str, Any]) -> dict[str, Any]:
    settings, worst = current.config, report.decisive(judged)
    sample, failed = (worst["worst"] or {"sample": 0})["sample"], worst["verdict"] == "fail"
    shows = engines.declared(settings.engine, "SHOWS") if facts.get("host_verdict", "fail") == "fail" else None
    shows = None if (facts["device"] and not failed) or (shows == "outputs" and settings.converted_model) else shows
    if (
        settings.stands_in
        or cache.read_json(current.reference / "about.json")["stateful"]
        or worst.get("cause") == "state"
    ):
        return {"layers": [], "blamed": [], "finding": "layers are compared only with a TensorFlow model and no state"}
    if not (shows or failed):
        return {"layers": [], "blamed": [], "finding": "nothing failed, so there is nothing to bisect"}
    revealed = []
    if shows != "tensors":
        child(current, "Reading the graph", "reproducer", "structure")
    if shows == "outputs":
        structure = cache.read_json(current.folder / "structure.json")
        revealed = [current.folder / "probed"] * bool(
            cut_at(current, structure, structure["layers"], "Exposing layers")["outputs"]
        )
    if shows != "tensors" and not revealed:
        return bisect(current, judged.index(worst), sample)
    child(current, "Comparing the layers", "reproducer", "survey", sample, *revealed)
    found: dict[str, Any] = cache.read_json(current.folder / "survey.json")
    rows = found["layers"]
    if failed and not found["blamed"]:
        exposed = max(float(row["cumulative"]) for row in rows[-len(judged) :]) if rows else 1
        error = float(worst.get("max_abs_error") or 0) / (worst.get("magnitude") or 1)
        found["finding"] = "no op stands out, so the error builds up along the network"
        if exposed < error / 10:
            found["finding"] = (
                "the fault vanishes when the tensors are exposed, so it lies in a fusion or in reused memory"
            )
    elif len(found["blamed"]) > max(3, len(rows) / 2):
        found["finding"] = (
            f"{len(found['blamed'])} of {len(rows)} ops are off, so the weights or the precision differ throughout"
        )
    elif len(rows) <= len(judged) and found["blamed"] and len(found["blamed"][0]["nodes"]) > 8:
        found["finding"] = (
            "the converted model's inner tensors bear none of TensorFlow's names, so this is as near as it gets"
        )
    return found


def locate(current: run.Run, judged: list[dict[str, Any]], facts: dict[str, Any]) -> list[str]:
    """Adds the culprit to the report's fields, and returns lines for the terminal."""
    target = report.beside(current.report, "-reproducer")
    try:
        found = find(current, judged, facts)
    except Error as problem:  # The verdict stands.
        found = {"layers": [], "blamed": [], "finding": f"the layers could not be compared: {problem}"}
    keys = ("name", "nodes", "own", "cumulative", "verdict")
    facts["layers"], culprits = (
        [{key: row.get(key) for key in keys} for row in found[part]] for part in ("layers", "blamed")
    )
    facts |= {"culprit": culprits[0] if culprits else None, "culprits": culprits, "finding": found.get("finding")}
    lines = []
    for row in culprits[:3]:
        own = f", own error {float(row['own']):.3g}" if row["own"] is not None else ""
        nodes = row["nodes"] if len(row["nodes"]) <= 6 else [*row["nodes"][:3], "...", *row["nodes"][-2:]]
        lines.append(f"culprit: {', '.join(nodes)}{own}")
    lines += [] if culprits else [f"culprit: none among {len(facts['layers'])} layers"]
    lines += [f"finding: {facts['finding']}"] * bool(facts["finding"])
    ranked = sorted((row for row in facts["layers"] if row["own"]), key=lambda row: -float(row["own"]))[:5]
    if facts["precision"] != "fp32" and ranked:
        lines.append("layers that lose most: " + ", ".join(f"{row['name']} {float(row['own']):.2g}" for row in ranked))
    if target and (current.folder / "reproducer").is_dir() and not os.path.lexists(target):
        facts["reproducer"] = shutil.move(current.folder / "reproducer", target)
        saved = f"validate.py --expected {target}/expected.npy --actual {target}/actual.npy"
        theirs = current.config.converted_model and (target / "actual.npy").exists()  # Converting anew may be sound.
        lines.append(f"reproducer: {saved if theirs else f'make validate CONFIG={target}/model.config'}")
    return lines
