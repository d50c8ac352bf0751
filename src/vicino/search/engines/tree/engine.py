"""The engine for rows of low intrinsic dimension."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from vicino.kernels import tree_build, tree_search
from vicino.kernels.candidates import TOP_DISTANCE_COUNT, CandidateBuffers
from vicino.kernels.jit import specialize_kernel
from vicino.kernels.tree_build import BRANCHING_FACTOR, LEAF_SIZE, BoundingBoxTree
from vicino.search import cost_model
from vicino.search.batching import BatchPolicy
from vicino.search.engines.base import QueryBatch
from vicino.search.engines.compiled import CompiledEngine, OperationCounts, needs_float64
from vicino.search.engines.tree.partition import partition_rows
from vicino.search.metrics.space import MetricSpace
from vicino.search.neighbors import concatenate_ranges
from vicino.utils.arrays import allocate_aligned, as_read_only
from vicino.utils.parallel import make_slices, run_parallel_chunked
from vicino.utils.sampling import compute_robust_center

BATCH_SIZE = 8192
# From these sizes on, ordering the queries for cache locality is amortized.
MIN_ORDERED_QUERY_COUNT = 2048
MIN_ORDERED_LEAF_BYTES = 1 << 20


class TreeEngine(CompiledEngine):
    def __init__(self, space: MetricSpace, thread_count: int) -> None:
        super().__init__(space)
        points, caps = self.points, space.norm.max_differences
        self._max_differences = np.full(points.shape[1], np.inf) if caps is None else caps
        order, split_sizes = partition_rows(points, self._max_differences, thread_count)
        leaf_offsets = np.append(np.flatnonzero(split_sizes != 0), len(points)).astype(np.int32)
        dtype = np.float64 if needs_float64(points, space.norm) else np.float32
        tree, extents = self._pack_leaves(order, leaf_offsets, dtype, thread_count)
        if points.dtype == np.float64 and dtype == np.float32 and _has_precision_loss(extents):
            del tree
            tree, extents = self._pack_leaves(order, leaf_offsets, np.float64, thread_count)
        self.tree, self.depth = _build_inner_nodes(tree, extents, split_sizes[leaf_offsets[:-1]])

    def _pack_leaves(
        self, order: ndarray, offsets: ndarray, dtype: type, thread_count: int
    ) -> tuple[BoundingBoxTree, ndarray]:
        """Return a tree without inner nodes, and the leaves' (lower bounds, upper bounds)."""
        points, leaf_count, column_count = self.points, len(offsets) - 1, self.points.shape[1]
        # Only float64 rows lose precision in float32, and they lose less once centered.
        is_rounded = points.dtype == np.float64 and dtype == np.float32
        center = compute_robust_center(points) if is_rounded else np.zeros(column_count)
        leaves = allocate_aligned((leaf_count, column_count, LEAF_SIZE), dtype, np.empty)
        extents: ndarray = np.empty((2, leaf_count, column_count), dtype)
        tree = BoundingBoxTree(offsets[:0], leaves[:0], leaves[:0], leaves, offsets, order, center)
        run_parallel_chunked(
            lambda chunk: tree_build.pack_leaves(points, tree, chunk.start, chunk.stop, extents),
            make_slices(leaf_count, 1 + 8192 // column_count),
            thread_count,
        )
        return tree, extents

    def get_batch_policy(self) -> BatchPolicy:
        return BatchPolicy(BATCH_SIZE, BATCH_SIZE // 24, 1, self.query_cost_ns)

    def prepare_queries(
        self, batch: QueryBatch, thread_count: int
    ) -> tuple[QueryBatch, ndarray | None]:
        """Order the queries spatially, so that consecutive ones visit cached leaves."""
        queries, leaf_bytes = batch.queries, self.tree.leaves.nbytes
        if len(queries) < MIN_ORDERED_QUERY_COUNT or leaf_bytes < MIN_ORDERED_LEAF_BYTES:
            return batch, None
        if queries is self.space.points:
            return batch, self.tree.row_order
        return batch, partition_rows(as_read_only(queries), self._max_differences, thread_count)[0]

    def _make_kernel_arguments(
        self, batch: QueryBatch, buffers: CandidateBuffers
    ) -> tuple[Any, ...]:
        points, dtype = self.points, self.tree.leaves.dtype
        max_pending_leaves = 32 + batch.k // 4 * (batch.k <= len(points))
        traversal = tree_search.TraversalState(
            np.empty((self.depth, BRANCHING_FACTOR + 1), dtype),
            np.empty(self.depth, np.intp),
            np.empty(max_pending_leaves, np.intp),
            np.empty((1, max_pending_leaves * LEAF_SIZE), dtype),
            np.empty(TOP_DISTANCE_COUNT, dtype),
            np.empty(points.shape[1], dtype),
            np.empty(1),
        )
        return self.space.norm, self.tree, points, batch.queries, buffers, traversal

    def collect_candidates(self, batch: QueryBatch, buffers: CandidateBuffers) -> OperationCounts:
        arguments = self._make_kernel_arguments(batch, buffers)
        return self.run_kernel(tree_search.search_tree, batch, *arguments)

    def compute_cost_ns(self, counts: OperationCounts, query_count: int) -> float:
        visit_count, candidate_count = counts
        return (
            query_count * cost_model.QUERY_OVERHEAD_NS
            + visit_count * cost_model.estimate_node_cost(self.space, self.tree.leaves.itemsize)
            + candidate_count * cost_model.TREE_CANDIDATE_NS
        )

    def bind_kernel_calls(
        self, batch: QueryBatch, buffers: CandidateBuffers
    ) -> list[Callable[[], object]]:
        arguments = self._make_kernel_arguments(batch, buffers)
        return [partial(specialize_kernel(tree_search.search_tree, arguments), *arguments)]


def _has_precision_loss(extents: ndarray) -> bool:
    """Return whether float32 fails to separate the rows of enough leaves to slow the search."""
    lower, upper = extents[:, :: 1 + extents.shape[1] // 8192].astype(float)
    with np.errstate(invalid="ignore"):
        is_separated = (upper - lower).max(axis=1) > abs(upper).sum(axis=1) * 2.0**-19
    return (~is_separated).mean() > 0.002


def _build_inner_nodes(
    tree: BoundingBoxTree, extents: ndarray, split_sizes: ndarray
) -> tuple[BoundingBoxTree, int]:
    """Merge nodes level by level, undoing the smallest splits first. Also return the depth."""
    (lower, upper), max_node_size = extents, LEAF_SIZE
    levels: list[tuple[ndarray, ndarray, ndarray]] = []
    while len(split_sizes) > 1 or not levels:
        max_node_size = min(max_node_size * 12, np.iinfo(np.int32).max - 1)
        starts = np.flatnonzero(split_sizes > max_node_size)
        node_counts = -(-np.diff(starts, append=len(split_sizes)) // BRANCHING_FACTOR)
        offsets = BRANCHING_FACTOR * concatenate_ranges(np.zeros_like(node_counts), node_counts)
        starts = starts.repeat(node_counts) + offsets
        child_counts = np.diff(starts, append=len(split_sizes))
        children = starts + np.minimum(np.arange(BRANCHING_FACTOR)[:, None], child_counts - 1)
        lower, upper = lower.take(children, axis=0), upper.take(children, axis=0)
        levels.insert(0, (child_counts, lower.transpose(1, 2, 0), upper.transpose(1, 2, 0)))
        lower, upper, split_sizes = lower.min(axis=0), upper.max(axis=0), split_sizes[starts]
    fields = zip(*levels, strict=True)
    child_counts, lower, upper = (np.concatenate(field).copy("C") for field in fields)
    first_children = np.append(1, 1 + np.cumsum(child_counts)).astype(np.int32)
    tree = tree._replace(first_children=first_children, lower_bounds=lower, upper_bounds=upper)
    return tree, len(levels)
