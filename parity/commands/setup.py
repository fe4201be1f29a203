"""Makes .venv beside the Makefile and installs what a run needs there, once."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from parity import HOME, PACKAGE, Error, engines, report
from parity.core import cache, config, process
from parity.core import workdir as run
from parity.core.keys import ENGINES, parse

VENV = HOME / ".venv"
PYTHONS = [f"3.{minor}" for minor in (14, 13, 12, 11, 10)]  # those that the pinned TensorFlow has wheels for


def interpreter(versions: list[str], key: str) -> str:
    if f"{sys.version_info[0]}.{sys.version_info[1]}" in versions:
        return os.path.realpath(sys.executable)
    pyenv = Path(os.environ.get("PYENV_ROOT") or "~/.pyenv").expanduser()
    for version in versions:
        for found in filter(None, [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]):
            if subprocess.run([found, "-c", ""], capture_output=True).returncode == 0:  # pyenv leaves shims that fail
                return str(found)
    raise Error(f"Python {' or '.join(versions)} is needed and was not found; install it, or name one with {key}=.")


def requirements(file: Path) -> list[str]:
    return [line for line in file.read_text().splitlines() if line and not line.startswith("#")]


def fill(venv: Path, wanted: list[str], versions: list[str], key: str) -> None:
    record, python, log = venv / "installed.txt", venv / "bin/python", venv / "setup.log"

    def installed() -> list[str]:
        return requirements(record) if record.exists() and python.exists() else []

    if set(wanted) <= set(installed()):
        return
    with cache.locked(HOME / ".venv.lock"):
        if missing := [package for package in wanted if package not in installed()]:
            base = interpreter(versions, key)
            print(f"Installing packages in {venv}; this happens once and takes a minute or two.", file=sys.stderr)
            venv.mkdir(exist_ok=True)
            if not installed():
                process.call([base, "-m", "venv", str(venv)], "Making the environment", log, 600)
            # Without bytecode, every import of TensorFlow takes three times as long.
            process.call([str(python), "-m", "pip", "install", "--compile", *wanted], "pip", log, 3600)
            process.call([str(python), "-m", "compileall", "-q", str(PACKAGE)], "Compiling", log, 600)
            record.write_text("\n".join(installed() + missing) + "\n")


def install(engine: str, engine_python: str | None) -> None:
    packages, own = engines.declared(engine, "PACKAGES") or [], engines.declared(engine, "OWN_PYTHON")
    fill(VENV, requirements(PACKAGE / "requirements.txt") + packages * (not own), PYTHONS, "PYTHON")
    if own and not engine_python:
        fill(engines.own_environment(engine), packages, [own], "ENGINE_PYTHON")


def for_run(folder: str) -> None:
    with run.opened(folder) as current:
        install(current.config.engine, current.config.engine_python)


def for_config(file: str, *assignments: str) -> None:
    given: config.Given = {}
    with report.errors():
        config.read(file, list(assignments), given)
        install(*(parse(key, *given.get(key, ("", []))) for key in ("ENGINE", "ENGINE_PYTHON")))


def for_tests() -> None:
    """Where Paddle-Lite cannot be installed, its tests are skipped."""
    with report.errors():
        for engine in ENGINES:
            try:
                install(engine, None)
            except Error as problem:
                if not engines.declared(engine, "OWN_PYTHON"):
                    raise
                print(f"note: {engine} is left out: {problem}", file=sys.stderr)
        fill(VENV, requirements(HOME / "tests/requirements.txt"), PYTHONS, "PYTHON")
