"""After a shuffle or recomputation, rows stay aligned with their targets or an error is raised."""

from itertools import count
from operator import methodcaller

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("distributed")

import dask
import dask.array as da
import dask.dataframe as dd
import pandas as pd
from distributed import Client, LocalCluster

import vicino
import vicino.dask

COLUMNS = ["a", "b"]
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(400, 2)), columns=COLUMNS).assign(
    y=lambda frame: frame.a + frame.b,
    weight=RNG.integers(3, size=400),
    key=RNG.integers(9, size=400),
    id=RNG.permutation(400),
)
QUERIES = FRAME[COLUMNS][:50] + 0.1
SHUFFLES = {
    "set_index": methodcaller("set_index", "key"),
    "shuffle": methodcaller("shuffle", "key"),
    "sort_values": methodcaller("sort_values", "key"),
    "merge": lambda frame: frame.merge(
        dd.from_pandas(pd.DataFrame({"key": range(9)}), 3), on="key", broadcast=False
    ),
}


def make_frame():
    return dd.from_pandas(FRAME, 4)


@pytest.fixture(autouse=True)
def _use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("scheduler", ["synchronous", "threads", "distributed"])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_shuffled_rows_keep_their_targets_and_weights(shuffle, scheduler, request):
    config = {"scheduler": scheduler}
    if scheduler == "distributed":
        config = {
            "scheduler": request.getfixturevalue("client"),
            "dataframe.shuffle.method": "p2p",
        }
    local_data = FRAME[COLUMNS], FRAME.y, FRAME.weight
    expected = vicino.KNeighborsRegressorCV([2, 5]).fit(*local_data)
    with dask.config.set(config):
        frame = SHUFFLES[shuffle](make_frame())
        data = frame[COLUMNS], frame.y, frame.weight
        model = vicino.dask.KNeighborsRegressorCV([2, 5]).fit(*data)
        assert model.best_score_ == pytest.approx(expected.best_score_)
        assert_allclose(model.predict(QUERIES).compute(), expected.predict(QUERIES))
        assert model.score(*data) == pytest.approx(expected.score(*local_data))

        predictions = vicino.dask.predict_partitions(expected, frame[COLUMNS])
        result = frame.assign(prediction=predictions).compute()
        assert_allclose(result.prediction, expected.predict(result[COLUMNS]))
        predictions, X = dask.compute(predictions, frame[COLUMNS])
        assert_allclose(predictions, expected.predict(X))


def test_parquet_columns_stay_aligned_when_files_are_merged(tmp_path):
    dd.from_pandas(FRAME, 12).to_parquet(tmp_path)
    expected = vicino.KNeighborsRegressor().fit(FRAME[COLUMNS], FRAME.y).predict(FRAME[COLUMNS])
    frame = dd.read_parquet(tmp_path)
    for source in (frame, frame.set_index("key")):
        model = vicino.dask.KNeighborsRegressor().fit(source[COLUMNS], source.y)
        assert_allclose(model.predict(frame[COLUMNS]).compute(), expected)


@pytest.mark.parametrize("shuffle", ["set_index", "merge"])
def test_separately_shuffled_inputs_are_rejected(shuffle):
    frame, model = SHUFFLES[shuffle](make_frame()), vicino.dask.KNeighborsRegressor()
    other_frame = SHUFFLES[shuffle](dd.from_pandas(FRAME.assign(y=-FRAME.y), 4))
    for X, y in [
        (frame[COLUMNS].values, frame.y.values),
        (frame[COLUMNS], frame.y.compute()),
        (frame[COLUMNS].compute(), frame.y),
        (frame[COLUMNS], other_frame.y),
    ]:
        with pytest.raises(ValueError, match=r"X and y do not come from the same shuffle.*persist"):
            model.fit(X, y)
    frame = frame.persist()
    model.fit(frame[COLUMNS].values, frame.y.values)
    assert model.score(FRAME[COLUMNS].to_numpy(), FRAME.y) > 0.95


def test_separate_shuffles_on_a_unique_index_are_accepted():
    set_index = methodcaller("set_index", "id", divisions=[0, 150, 399])
    X = set_index(dd.from_pandas(FRAME[[*COLUMNS, "id"]], 4))
    y = set_index(dd.from_pandas(FRAME[["y", "id"]], 4)).y
    ordered = FRAME.sort_values("id")
    expected = vicino.KNeighborsRegressor().fit(ordered[COLUMNS], ordered.y)
    model = vicino.dask.KNeighborsRegressor().fit(X, y)
    assert_array_equal(model.kneighbors(X)[1].compute(), expected.kneighbors(ordered[COLUMNS])[1])


def test_positional_results_need_a_reproducible_order():
    frame = make_frame().shuffle("key")
    model = vicino.dask.KNeighborsRegressor().fit(frame[COLUMNS], frame.y)
    local_model = vicino.KNeighborsRegressor().fit(FRAME[COLUMNS].to_numpy(), FRAME.y)
    for call in [
        lambda: model.predict(frame[COLUMNS]).compute(),
        lambda: model.predict(None),
        lambda: model.kneighbors(QUERIES),
        lambda: vicino.dask.NearestNeighbors().fit(frame[COLUMNS]).radius_neighbors(QUERIES),
        lambda: vicino.dask.predict_partitions(local_model, frame[COLUMNS].values),
    ]:
        with pytest.raises(ValueError, match=r"orders its rows differently.*persist"):
            call()
    frame = frame.persist()
    expected = local_model.predict(frame[COLUMNS].compute().to_numpy())
    assert_allclose(model.predict(frame[COLUMNS]).compute(), expected)


def make_nondeterministic_array(values):
    """Return an array whose rows are in another order in each computation."""
    seeds = count()
    task = dask.delayed(lambda: np.random.default_rng(next(seeds)).permutation(values))()
    return da.from_delayed(task, values.shape, float)


def test_arrays_from_one_nondeterministic_source_stay_aligned():
    array = make_nondeterministic_array(FRAME[[*COLUMNS, "y"]].to_numpy())
    X, y = array[:, :2], array[:, 2]
    assert vicino.dask.KNeighborsRegressor(1).fit(X, y).score(X, y) == 1


def replace_shard(model, frame):
    """Simulate the loss of a worker by rebuilding the shard from `frame`."""
    rebuilt = vicino.dask.KNeighborsRegressor().fit(frame[COLUMNS], frame.y)
    model._index.tasks[:] = rebuilt._index.tasks


def test_rebuilt_shard_is_correct_or_raises():
    model = vicino.dask.KNeighborsRegressor().fit(FRAME[COLUMNS], FRAME.y)
    expected = model.predict(QUERIES).compute()
    replace_shard(model, FRAME[::-1])
    assert_allclose(model.predict(QUERIES).compute(), expected)
    for result in (model.kneighbors(QUERIES)[1], model.predict(None)):
        with pytest.raises(ValueError, match="rows in another order"):
            result.compute()
    replace_shard(model, FRAME.assign(y=FRAME.y.to_numpy()[::-1]))
    with pytest.raises(ValueError, match="different rows"):
        model.predict(QUERIES).compute()


def test_reordered_recomputed_queries_raise():
    from vicino.dask.estimators import _apply_to_block
    from vicino.dask.messages import QueryBlock, compute_search_bounds, merge_shard_results

    model = vicino.dask.KNeighborsRegressor().fit(FRAME[COLUMNS], FRAME.y)
    shard, request = model._index.tasks[0].compute(), model._make_request(3)
    arguments = model._make_local_estimator(), model._index.records[0], request
    blocks = [QueryBlock(np.ascontiguousarray(queries)) for queries in (QUERIES, QUERIES[::-1])]
    first, second = (shard.search_block(*arguments, block, None) for block in blocks)
    for call in [
        lambda: merge_shard_results(request, first, second),
        lambda: shard.search_block(*arguments, blocks[1], compute_search_bounds(3, first)),
        lambda: _apply_to_block(None, None, request, model, blocks[1], first),
    ]:
        with pytest.raises(ValueError, match="recomputed a partition of the queries"):
            call()
