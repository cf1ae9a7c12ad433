"""Memory planning: lays tensors out in one block, where those that are never alive together overlap.

The method is greedy by size: from the largest down, each takes the first gap that is free for its lifetime.

    a: 60 elements, stages 0 to 1    at 0
    b: 50 elements, stages 2 to 3    at 0, since a is dead by then
    c: 10 elements, stages 1 to 2    at 60, beyond both
"""

from bisect import insort
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from netc.spec.ir.dims import Dim
from netc.spec.ir.graph import DType

T = TypeVar("T")
Size = TypeVar("Size", int, Dim)
CACHE_LINE_BYTES = 64


class Lifetime(NamedTuple):
    size: int
    # The stages that write the tensor first and read it last.
    first: int
    last: int


def line_length(dtype: DType) -> int:
    """The elements in a cache line."""
    return CACHE_LINE_BYTES // np.dtype(dtype).itemsize


def aligned(size: Size, dtype: DType) -> Size:
    """The size, rounded up so that the next tensor starts on a cache line."""
    line = line_length(dtype)
    return (size + line - 1) // line * line


def plan_memory(tensors: Mapping[T, Lifetime]) -> tuple[dict[T, int], int]:
    """Each tensor's offset, and the size of the block."""
    offsets: dict[T, int] = {}
    taken: list[tuple[int, int, Lifetime]] = []
    for key, tensor in sorted(tensors.items(), key=lambda item: -item[1].size):
        start = 0
        for begin, end, other in taken:
            if other.first <= tensor.last and tensor.first <= other.last:
                if begin - start >= tensor.size:
                    break
                start = max(start, end)
        offsets[key] = start
        insort(taken, (start, start + tensor.size, tensor))
    return offsets, max((end for _, end, _ in taken), default=0)
