"""The objective of metric learning: the likelihood of a softmax vote among nearest neighbors."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from vicino.tables.encoding.search_embedding import SearchEmbedding
from vicino.tables.metric_learning.neighbor_search import find_neighbors

NEIGHBOR_COUNT = 64
MIN_LOGIT = -40  # keeps float32 clear of subnormal numbers, which are slow
PROBABILITY_OFFSET = 0.02  # bounds the loss of a mislabeled row


class Neighborhoods(NamedTuple):
    differences: ndarray  # (query_count, k, feature_count) float32: absolute, capped, unweighted
    targets: ndarray  # (query_count, k)

    def compute_mean_distance_range(self, weights: ndarray) -> float:
        """Return the mean of the farthest neighbor's distance minus the nearest's, or 1 if 0."""
        return float(np.ptp(self.differences @ weights.astype(np.float32), axis=1).mean()) or 1.0


@dataclass
class MetricLearningProblem:
    """Queries to predict from reference rows, both as unweighted features."""

    reference_features: ndarray  # (reference_count, feature_count)
    reference_targets: ndarray
    query_features: ndarray  # (query_count, feature_count)
    query_targets: ndarray
    excluded_rows: ndarray | None  # each query's own reference row, which must not vote for it
    split_ids: ndarray  # (query_count,), indices into `split_rows`
    split_rows: list[ndarray]  # for each split, the reference rows that its queries search
    embedding: SearchEmbedding
    is_regression: bool
    n_jobs: int | None

    def select_queries(self, mask: ndarray) -> Self:
        return replace(
            self,
            query_features=self.query_features[mask],
            query_targets=self.query_targets[mask],
            excluded_rows=None if self.excluded_rows is None else self.excluded_rows[mask],
            split_ids=self.split_ids[mask],
        )

    def find_neighborhoods(self, weights: ndarray) -> Neighborhoods:
        """Return each query's nearest reference rows under `weights`."""
        k = min(NEIGHBOR_COUNT + (self.excluded_rows is not None), *map(len, self.split_rows))
        max_differences = np.where(self.embedding.code_counts, weights, np.inf)
        embedding = self.embedding._replace(max_differences=max_differences)
        references, queries = self.reference_features * weights, self.query_features * weights
        indices = np.empty((len(queries), k), np.intp)
        for split_id in np.unique(self.split_ids):
            rows, in_split = self.split_rows[split_id], self.split_ids == split_id
            nearest = find_neighbors(references[rows], queries[in_split], embedding, k, self.n_jobs)
            indices[in_split] = rows[nearest]
        if self.excluded_rows is not None:
            is_excluded = indices == self.excluded_rows[:, None]
            is_excluded[~is_excluded.any(axis=1), -1] = True
            indices = indices[~is_excluded].reshape(len(indices), -1)
        differences = self.reference_features.astype(np.float32)[indices]
        differences -= self.query_features.astype(np.float32)[:, None]
        np.abs(differences, out=differences)
        np.minimum(differences, self.embedding.max_differences.astype(np.float32), out=differences)
        return Neighborhoods(differences, self.reference_targets[indices])

    def compute_loss(self, weights: ndarray, neighborhoods: Neighborhoods) -> tuple[float, ndarray]:
        """Return the negative log-likelihood, and its gradient with respect to `weights`."""
        differences = neighborhoods.differences.reshape(-1, len(weights))
        targets = neighborhoods.targets
        distances = (differences @ weights.astype(np.float32)).reshape(targets.shape)
        softmax = np.exp(np.maximum(distances.min(axis=1, keepdims=True) - distances, MIN_LOGIT))
        softmax /= softmax.sum(axis=1, keepdims=True)
        if not self.is_regression:  # predict the probability of the true class
            targets = targets == self.query_targets[:, None]
        predictions = (softmax * targets).sum(axis=1, dtype=np.float64)
        if self.is_regression:
            errors = predictions - self.query_targets
            variance = np.mean(errors**2) + 1e-9
            loss, prediction_gradients = len(errors) / 2 * np.log(variance), errors / variance
        else:
            likelihoods = predictions + PROBABILITY_OFFSET
            loss, prediction_gradients = -np.log(likelihoods).sum(), -1 / likelihoods
        residuals = predictions[:, None] - targets
        distance_gradients = prediction_gradients[:, None] * softmax * residuals
        return float(loss), distance_gradients.astype(np.float32).ravel() @ differences
