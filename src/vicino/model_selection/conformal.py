"""Prediction sets and intervals, by conformal calibration on held-out rows.

Each held-out row gives a nonconformity score: how far the model was from its true target. A new
prediction then admits every target whose score is at most the `coverage` quantile of those.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy import ndarray

from vicino.model_selection.model_queries import ModelQueries
from vicino.prediction.aggregation import compute_mean
from vicino.search.neighbors import Neighbors, split_ragged

HeldOutFolds = Iterable[tuple[ModelQueries, ndarray]]  # each fold, with its queries' true targets

MIN_SET_NEIGHBOR_COUNT, MIN_INTERVAL_NEIGHBOR_COUNT = 30, 15


def compute_threshold(sorted_scores: ndarray, coverage: float) -> Any:
    """Return the conformal quantile, or infinity if there are too few scores."""
    if not (isinstance(coverage, Real) and 0 < coverage < 1):
        raise ValueError(f"coverage must be between 0 and 1, such as 0.9, not {coverage!r}.")
    rank = math.ceil((len(sorted_scores) + 1) * coverage - 1e-9)
    return sorted_scores[rank - 1] if rank <= len(sorted_scores) else np.inf


@dataclass(frozen=True)
class ConformalSetPredictor:
    scores: ndarray  # (row_count,), sorted
    neighbor_count: int  # how many neighbors a score looks at

    @classmethod
    def from_folds(cls, folds: HeldOutFolds, k: int, max_k: int) -> Self:
        """`k` is that of the model that will predict. The folds' models may have another."""
        scores, neighbor_count = [], min(max_k, max(2 * k, MIN_SET_NEIGHBOR_COUNT))
        for fold, y in folds:
            if y.ndim > 1:
                raise ValueError("predict_set needs a model with one output.")
            scores.append(_score_true_classes(fold, neighbor_count, y))
        return cls(np.sort(np.concatenate(scores)), neighbor_count)

    def predict(self, request: ModelQueries, coverage: float) -> list[list[Any]]:
        threshold, sets = compute_threshold(self.scores, coverage), np.empty(len(request), object)

        def store_sets(query_indices: ndarray, neighbors: Neighbors) -> None:
            for rows, scores in _score_classes(request, query_indices, neighbors):
                queries, codes = np.nonzero(scores <= threshold)
                codes = codes[np.lexsort((scores[queries, codes], queries))]
                offsets = queries.searchsorted(range(len(rows) + 1))
                sets[rows] = split_ragged(request.model.classes_[codes], offsets)

        request.run_search(max(self.neighbor_count, request.model.n_neighbors_), store_sets)
        return [labels.tolist() for labels in sets]


def _score_true_classes(fold: ModelQueries, neighbor_count: int, y: ndarray) -> ndarray:
    classes, true_scores = fold.model.classes_, np.empty(len(y))
    codes = classes.searchsorted(y).clip(max=len(classes) - 1)

    def store_scores(query_indices: ndarray, neighbors: Neighbors) -> None:
        for rows, scores in _score_classes(fold, query_indices, neighbors):
            true_scores[rows] = scores[np.arange(len(rows)), codes[rows]]

    fold.run_search(max(neighbor_count, fold.model.n_neighbors_), store_scores)
    return np.where(classes[codes] == y, true_scores, 1)  # 1 for a class that the fold lacks


def _score_classes(
    request: ModelQueries, query_indices: ndarray, neighbors: Neighbors
) -> Iterator[tuple[ndarray, ndarray]]:
    """Yield query indices and scores[query, class]: 1 - probability, or -1 for the prediction.

    A small k gives few distinct probabilities, and whole steps of them would overshoot the
    coverage. So among classes with equal votes, one with a nearer member scores lower.
    """
    predictor, order = request.make_predictor(request.model.n_neighbors_), np.argsort(query_indices)
    for votes in request.iter_votes(predictor, query_indices, neighbors):
        positions = order[query_indices.searchsorted(votes.query_indices, sorter=order)]
        extended, sums = neighbors.select_queries(positions), predictor.sum_class_weights(votes, 0)
        distances = extended.distances.clip(0, 1e300)
        farthest = extended.repeat_per_entry(distances[extended.offsets[1:] - 1]).clip(min=1e-300)
        proximity, codes = np.zeros(sums.shape), predictor.targets.values[extended.rows, 0]
        np.maximum.at(proximity, (extended.query_indices, codes), 2 - distances / farthest)
        scores = 1 - sums / sums.sum(axis=1, keepdims=True) - 1e-6 * proximity
        scores[np.arange(len(sums)), predictor.select_classes(votes, 0, sums)] = -1
        yield votes.query_indices, scores


@dataclass(frozen=True)
class ConformalIntervalPredictor:
    scores: ndarray  # (row_count, output_count), sorted: |error| / (local scale + scale_offset)
    scale_offset: ndarray  # (output_count,); keeps an interval open where the neighbors agree
    neighbor_count: int  # how many neighbors the local scale is taken over

    @classmethod
    def from_folds(cls, folds: HeldOutFolds, k: int, max_k: int) -> Self:
        """`k` is that of the model that will predict. The folds' models may have another."""
        errors, scales, neighbor_count = [], [], min(max_k, max(k, MIN_INTERVAL_NEIGHBOR_COUNT))
        for fold, y in folds:
            predictions, local_scales = _predict_with_scales(fold, neighbor_count)
            errors.append(abs(predictions - y.reshape(predictions.shape)))
            scales.append(local_scales)
        scale_offset = 0.25 * np.vstack(scales).mean(axis=0) + 1e-300
        scores = np.sort(np.vstack(errors) / (np.vstack(scales) + scale_offset), axis=0)
        return cls(scores, scale_offset, neighbor_count)

    def predict(self, request: ModelQueries, coverage: float) -> ndarray:
        threshold, targets = compute_threshold(self.scores, coverage), request.model._targets
        predictions, scales = _predict_with_scales(request, self.neighbor_count)
        half_widths = threshold * (scales + self.scale_offset)
        bounds = np.stack([predictions - half_widths, predictions + half_widths], axis=-1)
        intervals = targets.restore_dtype(bounds)
        return intervals if targets.is_2d else intervals[:, 0]


def _predict_with_scales(request: ModelQueries, neighbor_count: int) -> tuple[ndarray, ndarray]:
    """Return the predictions, and the neighbors' mean absolute deviation from each."""
    k = request.model.n_neighbors_
    predictor = request.make_predictor(k)
    predictions, scales = np.empty((2, len(request), predictor.targets.values.shape[1]))
    # The search for a median keeps apart identical rows that have different targets.
    uniform = request.replace_vote_params(weights="uniform", aggregate="median")
    scale_predictor = uniform.make_predictor(neighbor_count)

    def store_result(query_indices: ndarray, neighbors: Neighbors) -> None:
        for votes in request.iter_votes(predictor, query_indices, neighbors):
            predictions[votes.query_indices] = predictor.predict_values(votes)
        batches = uniform.iter_votes(scale_predictor, query_indices, neighbors)
        for rows, extended, targets, weights in batches:
            deviations = abs(targets - extended.repeat_per_entry(predictions[rows]))
            scales[rows] = compute_mean(extended, deviations, weights)

    uniform.run_search(max(neighbor_count, k), store_result)
    return predictions, scales
