"""Transforms of the rows that a scan filters on. None increases a distance, up to rounding."""

from functools import cached_property

import numpy as np
from numpy import ndarray

from vicino.kernels.reference_vectors import project_points
from vicino.search.engines.scan.reference_vectors import (
    TRAINING_SAMPLE_SIZE,
    allocate_tile,
    center_points,
    pack_reference_vectors,
    select_origin,
    split_points,
)
from vicino.search.metrics.angular import get_normalization_error, normalize_rows_approximately
from vicino.search.metrics.exact import compute_squared_norms
from vicino.utils.arrays import as_read_only
from vicino.utils.blas import limit_blas_threads
from vicino.utils.parallel import make_row_slices, make_slices, run_parallel, run_parallel_chunked
from vicino.utils.sampling import sample_indices


class IdentityTransform:
    """A transformed distance is at most `lipschitz_bound` * distance + the query's error."""

    lipschitz_bound = 1.0

    def transform_points(self, points: ndarray, thread_count: int) -> ndarray:
        return points

    def transform_queries(self, queries: ndarray, thread_count: int) -> tuple[ndarray, ndarray]:
        """Return the transformed queries, and the absolute error of each."""
        return queries, np.zeros(len(queries))


class NormalizationTransform(IdentityTransform):
    """Unit vectors, whose chords bound the Jaccard distance."""

    def transform_points(self, points: ndarray, thread_count: int) -> ndarray:
        transformed = np.empty((len(points), points.shape[1] + 1), np.float32)

        def normalize_chunk(chunk: slice) -> None:
            transformed[chunk] = normalize_rows_approximately(points[chunk])

        run_parallel_chunked(normalize_chunk, make_row_slices(points.shape), thread_count)
        return transformed

    def transform_queries(self, queries: ndarray, thread_count: int) -> tuple[ndarray, ndarray]:
        errors = np.full(len(queries), 2 * get_normalization_error(queries.shape[1]))
        return as_read_only(self.transform_points(queries, thread_count)), errors


class PcaTransform(IdentityTransform):
    """Coordinates along the orthonormal columns of `axes`, computed in float32."""

    def __init__(self, origin: ndarray, axes: ndarray) -> None:
        self.origin, self.axes = origin, axes.astype(np.float32)
        column_count, self.axis_count = axes.shape
        self._references = pack_reference_vectors(origin, self.axes.T)
        # Each coordinate is off by under column_count * eps * |x - origin|, and for a row near the
        # query that norm is at most |q - origin| + distance.
        self._relative_error = (column_count + 4) * self.axis_count**0.5 * 2.0**-24

    @cached_property
    @limit_blas_threads()
    def lipschitz_bound(self) -> float:  # type: ignore[override]
        axes = self.axes.astype(float)
        return np.linalg.eigvalsh(axes.T @ axes)[-1] ** 0.5 + self._relative_error

    def _project_points(self, points: ndarray, thread_count: int) -> tuple[ndarray, ndarray]:
        """Return the coordinates, and each point's distance from the origin."""
        projected = np.empty((len(points), self.axis_count), np.float32)
        lengths, references = np.empty(len(points)), self._references

        def project_chunk(chunk: slice) -> None:
            inputs = references, as_read_only(points[chunk]), allocate_tile(references)
            project_points(*inputs, projected[chunk], lengths[chunk])

        run_parallel_chunked(project_chunk, split_points(references, len(points)), thread_count)
        return projected, lengths

    def transform_points(self, points: ndarray, thread_count: int) -> ndarray:
        return self._project_points(points, thread_count)[0]

    def transform_queries(self, queries: ndarray, thread_count: int) -> tuple[ndarray, ndarray]:
        projected, lengths = self._project_points(queries, thread_count)
        return as_read_only(projected), lengths * (2.1 * self._relative_error) + 1e-15

    @limit_blas_threads()
    def truncate_axes(self, axis_count: int) -> PcaTransform:
        """Keep the leading axes, randomly rotated to balance their variances for quantization."""
        gaussian = np.random.default_rng(0).normal(size=(axis_count, axis_count))
        return PcaTransform(self.origin, self.axes[:, :axis_count] @ np.linalg.qr(gaussian)[0])


@limit_blas_threads()
def fit_pca(points: ndarray, max_axis_count: int, thread_count: int) -> PcaTransform:
    """Approximate the leading principal axes, by one subspace iteration on a sample.

    It uses the even rows of the training sample, so that the odd rows can validate it.
    """
    sample = points.take(sample_indices(len(points), TRAINING_SAMPLE_SIZE)[::2], axis=0)
    origin = select_origin(sample)
    centered = center_points(origin, sample)
    centered /= np.sqrt(compute_squared_norms(centered))[:, None] + 1e-30  # bounds outliers' weight

    def multiply_matrices(a: ndarray, b: ndarray) -> ndarray:
        product = np.empty((len(a), b.shape[1]), a.dtype)
        chunks = make_slices(len(a), max(-(-len(a) // thread_count), (1 << 23) // b.size))
        run_parallel(lambda chunk: np.matmul(a[chunk], b, out=product[chunk]), chunks, thread_count)
        return product

    initial = centered[: min(max_axis_count, points.shape[1])].T
    axes = multiply_matrices(centered.T, multiply_matrices(centered, initial)).astype(float)
    # Regularized Cholesky QR, far faster than Householder QR. Rank deficiency shortens some axes.
    gram = axes.T @ axes
    gram += np.eye(len(gram)) * (1e-13 * gram.trace() + 1e-100)
    axes = multiply_matrices(axes, np.linalg.inv(np.linalg.cholesky(gram)).T).astype(np.float32)
    projected = multiply_matrices(centered, axes)
    return PcaTransform(origin, axes @ np.linalg.eigh(projected.T @ projected)[1][:, ::-1])
