"""Rows that can be appended to in amortized constant time per row."""

import copy
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from vicino.utils.arrays import Rows


class GrowableArray:
    """An array or CSR matrix with spare capacity at its end. Existing rows never change.

    Shallow copies share the buffer. The first to append takes the spare capacity, and the others
    reallocate.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._unclaimed_buffer: list[ndarray] = []  # at most one; `pop` claims it atomically
        self._csr_arrays: list[GrowableArray] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return GrowableArray, (self.rows,)

    def __copy__(self) -> GrowableArray:
        duplicate = object.__new__(GrowableArray)
        vars(duplicate).update(vars(self))
        return duplicate

    def append_rows(self, new_rows: Rows) -> None:
        if sparse.issparse(self.rows):
            return self._append_sparse(new_rows)
        size, new_size = len(self.rows), len(self.rows) + len(new_rows)
        dtype = np.result_type(self.rows, new_rows)
        try:
            buffer = self._unclaimed_buffer.pop()
        except IndexError:
            buffer = None
        if buffer is None or new_size > len(buffer) or dtype != buffer.dtype:
            buffer = np.empty((new_size + new_size // 4, *self.rows.shape[1:]), dtype)
            buffer[:size] = self.rows
        buffer[size:new_size] = new_rows
        self.rows, self._unclaimed_buffer = buffer[:new_size], [buffer]

    def _append_sparse(self, new_rows: Rows) -> None:
        rows: Any = self.rows
        arrays = [copy.copy(array) for array in self._csr_arrays]
        arrays = arrays or [
            GrowableArray(array) for array in (rows.data, rows.indices, rows.indptr)
        ]
        needs_int64 = rows.nnz + new_rows.nnz > np.iinfo(np.int32).max
        ends = new_rows.indptr[1:].astype(np.int64 if needs_int64 else rows.indptr.dtype) + rows.nnz
        for array, values in zip(arrays, (new_rows.data, new_rows.indices, ends), strict=True):
            array.append_rows(values)
        shape = (rows.shape[0] + new_rows.shape[0], rows.shape[1])
        self.rows = type(rows)(tuple(array.rows for array in arrays), shape=shape)
        self._csr_arrays = arrays
