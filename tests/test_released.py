"""What users wrote against the first release, or stored with it. stored/format1 holds files that it really wrote."""

import importlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from parity import released
from parity.__main__ import COMMANDS
from parity.commands import vendor
from parity.core import records
from parity.core.paths import HOME
from tests.support.harness import EXAMPLE, finish

STORED = HOME / "tests/stored/format1"


def test_an_engine_file_of_the_first_release_runs_as_it_is(tmp_path):
    vendor.vendor(str(tmp_path / "copy"))
    shutil.copy(STORED / "engine.py.txt", tmp_path / "copy/parity/engines/mine.py")
    words = ["CONFIG=/dev/null", f"TF_MODEL_FILE_PATH={EXAMPLE}", "ENGINE=mine", "PRECISION=int8"]
    ended = finish(["make", "-f", "copy/Makefile", "locate", *words], tmp_path, tmp_path / "build/report.json")
    assert (ended.status, ended.report["engine"], len(ended.report["layers"])) == (0, "mine", 5), ended.text


@pytest.mark.parametrize("module", released.MODULES)
def test_every_old_module_leads_to_modules_that_exist(module):
    old = importlib.import_module(f"parity.{module}")
    for home in map(released.current, released.MODULES[module]):
        name = next(name for name, value in vars(home).items() if getattr(value, "__module__", "") == home.__name__)
        assert getattr(old, name)
    assert not hasattr(old, "no_such_name")


@pytest.mark.parametrize("path", [*released.RENAMED, *sorted(released.GAVE_DICTS)])
def test_every_renamed_name_is_found(path):
    module, _, name = path.rpartition(".")
    assert getattr(importlib.import_module(f"parity.{module}"), name)


def test_old_functions_still_give_dicts():
    from parity import verdict

    values = [np.float32([1, 2, 3])]
    assert verdict.judge("y", values, values, verdict.Criterion("fp32"))["verdict"] == "pass"


def test_a_bare_import_is_light_and_reaches_the_old_names():
    code = "import parity, sys; parity.keys.Config, parity.process.gist; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=HOME, text=True) == "False\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_of_make_and_bash_exists(command):
    module, function = COMMANDS[command]
    assert callable(getattr(importlib.import_module(f"parity.{module}"), function))


def holds(whole, part):
    """Whether every field of `part` is in `whole`, which may have gained others."""
    if isinstance(part, dict):
        return all(name in whole and holds(whole[name], value) for name, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("name", ["report", "located", "error", "matrix", "shard1"])
def test_a_stored_report_opens_whole(name):
    saved = json.loads((STORED / f"{name}.json").read_text())
    kind = records.Matrix if "cells" in saved else records.Report
    assert holds(records.to_json(records.from_json(kind, saved)), saved)


def test_a_new_report_has_every_field_of_a_stored_one(parity):
    saved, report = json.loads((STORED / "report.json").read_text()), parity("PRECISION=int8").report
    assert saved.keys() <= report.keys() and saved["outputs"][0].keys() <= report["outputs"][0].keys()


@pytest.mark.parametrize("name", ["report.json", "matrix.json"])
def test_a_stored_baseline_is_paired_with_its_run(parity, name):
    saved = json.loads((STORED / "report.json").read_text())["outputs"][0]
    ended = parity("PRECISION=int8", f"BASELINE={STORED / name}")
    assert (ended.verdict, ended.report["outputs"][0]["baseline"]) == ("pass", saved["value"]), ended.text


def test_stored_shards_merge(make):
    ended = make(f"MERGE={STORED}/shard*.json", target="matrix")
    assert (ended.status, ended.report["message"]) == (0, "2 pass."), ended.text


def test_a_stored_reproducer_shows_its_fault(parity):
    assert "FAIL odd" in parity(f"CONFIG={STORED}/reproducer/model.config").text
    assert "PASS odd" in parity(f"CONFIG={STORED}/reproducer/model.config", "ENGINE=litert").text


def test_stored_shards_of_different_models_do_not_merge(make, tmp_path):
    other = json.loads((STORED / "shard2.json").read_text())
    other["cells"][0]["report"]["hashes"]["model"] = "0" * 64
    (tmp_path / "other.json").write_text(json.dumps(other))
    make(f"MERGE={STORED}/shard1.json,other.json", target="matrix").assert_error("differ in the model")
