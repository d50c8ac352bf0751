"""The engine for a few queries: a scan that stores no codes.

Rows are encoded one window at a time and filtered while they are in the cache. So they are read
from memory once, and nothing of their size is written.
"""

import math
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from vicino.kernels import scan
from vicino.kernels.candidates import CandidateBuffers
from vicino.search import cost_model
from vicino.search.batching import BatchPolicy
from vicino.search.engines.base import QueryBatch
from vicino.search.engines.compiled import OperationCounts, RowParallelEngine, RowPartition
from vicino.search.engines.scan.encoder import ScanEncoder, get_accumulator_error, make_scan_queries
from vicino.search.metrics.space import MetricSpace
from vicino.utils.parallel import check_cancelled

MAX_OVERSELECTION_FACTOR = 3  # that a selective 8-bit filter stays below


class SinglePassEngine(RowParallelEngine):
    """The planner cannot measure it, so it falls back to floats if too many rows pass 8 bits."""

    is_reusable = False
    min_partition_size = 1 << 19  # elements
    window_bytes = 1 << 21

    def __init__(self, space: MetricSpace, is_quantized: bool) -> None:
        super().__init__(space)
        self.get_encoder, self.is_quantized = cache(partial(ScanEncoder, space)), is_quantized

    def get_relative_error(self) -> float:
        return super().get_relative_error() + get_accumulator_error(self.space)

    def get_batch_policy(self) -> BatchPolicy:
        """Threads share the rows and not the queries, so that each row is encoded once."""
        size = self.get_encoder(self.is_quantized).get_batch_size()
        return BatchPolicy(size, 1, 1, self.query_cost_ns, is_parallel=False, is_interruptible=True)

    def get_max_partition_count(self) -> int:
        return max(self.points.size // self.min_partition_size, 1)

    def scan_partition(
        self, batch: QueryBatch, buffers: CandidateBuffers, partition: RowPartition
    ) -> OperationCounts:
        rows, k = range(*partition.get_bounds(len(self.points))), batch.k
        for window, candidate_count in self._scan_windows(self.is_quantized, rows, batch, buffers):
            # The n-th row is among the k nearest so far with probability k / n.
            required_count = k * math.log1p(len(window) / (window.start - rows.start + k))
            excess = candidate_count / len(batch.radii) - MAX_OVERSELECTION_FACTOR * required_count
            if self._should_use_floats(excess, len(window)):
                for _ in self._scan_windows(False, range(window.stop, rows.stop), batch, buffers):
                    pass
                break
        return ()

    def _should_use_floats(self, false_positive_count: float, row_count: int) -> bool:
        """Return whether a query's false positives among `row_count` cost more than floats do."""
        if not (self.is_quantized and self.space.supports_filter(is_quantized=False)):
            return False
        norm, column_count = self.space.norm, self.points.shape[1]
        extra_ns = cost_model.estimate_filter_cost(norm, 4 * column_count, False)
        extra_ns -= cost_model.estimate_filter_cost(norm, column_count, True)
        candidate_ns = cost_model.estimate_late_candidate_cost(self.space)
        return false_positive_count * candidate_ns > row_count * max(extra_ns, 0.1)

    def _scan_windows(
        self, is_quantized: bool, rows: range, batch: QueryBatch, buffers: CandidateBuffers
    ) -> Iterator[tuple[range, int]]:
        """Yield each window once it is scanned, with its number of candidates."""
        encoder, points, norm = self.get_encoder(is_quantized), self.points, self.space.norm
        panel_size, seed_count = encoder.panel_row_count, encoder.get_seed_panel_count(batch.k)
        window_size = max(
            self.window_bytes // (encoder.panel_bytes + 8 * panel_size), seed_count, 1
        )
        max_panel_count = min(window_size, len(rows) // panel_size + 1)
        row_filter = encoder.allocate_filter(max_panel_count, 1 + self.get_relative_error())
        queries = make_scan_queries(batch.queries, batch.queries, np.zeros(len(batch.queries)))
        workspace = encoder.allocate_workspace(len(batch.queries), seed_count)
        for start in rows[:: window_size * panel_size]:
            check_cancelled()
            window = range(start, min(start + window_size * panel_size, rows.stop))
            order = encoder.make_row_order(window)
            panel_count = len(order) // panel_size
            residual = encoder.encode_rows(
                points, order, np.zeros(panel_count, np.intp), row_filter
            )
            row_filter = row_filter._replace(max_residual_per_step=residual)
            split = min(seed_count, panel_count) if start == rows.start else 0
            phases = (
                (scan.SEED_PHASE, 0, 0, split),
                (scan.NEAREST_CELL_PHASE, 0, split, panel_count),
            )
            ranges = np.array([phase for phase in phases if phase[2] < phase[3]])
            errors = 1.0, encoder.accumulator_error
            schedule = scan.ScanSchedule(ranges, encoder.centroids, order, *errors)
            counts = scan.scan_panels(
                norm, row_filter, schedule, points, queries, workspace, buffers
            )
            yield window, counts[2]
