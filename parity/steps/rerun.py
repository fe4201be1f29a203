"""The Makefile's chain in Python, for whatever has to validate by itself: a retry, a bisection, a matrix's cell."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent import futures
from contextlib import AbstractContextManager
from pathlib import Path

from parity.core import cache, config, disk, process, workdir
from parity.core.errors import Error
from parity.core.keys import KEYS, Config
from parity.core.paths import HOME
from parity.core.records import Report
from parity.core.workdir import Run
from parity.steps import convert, judge, reference
from parity.steps import run as run_step
from parity.steps.provenance import provenance

NO_LIMIT = 10**9  # run_device.sh keeps its own time limits


def make_both_sides(run: Run) -> None:
    """The reference and the conversion, side by side. The first to fail stops the other."""
    if run.in_process:  # The user's own function is called on the user's thread.
        reference.ensure(run)
        convert.ensure(run)
        return
    with futures.ThreadPoolExecutor() as pool:
        steps = [pool.submit(reference.ensure, run), pool.submit(convert.ensure, run)]
        try:
            for step in futures.as_completed(steps):
                step.result()
        except BaseException:
            (run.folder / "stop").touch()
            raise


def device_turn(settings: Config) -> AbstractContextManager[None]:
    """A device gets one run at a time, whichever matrix that belongs to."""
    if settings.runtime == "local" or not settings.device_name:
        return contextlib.nullcontext()
    return disk.locked(Path(tempfile.gettempdir(), f"parity-{cache.digest(os.getuid(), settings.device_name)}.lock"))


def run_engine(run: Run) -> None:
    command = ["env", f"PYTHON={sys.executable}", "bash", str(HOME / "run_device.sh"), "--no-judge", str(run.folder)]
    try:
        with device_turn(run.config):
            process.call(command, f"Running {run.config.engine}", run.folder / "log", NO_LIMIT, grace=15)
    except Error:
        if (run.folder / "error").exists():  # It has said why.
            raise process.unpack((run.folder / "error").read_bytes()) from None
        raise


def chain(run: Run) -> Report:
    """All steps of an open run."""
    make_both_sides(run)
    run_engine(run)
    return judge.judge(run)


@contextlib.contextmanager
def other_run(run: Run, given: config.Given, same_conversion: bool = False) -> Iterator[Run]:
    """A run under other settings whose engine has run. It neither writes a report nor replaces a kept run."""
    given = given | {"REPORT": (os.devnull, ["/"]), "BUILD_DIR": (str(run.config.build_dir), ["/"])}
    folder = workdir.begin(given, run.config.build_dir)
    try:
        (folder / "probe").touch()
        if run.in_process:
            (folder / workdir.IN_PROCESS).touch()
        other = workdir.load(folder)
        if same_conversion:
            other.use("converted", run.converted.name)
            reference.ensure(other)
        else:
            make_both_sides(other)
        run_engine(other)
        yield other
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def probe(run: Run, given: config.Given) -> Report:
    """The report of the chain under other settings."""
    try:
        with other_run(run, given) as other:  # At fp32 a reference file meets itself, and is meant to.
            return judge.with_verdict(provenance(other), other, other.actual)
    except Error as problem:
        return Report(message=str(problem))


def at_fp32(run: Run) -> Report:
    """The same conversion at full precision, which an engine's own precision mode must not undo."""
    given = {name: value for name, value in run.given.items() if not KEYS[name].sets_precision}
    return probe(run, given | {"PRECISION": ("fp32", [])})


def on_host(run: Run) -> tuple[str, str]:
    """The same converted model's verdict on this machine, and what that says of a failure on the device."""
    folder = run.folder / "host"
    try:
        seconds = run_step.time_limit(run, on_device=False)
        process.call(run_step.host_command(run, folder), "Trying the host", run.log, seconds)
        verdict = Report().with_outputs(judge.outputs_in(run, folder)).verdict
    except Error:
        verdict = "error"
    meanings = {
        "pass": "The same converted model passes on the host, so the fault lies with the device or its runner.",
        "fail": "The same converted model fails on the host too, so look at the conversion first.",
    }
    return verdict, meanings.get(
        verdict, f"On the host the same converted model gives no verdict ({verdict}); try RUNTIME=local."
    )
