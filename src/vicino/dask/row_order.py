"""Detect row orders that differ between computations, so that no row gets another row's values.

Dask optimizes each collection separately, so two selections from one shuffled frame run two
shuffles. The disk shuffle of the local schedulers even orders rows differently on each run.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from vicino.utils.arrays import Rows
from vicino.utils.hashing import hash_rows

DISK_SHUFFLE = "diskshuffle-"
SHUFFLES = (DISK_SHUFFLE, "p2pshuffle-", "hashjoinp2p-", "taskshuffle-", "simpleshuffle-")
UNSTABLE_ORDER_MESSAGE = (
    "X comes from a shuffle (such as set_index, sort_values or merge) that orders its rows "
    "differently in each computation, so results cannot be matched to rows by position. Call "
    "persist() on the shuffled data frame before selecting X from it."
)


class Checksums(NamedTuple):
    """Of a partition's rows with their targets and weights."""

    content: int  # independent of the row order
    order: int


def find_shuffles(collection: Any) -> set[str]:
    """Return the task names of the shuffles in the optimized graph of `collection`."""
    if not hasattr(collection, "__dask_graph__"):
        return set()
    names = {key[0] for key in collection.__dask_graph__() if isinstance(key, tuple)}
    return {name for name in names if isinstance(name, str) and name.startswith(SHUFFLES)}


def has_disk_shuffle(shuffles: set[str]) -> bool:
    return any(name.startswith(DISK_SHUFFLE) for name in shuffles)


def has_identifying_index(partition: Any) -> bool:
    """Return whether the index has unique labels, other than positions assigned after a shuffle."""
    if not hasattr(partition, "iloc") or not partition.index.is_unique:
        return False
    index = partition.index
    return any(index.names) or not np.array_equal(index, np.arange(len(index)))


def is_sorted_by_identifying_index(partition: Any) -> bool:
    return has_identifying_index(partition) and partition.index.is_monotonic_increasing


def check_same_rows(X: Any, column: Any, name: str) -> None:
    """Raise unless the indexes prove that two separately shuffled partitions are aligned."""
    if not np.shape(X)[0] and not np.shape(column)[0]:
        return
    if not (has_identifying_index(X) and hasattr(column, "iloc") and X.index.equals(column.index)):
        raise ValueError(
            f"X and {name} do not come from the same shuffle (such as set_index, sort_values or "
            "merge), so their rows may be in different orders. Pass both as selections from one "
            "Dask data frame, or call persist() on that frame before converting it."
        )


def hash_records(rows: Rows, *columns: ndarray | None) -> ndarray:
    """Return a 64-bit hash of each row together with its values in `columns`."""
    hashes = np.zeros(rows.shape[0], np.uint64)
    for values in (rows, *(c.reshape(len(c), -1) for c in columns if c is not None)):
        # `hash_rows` is linear: without mixing, a sum would not change when two targets swap.
        hashes = (hashes + hash_rows(values)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes


def compute_checksums(rows: Rows, *columns: ndarray | None) -> Checksums:
    hashes = hash_records(rows, *columns)
    return Checksums(int(hashes.sum()), zlib.crc32(hashes.tobytes()))


def check_query_checksums(*checksums: int) -> None:
    if len(set(checksums)) > 1:
        raise ValueError(
            "Dask recomputed a partition of the queries during the search, and its rows or their "
            "order changed. Make X deterministic, or store it in files first."
        )
