"""Initial weights. Their numbers depend on the seed and the weight's name alone."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from netc.runtime.backend.resources import core_count
from netc.spec.ir.primitives.leaves import Weight

# Each block has a stream of its own, so the number of threads does not change the result.
BLOCK = 2**22
# Runs of this length are scaled while they are still in the processor's cache.
_CACHED = 2**15


def draw(weight: Weight, seed: int, start: int, stop: int) -> np.ndarray:
    """These values of the flattened weight. `start` is a multiple of BLOCK."""
    values = _draw(weight, seed, start, stop)
    if weight.init.zero_row is not None:
        first = weight.init.zero_row * weight.shape[1] - start
        values[max(first, 0) : max(first + weight.shape[1], 0)] = 0
    return values


def _draw(weight: Weight, seed: int, start: int, stop: int) -> np.ndarray:
    kind, scale = weight.init.kind, weight.init.scale
    if kind == "constant":
        return np.full(stop - start, scale, np.float32) if scale else np.zeros(stop - start, np.float32)
    values = np.empty(stop - start, np.float32)

    def fill(first: int) -> None:
        digest = hashlib.sha256(f"{seed} {weight.name} {start + first}".encode()).digest()
        bits = np.random.SFC64(int.from_bytes(digest))
        normal = np.random.Generator(bits).standard_normal
        block = values[first : first + BLOCK]
        for offset in range(0, block.size, _CACHED):
            part = block[offset : offset + _CACHED]
            if kind == "normal":
                normal(dtype=np.float32, out=part)
                part *= scale
            else:
                # Two numbers from each 64 bits, which is faster than `Generator.uniform`.
                part[:] = bits.random_raw((part.size + 1) // 2).view(np.int32)[: part.size]
                part *= scale / 2**31

    if values.size <= BLOCK:
        fill(0)
    else:
        with ThreadPoolExecutor(min(8, core_count())) as pool:
            list(pool.map(fill, range(0, values.size, BLOCK)))
    return values
