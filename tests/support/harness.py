"""Starts Parity as a user does, and reads how it ended."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass

from parity.core import config
from parity.core.paths import HOME

EXAMPLE = HOME / "parity/example.pb"
MAKE = f"make -s -f {HOME}/Makefile"


def settings(folder=".", **keys):
    return config.build({key: (str(value), [str(folder)]) for key, value in ({"BUILD_DIR": "build"} | keys).items()})


@dataclass
class Ended:
    status: int
    text: str
    report: dict | None

    @property
    def verdict(self):
        return self.report["verdict"]

    def assert_error(self, *words):
        """One message, in the terminal and the report alike."""
        assert self.status == 2, self.text
        assert "Traceback" not in self.text and "Unexpected" not in self.text and "PASS" not in self.text
        assert sum(line.startswith("ERROR") for line in self.text.splitlines()) == 1, self.text
        assert self.verdict == "error"
        for word in words:
            assert word in self.text and word in self.report["message"], self.text


def read_report(file):
    return json.loads(file.read_text()) if file.exists() else None


def finish(command, folder, report, **options):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, timeout=900, **options)
    return Ended(done.returncode, done.stdout + done.stderr, read_report(report))


def make_command(*words, target="validate"):
    return ["make", "-f", str(HOME / "Makefile"), target, f"PYTHON={sys.executable}", *map(str, words)]


def verdicts(judged):
    return {name: output["verdict"] for name, output in judged.items()}


def program(file, script):
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)
    return file


def adb_that(folder, case):
    """An environment whose adb is the real one, except as this `case` branch on its arguments says."""
    (folder / "bin").mkdir()
    program(folder / "bin/adb", f'case "$*" in\n{case} ;;\nesac\nexec /usr/bin/adb "$@"')
    return {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}


def readme_commands():
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (HOME / "README.md").read_text())
    return [line for block in blocks for line in block.splitlines()]
