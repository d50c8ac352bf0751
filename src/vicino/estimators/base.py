"""What all estimators share: fitting an index, and searching it."""

import copy
from abc import ABCMeta
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import sklearn.neighbors
from numpy import ndarray
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils.validation import check_is_fitted

from vicino.estimators.parameters import check_parameters
from vicino.estimators.row_labels import append_labels, convert_labels_to_array, get_row_labels
from vicino.search.index import Index
from vicino.search.neighbors import Neighbors, ResultHandler
from vicino.search.params import Queries, SearchParams
from vicino.search.planner.planner import EngineInfo
from vicino.utils.arrays import Rows
from vicino.utils.parallel import get_thread_count
from vicino.utils.progress import show_progress
from vicino.utils.transaction import update_atomically
from vicino.utils.validation import validate_rows
from vicino.utils.warning import warn_caller

MIN_PARALLEL_VALIDATION_SIZE = 1 << 18  # elements


class NeighborsBase(MultiOutputMixin, BaseEstimator):
    metric: Any
    p: float | None
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    device: str
    verbose: bool
    _index: Any  # an `Index`, or in cross-validation and Dask another `NeighborSource`
    _inactive_count = 0  # training rows of weight 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_index")

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_row_labels" in state:  # skops cannot store a pandas index
            state["_row_labels"] = list(map(convert_labels_to_array, state["_row_labels"]))
        return state

    def __copy__(self) -> Self:
        """Skip the conversions of `__getstate__`: cross-validation makes many copies."""
        return self._copy_with()

    def _copy_with(self, **attributes: Any) -> Self:
        """Return a shallow copy with other vote parameters, `_index` or `_targets`."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__ | attributes
        return other

    # What scikit-learn reads from a fitted neighbors estimator that is passed to it as X.
    _tree, _fit_method = None, "brute"

    @property
    def _fit_X(self) -> Rows:
        return self._validate_queries(None).rows

    @update_atomically
    def set_params(self, **params: Any) -> Self:
        """Set the parameters of this estimator, and return it."""
        return super().set_params(**params)

    def describe_engine(self) -> EngineInfo | None:
        """Return the search engine in use, or None before the first search.

        The engine is chosen from the data and the queries so far, so it can change between calls.
        It never affects a result.

        Returns
        -------
        EngineInfo or None
            The engine's `name`, the `reason` for it, and its estimated `query_cost_ns` on one core.
        """
        check_is_fitted(self)
        return next(iter(self._index.describe_engines()), None)

    def _store_targets(self, y: Any, sample_weight: Any, row_count: int, reset: bool) -> None:
        """Validate the targets, and append them or with `reset` replace the stored ones."""

    def _get_deduplication_keys(self) -> list[ndarray]:
        return []

    def _find_active_rows(self, start: int = 0) -> ndarray | None:
        """Return whether each training row from `start` can be a neighbor, or None for all."""
        return None

    def _build_index(self, rows: Rows, thread_count: int, groups: ndarray | None = None) -> Index:
        """Index `rows`, whose targets are stored already."""
        return Index(
            rows,
            self.effective_metric_,
            self.effective_metric_params_,
            self._get_deduplication_keys(),
            groups,
            thread_count,
            self.device,
            self._find_active_rows(),
        )

    def _store_index(self, index: Index) -> None:
        check_active_count(index.active_count)
        self._index, self.n_samples_fit_ = index, len(index)
        self._inactive_count = len(index) - index.active_count

    @update_atomically
    def _fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        check_parameters(self, **vars(self))
        thread_count = get_thread_count(self.n_jobs)
        rows = validate_rows(
            self, _extract_rows(X), reset=True, take_ownership=True, thread_count=thread_count
        )
        if self.metric == "precomputed" and rows.shape[0] != rows.shape[1]:
            raise ValueError(f"Precomputed matrix must be square, but X is {rows.shape}.")
        self._store_targets(y, sample_weight, rows.shape[0], reset=True)
        self.effective_metric_, self.effective_metric_params_ = self._resolve_effective_metric()
        self._store_index(self._build_index(rows, thread_count))
        self._row_labels = [get_row_labels(X, 0, rows.shape[0])]
        return self

    @update_atomically
    def _fit_incrementally(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        if self.metric == "precomputed":
            raise ValueError("partial_fit cannot add rows to a precomputed distance matrix.")
        if not hasattr(self, "_index"):
            return self._fit(X, y, sample_weight)
        thread_count = get_thread_count(self.n_jobs)
        rows = validate_rows(self, X, reset=False, take_ownership=False, thread_count=thread_count)
        self._store_targets(y, sample_weight, rows.shape[0], reset=False)
        index = copy.copy(self._index)
        index.append_rows(rows, self._find_active_rows(len(index)))
        if len(index) > 2 * index.deduplicated_row_count:
            index.group_duplicates(self._get_deduplication_keys(), thread_count)
        labels = get_row_labels(X, self.n_samples_fit_, len(index))
        self._row_labels = append_labels(self._row_labels, labels)
        self._store_index(index)
        return self

    def _resolve_effective_metric(self) -> tuple[Any, dict[str, Any]]:
        """Return the metric and its parameters, as scikit-learn names them."""
        params = {
            name: value.copy() if isinstance(value, ndarray | list) else value
            for name, value in (self.metric_params or {}).items()
        }
        if "p" in params and self.p is not None:
            warn_caller(
                "Parameter p is found in metric_params. The corresponding parameter from "
                "__init__ is ignored.",
                SyntaxWarning,
            )
        if self.metric != "minkowski":
            return self.metric, params
        p, w = params.pop("p", 2 if self.p is None else self.p), params.pop("w", None)
        name_by_power: dict[Any, str] = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
        if w is None and p in name_by_power:
            return name_by_power[p], params
        return "minkowski", {**params, "p": p, "w": w}

    def _validate_queries(self, X: Any) -> Queries:
        if not hasattr(self, "_index"):
            check_is_fitted(self)
        if (queries := self._index.get_stored_queries(X)) is not None:
            return queries
        is_small = isinstance(X, ndarray) and X.size < MIN_PARALLEL_VALIDATION_SIZE
        thread_count = 1 if is_small else get_thread_count(self.n_jobs)
        return Queries(
            validate_rows(self, X, reset=False, take_ownership=False, thread_count=thread_count)
        )

    def _run_search(
        self,
        queries: Rows,
        params: SearchParams,
        handle_result: ResultHandler,
        outputs: Sequence[ndarray] = (),
    ) -> None:
        """Call `NeighborSource.search` with this estimator's `n_jobs` and `verbose`."""
        if not self.verbose:
            return self._index.search(queries, params, handle_result, outputs, self.n_jobs)
        with show_progress("Finding neighbors", queries.shape[0]) as advance_bar:

            def handle_and_count(query_indices: ndarray, neighbors: Neighbors) -> None:
                handle_result(query_indices, neighbors)
                advance_bar(len(query_indices))

            self._index.search(queries, params, handle_and_count, outputs, self.n_jobs)
            advance_bar(queries.shape[0])  # duplicate queries were not counted


def register_with_sklearn[T: type](cls: T) -> T:
    """Make `cls` a virtual subclass of its namesake in scikit-learn, inheriting no code.

    Libraries such as imbalanced-learn dispatch on `isinstance`.
    """
    if isinstance(namesake := getattr(sklearn.neighbors, cls.__name__), ABCMeta):
        namesake.register(cls)
    return cls


def check_active_count(active_count: int) -> None:
    if not active_count:
        raise ValueError(
            "sample_weight, times any class_weight, must contain at least one non-zero weight."
        )


def _extract_rows(X: Any) -> Any:
    """Like scikit-learn, take the rows out of a fitted estimator or a tree."""
    if isinstance(X, BaseEstimator):
        check_is_fitted(X)
        if not hasattr(X, "_fit_X"):
            raise TypeError(f"X is a {type(X).__name__}. Pass its training rows instead.")
        return X._fit_X
    return np.asarray(X.data) if hasattr(X, "query_radius") else X
