"""Distance matrices with known error bounds, in NumPy and SciPy."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import manhattan_distances

from vicino.kernels import norms
from vicino.search.engines.base import MAX_ENTRIES_PER_RESULT, ErrorBound, QueryBatch
from vicino.search.metrics.exact import compute_squared_norms
from vicino.search.metrics.space import MetricSpace
from vicino.search.neighbors import Neighbors
from vicino.utils.arrays import Rows
from vicino.utils.blas import limit_blas_threads
from vicino.utils.parallel import make_row_slices, make_slices, run_parallel_chunked
from vicino.utils.sampling import compute_upper_median, sample_finite_rows


class ApproximateDistances(NamedTuple):
    matrix: ndarray  # (query_count, row_count)
    error_bound: ErrorBound

    def select_candidates(self, batch: QueryBatch, groups: ndarray | None) -> Neighbors:
        """Return the entries within each query's threshold, in order of row index."""
        matrix, error_bound = self
        if groups is not None and batch.groups is not None:
            matrix[batch.groups[:, None] == groups] = np.nan
        if batch.k <= matrix.shape[1]:
            limits = batch.relative_margin, batch.absolute_margins, batch.radii
            thresholds = error_bound.compute_thresholds(_bound_kth_values(matrix, batch.k), *limits)
        else:
            thresholds = error_bound.bound_values(batch.radii)
        # Rounding is monotonic, so no value within a threshold exceeds the rounded threshold.
        indices = np.flatnonzero(matrix <= thresholds.astype(matrix.dtype)[:, None])
        offsets = indices.searchsorted(np.arange(0, matrix.size + 1, matrix.shape[1]))
        return Neighbors(offsets, indices % matrix.shape[1], matrix.ravel()[indices])


def get_matrix_query_count(space: MetricSpace) -> int:
    """Return how many queries one distance matrix holds within the memory budget."""
    row_count = space.points.shape[0]
    return max(1, 2 * MAX_ENTRIES_PER_RESULT // row_count, min(32, (1 << 24) // row_count))


def _bound_kth_values(matrix: ndarray, k: int) -> ndarray:
    """Return each row's k-th smallest block minimum, an upper bound on its k-th smallest value."""
    if (block_size := matrix.shape[1] // (32 * k + 32)) > 1:
        aligned = matrix[:, : matrix.shape[1] // block_size * block_size]
        matrix = np.fmin.reduce(aligned.reshape(len(matrix), block_size, -1), axis=1)
    return np.partition(matrix, k - 1, axis=1)[:, k - 1].astype(float)


def compute_dense_distances(
    norm: norms.Norm, queries: ndarray, points: ndarray, thread_count: int
) -> ApproximateDistances:
    """Compute float64 distances from direct differences, without overflow protection."""
    matrix = np.empty((len(queries), len(points)))

    @np.errstate(all="ignore")
    def compute_chunk(chunk: slice) -> None:
        matrix[:, chunk] = compute_distance_matrix(norm, queries, points[chunk])

    run_parallel_chunked(
        compute_chunk, make_row_slices(points.shape), thread_count if points.size >= 1 << 19 else 1
    )
    exponent = 1 / norm.p if 1 < norm.p < np.inf else 1
    return ApproximateDistances(matrix, ErrorBound(1, 1e-9, 1e-280**exponent, 1e290**exponent))


def _get_gemm_error_bound(dtype: np.dtype, query_squares: ndarray, column_count: int) -> ErrorBound:
    """Bound the error of |q|^2 + |x|^2 - 2 q.x.

    It is below rounding * (|q|^2 + |x|^2), and |x|^2 <= 2 |q|^2 + 2 distance^2.
    """
    limits = np.finfo(dtype)
    rounding = 3 * (column_count + 8) * float(limits.eps)
    absolute = rounding * query_squares.astype(float) + float(limits.tiny) * 2.0**40
    return ErrorBound(2, rounding, absolute)


class GemmEuclideanDistances:
    """Squared Euclidean distances from float32 matrix products.

    Rows are converted in cache-sized chunks, and are centered and scaled only if they would
    otherwise lose precision.
    """

    def __init__(self, points: ndarray) -> None:
        self.points, sample = points, sample_finite_rows(points, 9)
        center = compute_upper_median(sample)
        with np.errstate(over="ignore"):
            radius = compute_upper_median(compute_squared_norms(sample - center)) ** 0.5 or 1
            is_off_center = center @ center > 16 * radius**2
        self.scale = 2.0 ** -(int(np.log2(radius).clip(-100, 100) / 20) * 20)
        # Differences that need scaling down may overflow float32.
        fits_float32 = points.dtype != np.float64 and self.scale >= 1
        self.center = center.astype(np.float32) if fits_float32 else center
        self.needs_centering = is_off_center or self.scale != 1

    def _convert_rows(self, rows: ndarray) -> tuple[ndarray, ndarray]:
        """Return the float32 rows and their squared norms. Clipping increases no distance."""
        if self.needs_centering:
            rows = rows - self.center if self.scale == 1 else (rows - self.center) * self.scale
        rows = rows.astype(np.float32, copy=False)
        if (squares := compute_squared_norms(rows)).max() < 1e30:
            return rows, squares
        rows = rows.clip(-1e15, 1e15)
        return rows, compute_squared_norms(rows)

    def compute_distances(self, queries: ndarray, thread_count: int) -> ApproximateDistances:
        row_count, column_count = self.points.shape
        queries, query_squares = self._convert_rows(queries)
        matrix, scaled_queries = np.empty((len(queries), row_count), np.float32), queries * -2

        def compute_chunk(chunk: slice) -> None:
            with np.errstate(over="ignore"):
                rows, row_squares = self._convert_rows(self.points[chunk])
            block = np.matmul(scaled_queries, rows.T, out=matrix[:, chunk])
            block += row_squares
            block += query_squares[:, None]

        # A product of under 512 rows would hold the GIL.
        chunks = make_slices(row_count, max((1 << 17) // (column_count + len(queries) // 2), 512))
        is_large = self.points.size >= 1 << 20  # or limiting BLAS costs more than threads gain
        with limit_blas_threads() if is_large else nullcontext():
            run_parallel_chunked(compute_chunk, chunks, thread_count if is_large else 1)
        # A distance that clipping changed exceeds `max_value`, or its query has a huge error.
        bound = _get_gemm_error_bound(matrix.dtype, query_squares, column_count)
        return ApproximateDistances(matrix, bound._replace(max_value=1e20, scale=self.scale))


def compute_sparse_distances(norm: norms.Norm, queries: Rows, points: Rows) -> ApproximateDistances:
    """Approximate L1 or L2 distances. Where that would overflow, every row is a candidate."""
    if norm.p == 2:
        query_squares, row_squares = (rows.multiply(rows).sum(axis=1) for rows in (queries, points))
        if max(query_squares.max(), row_squares.max()) < 1e307:
            matrix = (points @ (queries * -2).T).T.toarray(order="C")
            matrix += row_squares
            matrix += query_squares[:, None]
            error_bound = _get_gemm_error_bound(matrix.dtype, query_squares, points.shape[1])
            return ApproximateDistances(matrix, error_bound)
    elif max(points.nnz, queries.nnz, points.shape[1]) < 2**31:
        matrix = manhattan_distances(*map(_cast_indices_to_int32, (queries, points)))
        return ApproximateDistances(matrix, ErrorBound(relative=1e-9))
    matrix = np.zeros((queries.shape[0], points.shape[0]))
    return ApproximateDistances(matrix, ErrorBound(absolute=np.inf))


def _cast_indices_to_int32(rows: Rows) -> Rows:
    """scikit-learn's sparse Manhattan distance accepts no other index type."""
    indices = (array.astype(np.int32, copy=False) for array in (rows.indices, rows.indptr))
    return sparse.csr_array((rows.data, *indices), shape=rows.shape)


def compute_distance_matrix(norm: norms.Norm, queries: ndarray, points: ndarray) -> ndarray:
    if isinstance(norm, norms.Hamming):
        return cdist(queries, points, "jaccard" if isinstance(norm, norms.Jaccard) else "hamming")
    caps = norm.max_differences
    if caps is None and not isinstance(norm, norms.NanEuclidean):
        return cdist(queries, points, "minkowski", p=norm.p)
    reduced = np.zeros((len(queries), len(points)))
    present_counts = np.zeros(reduced.shape, np.int32)
    for column, values in enumerate(points.T.astype(float)):
        differences = abs(queries[:, column, None] - values)
        if caps is None:
            present_counts += differences >= 0
            reduced += np.fmax(differences, 0) ** norm.p
        else:
            reduced += differences.clip(max=caps[column]) ** norm.p
    if caps is None:
        reduced = np.where(present_counts, reduced / present_counts * points.shape[1], np.inf)
    return reduced ** (1 / norm.p)
