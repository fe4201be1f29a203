"""Configs by engines by precisions by runtimes by devices. Make runs `plan`, then each `cell`, then `finish`."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import itertools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from parity import HOME, Error, Reported, engines, report
from parity.commands import setup as install
from parity.core import cache, config
from parity.core import workdir as run
from parity.report import matrix as matrix_report

AXES = {"ENGINES": "ENGINE", "PRECISIONS": "PRECISION", "RUNTIMES": "RUNTIME"}
OWN = ("CONFIGS", "DEVICES", "SHARD", "MERGE", "REPORT", *AXES)
MAX_CELLS = 10_000


def files(listed: str, key: str) -> list[str]:
    """Names or patterns, separated by commas or, where no file has them in its name, by spaces."""
    found = []
    for part in filter(None, map(str.strip, listed.split(","))):
        for pattern in [part] if os.path.exists(part) or glob.glob(part) else part.split():
            if not (matches := [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern))):
                raise Error(f"There is nothing at {pattern}; correct {key}.")
            found += matches
    return list(dict.fromkeys(found))


def words(listed: str) -> list[str]:
    return list(dict.fromkeys(listed.replace(",", " ").split()))


def attached() -> list[str]:
    """Offline and unauthorized devices too, so that their cells end as errors and are not quietly left out."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        listed = subprocess.run(
            ["adb", "devices"], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30
        )
        return re.findall(r"(?m)^(.+)\t", listed.stdout)
    return []


def combinations(own: dict[str, str], default_config: str, settings: list[str]) -> list[dict[str, Any]]:
    found = []
    for file in files(own.get("CONFIGS") or default_config, "CONFIGS"):
        given: config.Given = {}
        with contextlib.suppress(Error):  # Its cells will say what is wrong with it.
            config.read(file, settings, given)
        axes = [words(own.get(plural, "")) or [given.get(key, ("", []))[0]] for plural, key in AXES.items()]
        for values in itertools.product(*axes):
            chosen = config.build(
                {k: (v, []) for k, v in zip(AXES.values(), values, strict=True)} | {"BUILD_DIR": ("", ["."])}
            )
            cell = {
                "config": file,
                "engine": chosen.engine,
                "precision": chosen.wanted_precision,
                "runtime": chosen.runtime,
            }
            varied = [
                f"{key}={value}" for (plural, key), value in zip(AXES.items(), values, strict=True) if own.get(plural)
            ]
            found.append(cell | {"settings": settings + varied, "serial": given.get("ANDROID_SERIAL", ("", []))[0]})
    return found


def plan(default_config: str, installing: str, *assignments: str) -> str:
    """Makes a folder with the plan, and gives its path."""
    typed = dict(assignment.split("=", 1) for assignment in assignments)
    own, build = (
        {key: typed.pop(key) for key in OWN if key in typed},
        Path(typed.get("BUILD_DIR") or "build").absolute(),
    )
    with report.errors() as ending:
        target = Path(own.get("REPORT") or build / "matrix.json").absolute()
        parts = list(map(Path, files(own.get("MERGE", ""), "MERGE")))
        matrix_report.forget(target)
        ending.begin(target, [*parts, Path(typed.get("BASELINE") or os.devnull)])
        merged = list(map(matrix_report.read, parts))
        shard = re.fullmatch(r"([1-9]\d*)/([1-9]\d*)", own.get("SHARD") or "1/1")
        if not shard or int(shard[1]) > int(shard[2]):
            raise Error(f"SHARD={own['SHARD']} is not usable: give this machine's number and the count, such as 2/3.")
        every = [] if merged else combinations(own, default_config, [f"{key}={value}" for key, value in typed.items()])
        mine, cells = every[int(shard[1]) - 1 :: int(shard[2])], []
        devices = words(own.get("DEVICES", "")) or (
            attached() if any(one["runtime"] != "local" for one in mine) else []
        )
        for one in mine:
            serials = [one["serial"]] if one["serial"] and not own.get("DEVICES") else devices or [""]
            cells += [one | {"device": serial} for serial in ([""] if one["runtime"] == "local" else serials)]
        if len(cells) > MAX_CELLS:
            raise Error(f"The matrix has {len(cells)} cells, past the limit of {MAX_CELLS}; use SHARD.")
        for engine in {one["engine"] for one in cells if installing and supported(one)}:
            with contextlib.suppress(
                Error
            ):  # Its cells will say what they lack. Now, so that no cell sees it half done.
                install.install(engine, typed.get("ENGINE_PYTHON"))
        outline = repr([[one[key] for key in ("config", "engine", "precision", "runtime")] for one in every])
        facts = {
            "plan": hashlib.sha256(outline.encode()).hexdigest()[:16],
            "shards": [int(shard[1])],
            "of": int(shard[2]),
        }
        facts = matrix_report.merge(merged) if merged else facts | {"cells": cells}
        folder = build / f"run-{os.urandom(8).hex()}.tmp"
        folder.mkdir(parents=True)
        cache.write_json(folder / "plan.json", {"target": target, "facts": facts})
    return str(folder)


def targets(folder: str) -> str:
    cells = cache.read_json(Path(folder, "plan.json"))["facts"]["cells"]
    return " ".join(["no-cell", *(f"cell-{at}" for at, one in enumerate(cells) if "verdict" not in one)])


def supported(one: dict[str, Any]) -> bool:
    return one["precision"] in engines.declared(one["engine"], "SUPPORTS").get(one["runtime"], ())


def cell(folder: str, number: str) -> None:
    """Whatever happens goes into the cell's report, and stops no other cell. The cache's locks see to sharing."""
    planned = cache.read_json(Path(folder, "plan.json"))
    one = planned["facts"]["cells"][int(number)]
    if not supported(one):
        return
    settings = [*one["settings"], f"REPORT={folder}/{number}.json"]
    settings += [f"ANDROID_SERIAL={one['device']}"] * bool(one["device"])

    def step(*command: object) -> bool:
        environment = os.environ | {"PYTHON": sys.executable}
        return subprocess.run(list(map(str, command)), env=environment, capture_output=True).returncode == 0

    with contextlib.suppress(Reported), run.opened(one["config"], *settings) as current:
        python, opened = sys.executable, current.folder
        if step(python, HOME / "validate.py", "reference", opened) and step(python, HOME / "convert.py", opened):
            name = hashlib.sha256(f"{os.getuid()} {one['device']}".encode()).hexdigest()[:16]
            with (
                cache.locked(Path(tempfile.gettempdir(), f"parity-{name}.lock"))
                if one["device"]
                else contextlib.nullcontext()
            ):
                step("bash", HOME / "run_device.sh", opened)
    if sys.stderr.isatty():
        print(f"cell {int(number) + 1} of {len(planned['facts']['cells'])} done", file=sys.stderr)


def finish(folder: str) -> str:
    """Gives the table. Anything but a pass ends as an error does, after it has been shown."""
    planned = cache.read_json(Path(folder, "plan.json"))
    cells = planned["facts"]["cells"]
    for at, one in enumerate(cells):
        if "verdict" not in one:
            found = cache.read_json(file) if (file := Path(folder, f"{at}.json")).exists() else None
            verdict = found["verdict"] if found else "error" if supported(one) else "unsupported"
            cells[at] = {key: one[key] for key in matrix_report.NAMING} | {"verdict": verdict, "report": found}
    with report.errors():
        verdict, text = matrix_report.write(Path(planned["target"]), planned["facts"])
    if verdict != "pass":
        raise Error(text)
    return text
