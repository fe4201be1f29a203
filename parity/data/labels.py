"""LABELS: the class of each of the user's samples, from an array, a text file or the names of folders."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from parity.core import disk, tensors
from parity.core.errors import Error
from parity.core.tensors import Array
from parity.core.wording import count_of
from parity.data import files, text

FORMS = "give one class number or one one-hot row for each sample"
NPZ_NAMES = ("labels", "label", "y")
LABEL_HEADING = r"(?i)(labels?|class|target)([ _]?(id|index))?"
FILE_HEADING = r"(?i)(file|image|path)([ _]?(name|path))?"
LARGEST_CLASS = 2**31
SEPARATORS = ";\t,"


@dataclass(frozen=True)
class Labels:
    classes: Array  # one whole number for each sample
    names: list[str] | None = None  # of the classes
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]


def is_number(cell: str) -> bool:
    try:
        text.number(cell, exact=False)
    except ValueError:
        return False
    return True


def is_heading(row: Row) -> bool:
    """Data end in a number. pandas' own heading does too, and starts with the empty name of its index."""
    return not is_number(row.cells[-1]) or (row.cells[0] in text.INDEX_HEADINGS and row.cells[1] == "0")


def cells_of(line: str) -> list[str]:
    separator = next((mark for mark in SEPARATORS if mark in line), None)
    cells = [cell.strip().strip("\"'").strip() for cell in line.split(separator)]
    while cells and not cells[-1]:
        cells.pop()
    if separator != ",":
        return [re.sub(r"^(\d+),(\d+)$", r"\1.\2", cell) for cell in cells]  # a decimal comma
    return cells


def by_heading(rows: list[Row]) -> list[Row] | None:
    """If a heading names the column of the labels: the rows below it, cut down to that and to the files' names."""
    for at, (heading, first) in enumerate(itertools.pairwise(rows)):
        if is_number(heading.cells[-1]):
            break
        columns = list(enumerate(zip(heading.cells, first.cells, strict=False)))
        labels = [place for place, (name, cell) in columns if re.fullmatch(LABEL_HEADING, name) and is_number(cell)]
        names = [place for place, (name, cell) in columns if re.fullmatch(FILE_HEADING, name) and not is_number(cell)]
        if len(labels) == 1 and len(first.cells) <= len(heading.cells):
            if labels != [0] and first.cells[0] and not is_number(first.cells[0]):
                names.append(0)
            kept, width = names[:1] + labels, len(heading.cells)
            return [Row(row.line, [[*row.cells, *[""] * width][place] for place in kept]) for row in rows[at + 1 :]]
    return None


def rows_in(file: Path) -> list[Row]:
    """The rows of a text file, without its remarks, empty rows and headings."""
    rows = []
    for number, line in enumerate(disk.read_text(file).replace("\x1a", "").split("\n"), 1):
        line = re.sub(r"(^|\s)#(\s.*|$)", "", line)
        if cells := cells_of(re.sub(r"^[\s\[]*\[|\][\]\s,]*$", "", line)):
            rows.append(Row(number, cells))
    if named := by_heading(rows):
        return named
    first = next((at for at, row in enumerate(rows) if not is_heading(row)), None)
    if first is None:
        remedy = "give each sample's class as a number that counts from 0, or use LABELS=folders"
        raise Error(f"{file} holds no class numbers; {remedy}.")
    return rows[first:]


def numbers_of(row: Row, file: Path) -> list[float]:
    for cell in row.cells:
        if not is_number(cell):
            what = f"`{cell[:40]}` is not a number" if cell else "a cell is empty"
            raise Error(f"{file}, line {row.line}: {what}; {FORMS}.")
    return [text.number(cell, exact=False) for cell in row.cells]


def wrong_count(file: Path, have: int, count: int, hint: str = "") -> Error:
    found = f"{file} holds {count_of(have, 'label')}, but INPUT_DATA holds {count_of(count, 'sample')}"
    return Error(f"{found}; give one label for each, in the same order{hint}.")


def by_file_name(rows: list[Row], file: Path, owners: Sequence[Path]) -> list[Row]:
    """Rows that start with a file's name, in the order of the samples and without the names."""
    named: dict[tuple[str, ...], Row] = {}
    for row in rows:
        name = PurePosixPath(row.cells[0].replace("\\", "/")).parts
        if named.setdefault(name, row) is not row:
            raise Error(f"{file}, line {row.line}: {row.cells[0][:80]} has a label already; name each file once.")
    by_base = Counter(name[-1:] for name in named)
    named |= {name[-1:]: row for name, row in named.items() if by_base[name[-1:]] == 1}
    found: dict[int, Row] = {}
    for owner in owners:
        endings = [owner.parts[at:] for at in range(len(owner.parts))] + [(owner.stem,)]
        own = next((named[ending] for ending in endings if ending in named), None)
        if not own or own.line in found:
            remedy = "name each file of INPUT_DATA once, or give the classes alone, in the order of the samples"
            raise Error(f"{file} names files, but has no label of its own for {owner}; {remedy}.")
        found[own.line] = Row(own.line, own.cells[1:])
    return list(found.values())


def is_numbered(table: Array) -> bool:
    """Whether the first column counts the rows, from 0 or from 1."""
    return len(table) > 2 and table[0, 0] in (0, 1) and bool((np.diff(table[:, 0]) == 1).all())


def table_in(file: Path, count: int, owners: Sequence[Path]) -> Array:
    rows = rows_in(file)
    if all(len(row.cells) > 1 and row.cells[0] and not is_number(row.cells[0]) for row in rows):
        rows = by_file_name(rows, file, owners)
    numbers = [numbers_of(row, file) for row in rows]
    if len(set(map(len, numbers))) > 1:
        if sum(map(len, numbers)) == count:  # a list, wrapped as NumPy prints it
            return np.concatenate(numbers)
        odd = next(row for row in rows if len(row.cells) != len(rows[0].cells))
        widths = f"it has {count_of(len(odd.cells), 'number')}, and line {rows[0].line} has {len(rows[0].cells)}"
        raise Error(f"{file}, line {odd.line}: {widths}; {FORMS}.")
    table = np.array(numbers)
    if table.shape[1] > 1 and is_numbered(table):
        return table[:, 1:]
    if len(table) == count + 1 and np.array_equal(table[0], np.arange(table.shape[1])):
        raise wrong_count(file, count + 1, count, f", and remove line {rows[0].line} if it is pandas' heading")
    is_wrapped_list = table.size == count != len(table) and not is_one_hot(table).all()
    return table.reshape(-1) if is_wrapped_list else table


def array_in_archive(file: Path) -> Array:
    with files.opened_npz(file) as saved:
        return files.named_array(saved, next((name for name in NPZ_NAMES if name in saved), NPZ_NAMES[0]), file)


def is_one_hot(rows: Array) -> Array:
    """For each row. Smoothed rows count too: one class has more than half, and all add up to 1."""
    return np.asarray((rows.min(1) >= 0) & (rows.max(1) > 0.5) & (abs(rows.sum(1, dtype=float) - 1) < 0.02))


def classes_of(values: Array, file: Path, count: int) -> Array:
    if not values.size or values.dtype.kind == "c":
        raise Error(f"{file} holds no class numbers; {FORMS}.")
    values = np.atleast_1d(values if len(np.atleast_1d(values)) == count == 1 else values.squeeze())
    if values.ndim > 1 and values.shape[-1] > 1:
        rows = values.reshape(-1, values.shape[-1])
        if (fits := is_one_hot(rows)).all():
            values = rows.argmax(1)
        elif values.size != count:
            found = f"has rows of {rows.shape[1]} numbers, and row {fits.argmin() + 1} is not one-hot"
            raise Error(f"{file} {found}; {FORMS}.")
    values = values.reshape(-1).astype(float)
    if not (fits := (values >= 0) & (values < LARGEST_CLASS) & (values == np.rint(values))).all():
        at = int(fits.argmin())
        raise Error(f"{file}: label {at + 1} is {values[at]:g}; give each class as a whole number that counts from 0.")
    if len(values) != count:
        raise wrong_count(file, len(values), count)
    return values.astype(np.int64)


def from_file(file: Path, count: int, owners: Sequence[Path]) -> Labels:
    """`count` is how many there must be, and `owners` are the files that the samples come from."""
    if file.suffix.lower() == ".npy":
        values = tensors.whole(tensors.open_npy(file))
    elif file.suffix.lower() == ".npz":
        values = array_in_archive(file)
    else:
        values = table_in(file, count, owners)
    return Labels(classes_of(values, file, count))


def from_folders(owners: Sequence[Path]) -> Labels:
    """`owners` has the file of each sample. An empty folder is a class too, as it is in training."""
    root = Path(os.path.commonpath([owner.parent for owner in owners]))
    if stray := next((owner for owner in owners if owner.parent == root), None):
        remedy = "give INPUT_DATA a folder that holds only a sub-folder for each class, with samples in at least two"
        raise Error(f"LABELS=folders finds no class for {stray}; {remedy}.")
    folders = [entry.name for entry in root.iterdir() if entry.is_dir()]
    names = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
    places = {name: at for at, name in enumerate(names)}
    try:
        classes = np.array([places[owner.relative_to(root).parts[0]] for owner in owners])
    except KeyError as hidden:
        raise Error(f"LABELS=folders takes no class from the hidden folder {hidden}; rename it.") from None
    notes = []
    if all(map(str.isdecimal, names)) and (odd := next((name for name in names if int(name) != places[name]), None)):
        notes.append(f"classes count the folders in order of name, so the folder {odd} is class {places[odd]}")
    return Labels(classes, names, notes)
