"""Reads single fields of a FlatBuffer, for engines whose packages do not tell what a file holds."""

from __future__ import annotations

import struct
from dataclasses import dataclass


@dataclass(frozen=True)
class FlatBuffer:
    """A table is given by its position, and a field by its index in the schema. Position 0 means absent."""

    data: bytes

    def number(self, kind: str, at: int) -> int:
        return int(struct.unpack_from("<" + kind, self.data, at)[0])

    def real(self, at: int) -> float:
        return float(struct.unpack_from("<f", self.data, at)[0])

    def field(self, table: int, index: int) -> int:
        if not table:
            return 0
        layout, entry = table - self.number("i", table), 4 + 2 * index
        offset = self.number("H", layout + entry) if entry < self.number("H", layout) else 0
        return table + offset if offset else 0

    def integer(self, table: int, index: int, kind: str = "i") -> int:
        at = self.field(table, index)
        return self.number(kind, at) if at else 0

    def child(self, table: int, index: int) -> int:
        at = self.field(table, index)
        return at + self.number("I", at) if at else 0

    def elements(self, table: int, index: int, size: int) -> range:
        """Where each element of a vector is."""
        start = self.child(table, index)
        count = self.number("I", start) if start else 0
        return range(start + 4, start + 4 + size * count, size)

    def children(self, table: int, index: int) -> list[int]:
        return [at + self.number("I", at) for at in self.elements(table, index, 4)]

    def text(self, at: int) -> str:
        return self.data[at + 4 : at + 4 + self.number("I", at)].decode()

    def by_name(self, table: int, index: int) -> dict[str, int]:
        return {self.text(self.child(one, 0)): one for one in self.children(table, index)}
