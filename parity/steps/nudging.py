"""A model's own sensitivity where its graph cannot be run with noise: how far its outputs move when its inputs do.

Each float input is moved by a few steps of its range, with random signs. A step of the value itself would leave
silence as it is, and that is where many models are most sensitive.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from parity.core import records, tensors
from parity.core.tensors import Array
from parity.sources.runnable import Runnable

FP32_NUDGE, FP16_NUDGE = 4 * 2**-23, 2**-11
DRAWS = 4


class Nudged:
    def __init__(self, model: Runnable, load_afresh: Callable[[], Runnable], reference: Path, halved: bool) -> None:
        self.model, self.reference = model, reference
        listing, ranges = records.listing_in(reference / "inputs"), records.reference_in(reference).ranges
        self.share = FP16_NUDGE if halved else FP32_NUDGE
        self.sizes = [max(map(abs, ranges.get(name, [0]))) for name in listing.names]
        self.sequences = []  # With state, a sample's outputs follow from all the samples before it.
        for draw in range(DRAWS if model.stateful else 0):
            fresh = load_afresh() if draw else model
            self.sequences.append([fresh.compute(self.inputs(sample, draw)) for sample in range(listing.samples)])

    def inputs(self, sample: int, draw: int) -> list[Array]:
        random, found = np.random.default_rng([sample, draw]), []
        for value, size in zip(tensors.load_sample(self.reference / "inputs", sample), self.sizes, strict=True):
            nudge = 0
            if value.dtype.kind == "f":
                nudge = self.share * np.maximum(size, abs(np.nan_to_num(value))) * random.choice([-1, 1], value.shape)
            found.append(np.asarray(value + nudge, value.dtype))
        return found

    def runs(self, sample: int) -> list[list[Array]]:
        """The first is the reference's own."""
        if self.sequences:
            nudged = [sequence[sample] for sequence in self.sequences]
        else:
            nudged = [self.model.compute(self.inputs(sample, draw)) for draw in range(DRAWS)]
        return [tensors.load_sample(self.reference / "expected", sample), *nudged]
