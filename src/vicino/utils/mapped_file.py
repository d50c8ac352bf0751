"""Detect that the file behind a read-only memory map has changed."""

import mmap
import os
from typing import Any

import numpy as np
from numpy import ndarray

SAMPLE_VALUE_COUNT = 256


def is_read_only_map(rows: Any) -> bool:
    """Return whether `rows` is a C-ordered view of a read-only memory map."""
    base: Any = rows
    while isinstance(base, ndarray):
        base = base.base
    return isinstance(base, mmap.mmap) and memoryview(base).readonly and rows.flags.c_contiguous


class MappedFile:
    """Records the state of the file that a C-ordered array is mapped from.

    Deleting the file is no change: the map keeps its data, and joblib deletes its temporary files.
    """

    def __init__(self, array: ndarray) -> None:
        base: Any = array
        self._path = None
        while isinstance(base, ndarray):
            self._path, base = getattr(base, "filename", None) or self._path, base.base
        self._map: mmap.mmap = base
        self._size, self._version = self._get_size(), self._get_version()
        # Timestamps are coarse, and a write through another map may not update them.
        values = np.asarray(array).reshape(-1)
        self._sample = values[:: (values.size // SAMPLE_VALUE_COUNT) | 1]
        self._sample_bytes = self._sample.tobytes()

    def check_unchanged(self) -> None:
        """Raise OSError if the file was truncated, rewritten or replaced."""
        if (
            self._get_size() != self._size  # first, as reading past the end of a file is SIGBUS
            or self._get_version() not in (None, self._version)
            or self._sample.tobytes() != self._sample_bytes
        ):
            raise OSError(
                f"The memory-mapped file {self._path or 'of X'} changed after fit. Map it again "
                "and refit, or fit on numpy.array(X) so that the model has a copy."
            )

    def _get_size(self) -> int | None:
        try:
            return self._map.size()
        except OSError, ValueError:  # the map has no file descriptor
            return None

    def _get_version(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._path or "")
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns
