"""How names, numbers and shapes are written in messages."""

from __future__ import annotations

from collections.abc import Sequence


def printable(text: str) -> str:
    """Names come from model files, and must not be able to move the cursor or start a line of their own."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def number(value: complex | str | None, unlike: complex | str | None = None) -> str:
    """Three digits, or as many as it takes to look different from `unlike`."""
    if value is None:
        return "-"
    if isinstance(value, int | complex | str):
        return str(value)
    if isinstance(unlike, float) and value != unlike:
        for digits in range(3, 18):
            if f"{value:.{digits}g}" != f"{unlike:.{digits}g}":
                return f"{value:.{digits}g}"
    return f"{value:.3g}"


def show_shape(shape: Sequence[int | None]) -> str:
    return "[" + ",".join("?" if size is None else str(size) for size in shape) + "]"


def count_of(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
