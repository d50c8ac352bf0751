"""Searching a memory map that is too large to index at once, one window of rows at a time."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy import ndarray

from vicino.search.batching import BatchPolicy
from vicino.search.deduplication import DuplicateGroups
from vicino.search.engines.base import MAX_ENTRIES_PER_RESULT
from vicino.search.engines.registry import EngineFactory
from vicino.search.metrics.registry import Metric
from vicino.search.neighbors import Neighbors, PartialResult
from vicino.search.planner.planner import EngineInfo
from vicino.search.segment import InMemorySegment, PreparedSearch, SearchRequest, search_segments
from vicino.utils.arrays import Rows
from vicino.utils.mapped_file import is_read_only_map
from vicino.utils.parallel import make_row_slices, make_slices

MAX_INDEXED_MAP_BYTES = 1 << 30
WINDOW_ELEMENT_COUNT = 1 << 25
EXPECTED_RADIUS_NEIGHBOR_COUNT = 1024
MAX_QUERIES_PER_RESULT = 4096


def needs_streaming(rows: Rows) -> bool:
    return getattr(rows, "nbytes", 0) > MAX_INDEXED_MAP_BYTES and is_read_only_map(rows)


class OutOfCoreSegment:
    """A `Segment` that keeps no engine: each window's is built, searched and released."""

    def __init__(
        self,
        rows: Rows,
        first_row: int,
        metric: Metric,
        duplicates: DuplicateGroups | None,
        groups: ndarray | None,
        thread_count: int,
        engine_factory: EngineFactory | None = None,
    ) -> None:
        self.rows, self.first_row, self.row_count = rows, first_row, len(rows)
        self.duplicates, self.groups = duplicates, groups
        self.metric, self.engine_factory = metric, engine_factory

    def describe_engine(self) -> EngineInfo:
        return EngineInfo("out-of-core", "X is a memory map too large to index at once")

    def prepare_search(
        self, request: SearchRequest, pending_query_count: int, thread_count: int
    ) -> PreparedSearch:
        """Each batch reads the file once, so batches are large and the threads share a window."""
        k = request.batch.k
        neighbor_count = k if k <= self.row_count else EXPECTED_RADIUS_NEIGHBOR_COUNT
        batch_size = max(1, 4 * MAX_ENTRIES_PER_RESULT // neighbor_count)
        return PreparedSearch(self._search_batch, BatchPolicy(batch_size, is_parallel=False))

    def search_single_query(self, query: ndarray, k: int, needs_exact_order: bool) -> None:
        return None

    def _iterate_windows(self, thread_count: int) -> Iterator[InMemorySegment]:
        rows, groups, duplicates = self.rows, self.groups, self.duplicates
        make_window = partial(
            InMemorySegment, thread_count=thread_count, engine_factory=self.engine_factory
        )
        row_count = len(rows if duplicates is None else duplicates.representative_rows)
        for window in make_row_slices((row_count, rows.shape[1]), WINDOW_ELEMENT_COUNT):
            if duplicates is None:
                first_row = self.first_row + window.start
                window_groups = None if groups is None else groups[window]
                yield make_window(rows[window], first_row, self.metric, None, window_groups)
            else:
                yield make_window(
                    rows, self.first_row, self.metric, duplicates.slice_groups(window), groups
                )

    def _search_batch(self, request: SearchRequest) -> Iterator[PartialResult]:
        batch, best = request.batch, list[Neighbors]()
        request = request._replace(batch=batch._replace(needs_exact_order=True, row_thread_count=1))
        for window in self._iterate_windows(batch.row_thread_count):
            neighbors = _search_window(window, request, batch.row_thread_count)
            best = [Neighbors.merge_results([*best, neighbors]).keep_nearest(batch.k)]
            request = request.limit_radii(self.metric, best[0].compute_search_radii(batch.k))
        for part in make_slices(len(best[0]), MAX_QUERIES_PER_RESULT):
            yield np.arange(part.start, part.stop), best[0].select_queries(part)


def _search_window(window: InMemorySegment, request: SearchRequest, thread_count: int) -> Neighbors:
    results: list[PartialResult] = []
    query_count = len(request.batch.radii)
    search_segments(
        [window], request, query_count, thread_count, lambda *each: results.append(each)
    )
    return Neighbors.from_partial_results(results)
