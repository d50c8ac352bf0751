"""A naive reference implementation of k-NN, which shares no code with vicino.

Each function handles one query. A NaN distance excludes a row, so leave-one-out is
`distance[row] = np.nan`.
"""

import numpy as np

TIE_TOLERANCE = 1e-12


def compute_distances(X, query, metric="euclidean", **params):
    """Return the float64 distance from `query` to every row of the dense matrix `X`."""
    X, query = np.asarray(X, np.float64), np.asarray(query, np.float64).reshape(1, -1)
    with np.errstate(all="ignore"):
        return METRICS[metric](X, query, **params)


def find_neighbors(distance, k):
    """Return the indices of the first k rows, sorted by (distance, index)."""
    return np.argsort(distance, kind="stable")[:k]


def compute_vote_weights(distance, k, ties="share", weights="uniform"):
    """Return every row's vote weight, normalized to sum to 1."""
    nearest_indices = find_neighbors(distance, min(k, np.count_nonzero(~np.isnan(distance))))
    vote_weights = np.zeros(len(distance))
    vote_weights[nearest_indices] = 1
    if ties == "share":
        is_tied = np.isclose(distance, distance[nearest_indices[-1]], rtol=TIE_TOLERANCE, atol=0)
        vote_weights[is_tied] = vote_weights[is_tied].sum() / is_tied.sum()
    if weights == "distance":
        # min_distance / distance cannot overflow, and gives all the weight to exact matches.
        min_distance = distance[nearest_indices[0]]
        is_farther = distance > min_distance
        vote_weights[is_farther] *= min_distance / distance[is_farther]
    return vote_weights / vote_weights.sum()


def compute_probabilities(vote_weights, y):
    """Return the probability of each class, in the order of `np.unique(y)`."""
    return np.bincount(np.unique(y, return_inverse=True)[1], weights=vote_weights)


def compute_weighted_mean(vote_weights, y):
    """Return the regression prediction, for one target or several."""
    return vote_weights @ np.asarray(y, np.float64)


def _sum_rows(terms):
    """Sum each row in column order, which `np.sum` does not."""
    return sum(terms.T, np.zeros(len(terms)))


def _extract_scales(rows):
    """Factor each row exactly into a power of two and values whose maximum is in [1, 2)."""
    scale = np.ldexp(1.0, np.frexp(np.abs(rows).max(axis=1))[1] - 1)
    return scale, rows / scale[:, None]


def _compute_norms(rows, p=2, w=None):
    rows = np.abs(rows)
    if w is not None:
        w = np.asarray(w, np.float64)
        rows = np.where(w > 0, rows, 0)
    if p == np.inf:
        return rows.max(axis=1)
    power_sums = _sum_rows(rows**p if w is None else w * rows**p)
    norms = power_sums ** (1 / p)
    if p > 1:
        # Rescale only on overflow or underflow, because for most p it changes the last bit.
        is_out_of_range = ~((power_sums > 1e-200) & (power_sums < np.inf))
        rows = rows[is_out_of_range] if w is None else rows[is_out_of_range] * w ** (1 / p)
        scale, rows = _extract_scales(rows)
        if p > 512:  # Even 2**p is near overflow.
            max_abs = rows.max(axis=1).clip(1, 2)
            scale, rows = scale * max_abs, rows / max_abs[:, None]
        norms[is_out_of_range] = scale * _sum_rows(rows**p) ** (1 / p)
    return norms


def _compute_cosine(X, query):
    def normalize_rows(rows):
        rows = _extract_scales(rows)[1]
        rows = rows / np.abs(rows).max(axis=1).clip(min=1)[:, None]  # Parallel rows become equal.
        return rows / _compute_norms(rows).clip(min=1)[:, None]

    # For unit rows, 1 - u.v = |u - v|^2 / 2, which avoids catastrophic cancellation.
    distance = _sum_rows((normalize_rows(X) - normalize_rows(query)) ** 2) / 2
    return np.where(X.any(axis=1) == query.any(), distance, 1.0)


def _compute_correlation(X, query):
    def center_rows(rows):
        rows = _extract_scales(rows)[1]
        rows = rows - rows[:, :1]  # A constant row becomes exactly the all-zero row.
        return rows - _sum_rows(rows)[:, None] / rows.shape[1]

    return _compute_cosine(center_rows(X), center_rows(query))


def _compute_mahalanobis(X, query, VI):
    scale, rows = _extract_scales(X - query)
    squares = sum(
        rows[:, j] * _sum_rows(rows * coefficients) for j, coefficients in enumerate(np.asarray(VI))
    )
    return scale * np.sqrt(squares.clip(min=0))


def _compute_haversine(X, query):
    scale, sines = _extract_scales(np.sin((X - query) / 2))
    squares = sines[:, 0] ** 2 + np.cos(X[:, 0]) * np.cos(query[0, 0]) * sines[:, 1] ** 2
    return 2 * np.arcsin((scale * np.sqrt(squares.clip(min=0))).clip(max=1))


def _compute_jaccard(X, query):
    X, query = X != 0, query != 0
    return _sum_rows(X ^ query) / _sum_rows(X | query).clip(min=1)


def _compute_nan_euclidean(X, query):
    is_observed = ~np.isnan(X - query)
    return _compute_norms(np.where(is_observed, X - query, 0)) * np.sqrt(
        X.shape[1] / _sum_rows(is_observed)
    )


METRICS = {
    "sqeuclidean": lambda X, query: _sum_rows((X - query) ** 2),
    "euclidean": lambda X, query: _compute_norms(X - query),
    "manhattan": lambda X, query: _compute_norms(X - query, 1),
    "chebyshev": lambda X, query: _compute_norms(X - query, np.inf),
    "minkowski": lambda X, query, p=2, w=None: _compute_norms(X - query, p, w),
    "seuclidean": lambda X, query, V: _compute_norms(
        (X - query) / np.sqrt(np.asarray(V, np.float64))
    ),
    "hamming": lambda X, query: _sum_rows(query != X) / X.shape[1],
    "cosine": _compute_cosine,
    "correlation": _compute_correlation,
    "mahalanobis": _compute_mahalanobis,
    "haversine": _compute_haversine,
    "jaccard": _compute_jaccard,
    "nan_euclidean": _compute_nan_euclidean,
}
