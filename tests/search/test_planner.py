"""The planner selects a suitable engine, and its choice changes no result."""

import numpy as np
import pytest
from edge_cases import make_index, search_index
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from vicino.search.index import Index
from vicino.search.planner import planner, plans

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def jit_is_loaded(monkeypatch):
    monkeypatch.setattr(planner, "should_use_jit", lambda *_: True)


def make_clusters(row_count, column_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    return X + 5 * rng.normal(size=(30, column_count))[rng.integers(30, size=row_count)]


def describe_engine(index):
    return index._segments[0].describe_engine()


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("mode", ["nearest", "groups", "radius"])
@pytest.mark.parametrize(("row_count", "column_count"), [(40, 100), (6000, 100), (6000, 5)])
def test_replanning_changes_no_result(monkeypatch, metric, mode, row_count, column_count):
    monkeypatch.setattr(plans, "ANALYSIS_RISK_FACTOR", 0)  # trains PCA and IVF on small data
    X = make_clusters(row_count + 400, column_count)
    X, queries, groups = X[:row_count], X[row_count:], np.arange(row_count) % 3
    index = Index(X, metric, {}, groups=groups if mode == "groups" else None)
    for count in (1, 7, 30, 400):
        distances, options = cdist(queries[:count], X, metric), {"k": 20}
        if mode == "groups":
            distances[:, groups == 1], options["excluded_groups"] = np.inf, np.ones(count, np.intp)
        expected = distances.argsort(axis=1)[:, :20].ravel()
        if mode == "radius":
            options = {"radius": np.sort(distances[0])[19:21].mean()}
            expected = distances.argsort(axis=1)[np.sort(distances, axis=1) <= options["radius"]]
        assert_array_equal(search_index(index, queries[:count], **options).rows, expected)
    assert row_count == 40 or describe_engine(index).name != "numpy"


def test_repeated_searches_replace_the_single_pass_with_a_scan():
    X = np.random.default_rng(0).normal(size=(30_003, 40))
    index, names = Index(X[3:], "euclidean", {}), []
    for _ in range(6):
        assert_array_equal(search_index(index, X[:3], k=1).rows, cdist(X[:3], X[3:]).argmin(axis=1))
        names.append(describe_engine(index).name)
    assert names[0].endswith("single pass")
    assert names[-1] == "8-bit scan"


def test_engine_built_on_an_estimate_is_measured_once_the_job_is_large():
    """The first column's range leaves 8 bits unable to separate the rows of either half."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 48))
    X[:, 0] += rng.choice([-1e4, 1e4], len(X))
    search_index(index := Index(X, "euclidean", {}), X[:60], k=5)
    assert describe_engine(index).name == "8-bit scan"
    search_index(index, X[:1000], k=5)
    assert describe_engine(index).name != "8-bit scan"


@pytest.mark.parametrize(
    ("column_count", "convert", "query_count", "name_suffix"),
    [
        (2, np.asarray, 5000, "tree"),
        (64, np.asarray, 9000, "cells"),
        (9, sparse.csr_array, 50, "index"),
    ],
)
def test_engine_follows_the_structure_of_the_data(column_count, convert, query_count, name_suffix):
    X = convert(make_clusters(30_000, column_count))
    search_index(index := Index(X, "euclidean", {}), X[:query_count], k=5)
    name, reason, query_cost_ns = describe_engine(index)
    assert name.endswith(name_suffix)
    assert f"{name} {query_cost_ns / 1e3:.1f}" in reason


def test_engines_that_were_not_planned_have_no_cost_estimate():
    X = np.eye(3)
    forced, pairwise = make_index("tree", X), Index(X, "canberra", {})
    for index in forced, pairwise:
        search_index(index, X, k=1)
    assert describe_engine(forced) == ("tree", "requested", None)
    assert describe_engine(pairwise) == ("pairwise", "metric='canberra' has no lower bound", None)
