"""Without `needs_exact_order`, only uncertain candidates are re-ranked, and no neighbor changes."""

import numpy as np
import pytest
from edge_cases import cases, limit_examples, make_data, make_index, search_index
from hypothesis import given
from numpy.testing import assert_array_equal
from scipy import sparse

from vicino.kernels.norms import Manhattan
from vicino.search.engines import numpy_engine
from vicino.search.engines.base import TIE_MARGIN, Candidates, QueryBatch
from vicino.search.engines.tree.engine import TreeEngine
from vicino.search.metrics.space import MetricSpace
from vicino.search.neighbors import Neighbors
from vicino.search.rerank import find_uncertain

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("k", [1, 5, 32, 60])
@pytest.mark.parametrize("absolute_margin", [0, 1.5])
def test_numpy_rule_agrees_with_the_kernel(k, absolute_margin):
    """Distances are positive integers, so none is within rounding of a rule's boundary."""
    rng = np.random.default_rng(0)
    X, queries = rng.integers(30, size=(700, 2)) * 1.0, rng.integers(30, size=(200, 2)) + 0.5
    engine = TreeEngine(MetricSpace(X, Manhattan(1.0)), 1)
    batch = QueryBatch(queries, k, np.full(200, np.inf), TIE_MARGIN, np.full(200, absolute_margin))
    unordered_batch = batch._replace(needs_exact_order=False)
    exact, partial = (
        Neighbors.from_partial_results([candidates[:2] for candidates in engine.search_batch(each)])
        for each in (batch, unordered_batch)
    )
    is_uncertain = find_uncertain(Candidates(np.arange(200), exact), unordered_batch)
    assert is_uncertain.any()
    assert k == 1 or not is_uncertain.all()
    certain_in_numpy = set(
        zip(exact.query_indices[~is_uncertain], exact.rows[~is_uncertain], strict=True)
    )
    is_skipped = partial.distances == 0
    certain_in_kernel = set(
        zip(partial.query_indices[is_skipped], partial.rows[is_skipped], strict=True)
    )
    assert certain_in_kernel <= certain_in_numpy
    # For a larger k, the kernel knows only an upper bound on the k-th distance.
    assert k > 32 or certain_in_kernel == certain_in_numpy


def get_boundary_ties(neighbors, k):
    """Return the mask of entries that tie across rank k."""
    starts, stops = neighbors.compute_tie_ranks()
    return (starts < k) & (stops > k) & (neighbors.distances > 0)


def assert_same_neighbor_sets(index, queries, expected, **options):
    actual = search_index(index, queries, needs_exact_order=False, **options)
    assert_array_equal(actual.offsets, expected.offsets)
    actual_keys, expected_keys = (
        each.query_indices * len(index) + each.rows for each in (actual, expected)
    )
    assert_array_equal(np.sort(actual_keys), np.sort(expected_keys))
    is_tied = get_boundary_ties(expected, options["k"])
    assert_array_equal(actual_keys[is_tied], expected_keys[is_tied])
    assert_array_equal(actual.distances[is_tied], expected.distances[is_tied])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "seuclidean"])
@limit_examples(60)
@given(case=cases)
def test_unordered_results_have_the_same_rows(metric, case):
    X, queries = (rows.clip(-1e290, 1e290) for rows in make_data(case, ("f8", "f8")))
    params = {"V": np.full(X.shape[1], 3.0)} if metric == "seuclidean" else {}
    options = {"k": min(case.k, len(X)), "result_mode": "first" if case.seed % 2 else "ties"}
    expected = search_index(make_index("numpy", X, metric, params), queries, **options)
    engines = ["tree", "8-bit scan", "float scan", "8-bit single pass", "float scan in 128 cells"]
    for engine in ["numpy", *engines]:
        assert_same_neighbor_sets(
            make_index(engine, X, metric, params), queries, expected, **options
        )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize(
    ("engine", "convert"),
    [("numpy", np.asarray), ("numpy", sparse.csr_array), ("inverted index", sparse.csr_array)],
    ids=["k-d tree", "sparse matrix", "inverted index"],
)
def test_approximate_candidates_with_ties(monkeypatch, metric, engine, convert):
    monkeypatch.setattr(numpy_engine, "MIN_TREE_QUERY_COUNT", 1)
    values = np.random.default_rng(0).integers(-4, 5, size=(800, 4)) / 10
    X, queries = convert(values[100:]), convert(values[:100])
    index, options = make_index(engine, X, metric), {"k": 7, "result_mode": "ties"}
    expected = search_index(index, queries, **options)
    assert get_boundary_ties(expected, 7).any()
    assert_same_neighbor_sets(index, queries, expected, **options)
