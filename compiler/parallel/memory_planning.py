"""Lays tensors out in one block of memory, so that those that are never alive together can overlap."""

from bisect import insort
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Need(NamedTuple):
    floats: int
    # The stages that write it first and read it last.
    first: int
    last: int


def allot(needs: Mapping[T, Need]) -> tuple[dict[T, int], int]:
    """Each one's offset, and the floats of the block. The largest take the first room that is free."""
    offsets: dict[T, int] = {}
    taken: list[tuple[int, int, Need]] = []
    for key, need in sorted(needs.items(), key=lambda item: -item[1].floats):
        start = 0
        for begin, end, other in taken:
            if other.first <= need.last and need.first <= other.last:
                if begin - start >= need.floats:
                    break
                start = max(start, end)
        offsets[key] = start
        insort(taken, (start, start + need.floats, need))
    return offsets, max((end for _, end, _ in taken), default=0)
