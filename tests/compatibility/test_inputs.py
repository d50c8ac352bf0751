"""Input that `sklearn.neighbors` accepts gives the same results, and models can be persisted."""

import array
import inspect
import pickle
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.base import clone

import vicino

rng = np.random.default_rng(0)
INTEGERS, FLOATS, y = rng.integers(120, size=(40, 3)), rng.random((40, 3)), rng.integers(3, size=40)
HOURS, MULTILABEL = (y * 3).astype("m8[h]"), np.column_stack([y > 0, y > 1])

FEATURES = {
    **{
        dtype: INTEGERS.astype(dtype)
        for dtype in ("i1", "u1", "i2", "u4", "u8", "f2", "f4", "g", ">f8", "O", "m8[s]", "M8[D]")
    },
    **{
        f"{layout}_{kind}": getattr(sparse, f"{layout}_{kind}")(FLOATS)
        for layout in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
        for kind in ("matrix", "array")
    },
    **{
        f"pandas {dtype}": pd.DataFrame(INTEGERS).astype(dtype)
        for dtype in ("Int64", "Float32", "category", "str", "object", "int64[pyarrow]", "m8[s]")
    },
    "pandas mixed": pd.DataFrame({"a": FLOATS[:, 0], "b": INTEGERS[:, 0], "c": y > 0}),
    "polars": pl.DataFrame(FLOATS),
    "list": FLOATS.tolist(),
    "decimals": [[Decimal(value) for value in row] for row in INTEGERS.tolist()],
    "fortran": np.asfortranarray(FLOATS),
    "strided": FLOATS[::-1, ::-1],
    "masked": np.ma.array(FLOATS),
    "memoryview": memoryview(FLOATS),
}
NUMERIC_TARGETS = {
    **{dtype: y.astype(dtype) for dtype in ("i1", "u8", "f4", ">i4", "?")},
    **{f"pandas {dtype}": pd.Series(y, dtype=dtype) for dtype in ("Int64", "category")},
    "timedelta": HOURS,
    "pandas timedelta": pd.Series(HOURS),
    "polars timedelta": pl.Series(HOURS.astype("m8[ms]")),
    "polars": pl.Series(y),
    "tuple": tuple(y),
    "array": array.array("i", y),
    "two outputs": MULTILABEL * 1,
    "nullable frame": pd.DataFrame(MULTILABEL).astype("boolean"),
    "mixed frame": pd.DataFrame(MULTILABEL).astype({0: int}),
    "polars frame": pl.DataFrame(MULTILABEL),
}
LABELS = {
    **{dtype: y.astype(dtype) for dtype in ("U3", "M8[D]")},
    **{f"pandas {d} text": pd.Series(y.astype(str), dtype=d) for d in ("str", "category", "O")},
    "polars text": pl.Series(y.astype(str)),
    "large integers": y + 2**60,
}


@pytest.mark.parametrize("name", FEATURES)
def test_features(name):
    actual, expected = (
        library.NearestNeighbors().fit(FEATURES[name]).kneighbors(FEATURES[name])[0]
        for library in (vicino, neighbors)
    )
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("class_name", "name"),
    [("KNeighborsRegressor", name) for name in NUMERIC_TARGETS]
    + [("KNeighborsClassifier", name) for name in NUMERIC_TARGETS | LABELS],
)
def test_targets(class_name, name):
    targets = (NUMERIC_TARGETS | LABELS)[name]
    model, reference = (
        getattr(library, class_name)(3).fit(FLOATS, targets) for library in (vicino, neighbors)
    )
    actual, expected = model.predict(FLOATS), reference.predict(FLOATS)
    if expected.dtype.kind == "f":
        assert_allclose(actual, expected, rtol=1e-6)
    else:
        assert_array_equal(actual, expected, strict=True)
    if isinstance(targets, pd.DataFrame):  # scikit-learn's metrics reject these frames
        targets = targets.astype(int)
    assert model.score(FLOATS, targets) == pytest.approx(reference.score(FLOATS, targets))


@pytest.mark.parametrize("kind", ["timedelta64", "datetime64"])
def test_time_unit_conversion(kind, tmp_path):
    hours = np.array([0, 4, 100]).astype(f"{kind}[h]")
    seconds = hours.astype(f"{kind}[s]")
    model = vicino.KNeighborsRegressor(2).fit(hours[:1, None], hours[:1])
    model.partial_fit(seconds[1:, None], seconds[1:])
    vicino.save(model, path := tmp_path / "model.vicino")
    for restored in model, vicino.load(path):
        expected = np.array([2, 2, 52]).astype(hours.dtype)
        assert_array_equal(restored.predict(seconds[:, None]), expected, strict=True)
        assert restored.score(hours[:, None], expected.astype(seconds.dtype)) == 1
        assert_array_equal(restored.explain(seconds[:1, None])["target"], hours[:2])
    with pytest.raises(ValueError, match="NaN at row 1"):
        model.fit([[0], [1]], np.array([1, "NaT"], hours.dtype))
    with pytest.raises(ValueError, match="fitted on numbers"):
        model.fit([[0], [1]], [0, 1]).predict(hours[:, None])


def test_no_neighbor_predicts_nat():
    model = vicino.RadiusNeighborsRegressor(1).fit(FLOATS, HOURS)
    with pytest.warns(UserWarning, match="no neighbors"):
        assert np.isnat(model.predict([[9, 9, 9]])).all()


def multiply_rows(left, right):
    """`*` is the matrix product for a sparse matrix, and broadcasts for a sparse array."""
    difference = (left - right).reshape(1, -1)
    return abs(
        (difference * difference.T).sum()
        if sparse.isspmatrix(left)
        else (difference * difference).max()
    )


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array])
def test_callable_metric_on_sparse_rows(container):
    X, queries = container(FLOATS[:8]), container(FLOATS[8:11])
    reference = neighbors.NearestNeighbors(n_neighbors=3, metric=multiply_rows).fit(X)
    model = vicino.NearestNeighbors(n_neighbors=3, metric=multiply_rows)
    model.fit(X[:5]).partial_fit(X[5:])
    for batch in queries, None:
        assert_allclose(model.kneighbors(batch), reference.kneighbors(batch))


@pytest.mark.parametrize(
    "name", [name for name in vicino.__all__ if name[0].isupper() and hasattr(neighbors, name)]
)
def test_is_instance_of_sklearn_class(name):
    model = getattr(vicino, name)()
    assert isinstance(model, getattr(neighbors, name))
    for _, method in inspect.getmembers(type(model), inspect.isfunction):
        is_inherited = method.__module__.startswith("sklearn.neighbors")
        assert not is_inherited or method.__name__.startswith("_")


def test_fitted_estimator_as_features():
    model, reference = (library.NearestNeighbors().fit(FLOATS) for library in (vicino, neighbors))
    assert_allclose(clone(model).fit(reference).kneighbors(), reference.kneighbors())
    for function in (
        lambda X: neighbors.NearestNeighbors().fit(X).kneighbors()[0],
        lambda X: neighbors.kneighbors_graph(X, 3, include_self=True).toarray(),
    ):
        assert_allclose(function(model), function(reference), atol=1e-7)


def restore_with_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def restore_with_skops(model, path):
    skops = pytest.importorskip("skops.io")
    skops.dump(model, path)
    return skops.load(path, trusted=skops.get_untrusted_types(file=path))


RESTORERS = {
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "joblib": restore_with_joblib,
    "skops": restore_with_skops,
}
TRAINING_DATA = {
    "array": FLOATS,
    "duplicates": np.tile(FLOATS[:5], (80, 1)),
    "sparse": sparse.csr_matrix(FLOATS),
    "pandas": pd.DataFrame(FLOATS, columns=list("abc")),
    "pandas labels": pd.DataFrame(FLOATS, index=[f"row{i}" for i in range(40)]),
    "pandas dates": pd.DataFrame(FLOATS, index=pd.date_range("2020", periods=40, tz="UTC")),
}


@pytest.mark.parametrize("library", RESTORERS)
@pytest.mark.parametrize("name", TRAINING_DATA)
@pytest.mark.parametrize(
    "model_class", [vicino.KNeighborsClassifier, vicino.RadiusNeighborsRegressor]
)
def test_persistence(model_class, name, library, tmp_path):
    X = TRAINING_DATA[name]
    targets, weights = np.resize(y, X.shape[0]), np.resize([1, 0, 2], X.shape[0])
    model = model_class().fit(X, targets, weights)
    expected = model.predict(X)
    restored = RESTORERS[library](model, tmp_path / "model")
    assert_array_equal(restored.predict(X), expected)
    for estimator in model, restored:
        estimator.partial_fit(X[:3], targets[:3])
    pd.testing.assert_frame_equal(restored.explain(X[:3]), model.explain(X[:3]))
