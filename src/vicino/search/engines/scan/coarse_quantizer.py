"""Voronoi cells around centroids, so that a scan can start near its query and skip far cells."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray
from scipy import sparse

from vicino.kernels.norms import Norm
from vicino.kernels.reference_vectors import (
    TILE_POINT_COUNT,
    CellAssignment,
    CellGeometry,
    assign_cells,
    update_cell_statistics,
)
from vicino.search.engines.scan.reference_vectors import (
    TRAINING_SAMPLE_SIZE,
    allocate_tile,
    center_points,
    pack_reference_vectors,
    select_origin,
    split_points,
)
from vicino.search.engines.scan.transforms import PcaTransform
from vicino.search.metrics.space import MetricSpace
from vicino.utils.arrays import as_read_only
from vicino.utils.blas import limit_blas_threads
from vicino.utils.parallel import run_parallel
from vicino.utils.sampling import sample_rows

INITIAL_CELL_COUNT = 16


class CoarseQuantizer:
    """Centroids at `origin` + `offsets`, in float32. Its bounds hold for L1, L2 and L-infinity."""

    def __init__(self, norm: Norm, origin: ndarray, offsets: ndarray) -> None:
        self.norm, self.origin = norm, origin
        self.offsets, self.cell_count = offsets.astype(np.float32), len(offsets)
        self._references = pack_reference_vectors(origin, self.offsets)
        error = 2 * norm.compute_relative_error(offsets.shape[1] + 16, 2.0**-23)
        self._geometry = CellGeometry(np.empty(0, np.float32), np.empty((0, 0), np.float32), error)

    @property
    def centroids(self) -> ndarray:
        return self.origin + self.offsets.astype(float)

    def _run_kernel(self, points: ndarray, assignment: CellAssignment) -> None:
        references, tile = self._references, allocate_tile(self._references)
        assign_cells(self.norm, references, self._geometry, as_read_only(points), tile, assignment)

    def assign_points(self, points: ndarray, thread_count: int) -> tuple[ndarray, ndarray]:
        """Return each point's nearest cell, and its distance from that centroid."""
        cells, reduced, no_bounds = _allocate_assignment(len(points), 0)

        def assign_chunk(chunk: slice) -> None:
            self._run_kernel(points[chunk], CellAssignment(cells[chunk], reduced[chunk], no_bounds))

        run_parallel(assign_chunk, split_points(self._references, len(points)), thread_count)
        return cells, np.sqrt(reduced) if self.norm.p == 2 else reduced

    def fit_cells(self, points: ndarray, thread_count: int) -> tuple[ndarray, ndarray, ndarray]:
        """Set the cells' radii to cover `points`. Return `assign_points`, and the cells' sizes."""
        cells, distances = self.assign_points(points, thread_count)
        sizes = np.zeros(self.cell_count, np.intp)
        radii = np.full(self.cell_count, 1e-15, np.float32)  # covers underflow
        update_cell_statistics(cells, distances, sizes, radii)
        radii *= 1 + self._geometry.relative_error
        self._geometry = self._geometry._replace(radii=radii)
        if self.norm.p == 2 and not self._geometry.half_inverse_distances.size:
            inverses = 0.5 / _bound_centroid_distances(self.offsets.astype(float))
            inverses = inverses.astype(np.float32)
            self._geometry = self._geometry._replace(half_inverse_distances=inverses)
        return cells, distances, sizes

    def compute_lower_bounds(self, queries: ndarray) -> tuple[ndarray, ndarray]:
        """Return each query's nearest cell, and lower bounds on its distance to each cell's rows.

        The bounds are indexed [cell, query], and are undefined beyond the last query.
        """
        assignment = _allocate_assignment(len(queries), self.cell_count)
        self._run_kernel(queries, assignment)
        return assignment.cells, assignment.lower_bounds


def _allocate_assignment(point_count: int, cell_count: int) -> CellAssignment:
    """The arrays are padded, as the kernel writes complete tiles.

    A stride of an odd number of cache lines keeps a point's bounds in different cache sets.
    """
    padded_count = point_count + -point_count % TILE_POINT_COUNT
    cells, reduced = np.empty(padded_count, np.int16), np.empty(padded_count, np.float32)
    lower_bounds = np.empty((cell_count, padded_count | 16), np.float32)
    return CellAssignment(cells[:point_count], reduced[:point_count], lower_bounds)


@limit_blas_threads()
def _bound_centroid_distances(centroids: ndarray) -> ndarray:
    """Return upper bounds on the pairwise Euclidean distances."""
    products = centroids @ centroids.T
    squares = products.diagonal() * (1 + (centroids.shape[1] + 4) * 2.0**-51)
    return np.sqrt(squares + squares[:, None] - 2 * products) + 1e-15


def train_coarse_quantizers(
    space: MetricSpace, transform: PcaTransform | None, max_cell_count: int, thread_count: int
) -> Iterator[tuple[CoarseQuantizer, ndarray]]:
    """Yield quantizers with twice the centroids each time, and each cell's fraction of the rows.

    New centroids are seeded far from the old ones, as in k-means++. One Lloyd iteration follows.
    """
    sample = sample_rows(space.points, TRAINING_SAMPLE_SIZE)
    if transform is not None:
        sample = transform.transform_points(sample, thread_count)
    rng, origin = np.random.default_rng(0), select_origin(sample)
    centered = center_points(origin, sample)
    offsets, distances = centered[:0], np.ones(len(sample))
    for _ in range((max_cell_count // INITIAL_CELL_COUNT).bit_length()):
        weights = np.minimum(distances, np.sort(distances)[len(sample) * 99 // 100], dtype=float)
        seeds = np.argsort(weights**4 / rng.exponential(size=len(sample)))[::-1]
        offsets = np.vstack([offsets, centered[seeds[: max(len(offsets), INITIAL_CELL_COUNT)]]])
        cells, _ = CoarseQuantizer(space.norm, origin, offsets).assign_points(sample, thread_count)
        ones, sizes = np.ones(len(cells), np.float32), np.bincount(cells)
        membership = sparse.csc_array(
            (ones, cells, np.arange(len(cells) + 1)), (len(sizes), len(cells))
        )
        offsets = (membership @ centered)[sizes > 0] / sizes[sizes > 0, None].astype(np.float32)
        quantizer = CoarseQuantizer(space.norm, origin, offsets)
        _, distances, sizes = quantizer.fit_cells(sample, thread_count)
        yield quantizer, sizes / len(sample)
