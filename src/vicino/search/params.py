"""The interface between finding neighbors and using them."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from vicino.search.deduplication import DuplicateGroups
from vicino.search.neighbors import Neighbors, ResultHandler
from vicino.utils.arrays import Rows

# What a query receives when rows tie at the k-th distance, or are identical:
#   "first"    exactly k rows, the earliest first
#   "ties"     every tied row as well
#   "grouped"  the same rows, but one entry may stand for a group of identical rows
ResultMode = Literal["first", "ties", "grouped"]


class RowFilter(NamedTuple):
    """The training rows that each query must not find. Each array has shape (query_count,)."""

    excluded_rows: ndarray | None = None
    excluded_groups: ndarray | None = None  # among the `groups` of the source

    def select_queries(self, indices: ndarray | slice) -> RowFilter:
        if self is NO_FILTER:
            return self
        return RowFilter(*(None if array is None else array[indices] for array in self))


NO_FILTER = RowFilter()


class Queries(NamedTuple):
    """Validated query rows, with the filter that applies to them."""

    rows: Rows
    row_filter: RowFilter = NO_FILTER

    @property
    def leaves_one_out(self) -> bool:
        return self.row_filter.excluded_rows is not None


class SearchParams(NamedTuple):
    """What to find for each query."""

    k: int | None  # None for a radius search
    # With `k`, a hint, which may differ by query: farther rows may be omitted.
    radius: Any = np.inf
    result_mode: ResultMode = "first"
    # False if only the set of neighbors matters, which saves computing most exact distances.
    needs_exact_order: bool = True
    row_filter: RowFilter = NO_FILTER

    def truncate_result(self, neighbors: Neighbors) -> Neighbors:
        """Reduce the result of a search with a larger k to that of this search."""
        if self.k is None:
            return neighbors
        if self.result_mode == "first":
            return neighbors.keep_first(self.k)
        return neighbors.keep_nearest(self.k)


class NeighborSource(Protocol):
    """An index, or stored results that stand in for one."""

    duplicates: DuplicateGroups | None  # what the entries of a "grouped" result stand for
    groups: ndarray | None  # each training row's group, for `RowFilter.excluded_groups`

    def get_stored_queries(self, X: Any) -> Queries | None:
        """Return the queries that `X` refers to, or None if it is new data."""

    def search(
        self,
        queries: Rows,
        params: SearchParams,
        handle_result: ResultHandler,
        outputs: Sequence[ndarray] = (),
        n_jobs: int | None = 1,
    ) -> None:
        """Call `handle_result(query_indices, neighbors)` until each query has been answered once.

        Calls come in any order and from several threads, each with a bounded number of entries.
        If the handler only fills each query's row of `outputs`, identical queries may be searched
        once and those rows copied.
        """

    def search_single_query(self, queries: Rows, params: SearchParams) -> Neighbors | None:
        """Return the result if there is one query and a low-latency path for it, else None."""

    def compute_differences(self, neighbors: Neighbors, queries: Rows) -> ndarray:
        """Return each entry's row minus its query, for a local linear fit."""
