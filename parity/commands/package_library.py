"""Compiles a package's source, and merges it with the user's archives into one static library."""

from __future__ import annotations

import shutil
import sys
import tempfile
from pathlib import Path

from parity.core import process
from parity.core.errors import Error
from parity.core.keys import Config
from parity.core.records import Device
from parity.device import toolchain, zig


def uses_apple_tools(device: Device | None) -> bool:
    """Apple's ar takes no script and has no D flag."""
    return sys.platform == "darwin" and device is None


def elf_abi(library: Path) -> str | None:
    """Of an archive's first object."""
    with library.open("rb") as stream:
        data = stream.read(2**24)
    if not data.startswith(b"!<arch>\n"):
        raise Error(f"{library} is not a static library that holds its objects; correct PACKAGE_ARCHIVES.")
    return toolchain.abi_of(data[data.find(b"\x7fELF") :][:20])


def cpp_tool(name: str, device: Device | None, config: Config, scratch: Path) -> list[str]:
    """The command for `g++` or `ar`."""
    if not (device and toolchain.uses_zig("g++", device, config)):
        return toolchain.tool(name, device, config)
    return zig.with_cache_in(scratch, [zig.program(device), "ar"] if name == "ar" else zig.cpp_compiler(device))


def notes(device: Device | None, config: Config) -> list[str]:
    if not device or device.android or not toolchain.uses_zig("g++", device, config):
        return []
    lack = (
        f"there is no {toolchain.gnu_prefix(device, config)}g++, so the library's maps and ModelChecksum() suit libc++"
    )
    return [f"{lack}; to use them with GCC, install that, set CROSS_COMPILE, or compile src/ with your program"]


def merge(archives: list[Path], scratch: Path, device: Device | None, config: Config, log: Path) -> Path:
    """ar's scripts cannot quote, so it is given the archives under plain names."""
    names = [f"{at}.a" for at in range(len(archives))]
    for name, file in zip(names, archives, strict=True):
        if elf_abi(file) not in (None, elf_abi(archives[0])):
            raise Error(f"{file} is built for {elf_abi(file)}, not {elf_abi(archives[0])}; correct PACKAGE_ARCHIVES.")
        (scratch / name).symlink_to(file.resolve())
    (scratch / "script").write_text("CREATE all.a\n" + "".join(f"ADDLIB {name}\n" for name in names) + "SAVE\nEND\n")
    # The NDK's and zig's ar is LLVM's, which takes no other flag beside M, and leaves out dates by itself.
    is_llvm = device and (device.android or toolchain.uses_zig("g++", device, config))
    command = [*cpp_tool("ar", device, config, scratch), "-M" if is_llvm else "-MD"]
    if uses_apple_tools(device):
        command = ["libtool", "-static", "-D", "-o", "all.a", *names]
    in_scratch = ["sh", "-c", 'cd "$0" && exec "$@" <script', str(scratch)]
    process.call([*in_scratch, *command], "Merging the libraries", log, 600)
    return scratch / "all.a"


def build_library(
    folder: Path, tag: str, archives: list[Path], device: Device | None, config: Config, log: Path
) -> None:
    with tempfile.TemporaryDirectory(dir=config.build_dir) as name:
        scratch, objects = Path(name), []
        compiler = [
            *cpp_tool("g++", device, config, scratch),
            "-std=c++11",
            "-O1",
            "-fPIC",
            "-I",
            str(folder / "include"),
        ]
        for source in sorted((folder / "src").iterdir()):
            objects.append(str(scratch / f"{source.stem}.o"))
            what = f"Compiling {source.name} (MODEL_TAG must not be a C++ keyword)"
            process.call([*compiler, "-c", str(source), "-o", objects[-1]], what, log, config.timeout or 1800)
        flags = "rc" if uses_apple_tools(device) else "rcD"  # D leaves out dates and owners.
        archiver = cpp_tool("ar", device, config, scratch)
        process.call([*archiver, flags, str(scratch / "own.a"), *objects], "ar", log, 600)
        shutil.move(merge([scratch / "own.a", *archives], scratch, device, config, log), folder / f"lib/lib{tag}.a")
