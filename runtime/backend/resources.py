"""Refuses work that the machine's free memory or disk cannot hold, before it starts."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from netc.spec.support.errors import NetcError
from netc.spec.support.files import remove_leftovers


def show_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if count >= 10 or unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def free_memory() -> int | None:
    """The bytes that this process may still take; None on a system that does not say."""
    bounds = []
    with suppress(OSError, KeyError):
        machine = _figures("/proc/meminfo")
        bounds.append(1024 * (machine["MemAvailable"] + machine["SwapFree"]))
    # In a container. The file holds "max" where there is no limit.
    with suppress(OSError, KeyError, ValueError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        bounds.append(limit - _figures("/sys/fs/cgroup/memory.stat")["anon"])
    with suppress(AttributeError, ValueError):
        bounds.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(bounds, default=None)


def need_memory(count: int, what: str) -> None:
    free = free_memory()
    if free is not None and count > free:
        raise NetcError(f"{what} would take {show_bytes(count)} of memory, but {show_bytes(free)} is free")


def need_disk(path: str | os.PathLike[str], count: int) -> None:
    """Checks that `count` bytes fit at `path`, whose folder need not exist yet."""
    final = Path(os.path.realpath(path))
    remove_leftovers(final)
    free = shutil.disk_usage(next(place for place in (final, *final.parents) if os.path.exists(place))).free
    if count > free:
        raise NetcError(f"{path} would take {show_bytes(count)} of disk, but {show_bytes(free)} is free")


def _figures(path: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"^(\w+):? +(\d+)", Path(path).read_text(), re.M)}
