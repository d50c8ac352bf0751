"""The neighbor search inside metric learning."""

import numpy as np
from numpy import ndarray
from scipy.spatial.distance import cdist

from vicino.estimators.unsupervised import NearestNeighbors
from vicino.tables.encoding.search_embedding import SearchEmbedding

# A fit repeats this search dozens of times. On a small table their total cost would make the
# planner load compiled code, which takes longer than the whole fit.
MAX_BRUTE_FORCE_ROWS = 1500


def find_neighbors(
    rows: ndarray, queries: ndarray, embedding: SearchEmbedding, k: int, n_jobs: int | None
) -> ndarray:
    """Return the indices (query_count, k) of the nearest rows by capped L1 distance, unordered."""
    if len(rows) > MAX_BRUTE_FORCE_ROWS:
        search = NearestNeighbors(n_neighbors=k, metric=embedding.metric, n_jobs=n_jobs)
        search.fit(embedding.embed_features(rows))
        return search.kneighbors(embedding.embed_features(queries), return_distance=False)
    is_numeric = embedding.code_counts == 0
    distances = cdist(queries[:, is_numeric], rows[:, is_numeric], "cityblock")
    for index in np.flatnonzero(embedding.code_counts):
        distances += embedding.max_differences[index] * (queries[:, index, None] != rows[:, index])
    return np.argpartition(distances, k - 1)[:, :k]
