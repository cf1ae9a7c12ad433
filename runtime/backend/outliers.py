"""Finds the batches that convolutions in tiles cannot compute exactly.

Winograd's method mixes all inputs of a tile, so each output carries about a millionth of the largest one as
rounding error. Among values in 0..1, a "no data" pixel of -9999 spoils outputs that should not depend on it.

The test compares the largest magnitude with a sorted sample of the others. Zeros say nothing about the scale
and are left out. `[0.2, 0.5, 0.9, 9999]` crowds towards zero, which is a sign of outliers; `[1, 90, 255]`
does not.
"""

import math
from functools import lru_cache

import numpy as np

# Values may lie this many times closer to zero than evenly spread ones would. 8-bit pixels always pass.
_RATIO = 256
_SAMPLE = 512
# The smallest few values of a sample are close to zero by chance.
_BY_CHANCE = 3


def has_outliers(array: np.ndarray) -> bool:
    """NaN and infinity count, since they spread over a whole tile."""
    flat = array.reshape(-1)
    largest = max(float(flat.max(initial=0)), -float(flat.min(initial=0)))
    if not 0 < largest < math.inf:
        return largest != 0
    sample = np.abs(flat if flat.size <= _SAMPLE else flat[_places(flat.size)])
    sample.sort()
    sample = sample[sample.searchsorted(0, "right") :]
    if len(sample) <= _BY_CHANCE + 1:
        # Nearly all zeros. Outputs there are as large as the biases.
        return largest > _RATIO
    ranks, rest = np.arange(_BY_CHANCE, len(sample)), sample[_BY_CHANCE:]
    crowded = rest < ranks * (largest / len(sample) / _RATIO)
    # Where outliers are nearly all of the batch, only the gap below them shows the others.
    return bool(crowded.any() or (rest[:-1] < rest[1:] / _RATIO).any())


@lru_cache(maxsize=64)
def _places(size: int) -> np.ndarray:
    """Random but fixed, since even steps could fall on one column of an image."""
    return np.random.default_rng(0).choice(size, _SAMPLE, replace=False)
