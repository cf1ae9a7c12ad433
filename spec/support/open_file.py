"""A file whose parts are read long after it was opened."""

import os
import threading
import weakref
from pathlib import Path

from netc.spec.support.errors import NetcError


class OpenFile:
    """It stays readable if another file takes its place. Threads may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        try:
            # Opening a pipe would wait for ever.
            if self.path.exists() and not self.path.is_file():
                raise NetcError(f"cannot read {path}: it is not a regular file")
            self.stream = self.path.open("rb")
        except OSError as error:
            raise NetcError(f"cannot read {path}: {str(error.strerror).lower()}") from error
        weakref.finalize(self, self.stream.close)
        self._lock = threading.Lock()
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]

    def read_bytes(self, offset: int, count: int) -> bytes:
        """Up to `count` bytes; fewer where the file ends."""
        with self._lock:
            self.stream.seek(offset)
            return self.stream.read(max(0, min(count, self.size - offset)))

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fills the buffer. The caller has checked that the file is long enough."""
        with self._lock:
            self.stream.seek(offset)
            self.stream.readinto(buffer)
        if self._current_stamp() != self._stamp:
            raise NetcError(f"{self.path} was changed while it was in use", "load it again")

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self.stream.fileno())
        return status.st_size, status.st_mtime_ns
