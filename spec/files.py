"""Writing files so that a crash or a full disk leaves the earlier file whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from netc.spec.errors import NetcError


@contextmanager
def atomic(path: str | os.PathLike[str], durable: bool = False) -> Iterator[Path]:
    """Gives a path to write to, which replaces `path` in one step if the block succeeds.

    A `durable` file also survives a power cut. That takes time, so it is for what cannot be made again.
    """
    final = Path(os.path.realpath(path))
    if final.exists() and not final.is_file():
        raise NetcError(
            f"cannot write {path}: it is {'a folder' if final.is_dir() else 'not a regular file'}"
        )
    partial = final.with_name(f".{final.name[:100]}.{os.urandom(4).hex()}.partial")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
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
