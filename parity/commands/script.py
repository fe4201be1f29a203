"""What validate.py and convert.py do around their step."""

from __future__ import annotations

import argparse
import importlib.util
import io
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from parity import HOME, Error, Reported, report
from parity.core import process


class Parser(argparse.ArgumentParser):
    """Bad flags are an Error like any other, so that they reach the report."""

    def __init__(self, text: str | None = None, add_help: bool = True) -> None:
        status = "Exit status: 0 pass, 1 fail, 2 error, 3 inconclusive. `make help` lists the config's keys."
        raw = argparse.RawDescriptionHelpFormatter
        super().__init__(description=text, epilog=status, formatter_class=raw, allow_abbrev=False, add_help=add_help)

    def error(self, message: str) -> NoReturn:
        raise Error(f"{message[0].upper()}{message[1:]}; --help shows the ways to call {self.prog}.")


def main(step: Callable[[], int], needs: str = "tensorflow") -> NoReturn:
    """Runs the step and exits with its status. An interpreter that lacks a package hands over to .venv."""
    venv = HOME / ".venv"
    elsewhere = (venv / "bin/python").exists() and not os.environ.get("PYTHON")
    if elsewhere and not importlib.util.find_spec(needs):
        python = os.environ["PYTHON"] = str(venv / "bin/python")
        os.execv(python, [python, *sys.argv])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    process.stop_on_signals()
    try:
        with report.errors():
            status = step()
            sys.stdout.flush()
    except Reported:
        status = report.STATUS["error"]
    os._exit(status)  # Unloading NumPy takes longer than a cached step.
