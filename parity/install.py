"""Makes .venv beside the Makefile and installs what a run needs there, once."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from parity import HOME, Error, cache, config, engines, process, report, run
from parity.keys import parse

VENV = HOME / ".venv"
PYTHONS = [f"3.{minor}" for minor in (13, 12, 11, 10)]  # those that the pinned TensorFlow has wheels for


def interpreter() -> str:
    if f"{sys.version_info[0]}.{sys.version_info[1]}" in PYTHONS:
        return os.path.realpath(sys.executable)
    for found in filter(None, (shutil.which(f"python{version}") for version in PYTHONS)):
        if subprocess.run([found, "-c", ""], capture_output=True).returncode == 0:  # pyenv leaves shims that fail
            return found
    raise Error(f"TensorFlow needs Python {PYTHONS[-1]} to {PYTHONS[0]}; install one, or name it with PYTHON=.")


def requirements(file: Path) -> list[str]:
    return [line for line in file.read_text().splitlines() if line and not line.startswith("#")]


def install(engine: str, extra: list[str]) -> None:
    wanted = requirements(HOME / "parity/requirements.txt") + engines.declared(engine, "PACKAGES") + extra
    record, python, log = VENV / "installed.txt", VENV / "bin/python", VENV / "setup.log"

    def installed() -> list[str]:
        return requirements(record) if record.exists() and python.exists() else []

    if set(wanted) <= set(installed()):
        return
    with cache.locked(HOME / ".venv.lock"):
        if missing := [package for package in wanted if package not in installed()]:
            print(f"Installing packages in {VENV}; this happens once and takes a minute or two.", file=sys.stderr)
            VENV.mkdir(exist_ok=True)
            if not installed():
                process.call([interpreter(), "-m", "venv", str(VENV)], "Making .venv", log, 600)
            # Without bytecode, every import of TensorFlow takes three times as long.
            process.call([str(python), "-m", "pip", "install", "--compile", *missing], "pip", log, 3600)
            process.call([str(python), "-m", "compileall", "-q", str(HOME / "parity")], "Compiling", log, 600)
            record.write_text("\n".join(installed() + missing) + "\n")


def for_run(folder: str) -> None:
    with run.opened(folder) as current:
        install(current.config.engine, [])


def for_config(file: str, *assignments: str) -> None:
    given: config.Given = {}
    with report.errors():
        config.read(file, list(assignments), given)
        install(parse("ENGINE", *given.get("ENGINE", ("", []))), [])


def for_tests() -> None:
    with report.errors():
        install("litert", requirements(HOME / "tests/requirements.txt"))
