"""Every engine returns the oracle's answer, with the same bits as every other engine."""

import numpy as np
import oracle
import pytest
from edge_cases import (
    MODES,
    Case,
    assert_neighbors_equal,
    cases,
    check_engines,
    check_metric,
    limit_examples,
    make_index,
    search_index,
)
from forced_engines import BUCKETED_TREE, FACTORIES, ROW_PARALLEL_SUFFIX
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from vicino.search import cost_model
from vicino.search.engines import inverted_index, numpy_engine
from vicino.search.index import Index
from vicino.search.metrics.registry import resolve_metric
from vicino.search.metrics.space import MetricSpace
from vicino.search.neighbors import Neighbors

pytestmark = pytest.mark.filterwarnings("error")

QUANTIZED_PASS = "8-bit single pass" + ROW_PARALLEL_SUFFIX
FLOAT_PASS = "float single pass" + ROW_PARALLEL_SUFFIX
QUANTIZED_IVF, FLOAT_IVF = "8-bit scan in 128 cells", "float scan in 128 cells"
QUANTIZED_PCA = "8-bit scan on 5 principal axes"
BASIC_ENGINES = ["tree", "8-bit scan", "float scan", QUANTIZED_PASS]

_EUCLIDEAN_SPACE = MetricSpace(np.eye(2), resolve_metric("euclidean", {}, 2).norm)
EUCLIDEAN_ENGINES = [
    *(
        name + ROW_PARALLEL_SUFFIX * ("single pass" in name)
        for name, factory in FACTORIES.items()
        if name != "numpy" and factory.supports_space(_EUCLIDEAN_SPACE)
    ),
    BUCKETED_TREE,
    "float scan" + ROW_PARALLEL_SUFFIX,
    QUANTIZED_PCA + ROW_PARALLEL_SUFFIX,
]
ENGINES_BY_METRIC = {
    "manhattan": [*BASIC_ENGINES, QUANTIZED_IVF, FLOAT_IVF],
    "chebyshev": ["tree", "8-bit scan", QUANTIZED_IVF, QUANTIZED_PASS],
    "minkowski 0.5": ["tree", "float scan", FLOAT_PASS],
    **{f"minkowski {p}": ["tree", "float scan"] for p in (3, 100, 5000)},
    "hamming": ["8-bit scan", QUANTIZED_PASS],
    "jaccard": ["8-bit scan", "8-bit scan" + ROW_PARALLEL_SUFFIX],
    "nan_euclidean": ["float scan", FLOAT_PASS],
    "capped 1": ["tree", "float scan", FLOAT_IVF],
    "capped 2": ["float scan", FLOAT_PASS, FLOAT_IVF],
    **dict.fromkeys(["sqeuclidean", "cosine", "correlation", "haversine"], BASIC_ENGINES),
    **dict.fromkeys(["seuclidean", "mahalanobis", "weighted 1"], BASIC_ENGINES),
    **{f"sparse {name}": ["inverted index"] for name in ("euclidean", "manhattan", "cosine")},
}


@limit_examples(150)
@given(cases)
def test_euclidean(case):
    check_metric(EUCLIDEAN_ENGINES, case, "euclidean")


@pytest.mark.parametrize("metric", ENGINES_BY_METRIC)
@limit_examples(30)
@given(case=cases)
def test_other_metrics(metric, case):
    check_metric(ENGINES_BY_METRIC[metric], case, metric)


@pytest.mark.parametrize(
    ("dtypes", "engines"),
    [
        (("f4", "f4"), EUCLIDEAN_ENGINES),
        (("u1", "u1"), ["tree", "8-bit scan"]),
        (("f4", "f8"), ["tree", "8-bit scan"]),
    ],
    ids=["float32", "uint8", "mixed"],
)
@limit_examples(40)
@given(case=cases)
def test_other_dtypes(dtypes, engines, case):
    check_metric(engines, case, "euclidean", dtypes)


@pytest.mark.parametrize(
    ("engine", "metric", "convert"),
    [
        ("tree", "hamming", np.asarray),
        ("tree", "euclidean", sparse.csr_array),
        ("8-bit scan", "nan_euclidean", np.asarray),
        ("float scan", "jaccard", np.asarray),
        ("8-bit single pass", "jaccard", np.asarray),
        (QUANTIZED_IVF, "hamming", np.asarray),
        (QUANTIZED_PCA, "manhattan", np.asarray),
        ("inverted index", "euclidean", np.asarray),
        ("float scan", "canberra", np.asarray),
    ],
)
def test_unsupported_engine_raises(engine, metric, convert):
    X = convert(np.eye(3))
    with pytest.raises(ValueError, match=f"The {engine} engine does not support"):
        search_index(make_index(engine, X, metric), X, k=1)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("mode", ["ties", "radius"])
def test_sparse_rows_with_frequent_and_rare_columns(monkeypatch, mode, metric):
    monkeypatch.setattr(inverted_index, "CACHE_BYTES", 0)  # forces several row blocks
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1013, 60)) * (rng.random((1013, 60)) < 1 / np.arange(1, 61))
    check_engines(["inverted index"], 40, mode, X[13:], X[:13], metric, convert=sparse.csr_array)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_sparse_rows_with_64_bit_indices(metric):
    def convert_rows(rows):
        rows = sparse.csr_array(rows)
        rows.indices, rows.indptr = rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
        return rows

    X = np.random.default_rng(0).normal(size=(50, 9)).round()
    check_engines(["inverted index"], 5, "first", X, X[:5], metric, convert=convert_rows)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("k", "column_count"), [(3, 3), (100, 3), (70, 30)])
def test_duplicate_rows(mode, k, column_count):
    X = np.random.default_rng(0).integers(4, size=(3000, 3)).repeat(column_count // 3, axis=1) / 10
    assert Index(X, "euclidean", {}).duplicates is not None
    check_engines(BASIC_ENGINES, k, mode, X, X[:9] + 0.05)


@pytest.mark.parametrize("k", [3, 100])
def test_ties_overflow_the_candidate_buffer(k):
    corners = (np.arange(4096)[:, None] >> np.arange(12) & 1).astype(float)
    queries = np.array([[0.5], [0.0], [0.5]]).repeat(12, axis=1)
    check_engines(EUCLIDEAN_ENGINES, k, "ties", corners, queries)


@pytest.mark.parametrize("mode", ["first", "ties", "groups"])
@pytest.mark.parametrize("k", [1, 10, 300])
@pytest.mark.parametrize("decimals", [0, 9])
def test_candidates_after_a_short_seed_phase(monkeypatch, mode, k, decimals):
    monkeypatch.setattr(cost_model, "get_seed_row_count", lambda *_: 2 * k)
    X = np.random.default_rng(0).normal(size=(2513, 7)).round(decimals)
    check_engines(EUCLIDEAN_ENGINES, k, mode, X[13:], X[:13])


@pytest.mark.parametrize("sigma", [0.01, 1])
@pytest.mark.parametrize("spike", [30, 300, 3000])
def test_rows_parallel_to_the_query_quantization_residual(sigma, spike):
    """Except for its spike, a query quantizes to zeros. These rows attain the error bound."""
    rng = np.random.default_rng(0)
    signs = np.append(0, rng.choice([-1, 1], 63))
    lengths = rng.lognormal(sigma=sigma, size=(40, 1))
    X = np.repeat(lengths * signs, 2, axis=0) * np.tile([[1], [-1]], (40, 1))
    queries = np.outer(spike / np.array([190, 260, 400]), signs) + spike * (signs == 0)
    for k in (1, 5, 20, 40):
        check_engines(["8-bit scan"], k, "radius", X, queries)


@pytest.mark.parametrize("k", [1, 40])
@pytest.mark.parametrize(("offset", "filter_count"), [(0, 1), (1e4, 2)])
def test_single_pass_falls_back_to_floats_on_false_positives(k, offset, filter_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6010, 12))
    X[:, 0] += rng.choice([-offset, offset], len(X))
    check_engines([QUANTIZED_PASS], k, "ties", X[10:], X[:10])
    search_index(index := make_index(QUANTIZED_PASS, X[10:]), X[:10], k=k)
    assert (
        index._segments[0].planner.engine.engine.get_encoder.cache_info().currsize == filter_count
    )


@pytest.mark.parametrize("scale", [1, 1e-100, 1e100])
def test_rows_that_cancel_when_centered(scale):
    X = np.random.default_rng(0).normal(size=(600, 3))
    X = np.vstack([X[:200] * 1e-16, X[200:] + 3]) * scale
    check_engines(ENGINES_BY_METRIC["manhattan"], 5, "first", X, X[:20] * 1.1, "manhattan")


def test_high_power_of_the_largest_floats():
    X, queries = np.array([[1.7e308], [1.5e308], [1.6e308]]), np.zeros((1, 1))
    check_engines(["tree", "float scan"], 2, "first", X, queries, "minkowski", {"p": 5000})


@pytest.mark.parametrize("engine", ["numpy", *BASIC_ENGINES])
@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean"])
def test_squares_that_underflow_tie(engine, metric):
    X = np.column_stack([np.ones(300), np.arange(300) * 1e-170])
    assert_array_equal(search_index(make_index(engine, X, metric), X[-1:], k=3).rows, [0, 1, 2])


@pytest.mark.parametrize("engine", ["numpy", *BASIC_ENGINES])
@pytest.mark.parametrize("needs_exact_order", [False, True])
def test_squares_that_overflow_tie(engine, needs_exact_order):
    X = np.append(np.arange(300, 0, -1) * 1e160, [2, 1])[:, None]
    index, queries = make_index(engine, X, "sqeuclidean"), np.array([[0], [-1e170]])
    neighbors = search_index(index, queries, k=4, needs_exact_order=needs_exact_order)
    assert_array_equal(neighbors.rows, [301, 300, 0, 1, 0, 1, 2, 3])
    assert_array_equal(neighbors.distances, [1, 4, *[np.inf] * 6])


@pytest.mark.parametrize("engine", BASIC_ENGINES)
def test_a_few_queries_with_ties_among_many(engine):
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(400, 3)), rng.normal(size=(1500, 3))
    X[:9] = X[9:18]
    neighbors = search_index(make_index(engine, X), queries, k=5, result_mode="ties")
    assert 0 < (neighbors.sizes > 5).mean() < 0.1
    for query, rows in zip(queries, np.split(neighbors.rows, neighbors.offsets[1:-1]), strict=True):
        distances = np.linalg.norm(X - query, axis=1)
        assert_array_equal(np.sort(rows), np.flatnonzero(distances <= np.sort(distances)[4]))


def test_float32_rows_whose_differences_overflow_float32():
    generators = ["unequal columns", "sentinels", "unequal rows"]
    case = Case(1932971529, 300, 63, generators, 17, "leave one out")
    check_metric(EUCLIDEAN_ENGINES, case, "euclidean", ("f4", "f4"))


@pytest.mark.parametrize("metric", ["chebyshev", "manhattan"])
def test_float_scan_clips_queries_and_rows(metric):
    X = np.random.default_rng(0).normal(size=(300, 2)) * [1e301, 1e293]
    check_engines(["float scan"], 5, "first", X[10:], X[:10], metric)


@pytest.mark.parametrize("column_count", [1, 3, 67])
@pytest.mark.parametrize("mode", ["ties", "radius"])
def test_rows_too_near_the_center_to_quantize(column_count, mode):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, column_count))
    X[:200] *= 10.0 ** rng.uniform(-22, -15, (200, 1))
    X[::7] = 0
    check_engines(["8-bit scan", QUANTIZED_IVF, QUANTIZED_PCA], 50, mode, X, X[::23])


@pytest.mark.parametrize("engine", ["numpy", *EUCLIDEAN_ENGINES])
def test_added_rows_and_threads_change_no_result(engine):
    X = np.random.default_rng(0).integers(5, size=(2500, 3)).astype(float)
    X[2000:] += 0.5
    options = {"k": 40, "result_mode": "ties", "excluded_rows": np.arange(0, 2500, 3)}
    index = make_index(engine, X[:1900])
    index.append_rows(X[1900:])
    expected = search_index(make_index("numpy", X), X[::3], **options)
    assert_neighbors_equal(search_index(index, X[::3], n_jobs=3, **options), expected)


@pytest.mark.parametrize(
    "engine", ["tree", QUANTIZED_IVF, "float scan on 5 principal axes in 16 cells"]
)
def test_queries_reordered_for_locality(engine):
    X = np.random.default_rng(0).normal(size=(40_000, 8)) * [9, 9, 1, 1, 0.1, 0.1, 0.1, 0.1]
    index, queries = make_index(engine, X[:39_000]), X[::13] + 0.01
    index.append_rows(X[39_000:])
    neighbors = search_index(index, queries, k=3, n_jobs=2)
    for query in range(0, len(queries), 97):
        expected = oracle.find_neighbors(oracle.compute_distances(X, queries[query]), 3)
        assert_array_equal(neighbors.select_queries([query]).rows, expected)


@pytest.mark.parametrize("engine", [name for name in EUCLIDEAN_ENGINES if name in FACTORIES])
@pytest.mark.parametrize("result_mode", ["first", "ties"])
def test_single_query_path(engine, result_mode):
    """The last query ties with more rows than its buffer holds, and falls back to a batch."""
    corners = (np.arange(512)[:, None] >> np.arange(9) & 1).astype(float)
    queries = np.vstack([np.random.default_rng(0).random((5, 9)), corners[:2], [[0.5] * 9]])
    index = make_index(engine, corners)
    for k in (1, 4, 40):
        expected = search_index(index, queries, k=k, result_mode=result_mode)
        results = [
            (np.array([number]), search_index(index, query[None], k=k, result_mode=result_mode))
            for number, query in enumerate(queries)
        ]
        assert_neighbors_equal(Neighbors.from_partial_results(results), expected)
    assert 15 <= index.engine_factory.single_query_count <= 21


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "haversine"])
@limit_examples(40)
@given(case=cases, column_count=st.integers(4, 8))
def test_numpy_engine_with_kd_tree(metric, case, column_count):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numpy_engine, "MIN_TREE_QUERY_COUNT", 1)
        check_metric([], case._replace(row_count=700, column_count=column_count), metric)


@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("f4", "f4"), ("u1", "f4")])
@limit_examples(40)
@given(case=cases)
def test_numpy_engine_with_gemm(dtypes, case):
    check_metric([], case._replace(row_count=1100, column_count=260), "euclidean", dtypes)


def test_numpy_engine_with_threaded_gemm():
    X = np.random.default_rng(0).normal(size=(9000, 128)) + 50
    neighbors = search_index(make_index("numpy", X[9:]), X[:9], k=4, n_jobs=3)
    expected = [oracle.find_neighbors(oracle.compute_distances(X[9:], query), 4) for query in X[:9]]
    assert_array_equal(neighbors.rows, np.concatenate(expected))
