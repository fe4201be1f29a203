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
from parity.device import elf, zig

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
NARROWER = {"arm64-v8a": "armeabi-v7a", "x86_64": "x86"}


def device(answer: Path, config: Config) -> Device:
    """From what transport.sh asked it."""
    said = dict(re.findall(r"(?m)^([\w.]+)=(.*)$", answer.read_text(errors="replace")))
    offered = [abi for abi in said.get("cpu.abilist", "").split(",") if abi in ABIS]
    if not offered:
        offered = [abi for abi, about in ABIS.items() if said.get("machine", "").startswith(about.machines)]
        if said.get("bits") == "32":  # A Raspberry Pi often runs a 32-bit system on a 64-bit kernel.
            offered = [NARROWER.get(abi, abi) for abi in offered]
    if not offered:
        raise Error(f"{said['serial']} has a {said.get('machine')} processor; use a device with ARM or x86.")
    abi = config.android_abi or offered[0]
    if abi not in offered:
        raise Error(f"{said['serial']} runs {', '.join(offered)}, not {abi}; correct ANDROID_ABI.")
    model = said.get("model") or (said.get("board", "") if config.ssh_host else "")
    return Device(said["serial"], model, abi, "android" in said)


def abi_of(head: bytes) -> str | None:
    """Of an ELF file, from its first bytes. None for another kind of file or processor."""
    machine = int.from_bytes(head[18:20], "little") if head.startswith(b"\x7fELF") else None
    return next((abi for abi, about in ABIS.items() if about.elf_machine == machine), None)


def head_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(4096)


def misfit(file: Path, target: Device) -> str | None:
    """Why the device could not load this program or library, as the rest of a sentence that starts with its name."""
    abi = abi_of(head_of(file))
    if abi != target.abi:
        return f"is built for {abi or 'no known ABI'}, but the device needs {target.abi}"
    needs = elf.needs(file)
    if needs is None:
        return "is cut short or damaged"
    built, runs = elf.system(needs), "Android" if target.android else "Linux"
    return None if built in (runs, None) else f"is built for {built}, but the device runs {runs}"


def check_binary(file: Path, target: Device, remedy: str) -> None:
    if fault := misfit(file, target):
        raise Error(f"{file} {fault}; {remedy}.")


def check_program(file: Path, target: Device, remedy: str) -> None:
    if not head_of(file).startswith(b"#!"):
        check_binary(file, target, remedy)


def ndk_tool(name: str, abi: str, config: Config) -> list[str]:
    ndk = config.android_ndk_home
    folders = sorted(ndk.glob("toolchains/llvm/prebuilt/*/bin")) if ndk else []
    if not folders:
        raise Error(
            f"ANDROID_NDK_HOME={ndk or ''} holds no toolchains/llvm; correct it, or set it empty to do without."
        )
    if name == "ar":
        return [str(folders[0] / "llvm-ar")]
    compiler = folders[0] / {"gcc": "clang", "g++": "clang++"}[name]
    return [str(compiler), f"--target={ABIS[abi].android_target}{ANDROID_API}"]


def gnu_prefix(target: Device, config: Config) -> str:
    return config.cross_compile or f"{ABIS[target.abi].gnu_target}-"


def uses_zig(name: str, target: Device, config: Config) -> bool:
    """Whether zig takes the place of `gcc` or `g++`. The user's own choice of compiler wins."""
    if config.android_ndk_home if target.android else config.cross_compile:
        return False
    if target.android or not shutil.which(gnu_prefix(target, config) + name):
        return True
    if name != "gcc":  # A board's programs use GCC's standard library, which zig lacks.
        return False
    try:  # zig is still the first choice for C, since what it builds runs on an old glibc too.
        return bool(zig.program(target))
    except Error:
        return False


def tool(name: str, target: Device | None, config: Config) -> list[str]:
    """The command for `gcc`, `g++` or `ar` that serves this device, or this machine, without zig."""
    if target is None:
        command, remedy = [{"gcc": "cc", "g++": "c++"}.get(name, name)], "install a C++ compiler"
    elif target.android:
        command, remedy = ndk_tool(name, target.abi, config), "correct ANDROID_NDK_HOME"
    else:
        command, remedy = [gnu_prefix(target, config) + name], "install it, or correct CROSS_COMPILE"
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
