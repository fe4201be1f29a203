"""The spread of an output whose samples differ in size.

No element has a partner in every sample, so the mean is taken across the samples and along the axes that vary.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from parity.compare.patterns import MAX_WHOLE
from parity.core.tensors import Tensor, whole

FEWEST_VALUES = 8  # that go into each mean


def rms_spread(expected: Sequence[Tensor]) -> float | None:
    """None if the samples have one shape, or cannot be lined up."""
    shapes = {tensor.shape for tensor in expected}
    if len(shapes) == 1 or len(set(map(len, shapes))) > 1 or max(map(math.prod, shapes)) > MAX_WHOLE:
        return None
    varying = tuple(axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1)
    count = sum(math.prod(tensor.shape[axis] for axis in varying) for tensor in expected)
    if count < FEWEST_VALUES or not any(tensor.size for tensor in expected):
        return None
    mean = sum(whole(tensor).sum(varying, float, keepdims=True) for tensor in expected) / count
    return math.sqrt(np.mean([np.square(whole(tensor) - mean).mean() for tensor in expected if tensor.size]))
