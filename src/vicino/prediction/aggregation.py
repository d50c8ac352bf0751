"""Regression: the neighbors' weighted mean, weighted median, or local linear fit.

`targets` has shape (entry_count, output_count), and results (query_count, output_count).
`weights` has shape (entry_count,), or is None if all are equal.
"""

import numpy as np
from numpy import ndarray

from vicino.prediction.weights import VOTE_TOLERANCE
from vicino.search.neighbors import Neighbors


def compute_mean(neighbors: Neighbors, targets: ndarray, weights: ndarray | None) -> ndarray:
    starts = neighbors.offsets[:-1]
    if weights is None:
        return np.add.reduceat(targets, starts) / neighbors.sizes[:, None]
    weighted_sums = np.add.reduceat(targets * weights[:, None], starts)
    return weighted_sums / np.add.reduceat(weights, starts)[:, None]


def compute_median(neighbors: Neighbors, targets: ndarray, weights: ndarray | None) -> ndarray:
    """Return the target with half the weight on each side, or the midpoint of two such."""
    targets = neighbors.pad_entries(targets, np.inf)
    order = targets.argsort(axis=1)
    weights = neighbors.pad_entries(np.ones(len(neighbors.rows)) if weights is None else weights, 0)
    cumulative = np.take_along_axis(weights[..., None], order, axis=1).cumsum(axis=1)
    targets, half = np.take_along_axis(targets, order, axis=1), cumulative[:, -1:] / 2
    low, high = (
        np.take_along_axis(targets, (cumulative >= half * margin).argmax(axis=1)[:, None], axis=1)
        for margin in (1 - VOTE_TOLERANCE, 1 + VOTE_TOLERANCE)
    )
    return low[:, 0] / 2 + high[:, 0] / 2


def compute_linear_weights(
    neighbors: Neighbors, differences: ndarray, weights: ndarray | None, ridge: float
) -> ndarray:
    """Return weights whose mean is the value at the query of a ridge fit to its neighbors.

    differences[entry] is the neighbor minus the query. The penalty on the slopes is `ridge` times
    the mean squared difference of a column, so it has no unit, and a query far from its neighbors
    falls back on their mean. Some weights may be negative.
    """
    weights = neighbors.pad_entries(np.ones(len(differences)) if weights is None else weights, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    differences = neighbors.pad_entries(differences, 0)
    differences /= abs(differences).max(axis=(1, 2), keepdims=True).clip(min=1e-300)
    _, neighbor_count, column_count = differences.shape
    penalty = ridge / column_count * np.einsum("qn,qnc,qnc->q", weights, differences, differences)
    penalty = np.where(penalty > 1e-200, penalty, 1)[:, None, None]
    center = np.einsum("qn,qnc->qc", weights, differences)[:, None]
    sqrt_weights = np.sqrt(weights)[..., None]
    design, query_offset = (differences - center) * sqrt_weights, -center.mT
    if column_count <= neighbor_count:
        gram = design.mT @ design + penalty * np.eye(column_count)
        corrections = design @ np.linalg.solve(gram, query_offset)
    else:  # the dual form, whose matrix is smaller
        gram = design @ design.mT + penalty * np.eye(neighbor_count)
        corrections = np.linalg.solve(gram, design @ query_offset)
    return neighbors.remove_padding(weights + (sqrt_weights * corrections)[..., 0])
