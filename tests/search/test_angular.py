"""The approximate embeddings of cosine and haversine distances keep their error bounds."""

import numpy as np
import pytest
from edge_cases import (
    assert_neighbors_equal,
    cases,
    limit_examples,
    make_data,
    make_index,
    search_index,
)
from hypothesis import given

from vicino.search.metrics import angular

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("uses_jit", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@limit_examples(25)
@given(case=cases)
def test_float32_normalization_changes_no_bit(uses_jit, dtype, case):
    X, queries = make_data(case, (dtype, dtype))
    options = {"k": min(case.k, len(X)), "result_mode": "ties"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(angular, "should_use_jit", lambda *_: uses_jit)
        patch.setattr(angular, "is_float32_sufficient", lambda rows: False)
        expected = search_index(make_index("numpy", X, "cosine"), queries, **options)
        patch.setattr(angular, "is_float32_sufficient", lambda rows: True)
        for engine in ["numpy", "tree", "8-bit scan", "float scan", "8-bit single pass"]:
            actual = search_index(make_index(engine, X, "cosine"), queries, **options)
            assert_neighbors_equal(actual, expected, engine)


def test_sphere_embedding_is_within_its_error_bound():
    north, east = np.random.default_rng(0).uniform(-1, 1, (2, 100_000)) * [[np.pi / 2], [2 * np.pi]]
    expected = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    actual = angular.embed_on_sphere(np.column_stack([north, east])).T
    assert np.linalg.norm(actual - expected, axis=0).max() < angular.SPHERE_ERROR / 2
