"""A neighbor source that lets any scikit-learn scorer reuse a fold's one search."""

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from vicino.search.neighbors import Neighbors, PartialResult, ResultHandler
from vicino.search.params import NeighborSource, Queries, SearchParams
from vicino.utils.arrays import Rows


class CachedNeighbors:
    """Serves `queries` from the `results` of a search with `params`, and others from `source`.

    A scorer passes the fold's X back to the estimator. It is recognized by identity, so that its
    rows keep their filter: a copy would be new rows, which find themselves.
    """

    def __init__(
        self,
        source: NeighborSource,
        queries: Queries,
        params: SearchParams,
        results: list[PartialResult],
    ) -> None:
        self._source, self._queries, self._params, self._results = source, queries, params, results
        self.duplicates, self.groups = source.duplicates, source.groups

    def get_stored_queries(self, X: Any) -> Queries | None:
        return self._queries if X is self._queries.rows else self._source.get_stored_queries(X)

    def search(
        self,
        queries: Rows,
        params: SearchParams,
        handle_result: ResultHandler,
        outputs: Sequence[ndarray] = (),
        n_jobs: int | None = 1,
    ) -> None:
        if not self._is_cached(queries, params):
            return self._source.search(queries, params, handle_result, outputs, n_jobs)
        for query_indices, neighbors in self._results:
            handle_result(query_indices, params.truncate_result(neighbors))

    def _is_cached(self, queries: Rows, params: SearchParams) -> bool:
        return (
            queries is self._queries.rows
            and params.row_filter is self._queries.row_filter
            and params.result_mode == self._params.result_mode
            and params.k is not None
            and params.k <= (self._params.k or 0)
        )

    def search_single_query(self, queries: Rows, params: SearchParams) -> None:
        return None

    def compute_differences(self, neighbors: Neighbors, queries: Rows) -> ndarray:
        return self._source.compute_differences(neighbors, queries)
