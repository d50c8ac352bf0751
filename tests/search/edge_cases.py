"""Edge-case data, and the assertion that engines answer it as the oracle does."""

from typing import NamedTuple

import numpy as np
import oracle
from forced_engines import ForcedFactory
from hypothesis import settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from vicino.search.index import Index
from vicino.search.metrics.registry import make_capped_metric
from vicino.search.neighbors import Neighbors
from vicino.search.params import RowFilter, SearchParams

# Around the sizes of SIMD vectors, panels, leaves, nodes and accumulation runs.
ROW_COUNTS = [1, 2, 7, 16, 17, 31, 32, 33, 63, 64, 65, 129, 300, 513, 1100]
COLUMN_COUNTS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 129, 193, 260]
BIT_EXACT_METRICS = {"euclidean", "manhattan", "chebyshev", "hamming", "jaccard", "capped"}
MODES = ["first", "ties", "radius", "leave one out", "groups"]


def _draw_mask(rng, X, fraction):
    return rng.random(X.shape) < fraction


def _repeat_rows(rng, X, distinct_count):
    return X[rng.integers(min(distinct_count, len(X)), size=len(X))]


# Each takes a random generator, normal values, and the dtype's largest decimal exponent.
DATA_GENERATORS = {
    "clusters": lambda r, X, e: _repeat_rows(r, X, 9) + X * 10.0 ** r.integers(-4, 0),
    "low rank": lambda r, X, e: X[:, [0, -1]] @ r.normal(size=(2, X.shape[1])),
    "ties": lambda r, X, e: X.round() * r.choice([1, 0.1]),
    "binary": lambda r, X, e: np.sign(X),
    "mostly zeros": lambda r, X, e: X * _draw_mask(r, X, r.choice([0.03, 0.3])),
    "duplicates": lambda r, X, e: _repeat_rows(r, X, r.choice([1, 3, 50])),
    "near duplicates": lambda r, X, e: (
        _repeat_rows(r, X, 4) * (1 + r.normal(size=X.shape) * 10.0 ** r.integers(-16, -4))
    ),
    "unequal columns": lambda r, X, e: X * 10.0 ** r.integers(-6, 7, X.shape[1]),
    "unequal rows": lambda r, X, e: X * 10.0 ** r.integers(-e, e, (len(X), 1)),
    "offset": lambda r, X, e: X + 10.0 ** r.integers(2, 13),
    "outliers": lambda r, X, e: np.where(_draw_mask(r, X, 0.01), X * 10.0 ** r.integers(2, 20), X),
    "sentinels": lambda r, X, e: np.where(
        _draw_mask(r, X, r.choice([0.003, 0.2])), r.choice([-9999, 1e20, 3.4e38, -(10.0**e)]), X
    ),
    "huge": lambda r, X, e: X * 10.0 ** r.choice([9, 15, 19, 30, e // 2, e - 9, e - 1]),
    "tiny": lambda r, X, e: X * 0.1 ** r.choice([9, 15, 22, 30, e // 2 + 6, e - 60, e + 6]),
}


class Case(NamedTuple):
    seed: int
    row_count: int
    column_count: int
    generators: list[str]
    k: int
    mode: str  # one of MODES


cases = st.builds(
    Case,
    seed=st.integers(0, 2**32),
    row_count=st.sampled_from(ROW_COUNTS[::-1]),
    column_count=st.sampled_from(COLUMN_COUNTS),
    generators=st.lists(st.sampled_from(list(DATA_GENERATORS)), max_size=3, unique=True),
    k=st.sampled_from([10, 1, 3, 32, 33, 100]),
    mode=st.sampled_from(MODES),
)


def limit_examples(count):
    return settings(max_examples=count, derandomize=True, database=None, deadline=None)


def make_data(case, dtypes):
    """Return rows, and queries that are like them, equal to them, or far outside them."""
    rng = np.random.default_rng(case.seed)
    X = rng.normal(size=(case.row_count + 10, case.column_count))
    max_exponent = 308 if dtypes[0] == "f8" else 38
    with np.errstate(all="ignore"):
        for name in sorted(case.generators, key=list(DATA_GENERATORS).index):
            X = np.nan_to_num(DATA_GENERATORS[name](rng, X, max_exponent))
        X, queries = X[10:], np.vstack([X[:10], X[-3:]])
        factors = 10.0 ** rng.integers(1, max_exponent // 3, (2, 1))
        queries[:2] = queries[:2] * factors + [[0], [1e3]]
        return _cast_values(X, dtypes[0]), _cast_values(queries, dtypes[1])


def _cast_values(values, dtype):
    if dtype == "u1":
        return (values * 40 + 100).clip(0, 255).astype(dtype)
    return values.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)


def make_index(engine, X, metric="euclidean", params=None, **options):
    return Index(X, metric, params or {}, engine_factory=ForcedFactory(engine), **options)


def search_index(
    index, queries, k=None, excluded_rows=None, excluded_groups=None, n_jobs=1, **options
):
    """Return all queries' neighbors, and assert that a forced engine is the one that ran."""
    params, results = SearchParams(k, **options), []
    if excluded_rows is not None or excluded_groups is not None:
        params = params._replace(row_filter=RowFilter(excluded_rows, excluded_groups))
    if (neighbors := index.search_single_query(queries, params)) is not None:
        results.append((np.zeros(1, int), neighbors))
    else:
        index.search(queries, params, lambda *result: results.append(result), n_jobs=n_jobs)
    assert index.engine_factory is None or index.engine_factory.has_run
    return Neighbors.from_partial_results(results)


def assert_neighbors_equal(actual, expected, message=""):
    for field in ("offsets", "rows", "distances"):
        assert_array_equal(getattr(actual, field), getattr(expected, field), f"{message} {field}")


def compute_oracle_distances(X, query, metric, params):
    if metric != "capped":
        return oracle.compute_distances(X, query, metric, **params)
    with np.errstate(over="ignore"):
        differences = np.minimum(abs(X.astype(float) - query), params["max_differences"])
    return oracle.compute_distances(differences, np.zeros(len(query)), "minkowski", p=params["p"])


def check_engines(
    engines, k, mode, X, queries, metric="euclidean", params=None, convert=np.asarray
):
    """Assert that the NumPy engine agrees with the oracle, and `engines` return the same bits."""
    options, groups, params = {"k": min(k, len(X)), "result_mode": "first"}, None, params or {}
    if mode == "leave one out":
        options["excluded_rows"] = np.arange(len(X))[-len(queries) :]
        queries = X[options["excluded_rows"]]
    matrix = np.array([compute_oracle_distances(X, query, metric, params) for query in queries])
    matrix[np.isnan(matrix)] = np.inf
    if mode == "ties":
        options["result_mode"] = "ties"
    elif mode == "radius":
        options = {"radius": np.sort(matrix[-4 % len(matrix)])[options["k"] - 1]}
    elif mode == "groups":
        groups, options["excluded_groups"] = np.arange(len(X)) % 3, np.arange(len(queries)) % 4
        matrix[options["excluded_groups"][:, None] == groups] = np.nan
    elif mode == "leave one out":
        matrix[np.arange(len(matrix)), options["excluded_rows"]] = np.nan

    def run_engine(engine):
        arguments = (make_capped_metric(**params), {}) if metric == "capped" else (metric, params)
        index = make_index(engine, convert(X), *arguments, groups=groups)
        return search_index(index, convert(queries), **options)

    expected = run_engine("numpy")
    for query, distances in enumerate(matrix):
        _assert_matches_oracle(expected.select_queries([query]), distances, options, metric)
    for engine in engines:
        assert_neighbors_equal(run_engine(engine), expected, engine)


def _assert_matches_oracle(actual, distances, options, metric):
    rows = oracle.find_neighbors(distances, np.count_nonzero(~np.isnan(distances)))
    if "radius" in options:
        rows = rows[distances[rows] <= options["radius"]]
    elif options["result_mode"] == "first":
        rows = rows[: options["k"]]
    else:
        kth = float(distances[rows[options["k"] - 1]])
        rows = rows[distances[rows] <= kth + kth * oracle.TIE_TOLERANCE]
    if metric in BIT_EXACT_METRICS:
        assert_array_equal(actual.rows, rows)
        assert_array_equal(actual.distances, distances[rows])
        return
    # The oracle's formula rounds differently, and so may reorder rows that nearly tie.
    tolerances = {"rtol": 1e-11, "atol": 1e-14 if metric in ("cosine", "correlation") else 1e-300}
    count = len(rows) if options.get("result_mode") == "first" else min(len(rows), len(actual.rows))
    assert len(set(actual.rows)) == len(actual.rows)
    assert_allclose(actual.distances, distances[actual.rows], **tolerances)
    assert_allclose(actual.distances[:count], distances[rows[:count]], **tolerances)
    if len(mismatched := distances[np.setxor1d(rows, actual.rows)]):
        boundary = options.get("radius", distances[rows[-1:]].sum())
        assert_allclose(mismatched, boundary, **tolerances)


def check_metric(engines, case, name, dtypes=("f8", "f8")):
    """Run `check_engines` on a case. `name` has the form "[sparse ]METRIC[ P]"."""
    X, queries = make_data(case, dtypes)
    metric, _, p = name.removeprefix("sparse ").partition(" ")
    rng, column_count = np.random.default_rng(case.seed), case.column_count
    params = {"p": float(p)} if p else {}
    if metric in ("weighted", "seuclidean", "mahalanobis"):  # these reject what they cannot scale
        X, queries = X.clip(-1e290, 1e290), queries.clip(-1e290, 1e290)
        weights = 10 ** rng.uniform(-3, 3, column_count)
    if metric == "weighted":
        metric, params["w"] = "minkowski", weights * (np.arange(column_count) % 4 < 3)
    elif metric == "seuclidean":
        params["V"] = weights
    elif metric == "mahalanobis":
        factor = rng.normal(size=(column_count, 2 * column_count)) * weights[:, None]
        params["VI"] = factor @ factor.T
    elif metric == "capped":
        median = float(np.sort(abs(X), axis=None)[X.size // 2]) or 1
        params["max_differences"] = rng.choice([median / 9, median, 1, np.inf], column_count)
    elif metric == "haversine":
        X, queries = (np.fmod(rows[:, [0, -1]], [1.57, 3.14]) for rows in (X, queries))
    elif metric == "nan_euclidean":
        X, queries = (np.where(_draw_mask(rng, rows, 0.3), np.nan, rows) for rows in (X, queries))
    convert = sparse.csr_array if name.startswith("sparse") else np.asarray
    check_engines(engines, case.k, case.mode, X, queries, metric, params, convert)
