"""Reads from an ELF program or shared library which C library it was built against, and whether it is whole."""

from __future__ import annotations

import struct
from pathlib import Path

LOAD, DYNAMIC, INTERPRETER = 1, 2, 3  # kinds of segment
NEEDED, STRINGS = 1, 5  # tags in the dynamic segment


def segments(data: bytes) -> list[tuple[int, int, int, int]]:
    """Each one's kind, place in the file, address in memory and size in the file. All four ABIs are little-endian."""
    header, entry = ("<32xQ14xHH", "<I4xQQ8xQ") if data[4] == 2 else ("<28xI10xHH", "<III4xI")
    start, size, count = struct.unpack_from(header, data)
    return [struct.unpack_from(entry, data, start + at * size) for at in range(count)]


def needs(file: Path) -> list[str] | None:
    """The names of its loader and of the libraries that it links to. None if the file is cut short or damaged."""
    data = file.read_bytes()
    try:
        parts = segments(data)
        if any(place + size > len(data) for _, place, _, size in parts):
            return None
        places = [place for kind, place, _, _ in parts if kind == INTERPRETER]
        table = b"".join(data[place : place + size] for kind, place, _, size in parts if kind == DYNAMIC)
        tags = list(struct.iter_unpack("<QQ" if data[4] == 2 else "<II", table))
        strings = dict(tags).get(STRINGS, -1)
        for kind, place, address, size in parts:
            if kind == LOAD and address <= strings < address + size:
                places += [strings - address + place + value for tag, value in tags if tag == NEEDED]
        return [data[place : data.index(b"\0", place)].decode(errors="replace") for place in places]
    except (struct.error, ValueError):
        return None


def system(names: list[str]) -> str | None:
    """Android or Linux, from what a binary needs. One that is linked statically runs on both."""
    if any(
        name in ("libc.so.6", "libm.so.6", "libstdc++.so.6") or "ld-linux" in name or "musl" in name for name in names
    ):
        return "Linux"
    if any(name in ("libc.so", "libm.so", "libdl.so", "liblog.so") or name.startswith("/system/") for name in names):
        return "Android"
    return None
