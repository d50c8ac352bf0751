import numpy as np
import pytest
from edge_cases import assert_neighbors_equal

from vicino.search.neighbors import Neighbors


@pytest.mark.parametrize("query_slice", [slice(None), slice(1, 3), slice(2, None), slice(0, 0)])
def test_selecting_queries_by_slice_equals_selecting_by_indices(query_slice):
    neighbors = Neighbors(np.array([0, 2, 2, 5]), np.arange(5), np.arange(5.0))
    expected = neighbors.select_queries(np.arange(3)[query_slice])
    assert_neighbors_equal(neighbors.select_queries(query_slice), expected)
