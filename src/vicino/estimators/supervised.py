"""What classifiers and regressors share: targets, and running a predictor over a search."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy import ndarray

from vicino.estimators.base import NeighborsBase
from vicino.estimators.mixins import KNeighborsMixin, RadiusNeighborsMixin
from vicino.estimators.parameters import check_parameter
from vicino.estimators.row_labels import get_row_labels, take_labels
from vicino.prediction.explanation import make_frame, tabulate_votes
from vicino.prediction.predictor import WeightedNeighbors
from vicino.prediction.target_validation import validate_sample_weight, validate_y
from vicino.prediction.weights import VoteParams
from vicino.search.neighbors import Neighbors
from vicino.search.params import Queries, SearchParams
from vicino.search.results import collect_partial_results
from vicino.utils.transaction import read_snapshot

# These are read at prediction, so `set_params` may have changed them since `fit`.
VOTE_PARAMETER_NAMES = ("weights", "ties", "vote_ties", "aggregate", "temperature")
_FIRST_QUERY = np.zeros(1, np.intp)


class SupervisedBase(NeighborsBase):
    weights: Any
    temperature: float
    _targets: Any

    def _make_targets(self, y: ndarray) -> Any:
        """Return empty `Targets` for this task, with the outputs of `y`."""
        raise NotImplementedError

    def _make_predictor(self, params: VoteParams) -> Any:
        """Return this task's `Predictor`."""
        raise NotImplementedError

    def _resolve_vote_params(self, queries: Queries) -> VoteParams:
        """Return the validated k or radius for `queries`, with the other vote parameters."""
        raise NotImplementedError

    def _store_targets(self, y: Any, sample_weight: Any, row_count: int, reset: bool) -> None:
        y = validate_y(self, y, row_count)
        weights = validate_sample_weight(sample_weight, row_count)
        self._targets = self._make_targets(y) if reset else copy.copy(self._targets)
        self._targets.append_rows(y, weights)

    def _get_deduplication_keys(self) -> list[ndarray]:
        return self._targets.get_deduplication_keys()

    def _find_active_rows(self, start: int = 0) -> ndarray | None:
        return self._targets.find_active_rows(getattr(self, "class_weight", None), start)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store a copy of the training rows and their targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their targets.
        sample_weight : array-like of shape (n_samples,), optional
            Scales a row's vote. A row of weight 0 is inactive: it is never a neighbor.
        """
        return self._fit(X, y, sample_weight)

    def _prepare_prediction(self, X: Any) -> tuple[Queries, Any]:
        """Return the validated queries, and the predictor for them."""
        queries, attributes = self._validate_queries(X), vars(self)
        for name in VOTE_PARAMETER_NAMES:
            if name in attributes:
                check_parameter(self, name, attributes[name])
        return queries, self._make_predictor(self._resolve_vote_params(queries))

    def _vote_single_query(
        self, queries: Queries, predictor: Any, params: SearchParams
    ) -> WeightedNeighbors | None:
        """Bypass `_run_vote`, whose batching takes longer than one query's search, if possible."""
        neighbors = self._index.search_single_query(queries.rows, params)
        if neighbors is None or neighbors.distances[-1] == np.inf:
            return None
        return predictor.weight_neighbors(queries, _FIRST_QUERY, neighbors)

    def _run_vote(
        self,
        queries: Queries,
        predictor: Any,
        params: SearchParams,
        handle_votes: Callable[[WeightedNeighbors], object],
        outputs: Sequence[ndarray],
    ) -> None:
        """Search, and pass each query's votes to `handle_votes`, which fills `outputs`."""

        def handle_result(query_indices: ndarray, neighbors: Neighbors) -> None:
            for votes in predictor.iter_votes(queries, query_indices, neighbors):
                handle_votes(votes)

        self._run_search(queries.rows, params, handle_result, outputs)

    def _collect_votes(self, queries: Queries) -> dict[str, ndarray]:
        """Return the columns of `explain`, with indices in place of row labels."""
        predictor = self._make_predictor(self._resolve_vote_params(queries))
        params = predictor.make_search_params(queries.row_filter)
        if params.result_mode == "grouped":
            params = params._replace(result_mode="ties")
        results = collect_partial_results(self._run_search, queries.rows, params)
        batches = (votes for result in results for votes in predictor.iter_votes(queries, *result))
        return tabulate_votes(batches, self._targets)

    @read_snapshot
    def explain(self, X: Any = None) -> Any:
        """List the votes behind each prediction.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            The queries. By default the training rows, each without itself.

        Returns
        -------
        data frame
            A row for each query and neighbor, nearest first, with the columns `query`,
            `neighbor` (index labels for pandas, otherwise row indices), `distance`, `target` and
            `share`. A query's shares sum to 1. Rows that share a tie are all listed.
        """
        queries, _ = self._prepare_prediction(X)
        columns, query_count = self._collect_votes(queries), queries.rows.shape[0]
        query_labels = self._row_labels if X is None else [get_row_labels(X, 0, query_count)]
        columns["query"] = take_labels(query_labels, columns["query"])
        columns["neighbor"] = take_labels(self._row_labels, columns["neighbor"])
        return make_frame(columns, like=X)


class KNeighborsVoteMixin(KNeighborsMixin):
    weights: Any
    ties: str
    temperature: float
    _targets: Any

    def _get_vote_params(self, k: int | None) -> VoteParams:
        return VoteParams(k, np.inf, self.weights, self.ties, self.temperature)

    def _resolve_vote_params(self, queries: Queries) -> VoteParams:
        k = self._limit_k_to_resample(queries.leaves_one_out) if self._inactive_count else None
        return self._get_vote_params(self._resolve_k_for_queries(queries, k))

    def _limit_k_to_resample(self, leaves_one_out: bool) -> int:
        """Return k, or the count of active rows if they are fewer but were drawn k times.

        Bagging passes draw counts as weights, and k draws may hit fewer than k distinct rows.
        """
        k, weights = self._resolve_k(None), self._targets.weights
        available_count = self.n_samples_fit_ - self._inactive_count - leaves_one_out
        if not 0 < available_count < k or weights is None or (weights % 1).any():
            return k
        draw_count = weights[self._find_active_rows()].sum() - leaves_one_out
        return available_count if draw_count >= k else k


class RadiusVoteMixin(RadiusNeighborsMixin):
    weights: Any
    temperature: float

    def _resolve_vote_params(self, queries: Queries) -> VoteParams:
        return VoteParams(None, self._resolve_radius(None), self.weights, "share", self.temperature)
