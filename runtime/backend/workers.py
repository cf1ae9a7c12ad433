"""Threads that each run a session on their part of a batch. ONNX Runtime releases the GIL meanwhile."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import chain

Job = Callable[[], object]


class Workers:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._start()

    def _start(self) -> None:
        self._pool = ThreadPoolExecutor(max(1, self.threads - 1), "netc")
        self._process = os.getpid()

    def run(self, *stages: Sequence[Job]) -> None:
        """Runs a stage's jobs at once, the first on this thread. None outlives the call, even if one fails.

        Waking a thread takes as long as a small job, so the threads go on from stage to stage by themselves.
        With several stages they wait for each other, so only one caller at a time may give those.
        """
        # A forked process inherits the pool without its threads.
        if self._process != os.getpid():
            self._start()
        count = max(map(len, stages), default=0)
        if count <= 1:
            for job in chain(*stages):
                job()
            return
        barrier, failures = threading.Barrier(count), []

        def work(thread: int) -> None:
            try:
                for number, jobs in enumerate(stages):
                    if number:
                        barrier.wait()
                    if thread < len(jobs):
                        jobs[thread]()
            except BaseException as error:
                failures.append(error)
                barrier.abort()

        others: list[Future[None]] = []
        try:
            others.extend(self._pool.submit(work, thread) for thread in range(1, count))
            work(0)
            for other in others:
                other.result()
        except BaseException:
            barrier.abort()
            wait(others)
            raise
        # The later ones only found the barrier broken.
        if failures:
            raise failures[0]
