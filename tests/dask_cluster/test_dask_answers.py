"""Any partitioning gives the results of the single-machine estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("distributed")

import dask
import dask.array as da
import dask.dataframe as dd
import pandas as pd

import vicino
import vicino.dask
from vicino.dask import predict_partitions, tuning

CHUNKINGS = [(120,), (0, 1, 2, 0, 60, 3, 54, 0), (6,) * 20]


@pytest.fixture(autouse=True)
def _use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def make_tied_data(row_count, seed=0, level_count=4):
    rng = np.random.default_rng(seed)
    X = rng.integers(1, level_count + 1, size=(row_count, 3)) / 10
    return X, rng.integers(4, size=row_count), rng.integers(3, size=row_count) / 2


def to_dask_array(array, chunks):
    return da.from_array(array, (chunks, *array.shape[1:]))


def fit_models(name, params, chunks, *data):
    dask_data = (to_dask_array(array, chunks) for array in data)
    local = getattr(vicino, name)(**params).fit(*data)
    return local, getattr(vicino.dask, name)(**params).fit(*dask_data)


QUERIES = make_tied_data(30, 1, 5)[0]
DASK_QUERIES = to_dask_array(QUERIES, (11, 0, 1, 18))
QUERY_PAIRS = [(QUERIES, DASK_QUERIES), (None, None)]


@pytest.mark.parametrize("chunks", CHUNKINGS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "hamming", "haversine"])
def test_kneighbors_and_radius_neighbors(chunks, metric):
    columns = slice(2 if metric == "haversine" else 3)
    params = {"n_neighbors": 7, "radius": 0.1, "metric": metric}
    local, sharded = fit_models(
        "NearestNeighbors", params, chunks, make_tied_data(120)[0][:, columns]
    )
    for queries, dask_queries in [(QUERIES[:, columns], DASK_QUERIES[:, columns]), (None, None)]:
        assert_array_equal(
            dask.compute(*sharded.kneighbors(dask_queries)), local.kneighbors(queries)
        )
    results = dask.compute(*sharded.radius_neighbors(DASK_QUERIES[:, columns]))
    for actual, expected in zip(results, local.radius_neighbors(QUERIES[:, columns]), strict=True):
        assert [row.tolist() for row in actual] == [row.tolist() for row in expected]


@pytest.mark.parametrize("chunks", CHUNKINGS[1:])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"ties": "first", "weights": "rank"},
        {"weights": "distance", "vote_ties": "nearest", "class_weight": "balanced"},
        {"n_neighbors": "sqrt", "weights": "gaussian", "class_weight": {"b": 3}},
    ],
)
def test_classifier(chunks, params):
    X, y, weights = make_tied_data(120)
    local, sharded = fit_models(
        "KNeighborsClassifier", params, chunks, X, np.array([*"abcd"])[y], weights
    )
    assert_array_equal(sharded.classes_, local.classes_)
    for queries, dask_queries in QUERY_PAIRS:
        assert_array_equal(
            sharded.predict(dask_queries).compute(), local.predict(queries), strict=True
        )
        assert_array_equal(
            sharded.predict_proba(dask_queries).compute(), local.predict_proba(queries)
        )


@pytest.mark.parametrize("aggregate", ["mean", "median", "linear"])
@pytest.mark.parametrize(("chunks", "level_count"), [(CHUNKINGS[1], 4), ((1200, 3, 1100), 2)])
def test_regressor_with_and_without_deduplication(aggregate, chunks, level_count):
    X, y, weights = make_tied_data(sum(chunks), level_count=level_count)
    y = np.c_[y, y + X[:, 0]]
    local, sharded = fit_models(
        "KNeighborsRegressor", {"aggregate": aggregate}, chunks, X, y, weights
    )
    for queries, dask_queries in QUERY_PAIRS:
        assert_allclose(sharded.predict(dask_queries).compute(), local.predict(queries), rtol=1e-11)


def test_multioutput_classifier_with_deduplication():
    X, y, _ = make_tied_data(2400, level_count=2)
    local, sharded = fit_models(
        "KNeighborsClassifier", {}, (1200, 1200), X, np.c_[np.sort(y), y % 2]
    )
    for queries, dask_queries in QUERY_PAIRS:
        assert_array_equal(sharded.predict(dask_queries).compute(), local.predict(queries))
        assert_array_equal(
            sharded.kneighbors(dask_queries)[1].compute(), local.kneighbors(queries)[1]
        )
        assert_allclose(
            sharded.predict_proba(dask_queries)[1].compute(), local.predict_proba(queries)[1]
        )


def test_dataframes_align_by_position():
    X, y, _ = make_tied_data(120)
    frame = pd.DataFrame(X, np.zeros(120, int), [*"abc"]).assign(y=np.array([*"pqrs"])[y])
    dask_frame = dd.from_map(
        lambda row_slice: frame.iloc[row_slice], [slice(50), slice(0), slice(50, None)]
    )
    local = vicino.KNeighborsClassifier().fit(frame[[*"abc"]], frame.y)
    for labels in (dask_frame.y, frame.y, to_dask_array(frame.y.to_numpy(), (7, 0, 100, 13))):
        sharded = vicino.dask.KNeighborsClassifier().fit(dask_frame[[*"abc"]], labels)
        assert_array_equal(
            sharded.predict(dask_frame[[*"abc"]]).compute(), local.predict(frame[[*"abc"]])
        )
    assert sharded.score(dask_frame[[*"abc"]], dask_frame.y) == local.score(
        frame[[*"abc"]], frame.y
    )
    with pytest.raises(ValueError, match="feature names"):
        sharded.predict(dask_frame[[*"cba"]]).compute()


def test_column_chunks_and_in_memory_queries():
    X, y, _ = make_tied_data(120)
    sharded = vicino.dask.KNeighborsRegressor().fit(da.from_array(X, (50, 2)), y)
    expected = vicino.KNeighborsRegressor().fit(X, y).predict(QUERIES)
    assert_array_equal(sharded.predict(QUERIES.tolist()).compute(), expected)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("KNeighborsClassifierCV", {"p": [1, 2], "max_queries": 70, "class_weight": "balanced"}),
        ("KNeighborsClassifierCV", {"n_neighbors": [1, 6], "scoring": "f1_macro"}),
        ("KNeighborsRegressorCV", {"n_neighbors": [2, 9], "aggregate": ["linear", "median"]}),
    ],
)
def test_cv_estimators(name, params, monkeypatch):
    monkeypatch.setattr(tuning, "MAX_ENTRIES_PER_BATCH", 500)
    local, sharded = fit_models(name, params, CHUNKINGS[1], *make_tied_data(120))
    assert sharded.best_params_ == local.best_params_
    # A standard error of 0 is computed as the square root of a rounding error.
    for column, atol in [("mean_test_score", 0), ("sem_test_score", 1e-8)]:
        assert_allclose(
            sharded.cv_results_[column], local.cv_results_[column], rtol=1e-9, atol=atol
        )
    assert_allclose(sharded.predict(DASK_QUERIES).compute(), local.predict(QUERIES))


def test_cv_samples_queries_without_full_permutation(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_PERMUTED_ROW_COUNT", 10)
    X, y, _ = make_tied_data(120)
    params = {"weights": "uniform", "scoring": "accuracy", "max_queries": 40}
    sharded = vicino.dask.KNeighborsClassifierCV([3], **params).fit(
        to_dask_array(X, CHUNKINGS[1]), y
    )
    is_correct = vicino.KNeighborsClassifier(3).fit(X, y).predict(None) == y
    assert len(test_indices := np.unique(sharded._splits.tests[0])) == 40
    assert sharded.best_score_ == pytest.approx(is_correct[test_indices].mean())


def test_predict_partitions():
    X, y, _ = make_tied_data(120)
    model = vicino.KNeighborsClassifier().fit(X, y)
    probabilities = predict_partitions(model, to_dask_array(QUERIES, (0, 12, 18)), "predict_proba")
    assert_array_equal(probabilities.compute(), model.predict_proba(QUERIES))

    frame = pd.DataFrame(X, np.arange(120) + 5, [*"abc"])
    model.fit(frame, np.array([*"pqrs"])[y])
    dask_frame, filtered = dd.from_pandas(frame, 3).query("index > 60"), frame.query("index > 60")
    labels = predict_partitions(model, dask_frame).compute()
    assert labels.to_dict() == dict(zip(filtered.index, model.predict(filtered), strict=True))
    probabilities = predict_partitions(model, dask_frame, "predict_proba").compute()
    assert list(probabilities) == [*"pqrs"]
    assert_array_equal(probabilities, model.predict_proba(filtered))


def test_invalid_input_messages():
    X, y, _ = make_tied_data(120)
    dask_X, model = to_dask_array(X, (60, 60)), vicino.dask.KNeighborsClassifier()
    X_with_nan = to_dask_array(np.where(np.arange(120)[:, None] == 62, np.nan, X), (60, 60))
    for message, call in {
        "not fitted": lambda: model.predict(dask_X),
        "partition 1: .* NaN at row 2": lambda: model.fit(X_with_nan, y),
        "X has 120 rows, and y has 119": lambda: model.fit(dask_X, y[1:]),
        "requires y": lambda: model.fit(dask_X, None),
        "no rows": lambda: model.fit(dask_X[:0], y[:0]),
        "non-zero weight": lambda: model.fit(dask_X, y, np.zeros(120)),
        "n_neighbors = 121": lambda: model.fit(dask_X, y).kneighbors(dask_X, 121),
        "precomputed": lambda: vicino.dask.NearestNeighbors(metric="precomputed").fit(dask_X),
        "omit cv": lambda: vicino.dask.KNeighborsClassifierCV(cv=3).fit(dask_X, y),
        "single-machine": lambda: model.explain(dask_X),
        "in shards already": lambda: predict_partitions(model, dask_X),
        "must be a Dask": lambda: predict_partitions(model, X),
    }.items():
        with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
            call()
