"""Results, shard placement and recovery from a crash, on a cluster of worker processes."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("distributed")

import dask
import dask.array as da
import dask.dataframe as dd
import pandas as pd
from distributed import Client, LocalCluster, futures_of

import vicino
import vicino.dask

RNG = np.random.default_rng(0)
X, Y = RNG.integers(5, size=(600, 3)) / 10, RNG.integers(3, size=600)
QUERIES = RNG.integers(6, size=(80, 3)) / 10
CHUNKS = (200, 0, 2, 198, 1, 199)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            env={"PYTHONPATH": str(Path(vicino.__file__).resolve().parents[1])},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def fit_sharded(model):
    return model.fit(da.from_array(X, (CHUNKS, 3)), da.from_array(Y, (CHUNKS,)))


def get_shard_workers(client, model):
    return client.who_has(futures_of(model._index.tasks))


def test_results_match_without_shard_transfers(client):
    local = vicino.KNeighborsClassifier().fit(X, Y)
    sharded = fit_sharded(vicino.dask.KNeighborsClassifier())
    shard_workers, queries = get_shard_workers(client, sharded), da.from_array(QUERIES, (5, 3))
    assert [len(workers) for workers in shard_workers.values()] == [1] * 5
    assert len({workers[0] for workers in shard_workers.values()}) == 2
    assert_array_equal(dask.compute(*sharded.kneighbors(queries)), local.kneighbors(QUERIES))
    assert_array_equal(sharded.predict_proba(queries).compute(), local.predict_proba(QUERIES))
    assert_array_equal(sharded.predict(None).compute(), local.predict(None))
    assert not get_transferred_keys(client) & set(shard_workers)


def get_transferred_keys(client):
    def list_keys(dask_worker):
        return [key for transfer in dask_worker.transfer_incoming_log for key in transfer["keys"]]

    return {key for keys in client.run(list_keys).values() for key in keys}


def test_idle_worker_does_not_steal_shard(client):
    def compute_slow_distance(a, b):
        return abs(a - b).sum()

    sharded = vicino.dask.NearestNeighbors(metric=compute_slow_distance).fit(da.from_array(X, -1))
    indices = sharded.kneighbors(da.from_array(np.tile(QUERIES, (4, 1)), (20, 3)))[1].compute()
    assert indices.shape == (320, 5)
    assert not get_transferred_keys(client) & set(get_shard_workers(client, sharded))


def test_cv_scores_match(client):
    local = vicino.KNeighborsRegressorCV([1, 4, 9]).fit(X, Y)
    sharded = fit_sharded(vicino.dask.KNeighborsRegressorCV([1, 4, 9]))
    assert_allclose(sharded.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])


@pytest.mark.parametrize("as_frame", [False, True])
def test_predict_partitions_sends_model_once_per_worker(client, as_frame):
    def predict_with_copy_id(model, partition):
        copy_id = vars(model).setdefault("copy_id", np.random.default_rng().integers(2**40))
        return np.c_[model.predict(np.asarray(partition)), np.full(len(partition), copy_id)]

    model = vicino.KNeighborsClassifier().fit(X, Y)
    queries = (
        dd.from_pandas(pd.DataFrame(QUERIES), 16) if as_frame else da.from_array(QUERIES, (5, 3))
    )
    result = np.asarray(
        vicino.dask.predict_partitions(model, queries, predict_with_copy_id).compute()
    )
    assert_array_equal(result[:, 0], model.predict(QUERIES))
    assert len(set(result[:, 1])) <= 2


def test_worker_crash_during_predict(client, tmp_path):
    def simulate_one_crash(distances):
        try:
            (tmp_path / "crashed").touch(exist_ok=False)
        except FileExistsError:
            return np.ones_like(distances)
        os._exit(1)

    local = vicino.KNeighborsClassifier().fit(X, Y)
    sharded = fit_sharded(vicino.dask.KNeighborsClassifier(weights=simulate_one_crash))
    shard_workers, queries = get_shard_workers(client, sharded), da.from_array(QUERIES, (10, 3))
    probabilities, neighbors = dask.compute(
        sharded.predict_proba(queries), sharded.kneighbors(queries)
    )
    assert (tmp_path / "crashed").exists()
    assert get_shard_workers(client, sharded) != shard_workers
    assert_array_equal(probabilities, local.predict_proba(QUERIES))
    assert_array_equal(neighbors, local.kneighbors(QUERIES))


def test_lost_shard_rebuilt_in_another_order_keeps_its_targets(client):
    def permute_rows(block):
        return np.random.default_rng().permutation(block)

    data = da.from_array(np.c_[X, Y], (300, 4)).map_blocks(permute_rows, dtype=float)
    model = vicino.dask.KNeighborsRegressor().fit(data[:, :3], data[:, 3])
    client.wait_for_workers(2)
    client.restart_workers(next(iter(get_shard_workers(client, model).values()))[:1])
    expected = vicino.KNeighborsRegressor().fit(X, Y).predict(QUERIES)
    assert_allclose(model.predict(QUERIES).compute(), expected)
    with pytest.raises(ValueError, match="rows in another order"):
        model.kneighbors(QUERIES)[1].compute()


def test_dask_docs_examples(client):
    manual = (Path(__file__).parents[2] / "docs" / "dask.md").read_text(encoding="utf-8")
    namespace = {}
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), namespace)
    assert namespace["labels"].compute().shape == (200,)
