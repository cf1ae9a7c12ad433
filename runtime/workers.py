"""Threads that each run a session on their part of a batch. ONNX Runtime releases the GIL meanwhile."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def even_parts(count: int, parts: int) -> list[tuple[int, int]]:
    """(start, stop) of `parts` runs whose lengths differ by one at most; the longer ones come first."""
    size, longer = divmod(count, parts)
    return list(pairwise(i * size + min(i, longer) for i in range(parts + 1)))


class Workers:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._start()

    def _start(self) -> None:
        self._pool = ThreadPoolExecutor(max(1, self.threads - 1), "netc")
        self._process = os.getpid()

    def run(self, jobs: Sequence[Callable[[], object]]) -> None:
        """Runs the jobs at once, the first on this thread. None outlives the call, even if one fails."""
        # A forked process inherits the pool without its threads.
        if self._process != os.getpid():
            self._start()
        others = [self._pool.submit(job) for job in jobs[1:]]
        try:
            jobs[0]()
            for other in others:
                other.result()
        except BaseException:
            wait(others)
            raise
