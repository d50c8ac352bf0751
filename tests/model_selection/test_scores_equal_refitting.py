"""The scores from one neighbor search equal those of a model refitted for each candidate."""

from inspect import signature
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics, neighbors
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneGroupOut, LeaveOneOut

import vicino
from vicino.model_selection import scoring as scoring_module
from vicino.prediction.weights import KERNELS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")  # a fold lacks a class
# Shrinking is off, because a smaller seed is not a simpler example.
DETERMINISTIC_SETTINGS = settings(deadline=None, derandomize=True, phases=[Phase.generate])
SKLEARN_HAS_MULTICLASS_BRIER = "labels" in signature(metrics.brier_score_loss).parameters  # 1.7


def compute_brier_score(y, probabilities, labels, sample_weight):
    errors = (((y[:, None] == labels) - probabilities) ** 2).sum(axis=1) + ~np.isin(y, labels)
    return np.average(errors, weights=sample_weight) / (2 if len(labels) <= 2 else 1)


def compute_log_loss(y, probabilities, labels, sample_weight):
    true_probabilities = ((y[:, None] == labels) * probabilities).sum(axis=1)
    return np.average(-np.log(true_probabilities.clip(2.0**-52)), weights=sample_weight)


# The last two metrics of each table have no fast path, and are scored on cached neighbors.
CLASSIFICATION_METRICS = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "neg_brier_score": compute_brier_score,
    "neg_log_loss": compute_log_loss,
    "f1_macro": lambda *pair, **params: metrics.f1_score(*pair, average="macro", **params),
    "matthews_corrcoef": metrics.matthews_corrcoef,
}
REGRESSION_METRICS = {
    "r2": metrics.r2_score,
    "neg_mean_squared_error": metrics.mean_squared_error,
    "neg_root_mean_squared_error": metrics.root_mean_squared_error,
    "neg_mean_absolute_error": metrics.mean_absolute_error,
    "explained_variance": metrics.explained_variance_score,
    "neg_median_absolute_error": metrics.median_absolute_error,
}


def fit_with_and_without_jit(model, *data, **fit_params):
    """Fit with the compiled all-k kernel and with one vote per k, and assert equal scores."""
    results = []
    for uses_jit in (False, True):
        jit_policy = SimpleNamespace(should_use_jit=lambda work, uses_jit=uses_jit: uses_jit)
        with mock.patch.object(scoring_module, "jit_policy", jit_policy):
            results.append(model.fit(*data, **fit_params).cv_results_)
    for key in {"mean_test_score", "std_test_score", "mean_test_accuracy"} & set(results[0]):
        assert_allclose(results[0][key], results[1][key], rtol=1e-9, atol=1e-9)
    return model


def score_by_refitting(model, X, y, weights, splits, scoring):
    """Refit on each split, and return the score of the concatenated predictions."""
    needs_probabilities = scoring in ("neg_brier_score", "neg_log_loss")
    labels, predictions = np.unique(y[np.concatenate([train for train, _ in splits])]), []
    for train, test in splits:
        model.fit(X[train], y[train], None if weights is None else weights[train])
        if needs_probabilities:
            predictions.append(model.predict_proba(X[test]) @ (model.classes_[:, None] == labels))
        else:
            predictions.append(model.predict(X[test]))
    test_indices = np.concatenate([test for _, test in splits])
    score = (CLASSIFICATION_METRICS | REGRESSION_METRICS)[scoring](
        y[test_indices],
        np.concatenate(predictions),
        sample_weight=None if weights is None else weights[test_indices],
        **({"labels": labels} if needs_probabilities else {}),
    )
    return -score if scoring.startswith("neg_") else score


def assert_scores_match_refitting(X, y, weights, groups, scheme, scoring, k_values, /, **options):
    name = "KNeighborsClassifier" if scoring in CLASSIFICATION_METRICS else "KNeighborsRegressor"
    splitter = {"rows": LeaveOneOut(), "groups": LeaveOneGroupOut(), "folds": KFold(3)}[scheme]
    groups = groups if scheme == "groups" else None
    splits = list(splitter.split(X, y, groups))
    if isinstance(class_weight := options.get("class_weight"), dict):
        # There is no reference score if `class_weight` names a class that a training set lacks.
        assume(all(set(class_weight) <= set(y[train]) for train, _ in splits))
    if weights is not None:  # nor if rows of weight 0 leave fewer than k
        assume(all(np.count_nonzero(weights[train]) >= min(k_values) for train, _ in splits))
    cv = splitter if scheme == "folds" else None
    cv_model = getattr(vicino, name + "CV")(k_values, cv=cv, scoring=scoring, **options)
    results = fit_with_and_without_jit(cv_model, X, y, weights, groups).cv_results_
    for index, params in enumerate(results["params"]):
        model = getattr(vicino, name)(**options | params)
        for fold, fold_splits in enumerate([[split] for split in splits] if cv else [splits]):
            expected = score_by_refitting(model, X, y, weights, fold_splits, scoring)
            actual = results[f"split{fold}_test_score"][index]
            assert actual == pytest.approx(expected, rel=1e-9, abs=1e-9), (params, fold)


def make_random_case(seed, scoring, row_count, has_many_duplicates=False):
    """Return data with duplicates and ties. Multiples of 0.1 tie only up to rounding error."""
    rng = np.random.default_rng(seed)

    def choose_one(*choices):
        return choices[rng.integers(len(choices))]

    level_count = 3 if has_many_duplicates else choose_one(2, 4, 1000)
    X = rng.integers(level_count, size=(row_count, 2)) / choose_one(1, 10)
    weights = choose_one(
        None, rng.uniform(0.1, 3, row_count), rng.choice([0.0, 1, 1, 2], row_count)
    )
    if weights is not None:
        weights[::4] = 1
    options = {
        "weights": [choose_one("uniform", "distance"), choose_one(*KERNELS, lambda d: 1 / (1 + d))],
        "ties": choose_one("share", "share", "first"),
        "p": choose_one(1, 2),
    }
    if scoring in CLASSIFICATION_METRICS:
        y = rng.permutation(row_count) % choose_one(2, 3, 5)
        options["vote_ties"] = choose_one("first", "nearest")
        options["class_weight"] = choose_one(None, None, "balanced", {0: 2.5, 1: 1})
    else:
        y = rng.normal(size=choose_one((row_count,), (row_count,), (row_count, 2)))
        options["aggregate"] = choose_one("mean", "mean", "median", "linear")
    if choose_one(False, False, True) and options.get("aggregate") != "linear":
        X = sparse.csr_array(X)
    return (X, y, weights, rng.permutation(row_count) % 4), options


@pytest.mark.parametrize("scheme", ["rows", "groups", "folds"])
@pytest.mark.parametrize("scoring", CLASSIFICATION_METRICS | REGRESSION_METRICS)
@settings(DETERMINISTIC_SETTINGS, max_examples=3)
@given(seed=st.integers(0, 2**32), k_values=st.sets(st.integers(1, 9), min_size=2, max_size=2))
def test_small_data_with_ties(scheme, scoring, seed, k_values):
    data, options = make_random_case([seed, *scoring.encode(), *scheme.encode()], scoring, 15)
    assert_scores_match_refitting(*data, scheme, scoring, list(k_values), **options)


@pytest.mark.parametrize("scheme", ["groups", "folds"])
@pytest.mark.parametrize("scoring", ["neg_brier_score", "f1_macro", "r2", "explained_variance"])
@settings(DETERMINISTIC_SETTINGS, max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_deduplicated_data(scheme, scoring, seed):
    data, options = make_random_case(
        [seed, *scoring.encode(), *scheme.encode()], scoring, 1600, True
    )
    assert_scores_match_refitting(*data, scheme, scoring, [3, 160], **options)


@pytest.mark.parametrize("scoring", ["accuracy", "neg_brier_score", "neg_mean_absolute_error"])
@settings(DETERMINISTIC_SETTINGS, max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_max_queries_leave_one_out_on_deduplicated_data(scoring, seed):
    (X, y, weights, _), options = make_random_case([seed, *scoring.encode()], scoring, 1100, True)
    name = "KNeighborsClassifier" if scoring in CLASSIFICATION_METRICS else "KNeighborsRegressor"
    cv_model = getattr(vicino, name + "CV")([2, 150], scoring=scoring, max_queries=8, **options)
    results = fit_with_and_without_jit(cv_model, X, y, weights).cv_results_
    assert cv_model.best_estimator_._index.duplicates is not None
    splits = [(np.delete(np.arange(1100), row), [row]) for row in cv_model._splits.tests[0]]
    for params, actual in zip(results["params"], results["mean_test_score"], strict=True):
        model = getattr(vicino, name)(**options | params)
        assert actual == pytest.approx(score_by_refitting(model, X, y, weights, splits, scoring))


def score_neg_brier(model, X, y):
    return -compute_brier_score(y, model.predict_proba(X), model.classes_, None)


def score_first_class_probability(model, X, y):
    return model.predict_proba(X)[:, 0].mean()


@pytest.mark.parametrize(
    ("name", "output_count", "scoring"),
    [
        *(
            ("KNeighborsClassifier", 1, scoring)
            for scoring in [*CLASSIFICATION_METRICS, "roc_auc_ovr", score_first_class_probability]
        ),
        *(("KNeighborsRegressor", 1, scoring) for scoring in REGRESSION_METRICS),
        ("KNeighborsClassifier", 2, "accuracy"),
        ("KNeighborsRegressor", 2, "r2"),
    ],
)
def test_matches_grid_search_without_ties(name, output_count, scoring):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = (X[:, :output_count] + rng.normal(size=(60, output_count))).squeeze()
    if name == "KNeighborsClassifier":
        y = np.digitize(y, [-0.5, 0.5] if output_count == 1 else [0])
    grid = {"n_neighbors": [1, 4, 9], "weights": ["uniform", "distance"]}
    model = fit_with_and_without_jit(
        getattr(vicino, name + "CV")(**grid, cv=2, scoring=scoring), X, y
    )
    if scoring == "neg_brier_score" and not SKLEARN_HAS_MULTICLASS_BRIER:
        scoring = score_neg_brier
    expected = GridSearchCV(getattr(neighbors, name)(), grid, cv=2, scoring=scoring).fit(X, y)
    assert model.cv_results_["params"] == expected.cv_results_["params"]
    for key in ("mean_test_score", "std_test_score", "split1_test_score"):
        assert_allclose(model.cv_results_[key], expected.cv_results_[key], atol=1e-9)
    assert model.best_score_ == pytest.approx(expected.best_score_)
    assert model.best_params_ == expected.best_params_
    assert_allclose(model.predict(X + 0.1), expected.predict(X + 0.1))


@pytest.mark.parametrize("scheme", ["rows", "groups", "folds"])
@pytest.mark.parametrize("scoring", ["neg_brier_score", "f1_macro"])
def test_precomputed_matches_euclidean(scheme, scoring):
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(40, 2)), rng.integers(3, size=40)
    groups = np.arange(40) % 5 if scheme == "groups" else None
    params = {"n_neighbors": [1, 2, 7], "cv": 3 if scheme == "folds" else None, "scoring": scoring}
    expected = vicino.KNeighborsClassifierCV(**params).fit(X, y, groups=groups)
    model = vicino.KNeighborsClassifierCV(metric="precomputed", **params)
    fit_with_and_without_jit(model, cdist(X, X), y, groups=groups)
    assert_allclose(model.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    assert model.predict_set(cdist(X[:9] + 0.3, X)) == expected.predict_set(X[:9] + 0.3)


def test_multioutput_brier_score_is_averaged():
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(40, 2)), rng.integers([2, 4], size=(40, 2))
    multioutput_scores, *single_output_scores = (
        fit_with_and_without_jit(vicino.KNeighborsClassifierCV([1, 3, 8]), X, target).cv_results_[
            "mean_test_score"
        ]
        for target in (y, *y.T)
    )
    assert_allclose(multioutput_scores, np.mean(single_output_scores, axis=0))


def test_metric_and_aggregate_grid():
    rng = np.random.default_rng(0)
    X, y = rng.integers(1, 4, size=(1200, 2)), rng.exponential(size=1200)
    grid = {"metric": ["minkowski", "cosine"], "p": [1, 2], "aggregate": ["mean", "median"]}
    cv_model = fit_with_and_without_jit(
        vicino.KNeighborsRegressorCV([3, 200], weights="uniform", **grid), X, y
    )
    results = cv_model.cv_results_
    assert len(results["params"]) == 3 * 2 * 2  # cosine has no p
    for params, actual in zip(results["params"], results["mean_test_score"], strict=True):
        loo_predictions = vicino.KNeighborsRegressor(**params).fit(X, y).predict(None)
        assert actual == pytest.approx(metrics.r2_score(y, loo_predictions))
    best_model = vicino.KNeighborsRegressor(**cv_model.best_params_).fit(X, y)
    assert_array_equal(cv_model.kneighbors(X[:5])[1], best_model.kneighbors(X[:5])[1])
    assert_allclose(cv_model.predict(X), best_model.predict(X))


@pytest.mark.parametrize("weights", [None, np.r_[1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1, 1]])
def test_class_weight_for_class_absent_from_training_fold(weights):
    X = np.arange(12.0)[:, None] ** 1.5
    y = np.array([0, 0, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2])
    y[4:6] = y[4:6] if weights is None else 0
    splits = [(np.arange(4, 12), np.arange(4))]
    model = vicino.KNeighborsClassifierCV([3], cv=splits, class_weight={0: 2.5}, scoring="accuracy")
    # Each test row's nearest voters are of classes 1, 2 and 1.
    assert model.fit(X, y, weights).best_score_ == 0.25
