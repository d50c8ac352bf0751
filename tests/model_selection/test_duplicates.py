"""Duplicated rows are held out together. Rows that are equal by chance are not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.model_selection import KFold, LeaveOneOut

import vicino
from vicino import KNeighborsClassifierCV, KNeighborsRegressor, KNeighborsRegressorCV
from vicino.model_selection.duplicates import count_duplicates, find_duplicate_groups, merge_groups

RNG = np.random.default_rng(0)
X, X_TEST = RNG.normal(size=(300, 4)), RNG.normal(size=(2000, 4))
Y, Y_TEST = X[:, 0] + RNG.normal(size=300), X_TEST[:, 0] + RNG.normal(size=2000)
DUPLICATED_INDICES = {
    "twice": np.r_[:300, :300],
    "quarter": np.r_[:300, :75],
    "three_rows": np.r_[:300, :3],
    "bootstrap": RNG.integers(300, size=600),
    "oversampled": np.r_[:300, np.arange(10).repeat(30)],
}


@pytest.mark.parametrize("indices", DUPLICATED_INDICES.values(), ids=DUPLICATED_INDICES)
@pytest.mark.parametrize("targets", [Y, Y > 0], ids=["regression", "classification"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_groups_match_duplicate_rows(indices, targets, container):
    groups = find_duplicate_groups(container(X[indices]), targets[indices])
    assert ((groups[:, None] == groups) == (indices[:, None] == indices)).all()


def test_duplicates_with_perturbed_targets_are_grouped():
    assert count_duplicates(find_duplicate_groups(np.r_[X, X], np.r_[Y, Y + 0.01])) == 300


def test_discrete_table_appended_to_itself_is_grouped():
    grid = np.indices((4, 4, 4, 4)).reshape(4, -1).T.astype(float)
    indices = np.r_[:256, :100]
    assert count_duplicates(find_duplicate_groups(grid[indices], grid[indices, 0] > 1)) == 100


def generate_chance_duplicates(name, row_count):
    rng = np.random.default_rng(0)
    codes = rng.integers(4, size=(row_count, 4))
    sites = rng.normal(size=(20, 3))[rng.integers(20, size=(2, row_count))]
    return {
        "binary": codes % 2,
        "one_hot": np.eye(4)[codes].reshape(row_count, -1),
        "skewed": rng.random((row_count, 12)) < 0.1,
        "likert": (rng.normal(size=(row_count, 1)) + rng.normal(size=(row_count, 5)) / 2).round(),
        "site_attributes": np.hstack(sites),
        "zero_inflated": rng.normal(size=(row_count, 5)) * (codes[:, :1] > 0),
    }[name] + 0.0


@pytest.mark.parametrize("row_count", [300, 3000])
@pytest.mark.parametrize(
    "name", ["binary", "one_hot", "skewed", "likert", "site_attributes", "zero_inflated"]
)
def test_chance_duplicates_are_not_grouped(name, row_count):
    X = generate_chance_duplicates(name, row_count)
    is_flipped = np.random.default_rng(1).random(row_count) < 0.1
    groups = find_duplicate_groups(X, (X[:, 0] > 0) ^ is_flipped)
    assert count_duplicates(groups) <= 0.01 * row_count


def test_merge_groups_keeps_duplicates_together():
    merged = merge_groups(np.array([0, 0, 1, 1, 2, 2]), np.array([0, 1, 1, 2, 3, 4]))
    assert merged.tolist() == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize("indices", DUPLICATED_INDICES.values(), ids=DUPLICATED_INDICES)
def test_default_score_matches_refit_without_duplicates(indices):
    model = KNeighborsRegressorCV([4], weights="distance", scoring="neg_mean_squared_error")
    model.fit(X[indices], Y[indices])
    oracle = KNeighborsRegressor(4, weights="distance")
    predictions = {}
    for index in set(indices):
        train = indices[indices != index]
        predictions[index] = oracle.fit(X[train], Y[train]).predict(X[[index]])[0]
    errors = [predictions[index] - Y[index] for index in indices]
    assert model.best_score_ == pytest.approx(-np.mean(np.square(errors)))
    assert model.n_duplicates_ == len(indices) - len(predictions)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_score_and_interval_coverage_on_test_set(metric, tmp_path):
    indices = DUPLICATED_INDICES["twice"]
    train, test = (
        cdist(data, X[indices]) if metric == "precomputed" else data
        for data in (X[indices], X_TEST)
    )
    vicino.save(KNeighborsRegressorCV(metric=metric).fit(train, Y[indices]), tmp_path / "model")
    model = vicino.load(tmp_path / "model")
    assert model.n_duplicates_ == 300
    assert abs(model.best_score_ - model.score(test, Y_TEST)) < 3 * model.best_score_error_
    low, high = model.predict_interval(test).T
    assert 0.85 < np.mean((low <= Y_TEST) & (high >= Y_TEST)) < 0.94


@pytest.mark.parametrize("cv", [LeaveOneOut(), [(np.r_[:300], np.r_[300:600])]])
def test_explicit_cv_disables_duplicate_grouping(cv):
    model = KNeighborsRegressorCV([1], cv=cv).fit(np.r_[X, X], np.r_[Y, Y])
    assert (model.best_score_, model.n_duplicates_) == (pytest.approx(1), 0)


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("groups", [None, np.arange(375) // 5])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_zero_weight_rows_are_excluded(cv, groups, class_weight):
    indices, weights = DUPLICATED_INDICES["quarter"], np.random.default_rng(0).integers(3, size=375)
    has_weight, model = weights > 0, KNeighborsClassifierCV(cv=cv, class_weight=class_weight)
    model.fit(
        X[indices][has_weight],
        Y[indices][has_weight] > 1,
        weights[has_weight],
        None if groups is None else groups[has_weight],
    )
    expected, expected_sets = model.cv_results_, model.predict_set(X_TEST[:200])
    model.fit(X[indices], Y[indices] > 1, weights, groups)
    assert model.cv_results_["params"] == expected["params"]
    for key in ("mean_test_score", "sem_test_score"):
        assert_allclose(model.cv_results_[key], expected[key], rtol=1e-9)
    assert model.predict_set(X_TEST[:200]) == expected_sets


def test_zero_weight_fold_raises():
    with pytest.raises(ValueError, match="sample_weight is 0 for all"):
        KNeighborsRegressorCV(cv=KFold(3)).fit(X, Y, np.arange(300) >= 100)
