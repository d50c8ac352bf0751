"""Each neighbor's weight: its kernel, sample weight, multiplicity and part in a tie."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from vicino.search.neighbors import TIE_TOLERANCE, Neighbors, split_ragged

VOTE_TOLERANCE = 4 * TIE_TOLERANCE  # sums of weights this close differ only by rounding


class VoteParams(NamedTuple):
    """Which rows vote, and their kernel. The names are the estimators' parameters."""

    k: int | None  # None for a radius vote
    radius: float = np.inf
    weights: Any = "uniform"
    ties: str = "share"
    temperature: float = 1.0


class KernelInput(NamedTuple):
    """What a weight kernel is computed from. Every query has at least one entry."""

    neighbors: Neighbors
    params: VoteParams
    has_weight: ndarray | None  # which entries have a sample weight above 0, if some may not

    def get_nearest_distances(self) -> ndarray:
        """Return for each entry the distance of its query's nearest row that has a weight."""
        neighbors = self.neighbors
        if self.has_weight is None:
            return neighbors.repeat_per_entry(neighbors.distances[neighbors.offsets[:-1]])
        distances = np.where(self.has_weight, neighbors.distances, np.inf)
        return neighbors.repeat_per_entry(neighbors.find_min_per_query(distances))

    def compute_inverse_distances(self) -> ndarray:
        """Return 1 / distance, scaled so that it cannot overflow. Exact matches vote alone."""
        nearest, distances = self.get_nearest_distances(), self.neighbors.distances
        return np.divide(nearest, distances, out=np.ones(len(nearest)), where=distances > nearest)

    def normalize_distances(self) -> ndarray:
        """Return distance / bandwidth. It is below 1 even for the last neighbor."""
        neighbors, k = self.neighbors, self.params.k
        if k is None:
            bandwidths, margin = np.full(len(neighbors), self.params.radius), 1e-9
        else:
            bandwidths, margin = neighbors.get_kth_distances(k), 1 / k
        bandwidths = neighbors.repeat_per_entry(np.where(bandwidths > 0, bandwidths, 1))
        return neighbors.distances / bandwidths / (1 + margin)

    def compute_rank_weights(self) -> ndarray:
        """Return k for the nearest row, down to 1 for the k-th. Tied rows get their average."""
        neighbors, params = self.neighbors, self.params
        k = params.k or neighbors.repeat_per_entry(
            neighbors.sum_per_query(neighbors.get_multiplicities())
        )
        if params.ties == "share":
            starts, stops = neighbors.compute_tie_ranks()
        else:
            starts = neighbors.compute_ranks()
            stops = starts + 1
        return k - (np.minimum(starts, k - 1) + np.minimum(stops, k) - 1) / 2

    def compute_softmax_weights(self) -> ndarray:
        exponents = np.minimum(self.get_nearest_distances() - self.neighbors.distances, 0)
        return np.exp(exponents / self.params.temperature)


KERNELS: dict[str, Callable[[KernelInput], ndarray | None]] = {
    "uniform": lambda _: None,
    "distance": KernelInput.compute_inverse_distances,
    "inverse_square": lambda inputs: inputs.compute_inverse_distances() ** 2,
    "gaussian": lambda inputs: np.exp(-2 * inputs.normalize_distances() ** 2),
    "triangular": lambda inputs: 1 - inputs.normalize_distances(),
    "epanechnikov": lambda inputs: 1 - inputs.normalize_distances() ** 2,
    "rank": KernelInput.compute_rank_weights,
    "softmax": KernelInput.compute_softmax_weights,
}


def compute_weights(
    neighbors: Neighbors, params: VoteParams, sample_weights: ndarray | None
) -> ndarray | None:
    """Return each entry's weight, or None if all are equal. No query's weights sum to 0."""
    has_weight = None
    if sample_weights is not None:
        # Scaled by each query's largest, so that products cannot overflow.
        largest = neighbors.repeat_per_entry(-neighbors.find_min_per_query(-sample_weights))
        ones = np.ones(len(largest))
        sample_weights = np.divide(sample_weights, largest, out=ones, where=largest > 0)
        has_weight = sample_weights > 0
    if callable(params.weights):
        kernel: ndarray | None = _call_weight_function(neighbors, params, has_weight)
    else:
        kernel = KERNELS[params.weights or "uniform"](KernelInput(neighbors, params, has_weight))
    weights, tie_weights = None, _compute_tie_weights(neighbors, params)
    for factor in (kernel, sample_weights, neighbors.multiplicities, tie_weights):
        if factor is not None:
            weights = factor if weights is None else weights * factor
    if callable(params.weights) and not neighbors.sum_per_query(np.asarray(weights)).all():
        raise ValueError(
            "All neighbors of some sample is getting zero weights. Please modify 'weights' to "
            "avoid this case if you are using a user-defined function."
        )
    return weights


def _compute_tie_weights(neighbors: Neighbors, params: VoteParams) -> ndarray | None:
    """With c rows closer and t tied at the k-th distance, each of the t weighs (k - c) / t."""
    if params.k is None or params.ties == "first" or neighbors.has_exactly(params.k):
        return None
    kth = neighbors.repeat_per_entry(neighbors.get_kth_distances(params.k))
    is_tied = neighbors.distances >= kth - abs(kth) * TIE_TOLERANCE
    multiplicities = neighbors.get_multiplicities()
    closer_counts = neighbors.sum_per_query(multiplicities * ~is_tied)
    fractions = (params.k - closer_counts) / neighbors.sum_per_query(multiplicities * is_tied)
    return np.where(is_tied, neighbors.repeat_per_entry(np.minimum(fractions, 1)), 1)


def _call_weight_function(
    neighbors: Neighbors, params: VoteParams, has_weight: ndarray | None
) -> ndarray:
    """Call the user's function as scikit-learn does: on k distances a query, or on all in range."""
    k, repeats = params.k, neighbors.get_multiplicities()
    if k is not None:
        repeats = (k - neighbors.compute_ranks()).clip(0, repeats)
    distances = neighbors.distances.repeat(repeats)
    sizes = neighbors.sum_per_query(repeats).astype(np.intp)
    if k is not None and (sizes == k).all():
        raw = np.broadcast_to(params.weights(distances.reshape(-1, k)), (len(neighbors), k))
    else:
        ragged_distances = split_ragged(distances, np.append(0, sizes.cumsum()))
        raw = np.concatenate(list(params.weights(ragged_distances)))
    weights = np.asarray(raw, float).ravel()
    if (is_invalid := ~np.isfinite(weights) & ((weights != np.inf) | (distances > 0))).any():
        raise ValueError(
            f"The function given as `weights` returned {weights[is_invalid][0]} at distance "
            f"{distances[is_invalid][0]}. weights='distance' and 'softmax' cannot overflow."
        )
    if params.ties == "share":
        tie_ids = neighbors.compute_tie_ids()
        tie_sums = np.bincount(tie_ids.repeat(repeats), weights, tie_ids[-1] + 1)
        weights = (tie_sums / np.bincount(tie_ids, repeats).clip(1))[tie_ids]
    if not (is_infinite := weights == np.inf).any():
        return weights
    # As with 1 / distance, exact matches vote alone if they have a sample weight.
    is_match = is_infinite if has_weight is None else is_infinite & has_weight
    has_match = neighbors.repeat_per_entry(neighbors.sum_per_query(is_match) > 0)
    return np.where(has_match | is_infinite, is_infinite, weights)
