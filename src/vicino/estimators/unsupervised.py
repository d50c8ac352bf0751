"""The estimators that have no targets: neighbor search and graph transformers."""

from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from vicino.estimators.base import NeighborsBase, register_with_sklearn
from vicino.estimators.docstrings import add_parameter_docs
from vicino.estimators.mixins import KNeighborsMixin, RadiusNeighborsMixin
from vicino.estimators.parameters import store_parameters
from vicino.utils.transaction import read_snapshot, update_atomically


class UnsupervisedBase(NeighborsBase):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Store a copy of the rows of X. `y` is ignored."""
        return self._fit(X)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows, numbered after the earlier ones. Results are those of a fresh `fit`."""
        return self._fit_incrementally(X)


@register_with_sklearn
@add_parameter_docs()
class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin, UnsupervisedBase):
    """Find the nearest training rows, by count or within a radius.

    {parameters}

    Attributes
    ----------
    n_neighbors_, n_samples_fit_, n_features_in_ : int
        The resolved k, and the numbers of training rows and columns.
    effective_metric_, effective_metric_params_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> distances, rows = NearestNeighbors(n_neighbors=2).fit([[0], [3], [9]]).kneighbors([[4]])
    >>> distances.tolist(), rows.tolist()
    ([[1.0, 4.0]], [[1, 0]])
    """

    def __init__(
        self,
        *,
        n_neighbors: int | str = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())


class GraphTransformerBase(ClassNamePrefixFeaturesOutMixin, TransformerMixin, UnsupervisedBase):
    mode: str

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    @update_atomically
    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit to X, and return the graph of its rows. `y` is ignored."""
        return self.fit(X).transform(X)


@register_with_sklearn
@add_parameter_docs()
class KNeighborsTransformer(GraphTransformerBase, KNeighborsMixin):
    """Turn rows into a sparse graph of their k nearest training rows.

    A graph of distances has one more neighbor, as in scikit-learn: a training row finds itself.

    {parameters}
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int | str = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())

    @read_snapshot
    def transform(self, X: Any) -> Any:
        """Return the graph, as a CSR matrix of shape (n_queries, n_samples_fit)."""
        return self.kneighbors_graph(X, self.n_neighbors_ + (self.mode == "distance"), self.mode)


@register_with_sklearn
@add_parameter_docs()
class RadiusNeighborsTransformer(GraphTransformerBase, RadiusNeighborsMixin):
    """Turn rows into a sparse graph of the training rows within a radius.

    {parameters}
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def transform(self, X: Any) -> Any:
        """Return the graph, as a CSR matrix of shape (n_queries, n_samples_fit)."""
        return self.radius_neighbors_graph(X, mode=self.mode)
