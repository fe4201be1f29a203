"""The second step: has the engine convert the model, or check the file that the user converted."""

from __future__ import annotations

import shutil
from pathlib import Path

from parity import engines
from parity.core import disk, records, workdir
from parity.core.keys import Config
from parity.core.workdir import Run
from parity.steps import names as cache_names


def ensure(run: Run) -> Path:
    """The converted file, from the cache or else from a child process."""
    config = run.config
    what, python = f"Converting for {config.engine}", ""
    if config.converted_model:  # Only converting needs TensorFlow, which the engine's own Python may lack.
        what, python = f"Reading {config.converted_model.name}", engines.python(config)
    folder = run.cached("converted", cache_names.conversion_name, what, write_in_child, python)
    return folder / records.conversion_in(folder).file


def write_in_child(run_folder: str, folder: str) -> None:
    write(workdir.load(run_folder).config, Path(folder))


def write(config: Config, folder: Path) -> None:
    engine = engines.load(config.engine)
    engines.hook("check", config)
    supplied = engines.supplied_files(config) if config.converted_model else {}
    for name, file in supplied.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
    conversion = engine.adopt(config, folder) if supplied else engine.convert(config, folder)
    names = sorted({*supplied, *(file.name for file in folder.glob("model.*"))})
    files = [folder / name for name in names]
    size = sum(file.stat().st_size for file in files)
    added = {"file": engine.FILE, "files": names, "sha256": disk.sha256(*files), "bytes": size}
    # A user's engine may return a dict with fields of its own, and read them back from this file.
    disk.write_json(folder / "about.json", records.to_json(conversion) | added)
