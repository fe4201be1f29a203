"""The real adb, adbd, ssh and sshd, and every way in which they can lose or fake a result."""

import os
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


def test_a_frozen_device(linked):
    linked.prepare()
    linked("kill -STOP $(cat $RIG/1*.pid); validate TIMEOUT=2").assert_error("did not finish in 2 s")


def test_a_link_lost_after_the_outputs_were_written(linked, tmp_path, real_runner):
    program(tmp_path / "slow", './real "$@"; touch /data/local/tmp/cut; sleep 987')
    down, up = "adb disconnect", "adb connect 127.0.0.1:6001; adb wait-for-device"
    if "RIG_SSH" in linked.environment:  # Its sessions end, and no new one can start.
        down = "mv $RIG/1/etc/ssh/authorized $RIG; kill $(pgrep -P $(cat $RIG/1.ssh.pid)) $(pgrep -x ssh)"
        up = "mv $RIG/authorized $RIG/1/etc/ssh"
    cut = f"until [ -e $RIG/1/data/local/tmp/cut ]; do sleep 0.1; done; rm $RIG/1/data/local/tmp/cut; {down}"
    again = f"{up}; validate REPORT=next.json"
    script = f"({cut}) >/dev/null & validate RUNNER=slow; first=$?; ({again}) >next 2>&1; exit $first"
    linked(script, config=real_runner).assert_error("link to", "was lost")
    assert "PASS" in (tmp_path / "next").read_text() and linked.left == []


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo no licence; exit 3", ["exit status 3", "no licence"]),
        ('./real "$@"; rm out/8_0.raw', ["8_0.raw"]),
        ('./real "$@"; echo >>out/3_0.raw', ["21 bytes"]),
    ],
)
def test_a_runner_that_fails_or_writes_too_little(rig, tmp_path, real_runner, script, words):
    program(tmp_path / "bad", script)
    rig.validate("RUNNER=bad", config=real_runner).assert_error(*words)
    assert rig.left == []


def test_the_last_run_s_outputs_do_not_stand_in(linked, tmp_path):
    program(tmp_path / "idle", "exit 0")
    linked("validate >/dev/null 2>&1 && validate RUNNER=idle").assert_error("without writing")


def test_a_runner_that_crashes_or_hangs(linked, tmp_path, real_runner):
    program(tmp_path / "crashes", './real "$@"; kill -SEGV $$')
    linked.validate("RUNNER=crashes", config=real_runner).assert_error("crashed (SIGSEGV)", "passes on the host")
    assert linked.left == []
    program(tmp_path / "hangs", "trap '' HUP TERM; sleep 987")
    linked("validate RUNNER=hangs TIMEOUT=5").assert_error("The runner (production pass) did not finish in 5 s")
    assert linked.left == []


def test_a_full_device(linked, tmp_path, real_runner):
    linked("validate", RIG_DISK="2m").assert_error("is full")
    assert linked.left == []
    program(tmp_path / "fills", 'cat /dev/zero >filler 2>/dev/null; ./real "$@" 2>/dev/null')
    linked("validate RUNNER=fills", config=real_runner, RIG_DISK="20m").assert_error("is full")
    assert linked.left == []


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


def test_only_what_changed_or_was_damaged_is_pushed_again(linked, tmp_path):
    """A file that is pushed again has a new inode. The sweep of old files spares one that is not Parity's."""
    store = "$RIG/1/data/local/tmp/mine/store"
    old = f"mkdir -p {store}; touch -d '20 days ago' {store}/notes {store}/{'0' * 64}"
    damage = f"printf 12345678 | dd conv=notrunc of=$(find {store} -type f -size -20 -size +0 | head -1) 2>/dev/null"
    steps = [old, f"validate; ls -i {store} >first", f"validate SEED=3; ls -i {store} >second", damage]
    linked.prepare("SEED=3")
    ended = linked("; ".join([*steps, f"validate && ls -i {store} >third"]), config="DEVICE_DIR=/data/local/tmp/mine")
    first, second, third = (
        set(map(str.strip, (tmp_path / name).read_text().splitlines())) for name in ("first", "second", "third")
    )
    assert ended.status == 0, ended.text
    assert (len(first), len(second - first), len(third - second)) == (4, 0, 1)
    assert any(line.endswith(" notes") for line in third)


def test_names_stay_text(linked, tmp_path, real_runner):
    odd = "a b'c\"$HOME`touch ran`;é"
    (tmp_path / odd).mkdir()
    shutil.copy(EXAMPLE, tmp_path / odd / f"{odd}.pb")
    (tmp_path / f"{odd}.so").write_text("data")
    program(tmp_path / odd / "runner", f'grep -q data {shlex.quote(odd)}.so && ./real "$@"')
    keys = {"TF_MODEL_FILE_PATH": f"{odd}/{odd}.pb", "BUILD_DIR": f"{odd}/build", "RUNNER": f"{odd}/runner"}
    keys["DEVICE_DIR"] = f"/data/local/tmp/{odd}"
    config = real_runner + f"RUNNER_FILES=$RUNNER_FILES:{shlex.quote(odd)}.so\n"
    ended = linked.validate(config=config + "".join(f"{key}={shlex.quote(value)}\n" for key, value in keys.items()))
    assert ended.status == 0, ended.text
    assert linked.left == [] and not (tmp_path / "ran").exists()


def test_an_interruption_cleans_up(linked, tmp_path):
    program(tmp_path / "slow", "touch started; trap '' HUP; sleep 987")
    started = "until find $RIG/1/data -name started 2>/dev/null | grep -q .; do sleep 0.1; done"
    linked(f"{HOME}/run_device.sh model.config RUNNER=slow & {started}; kill $!; wait $!").assert_error("Interrupted")
    assert linked.left == []


def test_a_board_is_named_in_the_report_and_keeps_its_files_at_home(rig, tmp_path):
    """It needs no adb, and its login script may print what it likes."""
    rig.use_ssh()
    chatty = "mkdir $RIG/1/data/local/tmp/.ssh; echo 'printf welcome' >$RIG/1/data/local/tmp/.ssh/rc"
    store = "ls $RIG/1/data/local/tmp/.cache/parity/store >stored"
    ended = rig(f"{chatty}; validate ANDROID_ABI=arm64-v8a && {store}", **adb_that(tmp_path, "*run.sh*) exit 1"))
    assert (ended.status, ended.report["device"]["serial"]) == (0, "board1"), ended.text
    assert set((tmp_path / "stored").read_text().split()) == set(ended.report["device"]["files"].values())


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (": >$RIG/known_hosts", "host key"),
        ("echo [127.0.0.1]:2201 $(cat $RIG/key.pub) >$RIG/known_hosts", "host key"),
        (": >$RIG/1/etc/ssh/authorized", "ssh-copy-id"),
        ("kill -9 $(cat $RIG/1.ssh.pid); sleep 0.2", "Connection refused"),
    ],
)
def test_a_board_that_ssh_does_not_trust_or_reach(rig, fault, words):
    rig.use_ssh()
    rig(f"{fault}; validate").assert_error(words, "board1")


def test_ssh_reports_success_and_copied_nothing(rig, tmp_path):
    rig.use_ssh()
    (tmp_path / "bin").mkdir()
    program(tmp_path / "bin/ssh", 'case "$*" in *"cat >"*) exit 0 ;; esac; exec /usr/bin/ssh "$@"')
    rig("validate", PATH=f"{tmp_path / 'bin'}:{os.environ['PATH']}").assert_error("push reported success")
    assert rig.left == []
