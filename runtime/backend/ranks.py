"""The processes that train together. There is just one, unless a launcher such as mpiexec started several."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from netc.runtime.backend.engine import Engine

if TYPE_CHECKING:
    import numpy as np

T = TypeVar("T")

# Where Open MPI, MPICH and its relatives, and Slurm's srun say how many processes they started.
_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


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


@contextmanager
def joined() -> Iterator[Ranks]:
    """The ranks of the job that this process belongs to."""
    counts = [int(count) for name in _COUNTS if (count := os.environ.get(name, "")).isdecimal()]
    # A launcher that speaks only PMIx does not give the count.
    if counts[0] > 1 if counts else "PMIX_RANK" in os.environ:
        from netc.runtime.backend.mpi import world

        with world(counts[0] if counts else None) as ranks:
            yield ranks
    else:
        yield ALONE
