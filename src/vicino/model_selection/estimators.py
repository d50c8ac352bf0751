"""The estimators that choose their own parameters."""

from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    MultiOutputMixin,
    RegressorMixin,
    is_classifier,
)
from sklearn.utils.validation import check_is_fitted

from vicino.estimators.classification import KNeighborsClassifier
from vicino.estimators.docstrings import add_parameter_docs
from vicino.estimators.parameters import check_parameters, store_parameters
from vicino.estimators.regression import KNeighborsRegressor
from vicino.model_selection import grid
from vicino.model_selection.conformal import ConformalIntervalPredictor, ConformalSetPredictor
from vicino.model_selection.model_queries import ModelQueries
from vicino.model_selection.scoring import (
    CLASSIFICATION_SCORERS,
    FoldTargets,
    ScoreGrid,
    score_fold,
)
from vicino.model_selection.splits import CVSplits, find_scored_duplicates, make_splits
from vicino.utils.transaction import read_snapshot, update_atomically

_CANDIDATE_DOCS = {
    "metric": "str or list\nCandidate metrics. Each needs a search of its own.",
    "n_neighbors": "list of int, or None\nCandidates for k. None tries 1 to 20 and then larger "
    "steps past the square root of the\nrow count, and goes further while the largest is the best.",
    "p": 'float or list\nCandidate powers for the "minkowski" metric.',
    "weights": "str, callable or list\nCandidate vote kernels, as in `KNeighborsClassifier`.",
    "aggregate": 'str or list\nCandidates among "mean", "median" and "linear".',
}


class BaseNeighborsCV(MultiOutputMixin, BaseEstimator):
    _base_class: ClassVar[type]
    _vote_parameter_names: ClassVar[
        tuple[str, ...]
    ]  # the parameters that can vary without a new search
    _default_scoring: ClassVar[str]
    _conformal_class: ClassVar[Any]
    _extra_scorings: ClassVar[tuple[str, ...]] = ()

    n_neighbors: Any
    metric: Any
    scoring: Any
    cv: Any
    max_queries: int | None
    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags, base_tags = (
            super().__sklearn_tags__(),
            self._base_class(metric=self.metric).__sklearn_tags__(),
        )
        tags.input_tags, tags.classifier_tags = base_tags.input_tags, base_tags.classifier_tags
        return tags

    def _make_base_estimator(self, **params: Any) -> Any:
        names = self._base_class().get_params()
        shared = {name: value for name, value in vars(self).items() if name in names}
        return self._base_class(**shared | {"n_neighbors": 1, "p": 2} | params)

    @update_atomically
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every candidate on rows that are left out, and keep a model with the best.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their targets.
        sample_weight : array-like of shape (n_samples,), optional
            Scales a row's vote, and its part in the score. A row of weight 0 is inactive.
        groups : array-like of shape (n_samples,), optional
            Rows of one group are left out together. They are passed on to a `cv` splitter.
        """
        check_parameters(self, max_queries=self.max_queries)
        scorings = {"score": self._resolve_scoring(), **{n: n for n in self._extra_scorings}}
        metric_grid = grid.make_parameter_grid(self, "metric", "p")
        vote_grid = grid.make_parameter_grid(self, *self._vote_parameter_names)
        # A median cannot group rows with different targets, so its search serves the others too.
        initial_vote_params = next(
            (v for v in vote_grid if v.get("aggregate") == "median"), vote_grid[0]
        )

        @lru_cache(1)
        def fit_model(metric_index: int) -> Any:
            model = self._make_base_estimator(**metric_grid[metric_index], **initial_vote_params)
            return model.fit(X, y, sample_weight)

        splits = self._make_splits(fit_model(0), groups)
        row_count = fit_model(0).n_samples_fit_ - fit_model(0)._inactive_count
        ks = grid.make_k_grid(self, row_count, splits.max_k)
        # From (metric index, k, vote index) to [scoring, fold, (score, standard error)].
        scores_by_key: dict[tuple[int, int, int], ndarray] = {}
        while len(ks):
            for metric_index in range(len(metric_grid)):
                fold_scores = self._score_folds(
                    fit_model(metric_index), splits, vote_grid, ks, list(scorings.values())
                )
                scores = np.array(fold_scores).transpose(3, 4, 1, 0, 2)
                for vote_index, k_index in np.ndindex(scores.shape[:2]):
                    key = metric_index, int(ks[k_index]), vote_index
                    scores_by_key[key] = scores[vote_index, k_index]
            keys = sorted(scores_by_key)
            table = np.array([scores_by_key[key] for key in keys])
            best_index = int(grid.rank_scores(table[:, 0, :, 0].mean(axis=1)).argmin())
            if self.n_neighbors is not None or keys[best_index][1] < ks[-1]:
                break
            ks = grid.extend_k_grid(ks, row_count, splits.max_k)

        candidates = [{**metric_grid[m], "n_neighbors": k, **vote_grid[v]} for m, k, v in keys]
        varied = ["n_neighbors", *(name for name, v in vars(self).items() if grid.is_list(v))]
        params = [{name: c[name] for name in sorted(c) if name in varied} for c in candidates]
        results = grid.make_cv_results(
            params, dict(zip(scorings, table.swapaxes(0, 1), strict=True))
        )
        if np.isnan(results["mean_test_score"][best_index]):
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every candidate.")
        model = fit_model(keys[best_index][0]).set_params(**candidates[best_index])
        self._store_results(model, splits, results, best_index)
        return self

    def _make_splits(self, model: Any, groups: Any) -> CVSplits:
        duplicate_groups = find_scored_duplicates(model) if self.cv is None else None
        return make_splits(
            model, self.cv, groups, self.max_queries, self.random_state, duplicate_groups
        )

    def _score_folds(
        self, model: Any, splits: Any, vote_grid: list[Any], ks: ndarray, scorings: list[Any]
    ) -> list[list[ScoreGrid]]:
        """Return scores[fold][scoring], given a `model` fitted on all rows."""
        weights, groups, scores = model._targets.weights, splits.groups, []
        for rows, fold in splits.iter_folds(model):
            targets = FoldTargets(
                model._targets.get_y(rows),
                None if weights is None else weights[rows],
                None if groups is None else groups[rows],
            )
            scores.append(score_fold(fold.model, [fold], targets, vote_grid, ks, scorings))
        return scores

    def _store_results(
        self, model: Any, splits: CVSplits, results: dict[str, Any], best_index: int
    ) -> None:
        for stale in ("_calibration", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        self.best_estimator_, self._splits, self.cv_results_ = model, splits, results
        self.best_index_, self.best_params_ = best_index, results["params"][best_index]
        self.best_score_ = float(results["mean_test_score"][best_index])
        self.best_score_error_ = float(results["sem_test_score"][best_index])
        self.scoring_, self.n_duplicates_ = self._resolve_scoring(), splits.duplicate_count
        self.n_neighbors_, self.n_queries_ = model.n_neighbors, sum(map(len, splits.tests))
        for name in ("classes_", "feature_names_in_", "n_features_in_", "n_samples_fit_"):
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))

    def _resolve_scoring(self) -> Any:
        scoring = self._default_scoring if self.scoring is None else self.scoring
        if not (isinstance(scoring, str) or callable(scoring)):
            raise ValueError(f"scoring must be one name or one function, not {scoring!r}.")
        if not is_classifier(self) and str(scoring) in CLASSIFICATION_SCORERS:
            raise ValueError(f"scoring={scoring!r} is for classes, but this is a regressor.")
        return scoring

    def _get_best_estimator(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    def _make_request(self, X: Any) -> ModelQueries:
        model = self._get_best_estimator()
        return ModelQueries(model, model._validate_queries(X))

    @cached_property
    def _calibration(self) -> Any:
        """The conformal predictor, from the scored rows. It is computed when first needed."""
        model, splits = self._get_best_estimator(), self._splits
        folds = ((fold, model._targets.get_y(rows)) for rows, fold in splits.iter_folds(model))
        return self._conformal_class.from_folds(folds, model.n_neighbors_, splits.max_k)

    def predict(self, X: Any) -> ndarray:
        """Predict with the best parameters. `X=None` predicts each training row without itself."""
        return self._get_best_estimator().predict(X)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the nearest training rows under the best metric, as in `KNeighborsClassifier`."""
        return self._get_best_estimator().kneighbors(X, n_neighbors, return_distance)

    def explain(self, X: Any = None) -> Any:
        """Return a data frame of the votes behind each prediction, as in `KNeighborsClassifier`."""
        return self._get_best_estimator().explain(X)

    @read_snapshot
    def plot(self, ax: Any = None, score: str = "score") -> Any:
        """Draw the score against k, and return the axes. Classifiers also have "accuracy"."""
        from vicino.plots import k_curve

        check_is_fitted(self)
        return k_curve(self, ax=ax, score=score)


@add_parameter_docs(**_CANDIDATE_DOCS)
class KNeighborsClassifierCV(ClassifierMixin, BaseNeighborsCV):
    """A k-NN classifier that chooses k, the vote and the metric by cross-validation.

    One search at the largest k scores every k and vote. The default criterion is the Brier score.

    {parameters}

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_
        As in `GridSearchCV`. `cv_results_` also has `sem_test_score` and `mean_test_accuracy`.
    best_score_error_ : float
        The standard error of `best_score_`.
    n_neighbors_ : int
        The chosen k.
    n_queries_ : int
        How many left-out predictions each candidate was scored on.
    n_duplicates_ : int
        With `cv=None`, how many rows are copies of other rows, and were left out with them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> model = KNeighborsClassifierCV(range(1, 14)).fit(*load_iris(return_X_y=True))
    >>> model.predict([[5.0, 3.4, 1.5, 0.2]]).tolist()
    [0]
    """

    _base_class, _vote_parameter_names = KNeighborsClassifier, ("weights",)
    _default_scoring, _extra_scorings = "neg_brier_score", ("accuracy",)
    _conformal_class = ConformalSetPredictor

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = ("uniform", "distance"),
        metric: Any = "minkowski",
        p: Any = 2,
        metric_params: dict[str, Any] | None = None,
        cv: Any = None,
        scoring: Any = None,
        max_queries: int | None = 50_000,
        random_state: Any = 0,
        ties: str = "share",
        vote_ties: str = "first",
        class_weight: Any = None,
        temperature: float = 0.07,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote, with the best parameters."""
        return self._get_best_estimator().predict_proba(X)

    @read_snapshot
    def predict_set(self, X: Any, coverage: float = 0.9) -> list[list[Any]]:
        """Return for each query labels that include the true one for about `coverage` of new rows.

        Each list starts with the predicted label, and goes on from more likely to less.
        """
        return self._calibration.predict(self._make_request(X), coverage)


@add_parameter_docs(**_CANDIDATE_DOCS)
class KNeighborsRegressorCV(RegressorMixin, BaseNeighborsCV):
    """A k-NN regressor that chooses k, the vote and the metric by cross-validation.

    One search at the largest k scores every k and vote. The default criterion is R².

    {parameters}

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_
        As in `GridSearchCV`. `cv_results_` also has `sem_test_score`.
    best_score_error_, n_neighbors_, n_queries_, n_duplicates_
        As in `KNeighborsClassifierCV`.
    """

    _base_class, _vote_parameter_names, _default_scoring = (
        KNeighborsRegressor,
        ("aggregate", "weights"),
        "r2",
    )
    _conformal_class = ConformalIntervalPredictor

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = ("uniform", "distance"),
        metric: Any = "minkowski",
        p: Any = 2,
        metric_params: dict[str, Any] | None = None,
        cv: Any = None,
        scoring: Any = None,
        max_queries: int | None = 50_000,
        random_state: Any = 0,
        ties: str = "share",
        aggregate: Any = "mean",
        ridge: float = 0.1,
        temperature: float = 0.07,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())

    @read_snapshot
    def predict_interval(self, X: Any, coverage: float = 0.9) -> ndarray:
        """Return for each query (low, high) that hold the target for about `coverage` of new rows.

        Returns
        -------
        ndarray of shape (n_queries, 2), or (n_queries, n_outputs, 2)
        """
        return self._calibration.predict(self._make_request(X), coverage)
