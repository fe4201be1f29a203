"""The job folder that run_device.sh runs without knowing the engine.

settings   flat KEY=value lines, for the shell to source
run.sh     a POSIX script, started in the folder, that leaves its results in out/
"""

from __future__ import annotations

import os
import shlex
import shutil
from pathlib import Path

from parity import cache, process, run


def write_settings(job: Path, settings: dict[str, object]) -> None:
    lines = (f"{name}={shlex.quote(str(value))}\n" for name, value in settings.items())
    (job / "settings").write_bytes(os.fsencode("".join(lines)))


def prepare(folder: str) -> None:
    with run.opened(folder) as current:
        config, job = current.config, current.folder / "job"
        shutil.rmtree(current.kept, ignore_errors=True)  # If this run fails, the last one must not stand in for it.
        job.mkdir()
        command = process.parity("adapter", "run_here", folder, python=config.engine_python or "")
        (job / "run.sh").write_bytes(os.fsencode(f"exec {shlex.join(command)}\n"))
        seconds = config.timeout or 60 + 100 * cache.read_json(current.reference / "about.json")["seconds"]
        settings = {"RUNTIME": config.runtime, "ENGINE": config.engine, "TIMEOUT": max(1, round(seconds))}
        write_settings(job, settings | {"LOG": current.kept.with_suffix(".log")})
