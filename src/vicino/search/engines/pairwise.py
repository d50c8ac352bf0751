"""Engines for metrics without a norm. They prune nothing, and their distances are exact."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy import ndarray

from vicino.search.batching import BatchPolicy
from vicino.search.engines.approximate_distances import ApproximateDistances, get_matrix_query_count
from vicino.search.engines.base import Candidates, Engine, ErrorBound, QueryBatch
from vicino.search.metrics.space import MetricSpace
from vicino.search.neighbors import Neighbors
from vicino.utils.arrays import Rows

GRAPH_BATCH_SIZE = 4096


class PairwiseMetricEngine(Engine):
    """For a metric given as a function from (queries, rows) to their distance matrix."""

    def __init__(
        self, space: MetricSpace, compute_pairwise: Callable[[Rows, Rows], ndarray]
    ) -> None:
        super().__init__(space)
        self.compute_pairwise = compute_pairwise

    def get_batch_policy(self) -> BatchPolicy:
        size = get_matrix_query_count(self.space)
        # A user's function may not be thread-safe.
        return BatchPolicy(size, size, 1, self.query_cost_ns, is_parallel=False)

    def search_batch(self, batch: QueryBatch) -> Iterator[Candidates]:
        matrix = np.array(self.compute_pairwise(batch.queries, self.space.points), float)
        matrix[np.isnan(matrix)] = np.inf  # an undefined distance ranks last
        distances = ApproximateDistances(matrix, ErrorBound())
        neighbors = distances.select_candidates(batch, self.space.groups)
        yield Candidates(np.arange(len(neighbors)), neighbors.sort_entries())


class PrecomputedGraphEngine(Engine):
    """For precomputed distances in a sparse matrix, whose stored entries are the candidates."""

    def get_batch_policy(self) -> BatchPolicy:
        return BatchPolicy(GRAPH_BATCH_SIZE, GRAPH_BATCH_SIZE, 1, self.query_cost_ns)

    def search_batch(self, batch: QueryBatch) -> Iterator[Candidates]:
        graph, groups = batch.queries, self.space.groups
        neighbors = Neighbors(
            graph.indptr.astype(np.intp), graph.indices.astype(np.intp), graph.data.astype(float)
        )
        if groups is not None and batch.groups is not None:
            neighbors = neighbors.filter_entries(
                groups[neighbors.rows] != neighbors.repeat_per_entry(batch.groups)
            )
        yield Candidates(np.arange(len(neighbors)), neighbors.sort_entries())
