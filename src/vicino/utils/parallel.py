"""Parallel loops on a thread pool that is safe under `fork`, other threads and Ctrl-C."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager

import joblib

_local = threading.local()


@functools.cache
def _count_cores() -> int:
    return joblib.cpu_count()


@functools.cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Return one for each process, as a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(max(_count_cores(), 32), thread_name_prefix="vicino")


def get_thread_count(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`. None takes the cores that nothing else has claimed."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _count_cores() + 1 + n_jobs)
    if (default_count := getattr(_local, "default_thread_count", None)) is not None:
        return min(default_count, _count_cores())
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if limit.isdigit() and int(limit):  # joblib's worker processes set this too
        return min(int(limit), _count_cores())
    if threading.current_thread() is not threading.main_thread() and _is_joblib_worker():
        return 1
    return _count_cores()


@contextmanager
def override_default_thread_count(count: int) -> Iterator[None]:
    """Make `n_jobs=None` mean `count` threads, for calls from this thread."""
    previous_count = getattr(_local, "default_thread_count", None)
    _local.default_thread_count = count
    try:
        yield
    finally:
        _local.default_thread_count = previous_count


def _is_joblib_worker() -> bool:
    return bool(joblib.parallel.get_active_backend()[0].nesting_level)


class PerProcessLock:
    """A lock that a forked child does not find held by a thread that it does not have."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __call__(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PerProcessLock, ()


def make_slices(count: int, size: int) -> list[slice]:
    """Return consecutive slices of at most `size` that cover range(count)."""
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def make_row_slices(shape: tuple[int, ...], element_count: int = 1 << 17) -> list[slice]:
    """Return slices of rows that are small enough for NumPy's temporaries to stay in the cache."""
    return make_slices(shape[0], element_count // max(1, shape[1]))


def check_cancelled() -> None:
    """Raise if another thread of the current parallel loop has failed or been interrupted."""
    if getattr(_local, "failures", None):
        raise CancelledError


def run_parallel_chunked[T](
    function: Callable[[T], object], items: Sequence[T], thread_count: int
) -> None:
    """Like `run_parallel`, with guided scheduling, for similar items that fill an array.

    Threads that touch the same fresh huge page each wait for the kernel to clear it.
    """
    chunks, start = [], 0
    while start < len(items):
        stop = start + 1 + (len(items) - start) // (2 * thread_count)
        chunks.append(items[start:stop])
        start = stop

    def process_chunk(chunk: Sequence[T]) -> None:
        for item in chunk:
            check_cancelled()
            function(item)

    run_parallel(process_chunk, chunks, thread_count)


def run_parallel[T](function: Callable[[T], object], items: Sequence[T], thread_count: int) -> None:
    """Call `function` on each item. The caller takes part, so nested calls cannot deadlock."""
    if thread_count == 1 or len(items) < 2:
        for item in items:
            function(item)
        return
    pending = iter(items)  # taking a list's next item is atomic
    failures: list[BaseException] = []

    def process_items() -> None:
        outer_failures, _local.failures = getattr(_local, "failures", None), failures
        try:
            for item in pending:
                check_cancelled()
                function(item)
        except BaseException as error:
            failures.append(error)
        finally:
            _local.failures = outer_failures

    executor = _get_executor(os.getpid())
    futures = [executor.submit(process_items) for _ in range(min(thread_count, len(items)) - 1)]
    try:
        process_items()
        for future in futures:
            if not future.cancel():
                future.result()
    except KeyboardInterrupt as error:
        failures.insert(0, error)
    if failures:
        raise failures[0]
