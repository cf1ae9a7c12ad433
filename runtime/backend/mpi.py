"""Ranks on MPI. A rank that fails ends the whole job, and an error that all of them meet is shown once."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from netc.runtime.backend.engine import Engine
from netc.runtime.backend.ranks import ALONE, Ranks
from netc.runtime.backend.resources import core_count
from netc.spec.support.errors import NetcError

T = TypeVar("T")

# Where Open MPI, MPICH and its relatives, and Slurm's srun say how many processes they started.
_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
# The values in one reduction. MPI counts in 32 bits, and may allocate as much again for the message.
_PIECE = 2**24
# How long a rank that has failed waits to hear that the others have too.
_GRACE_SECONDS = 3.0
_NO_MPI = (
    "install one, such as Debian's openmpi-bin or `pip install mpich`, and use the mpiexec that it brings"
)


class MpiRanks(Ranks):
    def __init__(self, mpi: Any) -> None:
        from mpi4py.util import pkl5

        self._mpi = mpi
        # This wrapper sends objects of any size, such as a checkpoint.
        self._world: Any = pkl5.Intracomm(mpi.COMM_WORLD)
        # Leaving has its own channel, so that it cannot be mistaken for a reduction that others are in.
        self._exits = mpi.COMM_WORLD.Dup()
        self.rank, self.size = self._world.rank, self._world.size

    def sum(self, array: np.ndarray) -> None:
        for start in range(0, len(array), _PIECE):
            self._world.Allreduce(self._mpi.IN_PLACE, array[start : start + _PIECE])

    def all_gather(self, mine: np.ndarray, rows: np.ndarray) -> None:
        self._world.Allgather(mine, rows)

    def total(self, number: int) -> int:
        return self._reduced(number, self._mpi.SUM)

    def highest(self, number: int) -> int:
        return self._reduced(number, self._mpi.MAX)

    def _reduced(self, number: int, operation: Any) -> int:
        array = np.array([number], np.int64)
        self._world.Allreduce(self._mpi.IN_PLACE, array, operation)
        return int(array[0])

    def gather(self, value: T) -> list[T]:
        return list(self._mpi.COMM_WORLD.allgather(value))

    def first(self, work: Callable[[], T]) -> T:
        if self.rank:
            failed, result = self._world.bcast(None)
            if failed:
                raise NetcError("rank 0 has failed")
            return result  # type: ignore[no-any-return]
        try:
            result = work()
        except Exception:
            self._world.bcast((True, None))
            raise
        self._world.bcast((False, result))
        return result

    def divide(self, engine: Engine) -> Engine:
        host = self._mpi.COMM_WORLD.Split_type(self._mpi.COMM_TYPE_SHARED)
        mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        # The launcher may have bound each rank to cores of its own already.
        sharing = sum(not mine.isdisjoint(cores) for cores in host.allgather(mine))
        engine = replace(engine, threads=engine.threads or max(1, core_count() // sharing))
        if engine.provider.lower() == "cuda":
            from netc.runtime.backend.cuda import gpu_count

            engine = replace(engine, provider=f"cuda:{host.rank % gpu_count()}")
        return engine

    def leave(self, failed: bool) -> int | None:
        """The lowest rank that failed, or `size` if none did. None if the others are still at work."""
        lowest = np.array([self.rank if failed else self.size], np.int64)
        request = self._exits.Iallreduce(self._mpi.IN_PLACE, lowest, self._mpi.MIN)
        deadline = time.monotonic() + _GRACE_SECONDS
        # MPI's own wait would spin, and take a core from rank 0 while that writes the results.
        while not request.Test():
            if failed and time.monotonic() > deadline:
                # MPI may still write to it.
                self._unfinished = request, lowest
                return None
            time.sleep(0.005)
        return int(lowest[0])


@contextmanager
def joined() -> Iterator[Ranks]:
    """The ranks of the job that this process belongs to, which may be alone. Only rank 0 prints."""
    started = next((int(count) for name in _COUNTS if (count := os.environ.get(name, "")).isdecimal()), None)
    # A launcher that speaks only PMIx does not give the count.
    if started in (0, 1) or (started is None and "PMIX_RANK" not in os.environ):
        yield ALONE
        return
    ranks = MpiRanks(_library(started))
    try:
        with ExitStack() as stack:
            if ranks.rank:
                nowhere = stack.enter_context(open(os.devnull, "w"))
                stack.enter_context(redirect_stdout(nowhere))
                stack.enter_context(redirect_stderr(nowhere))
            yield ranks
    except BaseException:
        lowest = ranks.leave(failed=True)
        if lowest is None:
            from mpi4py.run import set_abort_status

            # Once the error has been shown, the process aborts the job instead of waiting for it.
            set_abort_status(1)
        elif lowest != ranks.rank:
            # That rank gives the message and the exit status. A launcher would kill it for another's failure.
            raise SystemExit(0) from None
        if ranks.rank:
            print(f"rank {ranks.rank} has failed:", file=sys.stderr)
        raise
    ranks.leave(failed=False)


def _library(started: int | None) -> Any:
    job = f"this is one of {started or 'several'} processes of a job"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "mpi4py":
            raise NetcError(f"{job}, but mpi4py is not installed", 'pip install "netc[mpi]"') from None
        raise NetcError(f"{job}, but mpi4py finds no MPI library", _NO_MPI) from None
    if started not in (None, MPI.COMM_WORLD.size):
        raise NetcError(
            f"{job}, but {MPI.get_vendor()[0]}, which mpi4py has loaded, sees {MPI.COMM_WORLD.size}",
            "start the job with that library's own mpiexec, or with srun --mpi=pmix or --mpi=pmi2",
        )
    return MPI
