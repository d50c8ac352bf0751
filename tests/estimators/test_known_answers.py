"""Small inputs whose results are known, and that other libraries get wrong."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vicino import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("repeat_count", [1, 300])
def test_duplicate_rows_share_vote(rng, repeat_count):
    y = np.repeat(["yes", "no"], [7 * repeat_count, 3 * repeat_count])
    for labels in y, y[::-1], rng.permutation(y):
        model = KNeighborsClassifier(3).fit(np.ones((len(y), 2)), labels)
        assert_allclose(model.predict_proba([[1, 1]]), [[0.3, 0.7]])


@pytest.mark.parametrize(
    ("row_count", "algorithm"), [(200, "brute"), (200, "ball_tree"), (20_000, "kd_tree")]
)
def test_column_order_invariance_with_ties(rng, row_count, algorithm):
    X, queries = rng.integers(8, size=(2, row_count, 4))
    y = rng.integers(3, size=row_count)
    reversed_model = KNeighborsClassifier(algorithm=algorithm).fit(X[:, ::-1], y)
    expected = KNeighborsClassifier().fit(X, y).predict(queries)
    assert_array_equal(reversed_model.predict(queries[:, ::-1]), expected)


def test_distance_weights_zero_distance():
    model = KNeighborsRegressor(3, weights="distance").fit([[2], [2], [3]], [4, 8, 99])
    assert model.predict([[2]]).tolist() == [6]


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_fit_copies_input(rng, dtype):
    X, y, weights = rng.uniform(0, 99, (50, 3)).astype(dtype), rng.random(50), rng.random(50)
    queries, model = X.copy(), KNeighborsRegressor().fit(X, y, weights)
    expected = model.predict(queries)
    X[:], y[:], weights[:] = 0, 0, 1
    assert_array_equal(model.predict(queries), expected)


def test_nan_distances_are_excluded():
    X = [[1, np.nan], [np.nan, 2], [np.nan, 3]]
    model = KNeighborsRegressor(2, metric="nan_euclidean").fit(X, [10, 20, 30])
    assert model.predict([[1.5, np.nan]]).tolist() == [10]


def test_haversine_requires_radians():
    cities = np.array([[48.8566, 2.3522], [51.5074, -0.1278]])
    model = NearestNeighbors(n_neighbors=1, metric="haversine").fit(np.radians(cities))
    assert_allclose(model.kneighbors()[0] * 6371, 343.5, atol=0.1)
    for method in model.fit, model.kneighbors:
        with pytest.raises(ValueError, match="radians"):
            method(cities)


def test_softmax_low_temperature(rng):
    X, y = rng.normal(1, size=(500, 32)).astype("f4"), rng.integers(5, size=500)
    model = KNeighborsClassifier(20, metric="cosine", weights="softmax", temperature=0.01)
    distances, indices = model.fit(X, y).kneighbors()
    weights = np.exp((1 - distances) / 0.01)
    weights /= weights.sum(axis=1, keepdims=True)
    expected = [np.bincount(y[indices[row]], weights[row], 5) for row in range(len(X))]
    assert_allclose(model.predict_proba(None), expected)


def test_median_ignores_outlier():
    model = KNeighborsRegressor(3, aggregate="median").fit([[0], [1], [2]], [1, 2, 900])
    assert model.predict([[1]]).tolist() == [2]


@pytest.mark.parametrize("y", [["a", "b"], ["b", "a"]])
def test_vote_ties_nearest(y):
    model = KNeighborsClassifier(2, vote_ties="nearest").fit([[1], [9]], y)
    assert model.predict([[0]]).tolist() == y[:1]


@pytest.mark.parametrize(("row_count", "k"), [(1, 1), (3, 1), (5, 3), (15, 3), (17, 5), (150, 13)])
def test_n_neighbors_sqrt(row_count, k):
    assert NearestNeighbors(n_neighbors="sqrt").fit(np.eye(row_count)).n_neighbors_ == k


@pytest.mark.parametrize(("weights", "expected"), [(None, 6), ([0, 0, 1], 99), ([0, 1, 1], 8)])
def test_callable_weights_infinite_at_zero_distance(weights, expected):
    model = KNeighborsRegressor(3, weights=lambda distances: distances**-2)
    model.fit([[2], [2], [3], [7], [9]], [4, 8, 99, 99, 99], weights and [*weights, 1, 1])
    with np.errstate(divide="ignore"):
        assert model.predict([[2]]) == pytest.approx(expected)


@pytest.mark.parametrize("excludes_self", [False, True])
def test_per_query_radius(rng, excludes_self):
    X, radii = rng.random((30, 2)), np.append(rng.random(28), [0, np.inf])
    neighbors = NearestNeighbors().fit(X).radius_neighbors(None if excludes_self else X, radii)[1]
    for row, (indices, radius) in enumerate(zip(neighbors, radii, strict=True)):
        distance = oracle.compute_distances(X, X[row])
        expected = oracle.find_neighbors(distance, sum(distance <= radius))
        assert_array_equal(indices, expected[excludes_self:])


@pytest.mark.parametrize("row_count", [100, 2000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_leave_one_out_precision_with_duplicates(row_count, is_weighted):
    y, weights = np.ones(row_count), np.ones(row_count)
    y[0], weights[:2] = 1e20, (1e20, 1) if is_weighted else 1
    model = KNeighborsRegressor().fit(np.zeros((row_count, 1)), y, weights)
    assert_allclose(model.predict(None)[0], 1)


@pytest.mark.parametrize("columns", [[0, 1, 2], [2, 1, 0]])
def test_perfect_correlation_ties(columns):
    X = np.array([[1, 1, 6], [1, 1, 8]], float)[:, columns]
    model = KNeighborsClassifier(1, metric="correlation").fit(X, [0, 1])
    assert model.predict_proba(X[:1] * 3).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("column_count", [3, 40])
def test_duplicates_with_many_classes(rng, column_count):
    unique_rows = rng.normal(size=(25, column_count))
    X, y = unique_rows[rng.integers(20, size=2000)], rng.integers(30, size=2000)
    model = KNeighborsClassifier(150).fit(X, y)
    assert len(model._index.duplicates.representative_rows) == len(
        np.unique(np.column_stack([X, y]), axis=0)
    )
    actual = model.predict_proba(unique_rows)
    vote_weights = [
        oracle.compute_vote_weights(oracle.compute_distances(X, query), 150)
        for query in unique_rows
    ]
    assert_allclose(
        actual, [oracle.compute_probabilities(weights, y) for weights in vote_weights], atol=1e-12
    )
