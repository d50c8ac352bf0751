"""Ordering rows by recursive splits into runs of nearby rows, which become a tree's leaves."""

from itertools import pairwise

import numpy as np
from numpy import ndarray

from vicino.kernels import tree_build
from vicino.kernels.scatter import scatter_by_bucket
from vicino.search.neighbors import compute_offsets
from vicino.utils.arrays import as_read_only
from vicino.utils.parallel import make_slices, run_parallel
from vicino.utils.sampling import sample_rows

MAX_BUCKET_ROW_COUNT = 12_000  # stay in the cache while they are split, even if scattered
MAX_SAMPLED_LEVEL_COUNT = 12


def partition_rows(
    points: ndarray, max_differences: ndarray, thread_count: int
) -> tuple[ndarray, ndarray]:
    """Return the row order, and the split sizes as `tree_build.split_rows` defines them."""
    row_count = len(points)
    level_count = ((row_count - 1) // MAX_BUCKET_ROW_COUNT).bit_length()
    if level_count := min(level_count, MAX_SAMPLED_LEVEL_COUNT):
        order, offsets = _sort_into_buckets(points, max_differences, level_count, thread_count)
    else:
        order, offsets = np.arange(row_count, dtype=np.int32), np.array([0, row_count])
    split_sizes = np.zeros(row_count + 1, np.int32)
    for level in range(1, level_count + 1):  # at an empty bucket, the largest split is written last
        split_sizes[offsets[1 << level - 1 :: 1 << level]] = np.diff(offsets[:: 1 << level])
    split_sizes[0] = np.iinfo(np.int32).max

    def split_bucket(part: slice) -> None:
        _split_rows(points, max_differences, order[part], split_sizes[part], tree_build.LEAF_SIZE)

    buckets = [slice(start, stop) for start, stop in pairwise(offsets.tolist())]
    run_parallel(
        split_bucket, sorted(buckets, key=lambda part: part.start - part.stop), thread_count
    )
    return order, split_sizes[:-1]


def _split_rows(
    points: ndarray, max_differences: ndarray, order: ndarray, split_sizes: ndarray, leaf_size: int
) -> tuple[int, float]:
    scratch = np.empty(len(order) + 1, np.int32), np.empty((2, points.shape[1]))
    return tree_build.split_rows(points, max_differences, order, split_sizes, leaf_size, *scratch)


def _select_top_splits(
    points: ndarray, max_differences: ndarray, level_count: int
) -> tuple[ndarray, ndarray]:
    """Split a sample. Return the columns and values, in heap order from index 1."""
    sample = as_read_only(sample_rows(points, 32 << level_count))
    columns, values = np.zeros(1 << level_count, np.uint32), np.zeros(1 << level_count)
    rows_by_node = {1: np.arange(len(sample), dtype=np.int32)}
    for node in range(1, 1 << level_count):
        rows = rows_by_node.pop(node)
        # This leaf size allows one split, whose index is then the only nonzero one of `sizes`.
        sizes, leaf_size = np.zeros(len(rows) + 1, np.int32), max(len(rows) - 1, 1)
        columns[node], values[node] = _split_rows(sample, max_differences, rows, sizes, leaf_size)
        split = sizes.argmax()
        rows_by_node[2 * node], rows_by_node[2 * node + 1] = rows[:split], rows[split:]
    return columns, values


def _sort_into_buckets(
    points: ndarray, max_differences: ndarray, level_count: int, thread_count: int
) -> tuple[ndarray, ndarray]:
    """Apply a sample's top splits in one pass. Return the row order, and the buckets' offsets."""
    row_count, splits = len(points), _select_top_splits(points, max_differences, level_count)
    chunks = make_slices(row_count, min(-(-row_count // thread_count), 1 << 18))
    buckets, order = np.empty(row_count, np.int16), np.empty(row_count, np.int32)
    sizes = np.zeros((len(chunks), 1 << level_count), np.intp)

    def assign_chunk(index: int) -> None:
        chunk = chunks[index]
        tree_build.assign_buckets(points[chunk], *splits, level_count, buckets[chunk], sizes[index])

    def scatter_chunk(index: int) -> None:
        chunk = chunks[index]
        scatter_by_bucket(buckets[chunk], chunk.start, write_offsets[:, index].copy(), order)

    run_parallel(assign_chunk, range(len(chunks)), thread_count)
    write_offsets = compute_offsets(sizes.T.ravel())[:-1].reshape(-1, len(chunks))
    run_parallel(scatter_chunk, range(len(chunks)), thread_count)
    return order, compute_offsets(sizes.sum(axis=0))
