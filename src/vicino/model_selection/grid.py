"""The candidate parameters, and the table of their scores."""

from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.model_selection import ParameterGrid

from vicino.estimators.parameters import check_parameter, compute_sqrt_k
from vicino.utils.warning import warn_caller

MIN_DEFAULT_MAX_K = 41
MAX_DEFAULT_K = 2048  # unless twice the square root of the row count is larger
SCORE_TOLERANCE = 1e-12


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range | ndarray)


def get_candidates(estimator: Any, name: str) -> list[Any]:
    """Return the validated candidates of the parameter `name`, which may be one value."""
    raw = getattr(estimator, name)
    values = [
        v.item() if isinstance(v, np.generic) else v for v in (raw if is_list(raw) else [raw])
    ]
    if not values:
        raise ValueError(f"{name} is an empty list: give at least one candidate.")
    for value in values:
        check_parameter(estimator, name, value)
    return values


def make_parameter_grid(estimator: Any, *names: str) -> list[dict[str, Any]]:
    """Return each combination of the named parameters' candidates. Only "minkowski" has a p."""
    grid: list[dict[str, Any]] = []
    for params in ParameterGrid({name: get_candidates(estimator, name) for name in names}):
        if "p" in params and params["metric"] != "minkowski":
            del params["p"]
        if params not in grid:
            grid.append(params)
    return grid


def _make_default_ks(row_count: int, max_k: int) -> ndarray:
    """Return every k up to 20, odd ones 17% apart up to `max_k`, and the square-root rule's."""
    geometric_ks = 2 * (10 * 1.17 ** np.arange(1, 60)).astype(int) + 1
    ks = np.unique([*range(1, 21), *geometric_ks, compute_sqrt_k(row_count), max_k])
    return ks[ks <= max_k]


def make_k_grid(estimator: Any, row_count: int, max_k: int) -> ndarray:
    """Return the sorted candidates for k, up to the `max_k` rows that a test row can find."""
    sqrt_k = compute_sqrt_k(row_count)
    if estimator.n_neighbors is None:
        return _make_default_ks(row_count, min(max_k, max(MIN_DEFAULT_MAX_K, sqrt_k)))
    candidates = get_candidates(estimator, "n_neighbors")
    if None in candidates:
        raise ValueError("n_neighbors is None or a list of candidates, but None is in the list.")
    ks = np.unique([sqrt_k if k == "sqrt" else k for k in candidates])
    if ks[-1] > max_k:
        problem = f"a left-out row has only {max_k} rows to find, with n_samples = {row_count}"
        if ks[0] > max_k:
            raise ValueError(f"Every candidate in n_neighbors is at least {ks[0]}, but {problem}.")
        warn_caller(f"Skipping n_neighbors above {max_k}: {problem}.")
    return ks[ks <= max_k]


def extend_k_grid(ks: ndarray, row_count: int, max_k: int) -> ndarray:
    """Return the default candidates that follow `ks`, if any."""
    limit = min(max_k, 4 * ks[-1], max(MAX_DEFAULT_K, 2 * compute_sqrt_k(row_count)))
    extended = _make_default_ks(row_count, limit)
    return extended[extended > ks[-1]]


def rank_scores(scores: ndarray) -> ndarray:
    """Return 1 for the best. Scores that differ only by rounding share a rank, and NaN is last."""
    scores = np.nan_to_num(scores, nan=-np.inf, neginf=-np.inf)
    margins = np.nan_to_num(abs(scores) * SCORE_TOLERANCE, posinf=0)
    ranks = len(scores) + 1 - np.sort(scores).searchsorted(scores + margins, "right")
    return ranks.astype(np.int32)


def make_cv_results(params: list[dict[str, Any]], scores: dict[str, ndarray]) -> dict[str, Any]:
    """Return `cv_results_`. Each of `scores` is [candidate, fold, (score, standard error)]."""
    results: dict[str, Any] = {"params": params}
    for name in sorted({name for candidate in params for name in candidate}):
        values = np.fromiter((candidate.get(name) for candidate in params), object, len(params))
        values = values.astype(int) if name == "n_neighbors" else values
        results[f"param_{name}"] = np.ma.array(values, mask=[name not in c for c in params])
    for name, array in scores.items():
        by_fold, errors = array.T
        results |= {f"split{fold}_test_{name}": row for fold, row in enumerate(by_fold)}
        results[f"mean_test_{name}"] = by_fold.mean(axis=0)
        results[f"std_test_{name}"] = by_fold.std(axis=0)
        # From the variation between the folds, or between the rows of the only one.
        results[f"sem_test_{name}"] = (
            errors[0] if len(by_fold) == 1 else by_fold.std(axis=0) / (len(by_fold) - 1) ** 0.5
        )
        results[f"rank_test_{name}"] = rank_scores(by_fold.mean(axis=0))
    return results
