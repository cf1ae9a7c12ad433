"""The processes that train together. There is just one, unless a launcher such as mpiexec started several."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from netc.runtime.backend.engine import Engine

if TYPE_CHECKING:
    import numpy as np

T = TypeVar("T")


class Ranks:
    """One process on its own. With several, all must call the same methods in the same order."""

    rank = 0
    size = 1

    def sum(self, array: np.ndarray) -> None:
        """Replaces the array by its sum over the ranks."""

    def all_gather(self, mine: np.ndarray, rows: np.ndarray) -> None:
        """Fills the rows with every rank's array, in their order."""
        rows[0] = mine

    def total(self, number: int) -> int:
        return number

    def highest(self, number: int) -> int:
        return number

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in their order."""
        return [value]

    def first(self, work: Callable[[], T]) -> T:
        """Only rank 0 does the work. Every rank gets its result, or its error."""
        return work()

    def divide(self, engine: Engine) -> Engine:
        """This rank's part of its machine."""
        return engine


ALONE = Ranks()
