"""Building a bounding-box tree with a high branching factor, from k-d splits."""

from typing import Any, NamedTuple

import numpy as np

from vicino.kernels.codegen.control_flow import emit_range
from vicino.kernels.codegen.memory import ArrayRef
from vicino.kernels.codegen.staging import staged
from vicino.kernels.codegen.vector import F64, I64, Vec, make_constant
from vicino.kernels.distance import prefetch_row
from vicino.kernels.jit import kernel

LEAF_SIZE = 32  # the maximum number of rows in a leaf
BRANCHING_FACTOR = 16  # the maximum number of children of an inner node


class BoundingBoxTree(NamedTuple):
    """Inner nodes are numbered breadth-first from the root, and the leaves follow them.

    `lower_bounds`, `upper_bounds` and `leaves` are relative to `center`, and are all float32 or all
    float64.
    """

    first_children: Any  # (inner_count + 1,) int32: a node's children end at the next node's first
    lower_bounds: Any  # (inner_count, column_count, BRANCHING_FACTOR): of each child's box
    upper_bounds: Any  # (inner_count, column_count, BRANCHING_FACTOR)
    leaves: Any  # (leaf_count, column_count, LEAF_SIZE): each leaf's rows, transposed
    leaf_offsets: Any  # (leaf_count + 1,) int32: into `row_order`
    row_order: Any  # (row_count,) int32
    center: Any  # (column_count,) float64


@kernel
def split_rows(
    points: Any,
    max_differences: Any,
    row_order: Any,
    split_sizes: Any,
    max_leaf_size: int,
    scratch: Any,
    sums: Any,
) -> tuple[int, float]:
    """Partition `row_order` recursively into ranges of at most `max_leaf_size` nearby rows.

    Each split is at the mean of the column with the largest variance, both estimated from a sample.
    Return the column and the mean of the last split.

    points: (point_count, column_count).
    max_differences: (column_count,) float64. The norm's clipping bounds, or inf.
    row_order: (row_count,) int32, updated.
    split_sizes: (>= row_count,) int32, output. Where a range is split before index i,
        `split_sizes[i]` is set to the range's size. Other elements are not written.
    scratch: (row_count + 1,) int32.
    sums: (2, column_count) float64, scratch.
    """
    start, stop, split_column, mean = 0, len(row_order), 0, 0.0
    stack_top = len(scratch)  # the stops of pending ranges form a stack at the end of `scratch`
    while True:
        size = stop - start
        if size <= max_leaf_size:
            if stop == len(row_order):
                return split_column, mean
            start, stop = stop, scratch[stack_top]
            stack_top += 1
            continue
        # Sum the differences from the range's first row, and their squares.
        sample_count = 16 if size < 512 else 64
        stride, first_row = size / sample_count, row_order[start]
        for column in range(points.shape[1]):
            sums[0, column] = sums[1, column] = 0
        for sample in range(sample_count):
            row = row_order[start + int((sample + 0.5) * stride)]
            for column in range(points.shape[1]):
                difference = np.float64(points[row, column]) - np.float64(points[first_row, column])
                sums[0, column] += difference
                sums[1, column] += difference * difference
        split_column, max_variance = 0, -1.0
        for column in range(points.shape[1]):
            variance = sums[1, column] / sample_count - (sums[0, column] / sample_count) ** 2
            variance = min(variance, max_differences[column] ** 2 / 4)
            if variance > max_variance:
                split_column, max_variance = column, variance
        mean = points[first_row, split_column] + sums[0, split_column] / sample_count
        # A stable, branchless partition: rows above the mean go through `scratch`.
        middle, right_count = start, 0
        for index in range(start, stop):
            row = row_order[np.uint64(index)]
            row_order[np.uint64(middle)] = scratch[np.uint64(right_count)] = row
            is_left = points[np.uint32(row), np.uint64(split_column)] <= mean
            middle, right_count = middle + is_left, right_count + 1 - is_left
        for index in range(right_count):
            row_order[np.uint64(middle + index)] = scratch[np.uint64(index)]
        if middle in (start, stop):
            middle = start + size // 2
        split_sizes[middle] = size
        stack_top -= 1
        scratch[stack_top], stop = stop, middle


@kernel
def assign_buckets(
    points: Any, split_columns: Any, split_values: Any, depth: int, buckets: Any, bucket_sizes: Any
) -> None:
    """Route each point through a complete binary tree of splits, and count each bucket's points.

    Blocks of points descend one level at a time, which hides the latency of each point's loads.

    points: (point_count, column_count).
    split_columns: (2 ** depth,) uint32, in binary heap order with the root at index 1.
    split_values: (2 ** depth,) float64, in the same order.
    buckets: (point_count,) int16, output.
    bucket_sizes: (2 ** depth,) intp, updated.
    """
    for start in range(0, len(points), 256):
        block = np.uint64(start), np.uint64(min(start + 256, len(points)))
        for point in range(*block):
            buckets[point] = 1
        for _ in range(depth):
            for point in range(*block):
                node = np.uint16(buckets[point])
                is_right = points[point, split_columns[node]] > split_values[node]
                buckets[point] = 2 * node + is_right
        for point in range(*block):
            buckets[point] -= len(bucket_sizes)
            bucket_sizes[np.uint16(buckets[point])] += 1


@staged()
def _pack_leaf(points: ArrayRef, tree: BoundingBoxTree, leaf: Vec, extents: ArrayRef) -> None:
    start = tree.leaf_offsets[leaf].cast_to(I64)
    last_index = tree.leaf_offsets[leaf + 1].cast_to(I64) - 1
    for lane in emit_range(0, make_constant(LEAF_SIZE, I64)):
        row = tree.row_order[(start + lane).min(last_index)]  # the last row pads the leaf
        for column in emit_range(0, points.shape[1]):
            tree.leaves[leaf, column, lane] = points[row, column].cast_to(F64) - tree.center[column]
    for column in emit_range(0, points.shape[1]):
        values = tree.leaves.load_vector((leaf, column, 0), LEAF_SIZE)
        extents[0, leaf, column] = values.reduce_lanes(Vec.min)
        extents[1, leaf, column] = values.reduce_lanes(Vec.max)


@kernel
def pack_leaves(points: Any, tree: BoundingBoxTree, start: int, stop: int, extents: Any) -> None:
    """Fill `tree.leaves[start:stop]` with their centered rows, and compute their bounding boxes.

    points: (row_count, column_count).
    extents: (2, leaf_count, column_count) in the dtype of `tree.leaves`, output. Minima; maxima.
    """
    for leaf in range(start, stop):
        next_leaf = min(leaf + 1, stop - 1)
        for index in range(tree.leaf_offsets[next_leaf], tree.leaf_offsets[next_leaf + 1]):
            prefetch_row(points, tree.row_order[index])
        _pack_leaf(points, tree, leaf, extents)
