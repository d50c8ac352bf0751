"""Let a single-machine estimator vote on the neighbors that the shards found."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from vicino.dask.messages import QueryBlock, ShardRequest, ShardResult
from vicino.model_selection.model_queries import ModelQueries
from vicino.search.index import compute_differences
from vicino.search.metrics.registry import resolve_metric
from vicino.search.neighbors import Neighbors, ResultHandler
from vicino.search.params import NO_FILTER, Queries, RowFilter, SearchParams
from vicino.utils.arrays import Rows


class CandidateSource:
    """A `NeighborSource` for one block of queries, whose rows are the entries of `result`."""

    duplicates = groups = None  # the shards have applied both

    def __init__(
        self, model: Any, queries: Queries, request: ShardRequest, result: ShardResult
    ) -> None:
        self._metric_spec = model.effective_metric_, model.effective_metric_params_
        self._queries, self._params, self._result = queries, request.params, result

    def get_stored_queries(self, X: Any) -> Queries:
        if X is not self._queries.rows:
            raise ValueError("On a cluster, a scorer can only predict the rows that it is given.")
        return self._queries

    def search(
        self,
        queries: Rows,
        params: SearchParams,
        handle_result: ResultHandler,
        outputs: Sequence[ndarray] = (),
        n_jobs: int | None = 1,
    ) -> None:
        is_covered = params.k is not None and params.k <= (self._params.k or 0)
        if not is_covered or params.result_mode != self._params.result_mode:
            raise ValueError("On a cluster, a scorer can only predict the rows that it is given.")
        neighbors = self._result.neighbors
        handle_result(np.arange(len(neighbors)), params.truncate_result(neighbors))

    def search_single_query(self, queries: Rows, params: SearchParams) -> None:
        return None

    def compute_differences(self, neighbors: Neighbors, queries: Rows) -> ndarray:
        metric = resolve_metric(*self._metric_spec, queries.shape[1])
        points = self._result.payload["points"].astype(float, copy=False)
        queries = queries if isinstance(queries, ndarray) else queries.toarray()
        return compute_differences(metric, points, neighbors, queries.astype(float, copy=False))


def attach_result(
    model: Any, request: ShardRequest, block: QueryBlock, result: ShardResult
) -> ModelQueries:
    """Return a copy of `model`, which has no rows, that can predict `block.queries`."""
    values, weights, row_filter = result.payload["values"], result.payload.get("weights"), NO_FILTER
    if block.payload is not None:  # balanced class weights depend on the excluded rows' targets
        row_filter = RowFilter(len(values) + np.arange(len(block)))
        values = np.concatenate([values, block.payload["values"]])
        weights = None if weights is None else np.append(weights, block.payload["weights"])
    queries = Queries(block.queries, row_filter)
    source = CandidateSource(model, queries, request, result)
    targets = model._targets.replace_rows(values, weights)
    return ModelQueries(model._copy_with(_index=source, _targets=targets, verbose=False), queries)
