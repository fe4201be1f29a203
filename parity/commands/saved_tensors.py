"""Judges saved tensors: two files, two folders with a file per sample, or a file and inline values."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from parity.compare import causes, checks, inline
from parity.compare.rules import Criterion
from parity.core import cache, tensors
from parity.core.errors import Error
from parity.core.records import Output, Report
from parity.core.tensors import Tensor
from parity.core.values import is_sample
from parity.data import files as data_files
from parity.data import text


def files(place: Path) -> dict[str, Path]:
    """By name without the suffix, which may differ between the two sides."""
    if not place.exists():
        raise Error(f"There is nothing at {place}; check the path, and that the engine wrote it.")
    if not place.is_dir():
        return {"": place}
    found = sorted(filter(is_sample, place.iterdir()))
    if not found or len({file.stem for file in found}) < len(found) or (place / "tensors.json").exists():
        raise Error(f"{place} does not hold one tensor file per sample; name a folder that does.")
    return {file.stem: file for file in found}


def read(file: Path, dtype: np.dtype[Any], like: Tensor | None) -> Tensor:
    """Text and raw bytes carry no shape or dtype, and take the other side's."""
    if file.suffix.lower() == ".npy":
        return tensors.open_npy(file)
    if file.suffix.lower() in (*data_files.UNREAD, *data_files.PICTURES, ".mnn"):
        raise Error(f"{file} is of a kind that is not judged; give .npy, text or raw bytes.")
    dtype = dtype if like is None else like.dtype.newbyteorder("=")
    if file.suffix.lower() in text.SUFFIXES:
        values = text.read(file, dtype, None if like is None else like.size)
        return values.reshape(like.shape) if like is not None and like.size == values.size else values
    return data_files.raw(file, (file.stat().st_size // dtype.itemsize,) if like is None else like.shape, dtype)


def read_pair(actual: Path, expected: Path, dtype: np.dtype[Any]) -> tuple[Tensor, Tensor]:
    if actual.suffix.lower() == ".npy":
        got = read(actual, dtype, None)
        return got, read(expected, dtype, got)
    wanted = read(expected, dtype, None)
    return read(actual, dtype, wanted), wanted


def numeric_dtype(name: str) -> np.dtype[Any]:
    try:
        if np.dtype(name).kind in "biufc":
            return np.dtype(name)
    except TypeError:
        pass
    raise Error(f"--dtype {name} is not a numeric dtype; give one such as float32 or uint8.")


def criterion_of(flags: Namespace) -> Criterion:
    rule, tolerance = flags.rule, flags.tolerance
    if flags.threshold is not None:
        if tolerance is not None or rule not in (None, "abs"):
            raise Error("--threshold is short for --rule abs --tolerance; give one or the other.")
        rule, tolerance = "abs", flags.threshold
    return Criterion(flags.precision or "fp32", rule, tolerance, flags.any_order)


def judge_files(flags: Namespace, dtype: np.dtype[Any], criterion: Criterion) -> Output:
    actual, name = files(flags.actual), flags.actual.resolve().name
    if flags.expected is None:
        if len(actual) > 1:
            raise Error(f"--out_values is one sample's values, but {flags.actual} holds {len(actual)}; name one file.")
        return inline.judge(name, read(min(actual.values()), dtype, None), flags.out_values, criterion)
    expected = files(flags.expected)
    if alone := sorted(actual.keys() ^ expected.keys()):
        which = "one is a file and one a folder" if "" in alone else f"{alone[0]} is on one side only"
        raise Error(f"The samples of {flags.actual} and {flags.expected} do not pair up: {which}; name them alike.")
    got, wanted = zip(*(read_pair(actual[stem], expected[stem], dtype) for stem in expected), strict=True)
    return causes.diagnosed(checks.judge(name, got, wanted, criterion), got, wanted, criterion)


def judge(flags: Namespace) -> Report:
    if not flags.actual or (flags.expected is None) == (flags.out_values is None):
        raise Error("Give --actual, and either --expected or --out_values.")
    criterion = criterion_of(flags)
    output = judge_files(flags, numeric_dtype(flags.dtype), criterion)
    report = Report(
        precision=criterion.precision,
        samples=len(files(flags.actual)),
        versions={"numpy": cache.versions().get("numpy")},
        settings={name: value for name, value in vars(flags).items() if value is not None},
    )
    if flags.expected and flags.actual.samefile(flags.expected):
        report = report.with_notes("--expected and --actual are the same file")
    return report.with_outputs([output])
