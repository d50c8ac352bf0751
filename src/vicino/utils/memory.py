"""How much memory this process may use."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

CGROUP_MEMBERSHIP_PATH, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@functools.cache
def get_memory_limit() -> float:
    """Return the lowest of the physical memory and the cgroup limits, in bytes."""
    if not hasattr(os, "sysconf"):  # Windows refuses what it cannot commit
        return math.inf
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _list_limit_paths():
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(path.read_text()))
    return min(limits)


def _list_limit_paths() -> Iterator[Path]:
    """Yield the limit file of the process's cgroup and of each ancestor, under v1 and v2."""
    try:
        memberships = os.fsdecode(CGROUP_MEMBERSHIP_PATH.read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, cgroup = membership.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            filename = "memory.limit_in_bytes" if controllers else "memory.max"
            # A container may mount its own cgroup as the root, which is the last ancestor.
            directory = PurePosixPath(cgroup.lstrip("/"))
            for ancestor in directory, *directory.parents:
                yield CGROUP_ROOT / controllers / ancestor / filename


def is_within_memory_limit(byte_count: float) -> bool:
    return byte_count < 1 << 24 or byte_count < 0.8 * get_memory_limit()


def check_fits_in_memory(byte_count: float, description: str) -> None:
    """Raise MemoryError if a result of `byte_count` bytes cannot be held."""
    if not is_within_memory_limit(byte_count):
        raise MemoryError(
            f"{description} would take {byte_count / 1e9:,.1f} GB, and this process has a memory "
            f"limit of {get_memory_limit() / 1e9:,.1f} GB. Ask for fewer neighbors, or pass the "
            "queries in batches."
        )
