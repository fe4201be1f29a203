"""The job folder that run_device.sh runs without knowing the engine. The shell calls these functions in turn.

settings   flat KEY=value lines, for the shell to source
run.sh     for RUNTIME=local: a POSIX script that leaves its results in out/
files/     for a device: what is pushed for each pass, with a run.sh that takes the pass's name
store/     for a device: large files by their SHA-256, which files/links.sh gives their names
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from pathlib import Path

from parity import Error, engines
from parity.core import cache, process
from parity.core import workdir as run

DEVICE_SCRIPT = """export LD_LIBRARY_PATH="$PWD:.${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
export LIMIT_OPENCL_KERNEL_TIME={config.limit_opencl_kernel_time} DSP_MODE={config.dsp_mode}
if [ "$1" = tune ]; then export TUNING={tuning} SAMPLES=1; else export TUNING=0 SAMPLES={samples}; fi
mkdir -p out cache && . ./engine.sh
"""


def add_settings(job: Path, **settings: object) -> None:
    with (job / "settings").open("ab") as file:
        file.writelines(os.fsencode(f"{name}={shlex.quote(str(value or ''))}\n") for name, value in settings.items())


def host_command(current: run.Run, folder: Path) -> list[str]:
    return process.parity("steps.convert", "run_here", current.folder, folder, python=engines.python(current.config))


def time_limit(current: run.Run, device: bool) -> int:
    slack, slower = (300, 2000) if device else (60, 100)
    usual = slack + slower * cache.read_json(current.reference / "about.json")["seconds"]
    usual += engines.declared(current.config.engine, "EXTRA_SECONDS") or 0
    return max(1, round(current.config.timeout or usual))


def prepare(folder: str) -> None:
    with run.opened(folder) as current:
        config, job = current.config, current.folder / "job"
        with cache.locked(current.log):  # If this run fails, the last one must not stand in for it.
            shutil.rmtree(current.kept, ignore_errors=True)
        job.mkdir()
        (job / "run.sh").write_bytes(os.fsencode(f"exec {shlex.join(host_command(current, job / 'out'))}\n"))
        seconds = time_limit(current, config.runtime != "local")
        add_settings(job, RUNTIME=config.runtime, ENGINE=config.engine, LOG=current.log)
        add_settings(job, TIMEOUT=seconds, QUICK=min(seconds, 30), BUILD_TIMEOUT=max(1, round(config.timeout or 7200)))
        add_settings(job, ANDROID_SERIAL=config.android_serial, DEVICE_DIR=config.device_dir)
        add_settings(job, LEFTOVERS=config.build_dir / "leftover")


def provide(folder: str) -> None:
    """Once the device is known: fetches the library for it, which bazel may need."""
    from parity.device import archive, toolchain

    with run.opened(folder) as current:
        config, job = current.config, current.folder / "job"
        device = toolchain.device(job / "device", config)
        known = {"abi": device.abi, "library": archive.library(config, device.abi)}
        flags = [toolchain.fill(flag, known, "BAZEL_FLAGS") for flag in config.bazel_flags or []]
        add_settings(job, BAZEL_WORKSPACE=config.bazel_workspace, BAZEL_TARGET=config.bazel_target)
        add_settings(job, BAZEL_FLAGS=shlex.join(flags))


def in_engine(current: run.Run, function: str, what: str) -> None:
    runner = (current.folder / "job/runner").read_bytes()
    command = process.parity(
        "steps.convert", function, current.folder, os.fsdecode(runner), python=engines.python(current.config)
    )
    process.call(command, what, current.log, current.config.timeout or 1800)


def stage(folder: str) -> None:
    from parity.device import find_runner as provide_runner
    from parity.device import toolchain

    with run.opened(folder) as current:
        config, job = current.config, current.folder / "job"
        device = toolchain.device(job / "device", config)
        runner, libraries = provide_runner.for_device(config, device, job / "events")
        named = libraries | {file.name: file for file in cache.model_files(current.converted)}
        named |= {"runner": runner} if runner else {}
        hashes = {name: cache.sha256(file) for name, file in named.items()}
        for part in "files", "store":
            (job / part).mkdir()
        for digest, file in {hashes[name]: file for name, file in named.items()}.items():
            (job / "store" / digest).symlink_to(file.resolve())
        # adbd may not make links on Android, though its shell may.
        links = "".join(f"ln -s ../store/{digest} ./{shlex.quote(name)}\n" for name, digest in hashes.items())
        (job / "files/links.sh").write_bytes(os.fsencode(links))
        samples = cache.read_json(current.reference / "inputs/tensors.json")["samples"]
        tuning = int(config.tuning_or_not != "0")
        (job / "files/run.sh").write_text(DEVICE_SCRIPT.format(config=config, tuning=tuning, samples=samples))
        (job / "runner").write_bytes(os.fsencode(runner or os.devnull))
        cache.write_json(job / "facts.json", {"device": vars(device) | {"files": hashes}})
        in_engine(current, "stage", "Preparing the inputs")


def verify(folder: str, direction: str, here: str) -> None:
    """Holds the hashes that the device has just printed against the files on this side."""
    with run.opened(folder) as current:
        job = current.folder / "job"
        lines = re.findall(r"(?m)^([0-9a-f]{64}) +\./(.*?)\r?$", os.fsdecode((job / "said").read_bytes()))
        there = {name: digest for digest, name in lines}
        ours = {str(file.relative_to(here)): cache.sha256(file) for file in Path(here).rglob("*") if file.is_file()}
        if direction == "push":
            ours |= cache.read_json(job / "facts.json")["device"]["files"]
        if wrong := sorted(name for name in ours.keys() | there.keys() if ours.get(name) != there.get(name)):
            found = f"adb {direction} reported success, but {wrong[0]} did not arrive whole"
            raise Error(f"{found}; check the cable and the free space, and run again. Log: {current.log}")


def collect(folder: str) -> None:
    with run.opened(folder) as current:
        job = current.folder / "job"
        in_engine(current, "collect", "Reading the outputs")
        if (job / "files/cache").is_dir():
            (job / "files/cache").rename(job / "actual/cache")
        (job / "actual").rename(current.folder / "actual")


def on_host(current: run.Run) -> tuple[str, str]:
    """The same converted model's verdict on this machine, and what that says of a failure on the device."""
    from parity import report
    from parity.steps import judge as outputs

    folder, precision = current.folder / "host", cache.read_json(current.converted / "about.json")["precision"]
    try:
        process.call(host_command(current, folder), "Trying the host", current.log, time_limit(current, False))
        verdict = report.decisive(outputs.judge_run(current.config, precision, current.reference, folder))["verdict"]
    except Error:
        verdict = "error"
    return verdict, {
        "pass": "The same converted model passes on the host, so the fault lies with the device or its runner.",
        "fail": "The same converted model fails on the host too, so look at the conversion first.",
    }.get(verdict, f"On the host the same converted model gives no verdict ({verdict}); try RUNTIME=local.")


def blame(folder: str, message: str) -> None:
    with run.opened(folder) as current:
        problem, _, log = message.rpartition(" Log: ")
        raise Error(f"{problem} {on_host(current)[1]} Log: {log}")
