"""Putting off Ctrl-C and SIGTERM until the run has reached a state that it can save."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from netc.runtime.backend.ranks import Ranks


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        # The exit status that a shell gives a command which this signal ends.
        self.status = 128 + number


@contextmanager
def deferred_interrupts(ranks: Ranks) -> Iterator[Callable[[], None]]:
    """Gives a function that raises Interrupted once a signal has come. A second signal is not put off."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    def check() -> None:
        # All ranks stop at the same step, whichever of them the signal has reached.
        if number := ranks.highest(max(received, default=0)):
            raise Interrupted(number)

    # Only the main thread may set handlers, and a signal that is ignored (under nohup, say) stays so.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {n: signal.signal(n, note) for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)}
    try:
        yield check
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
