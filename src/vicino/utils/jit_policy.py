"""Decide when a process should load Numba, which takes longer than a small job."""

import functools
import os
import sys

from vicino.utils import fork_safety, kernel_cache

# NumPy work after which a process switches to Numba, with and without kernels in the disk cache.
LOAD_THRESHOLD_NS, COMPILE_THRESHOLD_NS = 5e7, 1e9
MIN_JIT_JOB_NS = 6e5

_numpy_work_ns = 0.0  # in this process, over all models

fork_safety.register_fork_handlers()  # before any thread can start to load Numba


def should_use_jit(work_ns: float, cumulative_work_ns: float = 0) -> bool:
    """Return whether a job that takes `work_ns` in NumPy should run in compiled kernels.

    `cumulative_work_ns` includes the related jobs that would use the same kernels.
    """
    global _numpy_work_ns
    if max(work_ns, cumulative_work_ns) < MIN_JIT_JOB_NS:
        return False
    _numpy_work_ns += work_ns
    if "vicino.kernels.jit" in sys.modules or _numpy_work_ns > COMPILE_THRESHOLD_NS:
        return True
    return _numpy_work_ns > LOAD_THRESHOLD_NS and _has_cached_kernels()


@functools.cache
def _has_cached_kernels() -> bool:
    return kernel_cache.has_entries(os.environ.get("NUMBA_CACHE_DIR"))
