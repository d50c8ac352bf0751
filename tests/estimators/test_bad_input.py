"""Invalid input raises an error that names its cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

import vicino
from vicino import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

X, y = np.arange(24.0).reshape(8, 3), np.arange(8) % 2


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, pd.DataFrame, np.ndarray.tolist])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_non_finite_error_names_row_and_column(container, value, name):
    X_invalid = X.copy()
    X_invalid[5, 2] = value
    model = NearestNeighbors().fit(X)
    for method in model.fit, model.partial_fit, model.kneighbors, model.radius_neighbors:
        with pytest.raises(ValueError, match=f"{name} at row 5, column 2"):
            method(container(X_invalid))


def test_first_nan_is_reported_with_threads():
    X_invalid = np.zeros((400_000, 8))
    X_invalid[90_000:, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 90000, column 3"):
        NearestNeighbors(n_jobs=4).fit(X_invalid)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"a": pd.array([1, None], "Int64")}), "NaN at row 1, column 'a'"),
        (pl.DataFrame({"a": [1, None]}), "NaN at row 1, column 'a'"),
        (np.ma.masked_equal([[1], [2]], 2), "NaN at row 1, column 0"),
        ([[1], [None]], "NaN at row 1, column 0"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), "Column 'b'"),
        (np.array([[1], ["NaT"]], "M8[D]"), "NaN at row 1, column 0"),
        (np.empty((0, 3)), "0 sample"),
        (np.empty((3, 0)), "0 feature"),
        ([1, 2, 3], "Expected 2D array"),
    ],
)
def test_invalid_features(data, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors().fit(data)


def test_query_feature_mismatch():
    model = KNeighborsClassifier().fit(X, y)
    with pytest.raises(ValueError, match=r"X has 2 features.* expecting 3"):
        model.predict(X[:, :2])
    with pytest.raises(ValueError, match="0 sample"):
        model.predict(X[:0])
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    with pytest.raises(ValueError, match="same order"):
        model.fit(frame, y).predict(frame[["c", "b", "a"]])
    with pytest.raises(ValueError, match=r"unseen at fit time:\s+- d"):
        model.predict(frame.rename(columns={"c": "d"}))


@pytest.mark.parametrize(("k", "queries"), [(9, X), (8, None)])
def test_n_neighbors_above_n_samples(k, queries):
    model = KNeighborsClassifier(k).fit(X, y)
    for method in model.predict, model.predict_proba, model.kneighbors, model.explain:
        with pytest.raises(ValueError, match=f"n_neighbors = {k}, n_samples_fit = 8"):
            method(queries)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"metric": "euclidian"}, "Did you mean 'euclidean'"),
        ({"metric": "seuclidean"}, "'V'"),
        ({"metric_params": {"w": [1, 2]}}, "each of the 3 columns"),
        ({"n_neighbors": 0}, "'n_neighbors' parameter"),
        ({"n_neighbors": 2.5}, "'n_neighbors' parameter"),
        ({"p": 0}, "'p' parameter"),
        ({"weights": "gauss"}, "'weights' parameter"),
        ({"ties": "last"}, "'ties' parameter"),
        ({"temperature": 0}, "'temperature' parameter"),
        ({"n_jobs": 0}, "'n_jobs' parameter"),
        ({"class_weight": {7: 1}}, r"class_weight names \[7\]"),
        ({"class_weight": {0: -1}}, "class_weight must"),
    ],
)
def test_invalid_params_raise_in_fit(params, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(**params).fit(X, y)


@pytest.mark.parametrize("params", [{"ties": "last"}, {"vote_ties": "last"}, {"weights": "gauss"}])
def test_invalid_params_set_after_fit(params):
    with pytest.raises(ValueError, match="parameter of KNeighborsClassifier"):
        KNeighborsClassifier().fit(X, y).set_params(**params).predict(X)


@pytest.mark.parametrize(
    ("model_class", "target", "weights", "message"),
    [
        (KNeighborsClassifier, y[:7], None, "X has 8 rows, and y has 7"),
        (KNeighborsClassifier, y + 0.5, None, "continuous"),
        (KNeighborsClassifier, [*"abababa", None], None, "missing label at row 7"),
        (KNeighborsClassifier, [*"abababa", np.nan], None, "missing label at row 7"),
        (KNeighborsClassifier, pd.Series([*"abababa", None], dtype="string"), None, "row 7"),
        (KNeighborsRegressor, [*y[:7], np.nan], None, "NaN at row 7"),
        (KNeighborsRegressor, np.ma.masked_equal(range(8), 7), None, "row 7"),
        (KNeighborsRegressor, [*"abababab"], None, "numbers for regression"),
        (KNeighborsRegressor, y, -y, "row 1 is -1"),
        (KNeighborsRegressor, y, y[:3], r"shape \(3,\)"),
        (KNeighborsRegressor, y, 0 * y, "non-zero"),
    ],
)
def test_invalid_targets_and_sample_weight(model_class, target, weights, message):
    with pytest.raises(ValueError, match=message):
        model_class().fit(X, target, weights)


@pytest.mark.parametrize(
    ("function", "message"),
    [(np.zeros_like, "zero weights"), (lambda d: d + np.inf, "returned inf")],
)
def test_invalid_callable_weights(function, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsRegressor(weights=function).fit(X, y).predict(X)


@pytest.mark.parametrize(
    "fit_invalid_data",
    [
        lambda model: model.fit(X[:, :2], y[:3]),
        lambda model: model.partial_fit(X, y + 0.5),
        lambda model: model.partial_fit(X, [*"abababab"]),
        lambda model: model.partial_fit(X, y, classes=["a", "b"]),
    ],
)
def test_failed_fit_keeps_previous_state(fit_invalid_data):
    model = KNeighborsClassifier().fit(X, y)
    expected = model.predict_proba(X)
    with pytest.raises(ValueError, match="y has"):
        fit_invalid_data(model)
    assert_array_equal(model.predict_proba(X), expected)


def test_query_without_neighbors():
    with pytest.raises(ValueError, match=r"No neighbors found for test samples \[1\]"):
        vicino.RadiusNeighborsClassifier().fit(X, y).predict([X[0], -X[7]])
    model = KNeighborsRegressor(1, metric="nan_euclidean").fit([[1, np.nan]], [1])
    with pytest.raises(ValueError, match="Row 0 of X has no neighbor"):
        model.predict([[np.nan, 1]])


def test_result_exceeds_memory():
    X_large = np.linspace(0, 1, 10**6)[:, None]
    model = KNeighborsClassifier(10**6).fit(X_large, np.arange(10**6))
    with pytest.raises(MemoryError, match="neighbors for each"):
        model.kneighbors(X_large)
    with pytest.raises(MemoryError, match="Probabilities of 1000000 classes"):
        model.predict_proba(X_large)
    with pytest.raises(MemoryError, match="neighbors would take"):
        NearestNeighbors().fit(X_large[::10]).radius_neighbors(X_large, 2)


def test_not_fitted_error():
    with pytest.raises(NotFittedError):
        KNeighborsRegressor().explain(X)
    with pytest.raises(NotFittedError):
        vicino.kneighbors_graph(NearestNeighbors(), 1)
    with pytest.raises(NotFittedError):
        vicino.kneighbors_graph(NearestNeighbors(), 1, include_self=True)
    with pytest.raises(NotFittedError):
        NearestNeighbors().fit(NearestNeighbors())
