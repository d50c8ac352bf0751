"""The engine for small jobs. It compiles nothing."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.spatial import cKDTree

from vicino.kernels import norms
from vicino.search.batching import BatchPolicy
from vicino.search.engines.approximate_distances import (
    ApproximateDistances,
    GemmEuclideanDistances,
    compute_dense_distances,
    compute_sparse_distances,
    get_matrix_query_count,
)
from vicino.search.engines.base import Candidates, Engine, ErrorBound, QueryBatch
from vicino.search.metrics.space import MetricSpace
from vicino.search.neighbors import Neighbors, compute_offsets
from vicino.utils.arrays import Rows
from vicino.utils.parallel import make_slices

# Query counts that amortize the setup.
MIN_GEMM_QUERY_COUNT = 8
MIN_TREE_QUERY_COUNT = 64
MAX_TREE_COLUMN_COUNT = 8
TREE_BATCH_SIZE = 4096
TREE_ERROR_BOUND = ErrorBound(relative=1e-9, absolute=1e-140)


def estimate_query_cost(space: MetricSpace, query_count: int, k: int) -> float:
    """Return the nanoseconds for one of `query_count` queries.

    This ignores the k-d tree, because a process that has one such job usually has more.
    """
    points, norm, _ = space
    row_count, column_count = points.shape
    if sparse.issparse(points):
        return 20 * row_count + points.nnz * (0.3 if norm.p == 2 else 2)
    if norm.max_differences is not None or isinstance(norm, norms.NanEuclidean):
        element_ns = 3.0
    elif isinstance(norm, norms.Minkowski):
        element_ns = 20
    elif isinstance(norm, norms.Euclidean) and query_count >= MIN_GEMM_QUERY_COUNT:
        element_ns = 0.06
    else:
        element_ns = 0.5
    rerank_ns = k * ((25 if k <= 32 else 100) + 6 * column_count)
    setup_ns = 1e5 + row_count * column_count * 0.6  # copying the rows, or reading them from memory
    return setup_ns / query_count + 750 + rerank_ns + row_count * (4 + column_count * element_ns)


class NumpyEngine(Engine):
    """Approximates distances by SciPy's k-d tree, a matrix product or `cdist`."""

    def __init__(self, space: MetricSpace) -> None:
        super().__init__(space)
        points, norm, _ = space
        is_large = isinstance(points, ndarray) and points.size >= 2048 and len(points) >= 64
        is_uncapped = norm is not None and norm.max_differences is None
        norm_class = type(norm) if is_large and is_uncapped else None
        self._can_use_tree = (
            norm_class in (norms.Euclidean, norms.Manhattan, norms.Chebyshev)
            and points.shape[1] <= MAX_TREE_COLUMN_COUNT
        )
        self._can_use_gemm = norm_class is norms.Euclidean
        self._tree: cKDTree | None = None

    def get_batch_policy(self) -> BatchPolicy:
        """A small job also votes in NumPy, where each batch costs more, so batches stay large."""
        size = TREE_BATCH_SIZE if self._can_use_tree else get_matrix_query_count(self.space)
        is_parallel = self._can_use_tree or not self._can_use_gemm  # GEMM threads share the rows
        return BatchPolicy(size, size, 1, self.query_cost_ns, is_parallel)

    def prepare_queries(self, batch: QueryBatch, thread_count: int) -> tuple[QueryBatch, None]:
        if self._tree is None and self._can_use_tree and len(batch.radii) >= MIN_TREE_QUERY_COUNT:
            points = self.space.points.astype(float, copy=False).clip(-1e150, 1e150)
            self._tree = cKDTree(points, 24, compact_nodes=False, balanced_tree=False)
        return batch, None

    def search_batch(self, batch: QueryBatch) -> Iterator[Candidates]:
        pending = np.arange(len(batch.radii))
        if self._tree is not None and batch.groups is None and 8 * batch.k < self._tree.n:
            is_complete, neighbors = self._search_tree(self._tree, batch)
            if len(neighbors):
                yield Candidates(pending[is_complete], neighbors, TREE_ERROR_BOUND)
            pending = pending[~is_complete]
        for part in make_slices(len(pending), get_matrix_query_count(self.space)):
            is_whole_batch = part.stop - part.start == len(batch.radii)
            subset = batch if is_whole_batch else batch.select_queries(pending[part])
            with np.errstate(all="ignore"):
                neighbors, error_bound = self._search_matrix(subset)
            yield Candidates(pending[part], neighbors, error_bound, is_sorted=False)

    def _search_tree(self, tree: cKDTree, batch: QueryBatch) -> tuple[ndarray, Neighbors]:
        """Answer the queries whose k + 3 nearest rows include all ties, without overflow."""
        is_in_range = abs(batch.queries).max(axis=1).astype(float) < 1e140
        queries = np.where(is_in_range[:, None], batch.queries, 0)
        distances, rows = tree.query(queries, batch.k + 3, p=self.space.norm.p)
        radii = distances[:, batch.k - 1] * (batch.relative_margin + TREE_ERROR_BOUND.relative)
        radii += batch.absolute_margins + TREE_ERROR_BOUND.absolute
        is_candidate = distances <= radii[:, None]
        is_complete = is_in_range & ~is_candidate[:, -1] & (radii < 1e140)
        is_candidate &= is_complete[:, None]
        offsets = compute_offsets(is_candidate.sum(axis=1)[is_complete])
        return is_complete, Neighbors(offsets, rows[is_candidate], distances[is_candidate])

    def _search_matrix(self, batch: QueryBatch) -> tuple[Neighbors, ErrorBound]:
        points, _, groups = self.space
        for distances in self._iterate_approximations(batch.queries, batch.row_thread_count):
            neighbors = distances.select_candidates(batch, groups)
            if len(neighbors.rows) <= len(neighbors) * (2 * batch.k + points.shape[0] // 32):
                break
        return neighbors, distances.error_bound

    @cached_property
    def _gemm(self) -> GemmEuclideanDistances:
        return GemmEuclideanDistances(self.space.points)

    def _iterate_approximations(
        self, queries: Rows, thread_count: int
    ) -> Iterator[ApproximateDistances]:
        """Yield the cheapest first. GEMM is disabled once it has passed too many candidates."""
        points, norm, _ = self.space
        if sparse.issparse(points):
            yield compute_sparse_distances(norm, queries, points)
            return
        if self._can_use_gemm and (len(queries) >= MIN_GEMM_QUERY_COUNT or points.size >= 1 << 15):
            yield self._gemm.compute_distances(queries, thread_count)
            self._can_use_gemm = False
        yield compute_dense_distances(norm, queries, points, thread_count)
