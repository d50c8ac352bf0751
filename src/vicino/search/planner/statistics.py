"""What a few sample queries reveal about the data. Each statistic is computed on first use."""

from functools import cached_property

import numpy as np
from numpy import ndarray
from scipy.spatial.distance import cdist

from vicino.search.engines.approximate_distances import compute_distance_matrix
from vicino.search.engines.base import QueryBatch
from vicino.search.engines.compiled import CompiledEngine
from vicino.search.engines.scan.engine import ScanEngine
from vicino.search.engines.scan.reference_vectors import TRAINING_SAMPLE_SIZE
from vicino.search.engines.scan.transforms import PcaTransform
from vicino.search.metrics.space import MetricSpace
from vicino.utils.sampling import compute_upper_median, sample_indices, sample_rows

DIMENSION_NEIGHBOR_COUNT = 4  # sampled neighbors from which the intrinsic dimension is estimated
MAX_EXTRAPOLATED_COLUMN_COUNT = 64  # with more, a small error in the radii misleads
PILOT_ROW_FRACTION, MIN_PILOT_ROW_COUNT = 0.1, 512
PCA_AXIS_STEP = 16
RADIUS_SAMPLE_CAPACITY = 768  # candidates


class DistanceStatistics:
    def __init__(self, space: MetricSpace, sample_queries: QueryBatch) -> None:
        self.space, self.batch, self.row_count = space, sample_queries, space.points.shape[0]
        self.k = sample_queries.estimate_neighbor_count(self.row_count)
        self.measured_radii: ndarray | None = None

    def measure_query_cost(self, engine: CompiledEngine) -> float:
        """Run the sample queries, record their search radii, and price the counted operations.

        An engine that holds a fraction of the rows searches for that fraction of k.
        """
        k, capacity = self.batch.k, RADIUS_SAMPLE_CAPACITY
        if k <= self.row_count:
            k = max(round(k * (len(engine.points) / self.row_count)), 1)
            capacity = 2 * k + 256
        batch = self.batch._replace(needs_exact_order=False, k=k)
        buffers, counts = engine.search_with_capacity(batch, capacity)
        self.measured_radii, query_count = buffers.state["threshold"], len(batch.radii)
        return engine.compute_cost_ns(counts, query_count) / query_count

    @property
    def needs_pilot_scan(self) -> bool:
        is_wide = self.space.points.shape[1] > MAX_EXTRAPOLATED_COLUMN_COUNT
        return is_wide and self.measured_radii is None

    def run_pilot_scan(self, thread_count: int) -> None:
        """Measure the radii on a sample of the rows."""
        points, norm, groups = self.space
        size = max(int(self.row_count * PILOT_ROW_FRACTION), MIN_PILOT_ROW_COUNT)
        indices = sample_indices(self.row_count, size)
        space = MetricSpace(points[indices], norm, None if groups is None else groups[indices])
        self.measure_query_cost(ScanEngine(space, thread_count, space.supports_filter(True)))

    @cached_property
    @np.errstate(all="ignore")
    def _distances(self) -> ndarray:
        """From each sample query to a sample of the rows, sorted."""
        points, norm, _ = self.space
        sample = sample_rows(points, max(128, min(1024, 65536 // points.shape[1])))
        return np.sort(compute_distance_matrix(norm, self.batch.queries, sample), axis=1)

    @cached_property
    @np.errstate(all="ignore")
    def _intrinsic_dimension(self) -> float:
        """The d for which the number of rows within r grows as r ** d. Duplicates are ignored."""
        nearest = self._distances[:, :DIMENSION_NEIGHBOR_COUNT]
        log_ratios = np.log(nearest[:, -1:] / nearest[:, :-1])
        if not (log_ratios := log_ratios[np.isfinite(log_ratios)]).size:
            return 1
        return min(np.log(2) / compute_upper_median(log_ratios), self.space.points.shape[1])

    @property
    def radii(self) -> ndarray:
        """Each sample query's search radius: measured, given, or extrapolated from the sample."""
        if self.measured_radii is not None:
            return self.measured_radii
        if self.batch.k > self.row_count:
            return self.batch.radii
        sample_size = self._distances.shape[1]
        rank = self.k * sample_size / self.row_count
        known_rank = min(max(int(rank), DIMENSION_NEIGHBOR_COUNT), sample_size)
        factor = min(1.1 * (rank / known_rank) ** (1 / self._intrinsic_dimension), 1)
        return self._distances[:, known_rank - 1] * factor

    @np.errstate(all="ignore")
    def get_fraction_within(self, radius_factor: float) -> float:
        """Return the fraction of the rows within `radius_factor` times the radii."""
        return float((self._distances <= radius_factor * self.radii[:, None]).mean())

    def estimate_nearby_row_count(self) -> float:
        """Return how many rows lie within twice the radii, extrapolated if the sample has none."""
        resolution = 2 * self.row_count / self._distances.shape[1]
        extrapolated = self.k * 2 ** min(self._intrinsic_dimension, 30)
        return max(self.row_count * self.get_fraction_within(2), min(extrapolated, resolution))

    def estimate_false_positives(self, pca: PcaTransform, thread_count: int) -> dict[int, float]:
        """Return how many rows pass a filter on the leading axes, for each axis count."""
        held_out = sample_rows(self.space.points, TRAINING_SAMPLE_SIZE)[1::2]
        rows = pca.transform_points(held_out, thread_count)
        queries, counts, squares = pca.transform_points(self.batch.queries, 1), {}, 0
        for axis_count in range(PCA_AXIS_STEP, pca.axis_count + 1, PCA_AXIS_STEP):
            axes = slice(axis_count - PCA_AXIS_STEP, axis_count)
            squares += cdist(queries[:, axes], rows[:, axes], "sqeuclidean")
            # The threshold starts above the final radius, so more rows pass than lie within it.
            fraction = (squares <= (1.02 * self.radii[:, None]) ** 2).mean()
            counts[axis_count] = 1.5 * self.row_count * fraction
        return counts
