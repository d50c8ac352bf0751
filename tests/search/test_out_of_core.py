"""A large memory map is searched one window at a time, with the same results as in memory."""

import tracemalloc

import numpy as np
import pytest
from edge_cases import MODES, Case, check_engines, check_metric
from numpy.testing import assert_array_equal

from vicino import KNeighborsClassifier
from vicino.search import index, out_of_core


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(index, "needs_streaming", lambda rows: True)
    monkeypatch.setattr(out_of_core, "WINDOW_ELEMENT_COUNT", 200)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine", "nan_euclidean"])
@pytest.mark.parametrize(("generators", "k"), [([], 3), (["ties"], 10), (["near duplicates"], 100)])
def test_windows_change_no_result(small_windows, mode, metric, generators, k):
    engines = ["tree", "8-bit scan"] if metric == "euclidean" else []
    check_metric(engines, Case(0, 300, 3, generators, k, mode), metric)


@pytest.mark.parametrize("mode", MODES)
def test_windows_of_duplicate_groups(small_windows, mode):
    X = np.random.default_rng(0).integers(5, size=(3000, 3)) / 10
    check_engines(["tree"], 40, mode, X, X[:9] + 0.05)


def test_large_map_is_not_loaded_into_memory(use_engine, tmp_path, monkeypatch):
    use_engine("numpy")
    monkeypatch.setattr(out_of_core, "MAX_INDEXED_MAP_BYTES", 1000)
    monkeypatch.setattr(out_of_core, "WINDOW_ELEMENT_COUNT", 1 << 15)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20_000, 100)), rng.integers(3, size=20_000)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    expected = KNeighborsClassifier(metric="cosine").fit(X, y).predict_proba(X[:20])
    tracemalloc.start()
    try:
        actual = KNeighborsClassifier(metric="cosine").fit(mapped, y).predict_proba(X[:20])
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 4
    finally:
        tracemalloc.stop()
    assert_array_equal(actual, expected)
