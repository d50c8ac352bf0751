"""The supported dtypes and containers of features and labels."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from vicino import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    RadiusNeighborsClassifier,
)
from vicino.search.deduplication import deduplicate_rows

X = np.array([[0.0], [1], [5], [6]])
LABELS = [
    np.array([True, False]),
    np.array([127, -128], "i1"),
    np.array([2**64 - 1, 2**64 - 2], "u8"),
    np.array([2**62 + 1, -(2**62)]),
    np.array([3.0, -1.0], "f4"),
    np.array(["yes", "no"]),
    np.array(["yes", "no"], object),
    np.array([b"yes", b"no"]),
    np.array([2, 1], object),
    np.array(["2001-01-01", "1999-01-01"], "M8[D]"),
]


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: str(labels.dtype))
def test_label_dtype_is_preserved(labels):
    y = labels.repeat(2)
    incremental_model = KNeighborsClassifier(2).fit(X[:2], y[:2]).partial_fit(X[2:], y[2:])
    radius_model = RadiusNeighborsClassifier(outlier_label=labels[0]).fit(X, y)
    for model in KNeighborsClassifier(2).fit(X, y), incremental_model, radius_model:
        assert_array_equal(model.predict(X), y, strict=True)
        assert_array_equal(model.classes_, labels[::-1], strict=True)
    assert_array_equal(radius_model.predict([[99]]), labels[:1], strict=True)


@pytest.mark.parametrize(
    "make_series",
    [pd.Categorical, pl.Series, lambda y: pd.Series(y, dtype="string", index=[9, 8, 7, 6])],
)
def test_series_labels(make_series):
    assert KNeighborsClassifier(2).fit(X, make_series([*"bbaa"])).predict(X).tolist() == [*"bbaa"]


def test_partial_fit_classes_parameter():
    model = KNeighborsClassifier(1).partial_fit(X[:2], ["b", "b"], classes=["c", "a", "b"])
    assert model.predict_proba([[0]]).tolist() == [[0, 1, 0]]
    assert model.partial_fit(X[2:], ["a", "longer"]).predict(X).tolist() == [*"bba", "longer"]


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i4", "u8", "f2", "f4", ">f8", "g", "O"])
def test_feature_dtypes_and_memory_layouts(dtype):
    X_typed = np.random.default_rng(0).integers(100, size=(40, 6)).astype(dtype)
    X_float, queries = X_typed.astype(float), np.full((1, 6), 0.3)
    for data in X_typed, np.asfortranarray(X_typed), X_typed.repeat(2, axis=1)[:, ::2]:
        model, expected = NearestNeighbors().fit(data), NearestNeighbors().fit(X_float)
        assert_array_equal(model.kneighbors(data), expected.kneighbors(X_float))
        assert_array_equal(model.kneighbors(queries), expected.kneighbors(queries))


def test_partial_fit_promotes_dtype():
    model = NearestNeighbors(n_neighbors=1).fit(X.astype("u1")).partial_fit([[-0.1]])
    assert_array_equal(model.kneighbors([[-0.1]]), [[[0]], [[4]]])


def test_read_only_memmap_is_not_copied(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    for mode in "r", "r+":
        X_mapped = np.load(tmp_path / "rows.npy", mmap_mode=mode)
        assert np.shares_memory(NearestNeighbors().fit(X_mapped)._index.rows, X_mapped) == (
            mode == "r"
        )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_sparse_input_is_not_densified(metric):
    rng = np.random.default_rng(0)
    entries = rng.random(6000), (np.arange(6000) // 20, rng.integers(100_000, size=6000))
    X, y = sparse.csr_array(entries, (300, 100_000)), rng.random(300)

    def fit_and_predict():
        model = KNeighborsRegressor(1, metric=metric).fit(X[:200], y[:200])
        return model.partial_fit(X[200:], y[200:]).predict(X)

    fit_and_predict()  # excludes imports and compilation from the traced memory
    tracemalloc.start()
    try:
        assert_allclose(fit_and_predict(), y)
        assert tracemalloc.get_traced_memory()[1] < 300 * 100_000 * 8 / 10
    finally:
        tracemalloc.stop()


def test_explain_uses_pandas_index():
    frame = pd.DataFrame(X, index=[*"wxyz"], columns=["a"])
    model = KNeighborsClassifier(2, weights="distance").fit(frame[:1], ["low"])
    model.partial_fit(frame[1:], ["mid", "high", "high"])
    assert model.explain(pd.DataFrame({"a": [0.25]}, index=["q"])).to_dict("list") == {
        "query": ["q", "q"],
        "neighbor": ["w", "x"],
        "distance": [0.25, 0.75],
        "target": ["low", "mid"],
        "share": [0.75, 0.25],
    }


def test_explain_polars_output():
    frame = pl.DataFrame({"a": X[:, 0]})
    explanation = KNeighborsRegressor(1).fit(frame, np.hstack([X, -X])).explain(frame[2:])
    assert explanation.columns[3:] == ["target_0", "target_1", "share"]
    assert explanation.rows() == [(0, 2, 0, 5, -5, 1), (1, 3, 0, 6, -6, 1)]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_duplicate_queries_match_unique_queries(container):
    rng = np.random.default_rng(0)
    X, y = container(rng.normal(size=(300, 4))), rng.integers(3, size=300)
    unique_queries, indices = rng.normal(size=(9, 4)), rng.integers(9, size=600)
    assert deduplicate_rows(container(unique_queries[indices]), [], 1) is not None
    classifier = KNeighborsClassifier(weights="distance").fit(X, y)
    for method in (
        classifier.predict,
        classifier.predict_proba,
        lambda queries: np.hstack(classifier.kneighbors(queries)),
        KNeighborsRegressor().fit(X, y).predict,
    ):
        assert_array_equal(
            method(container(unique_queries[indices])), method(container(unique_queries))[indices]
        )
