"""Distances that are prone to cancellation, overflow or underflow, on each engine."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vicino import KNeighborsClassifier, NearestNeighbors


@pytest.fixture(autouse=True, params=["numpy", "tree", "float scan", "8-bit scan"])
def engine(request, use_engine):
    use_engine(request.param)


def find_neighbors(X, queries, k, **params):
    return NearestNeighbors(**params).fit(X).kneighbors(queries, k)


def test_large_offset_keeps_precision():
    X = np.zeros((6, 16))
    X[:, 0] = 1.7e9 + np.array([9, 0, 5, 10, 500, 900])
    distances, indices = find_neighbors(X[1:], X[:1], 3)
    assert (distances.tolist(), indices.tolist()) == ([[1, 4, 9]], [[2, 1, 0]])


def test_self_distance_is_exactly_zero():
    X = np.random.default_rng(0).normal(50, size=(100, 20))
    distances, indices = find_neighbors(X, X, 1)
    assert not distances.any()
    assert_array_equal(indices[:, 0], range(100))


@pytest.mark.parametrize(
    ("scale", "dtype", "p"),
    [(1e200, "f8", 2), (1e20, "f4", 2), (1e-25, "f4", 2), (1e4, "f8", 100)],
)
def test_minkowski_overflow_and_underflow(scale, dtype, p):
    X, queries = (np.random.default_rng(0).uniform(1, 2, (2, 100, 3)) * scale).astype(dtype)
    for query, distances, indices in zip(queries, *find_neighbors(X, queries, 4, p=p), strict=True):
        expected = oracle.compute_distances(X, query, "minkowski", p=p)
        assert_array_equal(indices, oracle.find_neighbors(expected, 4))
        assert_allclose(distances, expected[indices], rtol=1e-13)


@pytest.mark.filterwarnings("error")
def test_tie_at_max_float():
    max_float = np.finfo(float).max
    model = KNeighborsClassifier(3, metric="chebyshev")
    model.fit([[0], [max_float], [max_float], [max_float], [1]], [0, 1, 0, 1, 0])
    assert model.predict_proba([[0]])[0] == pytest.approx([7 / 9, 2 / 9])
