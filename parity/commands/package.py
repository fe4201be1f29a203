"""Bundles a model that passed: the model, its caches, the report, checksums, C++ source and one static library."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from parity import Error, report
from parity.commands import package_source as embed
from parity.core import cache, process
from parity.core import workdir as run
from parity.core.keys import Config
from parity.device import archive, toolchain
from parity.device.toolchain import Device

SUMS = "SHA256SUMS"
MAX_MODEL_BYTES = 2**29


def passed(current: run.Run) -> dict[str, Any]:
    """The report of the last run of this very model with these settings, if it is a pass."""
    file = current.kept / "actual/report.json"
    last: dict[str, Any] = cache.read_json(file) if file.exists() else {"verdict": "not judged"}
    if last["verdict"] != "pass":
        raise Error(
            f"Only a model that passed is packaged, and this one's verdict is `{last['verdict']}`; validate it."
        )
    if any(last["settings"].get(key) != current.settings.get(key) for key in ("RULE", "TOLERANCE", "ANY_ORDER")):
        raise Error("This model passed under another RULE, TOLERANCE or ANY_ORDER; run `make validate` with these.")
    return last


def tag_of(config: Config) -> str:
    stem = Path(str(config.tf_model_file_path or config.converted_model)).stem
    tag = config.model_tag or "model_" + re.sub(r"\W", "_", stem, flags=re.A)
    if not re.fullmatch(r"[A-Za-z_]\w*", tag, re.A):
        raise Error(f"MODEL_TAG={tag} becomes a C++ namespace; use letters, digits and _ only.")
    return tag


def elf_abi(library: Path) -> str | None:
    """Of an archive's first object."""
    with library.open("rb") as stream:
        data = stream.read(2**24)
    if not data.startswith(b"!<arch>\n"):
        raise Error(f"{library} is not a static library that holds its objects; correct PACKAGE_ARCHIVES.")
    return toolchain.abi_of(data[data.find(b"\x7fELF") :][:20])


def merge(archives: list[Path], scratch: Path, device: Device | None, config: Config, log: Path) -> Path:
    """ar's scripts cannot quote, so it is given the archives under plain names."""
    names = [f"{at}.a" for at in range(len(archives))]
    for name, file in zip(names, archives, strict=True):
        if elf_abi(file) not in (None, elf_abi(archives[0])):
            raise Error(f"{file} is built for {elf_abi(file)}, not {elf_abi(archives[0])}; correct PACKAGE_ARCHIVES.")
        (scratch / name).symlink_to(file.resolve())
    (scratch / "script").write_text("CREATE all.a\n" + "".join(f"ADDLIB {name}\n" for name in names) + "SAVE\nEND\n")
    apple = sys.platform == "darwin" and device is None  # whose ar takes no script
    command = (
        ["libtool", "-static", "-D", "-o", "all.a", *names] if apple else [*toolchain.tool("ar", device, config), "-MD"]
    )
    process.call(
        ["sh", "-c", 'cd "$0" && exec "$@" <script', str(scratch), *command], "Merging the libraries", log, 600
    )
    return scratch / "all.a"


def build_library(
    folder: Path, tag: str, archives: list[Path], device: Device | None, config: Config, log: Path
) -> None:
    compiler = [
        *toolchain.tool("g++", device, config),
        "-std=c++11",
        "-O1",
        "-fPIC",
        "-c",
        "-I",
        str(folder / "include"),
    ]
    with tempfile.TemporaryDirectory(dir=config.build_dir) as name:
        scratch, objects = Path(name), []
        for source in sorted((folder / "src").iterdir()):
            objects.append(str(scratch / f"{source.stem}.o"))
            what = f"Compiling {source.name} (MODEL_TAG must not be a C++ keyword)"
            process.call([*compiler, str(source), "-o", objects[-1]], what, log, config.timeout or 1800)
        steady = "" if sys.platform == "darwin" and device is None else "D"  # no dates or owners
        process.call(
            [*toolchain.tool("ar", device, config), f"rc{steady}", str(scratch / "own.a"), *objects], "ar", log, 600
        )
        shutil.move(merge([scratch / "own.a", *archives], scratch, device, config, log), folder / f"lib/lib{tag}.a")


def fill(folder: Path, current: run.Run, last: dict[str, Any]) -> None:
    config, tag, actual = current.config, tag_of(current.config), current.kept / "actual"
    device = last["device"] and Device(*(last["device"][name] for name in ("serial", "model", "abi", "android")))
    model = current.converted / cache.read_json(current.converted / "about.json")["file"]
    if cache.read_json(current.converted / "about.json")["bytes"] > MAX_MODEL_BYTES:
        raise Error(
            f"The model is over the limit of {MAX_MODEL_BYTES // 2**20} MB for embedding; ship {model} as a file."
        )
    for part in "caches", "include", "lib", "src":
        (folder / part).mkdir()
    copies = [Path(shutil.copy(file, folder)) for file in cache.model_files(current.converted)]
    if cache.sha256(*copies) != last["hashes"]["converted"]:
        raise Error(f"{model} has changed since it passed; run `make clean validate`.")
    shutil.copy(actual / "report.json", folder)
    if (actual / "cache").is_dir():
        shutil.copytree(actual / "cache", folder / "caches", dirs_exist_ok=True)

    abi = device.abi if device else None
    library = archive.library(config, abi)
    archives = [file for file in sorted(library.rglob("*.a")) if not abi or elf_abi(file) == abi] if library else []
    for file in archive.shared_libraries(library, abi).values():
        shutil.copy(file, folder / "lib")
    for place in filter(
        None, [*(sorted(library.rglob("include")) if library else []), *(config.package_headers or [])]
    ):
        shutil.copytree(place, folder / "include", dirs_exist_ok=True) if place.is_dir() else shutil.copy(
            place, folder / "include"
        )

    source = cache.model_path(config) if config.tf_model_file_path else model
    checksum = hashlib.md5(
        (min(source.glob("saved_model.pb*")) if source.is_dir() else source).read_bytes()
    ).hexdigest()
    weights = b"".join(file.read_bytes() for file in copies if file.name != model.name)
    for name, text in {
        f"include/{tag}.h": embed.header(tag),
        "src/model.cc": embed.model(tag, model.read_bytes(), weights, checksum),
        "src/opencl_compiled_program.cc": embed.kernels(tag, folder / "caches"),
        "src/tuning_params.cc": embed.tuning(tag, folder / "caches"),
    }.items():
        if (folder / name).exists():
            raise Error(f"A header that goes into the package is named {tag}.h too; choose another MODEL_TAG.")
        with (folder / name).open("w") as stream:
            stream.writelines(text)
    build_library(folder, tag, [*archives, *filter(None, config.package_archives or [])], device, config, current.log)
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    (folder / SUMS).write_bytes(os.fsencode("".join(f"{cache.sha256(f)}  {f.relative_to(folder)}\n" for f in files)))


def holds_only_a_package(folder: Path) -> bool:
    listed = os.fsdecode((folder / SUMS).read_bytes()).splitlines() if (folder / SUMS).is_file() else []
    ours = {SUMS, *(line[66:] for line in listed)} if (folder / "report.json").exists() else set()
    return folder.is_dir() and all(str(f.relative_to(folder)) in ours for f in folder.rglob("*") if f.is_file())


def make(file: str, *assignments: str) -> str:
    with run.opened(file, *assignments) as current:
        current.recall()
        target = current.config.package_dir or current.config.build_dir / "package" / tag_of(current.config)
        with cache.locked(current.log):
            last = passed(current)
            if target.exists() and not holds_only_a_package(target):
                raise Error(f"{target} holds files that are not an earlier package's; move them, or set PACKAGE_DIR.")
            (folder := current.folder / "package").mkdir()
            fill(folder, current, last)
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as near:  # on the same disk, so that it appears whole
                shutil.move(folder, Path(near, "new"))
                if target.exists():
                    target.rename(Path(near, "old"))
                Path(near, "new").rename(target)
        report.write(current.report, **last)
    return f"{target}\n"
