"""Command lines for the user to paste. They work as printed, from the folder in which Parity was started."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path

from parity.core.paths import HOME, VENV


def nearby(path: Path | str) -> str:
    """Relative, if it lies below the working directory."""
    absolute = Path(path).absolute()
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute)


def make(target: str, /, **settings: object) -> str:
    words = ["make", target] if Path.cwd() == HOME else ["make", "-f", nearby(HOME / "Makefile"), target]
    if os.environ.get("PYTHON") and Path(sys.prefix).resolve() != VENV.resolve():
        settings["PYTHON"] = os.environ["PYTHON"]
    return shlex.join([*words, *(f"{key}={value}" for key, value in settings.items())])


def validate_py(*flags: str) -> str:
    return shlex.join([os.path.join(".", nearby(sys.executable)), nearby(HOME / "validate.py"), *flags])
