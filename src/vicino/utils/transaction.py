"""Snapshot isolation for an object's attributes, under exceptions, Ctrl-C and threads.

A writer changes a shallow copy and commits it with one assignment of `__dict__`. A reader keeps
the `__dict__` that it started with. So a writer may rebind attributes, but must copy a value
before it mutates it.
"""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, cast

# Not an attribute, which pickle and clone would see. A forked child gets new locks by its pid.
_writer_locks: dict[tuple[int, int], threading.RLock] = {}


def update_atomically[F: Callable[..., Any]](method: F) -> F:
    """Decorate a method that sets attributes: it takes effect completely or not at all.

    Calls on one object are serialized. Inside, `self` is a draft, and must not be stored.
    """

    @functools.wraps(method)
    def run_transaction(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _get_writer_lock(self):
            draft = object.__new__(type(self))
            draft.__dict__ = self.__dict__.copy()
            result = method(draft, *args, **kwargs)
            self.__dict__ = draft.__dict__
        return self if result is draft else result

    return cast(F, run_transaction)


def read_snapshot[F: Callable[..., Any]](method: F) -> F:
    """Decorate a method that reads attributes: it sees no update that commits while it runs.

    What it caches in an attribute stays with the version from which it was computed.
    """

    @functools.wraps(method)
    def run_on_snapshot(self: Any, *args: Any, **kwargs: Any) -> Any:
        return method(take_snapshot(self), *args, **kwargs)

    return cast(F, run_on_snapshot)


def take_snapshot[T](owner: T) -> T:
    """Return an object that keeps the current attributes of `owner` through later updates."""
    snapshot = object.__new__(type(owner))
    snapshot.__dict__ = owner.__dict__
    return snapshot


def _get_writer_lock(owner: object) -> threading.RLock:
    key, new_lock = (os.getpid(), id(owner)), threading.RLock()
    lock = _writer_locks.setdefault(key, new_lock)
    if lock is new_lock:
        weakref.finalize(owner, _writer_locks.pop, key, None)
    return lock
