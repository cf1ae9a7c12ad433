"""Writing files so that a crash or a full disk leaves the earlier file whole, and no litter for long."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from netc.spec.support.errors import NetcError

_SCRATCH = "netc-scratch-"


@contextmanager
def atomic(path: str | os.PathLike[str], durable: bool = False) -> Iterator[Path]:
    """Gives a path to write to, which replaces `path` in one step if the block succeeds.

    A `durable` file also survives a power cut. That takes time, so it is for what cannot be made again.
    """
    final = Path(os.path.realpath(path))
    if os.path.exists(final):
        if not final.is_file():
            raise NetcError(
                f"cannot write {path}: it is {'a folder' if final.is_dir() else 'not a regular file'}"
            )
        # Renaming would replace it all the same.
        if not os.access(final, os.W_OK):
            raise NetcError(f"cannot write {path}: it is read-only")
    remove_leftovers(final)
    partial = final.with_name(f".{final.name[:50]}.netc-{os.urandom(4).hex()}.partial")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        with _in_use(partial):
            yield partial
            if durable:
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
            if final.exists():
                partial.chmod(final.stat().st_mode)
            partial.replace(final)
    except OSError as error:
        raise NetcError(f"cannot write {path}: {(error.strerror or str(error)).lower()}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_leftovers(final: Path) -> None:
    """Removes the partial files of killed processes that were writing `final`, or its data file."""
    for partial in _found(final.parent, ".*.netc-????????.partial"):
        with suppress(OSError):
            # An empty one may be too new to be locked.
            if final.name[:40] in partial.name and partial.stat().st_size and _abandoned(partial):
                partial.unlink()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private temporary folder. If the process is killed, the next one removes it."""
    import shutil
    import tempfile

    parent = Path(tempfile.gettempdir())
    for other in _found(parent, f"{_SCRATCH}????????"):
        with suppress(OSError):
            if os.listdir(other) and _abandoned(other):
                shutil.rmtree(other)
    name = _SCRATCH
    try:
        with (
            tempfile.TemporaryDirectory(prefix=_SCRATCH, ignore_cleanup_errors=True) as name,
            _in_use(Path(name)),
        ):
            yield Path(name)
    except (NetcError, OSError) as error:
        cause = error.__cause__ or error
        if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT) and name in str(error):
            raise NetcError(
                f"the temporary folder {parent} has no room for the model",
                "free some space there, or set TMPDIR to another folder",
            ) from error
        raise


@lru_cache(16)
def _found(folder: Path, pattern: str) -> list[Path]:
    """Remembered, so that writing many files into a folder does not list it for each."""
    with suppress(OSError):
        return list(folder.glob(pattern))
    return []


@contextmanager
def _in_use(path: Path) -> Iterator[bool]:
    """Tries to lock a file or folder. The system lets go of the lock however the process ends."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        locked = False
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        yield locked
    finally:
        os.close(descriptor)


def _abandoned(path: Path) -> bool:
    with _in_use(path) as locked:
        return locked
