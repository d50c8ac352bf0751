"""Indexing and allocation helpers for dense and sparse row matrices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

Rows = Any  # a 2-d array, or a CSR matrix

CACHE_LINE_BYTES = 64


def take_rows(rows: Rows, indices: ndarray | slice) -> Rows:
    """Return `rows[indices]`, through the faster `take` for integer indices."""
    if isinstance(rows, ndarray) and isinstance(indices, ndarray) and indices.dtype != bool:
        return rows.take(indices, axis=0)
    return rows[indices]


def as_read_only(array: ndarray) -> ndarray:
    """Return a read-only, C-contiguous view.

    Numba compiles separately for read-only arrays, so kernels receive all user data in this form.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def allocate_aligned(
    shape: tuple[int, ...], dtype: type | np.dtype, allocate: Callable[..., ndarray] = np.zeros
) -> ndarray:
    """Return an array that starts on a cache line, so that no SIMD load straddles two."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = allocate(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype).reshape(shape)
