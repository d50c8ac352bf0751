"""The engine for high dimensions: a blocked scan of the rows' codes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from vicino.kernels import norms, scan
from vicino.kernels.candidates import CandidateBuffers
from vicino.kernels.codegen.simd import TILE_QUERY_COUNT
from vicino.kernels.jit import specialize_kernel
from vicino.kernels.scatter import scatter_by_bucket
from vicino.search import cost_model
from vicino.search.batching import BatchPolicy
from vicino.search.engines.base import QueryBatch
from vicino.search.engines.compiled import (
    OperationCounts,
    RowParallelEngine,
    RowPartition,
    sum_counts,
)
from vicino.search.engines.scan.coarse_quantizer import CoarseQuantizer
from vicino.search.engines.scan.encoder import ScanEncoder, make_scan_queries
from vicino.search.engines.scan.transforms import IdentityTransform, NormalizationTransform
from vicino.search.metrics.space import MetricSpace
from vicino.search.neighbors import compute_offsets
from vicino.utils.arrays import as_read_only
from vicino.utils.parallel import check_cancelled, make_slices, run_parallel_chunked


class ScanEngine(RowParallelEngine):
    """Filters the transformed points cell by cell, and refines on the original points."""

    min_partition_size = 1 << 23  # bytes of codes

    def __init__(
        self,
        space: MetricSpace,
        thread_count: int,
        is_quantized: bool,
        transform: IdentityTransform | None = None,
        quantizer: CoarseQuantizer | None = None,
    ) -> None:
        super().__init__(space)
        if isinstance(space.norm, norms.Jaccard):
            transform = NormalizationTransform()
        self.transform, self.quantizer = transform or IdentityTransform(), quantizer
        points = self.transform.transform_points(self.points, thread_count)
        cells, centroids, cell_sizes = None, None, np.array([len(points)])
        if quantizer is not None:
            cells, _, cell_sizes = quantizer.fit_cells(points, thread_count)
            centroids = quantizer.centroids
        transformed = None if transform is None else points
        self.encoder = ScanEncoder(space, is_quantized, transformed, centroids, cells)
        self._schedules: dict[tuple[int, RowPartition], list[scan.ScanSchedule]] = {}
        self._assign_panels(cells, cell_sizes)
        self._encode_rows(points, thread_count)

    def get_relative_error(self) -> float:
        return super().get_relative_error() + self.encoder.accumulator_error

    def _assign_panels(self, cells: ndarray | None, cell_sizes: ndarray) -> None:
        """Order the rows by cell, with each cell padded to complete panels."""
        panel_size = self.encoder.panel_row_count
        self.panel_offsets = compute_offsets(-(-cell_sizes // panel_size))
        if cells is None:
            self.row_order = self.encoder.make_row_order(range(cell_sizes[0]))
        else:
            self.row_order = np.full(self.panel_offsets[-1] * panel_size, -1, np.int32)
            scatter_by_bucket(cells, 0, self.panel_offsets * panel_size, self.row_order)

    def _encode_rows(self, points: ndarray, thread_count: int) -> None:
        encoder, panel_size = self.encoder, self.encoder.panel_row_count
        cells = np.arange(len(encoder.centroids)).repeat(np.diff(self.panel_offsets))
        margin = self.transform.lipschitz_bound * (1 + self.get_relative_error())
        row_filter, residuals = encoder.allocate_filter(len(cells), margin), []

        def encode_panels(part: slice) -> None:
            order = self.row_order[part.start * panel_size : part.stop * panel_size]
            residuals.append(
                encoder.encode_rows(points, order, cells[part], row_filter, part.start)
            )

        panels_per_chunk = (1 << 19) // (encoder.panel_bytes + 16 * panel_size)
        run_parallel_chunked(encode_panels, make_slices(len(cells), panels_per_chunk), thread_count)
        self.filter = row_filter._replace(max_residual_per_step=max(residuals))

    def _get_schedules(self, seed_count: int, partition: RowPartition) -> list[scan.ScanSchedule]:
        """Return one schedule for each kernel call, over one partition of each cell's panels.

        A query scans its nearest cell first, starting with `seed_count` seed panels.
        """
        if (key := (seed_count, partition)) not in self._schedules:
            offsets, encoder = self.panel_offsets, self.encoder
            starts, stops = offsets[:-1] + partition.get_bounds(np.diff(offsets))
            seed_stops = np.minimum(starts + seed_count, stops)
            phases = {
                scan.SEED_PHASE: (starts, seed_stops),
                scan.NEAREST_CELL_PHASE: (seed_stops, stops),
            }
            if self.quantizer is not None:
                phases[scan.OTHER_CELLS_PHASE] = starts, stops
            errors = float(self.transform.lipschitz_bound), encoder.accumulator_error
            self._schedules[key] = [
                scan.ScanSchedule(np.array(ranges), encoder.centroids, self.row_order, *errors)
                for ranges in _split_phases(phases, encoder.max_panels_per_call)
            ]
        return self._schedules[key]

    def get_batch_policy(self) -> BatchPolicy:
        """Without cells, queries take equally long and share each load, so batches stay large."""
        size = self.encoder.get_batch_size()
        min_size = size // 3 if self.quantizer is None else size // 24
        return BatchPolicy(size, min_size, TILE_QUERY_COUNT, self.query_cost_ns, True, True)

    def prepare_queries(
        self, batch: QueryBatch, thread_count: int
    ) -> tuple[QueryBatch, ndarray | None]:
        """Order the queries by nearest cell."""
        if self.quantizer is None or len(batch.queries) <= self.encoder.get_batch_size():
            return batch, None
        transformed, errors = self.transform.transform_queries(batch.queries, thread_count)
        if transformed is not batch.queries:
            batch = batch._replace(transformed=(self.transform, transformed, errors))
        cells, _ = self.quantizer.assign_points(transformed, thread_count)
        return batch, np.argsort(cells, kind="stable")

    def _make_kernel_arguments(
        self, batch: QueryBatch, buffers: CandidateBuffers, partition: RowPartition
    ) -> list[tuple[Any, ...]]:
        if batch.transformed and batch.transformed[0] is self.transform:
            transformed, errors = as_read_only(batch.transformed[1]), batch.transformed[2]
        else:
            transformed, errors = self.transform.transform_queries(batch.queries, 1)
        if self.quantizer is None:
            queries = make_scan_queries(batch.queries, transformed, errors)
        else:
            bounds = self.quantizer.compute_lower_bounds(transformed)
            queries = scan.ScanQueries(batch.queries, transformed, errors, *bounds)
        # Each thread reuses its workspace, as allocating one takes longer than a small search.
        local, seed_count = self._thread_local, self.encoder.get_seed_panel_count(batch.k)
        previous = getattr(local, "workspace", None)
        local.workspace = self.encoder.allocate_workspace(len(errors), seed_count, previous)
        return [
            (self.space.norm, self.filter, schedule, self.points, queries, local.workspace, buffers)
            for schedule in self._get_schedules(seed_count, partition)
        ]

    def get_max_partition_count(self) -> int:
        if self.quantizer is not None:
            return 1
        return max(self.filter.panels.nbytes // self.min_partition_size, 1)

    def scan_partition(
        self, batch: QueryBatch, buffers: CandidateBuffers, partition: RowPartition
    ) -> OperationCounts:
        counts: list[OperationCounts] = [(0,) * 5]  # a partition may be empty
        for arguments in self._make_kernel_arguments(batch, buffers, partition):
            check_cancelled()
            counts.append(self.run_kernel(scan.scan_panels, batch, *arguments))
        return sum_counts(counts)

    def compute_cost_ns(self, counts: OperationCounts, query_count: int) -> float:
        probe_count, filtered_count, candidate_count, seed_count, seed_candidate_count = counts
        encoder, overhead_ns = self.encoder, cost_model.QUERY_OVERHEAD_NS
        if self.quantizer is not None:
            cell_count = self.quantizer.cell_count
            overhead_ns += cost_model.estimate_assignment_cost(cell_count, encoder.column_count)
            overhead_ns += cell_count * cost_model.CELL_BOUND_NS
        return (
            query_count * overhead_ns
            + probe_count * cost_model.estimate_encoding_cost(encoder.column_count)
            + filtered_count * encoder.filter_cost_ns
            + candidate_count * encoder.candidate_cost_ns
            + seed_count * cost_model.SEED_SCORE_NS
            + (candidate_count - seed_candidate_count) * cost_model.LATE_CANDIDATE_NS
        )

    def bind_kernel_calls(
        self, batch: QueryBatch, buffers: CandidateBuffers
    ) -> list[Callable[[], object]]:
        if self.quantizer is not None or type(self.transform) is not IdentityTransform:
            return super().bind_kernel_calls(batch, buffers)  # the arguments depend on the query
        calls = self._make_kernel_arguments(batch, buffers, RowPartition())
        return [partial(specialize_kernel(scan.scan_panels, call), *call) for call in calls]


def _split_phases(
    phases: dict[int, Any], max_panel_count: int
) -> Iterator[list[tuple[int, int, int, int]]]:
    """Yield lists of (phase, cell, first panel, stop panel) that hold about `max_panel_count`."""
    ranges, panel_count = [], 0
    for phase, (starts, stops) in phases.items():
        for cell, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
            for first in range(start, stop, max_panel_count):
                ranges.append((phase, cell, first, min(first + max_panel_count, stop)))
                panel_count += ranges[-1][3] - first
                if panel_count >= max_panel_count:
                    yield ranges
                    ranges, panel_count = [], 0
    if ranges:
        yield ranges
