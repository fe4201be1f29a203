"""What validate.py and convert.py do around their step."""

from __future__ import annotations

import argparse
import importlib.util
import io
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from parity import HOME, Reported, process, report


def parser(text: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=text,
        epilog="Exit status: 0 pass, 1 fail, 2 error, 3 inconclusive. `make help` lists the config's keys.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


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
            sys.exit(step())
    except Reported:
        sys.exit(report.STATUS["error"])
