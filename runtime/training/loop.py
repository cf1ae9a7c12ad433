"""The training loop. Each step depends only on the Run and on Progress, so a run resumes exactly."""

import math
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netc.runtime.data.dataset import Dataset
from netc.runtime.inference.scores import Scores
from netc.runtime.step.stepper import Stepper
from netc.runtime.training.interrupts import Interrupted, deferred_interrupts
from netc.runtime.training.run import Run
from netc.runtime.training.shares import Share
from netc.runtime.training.storage.folder import RunFolder
from netc.runtime.training.storage.progress import Metrics, Progress, State
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option


def diverged_help() -> str:
    return f"try a lower learning rate, clipping ({option('clip', 1)}) or a warm-up ({option('warmup', 1)})"


class Diverged(NetcError):
    """The loss or the weights are no longer finite."""


class Watcher:
    """Is told what the loop has done. This one shows nothing."""

    def stepped(self, progress: Progress) -> None:
        pass

    def finished_epoch(self, progress: Progress) -> None:
        pass


@dataclass
class Loop:
    stepper: Stepper
    data: Dataset
    run: Run
    # Scores weights on the validation data, calling its second argument between batches.
    validate: Callable[[State, Callable[[], None]], Scores] | None = None
    # Only rank 0 has one.
    folder: RunFolder | None = None
    progress: Progress = field(default_factory=Progress)
    # The validation scores of the weights to keep, if this process measured them.
    kept_scores: Scores | None = None

    def __post_init__(self) -> None:
        self.options, self.ranks = self.run.options, self.run.setup.ranks
        self.batch = self.data.batch_size(self.options.batch)
        self.per_epoch = len(self.data.split(self.batch))
        if any(np.ptp(column.widths) for column in self.data.sequences):
            self.stepper.expect_varying_sizes()

    @property
    def stopped_early(self) -> bool:
        waited = self.progress.epochs - self.progress.best_epoch
        return self.options.patience is not None and waited >= self.options.patience

    @property
    def kept_epoch(self) -> int:
        return self.progress.best_epoch if self.progress.best_weights else self.progress.epochs

    def last_weights(self) -> State:
        return self.stepper.weights(average=self.run.setup.optimizer.ema is not None)

    def kept_weights(self) -> State:
        return self.progress.best_weights or self.last_weights()

    def train(self, watcher: Watcher) -> None:
        with deferred_interrupts(self.ranks) as check:
            try:
                while not self._done():
                    self._train_epoch(watcher, check)
                    self._finish_epoch(watcher, check)
            except Interrupted:
                self._save()
                raise

    def _done(self) -> bool:
        return self.progress.epochs >= self.run.epochs or self.stopped_early

    def first_loss(self) -> tuple[float, int]:
        """Takes the run's first step. Gives its loss, and how many values that is the mean of."""
        with closing(self._steps()) as steps:
            return next(steps)

    def _steps(self) -> Generator[tuple[float, int], None, None]:
        """Takes the rest of the epoch's steps, each when it is asked for."""
        progress = self.progress
        # Keyed by the epoch's first step, so that a second `fit` does not repeat the orders of the first.
        key = [self.run.setup.seed, self.stepper.steps - progress.batches]
        random = np.random.default_rng(key) if self.options.shuffle else None
        shares = [Share(rows, self.ranks) for rows in self.data.split(self.batch, random)[progress.batches :]]
        with closing(self.data.batches(share.rows for share in shares)) as batches:
            for share, read in zip(shares, batches, strict=True):
                arrays = share.cut(read, self.data)
                loss = self.stepper.step(
                    arrays, self._rate(len(progress.losses)), share.start, len(share.batch)
                )
                yield loss, self.ranks.total(self._count(arrays))

    def _rate(self, done: int) -> float:
        return self.options.rate(done, self.per_epoch, self.run.epochs)

    def _train_epoch(self, watcher: Watcher, check: Callable[[], None]) -> None:
        progress = self.progress
        clock = time.perf_counter() - progress.seconds
        check()
        with closing(self._steps()) as steps:
            for loss, count in steps:
                if not math.isfinite(loss):
                    raise self._diverged(f"the loss became {'NaN' if math.isnan(loss) else 'infinite'}", 1)
                progress.losses.append(loss)
                progress.batches += 1
                progress.loss_sum += loss * count
                progress.loss_count += count
                progress.seconds = time.perf_counter() - clock
                watcher.stepped(progress)
                if self.folder and self.folder.due(epoch_ended=False):
                    self._save()
                check()

    def _count(self, arrays: Mapping[str, NDArray[Any]]) -> int:
        """How many values the batch's loss is the mean of, so that short batches weigh less."""
        task, padded = self.run.setup.net.task, self.run.metadata.padded
        if task.target is None or task.target not in arrays or (task.kind == "values" and not task.loss):
            return len(next(iter(arrays.values())))
        target = arrays[task.target]
        if task.target in padded and padded[task.target] in arrays:
            target = target[np.arange(target.shape[1]) < arrays[padded[task.target]][:, None]]
        return target.size if task.ignore is None else int((target != task.ignore).sum())

    def _finish_epoch(self, watcher: Watcher, check: Callable[[], None]) -> None:
        progress, began = self.progress, time.perf_counter()
        metrics: Metrics = {
            "epoch": progress.epochs + 1,
            "loss": progress.loss_sum / (progress.loss_count or 1),
        }
        if self.validate:
            weights = self._finite(self.last_weights())
            scores = self.validate(weights, check)
            metrics |= {f"val_{name}": value for name, value in scores.figures().items()}
            best = progress.history[progress.best_epoch - 1] if progress.best_epoch else None
            if best is None or self._rank(metrics) < self._rank(best):
                progress.best_epoch = metrics["epoch"]
                if self.options.keep != "last":
                    progress.best_weights, self.kept_scores = weights, scores
            if self.options.keep == "last":
                self.kept_scores = scores
        metrics["lr"] = self._rate(len(progress.losses) - 1)
        metrics["seconds"] = round(progress.seconds + time.perf_counter() - began, 4)
        progress.finish_epoch(metrics)
        if self.folder:
            # The checkpoint comes first, so a folder that has metrics can always be resumed.
            if self._done() or self.folder.due(epoch_ended=True):
                self._save()
            self.folder.log(metrics)
        watcher.finished_epoch(progress)

    def _rank(self, metrics: Metrics) -> tuple[float, float]:
        """Lower is better: by accuracy where there is one, and then by loss."""
        accuracy = 0 if self.options.keep == "loss" else metrics.get("val_accuracy", 0)
        return -accuracy, math.inf if metrics["val_loss"] is None else metrics["val_loss"]

    def _save(self) -> None:
        if self.folder:
            began = time.monotonic()
            self.folder.save(self.progress, self._finite(self.stepper.state()), began)

    def _finite(self, arrays: State) -> State:
        """A step with a finite loss can still overflow, and such a state must not replace a good one."""
        for name, values in arrays.items():
            if not np.isfinite(values).all():
                raise self._diverged(f"`{name}` was no longer finite", 0)
        return arrays

    def _diverged(self, what: str, ahead: int) -> Diverged:
        step = len(self.progress.losses) + ahead
        message = f"{what} at step {step}, in epoch {(step - 1) // self.per_epoch + 1}"
        if self.folder and self.folder.has_checkpoint:
            message += f"; the last good state is in {self.folder.checkpoint}"
        if step == 1 and ahead:
            return Diverged(message, "no weight had changed yet: look at the scale of the data, log and sqrt")
        return Diverged(message, diverged_help())
