"""A pytest plugin that runs scikit-learn's own tests on vicino's classes.

    PYTHONPATH=tests/compatibility pytest -p swap_in_vicino \\
        --pyargs sklearn.neighbors.tests.test_neighbors
"""

from fnmatch import fnmatchcase

import pytest
import sklearn.neighbors

import vicino

ENGINE = "depends on the search algorithm"
IMPROVED = "depends on behavior that vicino changes"

KD_TREE_UNSUPPORTED_METRICS = (
    "braycurtis",
    "canberra",
    "haversine",
    "mahalanobis",
    "minkowski",
    "seuclidean",
)
EXPECTED_FAILURES = {
    "auto_algorithm*_tree]": f"{ENGINE}: _fit_method must name a tree",
    "neighbors_minkowski_semimetric_algo_*": f"{ENGINE}: p < 1 must warn, or fail in a tree",
    "predict_sparse_ball_kd_tree*": f"{ENGINE}: trees must reject sparse queries",
    **{
        f"neighbors_metrics*-{metric}]": f"{ENGINE}: kd_tree must reject the metric"
        for metric in KD_TREE_UNSUPPORTED_METRICS
    },
    "precomputed_sparse_invalid*": f"{IMPROVED}: a graph need not store a row's own distance",
    "k_and_radius_neighbors_duplicates*": f"{IMPROVED}: radius results are sorted",
    "k_and_radius_neighbors_train_is_not_query": f"{IMPROVED}: radius results are sorted",
}

for name in vicino.__all__:
    if hasattr(sklearn.neighbors, name):
        setattr(sklearn.neighbors, name, getattr(vicino, name))


def pytest_collection_modifyitems(items):
    for item in items:
        for pattern, reason in EXPECTED_FAILURES.items():
            if fnmatchcase(item.name, f"test_{pattern}"):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
