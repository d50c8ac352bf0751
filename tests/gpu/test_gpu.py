"""The GPU engine, on CPU tensors and also on a GPU where there is one."""

import os
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import oracle
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import vicino
from vicino import NearestNeighbors

torch = pytest.importorskip("torch")
gpu = pytest.importorskip("vicino.search.engines.gpu")

few_examples = settings(
    max_examples=40, derandomize=True, deadline=None, suppress_health_check=HealthCheck
)
seeds = st.integers(0, 2**32)
DATA_GENERATORS = {
    "normal": lambda X, rng: X,
    "tied": lambda X, rng: X.round() / 10,
    "offset": lambda X, rng: X + 1e12,
    "tiny": lambda X, rng: X * 1e-300,
    "huge": lambda X, rng: X * 1e300,
    "unequal columns": lambda X, rng: X * 10.0 ** rng.integers(-6, 6, X.shape[1]),
    "far clusters": lambda X, rng: X + rng.choice([-300, 300], (len(X), 1)),
    "outliers": lambda X, rng: (
        X * rng.choice([1, 1e3, 1e200], (len(X), 1), p=OUTLIER_PROBABILITIES)
    ),
    "constant": lambda X, rng: X * 0 + 3,
    "float32": lambda X, rng: X.astype(np.float32),
    "uint8": lambda X, rng: (X > 0).astype(np.uint8),
}
OUTLIER_PROBABILITIES = [0.99, 0.005, 0.005]


@st.composite
def datasets(draw):
    """Return training rows, and queries of which some are training rows."""
    rng = np.random.default_rng(draw(seeds))
    row_count, column_count = (
        draw(st.sampled_from([700, 129, 2])),
        draw(st.sampled_from([13, 1, 3, 70])),
    )
    X = DATA_GENERATORS[draw(st.sampled_from(list(DATA_GENERATORS)))](
        rng.normal(size=(row_count + 6, column_count)), rng
    )
    return X[:row_count], X[-8:]


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """The device on which device="cuda" allocates its tensors."""
    if request.param == "cpu":
        monkeypatch.setattr(gpu, "find_device", lambda name: torch.device("cpu"))
    elif not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


def draw_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def assert_same_as_cpu(X, queries, **params):
    actual, expected = (
        NearestNeighbors(device=name, **params).fit(X).kneighbors(queries)
        for name in ("cuda", "cpu")
    )
    assert_array_equal(actual, expected)


@few_examples
@given(datasets(), st.sampled_from([1, 5, 40, 700]))
def test_neighbors_equal_the_oracle(device, dataset, k):
    X, queries = dataset
    k = min(k, len(X))
    actual = NearestNeighbors(n_neighbors=k, device="cuda").fit(X).kneighbors(queries)
    for query, distances, rows in zip(queries, *actual, strict=True):
        expected = oracle.compute_distances(X, query)
        assert_array_equal(rows, oracle.find_neighbors(expected, k))
        assert_array_equal(distances, expected[rows])


@few_examples
@given(datasets(), st.sampled_from([0, 0.02, 0.5, 1]))
def test_radius_includes_rows_on_the_boundary(device, dataset, fraction):
    X, queries = dataset
    radius = np.quantile(oracle.compute_distances(X, queries[0]), fraction, method="lower")
    _, actual = NearestNeighbors(radius=radius, device="cuda").fit(X).radius_neighbors(queries)
    for query, rows in zip(queries, actual, strict=True):
        expected = oracle.compute_distances(X, query)
        assert_array_equal(rows, oracle.find_neighbors(expected, (expected <= radius).sum()))


@few_examples
@given(datasets(), st.sampled_from(["euclidean", "cosine"]))
def test_every_tied_row_votes(device, dataset, metric):
    X, queries = dataset
    y = np.arange(len(X)) % 3
    model = vicino.KNeighborsClassifier(2, metric=metric, device="cuda").fit(X, y)
    actual = model.predict_proba(queries)
    assert_array_equal(actual, model.set_params(device="cpu").fit(X, y).predict_proba(queries))
    if metric == "euclidean":
        weights = [
            oracle.compute_vote_weights(oracle.compute_distances(X, query), 2) for query in queries
        ]
        assert_allclose(actual, [oracle.compute_probabilities(each, y) for each in weights])


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("cosine", {}),
        ("correlation", {}),
        ("seuclidean", {"V": [1, 9, 0.1]}),
        ("mahalanobis", {"VI": np.eye(3) + 0.5}),
        ("haversine", {}),
    ],
)
def test_metrics_that_reduce_to_euclidean(device, metric, params):
    X = np.tanh(draw_normal(500, 2 if metric == "haversine" else 3))
    model = NearestNeighbors(metric=metric, metric_params=params, device="cuda").fit(X[20:])
    for query, rows in zip(X[:20], model.kneighbors(X[:20])[1], strict=True):
        expected = oracle.compute_distances(X[20:], query, metric, **params)
        assert_array_equal(rows, oracle.find_neighbors(expected, 5))
    assert_same_as_cpu(X, None, metric=metric, metric_params=params)


@pytest.mark.parametrize("sign", [-1, 1])
def test_worst_case_accumulation_error_changes_no_result(device, monkeypatch, sign):
    compute_exact = gpu.compute_products

    def compute_skewed_products(queries, rows):
        error = compute_exact(queries.abs(), rows.abs()) * (rows.shape[1] * 1.5 * 2.0**-23)
        error[:, ::2] *= -1
        return compute_exact(queries, rows) + sign * error

    monkeypatch.setattr(gpu, "compute_products", compute_skewed_products)
    X = draw_normal(600, 200).round()
    X[::3] += 256
    assert_same_as_cpu(X, X[:60])


@pytest.mark.parametrize("column_count", [16, 144, 784, 8192])
def test_products_keep_their_bound_under_any_setting(device, request, column_count):
    allow = partial(setattr, torch.backends.cuda.matmul, "allow_fp16_accumulation")
    request.addfinalizer(partial(allow, False))
    # Terms of one sign make truncation errors accumulate.
    codes = torch.tensor(abs(draw_normal(256, column_count)) + 0.01, device=device).half()
    expected = codes.double() @ codes.double().T
    for allowed in (False, True):
        allow(allowed)
        with torch.autocast(device, torch.bfloat16):
            actual = gpu.compute_products(codes, codes)
        assert (actual / expected - 1).abs().max() < column_count * 1.5 * 2.0**-23


def test_filter_is_selective_despite_an_offset_and_outliers(device, monkeypatch):
    filter_rows, sizes = gpu.GpuEngine._filter_rows, []

    def count_candidates(*arguments):
        actual = filter_rows(*arguments)
        sizes.extend(actual[0])
        return actual

    monkeypatch.setattr(gpu.GpuEngine, "_filter_rows", count_candidates)
    X = draw_normal(20_000, 128) + 1e9
    X[100::500] *= 1e30
    NearestNeighbors(n_neighbors=10, device="cuda").fit(X[50:]).kneighbors(X[:50])
    assert 10 <= np.mean(sizes) < 15


def test_differences_below_float16_precision(device):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8, 3)).repeat(80, axis=0) + rng.normal(size=(640, 3)) / 1000
    assert_same_as_cpu(X, None)


def test_clipped_rows_do_not_lower_the_threshold(device):
    X = np.append(draw_normal(1000), [1e6, -20, 15])[:, None]
    assert_same_as_cpu(X, np.geomspace(10, 1e7, 60)[:, None], n_neighbors=1)


def test_distances_that_overflow_tie(device):
    X = np.linspace(1.7e308, 1e308, 300)[:, None]
    assert_same_as_cpu(X, -X[:3])


def test_low_memory_and_many_threads(device, monkeypatch):
    monkeypatch.setattr(gpu, "_get_free_bytes", lambda device: 1 << 21)
    assert_same_as_cpu(draw_normal(1500, 30).round(), None, n_jobs=3)


@pytest.mark.parametrize("groups", [None, np.arange(300) % 7, np.arange(300) > 8])
def test_tuning_scores_are_the_same(device, groups):
    X = draw_normal(300, 4).round(1)
    actual, expected = (
        vicino.KNeighborsRegressorCV([1, 7], device=name).fit(X, X[:, 0], groups=groups)
        for name in ("cuda", "cpu")
    )
    assert actual.best_estimator_.device == "cuda"
    scores = (model.cv_results_["mean_test_score"] for model in (actual, expected))
    np.testing.assert_allclose(*scores, rtol=1e-13)  # batches are summed in another order


def test_added_rows_duplicates_and_pickling(device):
    X = np.sign(draw_normal(1600, 4))
    model = NearestNeighbors(device="cuda").fit(X[:1500]).partial_fit(X[1500:])
    expected = NearestNeighbors().fit(X).kneighbors(X[:20], 120)
    assert_array_equal(model.kneighbors(X[:20], 120), expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).kneighbors(X[:20], 120), expected)
    assert [engine.name for engine in model._index.describe_engines()] == ["gpu on cuda"] * 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_tensors_are_accepted(device, dtype):
    X = draw_normal(50, 3).round()
    tensor = torch.tensor(X, dtype=dtype, device=device, requires_grad=True)
    actual = NearestNeighbors(device="cuda").fit(tensor).kneighbors(tensor)
    assert_array_equal(actual, NearestNeighbors().fit(X).kneighbors(X))


@pytest.mark.parametrize(
    ("params", "X", "message"),
    [
        ({"device": "gpu"}, np.eye(3), "'device' parameter"),
        ({"device": "cuda:99"}, np.eye(3), "not available"),
        ({"device": "cuda", "p": 1}, np.eye(3), "no manhattan metric"),
        ({"device": "cuda", "metric": "nan_euclidean"}, np.eye(3), "no nan_euclidean metric"),
        ({"device": "cuda"}, sparse.eye_array(3), "no sparse X"),
    ],
)
def test_unsupported_input_raises(params, X, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(**params).fit(X)


def test_insufficient_memory_raises(device, monkeypatch):
    monkeypatch.setattr(gpu, "_get_free_bytes", lambda device: 10)
    with pytest.raises(MemoryError, match="does not fit"):
        NearestNeighbors(device="cuda").fit(np.eye(3))


def test_only_a_gpu_needs_torch():
    script = """
import sys, vicino
vicino.NearestNeighbors().fit([[0], [1]]).kneighbors([[0]], 1)
assert "torch" not in sys.modules
class NoTorch:
    def find_spec(name, *rest):
        if name == "torch":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoTorch)
vicino.NearestNeighbors(device="cuda").fit([[0]])
"""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert "ImportError: device='cuda' needs PyTorch" in result.stderr
