import os
import shlex
import subprocess

import pytest

from parity.core.paths import HOME
from tests.support.harness import EXAMPLE, finish

RIG = HOME / "tests/device/rig.sh"


@pytest.fixture(scope="session")
def rig_starts():
    if not (os.environ.get("PARITY_NEEDS_RIG") or (HOME / ".rig/recipe").exists()):
        pytest.skip("the device rig is not installed: run tests/device/install.sh")
    tried = subprocess.run([RIG, "1", "true"], capture_output=True, text=True)
    if tried.returncode:
        (pytest.fail if os.environ.get("PARITY_NEEDS_RIG") else pytest.skip)(
            f"the device rig cannot start: {tried.stderr}"
        )


@pytest.fixture
def rig(rig_starts, tmp_path, shared_build):
    """Runs a script beside fresh rig devices. In it, `validate` is run_device.sh on the example, on x86-64 unless told
    otherwise. The exit status is the script's, and what is left on the first device goes to `rig.left`."""
    common = f"TF_MODEL_FILE_PATH='{EXAMPLE}'\nBUILD_DIR={shared_build}\n"
    common += "RUNTIME=cpu\nANDROID_ABI=x86_64\nREPORT=report.json\n"

    def run(script, devices=1, config="", **environment):
        (tmp_path / "model.config").write_text(common + config)
        script = f"""validate() {{ {shlex.quote(str(HOME))}/run_device.sh model.config "$@"; }}
            ({script}); status=$?
            (cd "$RIG/1/data/local/tmp" && find . -type f -not -path '*/store/*') >left 2>/dev/null
            pgrep -fc '^sleep 987' >sleepers; exit $status"""
        command = [RIG, devices, "bash", "-c", script]
        ended = finish(command, tmp_path, tmp_path / "report.json", env=os.environ | environment)
        run.left = (tmp_path / "left").read_text().split() + ["a process"] * int((tmp_path / "sleepers").read_text())
        return ended

    return run


@pytest.fixture
def real_runner(tmp_path):
    """Config lines that put Parity's runner and LiteRT on the device, for a stand-in script to call as ./real."""
    subprocess.run(
        ["gcc", "-Wall", "-Wextra", "-Werror", HOME / "parity/runner/runner.c", "-o", tmp_path / "real"], check=True
    )
    import ai_edge_litert

    return f"RUNNER_FILES='real:{ai_edge_litert.__path__[0]}/libLiteRt.so'\n"
