"""Writing files so that a crash or a full disk leaves the earlier file whole, and no litter for long."""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
    remove_leftovers(final.parent, final.name)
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


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private temporary folder. If the process is killed, the next one removes it."""
    import tempfile

    parent = Path(tempfile.gettempdir())
    remove_leftovers(parent, pattern=f"{_SCRATCH}????????")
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


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder of a run, and keeps other runs out of it."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            ours = _lock(stack.enter_context((folder / ".lock").open("ab")).fileno())
        except OSError as error:
            raise NetcError(f"cannot write to {folder}: {str(error.strerror).lower()}") from error
        if not ours:
            raise NetcError(f"another run is writing to {folder}", "wait for it, or choose another folder")
        yield


def remove_leftovers(folder: Path, name: str = "", pattern: str = ".*.netc-????????.partial") -> None:
    """Removes what killed processes were writing: by default, partial files of `name` and its data file."""
    for path in _found(folder, pattern):
        with suppress(OSError):
            # An empty one may be too new to be locked.
            if name[:40] in path.name and (os.listdir(path) if path.is_dir() else path.stat().st_size):
                with _in_use(path) as abandoned:
                    if abandoned:
                        (shutil.rmtree if path.is_dir() else os.unlink)(path)


@lru_cache(16)
def _found(folder: Path, pattern: str) -> list[Path]:
    """Remembered, so that writing many files into a folder does not list it for each."""
    with suppress(OSError):
        return list(folder.glob(pattern))
    return []


@contextmanager
def _in_use(path: Path) -> Iterator[bool]:
    """Tries to lock a partial file or scratch folder, and says whether it could."""
    # There a lock would keep the writer itself out.
    if sys.platform == "win32":
        yield False
        return
    descriptor, ours = os.open(path, os.O_RDONLY | os.O_NONBLOCK), False
    try:
        with suppress(OSError):
            ours = _lock(descriptor)
        yield ours
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> bool:
    """False if another process has the lock. It lasts until the file is closed, or the process ends."""
    from filelock import lock_descriptor

    return lock_descriptor(descriptor, blocking=False)
