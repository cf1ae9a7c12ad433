"""The folder of a run: its files, its lock, and when a checkpoint is worth its time."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from netc.runtime.training.checkpoint import Checkpoint, read_checkpoint
from netc.runtime.training.progress import Metrics, Progress, State
from netc.spec.support.errors import NetcError
from netc.spec.support.files import atomic

# A checkpoint waits until training has run this many times as long as the last one took to write.
_TRAINING_PER_SAVE = 10


class RunFolder:
    def __init__(self, path: Path, checkpoint_every: float = 60) -> None:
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
        self._every = checkpoint_every
        self._identity: dict[str, Any] = {}
        self._saved_at, self._save_took = time.monotonic(), 0.0

    def holds(self, path: Path) -> bool:
        """Whether the path is this folder, or one of a run's files in it."""
        return path.resolve() in [own.resolve() for own in (self.path, *self._files)]

    def check_free(self, resume: bool, overwrite: bool) -> None:
        """Refuses a folder whose files a new run would replace."""
        if self.path.exists() and not self.path.is_dir():
            raise NetcError(f"{self.path} is a file", "-o names the folder that receives the run")
        resumable = self.checkpoint.exists()
        held = [file.name for file in self._files if file.exists()]
        if resumable and not (resume or overwrite):
            raise NetcError(
                f"{self.path} already holds a run",
                "continue it with --resume, replace it with --overwrite, or choose another folder",
            )
        if held and not (resumable or overwrite):
            raise NetcError(
                f"{self.path} already holds {', '.join(held)}, and no checkpoint to resume from",
                "replace them with --overwrite, or choose another folder",
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system lets go of the lock however the process ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            file = (self.path / ".lock").open("ab")
        except OSError as error:
            raise NetcError(f"cannot write to {self.path}: {str(error.strerror).lower()}") from error
        with file:
            try:
                _lock(file)
            except (BlockingIOError, PermissionError):
                raise NetcError(
                    f"another run is writing to {self.path}", "wait for it, or choose another folder"
                ) from None
            yield

    def begin(self, identity: dict[str, Any], resume: bool, overwrite: bool) -> Checkpoint | None:
        """Readies the locked folder, and gives the checkpoint to continue from, if any."""
        self.check_free(resume, overwrite)
        self._identity = identity
        saved = read_checkpoint(self.checkpoint) if resume and self.checkpoint.exists() else None
        if saved:
            saved.check_same_run(identity, self.path)
            # The file may be ahead of the checkpoint, or end in half a line.
            with atomic(self.metrics) as partial:
                partial.write_text("".join(map(_line, saved.progress.history)), "utf-8")
        for file in self._files:
            if not saved:
                file.unlink(missing_ok=True)
            for leftover in self.path.glob(f".{file.name}.*.partial"):
                leftover.unlink()
        self._saved_at = time.monotonic()
        return saved

    def due(self, epoch_ended: bool) -> bool:
        least = _TRAINING_PER_SAVE * self._save_took
        return time.monotonic() - self._saved_at >= (min if epoch_ended else max)(least, self._every)

    def save(self, progress: Progress, state: State, began: float) -> None:
        """`began` is when the state was asked for, which is part of a checkpoint's cost."""
        Checkpoint(self._identity, progress, state).write(self.checkpoint)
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


def _lock(file: BinaryIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
