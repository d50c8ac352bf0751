"""Neighbor graphs from a function call."""

from typing import Any

from vicino.estimators.base import NeighborsBase
from vicino.estimators.parameters import check_parameters
from vicino.estimators.unsupervised import NearestNeighbors
from vicino.utils.transaction import take_snapshot


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Return the graph that joins each row of X to its k nearest, as a CSR matrix.

    X may also be a fitted `NearestNeighbors`. With `include_self` a row may be its own neighbor;
    "auto" allows that only with `mode="connectivity"`. The other parameters are those of
    `KNeighborsTransformer`.
    """
    params = {"metric": metric, "p": p, "metric_params": metric_params}
    model, queries = _prepare_search(X, params, mode, include_self, n_jobs)
    return model.kneighbors_graph(queries, n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Return the graph that joins each row of X to those within a radius, as a CSR matrix.

    X may also be a fitted `NearestNeighbors`. With `include_self` a row may be its own neighbor;
    "auto" allows that only with `mode="connectivity"`. The other parameters are those of
    `RadiusNeighborsTransformer`.
    """
    params = {"metric": metric, "p": p, "metric_params": metric_params}
    model, queries = _prepare_search(X, params, mode, include_self, n_jobs)
    return model.radius_neighbors_graph(queries, radius, mode)


def _prepare_search(
    X: Any, params: dict[str, Any], mode: str, include_self: bool | str, n_jobs: int | None
) -> tuple[Any, Any]:
    """Return a fitted estimator, and the queries whose graph was requested."""
    check_parameters("a graph function", include_self=include_self)
    is_model = isinstance(X, NeighborsBase)
    model = take_snapshot(X) if is_model else NearestNeighbors(**params, n_jobs=n_jobs).fit(X)
    for name, value in params.items():
        if getattr(model, name) is not value and getattr(model, name) != value:
            raise ValueError(
                f"Got {value} for {name}, but the estimator has {getattr(model, name)}."
            )
    if include_self == "auto":
        include_self = mode == "connectivity"
    if not include_self:
        return model, None
    return model, model._fit_X if is_model else X
