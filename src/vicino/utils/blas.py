"""Limit BLAS to one thread temporarily, from any number of overlapping threads."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import CONTROLLING_THREAD_OWNERSHIP, ThreadpoolController

_lock = threading.RLock()
_active_blocks: dict[object, int] = {}  # the thread id of each open `limit_blas_threads` block
_original_thread_counts: dict[tuple[Any, int | None], int] = {}  # by (library, scope)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread: after a product, idle ones spin on the cores that the kernels need."""
    token = object()
    try:
        with _lock:
            _active_blocks[token] = threading.get_ident()
            _apply_limits()
        yield
    finally:
        with _lock:
            _active_blocks.pop(token, None)
            _restore_unused_limits()


@functools.cache
def _get_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _get_scope(library: Any) -> int | None:
    """Return this thread's id if only it can restore a limit that it sets, and otherwise None."""
    if library.internal_api == "openblas":
        is_thread_local = library.threading_layer == "openmp" or CONTROLLING_THREAD_OWNERSHIP.count
    else:
        is_thread_local = library.internal_api == "mkl"
    return threading.get_ident() if is_thread_local else None


def _apply_limits() -> None:
    for library in _get_controller().lib_controllers:
        key = library, _get_scope(library)
        if key not in _original_thread_counts and (thread_count := library.num_threads) != 1:
            _original_thread_counts[key] = thread_count
            _set_thread_count(library, 1)
            if library.num_threads != 1:  # another thread's `threadpool_limits` has control
                del _original_thread_counts[key]


def _restore_unused_limits() -> None:
    for (library, scope), thread_count in list(_original_thread_counts.items()):
        is_in_use = any(scope in (None, thread_id) for thread_id in _active_blocks.values())
        if scope in (None, threading.get_ident()) and not is_in_use:
            if library.num_threads == 1:  # any other value was set by the application since
                _set_thread_count(library, thread_count)
            del _original_thread_counts[library, scope]


def _set_thread_count(library: Any, thread_count: int) -> None:
    # A thread that sets OpenBLAS's count has exclusive control until its outermost `limit` block
    # exits. This block selects no library, so its only effect is to release that control.
    with _get_controller().select(user_api=[]).limit():
        library.set_num_threads(thread_count)


def _close_inherited_blocks() -> None:
    """In a forked child, close the blocks of the threads that it does not have."""
    _lock.release()
    for token, thread_id in list(_active_blocks.items()):
        if thread_id != threading.get_ident():
            del _active_blocks[token]
    _restore_unused_limits()


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_close_inherited_blocks
    )
