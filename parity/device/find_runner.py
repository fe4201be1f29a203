"""Finds the program that runs the model on a device, and the libraries to put beside it."""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlparse

from parity.core import cache, process
from parity.core.errors import Error
from parity.core.keys import Config
from parity.core.paths import PACKAGE
from parity.core.records import Device
from parity.device import archive, toolchain

RESERVED = ("runner", "run.sh", "links.sh", "engine.sh", "in", "out", "cache", "room", "first", "status")


@dataclass(frozen=True)
class OwnRunner:
    """A runner that Parity compiles for an engine."""

    source: str  # within Parity's package
    libraries: dict[str, list[str]]  # what it loads on each runtime, the main one first
    package: str  # the engine's Python package, which holds those libraries for Linux


def built_by_bazel(events: Path, target: str) -> Path:
    happened = [json.loads(line) for line in events.read_text().splitlines()]
    uris = {file.get("uri", "") for event in happened for file in event.get("namedSetOfFiles", {}).get("files", [])}
    files = [Path(unquote(urlparse(uri).path)) for uri in sorted(uris) if uri.startswith("file:")]
    files = [file for file in files if file.name == target.replace(":", "/").rpartition("/")[2]] or files
    if len(files) != 1:
        raise Error(f"{target} builds {len(files)} files on this machine; set BAZEL_TARGET to one cc_binary.")
    return files[0]


def compiled(source: Path, config: Config, device: Device) -> Path:
    compiler = toolchain.tool("gcc", device, config)

    def make(folder: Path, log: Path) -> None:
        command = [*compiler, "-O2", "-fPIE", "-pie", "-o", str(folder / "runner"), str(source), "-ldl"]
        process.call(command, "Compiling the runner", log, config.timeout or 600)

    return cache.ensure(config.build_dir, lambda: cache.name("runner", compiler, source), make) / "runner"


def from_wheel(config: Config, device: Device, package: str, needed: str) -> Path:
    """For a Linux board, the engine's own Python package holds its native libraries."""
    machine = toolchain.ABIS[device.abi].machines[0]
    if device.android or machine not in ("aarch64", "x86_64"):
        raise Error(
            f"The runner needs {needed} for this device; name it in RUNNER_FILES, or its archive in LIBRARY_URL."
        )

    def make(folder: Path, log: Path) -> None:
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "-d", str(folder)]
        command += ["--python-version", "3.11", "--platform", f"manylinux_2_27_{machine}", package]
        process.call(
            command, f"Fetching {package} for the device (RUNNER_FILES can stand in)", log, config.timeout or 1800
        )
        for wheel in list(folder.glob("*.whl")):
            archive.unpack(wheel, folder / "files", package)
            wheel.unlink()

    return cache.ensure(config.build_dir, lambda: cache.name("library", package, machine), make) / "files"


def for_device(
    config: Config, device: Device, own: OwnRunner | None, events: Path
) -> tuple[Path | None, dict[str, Path]]:
    """There is no runner to push when RUNNER_COMMAND calls a program that is on the device already."""
    runner, remedy = config.runner, "correct RUNNER or ANDROID_ABI"
    if config.bazel_target:
        runner = built_by_bazel(events, config.bazel_target)
        remedy = "correct BAZEL_FLAGS: from Bazel 7 on, --cpu and --crosstool_top are ignored and --platforms decides"
    elif own and not (runner or config.runner_command):
        runner, remedy = compiled(PACKAGE / own.source, config, device), "correct CROSS_COMPILE"
    libraries = archive.shared_libraries(archive.library(config, device.abi), device.abi)
    for file in filter(None, config.runner_files or []):
        if file.name in RESERVED or file.name.startswith("model.") or "\\" in file.name or "\n" in file.name:
            raise Error(f"RUNNER_FILES cannot bring a file named {file.name}; rename it.")
        if toolchain.abi_of(toolchain.head_of(file)) not in (device.abi, None):
            raise Error(f"{file} is not built for {device.abi}; correct RUNNER_FILES or ANDROID_ABI.")
        libraries[file.name] = file
    if runner:
        toolchain.check_program(runner, device, remedy)
        wanted = own.libraries.get(config.runtime, []) if own else []
        if own and wanted and wanted[0] not in libraries and wanted[0].encode() in runner.read_bytes():
            offered = archive.shared_libraries(from_wheel(config, device, own.package, wanted[0]), device.abi)
            libraries = {name: offered[name] for name in wanted if name in offered} | libraries
    return runner, libraries
