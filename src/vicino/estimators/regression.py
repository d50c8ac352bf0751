"""The regressors: an aggregate of the k nearest rows, or of those within a radius."""

from typing import Any, Self

import numpy as np
from numpy import ndarray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from vicino.estimators.base import register_with_sklearn
from vicino.estimators.docstrings import add_parameter_docs
from vicino.estimators.parameters import store_parameters
from vicino.estimators.supervised import KNeighborsVoteMixin, RadiusVoteMixin, SupervisedBase
from vicino.prediction.predictor import RegressionPredictor, WeightedNeighbors
from vicino.prediction.targets import RegressionTargets
from vicino.prediction.weights import VoteParams
from vicino.utils.time_values import convert_to_floats, get_time_dtype
from vicino.utils.transaction import read_snapshot
from vicino.utils.warning import warn_caller


class BaseNeighborsRegressor(RegressorMixin, SupervisedBase):
    _targets: RegressionTargets
    aggregate: str
    ridge: float

    def _make_targets(self, y: ndarray) -> RegressionTargets:
        return RegressionTargets(y, can_average=self.aggregate != "median")

    def _make_predictor(self, params: VoteParams) -> RegressionPredictor:
        return RegressionPredictor(self._targets, self._index, params, self.aggregate, self.ridge)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add training rows, with arguments as for `fit`. Results are those of a fresh fit."""
        return self._fit_incrementally(X, y, sample_weight)

    @read_snapshot
    def predict(self, X: Any) -> ndarray:
        """Combine the neighbors' targets. `X=None` predicts each training row without itself.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            float64, or the dtype of timedelta64 or datetime64 targets.
        """
        values = self._predict_values(X)
        predictions = self._targets.restore_dtype(values)
        return predictions if self._targets.is_2d else predictions[:, 0]

    @read_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of the predictions. `X=None` predicts each training row without itself."""
        predictions = self.predict(X)
        if time_dtype := get_time_dtype(predictions):  # y may have another unit
            y = convert_to_floats(np.asarray(y), time_dtype, "y")
            predictions = convert_to_floats(predictions, time_dtype, "y")
        return r2_score(y, predictions, sample_weight=sample_weight)

    def _predict_values(self, X: Any) -> ndarray:
        """Return predictions[query, output], or NaN for a query with no neighbor."""
        queries, predictor = self._prepare_prediction(X)
        params = predictor.make_search_params(queries.row_filter)
        if single := self._vote_single_query(queries, predictor, params):
            return predictor.predict_values(single)
        predictions = np.full((queries.rows.shape[0], self._targets.values.shape[1]), np.nan)

        def store_predictions(votes: WeightedNeighbors) -> None:
            predictions[votes.query_indices] = predictor.predict_values(votes)

        self._run_vote(queries, predictor, params, store_predictions, [predictions])
        return predictions


@register_with_sklearn
@add_parameter_docs()
class KNeighborsRegressor(KNeighborsVoteMixin, BaseNeighborsRegressor):
    """Predict a number from the targets of the k nearest training rows.

    {parameters}

    Attributes
    ----------
    n_neighbors_, n_samples_fit_, n_features_in_ : int
        The resolved k, and the numbers of training rows and columns.
    effective_metric_, effective_metric_params_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]]).tolist()
    [15.0]
    """

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        aggregate: str = "mean",
        ridge: float = 0.1,
        temperature: float = 0.07,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())


@register_with_sklearn
@add_parameter_docs()
class RadiusNeighborsRegressor(RadiusVoteMixin, BaseNeighborsRegressor):
    """Predict a number from the targets of the training rows within a radius.

    {parameters}

    Attributes
    ----------
    n_samples_fit_, n_features_in_, feature_names_in_, effective_metric_, effective_metric_params_
        As in scikit-learn.
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        aggregate: str = "mean",
        ridge: float = 0.1,
        temperature: float = 0.07,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def predict(self, X: Any) -> ndarray:
        """Combine the neighbors' targets. A query with no neighbor gets NaN, and a warning."""
        predictions = super().predict(X)
        if np.isnan(predictions).any():
            warn_caller(
                "One or more samples have no neighbors within specified radius; predicting NaN."
            )
        return predictions
