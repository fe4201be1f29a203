"""Calls an engine's script, in a process of its own, and records what it did."""

from __future__ import annotations

import importlib
import os
import shutil
from pathlib import Path
from typing import Any

from parity.core import cache
from parity.core import workdir as run
from parity.core.keys import Config


def engine(config: Config) -> Any:
    return importlib.import_module(f"parity.engines.{config.engine}")


def device_side(config: Config) -> Any:
    """An engine with a runner of its own also knows how RUNNER_COMMAND's tensors differ from TensorFlow's."""
    from parity.device import runner_commands as raw_runners

    return raw_runners if config.runner_command and not hasattr(engine(config), "OWN_RUNNER") else engine(config)


def write_conversion(config: Config, folder: Path) -> None:
    script = engine(config)
    if config.converted_model:
        shutil.copyfile(config.converted_model, folder / script.FILE)
        companion = config.converted_model.with_suffix(getattr(script, "COMPANION", ""))
        if hasattr(script, "COMPANION") and companion.is_file():
            shutil.copyfile(companion, folder / f"model{script.COMPANION}")
    facts = (script.adopt if config.converted_model else script.convert)(config, folder)
    files = cache.model_files(folder)
    facts |= {"file": script.FILE, "sha256": cache.sha256(*files), "bytes": sum(file.stat().st_size for file in files)}
    cache.write_json(folder / "about.json", facts)


def finish(folder: Path, reference: Path, facts: dict[str, Any]) -> None:
    from parity.core import tensors

    listed = tensors.listing(reference / "inputs")
    tensors.finish(folder, listed["outputs"], listed["samples"], **facts)


def write_actual(config: Config, converted: Path, reference: Path, folder: Path) -> None:
    finish(folder, reference, engine(config).run(config, converted, reference, folder))


def convert(run_folder: str, folder: str) -> None:
    write_conversion(run.load(run_folder).config, Path(folder))


def run_here(run_folder: str, folder: str) -> None:
    current = run.load(run_folder)
    write_actual(current.config, current.converted, current.reference, Path(folder))


def stage(run_folder: str, runner: str) -> None:
    current = run.load(run_folder)
    job, config = current.folder / "job", current.config
    script, notes = device_side(config).stage(config, current.converted, current.reference, job / "files", Path(runner))
    (job / "files/engine.sh").write_bytes(os.fsencode(script))
    cache.write_json(job / "facts.json", cache.read_json(job / "facts.json") | {"notes": notes})


def collect(run_folder: str, runner: str) -> None:
    current = run.load(run_folder)
    job, config = current.folder / "job", current.config
    facts = device_side(config).collect(config, current.converted, current.reference, job, Path(runner), job / "actual")
    finish(job / "actual", current.reference, facts | cache.read_json(job / "facts.json"))
