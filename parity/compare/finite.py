"""The check for NaN and infinity, for outputs that accuracy or detections decide in place of an error limit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from parity.compare.checks import Finding
from parity.core.records import Listing


def judge(in_engine: Sequence[bool], in_reference: Sequence[bool], listing: Listing) -> Finding | None:
    """Each side has, for every sample of the listing, whether it holds such a value."""
    wrong = np.array(in_engine) & ~np.array(in_reference)
    for place, corner in zip(listing.corner_places, listing.corners, strict=True):
        wrong[place] &= not corner.beyond_range
    if wrong.any():
        first = int(wrong.argmax())
        where = f"in sample {first}"
        if first in listing.corner_places:
            where = f"on the corner case with {listing.corners[first - listing.ordinary].name}"
        found = f"holds NaN or infinite values that the reference does not, first {where}"
        return Finding("fail", f"{found}. Look for an overflow.", wrong)
    if any(in_reference[: listing.ordinary]):
        remedy = "Give real INPUT_DATA or the right INPUT_RANGE"
        return Finding("inconclusive", f"has NaN or infinite values in the reference itself. {remedy}.")
    return None
