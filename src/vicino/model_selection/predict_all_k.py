"""Each query's prediction at every candidate k, from one search at the largest."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from sklearn.base import is_classifier

from vicino.model_selection.model_queries import ModelQueries
from vicino.prediction.predictor import WeightedNeighbors
from vicino.prediction.weights import VOTE_TOLERANCE
from vicino.search.neighbors import TIE_TOLERANCE, Neighbors

# A neighbor's weight under these does not depend on k, so prefix sums serve every k.
K_INDEPENDENT_KERNELS = (None, "uniform", "distance", "inverse_square", "softmax")


class PredictionsByK(NamedTuple):
    """Each has shape (output_count, query_count, k_count). A regression has only `predictions`."""

    predictions: ndarray
    true_probabilities: ndarray  # of each query's true class
    squared_probability_sums: ndarray  # over all classes


def predict_all_k(
    variants: list[ModelQueries],
    query_indices: ndarray,
    neighbors: Neighbors,
    ks: ndarray,
    y_true: ndarray,
    use_jit: bool,
) -> Iterator[PredictionsByK]:
    """Yield the predictions of each of `variants`, which differ only in their vote.

    `y_true` has shape (query_count, output_count), and holds class codes, or -1, or numbers.
    """
    boundaries, shape = None, (y_true.shape[1], len(neighbors), len(ks))
    for variant in variants:
        if is_classifier(variant.model):
            result = PredictionsByK(np.empty(shape, np.int32), np.empty(shape), np.empty(shape))
        else:
            result = PredictionsByK(np.empty(shape), np.empty(0), np.empty(0))
        if use_jit and (votes := _weight_all_neighbors(variant, query_indices, neighbors)):
            boundaries = boundaries or _find_tie_boundaries(variant.model, neighbors, ks)
            _vote_by_prefix_sums(variant.model, votes, boundaries, y_true, result)
        else:
            _vote_for_each_k(variant, query_indices, neighbors, ks, y_true, result)
        yield result


def _vote_for_each_k(
    variant: ModelQueries,
    query_indices: ndarray,
    neighbors: Neighbors,
    ks: ndarray,
    y_true: ndarray,
    result: PredictionsByK,
) -> None:
    order, has_classes = np.argsort(query_indices), is_classifier(variant.model)
    for k_index, k in reversed(list(enumerate(ks.tolist()))):
        predictor = variant.make_predictor(k)
        neighbors = predictor.make_search_params().truncate_result(neighbors)  # less for the next k
        for votes in predictor.iter_votes(variant.queries, query_indices, neighbors):
            rows = order[query_indices.searchsorted(votes.query_indices, sorter=order)]
            if not has_classes:
                result.predictions[:, rows, k_index] = predictor.predict_values(votes).T
                continue
            for output in range(y_true.shape[1]):
                sums, true_codes = predictor.sum_class_weights(votes, output), y_true[rows, output]
                probabilities, entries = (
                    sums / sums.sum(axis=1, keepdims=True),
                    (output, rows, k_index),
                )
                true_probabilities = probabilities[range(len(rows)), true_codes] * (true_codes >= 0)
                result.predictions[entries] = predictor.select_classes(votes, output, sums)
                result.true_probabilities[entries] = true_probabilities
                result.squared_probability_sums[entries] = np.einsum(
                    "qc,qc->q", probabilities, probabilities
                )


def is_independent_of_k(model: Any) -> bool:
    """Return whether a neighbor has the same weight at every k that includes it."""
    return model.weights in K_INDEPENDENT_KERNELS and getattr(model, "aggregate", "mean") == "mean"


def _weight_all_neighbors(
    variant: ModelQueries, query_indices: ndarray, neighbors: Neighbors
) -> WeightedNeighbors | None:
    """Return the weights of all neighbors, if the vote at any k uses a prefix of them."""
    model = variant.model
    if not (is_independent_of_k(model) and neighbors.sizes.all()):
        return None
    if not neighbors.distances.max() < np.inf:
        return None
    votes = variant.make_predictor(None).weight_neighbors(variant.queries, query_indices, neighbors)
    if votes.weights is None:
        return votes._replace(weights=np.ones(len(neighbors.rows)))
    # Sample weights are scaled by the largest, so a short prefix of tiny ones would underflow.
    has_weights = model._targets.weights is not None or getattr(model, "class_weight", None)
    if has_weights and not (votes.weights[neighbors.offsets[:-1]] > 1e-100).all():
        return None
    return votes._replace(weights=votes.weights.astype(float, copy=False))


def _find_tie_boundaries(model: Any, neighbors: Neighbors, ks: ndarray) -> tuple[ndarray, ...]:
    from vicino.kernels import vote_all_k  # imports Numba

    shape = (len(neighbors), len(ks))
    boundaries = vote_all_k.TieBoundaries(
        np.empty(shape, np.int32), np.empty(shape, np.int32), np.empty(shape)
    )
    tolerance = TIE_TOLERANCE if model.ties == "share" else -1.0
    multiplicities = neighbors.get_multiplicities()
    vote_all_k.find_tie_boundaries(
        neighbors.offsets, neighbors.distances, multiplicities, ks, tolerance, boundaries
    )
    return boundaries


def _vote_by_prefix_sums(
    model: Any,
    votes: WeightedNeighbors,
    boundaries: tuple[ndarray, ...],
    y_true: ndarray,
    result: PredictionsByK,
) -> None:
    from vicino.kernels import vote_all_k  # imports Numba

    _, neighbors, targets, weights = votes
    for output, column in enumerate(np.ascontiguousarray(targets.T)):
        if not is_classifier(model):
            vote_all_k.compute_weighted_means(
                neighbors.offsets, column, weights, boundaries, result.predictions[output]
            )
            continue
        class_count = len(model._targets.classes[output])
        vote_all_k.select_classes(
            neighbors.offsets,
            column,
            weights,
            neighbors.distances if model.vote_ties == "nearest" else np.zeros(len(column)),
            np.ascontiguousarray(y_true[:, output]),
            boundaries,
            (VOTE_TOLERANCE, TIE_TOLERANCE),
            (np.full(class_count, -1), np.empty(class_count, np.int32), np.empty((4, class_count))),
            tuple(array[output] for array in result),
        )
