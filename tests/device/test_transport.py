"""The real adb and adbd, and every way in which they can lose or fake a result."""

import shlex
import shutil
import sys

import pytest

from parity.core.paths import HOME
from tests.support.harness import EXAMPLE, adb_that, program


def test_the_rig_has_no_way_out_and_passes_the_status_on(rig):
    probe = "import socket; socket.socket(socket.AF_VSOCK)"
    ended = rig(
        f"ip -o link | wc -l; adb devices | grep -c 'device$'; {sys.executable} -c '{probe}'; exit 7", devices=2
    )
    assert ended.status == 7 and ended.text.startswith("1\n2\n") and "not supported" in ended.text


def test_no_device(rig):
    rig("validate", devices=0).assert_error("No device")


def test_two_devices_need_a_serial(rig):
    rig("validate", devices=2).assert_error("More than one", "127.0.0.1:6002")
    rig("validate ANDROID_SERIAL=other", devices=2).assert_error("no device other")
    ended = rig("ANDROID_SERIAL=127.0.0.1:6002 validate && ls $RIG/2/data/local/tmp/parity", devices=2)
    assert ended.status == 0 and ended.report["device"]["serial"] == "127.0.0.1:6002"


def test_offline(rig):
    rig('kill -9 "$(cat $RIG/1.pid)"; until adb devices | grep -q offline; do sleep 0.1; done; validate').assert_error(
        "offline"
    )


def test_unauthorized(rig):
    phone = f"{sys.executable} {HOME}/tests/device/unauthorized.py"
    script = f"read -r < <({phone} 2>&1); timeout 2 adb connect 127.0.0.1:6100 >/dev/null; validate"
    rig(script, devices=0).assert_error("unauthorized", "allow USB debugging")


def test_a_frozen_device(rig):
    assert rig("validate").status == 0
    rig('kill -STOP "$(cat $RIG/1.pid)"; validate TIMEOUT=2').assert_error("did not finish in 2 s")


def test_a_link_lost_after_the_outputs_were_written(rig, tmp_path, real_runner):
    program(tmp_path / "slow", './real "$@"; touch /data/local/tmp/cut; sleep 987')
    cut = "until [ -e $RIG/1/data/local/tmp/cut ]; do sleep 0.1; done; rm $RIG/1/data/local/tmp/cut; adb disconnect"
    again = "adb connect 127.0.0.1:6001; adb wait-for-device; validate REPORT=next.json"
    ended = rig(
        f"({cut}) >/dev/null & validate RUNNER=slow; first=$?; ({again}) >next 2>&1; exit $first", config=real_runner
    )
    ended.assert_error("link to 127.0.0.1:6001 was lost")
    assert "PASS" in (tmp_path / "next").read_text() and rig.left == []


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ('./real "$@"; kill -SEGV $$', ["crashed (SIGSEGV)", "passes on the host"]),
        ("echo no licence; exit 3", ["exit status 3", "no licence"]),
        ("exit 0", ["without writing"]),
        ('./real "$@"; rm out/8_0.raw', ["8_0.raw"]),
        ('./real "$@"; echo >>out/3_0.raw', ["21 bytes"]),
        ("trap '' HUP TERM; sleep 987", ["did not finish in 3 s"]),
    ],
)
def test_a_runner_that_crashes_hangs_or_writes_too_little(rig, tmp_path, real_runner, script, words):
    program(tmp_path / "bad", script)
    limit = "TIMEOUT=3" * ("sleep" in script)
    rig(f"validate >/dev/null && validate RUNNER=bad {limit}", config=real_runner).assert_error(*words)
    assert rig.left == []


def test_a_full_device(rig, tmp_path, real_runner):
    rig("validate", RIG_DISK="2m").assert_error("is full")
    assert rig.left == []
    program(tmp_path / "fills", 'cat /dev/zero >filler 2>/dev/null; ./real "$@" 2>/dev/null')
    rig("validate RUNNER=fills", config=real_runner, RIG_DISK="20m").assert_error("is full")
    assert rig.left == []


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("*push*store*) exit 0", "push reported success"),
        ("*push*files*) exit 0", "push reported success"),
        ("*pull*) exit 0", "pull reported success"),
        ('*pull*) /usr/bin/adb "$@"; cp "$5/0_0.raw" "$5/1_0.raw"; exit 0', "1_0.raw did not arrive whole"),
        ("*run.sh*) exit 0", "was lost"),
    ],
)
def test_adb_reports_success_and_did_something_else(rig, tmp_path, case, words):
    rig("validate", **adb_that(tmp_path, case)).assert_error(words)
    assert rig.left == []


def test_only_what_changed_or_was_damaged_is_pushed_again(rig, tmp_path):
    environment = adb_that(tmp_path, "*push*store*) printf x >>pushed")
    damage = "printf 12345678 | dd conv=notrunc of=$(find $RIG/1/data/local/tmp/parity/store -type f -size -20)"
    steps = ["validate", "validate SEED=3", f"({damage}) 2>/dev/null", "validate"]
    assert rig(" && printf ' ' >>pushed && ".join(steps), **environment).status == 0
    assert (tmp_path / "pushed").read_text() == "xxx   x"


def test_names_stay_text(rig, tmp_path, real_runner):
    odd = "a b'c\"$HOME`touch ran`;é"
    (tmp_path / odd).mkdir()
    shutil.copy(EXAMPLE, tmp_path / odd / f"{odd}.pb")
    (tmp_path / f"{odd}.so").write_text("data")
    program(tmp_path / odd / "runner", f'grep -q data {shlex.quote(odd)}.so && ./real "$@"')
    keys = {"TF_MODEL_FILE_PATH": f"{odd}/{odd}.pb", "BUILD_DIR": f"{odd}/build", "RUNNER": f"{odd}/runner"}
    keys["DEVICE_DIR"] = f"/data/local/tmp/{odd}"
    config = real_runner + f"RUNNER_FILES=$RUNNER_FILES:{shlex.quote(odd)}.so\n"
    ended = rig("validate", config=config + "".join(f"{key}={shlex.quote(value)}\n" for key, value in keys.items()))
    assert ended.status == 0, ended.text
    assert rig.left == [] and not (tmp_path / "ran").exists()


def test_an_interruption_cleans_up(rig, tmp_path):
    program(tmp_path / "slow", "touch started; trap '' HUP; sleep 987")
    started = "until ls $RIG/1/data/local/tmp/parity/*/started >/dev/null 2>&1; do sleep 0.1; done"
    rig(f"{HOME}/run_device.sh model.config RUNNER=slow & {started}; kill $!; wait $!").assert_error("Interrupted")
    assert rig.left == []
