"""What a device runs, which compiler makes that, and what a binary was made for."""

from __future__ import annotations

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from parity.core.errors import Error
from parity.core.keys import Config
from parity.core.records import Device

ANDROID_API = 26


@dataclass(frozen=True)
class Abi:
    elf_machine: int
    machines: tuple[str, ...]  # how `uname -m` starts
    android_target: str
    gnu_target: str


ABIS = {
    "arm64-v8a": Abi(183, ("aarch64", "arm64"), "aarch64-linux-android", "aarch64-linux-gnu"),
    "armeabi-v7a": Abi(40, ("armv",), "armv7a-linux-androideabi", "arm-linux-gnueabihf"),
    "x86_64": Abi(62, ("x86_64",), "x86_64-linux-android", "x86_64-linux-gnu"),
    "x86": Abi(3, ("i686", "i386"), "i686-linux-android", "i686-linux-gnu"),
}


def device(answer: Path, config: Config) -> Device:
    """From what transport.sh asked it."""
    said = dict(re.findall(r"(?m)^([\w.]+)=(.*)$", answer.read_text(errors="replace")))
    offered = [abi for abi in said.get("cpu.abilist", "").split(",") if abi in ABIS]
    offered = offered or [abi for abi, about in ABIS.items() if said.get("machine", "").startswith(about.machines)]
    abi = config.android_abi or next(iter(offered), "")
    if abi not in offered:
        raise Error(
            f"{said['serial']} runs {', '.join(offered) or said.get('machine')}, not {abi}; correct ANDROID_ABI."
        )
    return Device(said["serial"], said.get("model", ""), abi, "android" in said)


def abi_of(head: bytes) -> str | None:
    """Of an ELF file, from its first bytes. None for another kind of file or processor."""
    machine = int.from_bytes(head[18:20], "little") if head.startswith(b"\x7fELF") else None
    return next((abi for abi, about in ABIS.items() if about.elf_machine == machine), None)


def head_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(4096)


def check_program(file: Path, target: Device, remedy: str) -> None:
    head = head_of(file)
    if head.startswith(b"#!"):
        return
    if abi_of(head) != target.abi:
        raise Error(
            f"{file} is built for {abi_of(head) or 'no known ABI'}, but the device needs {target.abi}; {remedy}."
        )
    if (b"/ld-linux" if target.android else b"/system/bin/linker") in head:
        built, runs = ("Linux", "Android") if target.android else ("Android", "Linux")
        raise Error(f"{file} is built for {built}, but the device runs {runs}; {remedy}.")


def ndk_tool(name: str, abi: str, config: Config) -> list[str]:
    ndk = config.android_ndk_home
    folders = sorted(ndk.glob("toolchains/llvm/prebuilt/*/bin")) if ndk else []
    if not folders:
        raise Error("Compiling for Android takes the NDK; set ANDROID_NDK_HOME, or set RUNNER to benchmark_model.")
    if name == "ar":
        return [str(folders[0] / "llvm-ar")]
    compiler = folders[0] / {"gcc": "clang", "g++": "clang++"}[name]
    return [str(compiler), f"--target={ABIS[abi].android_target}{ANDROID_API}"]


def tool(name: str, target: Device | None, config: Config) -> list[str]:
    """The command for `gcc`, `g++` or `ar` that serves this device, or this machine."""
    if target is None:
        command, remedy = [{"gcc": "cc", "g++": "c++"}.get(name, name)], "install a C++ compiler"
    elif target.android:
        command, remedy = ndk_tool(name, target.abi, config), "correct ANDROID_NDK_HOME"
    else:
        prefix = config.cross_compile or f"{ABIS[target.abi].gnu_target}-"
        command, remedy = [prefix + name], "install it, or set CROSS_COMPILE"
    if not shutil.which(command[0]):
        raise Error(f"{command[0]} was not found; {remedy}.")
    return command


def fill(template: str, known: Mapping[str, object], key: str) -> str:
    """Replaces each {name}, and leaves a shell's ${name} alone."""

    def value(found: re.Match[str]) -> str:
        if known.get(found[1]) is None:
            offer = " ".join(f"{{{name}}}" for name in known if known[name] is not None)
            raise Error(f"{key} uses {found[0]}, which has no value here; it can use {offer}.")
        return str(known[found[1]])

    return re.sub(r"(?<!\$)\{(\w+)\}", value, template)
