import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.model_selection import GroupKFold, LeaveOneOut, ShuffleSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

from vicino import KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsRegressorCV

X, y = load_iris(return_X_y=True)
STRING_LABELS = np.array(list("xyz"))[y]
CV_ESTIMATORS = [KNeighborsClassifierCV, KNeighborsRegressorCV]


EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": "weights do not repeat samples",
    "check_sample_weight_equivalence_on_sparse_data": "weights do not repeat samples",
    "check_class_weight_classifiers": "only a neighbor's class can be predicted",
}


@parametrize_with_checks(
    [estimator_class([1, 3, 5]) for estimator_class in CV_ESTIMATORS],
    expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS,
)
@pytest.mark.filterwarnings("ignore:Skipping n_neighbors")
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_default_k_grid_includes_sqrt_n_samples():
    X = np.random.default_rng(0).normal(size=(2500, 1))
    k_values = KNeighborsClassifierCV().fit(X, X[:, 0] > 0).cv_results_["param_n_neighbors"]
    assert {*range(1, 21), 51} <= set(k_values)


def test_default_k_grid_extends_while_largest_k_is_best():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(400, 2)), rng.normal(size=400)
    model = KNeighborsRegressorCV(p=[1, 2], scoring=lambda model, *_: -abs(model.n_neighbors - 200))
    k_values = model.fit(X, noise).cv_results_["param_n_neighbors"]
    assert 164 < model.n_neighbors_ < 240 < k_values.max()


def test_extended_k_grid_matches_explicit_grid():
    rng = np.random.default_rng(1)
    X, noise = rng.normal(size=(400, 1)), rng.normal(size=400)
    extended = KNeighborsRegressorCV(weights="distance").fit(X, noise).cv_results_
    assert extended["param_n_neighbors"].max() > 41
    explicit = KNeighborsRegressorCV(extended["param_n_neighbors"].data, weights="distance")
    explicit.fit(X, noise)
    assert_allclose(extended["mean_test_score"], explicit.cv_results_["mean_test_score"])


def test_max_queries_random_state_and_standard_error():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    labels = X[:, 0] + rng.normal(size=2000) > 0
    full, sampled, same_seed, other_seed = (
        KNeighborsClassifierCV([9], weights="uniform", scoring="accuracy", **params).fit(X, labels)
        for params in [{}, *({"max_queries": 300, "random_state": seed} for seed in (0, 0, 1))]
    )
    assert (full.n_queries_, sampled.n_queries_, sampled.n_samples_fit_) == (2000, 300, 2000)
    score = sampled.best_score_
    assert score == same_seed.best_score_ != other_seed.best_score_
    assert sampled.best_score_error_ == pytest.approx((score * (1 - score) / 299) ** 0.5)
    assert abs(score - full.best_score_) < 3 * sampled.best_score_error_


@pytest.mark.parametrize("cv", [None, 5, GroupKFold(5), LeaveOneOut()])
def test_groups_prevent_leakage(cv):
    rng = np.random.default_rng(0)
    group_codes = np.arange(60).repeat(8)
    X = rng.normal(size=(60, 3))[group_codes] + rng.normal(0, 0.01, (480, 3))
    y = rng.normal(size=60)[group_codes]
    assert KNeighborsRegressorCV().fit(X, y).best_score_ > 0.95
    groups = np.char.add("group ", group_codes.astype(str))
    assert KNeighborsRegressorCV(cv=cv).fit(X, y, groups=groups).best_score_ < 0.1


def test_kneighbors_in_scorer_excludes_own_group():
    def score_label_agreement(model, queries, labels):
        return (y[model.kneighbors(queries)[1]] == labels[:, None]).mean()

    model = KNeighborsClassifierCV([3], scoring=score_label_agreement)
    assert model.fit(X, y, groups=y).best_score_ == 0


def test_r2_constant_target_on_nonzero_weights():
    model = KNeighborsRegressorCV([3]).fit(X[:51], y[:51], sample_weight=y[:51] == 0)
    assert model.best_score_ == 1


@pytest.mark.parametrize("estimator_class", CV_ESTIMATORS)
def test_cv_generator(estimator_class):
    splitter = ShuffleSplit(3, random_state=0)
    expected = estimator_class(cv=splitter).fit(X, y).best_score_
    assert estimator_class(cv=splitter.split(X)).fit(X, y).best_score_ == expected


def test_pickle_round_trip():
    classifier, regressor = (
        estimator_class(scoring=scoring).fit(X, y)
        for estimator_class, scoring in zip(CV_ESTIMATORS, ["f1_macro", "r2"], strict=True)
    )
    for _ in ("before calibration", "after"):
        loaded_classifier, loaded_regressor = pickle.loads(pickle.dumps((classifier, regressor)))
        assert_array_equal(loaded_classifier.predict_proba(X), classifier.predict_proba(X))
        assert loaded_classifier.predict_set(X, 0.99) == classifier.predict_set(X, 0.99)
        assert_array_equal(loaded_regressor.predict_interval(X), regressor.predict_interval(X))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cv", [None, 3])
def test_dataframe_with_string_labels(cv):
    frame, labels = pd.DataFrame(X, columns=list("abcd")), pd.Series(STRING_LABELS)
    model = KNeighborsClassifierCV(cv=cv, scoring="f1_macro").fit(frame, labels)
    assert model.feature_names_in_.tolist() == list("abcd")
    assert model.predict_set(frame[:1]) == [["x"]]
    assert model.explain(frame[:1])["share"].sum() == pytest.approx(1)


def test_k_above_n_samples_is_skipped():
    with pytest.warns(UserWarning, match="above 149.*150"):
        model = KNeighborsClassifierCV([5, 149, 150, 999]).fit(X, y)
    assert set(model.cv_results_["param_n_neighbors"]) == {5, 149}


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("scoring", [None, "balanced_accuracy", "neg_log_loss", "f1_macro"])
def test_single_sample_class(cv, scoring):
    labels = np.append(y[:-1], 7)
    model = KNeighborsClassifierCV([1, 5], cv=cv, scoring=scoring).fit(X, labels)
    assert np.isfinite(model.cv_results_["mean_test_score"]).all()
    expected = KNeighborsClassifier(**model.best_params_).fit(X, labels)
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    assert model.predict_set(X[:1]) == [[0]]


@pytest.mark.parametrize(
    ("model", "fit_params", "message"),
    [
        (KNeighborsClassifierCV([150, 200]), {}, "at least 150.*only 149 rows"),
        (KNeighborsClassifierCV([]), {}, "n_neighbors is an empty list"),
        (KNeighborsClassifierCV([0, 1]), {}, "'n_neighbors'.*Got 0"),
        (KNeighborsClassifierCV([None, 1]), {}, "n_neighbors.*None"),
        (KNeighborsClassifierCV(weights=["uniform", "near"]), {}, "'weights'.*Got 'near'"),
        (KNeighborsClassifierCV(cv=[]), {}, "no splits"),
        (KNeighborsClassifierCV(cv=[([0, 1, 2], [])]), {}, "no training rows or no test rows"),
        (
            KNeighborsClassifierCV(cv=[([0, 1], [2])]),
            {"sample_weight": np.arange(150) != 2},
            "sample_weight is 0",
        ),
        (KNeighborsClassifierCV(), {"groups": np.zeros(150)}, "single group"),
        (KNeighborsClassifierCV(), {"groups": [1, 2]}, r"shape \(2,\).*150 rows"),
        (KNeighborsClassifierCV(), {"groups": [None, "a"] * 75}, "none missing"),
        (KNeighborsClassifierCV(), {"groups": [np.nan, 1, 2] * 50}, "none missing"),
        (KNeighborsClassifierCV(scoring="roc_auc"), {}, "'roc_auc' cannot score these classes"),
        (
            KNeighborsClassifierCV(scoring="r2"),
            {"y": STRING_LABELS},
            "'r2' cannot score these classes",
        ),
        (KNeighborsClassifierCV(scoring="acuracy"), {}, "'acuracy' is not a valid scoring"),
        (KNeighborsClassifierCV(scoring=["accuracy"]), {}, "one name or one function"),
        (KNeighborsClassifierCV(scoring=lambda *_: np.nan), {}, "NaN for every candidate"),
        (KNeighborsRegressorCV(scoring="accuracy"), {}, "'accuracy' is for classes"),
        (KNeighborsRegressorCV(scoring="f1_macro"), {}, "'f1_macro' cannot score these numbers"),
    ],
)
def test_invalid_input_messages(model, fit_params, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, **{"y": y} | fit_params)
