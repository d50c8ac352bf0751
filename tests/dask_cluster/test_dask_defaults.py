"""Zero weights, duplicates, failed fits and `device` behave as on a single machine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

pytest.importorskip("distributed")

import dask
import dask.array as da

import vicino
import vicino.dask

RNG = np.random.default_rng(0)
X, QUERIES = RNG.normal(size=(300, 4)), RNG.normal(size=(20, 4))
Y = X[:, 0] + RNG.normal(size=300)
LABELS = np.digitize(Y, [-1, 1])
WEIGHTS = RNG.integers(3, size=300) * (np.arange(300) // 100 != 1)  # one partition is all 0
NONZERO = np.flatnonzero(WEIGHTS)


@pytest.fixture(autouse=True)
def _use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def fit_sharded(model, *arrays, chunk_size=100):
    return model.fit(*(da.from_array(array, (chunk_size, *array.shape[1:])) for array in arrays))


@pytest.mark.parametrize("chunk_size", [100, 20])
@pytest.mark.parametrize("k", [4, "sqrt"])
def test_zero_weight_rows_are_excluded(k, chunk_size):
    model = vicino.dask.KNeighborsRegressor(k)
    fit_sharded(model, X, Y, WEIGHTS, chunk_size=chunk_size)
    expected = vicino.KNeighborsRegressor(k).fit(X[NONZERO], Y[NONZERO], WEIGHTS[NONZERO])
    indices = model.kneighbors(QUERIES)[1].compute()
    assert_array_equal(indices, NONZERO[expected.kneighbors(QUERIES)[1]])
    assert_allclose(model.predict(QUERIES).compute(), expected.predict(QUERIES))
    assert_allclose(model.predict(None).compute()[NONZERO], expected.predict(None))
    with pytest.raises(ValueError, match=f"only {len(NONZERO)} of the 300 rows"):
        model.kneighbors(QUERIES, 200)


def test_zero_weight_classes_are_excluded():
    model = fit_sharded(vicino.dask.KNeighborsClassifier(class_weight={1: 0}), X, LABELS)
    expected = vicino.KNeighborsClassifier().fit(X[LABELS != 1], LABELS[LABELS != 1])
    assert_array_equal(model.predict(QUERIES).compute(), expected.predict(QUERIES))
    with pytest.raises(ValueError, match=r"class_weight.*fit again"):
        model.set_params(class_weight=None).predict(QUERIES)


@pytest.mark.parametrize("max_queries", [None, 50])
def test_cv_excludes_zero_weight_rows(max_queries):
    model = fit_sharded(vicino.dask.KNeighborsRegressorCV(max_queries=max_queries), X, Y, WEIGHTS)
    expected = vicino.KNeighborsRegressorCV(max_queries=max_queries)
    expected.fit(X[NONZERO], Y[NONZERO], WEIGHTS[NONZERO])
    assert (model.best_params_, model.n_queries_) == (expected.best_params_, expected.n_queries_)
    assert model.best_score_ == pytest.approx(expected.best_score_)


@pytest.mark.parametrize("max_queries", [None, 150])
@pytest.mark.parametrize("duplicate_count", [300, 80])
def test_cv_holds_out_duplicates_together(duplicate_count, max_queries):
    source_indices = np.r_[:300, :duplicate_count]
    model = vicino.dask.KNeighborsRegressorCV([1], max_queries=max_queries)
    fit_sharded(model, X[source_indices], Y[source_indices])
    distances = np.linalg.norm(X[:, None] - X, axis=2) + np.diag(np.full(300, np.inf))
    test_indices = source_indices[model._splits.tests[0]]
    assert model.best_score_ == pytest.approx(
        r2_score(Y[test_indices], Y[distances[test_indices].argmin(1)])
    )
    tolerance = 0.2 if max_queries else 0
    assert model.n_duplicates_ == pytest.approx(duplicate_count, rel=tolerance)


@pytest.mark.parametrize("max_queries", [None, 100])
def test_cv_keeps_chance_duplicates(max_queries):
    table = np.random.default_rng(1).integers(2, size=(1000, 4))
    model = vicino.dask.KNeighborsClassifierCV([3], scoring="accuracy", max_queries=max_queries)
    assert fit_sharded(model, table, table.sum(axis=1) % 2, chunk_size=400).best_score_ == 1


def test_chance_duplicates_with_small_max_queries():
    table = np.random.default_rng(0).integers(6, size=(20_000, 6))
    model = vicino.dask.KNeighborsClassifierCV([1], max_queries=300)
    assert fit_sharded(model, table, table.sum(axis=1) % 2, chunk_size=7000).n_duplicates_ == 0


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_failed_fit_keeps_previous_state(error, monkeypatch):
    def raise_error(*arguments):
        raise error

    model = fit_sharded(vicino.dask.KNeighborsClassifier(), X, LABELS)
    expected = model.predict(QUERIES).compute()
    with monkeypatch.context() as patch:
        patch.setattr(type(model), "_update_class_attributes", raise_error)
        with pytest.raises(error):
            fit_sharded(model, X, LABELS + 10)
    assert_array_equal(model.predict(QUERIES).compute(), expected)


def test_device_is_passed_to_shards():
    pytest.importorskip("torch")
    with pytest.raises(ValueError, match="'cuda:99' is not available"):
        fit_sharded(vicino.dask.NearestNeighbors(device="cuda:99"), X)
