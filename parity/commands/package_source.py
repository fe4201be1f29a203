"""C++ source that holds a model, its compiled kernels and its tuning parameters, under MACE's original symbols.

The same bytes always give the same text.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from pathlib import Path

from parity.core.errors import Error

TUNING_FILE = "mace_run.config"
OCTAL = [chr(byte) if chr(byte).isascii() and chr(byte).isalnum() else f"\\{byte:03o}" for byte in range(256)]
KERNELS = "const std::map<std::string, std::vector<unsigned char>> kCompiledProgramMap"
TUNING = "const std::map<std::string, std::vector<unsigned int>> kTuningParamsData"


def literal(data: bytes) -> Iterator[str]:
    """A string literal, which compiles many times faster than a list of numbers. Octal escapes end by themselves."""
    for start in range(0, len(data) or 1, 256):
        yield '\n"' + "".join(map(OCTAL.__getitem__, data[start : start + 256])) + '"'


def string(data: bytes) -> str:
    return f"std::string({''.join(literal(data)).strip()}, {len(data)})"


def read_tuning(file: Path) -> dict[bytes, tuple[int, ...]]:
    """Little-endian: an int64 count; then per entry a key and 32-bit values, each after its int32 length in bytes."""
    data, at, entries = file.read_bytes(), 0, {}

    def take(size: int) -> bytes:
        nonlocal at
        if not 0 <= size <= len(data) - at:
            raise struct.error
        at += size
        return data[at - size : at]

    try:
        for _ in range(struct.unpack("<Q", take(8))[0]):
            key, values = (take(struct.unpack("<i", take(4))[0]) for _ in range(2))
            entries[key] = struct.unpack(f"<{len(values) // 4}I", values)
        if at < len(data):
            raise struct.error
    except struct.error:
        raise Error(
            f"The runner's {TUNING_FILE} is cut short or of another layout; run `make validate` again."
        ) from None
    return entries


def header(tag: str) -> Iterator[str]:
    yield f"#ifndef PARITY_PACKAGE_{tag}_H_\n#define PARITY_PACKAGE_{tag}_H_\n\n"
    yield "#include <cstddef>\n#include <map>\n#include <string>\n#include <vector>\n\n"
    yield f"namespace mace {{\nextern {KERNELS};\nextern {TUNING};\n\nnamespace {tag} {{\n"
    yield "const unsigned char *ModelData();  // the converted model, aligned to 64 bytes\nstd::size_t ModelSize();\n"
    yield "const unsigned char *WeightsData();  // its second file, if it has one\nstd::size_t WeightsSize();\n"
    yield "const std::string ModelChecksum();  // MD5 of the original model\n}\n}\n\n#endif\n"


def model(tag: str, data: bytes, weights: bytes, checksum: str) -> Iterator[str]:
    yield f'#include "{tag}.h"\n\nnamespace mace {{\nnamespace {tag} {{\n'
    for name, content in ("Model", data), ("Weights", weights):
        yield f"alignas(64) static const unsigned char k{name}[] ="
        yield from literal(content)
        yield f";\nconst unsigned char *{name}Data() {{ return k{name}; }}\n"
        yield f"std::size_t {name}Size() {{ return sizeof k{name} - 1; }}\n"
    yield f'const std::string ModelChecksum() {{ return "{checksum}"; }}\n}}\n}}\n'


def kernels(tag: str, caches: Path) -> Iterator[str]:
    files = [file for file in caches.rglob("*") if file.is_file() and file != caches / TUNING_FILE]
    keyed = {os.fsencode(file.relative_to(caches)).removesuffix(b".bin"): file for file in files}
    if len(keyed) < len(files):
        raise Error("Two of the runner's cache files differ only in `.bin`, and would share a key; rename one.")
    yield f'#include "{tag}.h"\n\nnamespace mace {{\n'
    for at, key in enumerate(sorted(keyed)):
        yield f"static const unsigned char kProgram{at}[] ="
        yield from literal(keyed[key].read_bytes())
        yield ";\n"
    yield f"{KERNELS} = {{\n"
    for at, key in enumerate(sorted(keyed)):
        name = f"kProgram{at}"
        yield f"  {{{string(key)}, std::vector<unsigned char>({name}, {name} + sizeof {name} - 1)}},\n"
    yield "};\n}\n"


def tuning(tag: str, caches: Path) -> Iterator[str]:
    entries = read_tuning(caches / TUNING_FILE) if (caches / TUNING_FILE).exists() else {}
    yield f'#include "{tag}.h"\n\nnamespace mace {{\n{TUNING} = {{\n'
    for key in sorted(entries):
        yield f"  {{{string(key)}, std::vector<unsigned int>{{{', '.join(f'{value}u' for value in entries[key])}}}}},\n"
    yield "};\n}\n"
