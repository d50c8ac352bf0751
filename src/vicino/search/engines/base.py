"""The interface of an engine: its inputs, its candidates and their error bound."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from vicino.search.batching import BatchPolicy
from vicino.search.metrics.space import MetricSpace
from vicino.search.neighbors import TIE_TOLERANCE, Neighbors
from vicino.utils.arrays import Rows, take_rows

MAX_ENTRIES_PER_RESULT = 1 << 19  # bounds the memory of a partial result
TIE_MARGIN = 1 + 2 * TIE_TOLERANCE  # a factor that covers every row that ties with a distance
DEFAULT_RADIUS_NEIGHBOR_COUNT = 10  # assumed for cost estimates

# glibc returns freed memory to the system, so each batch would fault its pages in again, until it
# has seen a larger block freed. This block is never touched.
np.empty(32 * MAX_ENTRIES_PER_RESULT, np.uint8)


class QueryBatch(NamedTuple):
    """Embedded queries, and the distances that their candidates must cover.

    An engine returns every point that is within the query's radius, and within
    `relative_margin` * (the k-th distance) + the query's absolute margin, except those in the
    query's group. It may return more.

    Unless `needs_exact_order`, points that are certainly among the k nearest may come in any order
    and at distance 0.
    """

    queries: Rows
    k: int  # above the number of points in a radius search
    radii: ndarray
    relative_margin: float
    absolute_margins: ndarray
    groups: ndarray | None = None
    needs_exact_order: bool = True
    # A scan's transform, and the result of its `transform_queries`.
    transformed: tuple[object, ndarray, ndarray] | None = None
    row_thread_count: int = 1  # threads that may share the rows

    def select_queries(self, indices: ndarray | slice) -> QueryBatch:
        cached = self.transformed
        return self._replace(
            queries=take_rows(self.queries, indices),
            radii=self.radii[indices],
            absolute_margins=self.absolute_margins[indices],
            groups=None if self.groups is None else self.groups[indices],
            transformed=cached and (cached[0], cached[1][indices], cached[2][indices]),
        )

    def estimate_neighbor_count(self, row_count: int) -> int:
        """Return about how many of `row_count` points a query finds."""
        if self.k > row_count and self.radii[0] < np.inf:
            return DEFAULT_RADIUS_NEIGHBOR_COUNT
        return min(self.k, row_count)


class ErrorBound(NamedTuple):
    """An approximate value is (scale * distance) ** power, up to these errors."""

    power: float = 1
    relative: float = 0
    absolute: ndarray | float = 0  # for each query
    max_value: float = np.inf  # larger values may have overflowed
    scale: float = 1

    def bound_values(self, distances: ndarray) -> ndarray:
        """Return the largest value that a row within `distances` can have."""
        values = (distances * self.scale) ** self.power * (1 + self.relative) + self.absolute
        return np.where(values > self.max_value, np.inf, values)

    def compute_thresholds(
        self,
        kth_values: ndarray,
        relative_margin: float,
        absolute_margins: ndarray,
        radii: ndarray | float = np.inf,
    ) -> ndarray:
        """Return the largest value of a required row, given k values of at most `kth_values`."""
        kth = ((kth_values + self.absolute) * (1 + self.relative)) ** (1 / self.power) / self.scale
        # Precomputed distances may be negative.
        distances = kth + abs(kth) * (relative_margin - 1) + absolute_margins
        return self.bound_values(np.fmin(radii, distances))


class Candidates(NamedTuple):
    """An engine's result for the queries at `query_indices` of a batch."""

    query_indices: ndarray
    neighbors: Neighbors
    error_bound: ErrorBound | None = None  # None if the distances are exact under the norm
    is_sorted: bool = True


class Engine:
    query_cost_ns = 1e6  # sizes the batches; the planner sets its estimate
    is_reusable = True  # whether it may serve later searches without being selected again

    def __init__(self, space: MetricSpace) -> None:
        self.space = space

    def search_batch(self, batch: QueryBatch) -> Iterator[Candidates]:
        """Yield the candidates of each query exactly once."""
        raise NotImplementedError

    def get_batch_policy(self) -> BatchPolicy:
        raise NotImplementedError

    def prepare_queries(
        self, batch: QueryBatch, thread_count: int
    ) -> tuple[QueryBatch, ndarray | None]:
        """Prepare for all queries of a request. Return them, and an order with better locality."""
        return batch, None

    def search_single_query(
        self, query: ndarray, k: int, needs_exact_order: bool
    ) -> Neighbors | None:
        """Return the exact neighbors of one query, or None if there is no fast path for it."""
        return None
