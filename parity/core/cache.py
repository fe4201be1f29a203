"""Folders named by a hash of what decides their content, which appear whole or not at all."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from parity import PACKAGE, Error, engines
from parity.core.keys import Config, Source

CONTENTS = "contents.json"


def read_json(file: Path) -> Any:
    return json.loads(file.read_bytes())


def write_json(file: Path, value: object) -> None:
    temporary = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        temporary.write_text(json.dumps(value, indent=1, default=str, allow_nan=False) + "\n")
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)


def sha256(*files: Path) -> str:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(2**20):
                digest.update(block)
    return digest.hexdigest()


def model_path(config: Config) -> Path:
    path = config.tf_model_file_path
    if not path:
        raise Error("TF_MODEL_FILE_PATH is not set; name the TensorFlow model in the config.")
    if not path.exists():
        raise Error(f"There is no model at {path}; correct TF_MODEL_FILE_PATH.")
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        return path.parent
    if path.is_dir() and not any(path.glob("saved_model.pb*")):
        inside = [str(file.parent) for file in path.glob("*/saved_model.pb")]
        raise Error(f"{path} holds no saved_model.pb; set TF_MODEL_FILE_PATH to {' or '.join(inside) or 'the model'}.")
    return path


def model_hash(config: Config) -> str:
    path = model_path(config)
    parts = ("saved_model.pb*", "variables/*", "assets/*") if path.is_dir() else ()
    return sha256(*[file for part in parts for file in sorted(path.glob(part)) if file.is_file()] or [path])


def model_files(converted: Path) -> list[Path]:
    """What a conversion's folder holds for the device: the engine's file, and perhaps its weights."""
    return sorted(converted.glob("model.*"))


def versions(folders: Iterable[str | Path] = sys.path) -> dict[str, str]:
    """Of the installed packages, read from folder names because importlib.metadata is slow to load."""
    listed = (entry for folder in [*folders][::-1] if os.path.isdir(folder) for entry in os.listdir(folder))
    found = [entry.removesuffix(".dist-info").partition("-") for entry in listed if entry.endswith(".dist-info")]
    return {name.lower(): version for name, _, version in found}


@functools.cache
def code_hash() -> str:
    return sha256(*package_files(PACKAGE))


def package_files(package: Path) -> list[Path]:
    """Every file of Parity's package, without bytecode and editors' hidden files."""
    found = []
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(found)


def name(kind: str, *deciding: object) -> str:
    def plain(value: Any) -> object:
        if isinstance(value, Source):
            return [value.name, value.literal, [(file.name, sha256(file)) for file in value.files]]
        return sha256(value) if value.is_file() else str(value)

    text = json.dumps([code_hash(), sorted(versions().items()), deciding], default=plain)
    return f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def graph_settings(config: Config) -> list[object]:
    """What decides the graph and its input shapes. An input file may be where a shape comes from."""
    nodes = [config.tf_input_node, config.tf_output_node, config.signature, config.input_shape]
    return [config.tf_model_file_path and model_hash(config), *nodes, config.input_data]


def data_settings(config: Config) -> list[object]:
    return [config.input_range, config.samples, config.seed, config.image_mean, config.image_std, config.splits_samples]


def reference_name(config: Config) -> str:
    stand_in = config.stands_in and [config.out_values, config.expected_data, config.engine, config.converted_model]
    return name("reference", graph_settings(config), data_settings(config), config.output_shape, stand_in)


def conversion_name(config: Config) -> str:
    python = Path(shutil.which(config.engine_python or engines.own_environment(config.engine) / "bin/python") or "/")
    tools = [str(python), versions(python.parent.parent.glob("lib/python*/site-packages")) if python.name else None]
    target: list[object] = [config.engine, tools, config.wanted_precision]
    target += [getattr(config, key.lower()) for key in engines.declared(config.engine, "CONVERSION_KEYS") or []]
    if config.converted_model:
        companion = config.converted_model.with_suffix(engines.declared(config.engine, "COMPANION") or "")
        return name("converted", target, bool(config.precision), config.converted_model, companion)
    calibration = config.wanted_precision == "int8" and [data_settings(config), config.calibration_data]
    converter = config.mace_home and sorted(config.mace_home.glob("tools/python/**/*.py"))
    return name("converted", target, graph_settings(config), calibration, converter)


@contextlib.contextmanager
def locked(file: Path) -> Iterator[None]:
    with file.open("a") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        yield


def sizes(folder: Path) -> dict[str, int]:
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != CONTENTS)
    return {str(file.relative_to(folder)): file.stat().st_size for file in files}


def ensure(parent: Path, named: Callable[[], str], make: Callable[[Path, Path], None]) -> Path:
    """The folder of that name. Unless it is there and whole, `make(folder, log)` fills it under another name."""
    folder = parent / named()
    log, temporary = folder.with_suffix(".log"), folder.with_suffix(".tmp")
    with locked(log):
        with contextlib.suppress(OSError, ValueError):
            if read_json(folder / CONTENTS).items() <= sizes(folder).items():
                return folder
        try:
            for stale in folder, temporary:
                shutil.rmtree(stale, ignore_errors=True)
            temporary.mkdir()
            log.write_bytes(b"")
            make(temporary, log)
            if named() != folder.name:
                raise Error("The model or its data changed while it was being read; run it again.")
            write_json(temporary / CONTENTS, sizes(temporary))
            temporary.rename(folder)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)
    return folder


def clean(parent: Path) -> None:
    """Removes only what Parity made: BUILD_DIR may be shared with the user's own build."""
    for entry in parent.glob("*"):
        if re.fullmatch(
            r"(reference|converted|run|runner|library)-[0-9a-f]{16}(\.log|\.tmp)?|leftover-\d+-parity\w+", entry.name
        ):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    with contextlib.suppress(OSError):
        parent.rmdir()
