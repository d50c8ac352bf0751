"""Compare a library's results with the oracle's, on a sample of the queries."""

import numpy as np
from scipy import sparse

from tests import oracle

# Far above float64 rounding error, and far below float32 rounding error.
TOLERANCE = {"rtol": 1e-10, "atol": 1e-15}


class ResultChecker:
    def __init__(self, job):
        self.job = job
        query_indices = job.sample_query_indices()
        # The oracle is slow, so fewer queries are checked on large data.
        max_query_count = max(4, 50_000_000 // (job.X.size + 30 * job.workload.row_count))
        checked_count = min(len(query_indices), max_query_count)
        X = job.X if sparse.issparse(job.X) else np.asfortranarray(job.X, np.float64)
        self.distances_by_sample_index = {
            index: self._compute_distances(X, query_indices[index])
            for index in np.linspace(0, len(query_indices) - 1, checked_count).astype(int)
        }

    def is_correct(self, outputs, uses_tie_sharing):
        """Check `outputs`, which has one (neighbor indices, prediction) pair per sampled query."""
        return all(
            self._has_correct_neighbors(distances, np.asarray(outputs[index][0], int))
            and self._is_prediction_correct(distances, outputs[index][1], uses_tie_sharing)
            for index, distances in self.distances_by_sample_index.items()
        )

    def _compute_distances(self, X, query_index):
        workload, query = self.job.workload, self.job.queries[query_index]
        if sparse.issparse(X):
            X, query = _convert_to_dense(X, query, 1 if workload.metric == "manhattan" else 2)
        distances = oracle.compute_distances(X, query, workload.metric, **self.job.metric_params)
        if workload.task == "self":
            distances[query_index] = np.nan
        return distances

    def _has_correct_neighbors(self, distances, indices):
        if len(set(indices)) < len(indices) or ((indices < 0) | (indices >= len(distances))).any():
            return False
        if self.job.radius:
            mismatches = np.setxor1d(indices, np.flatnonzero(distances <= self.job.radius))
            return np.allclose(distances[mismatches], self.job.radius, **TOLERANCE)
        # Compare distances, not indices, because the libraries break ties differently.
        expected = np.sort(distances)[: self.job.workload.k]
        actual = np.sort(distances[indices])
        return len(actual) == len(expected) and np.allclose(actual, expected, **TOLERANCE)

    def _is_prediction_correct(self, distances, prediction, uses_tie_sharing):
        if prediction is None:
            return True
        k = self.job.workload.k
        indices = np.flatnonzero(distances <= np.sort(distances)[k - 1] * (1 + 1e-9))
        if len(indices) > k and not uses_tie_sharing:
            return True
        weights, y = oracle.compute_vote_weights(distances[indices], k), self.job.y[indices]
        if self.job.workload.task == "regress":
            # The tolerance allows for baselines that compute in float32.
            return np.isclose(prediction, oracle.compute_weighted_mean(weights, y), rtol=1e-6)
        probabilities = oracle.compute_probabilities(weights, y)
        return prediction in np.unique(y)[np.isclose(probabilities, probabilities.max())]


def _convert_to_dense(X, query, p):
    """Keep the query's nonzero columns and reduce the rest to their p-norm. No distance changes."""
    is_zero_in_query = query.toarray().ravel() == 0
    residual_norms = (abs(X).power(p) @ is_zero_in_query) ** (1 / p)
    return np.c_[X[:, query.indices].toarray(), residual_norms], np.r_[query.data, 0]
