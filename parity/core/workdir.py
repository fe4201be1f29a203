"""One run: a private folder in BUILD_DIR where its steps meet, from the settings to the report.

    settings.json          the config as bash gave it, once, so that every step sees the same
    reference, converted   the names of the cached folders that this run uses
    job/, actual/          what run_device.sh was given, and the engine's tensors
    error                  the first failed step's message

A run that got as far as `actual/` is kept as run-HASH, in place of the last one with the same settings.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from parity import Error, engines, report
from parity.core import cache, config, process
from parity.core.keys import KEYS, Config, parse
from parity.steps import baseline

# Keys that change what the engine does, beyond the reference and the conversion.
RUN_KEYS = (
    "RUNTIME",
    "RUNNER",
    "THREADS",
    "MPC_PROTOCOL",
    "MPSPDZ_HOME",
    "MACE_HOME",
    "BACKEND",
    "PRECISION_MODE",
    "CONVERTED_",
    "ANDROID_SERIAL",
    "ANDROID_ABI",
    "TUNING_",
    "LIMIT_",
    "DSP_",
    "BAZEL",
    "LIBRARY",
)


@dataclass(frozen=True)
class Run:
    folder: Path
    given: config.Given
    config: Config

    @property
    def report(self) -> Path:
        return self.config.report or self.config.build_dir / "report.json"

    @property
    def reference(self) -> Path:
        return self.config.build_dir / (self.folder / "reference").read_text()

    @property
    def converted(self) -> Path:
        return self.config.build_dir / (self.folder / "converted").read_text()

    @cached_property
    def kept(self) -> Path:
        settings = [getattr(self.config, key.lower()) for key in KEYS if key.startswith(RUN_KEYS)]
        names = [self.reference.name, self.converted.name, self.is_probe]
        return self.config.build_dir / cache.name("run", names, settings)

    @property
    def is_probe(self) -> bool:
        """A run that another run makes for its diagnosis, and that neither replaces a kept one nor is diagnosed."""
        return (self.folder / "probe").exists()

    @property
    def settings(self) -> dict[str, str]:
        return {name: value for name, (value, _) in self.given.items() if value}

    @property
    def log(self) -> Path:
        return self.kept.with_suffix(".log")

    def recall(self) -> None:
        """Makes this run stand for the last one of this very model, data and engine."""
        (self.folder / "reference").write_text(cache.reference_name(self.config))
        (self.folder / "converted").write_text(cache.conversion_name(self.config))
        if not all(folder.is_dir() for folder in (self.reference, self.converted, self.kept)):
            raise Error("This model has not been run to the end with these settings; run `make validate` with them.")

    def announce(self, result: Path, target: str) -> None:
        """A step that was run alone prints where its result is; in a chain it keeps quiet."""
        if Path(target) != self.folder:
            print(result)

    def cached(self, kind: str, named: Callable[[Config], str], what: str, command: list[str]) -> Path:
        """The reference or the conversion: from the cache, or else made by `command RUN FOLDER`."""

        def make(folder: Path, log: Path) -> None:
            arguments = [*command, str(self.folder), str(folder)]
            process.call(arguments, what, log, self.config.timeout or 1800, (self.folder / "error").exists)
            if not any(folder.iterdir()):
                raise Error(f"{what} ended without writing anything; its command and output are in {log}")

        folder = cache.ensure(self.config.build_dir, lambda: named(self.config), make)
        (self.folder / kind).write_text(folder.name)
        return folder


def load(folder: str) -> Run:
    given = cache.read_json(Path(folder, "settings.json"))
    return Run(Path(folder), given, config.build(given))


def check(settings: Config) -> None:
    """Refuses what cannot work before anything is installed or converted."""
    supports = engines.declared(settings.engine, "SUPPORTS")
    if settings.wanted_precision not in supports.get(settings.runtime, ()):
        offer = "; ".join(f"{runtime}: {', '.join(precisions)}" for runtime, precisions in supports.items())
        asked = f"RUNTIME={settings.runtime} with PRECISION={settings.wanted_precision}"
        raise Error(f"ENGINE={settings.engine} does not support {asked}; choose from {offer}.")
    if settings.tf_model_file_path or not (settings.stands_in and settings.converted_model):
        cache.model_path(settings)
    if settings.converted_model and not settings.converted_model.is_file():
        raise Error(f"There is no file at {settings.converted_model}; correct CONVERTED_MODEL.")
    if settings.engine_python and not shutil.which(settings.engine_python):
        raise Error(f"{settings.engine_python} is not a program; correct ENGINE_PYTHON.")
    if settings.baseline:
        baseline.reports(settings.baseline)
    if settings.out_values and settings.expected_data:
        raise Error("OUT_VALUES and EXPECTED_DATA both stand in for TensorFlow; set one of them.")
    if settings.expected_data and not (settings.expected_data.is_file() and settings.input_data):
        raise Error(f"EXPECTED_DATA needs a file at {settings.expected_data}, and the INPUT_DATA that it belongs to.")
    if (settings.backend or settings.precision_mode) and settings.engine != "mnn":
        raise Error(f"BACKEND and PRECISION_MODE would not reach ENGINE={settings.engine}; leave them out.")
    needed = engines.declared(settings.engine, "CONVERTER_PYTHON")
    if needed and not settings.converted_model and not (settings.engine_python and settings.mace_home):
        raise Error(
            f"ENGINE={settings.engine} needs MACE_HOME, a built checkout, and ENGINE_PYTHON, {needed}; set both."
        )
    if settings.runtime != "local":
        check_runner(settings)


def check_runner(settings: Config) -> None:
    for file in filter(None, [settings.runner, *(settings.runner_files or [])]):
        if not file.is_file():
            raise Error(f"There is no file at {file}; correct RUNNER or RUNNER_FILES.")
    if settings.runner and settings.bazel_target:
        raise Error("RUNNER and BAZEL_TARGET both name a runner; set one of them.")
    if (settings.bazel_target or settings.bazel_workspace) and not (
        settings.bazel_target and settings.bazel_workspace and settings.bazel_workspace.is_dir()
    ):
        raise Error("To build with bazel, set BAZEL_WORKSPACE to its folder and BAZEL_TARGET to the runner.")
    if settings.library_url and not settings.library_sha256:
        raise Error("LIBRARY_URL is fetched only if it can be checked; set LIBRARY_SHA256.")
    own = engines.declared(settings.engine, "OWN_RUNNER") or {"libraries": {}}
    if settings.runtime not in own["libraries"] and not (
        settings.runner or settings.bazel_target or settings.runner_command
    ):
        stock = engines.declared(settings.engine, "STOCK_RUNNER")
        raise Error(
            f"Parity has no runner of its own for {settings.engine} on a {settings.runtime}; set RUNNER to {stock}."
        )
    if settings.runner_command and settings.runtime != "cpu" and not settings.runner_proof:
        doubt = f"RUNNER_COMMAND could fall back from the {settings.runtime} to the CPU unnoticed"
        raise Error(f"{doubt}; set RUNNER_PROOF to text that it prints only when it did not.")


def start(file: str, *assignments: str) -> Path:
    """Opens a run. From here on the report says `error`, until a verdict replaces it."""
    given: config.Given = {}

    def place(key: str) -> Path | None:
        found: Path | None = parse(key, *given.get(key, ("", [os.getcwd()])))
        return found

    with report.errors() as ending:
        try:
            config.read(file, list(assignments), given)
        finally:
            precious = [Path(file), place("TF_MODEL_FILE_PATH"), place("CONVERTED_MODEL"), place("BASELINE")]
            ending.begin(place("REPORT") or Path(str(place("BUILD_DIR")), "report.json"), precious)
        settings = config.build(given)
        check(settings)
        return begin(given, settings.build_dir)


def begin(given: config.Given, build_dir: Path) -> Path:
    folder = build_dir / f"run-{os.urandom(8).hex()}.tmp"
    folder.mkdir(parents=True)
    try:
        cache.write_json(folder / "settings.json", given)
    except OSError:
        folder.rmdir()
        raise
    return folder


def close(folder: str) -> None:
    try:
        if Path(folder, "actual").is_dir() and not Path(folder, "error").exists():
            kept = load(folder).kept
            with cache.locked(kept.with_suffix(".log")):
                shutil.rmtree(kept, ignore_errors=True)
                shutil.rmtree(Path(folder, "job"), ignore_errors=True)
                Path(folder).rename(kept)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def opened(target: str, *assignments: str) -> Iterator[Run]:
    """A step's run: the open one that it was handed, or one of its own for a config. Its errors reach the report."""
    own = not Path(target, "settings.json").is_file()
    folder = str(start(target, *assignments)) if own else target
    try:
        with report.errors(first=Path(folder, "error")) as ending:
            run = load(folder)
            ending.file, ending.facts = run.report, {"settings": run.settings}
            yield run
    finally:
        if own:
            close(folder)


def fail(folder: str, message: str) -> None:
    with opened(folder):
        raise Error(message)


def clean(file: str, *assignments: str) -> None:
    given: config.Given = {}
    with contextlib.suppress(Error):  # A broken config is no reason to keep the cache.
        config.read(file, list(assignments), given)
    folder = parse("BUILD_DIR", *given.get("BUILD_DIR", ("", [os.getcwd()])))
    if (folder / "report.json").is_file() and b'"verdict"' in (folder / "report.json").read_bytes():
        report.forget(folder / "report.json")
        (folder / "report.json").unlink()
    cache.clean(folder)
