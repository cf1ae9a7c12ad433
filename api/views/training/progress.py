"""Shows a run on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from netc.runtime.training.loop import Loop, Watcher
from netc.runtime.training.storage.progress import Progress
from netc.views.training.metrics_text import duration, metrics_line, show_metric

if TYPE_CHECKING:
    from rich.progress import Progress as RichProgress


class Lines(Watcher):
    """A line for each epoch, and one every half minute within a long one."""

    interval = 30.0

    def __init__(self, loop: Loop) -> None:
        self.epochs, self.per_epoch = loop.run.epochs, loop.per_epoch
        self.first_step = len(loop.progress.losses)
        self.began = self.shown = time.monotonic()

    def stepped(self, progress: Progress) -> None:
        if time.monotonic() - self.shown >= self.interval:
            self.shown = time.monotonic()
            loss = show_metric("loss", progress.loss_sum / (progress.loss_count or 1))
            self.show_step(
                progress, f"step {progress.batches}/{self.per_epoch}  loss {loss}{self._left(progress)}"
            )

    def finished_epoch(self, progress: Progress) -> None:
        metrics = progress.history[-1]
        line = f"{self._epoch(progress.epochs)}  {metrics_line(metrics)}  {duration(metrics['seconds'])}"
        self.show_epoch(line, self._left(progress))

    def show_step(self, progress: Progress, text: str) -> None:
        print(f"{self._epoch(progress.epochs + 1)}  {text}", file=sys.stderr, flush=True)

    def show_epoch(self, line: str, left: str) -> None:
        self.shown = time.monotonic()
        print(line + left, file=sys.stderr, flush=True)

    def _epoch(self, number: int) -> str:
        return f"epoch {number:>{len(str(self.epochs))}}/{self.epochs}"

    def _left(self, progress: Progress) -> str:
        done, left = (
            len(progress.losses) - self.first_step,
            self.epochs * self.per_epoch - len(progress.losses),
        )
        return f"  ({duration((time.monotonic() - self.began) * left / done)} left)" if done and left else ""


class Bar(Lines):
    interval = 0.15

    def __init__(self, loop: Loop, bar: "RichProgress") -> None:
        super().__init__(loop)
        self.bar = bar
        total = self.epochs * self.per_epoch
        self.task = bar.add_task("starting", total=total, completed=self.first_step, text="")

    def show_step(self, progress: Progress, text: str) -> None:
        epoch = self._epoch(progress.epochs + 1)
        self.bar.update(self.task, description=epoch, completed=len(progress.losses), text=text, refresh=True)

    def show_epoch(self, line: str, left: str) -> None:
        self.bar.console.print(line, markup=False, highlight=False)


@contextmanager
def watching(loop: Loop) -> Iterator[Watcher]:
    if not sys.stderr.isatty():
        yield Lines(loop)
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = "{task.description}", progress.BarColumn(20), "{task.fields[text]}"
    # No thread redraws the bar: it would take the interpreter's lock from the steps.
    with progress.Progress(*columns, console=console, auto_refresh=False, transient=True) as bar:
        yield Bar(loop, bar) if console.is_interactive else Lines(loop)
