"""Exact distances between paired rows, in NumPy.

These are the definitions: float64, direct differences, summed in column order, and safe from
overflow and underflow. For the norms that need no power function, `kernels.distance` returns the
same bits.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy import ndarray
from scipy import sparse

from vicino.kernels import norms
from vicino.search.neighbors import Neighbors
from vicino.utils.arrays import Rows, take_rows
from vicino.utils.parallel import check_cancelled, make_slices

# (a, b) -> the distance from a[i] to b[i], for each i.
PairedDistances = Callable[[Rows, Rows], ndarray]
# (rows, queries, neighbors) -> the distance of each entry of `neighbors`.
EntryDistances = Callable[[Rows, Rows, Neighbors], ndarray]

MAX_ELEMENTS_PER_CHUNK = 1 << 15
MAX_FLOAT = np.finfo(float).max


def compute_entry_distances(
    compute_paired: PairedDistances, rows: Rows, queries: Rows, neighbors: Neighbors
) -> ndarray:
    """Apply `compute_paired` to each entry's row and query, in chunks of bounded memory."""
    row_size = 1 + rows.nnz // rows.shape[0] // 4 if sparse.issparse(rows) else rows.shape[1]
    distances = np.empty(len(neighbors.rows))
    with np.errstate(all="ignore"):
        for chunk in make_slices(len(distances), MAX_ELEMENTS_PER_CHUNK // row_size):
            check_cancelled()
            a = take_rows(rows, neighbors.rows[chunk]).astype(float, copy=False)
            b = take_rows(queries, neighbors.query_indices[chunk]).astype(float, copy=False)
            distances[chunk] = compute_paired(a, b)
    return distances


def compute_paired_distances(norm: norms.Norm, a: Rows, b: Rows) -> ndarray:
    """Return the distance under `norm` from a[i] to b[i], for each i."""
    if isinstance(norm, norms.Hamming):
        column_count = ((a + b) > 0).sum(axis=1) if isinstance(norm, norms.Jaccard) else a.shape[1]
        return (a != b).sum(axis=1) / np.maximum(column_count, 1)
    differences = a - b
    if isinstance(norm, norms.NanEuclidean):
        is_missing = np.isnan(differences)
        present_counts = a.shape[1] - is_missing.sum(axis=1)
        reduced, scale_factors = _compute_reduced_norms(np.where(is_missing, 0, differences), 2)
        distances = np.sqrt(reduced / present_counts * a.shape[1]) * scale_factors
        return np.where(present_counts > 0, distances, np.inf)
    if norm.max_differences is not None:
        differences = np.minimum(abs(differences), norm.max_differences)
    return compute_norms(differences, norm.p)


def compute_norms(rows: Rows, p: float, weights: ndarray | None = None) -> ndarray:
    """Return each row's (sum of weight * |value| ** p) ** (1 / p)."""
    if p == np.inf:
        return compute_max_abs(rows)
    reduced, scale_factors = _compute_reduced_norms(rows, p, weights)
    return (np.sqrt(reduced) if p == 2 else np.float_power(reduced, 1 / p)) * scale_factors


def _compute_reduced_norms(
    rows: Rows, p: float, weights: ndarray | None = None
) -> tuple[ndarray, ndarray]:
    """Return each row's sum of powers, and the factor that the row was divided by first."""
    reduced, scale_factors = sum_in_order(compute_powers(rows, p, weights)), np.ones(rows.shape[0])
    needs_scaling = ~((reduced > 1e-280) & (reduced < 1e290)) & (p > 1)
    if needs_scaling.any() and isinstance(rows, ndarray):
        needs_scaling &= rows.any(axis=1)  # most are the zero differences of duplicate rows
    if needs_scaling.any():
        rows = rows[needs_scaling] if weights is None else rows[needs_scaling] * weights ** (1 / p)
        if p == 2:
            factors = compute_binary_scales(rows)
        else:
            factors = compute_max_abs(rows).clip(2.0**-1074, MAX_FLOAT)
        reduced[needs_scaling] = sum_in_order(compute_powers(divide_rows(rows, factors), p))
        scale_factors[needs_scaling] = factors
    return reduced, scale_factors


def compute_powers(rows: Rows, p: float, weights: ndarray | None = None) -> Rows:
    """Return weight * |value| ** p for each element."""
    if sparse.issparse(rows):
        return _replace_values(rows, compute_powers(rows.data, p))
    # np.power would select an approximation that depends on the CPU.
    terms = rows * rows if p == 2 else abs(rows) if p == 1 else np.float_power(abs(rows), p)
    return terms if weights is None else terms * weights


def sum_in_order(terms: Rows) -> ndarray:
    """Sum each row from left to right, where `np.sum` would use pairwise summation."""
    if sparse.issparse(terms):
        return _replace_values(terms, terms.data, column_count=1) @ np.ones(1)
    if len(terms) < 4:
        return np.add.accumulate(terms, axis=1)[:, -1].copy()
    return np.asfortranarray(terms).sum(axis=1)  # NumPy regroups only along a contiguous axis


def compute_squared_norms(rows: ndarray) -> ndarray:
    """Return each row's squared L2 norm, summed in any order."""
    if rows.shape[1] > 100 and len(rows) > 500:  # on smaller input, vecdot holds the GIL
        return np.vecdot(rows, rows)
    return np.einsum("ij,ij->i", rows, rows)


def compute_max_abs(rows: Rows) -> ndarray:
    """Return each row's largest absolute value."""
    if isinstance(rows, ndarray):  # NumPy reduces slowly along short rows
        return reduce(np.maximum, abs(rows).T) if rows.shape[1] <= 8 else abs(rows).max(axis=1)
    max_abs, has_values = np.zeros(rows.shape[0]), np.diff(rows.indptr) > 0
    max_abs[has_values] = np.maximum.reduceat(abs(rows.data), rows.indptr[:-1][has_values])
    return max_abs


def compute_binary_scales(rows: Rows) -> ndarray:
    """Return a power of two near each row's largest absolute value. Division by it is exact."""
    max_abs = compute_max_abs(rows).astype(float).clip(2.0**-1022, 2.0**1023)
    return np.ldexp(0.5, np.frexp(max_abs)[1])


def divide_rows(rows: Rows, divisors: ndarray) -> Rows:
    if sparse.issparse(rows):
        return _replace_values(rows, rows.data / divisors.repeat(np.diff(rows.indptr)))
    return rows / divisors[:, None]


def _replace_values(rows: Rows, values: ndarray, column_count: int | None = None) -> Rows:
    """Return a CSR matrix of `values`. With `column_count`, all of them are in column 0."""
    indices = rows.indices if column_count is None else np.zeros(len(values), rows.indices.dtype)
    shape = (rows.shape[0], column_count or rows.shape[1])
    return sparse.csr_array((values, indices, rows.indptr), shape=shape)
