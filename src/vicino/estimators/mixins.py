"""Querying a fitted index for neighbors, by count or by radius."""

from numbers import Integral
from typing import Any

import numpy as np
import sklearn
from numpy import ndarray
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import _base as sklearn_base

from vicino.estimators.base import NeighborsBase
from vicino.estimators.parameters import compute_sqrt_k
from vicino.search.neighbors import Neighbors, PartialResult
from vicino.search.params import Queries, SearchParams
from vicino.search.results import collect_arrays, collect_partial_results, collect_within_radii
from vicino.utils.transaction import read_snapshot


# scikit-learn's mixins are bases for `isinstance` only: their public methods are all overridden.
class KNeighborsMixin(NeighborsBase, sklearn_base.KNeighborsMixin):
    n_neighbors: int | str | None

    @property
    @read_snapshot
    def n_neighbors_(self) -> int:
        """The k in use, which for "sqrt" follows the number of rows of weight above 0."""
        if not hasattr(self, "_index"):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet.")
        return self._resolve_k(None)

    def _resolve_k(self, k: Any) -> int:
        k = self.n_neighbors if k is None else k
        if type(k) is int and k > 0:
            return k
        if isinstance(k, str) and k == "sqrt":
            return compute_sqrt_k(self.n_samples_fit_ - self._inactive_count)
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if int(k) <= 0:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        return int(k)

    def _resolve_feasible_k(
        self, k: Any, leaves_one_out: bool, query_count: int | None = None
    ) -> int:
        """Return k, or raise if there are too few training rows."""
        k, row_count = self._resolve_k(k), self.n_samples_fit_
        if k > row_count - leaves_one_out:
            raise ValueError(
                f"Expected n_neighbors {'<' if leaves_one_out else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {row_count}"
                + ("" if query_count is None else f", n_samples = {query_count}")
            )
        if k > (active_count := row_count - self._inactive_count) - leaves_one_out:
            raise ValueError(
                f"n_neighbors = {k} needs {k + leaves_one_out} training rows with a weight above "
                f"0, but only {active_count} of the {row_count} rows have one."
            )
        return k

    def _resolve_k_for_queries(self, queries: Queries, k: Any = None) -> int:
        """Return k, or raise if some query cannot have that many neighbors."""
        rows, (excluded_rows, _) = queries
        k = self._resolve_feasible_k(k, excluded_rows is not None, rows.shape[0])
        if self.metric == "precomputed" and sparse.issparse(rows):
            graph = Neighbors(rows.indptr, rows.indices, rows.data)
            if (is_active := self._find_active_rows()) is not None:
                graph = graph.filter_entries(is_active[graph.rows])
            sizes = (graph if excluded_rows is None else graph.exclude_rows(excluded_rows)).sizes
            if sizes.min() < k:
                raise ValueError(
                    f"{k} neighbors per samples are required, but row {sizes.argmin()} of the "
                    f"precomputed graph has only {sizes.min()}."
                )
        return k

    @read_snapshot
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each query's nearest training rows, in order of distance and then of row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            The queries. By default the training rows, none of which is its own neighbor.
        n_neighbors : int, optional
            By default the estimator's.
        return_distance : bool, default=True
            If False, return only the row indices.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only with `return_distance`.
        rows : ndarray of shape (n_queries, n_neighbors)
            The neighbors' indices in the training data.
        """
        queries = self._validate_queries(X)
        k = self._resolve_k_for_queries(queries, n_neighbors)
        params = SearchParams(k, row_filter=queries.row_filter)
        if (single := self._index.search_single_query(queries.rows, params)) is not None:
            # The engine reuses its buffers.
            arrays = [np.array([single.rows], np.intp), np.array([single.distances])]
        else:
            arrays = collect_arrays(self._run_search, queries.rows, params, return_distance)
        return (arrays[1], arrays[0]) if return_distance else arrays[0]

    @read_snapshot
    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Its entries are ones, or distances with `mode="distance"`.
        """
        _check_mode(mode)
        distances, rows = self.kneighbors(X, n_neighbors)
        if mode == "connectivity":
            distances[:] = 1
        offsets = np.arange(0, rows.size + 1, rows.shape[1])
        return _make_graph(distances.ravel(), rows.ravel(), offsets, self.n_samples_fit_)


class RadiusNeighborsMixin(NeighborsBase, sklearn_base.RadiusNeighborsMixin):
    radius: float | None

    def _resolve_radius(self, radius: Any) -> float:
        radius = self.radius if radius is None else radius
        if np.ndim(radius) or radius is None or not radius >= 0:
            raise ValueError(f"radius must be one number of at least 0, not {radius!r}.")
        return float(radius)

    def _search_radius(self, X: Any, radius: Any) -> list[PartialResult]:
        rows, row_filter = self._validate_queries(X)
        params = SearchParams(None, result_mode="ties", row_filter=row_filter)
        if not np.ndim(radius):
            params = params._replace(radius=self._resolve_radius(radius))
            return collect_partial_results(self._run_search, rows, params)
        radii = np.asarray(radius, float)
        if radii.shape != rows.shape[:1] or not (radii >= 0).all():
            raise ValueError("radius must be a number of at least 0, or one for each query.")
        return collect_within_radii(self._run_search, rows, params, radii)

    @read_snapshot
    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows at or within a distance of each query, nearest first.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            The queries. By default the training rows, none of which is its own neighbor.
        radius : float or array-like of shape (n_queries,), optional
            By default the estimator's.
        return_distance : bool, default=True
            If False, return only the row indices.
        sort_results : bool, default=False
            Results are always sorted. As in scikit-learn, True needs `return_distance`.

        Returns
        -------
        distances : ndarray of shape (n_queries,), of arrays
            Only with `return_distance`.
        rows : ndarray of shape (n_queries,), of arrays
            The neighbors' indices in the training data.
        """
        if sort_results and not return_distance and self.metric != "precomputed":
            raise ValueError("return_distance must be True if sort_results is True.")
        results = self._search_radius(X, radius)
        distances, rows = np.empty((2, sum(len(neighbors) for _, neighbors in results)), object)
        for query_indices, neighbors in results:
            rows[query_indices] = neighbors.split_entries(neighbors.rows)
            if return_distance:
                distances[query_indices] = neighbors.split_entries(neighbors.distances)
        return (distances, rows) if return_distance else rows

    @read_snapshot
    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Its entries are ones, or distances with `mode="distance"`.
        """
        _check_mode(mode)
        neighbors = Neighbors.from_partial_results(self._search_radius(X, radius))
        values = neighbors.distances if mode == "distance" else np.ones(len(neighbors.rows))
        return _make_graph(values, neighbors.rows, neighbors.offsets, self.n_samples_fit_)


def _make_graph(values: ndarray, rows: ndarray, offsets: ndarray, row_count: int) -> Any:
    graph = sparse.csr_matrix((values, rows, offsets), (len(offsets) - 1, row_count))
    is_array = sklearn.get_config().get("sparse_interface") == "sparray"
    return sparse.csr_array(graph) if is_array else graph


def _check_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(
            f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" '
            "instead"
        )
