"""Numbers from text as people, NumPy and spreadsheets write it. What could be read two ways is refused."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from parity.core.disk import read_text
from parity.core.errors import Error
from parity.core.tensors import Array, cast

SUFFIXES = (".txt", ".csv", ".tsv")
MAX_BYTES = 2**28
WORDS = {"true": 1, "false": 0}
DECIMAL_COMMA = r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?"


def number(cell: str, exact: bool) -> float:
    if "_" in cell:
        raise ValueError
    if exact and cell.lstrip("+-").isdecimal():
        return int(cell)  # a float would lose the last digits of an int64
    return WORDS[cell.lower()] if cell.lower() in WORDS else float(cell)


def is_heading(line: str) -> bool:
    """A title or a row of column names: it starts with a word, where data start with a number."""
    first = re.split(r"[\s,;]+", line.strip("\"' \t,;"))[0]
    return (
        first[:1].isalpha()
        and not re.fullmatch(r"(?i)nan|inf(inity)?|true|false|n/?a|null|none", first)
        and not is_labelled(line)
    )


def is_labelled(line: str) -> bool:
    """A word and then only numbers is a row of data with a bad cell, which must not be dropped as a heading."""
    rest = [cell.strip("\"' ") for cell in re.split(r"[,;\t]" if re.search(r"[,;\t]", line) else " ", line)[1:]]
    return any(rest) and all(re.fullmatch(r"[-+.,\d]*(?:[eE][-+]?\d+)?", cell) for cell in rest)


def cells(line: str, separator: str) -> list[str]:
    """An empty cell is kept, to be refused, unless it only pads the end of the row."""
    pattern = rf"""\s*("[^"]*"|[^{separator}]*)\s*(?:{separator}|$)"""
    parts = re.findall(pattern, line) if '"' in line else line.split(separator)
    parts = [part.strip().strip("\"'").strip() for part in parts]
    while parts and not parts[-1]:
        parts.pop()
    if len(parts) > 1 and any(re.fullmatch(r"-?\d{1,3}(\s\d{3})+([.,]\d+)?", part) for part in parts):
        return parts  # thousands set off by spaces, to be refused whole
    return [cell for part in parts for cell in part.split() or [""]]


def parse(text: str, dtype: np.dtype[Any], origin: object, size: int | None = None) -> Array:
    """The numbers in reading order. `size`, how many are expected, settles whether `1,5` is one number or two."""
    text = re.sub(r"[\[\]]", " ", text.replace("\u2212", "-").replace("\x1a", ""))
    text = re.sub(r"(?m)(^|\s)#(?!N/A|DIV/0!|[A-Z]+[!?]).*", r"\1", text)  # remarks, but not a spreadsheet's errors
    lines = [(at, line.strip(" ")) for at, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;"\xa0')]
    first = next((row for row, (_, line) in enumerate(lines) if not is_heading(line)), len(lines))
    lines = lines[first:]
    body = "\n".join(line for _, line in lines)
    separator = ";" if ";" in body else "\t" if re.search(r"[^,]\t", body) else ","
    if separator == "," and dtype.kind in "fc" and re.fullmatch(rf"(\s*(?:{DECIMAL_COMMA}|[-+]?\d+)(?!\S))+\s*", body):
        as_one, as_two = len(body.split()), len(body.replace(",", " ").split())
        if as_one != as_two != size:
            raise Error(f"{origin} has commas that may be decimal commas or separators; write decimal points.")
    rows = [(at, cells(line, separator)) for at, line in lines]
    commas = [cell for _, row in rows for cell in row if "," in cell]
    grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    values = []
    for at, row in rows:
        for cell in row:
            if "," in cell and (grouped or "." in body or not re.fullmatch(DECIMAL_COMMA, cell)):
                doubt = f"by `{cell}`, this file's commas or points may group thousands"
                raise Error(f"{origin}, line {at}: going {doubt}; write plain numbers with decimal points.")
            try:
                values.append(number(cell.replace(",", "."), dtype.kind in "iu"))
            except ValueError:
                what = f"`{cell[:40]}` is not a number" if cell else "a cell is empty"
                raise Error(f"{origin}, line {at}: {what}; keep only the tensor's values.") from None
    if not values:
        raise Error(f"{origin} holds no numbers; give the tensor's values.")
    return cast(np.array(values, object if dtype.kind in "iu" else float), dtype, origin)


def read(file: Path, dtype: np.dtype[Any], size: int | None = None) -> Array:
    if file.stat().st_size > MAX_BYTES:
        raise Error(f"{file} is over the limit of {MAX_BYTES // 2**20} MB for text; save it as .npy.")
    return parse(read_text(file), dtype, file, size)


def inline(values: str, dtype: np.dtype[Any], origin: str) -> Array:
    """Values typed into a setting, where commas and colons only ever separate."""
    return parse(re.sub(r"[,:]", ";", values), dtype, origin)
