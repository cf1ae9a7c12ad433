"""Initial weights. Their numbers depend on the seed and the weight's name alone."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from netc.runtime.workers import core_count
from netc.spec.primitives.leaves import Weight

# Each block has a stream of its own, so the number of threads does not change the result.
_BLOCK = 2**22
# Pieces of this size are scaled while they are still in the processor's cache.
_PIECE = 2**15


def draw(weight: Weight, seed: int) -> np.ndarray:
    kind, scale = weight.init
    if kind == "constant":
        return np.full(weight.shape, scale, np.float32) if scale else np.zeros(weight.shape, np.float32)
    array = np.empty(weight.shape, np.float32)
    flat = array.reshape(-1)

    def fill(start: int) -> None:
        digest = hashlib.sha256(f"{seed} {weight.name} {start}".encode()).digest()
        bits = np.random.SFC64(int.from_bytes(digest))
        normal = np.random.Generator(bits).standard_normal
        block = flat[start : start + _BLOCK]
        for offset in range(0, block.size, _PIECE):
            piece = block[offset : offset + _PIECE]
            if kind == "normal":
                normal(dtype=np.float32, out=piece)
                piece *= scale
            else:
                # Two numbers from each 64 bits: about three times as fast as `Generator.uniform`.
                piece[:] = bits.random_raw((piece.size + 1) // 2).view(np.int32)[: piece.size]
                piece *= scale / 2**31

    if flat.size <= _BLOCK:
        fill(0)
    else:
        with ThreadPoolExecutor(min(8, core_count())) as pool:
            list(pool.map(fill, range(0, flat.size, _BLOCK)))
    return array
