"""Class ids that are stored as floats. They are not near each other because they differ by 1.

Whole numbers may also be rounded quantities, such as pixels. Rounding moves few of those, and moves them both ways.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from parity.compare import channels
from parity.compare.channels import Cells
from parity.compare.measure import excerpt
from parity.core.tensors import Array, Tensor

IDS_NAME = "(?i)class|label|index|indices|(^|[^a-z])ids?($|[^a-z])"


@dataclass(frozen=True)
class Wholes:
    """Elements that are whole numbers in every sample of the reference, and how the engine's differ."""

    place: str
    count: int
    more: int
    fewer: int
    largest_change: float
    are_ids: bool  # else they may be either
    rivals: int = 1  # other such places, any of which might look odd by chance

    @property
    def changed(self) -> int:
        return self.more + self.fewer

    @property
    def is_no_rounding(self) -> bool:
        one_way = abs(self.more - self.fewer) >= 0.95 * self.changed
        nearly_all = self.largest_change == 1 and self.changed > 0.75 * self.count
        return self.changed >= 8 + math.log2(self.rivals) and (one_way or nearly_all)


def wholes_of(cells: Cells, named_as_ids: bool) -> Iterator[Wholes]:
    fractions, largest_change, largest = cells.maxima.max(1)
    (places,) = np.nonzero(fractions == 0)
    more, fewer = np.rint(cells.means.mean(1) * cells.values).astype(int)
    count, live = round(cells.values), places[largest[places] > 0]
    for at in places:
        # Rounded coordinates come in twos or fours, and a detection's class stands alone among fractions.
        stands_alone = list(live) == [at] and len(fractions) > max(len(places), 2) and count >= 8
        place = f" at index {at} of axis {cells.axis.number}"
        yield Wholes(place, count, more[at], fewer[at], largest_change[at], stands_alone, len(places))
    if len(places):
        are_ids = named_as_ids and len(places) == len(fractions)
        changes = more[places].sum(), fewer[places].sum(), largest_change[places].max()
        yield Wholes("", count * len(places), *changes, are_ids)


def changed(name: str, actual: Sequence[Tensor], expected: Sequence[Tensor], is_quantised: bool) -> str:
    """What is wrong, or nothing. A quantised tensor may not be able to hold an id, so there only a pattern counts."""
    values = excerpt(expected)
    if np.mean((values == np.rint(values)) & (values != 0)) < 0.001 or abs(values).max() > 2**20:
        return ""

    def quantities(got: Array, wanted: Array) -> tuple[list[Array], list[Array]]:
        change = np.rint(got) - wanted
        return [change > 0, change < 0], [abs(wanted - np.rint(wanted)), abs(change), abs(wanted)]

    for cells in channels.gather([actual, expected], quantities, np.float64)[0]:
        for one in wholes_of(cells, bool(re.search(IDS_NAME, name))):
            if one.is_no_rounding or (one.changed and one.are_ids and not is_quantised):
                found = f"has another whole number in {one.changed:,} of its {one.count:,} elements{one.place}"
                return f"{found}. If they are class ids, check the labels' order and offset."
    return ""
