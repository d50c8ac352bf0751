"""The classifier and the regressor for tables of mixed column types."""

from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_consistent_length

from vicino.estimators.parameters import store_parameters
from vicino.model_selection.conformal import ConformalIntervalPredictor, ConformalSetPredictor
from vicino.model_selection.model_queries import ModelQueries
from vicino.prediction.target_validation import encode_labels
from vicino.prediction.weights import VOTE_TOLERANCE
from vicino.search.params import Queries
from vicino.tables.inputs import validate_table, validate_targets
from vicino.tables.probabilities import fit_smoothing, smooth_votes
from vicino.tables.supervised import SupervisedTableBase
from vicino.utils.transaction import read_snapshot


class _NamedTargetScoreMixin:
    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy or R². As in `fit`, `y` may name a column of X.

        Rows with a missing target are left out, with a warning.
        """
        predictions = self.predict(X)
        table = validate_table(X) if isinstance(y, str) else {}
        targets, rows = validate_targets(self, table, y, len(predictions), self._is_regression)
        check_consistent_length(predictions, sample_weight)
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        compute_metric = r2_score if self._is_regression else accuracy_score
        return float(compute_metric(targets, predictions[rows], sample_weight=weights))


class TableClassifier(_NamedTargetScoreMixin, ClassifierMixin, SupervisedTableBase):
    """Predict a class from a table with numbers, text, dates and missing values.

    Parameters
    ----------
    n_neighbors : int, list of int, or None
        k, or candidates for it. None tries from 1 to 100.
    weights : str, list or None
        The vote kernel, or candidates for it, as in `KNeighborsClassifierCV`. None tries four.
    kinds : dict, optional
        From a column's name to "number", "category", "ordered", "boolean", "date", "ignored", or
        its levels in order; and from (latitude, longitude) to "location". The rest are inferred.
    id_column : str, optional
        A column that is not compared, but is shown by `explain`.
    time_column : "auto", str or None, default="auto"
        With a column's name, validation predicts later rows from earlier ones. "auto" does so for
        a date column whose held-out periods score clearly worse than held-out random rows.
    distance : {"mixed", "gower", "hamming", "euclidean"}, default="mixed"
        How the columns' differences are scaled and combined. See docs/tables.md.
    column_weights : "learn", "equal" or dict, default="learn"
        Only the mixed distance is learned. Columns that a dict leaves out have a weight of 1.
    vote_ties : {"nearest", "first"}, default="nearest"
        Whether a tied vote goes to the class of the nearest row, or to the first in `classes_`.
    random_state : int, RandomState or None, default=0
        The seed of the row samples that weight learning and tuning draw.
    n_jobs : int, optional
        The number of threads. By default, all cores.

    Attributes
    ----------
    columns_ : list of Column
        Each column's `name`, its `kind`, and the `reason` for that kind.
    giveaways_ : list of str
        The columns that alone almost determine the target, which suggests target leakage.
    column_weights_ : dict
        As given; or if learned, each column's mean contribution to the distance, scaled to mean 1.
    estimated_score_, estimated_score_error_, baseline_score_ : float
        Accuracy on held-out rows, its standard error, and that of predicting the majority class.
    validation_ : {"random", "groups", "time"}
        How rows were held out. `time_column_` is the time column in use, or None.
    n_duplicates_ : int
        The number of rows that are copies of other rows, and were held out with them.
    class_prior_ : ndarray, smoothing_ : float
        The class frequencies, and their weight against the vote in `predict_proba`.
    held_out_ : HeldOut
        The `rows`, `targets` and `predictions` behind that score.
    best_params_, n_neighbors_
        The chosen vote and k. `search_` is the CV estimator that chose them.
    table_ : dict
        The training table: `table_[name][rows]` gives original values.
    classes_, target_name_, n_samples_fit_, n_features_in_, feature_names_in_
    """

    _is_regression, _conformal_class = False, ConformalSetPredictor
    _vote_param_names = ("n_neighbors", "weights", "vote_ties")

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = None,
        kinds: Any = None,
        id_column: str | None = None,
        time_column: str | None = "auto",
        distance: str = "mixed",
        column_weights: Any = "learn",
        vote_ties: str = "nearest",
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    def _encode_targets(self, y: ndarray) -> ndarray:
        self.classes_, codes = encode_labels(y)
        return codes

    def _decode_targets(self, y: ndarray) -> ndarray:
        return self.classes_[y.astype(np.intp)]

    def _fit_probabilities(self, y: ndarray, test_rows: ndarray, true_class_votes: ndarray) -> None:
        self.class_prior_ = np.bincount(y) / len(y)
        self.smoothing_ = fit_smoothing(
            true_class_votes[test_rows], self.class_prior_[y[test_rows]]
        )

    @read_snapshot
    def predict_proba(self, X: Any) -> ndarray:
        """Return each class's probability, in the order of `classes_`. None is 0.

        It is `(1 - smoothing_) * vote + smoothing_ * class_prior_`, capped at that of the
        predicted class and normalized.
        """
        points, _ = self._encode_queries(X)
        votes = self.search_.predict_proba(points)
        if not self.smoothing_:  # a model from a version 1 file
            return votes
        predicted_codes = votes.argmax(axis=1)
        is_tied = (votes >= votes.max(axis=1, keepdims=True) * (1 - VOTE_TOLERANCE)).sum(axis=1) > 1
        if is_tied.any():
            predicted_codes[is_tied] = self.search_.predict(points[is_tied])
        return smooth_votes(votes, predicted_codes, self.class_prior_, self.smoothing_)

    @read_snapshot
    def predict_set(self, X: Any, coverage: float = 0.9) -> list[list[Any]]:
        """Return for each row labels that include the true one for about `coverage` of new rows.

        A row outside the training data gets every class.
        """
        points, is_outside = self._encode_queries(X)
        request = ModelQueries(self.search_.best_estimator_, Queries(points))
        sets = self._calibration.predict(request, coverage)
        codes_by_frequency = np.argsort(-self.class_prior_, kind="stable").tolist()
        for row in np.flatnonzero(is_outside):
            sets[row] = list(dict.fromkeys(sets[row] + codes_by_frequency))
        labels = self.classes_.tolist()
        return [[labels[code] for code in codes] for codes in sets]


class TableRegressor(_NamedTargetScoreMixin, RegressorMixin, SupervisedTableBase):
    """Predict a number from a table with numbers, text, dates and missing values.

    The parameters and attributes are those of `TableClassifier`, but scores are R², the baseline
    predicts the mean, and there is no `vote_ties` or `smoothing_`.

    Parameters
    ----------
    aggregate : "mean", "median", "linear", a list of them, or None
        How the neighbors' targets are combined. None tries the mean and a local linear fit.
    """

    _is_regression, _conformal_class = True, ConformalIntervalPredictor
    _vote_param_names = ("n_neighbors", "weights", "aggregate")

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = None,
        aggregate: Any = None,
        kinds: Any = None,
        id_column: str | None = None,
        time_column: str | None = "auto",
        distance: str = "mixed",
        column_weights: Any = "learn",
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    @read_snapshot
    def predict_interval(self, X: Any, coverage: float = 0.9) -> ndarray:
        """Return for each row (low, high) that hold the target for about `coverage` of new rows.

        For a row outside the training data, it also spans the central `coverage` of all targets.
        """
        points, is_outside = self._encode_queries(X)
        model = self.search_.best_estimator_
        intervals = self._calibration.predict(ModelQueries(model, Queries(points)), coverage)
        if is_outside.any() and np.isfinite(intervals).all():
            low, high = np.quantile(model._targets.values, [(1 - coverage) / 2, (1 + coverage) / 2])
            centers = intervals[is_outside].mean(axis=1)
            intervals[is_outside] += np.c_[
                (low - centers).clip(max=0), (high - centers).clip(min=0)
            ]
        return intervals
