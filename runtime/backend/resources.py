"""What the machine has: cores, memory and disk. Work that they cannot hold is refused before it starts."""

import os
import platform
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from netc.spec.support.errors import NetcError
from netc.spec.support.files import remove_leftovers

# A container's memory limit, and the name of what counts against it: in cgroups 2, and in cgroups 1.
_CGROUPS = [
    ("/sys/fs/cgroup/memory.max", "anon"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "total_rss"),
]
# Less than this is taken without asking, which spares small jobs the time to import psutil.
_TRIFLING_BYTES = 2**24


def show_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if count >= 10 or unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_avx512() -> bool:
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

    return bool(__cpu_features__.get("AVX512F"))


def processor_identity() -> str:
    """Text that differs between kinds of processor, to file timings under."""
    with suppress(OSError):
        lines = re.findall(r"^(?:model name|flags|CPU part).*", Path("/proc/cpuinfo").read_text(), re.M)
        return " ".join(sorted(set(lines)))
    return f"{platform.machine()} {platform.processor()}"


def free_memory() -> int:
    """The bytes that this process may still take."""
    import psutil

    machine = psutil.virtual_memory()
    bounds: list[int] = [machine.total, machine.available + psutil.swap_memory().free]
    # psutil sees past a container to its host. A file holds "max" where there is no limit.
    for limit, used in _CGROUPS:
        with suppress(OSError, KeyError, ValueError):
            figures = dict(map(str.split, Path(limit).with_name("memory.stat").read_text().splitlines()))
            bounds.append(int(Path(limit).read_text()) - int(figures[used]))
    return min(bounds)


def release_free_memory() -> None:
    """Gives freed memory back to the system. glibc keeps it, and a load frees twice the weights."""
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


def need_memory(count: int, what: str) -> None:
    if count > _TRIFLING_BYTES and count > (free := free_memory()):
        raise NetcError(f"{what} would take {show_bytes(count)} of memory, but {show_bytes(free)} is free")


def need_disk(path: str | os.PathLike[str], count: int) -> None:
    """Checks that `count` bytes fit at `path`, whose folder need not exist yet."""
    final = Path(os.path.realpath(path))
    remove_leftovers(final.parent, final.name)
    free = shutil.disk_usage(next(place for place in (final, *final.parents) if os.path.exists(place))).free
    if count > free:
        raise NetcError(f"{path} would take {show_bytes(count)} of disk, but {show_bytes(free)} is free")
