"""Made-up outputs for the tests of the comparison."""

import numpy as np


def series(seed=0, shape=(1, 6, 6, 3), count=8):
    return list(np.random.default_rng(seed).standard_normal((count, *shape)).astype(np.float32))


def with_border(x):
    x = x.copy()
    x[:, -1] *= 4 / 9
    return x
