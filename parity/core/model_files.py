"""Which files make up the user's model, and a converted one."""

from __future__ import annotations

from pathlib import Path

from parity.core import disk, records
from parity.core.errors import Error
from parity.core.keys import Config

SAVED_MODEL_PARTS = ("saved_model.pb*", "variables/*", "assets/**/*")


def model_path(config: Config) -> Path:
    """The model's file, or a SavedModel's folder."""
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
    if path.is_dir():
        return disk.sha256(*(file for part in SAVED_MODEL_PARTS for file in sorted(path.glob(part)) if file.is_file()))
    return disk.sha256(path)


def converted_files(converted: Path) -> dict[str, Path]:
    """What a conversion's folder holds for the device: the engine's file and any weights, by their names in it."""
    return {name: converted / name for name in records.conversion_in(converted).files}
