import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import NotFittedError

from vicino import KNeighborsClassifierCV, KNeighborsRegressorCV


def make_regression_data(row_count, seed):
    """Return data whose noise increases with the first feature."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(row_count, 2))
    return X, X[:, 1] + rng.normal(0, 0.05 + X[:, 0] / 2)


def make_classification_data(row_count, seed):
    X, y = make_regression_data(row_count, seed)
    return X, np.array(list("dcba"))[np.digitize(y, [0.25, 0.5, 0.75])]


@pytest.mark.parametrize("params", [{}, {"cv": 5}, {"max_queries": 1000}, {"n_neighbors": 3}])
def test_predict_set_coverage_and_order(params):
    model = KNeighborsClassifierCV(**params).fit(*make_classification_data(1500, 0))
    X, y = make_classification_data(2000, 1)
    small_sets, large_sets = (model.predict_set(X, coverage) for coverage in (0.75, 0.9))
    for sets, coverage in ((small_sets, 0.75), (large_sets, 0.9)):
        is_covered = [label in labels for label, labels in zip(y, sets, strict=True)]
        assert np.mean(is_covered) == pytest.approx(coverage, abs=0.035)
    assert [labels[0] for labels in small_sets] == model.predict(X).tolist()
    assert all(
        small == large[: len(small)] for small, large in zip(small_sets, large_sets, strict=True)
    )


@pytest.mark.parametrize(
    "params",
    [{}, {"cv": 5}, {"n_neighbors": 1}, {"n_neighbors": 30, "aggregate": ["median", "linear"]}],
)
def test_predict_interval_coverage_and_adaptive_width(params):
    model = KNeighborsRegressorCV(**params).fit(*make_regression_data(1500, 0))
    X, y = make_regression_data(2000, 1)
    low, high = model.predict_interval(X).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.03)
    assert_allclose((low + high) / 2, model.predict(X), atol=1e-12)
    assert (high - low)[X[:, 0] > 0.8].mean() > 2 * (high - low)[X[:, 0] < 0.2].mean()


def test_predict_interval_coverage_with_groups():
    (X, y), groups = make_regression_data(300, 0), np.arange(300).repeat(5)
    model = KNeighborsRegressorCV().fit(X[groups], y[groups], groups=groups)
    X, y = make_regression_data(2000, 1)
    low, high = model.predict_interval(X).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.05)


def test_predict_interval_coverage_with_deduplication():
    (X, y), (X_test, y_test) = make_regression_data(1500, 0), make_regression_data(2000, 1)
    model = KNeighborsRegressorCV([5, 20]).fit(np.round(2 * X), y)
    low, high = model.predict_interval(np.round(2 * X_test)).T
    assert np.mean((low <= y_test) & (y_test <= high)) == pytest.approx(0.9, abs=0.03)
    assert_allclose((low + high) / 2, model.predict(np.round(2 * X_test)))


def test_predict_interval_multioutput_sparse():
    X, y = make_regression_data(100, 0)
    intervals = KNeighborsRegressorCV([7], weights="uniform").fit(X, y).predict_interval(X)
    model = KNeighborsRegressorCV([7], weights="uniform").fit(sparse.csr_array(X), np.c_[y, 10 * y])
    assert_allclose(model.predict_interval(X), np.stack([intervals, 10 * intervals], axis=1))


def test_too_few_samples_give_trivial_sets_and_intervals():
    X, y = np.arange(8.0)[:, None], np.arange(8) // 4
    assert KNeighborsClassifierCV().fit(X, y).predict_set([[0]]) == [[0, 1]]
    assert KNeighborsRegressorCV().fit(X, y).predict_interval([[0]]).tolist() == [[-np.inf, np.inf]]


def test_predict_interval_constant_target():
    X, _ = make_regression_data(50, 0)
    assert_allclose(KNeighborsRegressorCV().fit(X, np.full(50, 3.0)).predict_interval(X), 3)


def test_refit_resets_calibration():
    X, y = make_regression_data(100, 0)
    model = KNeighborsRegressorCV([7])
    intervals = model.fit(X, y).predict_interval(X)
    assert_allclose(model.fit(X, 5 * y).predict_interval(X), 5 * intervals)


def test_predict_set_ignores_nan_distances():
    X, y = make_classification_data(40, 0)
    X[:20, 0] = X[20:, 1] = np.nan
    model = KNeighborsClassifierCV([3], metric="nan_euclidean").fit(X, y)
    assert [labels[0] for labels in model.predict_set(X)] == model.predict(X).tolist()


@pytest.mark.parametrize("coverage", [0, 1, 90, "0.9", np.nan])
def test_invalid_coverage(coverage):
    X, y = make_classification_data(30, 0)
    with pytest.raises(ValueError, match="between 0 and 1"):
        KNeighborsClassifierCV().fit(X, y).predict_set(X, coverage)


def test_predict_set_requires_fitted_single_output_model():
    X, y = make_classification_data(30, 0)
    with pytest.raises(NotFittedError):
        KNeighborsClassifierCV().predict_set(X)
    with pytest.raises(ValueError, match="one output"):
        KNeighborsClassifierCV().fit(X, np.c_[y, y]).predict_set(X)
