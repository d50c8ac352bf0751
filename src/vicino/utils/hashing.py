"""Fast, non-cryptographic hashes of rows."""

from functools import lru_cache

import numpy as np
from numpy import ndarray
from scipy import sparse

from vicino.utils.arrays import Rows


def hash_rows(rows: Rows) -> ndarray:
    """Return a uint64 for each row: its words times random multipliers. Use the high bits."""
    if sparse.issparse(rows):
        return hash_rows((rows @ np.cos(np.arange(rows.shape[1])))[:, None])
    words = np.ascontiguousarray(rows).view(f"u{min(rows.itemsize, 4)}")
    return np.einsum("ij,j->i", words, get_random_words(words.shape[1]))


@lru_cache(16)
def get_random_words(count: int) -> ndarray:
    """Return `count` random uint64 values, the same in every process."""
    return np.random.default_rng(count).integers(2**64, size=count, dtype=np.uint64)
