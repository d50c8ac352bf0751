"""Delay `fork` until no other thread is compiling a kernel or importing a vicino module.

A child inherits locks, but not the threads that hold them. Resetting the locks in the child is not
enough, because the compiler or the module would be left in an intermediate state.
"""

import importlib
import os
import sys
import threading
from contextlib import ExitStack, suppress

_thread_state = threading.local()


def _acquire_compiler_locks() -> ExitStack:
    """Acquire Numba's lock and then LLVM's, in the compiler's order, if they are loaded."""
    numba_lock = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    llvm_library = getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None)
    with ExitStack() as locks:
        for lock in (numba_lock, getattr(llvm_library, "_lock", None)):
            if lock is not None:
                locks.enter_context(lock)
        return locks.pop_all()


def _prepare_fork() -> None:
    imported_names: set[str] = set()
    while True:
        _thread_state.locks = _acquire_compiler_locks()
        names = {name for name in sys.modules.copy() if name.startswith("vicino.")}
        if names <= imported_names:
            return
        _release_compiler_locks()  # an import in progress may need them
        for name in names - imported_names:
            with suppress(ImportError):
                importlib.import_module(name)  # blocks while another thread executes the module
        imported_names |= names


def _release_compiler_locks() -> None:
    vars(_thread_state).pop("locks", ExitStack()).close()


def register_fork_handlers() -> None:
    # Handlers run in reverse order of registration. That of `logging` must run after this one,
    # because it acquires a lock that the compiling thread needs.
    importlib.import_module("logging")
    if hasattr(os, "register_at_fork"):  # not on Windows
        os.register_at_fork(
            before=_prepare_fork,
            after_in_parent=_release_compiler_locks,
            after_in_child=_release_compiler_locks,
        )
