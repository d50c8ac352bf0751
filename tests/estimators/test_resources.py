"""A memory-mapped file that changes after fit, and the memory limit of a container."""

import mmap
import os
import pickle
import sys

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vicino
from vicino.utils import memory

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows locks mapped files")
X = np.random.default_rng(0).normal(size=(2000, 4))
y = np.arange(2000.0)


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    os.utime(tmp_path / "rows.npy", (0, 0))  # so that any write changes the timestamp
    return tmp_path / "rows.npy"


def fit_mapped(path):
    model = vicino.KNeighborsRegressor(1).fit(np.load(path, mmap_mode="r")[:1900], y[:1900])
    assert_array_equal(model.predict(X[:9]), y[:9])
    return model


def replace_file(path):
    np.save(path.with_name("new.npy"), X[::-1])
    path.with_name("new.npy").replace(path)


def write_one_value(path):
    with path.open("r+b") as file:
        file.seek(1000)
        file.write(bytes(8))


def rewrite_with_same_timestamp(path):
    np.save(path, X[::-1])
    os.utime(path, (0, 0))


CHANGES = {
    "truncate": lambda path: os.truncate(path, 0),
    "rename_and_truncate": lambda path: os.truncate(path.rename(path.with_name("old.npy")), 0),
    "replace": replace_file,
    "write_one_value": write_one_value,
    "rewrite_with_same_timestamp": rewrite_with_same_timestamp,
}


@pytest.mark.parametrize("change", CHANGES)
def test_modified_file_raises(change, path):
    model = fit_mapped(path)
    CHANGES[change](path)
    for operation in (
        lambda: model.predict(X[:1]),
        lambda: model.predict(None),
        lambda: model.kneighbors(X[:5]),
        lambda: model.explain(X[:5]),
        lambda: model.partial_fit(X[:1], y[:1]),
        lambda: pickle.dumps(model),
        lambda: vicino.save(model, path.with_name("model.vicino")),
    ):
        with pytest.raises(OSError, match=r"rows\.npy changed after fit"):
            operation()


def test_file_modified_during_search(path):
    def rewrite_file(distances):
        write_one_value(path)
        return np.ones_like(distances)

    with pytest.raises(OSError, match="changed after fit"):
        fit_mapped(path).set_params(weights=rewrite_file).predict(X[:5])


def test_predict_after_file_is_deleted(path):
    model = fit_mapped(path)
    path.unlink()
    assert_array_equal(model.predict(X[:9]), y[:9])


def test_in_memory_copies_are_independent_of_file(path):
    models = pickle.loads(pickle.dumps(fit_mapped(path))), fit_mapped(path).partial_fit(X[-1:], [0])
    os.truncate(path, 0)
    for model in models:
        assert_array_equal(model.predict(X[:9]), y[:9])


def test_joblib_mmap_mode(tmp_path):
    joblib.dump(vicino.KNeighborsRegressor(1).fit(X, y), path := tmp_path / "model.joblib")
    model = joblib.load(path, mmap_mode="r")
    assert_array_equal(model.predict(X[:9]), y[:9])
    os.truncate(path, 0)
    with pytest.raises(OSError, match=r"model\.joblib changed"):
        model.predict(X[:9])


def test_mmap_without_filename(path):
    with path.open("rb") as file:
        buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    model = vicino.NearestNeighbors().fit(
        np.ndarray(X.shape, float, buffer, len(buffer) - X.nbytes)
    )
    os.truncate(path, 0)
    with pytest.raises(OSError, match="file of X changed"):
        model.kneighbors(X[:5])


def test_joblib_worker_memmaps():
    parallel = joblib.Parallel(2, max_nbytes=100)
    models = parallel(joblib.delayed(vicino.KNeighborsRegressor(1).fit)(X, y) for _ in range(2))
    for predictions in parallel(joblib.delayed(model.predict)(X) for model in models):
        assert_array_equal(predictions, y)


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    def write_cgroup_files(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        memory.get_memory_limit.cache_clear()

    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    yield write_cgroup_files
    memory.get_memory_limit.cache_clear()


LIMIT_BYTES = 30_000_000


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": LIMIT_BYTES}),
        ("0::/pod/app", {"pod/app/memory.max": "max", "pod/memory.max": LIMIT_BYTES}),
        ("0::/pod/app", {"pod/app/memory.max": LIMIT_BYTES, "pod/memory.max": 9 * LIMIT_BYTES}),
        ("5:cpu:/\n4:memory:/job/step\n0::/", {"memory/job/memory.limit_in_bytes": LIMIT_BYTES}),
        ("4:memory:/docker/a1", {"memory/memory.limit_in_bytes": LIMIT_BYTES}),
    ],
)
def test_result_exceeds_cgroup_limit(membership, files, create_cgroups):
    create_cgroups(membership, files)
    assert memory.get_memory_limit() == LIMIT_BYTES
    model = vicino.NearestNeighbors(n_neighbors=1999, radius=99).fit(X)
    for search in model.kneighbors, model.radius_neighbors:
        with pytest.raises(MemoryError, match="memory limit"):
            search()


def test_unlimited_cgroup(create_cgroups):
    create_cgroups("4:memory:/\n0::/", {"memory/memory.limit_in_bytes": 2**63, "memory.max": "max"})
    assert memory.get_memory_limit() == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
