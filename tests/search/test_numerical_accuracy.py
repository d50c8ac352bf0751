"""Small inputs on which other libraries return wrong results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vicino import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

MINKOWSKI_ENGINES = ["numpy", "tree", "float scan"]
EUCLIDEAN_ENGINES = [*MINKOWSKI_ENGINES, "8-bit scan", "8-bit scan on 5 principal axes"]


@pytest.fixture(params=EUCLIDEAN_ENGINES)
def euclidean_engine(request, use_engine):
    use_engine(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("repeat_count", [1, 500])
def test_identical_rows_have_equal_weights(euclidean_engine, rng, repeat_count):
    y = rng.permutation((["yes"] * 7 + ["no"] * 3) * repeat_count)
    model = KNeighborsClassifier(3).fit(np.ones((len(y), 2)), y)
    assert_allclose(model.predict_proba([[1.0, 1.0]]), [[0.3, 0.7]])


def test_column_order_changes_no_prediction(euclidean_engine, rng):
    grid, y = rng.integers(5, size=(600, 4)) / 10, rng.integers(3, size=500)
    original, reordered = (
        KNeighborsClassifier().fit(X[:500], y).predict(X[500:]) for X in (grid, grid[:, ::-1])
    )
    assert_array_equal(original, reordered)


def test_timestamps_lose_no_precision(euclidean_engine):
    X = np.zeros((301, 16))
    X[:, 0] = 1.7e9 + np.r_[9, 0, 5, 10, 500 * np.arange(1, 298)]
    assert_array_equal(NearestNeighbors(n_neighbors=3).fit(X[1:]).kneighbors(X[:1])[0], [[1, 4, 9]])


def test_self_distance_is_zero(euclidean_engine, rng):
    X = rng.normal(50, size=(1200, 20))
    distances, rows = NearestNeighbors(n_neighbors=1).fit(X).kneighbors(X)
    assert not distances.any()
    assert_array_equal(rows[:, 0], np.arange(len(X)))


@pytest.mark.parametrize(
    ("engine", "scale", "dtype", "p"),
    [
        (engine, scale, dtype, p)
        for scale, dtype, p in [
            (1e200, "f8", 2),
            (1e20, "f4", 2),
            (1e-25, "f4", 2),
            (1e4, "f8", 100),
        ]
        for engine in (EUCLIDEAN_ENGINES if p == 2 else MINKOWSKI_ENGINES)
    ],
)
def test_extreme_magnitudes(use_engine, rng, engine, scale, dtype, p):
    use_engine(engine)
    X = (rng.normal(size=(320, 5)) * scale).astype(dtype)
    unscaled = X.astype(float) / scale
    expected = np.linalg.norm(unscaled[:20, None] - unscaled[20:], p, axis=2)
    distances, rows = NearestNeighbors(p=p).fit(X[20:]).kneighbors(X[:20])
    assert_array_equal(rows, expected.argsort()[:, :5])
    assert_allclose(distances / scale, np.sort(expected)[:, :5], rtol=1e-12)


@pytest.mark.parametrize(
    ("engine", "p"),
    [(e, p) for p in (0.5, 2, 1000) for e in (EUCLIDEAN_ENGINES if p == 2 else MINKOWSKI_ENGINES)],
)
def test_subnormal_differences(use_engine, engine, p):
    use_engine(engine)
    tiny, model = np.finfo(float).tiny, NearestNeighbors(n_neighbors=1, p=p)
    model.fit([[1, 0.9 * tiny, 0.9 * tiny], [1, 1.1 * tiny, 0]])
    assert model.kneighbors([[1, 0, 0]])[1] == int(p <= 2)
    assert_allclose(model.fit([[1, 0, tiny / 8]]).kneighbors([[1, 0, 0]])[0], tiny / 8, 1e-9)


@pytest.mark.parametrize("engine", ["numpy", "float scan"])
def test_rows_without_common_columns_have_no_weight(use_engine, engine):
    use_engine(engine)
    X = [[1, np.nan], [np.nan, 2], [np.nan, 3]]
    model = KNeighborsRegressor(2, metric="nan_euclidean").fit(X, [10, 20, 30])
    assert model.predict([[1.5, np.nan]]) == 10


def test_only_exact_matches_have_weight():
    model = KNeighborsRegressor(3, weights="distance").fit([[2.0], [2.0], [3.0]], [4, 8, 99])
    assert model.predict([[2.0]]) == 6


def test_modifying_rows_after_fit_changes_no_prediction(rng):
    X, y = rng.normal(size=(300, 4)), np.arange(300.0)
    queries, model = X.copy(), KNeighborsRegressor(1).fit(X, y)
    X[:] = 0
    assert_array_equal(model.predict(queries), y)


@pytest.mark.parametrize("labels", [["a", "b"], ["b", "a"]])
def test_tied_vote_selects_the_nearest_class(labels):
    model = KNeighborsClassifier(2, vote_ties="nearest").fit([[1.0], [9.0]], labels)
    assert model.predict([[0.0]]) == labels[0]
