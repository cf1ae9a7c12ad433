"""Ranks that are threads of this process, so that many splits of a batch can be tried without MPI."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from netc.runtime.backend.ranks import Ranks


class ThreadRanks(Ranks):
    def __init__(self, rank, barrier, board):
        self.rank, self.size, self._barrier, self._board = rank, barrier.parties, barrier, board

    def gather(self, value):
        self._board[self.rank] = value
        self._barrier.wait()
        values = list(self._board)
        self._barrier.wait()
        return values

    def sum(self, array):
        array[...] = np.sum(self.gather(array.copy()), 0)

    def all_gather(self, mine, rows):
        rows[...] = self.gather(mine)


def on_ranks(size, work):
    """What `work(ranks)` gives on each of them. A rank that waits in vain fails."""
    barrier, board = threading.Barrier(size, timeout=120), [None] * size
    failures = []

    def run(rank):
        try:
            return work(ThreadRanks(rank, barrier, board))
        except Exception as error:
            failures.append(error)
            barrier.abort()

    with ThreadPoolExecutor(size) as pool:
        results = list(pool.map(run, range(size)))
    if failures:
        raise failures[0]
    return results
