import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from parity import HOME
from parity.core import cache, config
from parity.steps import convert as adapter
from parity.steps import judge as outputs
from parity.steps import reference

EXAMPLE = HOME / "parity/example.pb"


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


def finish(command, folder, report, **options):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, timeout=900, **options)
    return Ended(
        done.returncode, done.stdout + done.stderr, json.loads(report.read_text()) if report.exists() else None
    )


def make_command(*words, target="validate"):
    return ["make", "-f", str(HOME / "Makefile"), target, f"PYTHON={sys.executable}", *map(str, words)]


@pytest.fixture(autouse=True)
def outside_make(monkeypatch):
    for name in "MAKEFLAGS", "MAKELEVEL", "MFLAGS", "CONFIG":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTHON", sys.executable)


@pytest.fixture(scope="session")
def shared_build(tmp_path_factory):
    """Lets tests that are not about the cache convert the example once."""
    return tmp_path_factory.mktemp("build")


@pytest.fixture
def make(tmp_path, shared_build):
    """Runs make in the test's folder, on the example unless a config was written there."""

    def run(*words, target="validate", **options):
        if not (tmp_path / "model.config").exists():
            (tmp_path / "model.config").write_text(f"TF_MODEL_FILE_PATH='{EXAMPLE}'\n")
        command = make_command("REPORT=report.json", f"BUILD_DIR={shared_build}", *words, target=target)
        return finish(command, tmp_path, tmp_path / "report.json", **options)

    return run


@pytest.fixture
def validate(tmp_path):
    def run(*words):
        command = [sys.executable, HOME / "validate.py", *words, "--report", "report.json"]
        return finish(command, tmp_path, tmp_path / "report.json")

    return run


@pytest.fixture
def judged(tmp_path):
    """The steps of `make validate` in this process, to pay for TensorFlow's import once. Gives the outputs by name."""
    count = iter(range(100))

    def run(model, **keys):
        chosen, folder = settings(tmp_path, TF_MODEL_FILE_PATH=model, **keys), tmp_path / f"run{next(count)}"
        run.reference, run.converted, run.actual = (folder / name for name in ("reference", "converted", "actual"))
        run.reference.mkdir(parents=True)
        run.converted.mkdir()
        reference.write(chosen, run.reference)
        adapter.write_conversion(chosen, run.converted)
        adapter.write_actual(chosen, run.converted, run.reference, run.actual)
        precision = cache.read_json(run.converted / "about.json")["precision"]
        return {one["name"]: one for one in outputs.judge_run(chosen, precision, run.reference, run.actual)}

    return run


def verdicts(judged):
    return {name: output["verdict"] for name, output in judged.items()}


@pytest.fixture(scope="session")
def published():
    if not os.environ.get("PARITY_MODELS"):
        pytest.skip("needs the published models: make test MODELS=folder")
    return Path(os.environ["PARITY_MODELS"])
