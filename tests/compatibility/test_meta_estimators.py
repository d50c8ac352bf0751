"""Every meta-estimator of scikit-learn gives the same results with vicino's estimators."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import neighbors
from sklearn.base import is_regressor
from sklearn.datasets import make_classification
from sklearn.experimental import enable_halving_search_cv, enable_iterative_imputer  # noqa: F401
from sklearn.utils import all_estimators

import vicino

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, y = make_classification(90, 4, random_state=0)
WRAPPED_PARAMETERS = {"estimator", "estimators", "regressor"}
META_ESTIMATORS = {
    name: meta_class
    for name, meta_class in all_estimators()
    if WRAPPED_PARAMETERS & inspect.signature(meta_class).parameters.keys()
}
GRID = {"n_neighbors": [1, 3]}
OPTIONS = {
    "random_state": 0,
    "param_grid": GRID,
    "param_distributions": GRID,
    "n_iter": 2,
    "n_candidates": 2,
    "min_samples": 30,
    "max_trials": 5,
    "n_estimators": 3,
    "bootstrap": False,  # a repeated row counts as several neighbors, and a weight does not
    "max_samples": 0.5,
    "importance_getter": lambda model: np.arange(model.n_features_in_),
}


def run_meta_estimator(name, library):
    meta_class = META_ESTIMATORS[name]
    parameters = inspect.signature(meta_class).parameters
    is_regression = "Regressor" in name or "Imputer" in name
    model = (library.KNeighborsRegressor if is_regression else library.KNeighborsClassifier)()
    wrapped = {"estimator": model, "regressor": model, "estimators": [("knn", model)]}
    meta = meta_class(**{k: v for k, v in (OPTIONS | wrapped).items() if k in parameters})
    features, targets = X.copy(), X[:, 0] ** 2 if is_regressor(model) else y.copy()
    if name.startswith("MultiOutput") or name.endswith("Chain"):
        targets = np.column_stack([targets, X[:, 1] > 0])
    elif name == "SelfTrainingClassifier":
        targets[::3] = -1
    elif name == "IterativeImputer":
        features[::7, 0] = np.nan
    elif name == "FrozenEstimator":
        model.fit(features, targets)
    meta.fit(features, targets)
    methods = [m for m in ("predict", "predict_proba", "transform") if hasattr(meta, m)]
    return np.concatenate([np.ravel(getattr(meta, method)(features)) for method in methods])


@pytest.mark.parametrize("name", sorted(META_ESTIMATORS.keys() - {"AdaBoostClassifier"}))
def test_matches_sklearn(name):
    assert_allclose(run_meta_estimator(name, vicino), run_meta_estimator(name, neighbors))


def test_adaboost_uses_sample_weight():
    """scikit-learn's own classifier takes no sample_weight, and cannot be boosted."""
    predictions = run_meta_estimator("AdaBoostClassifier", vicino)[: len(y)]
    assert np.mean(predictions == y) > 0.8
