"""The folder of a run: its files, its lock, and when a checkpoint is worth its time."""

import json
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from netc.runtime.training.storage.checkpoint import Checkpoint, read_checkpoint
from netc.runtime.training.storage.progress import Metrics, Progress, State
from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic, locked, remove_leftovers
from netc.spec.support.options import option

# A checkpoint waits until training has run this many times as long as the last one took to write.
_TRAINING_PER_SAVE = 10


class RunFolder:
    def __init__(
        self, path: Path, resume: bool = False, overwrite: bool = False, checkpoint_every: float = 60
    ) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.safetensors"
        self.metrics = path / "metrics.jsonl"
        self.weights = path / "weights.safetensors"
        self.last_weights = path / "last.safetensors"
        self.model = path / "model.onnx"
        self.report = path / "report.html"
        self._files = [
            self.metrics,
            self.weights,
            self.last_weights,
            self.model,
            self.report,
            self.checkpoint,
        ]
        # Whether the checkpoint in the folder is this run's.
        self.has_checkpoint = False
        self._resume, self._overwrite, self._every = resume, overwrite, checkpoint_every
        self._locks, self._is_locked = ExitStack(), False
        self._identity: dict[str, Any] = {}
        self._saved_at, self._save_took = time.monotonic(), 0.0

    def holds(self, path: Path) -> bool:
        """Whether the path is this folder, or one of a run's files in it."""
        return path.resolve() in [own.resolve() for own in (self.path, *self._files)]

    def check_free(self) -> None:
        """Refuses a folder whose files a new run would replace."""
        if self.path.exists() and not self.path.is_dir():
            raise NetcError(
                f"{self.path} is a file", f"{option('out')} names the folder that receives the run"
            )
        resumable = self.checkpoint.exists()
        held = [file.name for file in self._files if file.exists()]
        replace = f"{option('overwrite', True)}, or choose another folder"
        if resumable and not (self._resume or self._overwrite):
            help = f"continue it with {option('resume', True)}, replace it with {replace}"
            raise NetcError(f"{self.path} already holds a run", help)
        if held and not (resumable or self._overwrite):
            raise NetcError(
                f"{self.path} already holds {', '.join(held)}, and no checkpoint to resume from",
                f"replace them with {replace}",
            )

    def saved_run(self) -> Checkpoint | None:
        """The checkpoint to continue from. It decides how the data is read, so it comes first."""
        self.check_free()
        if not (self._resume and self.checkpoint.exists()):
            return None
        self._lock()
        return read_checkpoint(self.checkpoint)

    def begin(self, identity: dict[str, Any], saved: Checkpoint | None) -> None:
        """Makes and locks the folder. An earlier run's files stay until this one has its own."""
        if saved:
            # The file may be ahead of the checkpoint, or end in half a line.
            with atomic(self.metrics) as partial:
                partial.write_text("".join(map(_line, saved.progress.history)), "utf-8")
        else:
            self._lock()
            if self.saved_run():
                raise NetcError(f"another run has just written to {self.path}")
        remove_leftovers(self.path)
        self._identity, self.has_checkpoint, self._saved_at = identity, saved is not None, time.monotonic()

    def _lock(self) -> None:
        if not self._is_locked:
            self._locks.enter_context(locked(self.path))
            self._is_locked = True

    def close(self) -> None:
        self._locks.close()

    def due(self, epoch_ended: bool) -> bool:
        least = _TRAINING_PER_SAVE * self._save_took
        return time.monotonic() - self._saved_at >= (min if epoch_ended else max)(least, self._every)

    def save(self, progress: Progress, state: State, began: float) -> None:
        """`began` is when the state was asked for, which is part of a checkpoint's cost."""
        Checkpoint(self._identity, progress, state).write(self.checkpoint)
        if not self.has_checkpoint:
            self.metrics.unlink(missing_ok=True)
            self.has_checkpoint = True
        self._saved_at = time.monotonic()
        self._save_took = self._saved_at - began

    def log(self, metrics: Metrics) -> None:
        try:
            with self.metrics.open("a", encoding="utf-8") as file:
                file.write(_line(metrics))
        except OSError as error:
            raise NetcError(f"cannot write {self.metrics}: {str(error.strerror).lower()}") from error


def _line(metrics: Metrics) -> str:
    return json.dumps(metrics) + "\n"
