"""How every kernel is compiled: without the GIL, without allocation, and cached on disk."""

import functools
import hashlib
import pickle
from collections.abc import Callable
from typing import Any

import llvmlite
import numba
from numba.core import serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from vicino.utils import kernel_cache

_numba_config: Any = numba.config  # its attributes are created at run time
_compile: Callable[..., Any] = functools.partial(
    numba.njit, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True
)


class _DiskCache(NullCache):
    """A dispatcher's interface to `kernel_cache`.

    Numba's own cache numbers its files without a lock, so concurrent processes can store one
    signature's code under another's entry. It also has no checksums and ignores read-only files.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._kernel_name = f"{function.__module__}.{function.__qualname__}"

    def _make_key(self, signature: Any, codegen: Any) -> str:
        argument_types, _ = sigutils.normalize_signature(signature)
        target = codegen.magic_tuple(), numba.__version__, llvmlite.__version__
        digest = hashlib.sha256(repr((argument_types, target)).encode()).hexdigest()
        return f"{self._kernel_name.removeprefix('vicino.kernels.')}-{digest[:24]}"

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        key = self._make_key(signature, target_context.codegen())
        if (payload := kernel_cache.read_entry(_numba_config.CACHE_DIR, key)) is None:
            return None
        try:
            argument_types, state = pickle.loads(payload)
        except AttributeError, ImportError:  # an argument's class, outside `kernels`, has moved
            return None
        # The key holds only the types' names, which two classes can share.
        if argument_types != sigutils.normalize_signature(signature)[0]:
            return None
        return CompileResult._rebuild(target_context, *state)

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses are valid in this process only
            payload = serialize.dumps((result.signature.args, result._reduce()))
            key = self._make_key(signature, result.codegen)
            kernel_cache.write_entry(_numba_config.CACHE_DIR, key, payload)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls."""
    compiled = _compile(function)
    compiled._cache = _DiskCache(function)
    return compiled


def specialize_kernel(compiled: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """Return the kernel for arguments of exactly these types, which it does not check."""
    return compiled.compile(tuple(map(numba.typeof, arguments)))


def inline(function: Callable[..., Any]) -> Any:
    """Compile a part of a kernel, which Numba inlines at each call."""
    return _compile(function, inline="always")
