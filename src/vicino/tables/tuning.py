"""Choose k and the vote parameters for a table's points, with the CV estimators."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.model_selection import LeaveOneOut

from vicino.estimators.unsupervised import NearestNeighbors
from vicino.model_selection.duplicates import count_duplicates
from vicino.model_selection.estimators import KNeighborsClassifierCV, KNeighborsRegressorCV
from vicino.model_selection.grid import is_list, make_cv_results
from vicino.tables.training_set import TrainingSet
from vicino.tables.validation.time_splits import make_forward_splits

K_GRID = (1, 2, 3, 5, 7, 10, 15, 22, 33, 50, 70, 100)
KERNELS = ("uniform", "distance", "inverse_square", "softmax")  # one pass scores these at every k
# Few candidates, as each needs a regression for every query.
LINEAR_K_GRID, LINEAR_KERNELS, LINEAR_RIDGE = (30, 100), ("triangular",), 0.3
FORWARD_SPLIT_COUNT = 5
# Validation holds out duplicates together, but above this fraction of duplicates, queries will
# have them too. Under these kernels an exact match votes alone.
MAX_DUPLICATE_FRACTION, EXACT_MATCH_KERNELS = 0.05, ("distance", "inverse_square")
MIN_QUERIES, MAX_QUERIES, MAX_PAIRS = 1000, 5000, 2e9


def tune_vote(
    points: ndarray,
    data: TrainingSet,
    min_neighbor_count: int,
    *,
    is_regression: bool,
    n_neighbors: Any,
    weights: Any,
    aggregate: Any = None,
    **params: Any,
) -> Any:
    """Return a fitted CV estimator. A parameter that is None takes its default candidates."""
    y = data.targets
    if splits := make_forward_splits(data, FORWARD_SPLIT_COUNT, min_neighbor_count):
        groups, max_k, params["cv"] = None, min(len(train) for train, _ in splits), splits
        if is_regression:  # a mean of R² would favor the periods that vary least
            params["scoring"] = "neg_mean_squared_error"
    else:
        groups, params["cv"] = data.get_holdout_groups(), LeaveOneOut()
        max_k = len(y) - (1 if groups is None else int(np.bincount(groups).max()))
    duplicate_count = count_duplicates(data.duplicate_groups)
    if weights is None and duplicate_count > MAX_DUPLICATE_FRACTION * len(y):
        weights = EXACT_MATCH_KERNELS
    params["max_queries"] = int(np.clip(MAX_PAIRS / len(y), MIN_QUERIES, MAX_QUERIES))
    params["temperature"] = _estimate_temperature(points, params["metric"], params["n_jobs"])

    def fit_search(cls: type, k_grid: Any, kernels: Any, **extra_params: Any) -> Any:
        if n_neighbors is not None:
            k_grid = n_neighbors if is_list(n_neighbors) else [n_neighbors]
        k_grid = [min(k, max_k) if isinstance(k, Integral) else k for k in k_grid]
        kernels = kernels if weights is None else weights
        return cls(k_grid, weights=kernels, **params, **extra_params).fit(points, y, groups=groups)

    if not is_regression:
        return fit_search(KNeighborsClassifierCV, K_GRID, KERNELS)
    searches = [
        fit_search(
            KNeighborsRegressorCV, LINEAR_K_GRID, LINEAR_KERNELS, aggregate=name, ridge=LINEAR_RIDGE
        )
        if name == "linear"
        else fit_search(KNeighborsRegressorCV, K_GRID, KERNELS, aggregate=name)
        for name in (["mean", "linear"] if aggregate is None else np.atleast_1d(aggregate).tolist())
    ]
    return searches[0] if len(searches) == 1 else _merge_searches(searches)


def _merge_searches(searches: list[Any]) -> Any:
    """Return the search with the best score, with all searches' candidates in `cv_results_`."""
    best = max(searches, key=lambda search: search.best_score_)
    params: list[dict[str, Any]] = []
    scores = []
    for search in searches:
        results = search.cv_results_
        if search is best:
            index = len(params) + search.best_index_
        params += [{"aggregate": search.aggregate, **candidate} for candidate in results["params"]]
        folds = [results[f"split{fold}_test_score"] for fold in range(len(search._splits.tests))]
        scores.append(np.stack([np.c_[fold, results["sem_test_score"]] for fold in folds], axis=1))
    merged = make_cv_results(params, {"score": np.vstack(scores)})
    best._store_results(best.best_estimator_, best._splits, merged, index)
    return best


def _estimate_temperature(points: ndarray, metric: Any, n_jobs: int | None) -> float:
    """Return a temperature at which the 30th neighbor has exp(-3) of the nearest's weight."""
    sample = points[:20_000]  # the rows are in random order
    search = NearestNeighbors(n_neighbors=min(31, len(sample)), metric=metric, n_jobs=n_jobs)
    distances = search.fit(sample).kneighbors(sample[:64])[0][:, 1:]
    return float(np.ptp(distances, axis=1).mean()) / 3 or 1.0
