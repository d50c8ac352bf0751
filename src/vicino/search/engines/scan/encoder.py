"""Encoding rows for a scan's filter, and sizing the buffers that the scan kernel needs."""

import numpy as np
from numpy import ndarray

from vicino.kernels import filters, norms, scan
from vicino.kernels.codegen.simd import TILE_QUERY_COUNT
from vicino.kernels.codes import MAX_COLUMNS_PER_WORD, EncodedVectors
from vicino.kernels.filters import DistanceFilter
from vicino.kernels.scan_seed import SEED_CHUNK_SIZE
from vicino.kernels.scan_tile import FILTER_PARAM_COUNT, ScanWorkspace, get_panel_row_count
from vicino.kernels.transpose import FLOAT32_LANE_COUNT
from vicino.search import cost_model
from vicino.search.engines.compiled import needs_float64
from vicino.search.metrics.exact import compute_squared_norms
from vicino.search.metrics.space import MetricSpace
from vicino.utils.arrays import allocate_aligned, as_read_only
from vicino.utils.sampling import (
    compute_robust_center,
    compute_upper_median,
    sample_finite_rows,
    sample_indices,
)

MAX_CODE_BYTES_PER_CALL = 1 << 24  # bounds the delay after Ctrl-C
QUERY_CACHE_BYTES = 1 << 20
SEED_CACHE_BYTES = 1 << 18

_NO_BOUNDS = np.empty((0, 0), np.float32)

_QUANTIZED_FILTERS: dict[type[norms.Norm], type[DistanceFilter]] = {
    norms.Euclidean: filters.QuantizedEuclideanFilter,
    norms.Jaccard: filters.QuantizedEuclideanFilter,
    norms.Manhattan: filters.QuantizedManhattanFilter,
    norms.Chebyshev: filters.QuantizedChebyshevFilter,
    norms.Hamming: filters.HashedHammingFilter,
}


def get_accumulator_error(space: MetricSpace) -> float:
    """Return the relative error of float accumulators that serve as distances, or 0 if none do."""
    return (space.points.shape[1] / 4 + 64) * 2.0**-23 * space.is_accumulator_distance


def make_scan_queries(queries: ndarray, transformed: ndarray, errors: ndarray) -> scan.ScanQueries:
    """Return the kernel's queries for a scan that has one cell."""
    cells = np.zeros(len(queries), np.int16)
    return scan.ScanQueries(queries, transformed, errors, cells, _NO_BOUNDS)


class ScanEncoder:
    """Encodes the points, or their `transformed` form, relative to the centroids of their `cells`.

    Without `centroids`, there is one cell.
    """

    def __init__(
        self,
        space: MetricSpace,
        is_quantized: bool,
        transformed: ndarray | None = None,
        centroids: ndarray | None = None,
        cells: ndarray | None = None,
    ) -> None:
        self.norm = norm = space.norm
        is_lossless = transformed is None and not is_quantized
        self.accumulator_error = get_accumulator_error(space) if is_lossless else 0.0
        points = space.points if transformed is None else transformed
        self.row_count, self.column_count = points.shape
        if is_quantized:
            self.filter_class = _QUANTIZED_FILTERS[type(norm)]
        elif needs_float64(points, norm):
            self.filter_class = filters.Float64Filter
        else:
            self.filter_class = filters.Float32Filter
        word_bytes = np.dtype(self.filter_class.word_dtype).itemsize
        self.word_count = -(-self.column_count * self.filter_class.value_bytes // word_bytes)
        self.code_bytes = self.word_count * word_bytes
        self.panel_row_count = get_panel_row_count(self.filter_class)
        self.panel_bytes = self.panel_row_count * self.code_bytes
        self.max_panels_per_call = 1 + MAX_CODE_BYTES_PER_CALL // self.panel_bytes

        if centroids is None:
            # Below p = 1, no triangle inequality bounds the rounding error of centering.
            centroids = compute_robust_center(points)[None] * (norm.p >= 1)
        self.centroids = centroids
        self.scale, self._typical_length = self._select_scale(points, cells)
        if self._is_float32_safe(points):
            self.centroids = self.centroids.astype(np.float32)

        self.filter_cost_ns = cost_model.estimate_filter_cost(norm, self.code_bytes, is_quantized)
        self.candidate_cost_ns = cost_model.estimate_candidate_cost(space, is_lossless)

    def _select_scale(self, points: ndarray, cells: ndarray | None) -> tuple[float, float]:
        """Return the scale that maps 99.8% of centered values into +-127, and the median norm."""
        if self.filter_class is filters.HashedHammingFilter:
            return float(self.column_count), 0.0
        if issubclass(self.filter_class, filters.Float32Filter):
            return 1.0, 0.0
        indices = sample_indices(len(points), max(16, 8192 // self.column_count))
        centroids = self.centroids if cells is None else self.centroids[cells[indices]]
        residuals = abs(sample_finite_rows(points[indices], len(indices)) - centroids)
        values = residuals[residuals > 0]
        rank = len(values) * 998 // 1000
        scale = 127 / max(np.partition(values, rank)[rank], 1e-300) if len(values) else 1.0
        squares = compute_squared_norms(residuals.clip(max=127 / scale) * scale)
        return float(scale), float(compute_upper_median(squares) ** 0.5)

    def _is_float32_safe(self, points: ndarray) -> bool:
        """Return whether the faster float32 can center and scale the rows without overflow."""
        needs_precision = self.filter_class in (filters.Float64Filter, filters.HashedHammingFilter)
        if points.dtype == np.float64 or needs_precision:
            return False
        return bool(max(abs(self.centroids).max(), self.scale, 1 / self.scale) < 1e30)

    def allocate_filter(self, panel_count: int, relative_margin: float) -> DistanceFilter:
        cls, shape = self.filter_class, (panel_count, self.word_count, self.panel_row_count)
        panels = allocate_aligned(shape, cls.word_dtype, np.empty)
        slot_count = panel_count * self.panel_row_count + SEED_CHUNK_SIZE
        scalars = self.scale, float(self.scale * relative_margin), 0.0, self._typical_length
        return cls(*scalars, panels, *np.zeros((2, slot_count), cls.float_dtype))

    def encode_rows(
        self,
        points: ndarray,
        row_order: ndarray,
        panel_cells: ndarray,
        row_filter: DistanceFilter,
        first_panel: int = 0,
    ) -> float:
        """Encode points[row_order] from `first_panel` on. Return their `max_residual_per_step`."""
        codes = self._allocate_codes(row_filter.panels[first_panel:][: len(panel_cells)])
        inputs = as_read_only(points), row_order, self.centroids, panel_cells
        scan.encode_rows(self.norm, row_filter, *inputs, codes)
        first_slot = first_panel * self.panel_row_count
        slots = slice(first_slot, first_slot + len(row_order))
        row_filter.biases[slots] = row_filter.get_biases(codes)
        row_filter.quantization_steps[slots] = codes.quantization_steps
        if self.filter_class is not filters.QuantizedEuclideanFilter:
            return 0.0
        return float((codes.residual_norms / codes.quantization_steps).max())

    def make_row_order(self, rows: range) -> ndarray:
        """Return the indices of `rows`, padded with -1 to complete panels."""
        order = np.arange(rows.start, rows.stop + -len(rows) % self.panel_row_count, dtype=np.int32)
        order[len(rows) :] = -1
        return order

    def _allocate_codes(self, panels: ndarray) -> EncodedVectors:
        """Wrap `panels` (panel_count, word_count, panel_width), and allocate the other fields."""
        cls, code_count = self.filter_class, panels.shape[0] * panels.shape[2]
        shape = self.column_count + MAX_COLUMNS_PER_WORD, FLOAT32_LANE_COUNT
        accumulation_count = 1 + self.word_count // (cls.words_per_accumulation or 1 << 30)
        return EncodedVectors(
            panels,
            allocate_aligned(shape, cls.float_dtype),
            np.empty((accumulation_count, code_count), np.int32),
            *np.zeros((5, code_count), cls.float_dtype),
        )

    def get_batch_size(self) -> int:
        """Return how many queries' codes fit in the cache."""
        tile_count = QUERY_CACHE_BYTES // self.code_bytes // TILE_QUERY_COUNT
        return TILE_QUERY_COUNT * min(max(tile_count, 8), 400)

    def get_seed_panel_count(self, k: int) -> int:
        if k > self.row_count:
            return 0
        seed_count = cost_model.get_seed_row_count(k, self.candidate_cost_ns, self.column_count)
        panel_count = -(-min(seed_count, self.row_count) // self.panel_row_count)
        return min(panel_count, self.max_panels_per_call)

    def allocate_workspace(
        self, query_count: int, seed_panel_count: int, previous: ScanWorkspace | None = None
    ) -> ScanWorkspace:
        """Return one thread's scratch arrays: its `previous` ones, if they are large enough."""
        panel_count = max(seed_panel_count, TILE_QUERY_COUNT)
        slot_count = panel_count * self.panel_row_count + SEED_CHUNK_SIZE
        if previous is not None:
            has_slots = previous.accumulators.shape[1] >= slot_count
            if has_slots and len(previous.query_indices) > query_count:
                return previous
        # Seed panels that exceed the cache are loaded once for `blocks_per_group` query blocks.
        blocks_per_group = 1
        if seed_panel_count * self.panel_bytes >= SEED_CACHE_BYTES:
            max_count = min(max(self.code_bytes // 96, 4), 10)  # a group's mask has 64 bits
            blocks_per_group = min(max((1 << 20) // (TILE_QUERY_COUNT * slot_count), 1), max_count)
        block_count, dtype = query_count // TILE_QUERY_COUNT + 2, self.filter_class.float_dtype
        code_shape = block_count, self.word_count, TILE_QUERY_COUNT
        group_shape = blocks_per_group * TILE_QUERY_COUNT, slot_count + -slot_count % 32 + 16
        queue = np.empty((2, scan.QUEUE_FLUSH_LENGTH + slot_count), np.int64)
        return ScanWorkspace(
            query_indices=np.empty(query_count + 1, np.intp),
            codes=self._allocate_codes(allocate_aligned(code_shape, self.filter_class.word_dtype)),
            filter_params=np.zeros((block_count * TILE_QUERY_COUNT, FILTER_PARAM_COUNT), dtype),
            hit_masks=np.empty(TILE_QUERY_COUNT, np.int64),
            accumulators=allocate_aligned(group_shape, dtype, np.empty),
            group_minima=allocate_aligned((1, slot_count + SEED_CHUNK_SIZE), dtype, np.empty),
            hit_chunks=np.empty((2, slot_count // SEED_CHUNK_SIZE + 1), np.int64),
            queue=queue,
            queued_accumulators=np.empty(queue.shape[1], dtype),
        )
