"""Finds the program that runs the model on a device, and the libraries to put beside it."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlparse

from parity.core import cache, process
from parity.core.errors import Error
from parity.core.keys import Config
from parity.core.paths import PACKAGE
from parity.core.records import Device
from parity.device import archive, prebuilt, toolchain, zig

RESERVED = ("runner", "run.sh", "links.sh", "engine.sh", "in", "out", "cache", "room", "first", "status")


@dataclass(frozen=True)
class OwnRunner:
    """A runner that Parity compiles for an engine."""

    source: str  # within Parity's package
    libraries: dict[str, list[str]]  # what it loads on each runtime, the main one first
    package: str  # the engine's Python package, which holds those libraries for Linux
    android: prebuilt.Server | None = None

    def loads(self, runtime: str, device: Device) -> list[str]:
        return (self.android.libraries if device.android and self.android else self.libraries).get(runtime, [])


def built_by_bazel(events: Path, target: str) -> Path:
    happened = [json.loads(line) for line in events.read_text().splitlines()]
    uris = {file.get("uri", "") for event in happened for file in event.get("namedSetOfFiles", {}).get("files", [])}
    files = [Path(unquote(urlparse(uri).path)) for uri in sorted(uris) if uri.startswith("file:")]
    files = [file for file in files if file.name == target.replace(":", "/").rpartition("/")[2]] or files
    if len(files) != 1:
        raise Error(f"{target} builds {len(files)} files on this machine; set BAZEL_TARGET to one cc_binary.")
    return files[0]


def compiled(source: Path, config: Config, device: Device) -> Path:
    uses_zig = toolchain.uses_zig("gcc", device, config)
    compiler = [zig.program(device)] if uses_zig else toolchain.tool("gcc", device, config)

    def make(folder: Path, log: Path) -> None:
        commands = [[*compiler, "-O2", "-fPIE", "-pie", "-o", str(folder / "runner"), str(source), "-ldl"]]
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            if uses_zig:
                commands = zig.runner_commands(source, device, Path(scratch), folder / "runner")
            for command in commands:
                process.call(command, "Compiling the runner", log, config.timeout or 600)

    deciding = compiler, source, device.abi, device.android
    return cache.ensure(config.build_dir, lambda: cache.name("runner", *deciding), make) / "runner"


def given_libraries(config: Config, device: Device, needed: list[str]) -> dict[str, Path]:
    """From LIBRARY_URL and RUNNER_FILES. A file for no known ABI goes along unchecked, unless the runner loads it."""
    own_files = list(filter(None, config.runner_files or []))
    lacking = [name for name in needed if name not in (file.name for file in own_files)]
    libraries = archive.libraries_for(archive.library(config, device.abi), device, lacking)
    for file in own_files:
        if file.name in RESERVED or file.name.startswith("model.") or "\\" in file.name or "\n" in file.name:
            raise Error(f"RUNNER_FILES cannot bring a file named {file.name}; rename it.")
        if file.name in needed or toolchain.abi_of(toolchain.head_of(file)):
            toolchain.check_binary(file, device, "correct RUNNER_FILES")
        libraries[file.name] = file
    return libraries


def fetched_libraries(config: Config, device: Device, own: OwnRunner, needed: list[str]) -> dict[str, Path]:
    if device.android and own.android:
        return prebuilt.from_server(config, device, own.android, own.package.partition("==")[2], needed)
    offered = archive.libraries_for(prebuilt.from_wheel(config, device, own.package, needed[0]), device)
    return {name: offered[name] for name in needed if name in offered}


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
    if runner:
        toolchain.check_program(runner, device, remedy)
    needed = own.loads(config.runtime, device) if own else []
    libraries = given_libraries(config, device, needed)
    # With the user's own main library nothing is fetched, since its accelerator has to be of the same version.
    if runner and own and needed and needed[0] not in libraries and needed[0].encode() in runner.read_bytes():
        libraries = (
            fetched_libraries(config, device, own, [name for name in needed if name not in libraries]) | libraries
        )
    return runner, libraries
