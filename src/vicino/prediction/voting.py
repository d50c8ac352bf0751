"""Classification: sum the neighbors' weights by class, and select the largest sum.

`codes` and `weights` have shape (entry_count,). `weights` is None if all are equal.
"""

import numpy as np
from numpy import ndarray

from vicino.prediction.weights import VOTE_TOLERANCE
from vicino.search.neighbors import TIE_TOLERANCE, Neighbors


def sum_class_weights(
    neighbors: Neighbors, codes: ndarray, weights: ndarray | None, class_count: int
) -> ndarray:
    """Return sums[query, class]. Sums that equal the largest but for rounding are made equal."""
    size = len(neighbors) * class_count
    if size > class_count:
        codes = neighbors.repeat_per_entry(np.arange(0, size, class_count)) + codes
    sums = np.bincount(codes, weights, size).reshape(-1, class_count)
    if weights is not None:
        largest = sums[np.arange(len(sums)), sums.argmax(axis=1), None]
        np.copyto(sums, largest, where=sums >= largest * (1 - VOTE_TOLERANCE))
    return sums


def select_classes(
    neighbors: Neighbors, codes: ndarray, weights: ndarray | None, sums: ndarray, vote_ties: str
) -> ndarray:
    """Return each query's class with the largest sum: the first, or that of the nearest row."""
    first = sums.argmax(axis=1)
    if vote_ties == "first":
        return first
    largest = neighbors.repeat_per_entry(sums[np.arange(len(first)), first])
    is_leading = sums[neighbors.query_indices, codes] == largest
    if weights is not None:
        is_leading &= weights > 0
    distances = np.where(is_leading, neighbors.distances, np.inf)
    min_distances = neighbors.repeat_per_entry(neighbors.find_min_per_query(distances))
    is_nearest = distances / (1 + TIE_TOLERANCE) <= min_distances
    return neighbors.find_min_per_query(np.where(is_nearest, codes, sums.shape[1]))
