"""A row of weight 0 is inactive: results equal a fit without it, under the original row indices."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone

import vicino
from vicino.search import out_of_core
from vicino.search.index import Index
from vicino.search.params import RowFilter, SearchParams

K = 4


def generate_data(row_count=120, has_duplicates=False):
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(row_count, 2)) * 1.0 if has_duplicates else rng.random((row_count, 3))
    weights = rng.integers(3, size=row_count) * rng.uniform(1, 2, row_count)
    weights[0] = 1
    return X, rng.integers(3, size=row_count), weights, rng.random((9, X.shape[1]))


def assert_equals_subset_fit(model, X, y, weights, queries):
    """Compare `model`, which holds all the rows, with a fit on those of weight above 0."""
    active, inactive = np.flatnonzero(weights), np.flatnonzero(weights == 0)
    reference = clone(model).fit(X[active], y[active], weights[active])
    method = "predict_proba" if hasattr(model, "classes_") else "predict"
    predict, predict_expected = getattr(model, method), getattr(reference, method)
    for batch in queries, queries[:1], queries[:1]:
        assert_allclose(predict(batch), predict_expected(batch), atol=1e-9)
    assert_allclose(predict(None)[active], predict_expected(None), atol=1e-9)
    assert_allclose(predict(None)[inactive], predict_expected(X[inactive]), atol=1e-9)
    assert_array_equal(
        model.explain(queries)["neighbor"], active[reference.explain(queries)["neighbor"]]
    )
    search = "kneighbors" if hasattr(model, "kneighbors") else "radius_neighbors"
    for batch, query_indices in (queries, slice(None)), (None, active):
        graph, expected = (
            getattr(estimator, f"{search}_graph")(batch, mode="distance")
            for estimator in (model, reference)
        )
        assert graph.shape[1] == len(y)
        assert_array_equal(graph[query_indices].indices, active[expected.indices])
        assert_array_equal(graph[query_indices].data, expected.data)


MODELS = [
    vicino.KNeighborsClassifier(K, class_weight="balanced"),
    vicino.KNeighborsClassifier("sqrt", ties="first", metric="cosine"),
    vicino.KNeighborsRegressor(K, weights="distance"),
    vicino.KNeighborsRegressor(K, aggregate="linear"),
    vicino.KNeighborsRegressor(K, aggregate="median", metric="canberra"),
    vicino.RadiusNeighborsClassifier(0.9, weights="rank"),
    vicino.RadiusNeighborsRegressor(0.9),
]


@pytest.mark.parametrize("has_duplicates", [False, True])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_fit(model, has_duplicates):
    X, y, weights, queries = generate_data(500 if has_duplicates else 120, has_duplicates)
    model = clone(model).fit(X, y, weights)
    assert (model._index.duplicates is not None) == has_duplicates
    assert_equals_subset_fit(model, X, y, weights, queries)


@pytest.mark.parametrize("has_duplicates", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("zero_slice", [slice(0), slice(400, 420), slice(420, None)], ids=str)
def test_partial_fit_and_persistence(zero_slice, container, has_duplicates, tmp_path):
    X, y, weights, queries = generate_data(460, has_duplicates)
    weights[zero_slice] = 0
    X, model = container(X), vicino.KNeighborsRegressor(K)
    for batch in slice(400), slice(400, 420), slice(420, 460):
        model.partial_fit(X[batch], y[batch], weights[batch]).predict(queries)
    vicino.save(model, path := tmp_path / "model.vicino")
    for restored in model, vicino.load(path), pickle.loads(pickle.dumps(model)):
        assert_equals_subset_fit(restored, X, y, weights, queries)


def test_first_zero_weight_in_partial_fit():
    X, y, weights, queries = generate_data()
    weights[:70] = weights[100:] = 1
    model = vicino.KNeighborsClassifier(K).fit(X[:70], y[:70])
    model.partial_fit(X[70:100], y[70:100], sample_weight=weights[70:100])
    assert_equals_subset_fit(model.partial_fit(X[100:], y[100:]), X, y, weights, queries)


@pytest.mark.parametrize("engine", ["tree", "8-bit scan"])
def test_compiled_engines(engine, use_engine):
    X, y, weights, queries = generate_data(400)
    use_engine(engine)
    model = vicino.KNeighborsClassifier(K).fit(X, y, weights)
    assert_equals_subset_fit(model, X, y, weights, queries)


@pytest.fixture
def map_out_of_core(tmp_path, monkeypatch):
    monkeypatch.setattr(out_of_core, "MAX_INDEXED_MAP_BYTES", 0)
    monkeypatch.setattr(out_of_core, "WINDOW_ELEMENT_COUNT", 200)

    def map_rows(rows):
        np.save(tmp_path / "rows.npy", rows)
        return np.load(tmp_path / "rows.npy", mmap_mode="r")

    return map_rows


@pytest.mark.parametrize("has_duplicates", [False, True])
def test_out_of_core(has_duplicates, map_out_of_core):
    X, y, weights, queries = generate_data(500, has_duplicates)
    model = vicino.KNeighborsRegressor(K).fit(map_out_of_core(X), y, weights)
    assert_equals_subset_fit(model, X, y, weights, queries)


@pytest.mark.parametrize("has_zeros", [True, False])
@pytest.mark.parametrize("storage", ["dense", "sparse", "memory map"])
@pytest.mark.parametrize("model", [MODELS[2], MODELS[6]], ids=repr)
def test_precomputed(model, storage, has_zeros, map_out_of_core):
    X, y, weights, queries = generate_data()
    X[60:], weights = X[0], weights + (not has_zeros)  # identical rows of the matrix

    def compute_distances(rows):
        distances = cdist(rows, X)
        if storage != "sparse":
            return distances
        return sparse.csr_array((distances.ravel(), np.indices(distances.shape).reshape(2, -1)))

    matrix = map_out_of_core(cdist(X, X)) if storage == "memory map" else compute_distances(X)
    precomputed = clone(model).set_params(metric="precomputed").fit(matrix, y, weights)
    reference = clone(model).fit(X, y, weights)
    assert_allclose(precomputed.predict(compute_distances(queries)), reference.predict(queries))
    assert_allclose(precomputed.predict(None), reference.predict(None))


def test_sparse_graph_with_too_few_present_entries():
    model = vicino.KNeighborsRegressor(2, metric="precomputed")
    model.fit(np.ones((3, 3)), [1, 2, 3], [1, 0, 1])
    with pytest.raises(ValueError, match="row 0 of the precomputed graph has only 1"):
        model.predict(sparse.csr_array([[1.0, 2.0, 0.0]]))


def test_too_few_active_rows():
    model = vicino.KNeighborsRegressor(3).fit(np.eye(5), np.arange(5), [1, 1, 0, 0, 0])
    for method in model.predict, model.kneighbors:
        with pytest.raises(ValueError, match=r"n_neighbors = 3 needs 3 .* only 2 of the 5 rows"):
            method(np.eye(5))
    with pytest.raises(ValueError, match="n_neighbors = 2 needs 3"):
        model.kneighbors(n_neighbors=2)


def test_zero_weight_class_keeps_proba_column():
    model = vicino.KNeighborsClassifier(1).fit([[0], [1], [2]], list("abc"), [1, 0, 1])
    assert model.classes_.tolist() == list("abc")
    assert model.predict_proba([[0.9]]).tolist() == [[1, 0, 0]]


def test_class_weight_zero(tmp_path):
    X, y, queries = [[0], [1], [1.1], [3]], list("abbc"), [[1]]
    model = vicino.KNeighborsClassifier(1, class_weight={"b": 0}).fit(X, y)
    vicino.save(model, path := tmp_path / "model.vicino")
    assert model.predict(queries) == vicino.load(path).predict(queries) == "a"
    assert model.set_params(class_weight=None).predict(queries) == "b"
    assert model.set_params(class_weight={"a": 0, "b": 0}).predict(queries) == "c"
    with pytest.raises(ValueError, match="class_weight, must contain at least one non-zero"):
        model.fit(X, y, [1, 1, 1, 0])
    radius_model = vicino.RadiusNeighborsClassifier(
        0.5, outlier_label="most_frequent", class_weight={"b": 0}
    )
    assert radius_model.fit(X, y).predict(queries) == "a"


@pytest.mark.parametrize("has_duplicates", [False, True])
def test_index_with_groups_and_without_active_rows(has_duplicates):
    X, groups, weights, _ = generate_data(500, has_duplicates)
    nearest_indices = np.full(len(X), -1)

    def store_indices(query_indices, neighbors):
        nearest_indices[query_indices[neighbors.sizes > 0]] = neighbors.rows

    index = Index(X, "euclidean", {}, is_active=np.zeros(len(X), bool))
    index.search(X, SearchParams(1), store_indices)
    assert index.active_count == 0
    assert (nearest_indices == -1).all()
    index = Index(X, "euclidean", {}, groups=groups, is_active=weights > 0)
    index.search(X, SearchParams(1, row_filter=RowFilter(excluded_groups=groups)), store_indices)
    is_allowed = (groups[:, None] != groups) & (weights > 0)
    assert_array_equal(nearest_indices, np.where(is_allowed, cdist(X, X), np.inf).argmin(axis=1))
