"""The index: it owns the training rows, and streams each query's neighbors to its caller."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from vicino.kernels.norms import Hamming
from vicino.search.deduplication import DuplicateGroups, RowSelection, deduplicate_rows
from vicino.search.engines.registry import EngineFactory, GpuFactory
from vicino.search.metrics.registry import Metric, resolve_metric
from vicino.search.neighbors import Neighbors, ResultHandler
from vicino.search.out_of_core import OutOfCoreSegment, needs_streaming
from vicino.search.params import NO_FILTER, Queries, RowFilter, SearchParams
from vicino.search.planner.planner import EngineInfo
from vicino.search.segment import InMemorySegment, Segment, make_request, search_segments
from vicino.utils.arrays import Rows
from vicino.utils.growable_array import GrowableArray
from vicino.utils.mapped_file import MappedFile, is_read_only_map
from vicino.utils.parallel import PerProcessLock, get_thread_count, make_slices

MAX_ROW_COUNT = 2**31 - 2**16
# Below these sizes, looking for duplicates takes longer than searching them.
MIN_DEDUPLICATED_ROWS, MIN_DEDUPLICATED_VALUES, MIN_DEDUPLICATED_QUERIES = 256, 1 << 17, 200
SEGMENT_SIZE_RATIO, MIN_SEGMENT_ROW_COUNT = 8, 1024
_TRANSIENT_ATTRIBUTES = "metric", "_search_metric", "_mapped_file"  # not pickled


class Index:
    """A `NeighborSource` over validated rows: C-ordered uint8, float32 or float64, or float64 CSR.

    Identical rows are searched once if their `keys` are equal too. With `groups`, a search can
    exclude a group for each query. No search finds a row whose `is_active` is False, and the other
    rows keep their indices. An `engine_factory` replaces the planner's choice.
    """

    _is_active: GrowableArray | None = None  # None if every row is
    _inactive_count = 0
    _mapped_file: MappedFile | None = None

    def __init__(
        self,
        rows: Rows,
        metric: Any,
        metric_params: dict[str, Any],
        keys: Sequence[ndarray] = (),
        groups: ndarray | None = None,
        thread_count: int = 1,
        device: str = "cpu",
        is_active: ndarray | None = None,
        engine_factory: EngineFactory | None = None,
    ) -> None:
        self.device = str(device)
        self.engine_factory = engine_factory if self.device == "cpu" else GpuFactory(self.device)
        self._rows, self._metric_spec = GrowableArray(rows), (metric, metric_params)
        self.groups = groups
        self._attach_mapped_file()
        self._validate_rows(rows, 0)
        self.set_active_rows(is_active, keys, thread_count)

    def __getstate__(self) -> dict[str, Any]:
        """Engines are laid out for one CPU, so they are rebuilt where they are needed."""
        self._check_mapped_file()
        state = vars(self).copy()  # a concurrent search may add attributes
        state = {name: state[name] for name in state if name not in _TRANSIENT_ATTRIBUTES}
        return state | {"_segments": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach_mapped_file()  # joblib maps large arrays as it unpickles them

    def __copy__(self) -> Index:
        """Share the rows and engines with an index that can be changed independently."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._rows, other._is_active = copy.copy(self._rows), copy.copy(self._is_active)
        return other

    def __len__(self) -> int:
        return self._rows.rows.shape[0]

    def _attach_mapped_file(self) -> None:
        rows = self._rows.rows
        self._mapped_file = MappedFile(rows) if is_read_only_map(rows) else None

    def _check_mapped_file(self) -> None:
        if self._mapped_file is not None:
            self._mapped_file.check_unchanged()

    @cached_property
    def metric(self) -> Metric:
        return resolve_metric(*self._metric_spec, self.rows.shape[1])

    @cached_property
    def _search_metric(self) -> Metric:
        return self.metric.get_approximate_variant(self.rows) or self.metric

    @property
    def rows(self) -> Rows:
        self._check_mapped_file()
        return self._rows.rows

    @property
    def is_active(self) -> ndarray | None:
        """For each row, whether a search can find it. None if that is true of all."""
        return None if self._is_active is None else self._is_active.rows

    @property
    def active_count(self) -> int:
        return len(self) - self._inactive_count

    @property
    def _is_precomputed(self) -> bool:
        return self.metric.name == "precomputed"

    def describe_engines(self) -> list[EngineInfo]:
        """Return the engine of each segment that has been searched, the largest first."""
        return [segment.describe_engine() for segment in self._segments]

    def _validate_rows(self, rows: Rows, stored_count: int) -> None:
        if stored_count + rows.shape[0] > MAX_ROW_COUNT:
            raise ValueError(f"One model holds at most {MAX_ROW_COUNT:,} rows.")
        if self.device != "cpu":
            from vicino.search.engines import gpu  # imports PyTorch

            gpu.validate_device(self.device, self.metric, rows)
        if sparse.issparse(rows) and not self.metric.supports_sparse:
            raise ValueError(
                f"Metric {self.metric.name!r} not valid for sparse input. Use euclidean, "
                "manhattan, cosine or a function, or make X dense."
            )
        if self.metric.validate_rows is not None:
            self.metric.validate_rows(rows)

    def set_active_rows(
        self, is_active: ndarray | None, keys: Sequence[ndarray], thread_count: int
    ) -> None:
        """Replace the mask of active rows, and deduplicate them again."""
        self._inactive_count = _count_inactive(is_active)
        self._is_active = GrowableArray(is_active) if self._inactive_count else None
        self.group_duplicates(keys, thread_count)

    def group_duplicates(self, keys: Sequence[ndarray], thread_count: int) -> None:
        """Deduplicate all rows, which then form one segment."""
        duplicates, is_active = None, self.is_active
        is_large = len(self) >= MIN_DEDUPLICATED_ROWS or self.rows.size >= MIN_DEDUPLICATED_VALUES
        if is_large and not self._is_precomputed:
            all_keys = [*keys, *(key for key in (self.groups, is_active) if key is not None)]
            duplicates = deduplicate_rows(self.rows, all_keys, thread_count)
        if duplicates is not None and is_active is not None:
            duplicates = duplicates.select_groups(is_active[duplicates.representative_rows])
            duplicates = duplicates if len(duplicates.sizes) else None
        self.duplicates: DuplicateGroups | None = duplicates
        self.deduplicated_row_count = len(self)
        self._segments: list[Segment] = []
        self._lock = PerProcessLock()

    def append_rows(self, rows: Rows, is_active: ndarray | None = None) -> None:
        """Append rows, which have segments of their own until `group_duplicates` is called."""
        rows = self._convert_rows(rows)
        self._validate_rows(rows, len(self))
        self._inactive_count += _count_inactive(is_active)
        if self._inactive_count:
            self._is_active = self._is_active or GrowableArray(np.ones(len(self), bool))
            self._is_active.append_rows(
                np.ones(rows.shape[0], bool) if is_active is None else is_active
            )
        self._rows.append_rows(rows)
        if self._mapped_file is not None:  # the rows are now in memory, but segments use the map
            self._mapped_file, self._segments = None, []

    def _convert_rows(self, rows: Rows) -> Rows:
        """Return `rows` in the format of the stored rows, with a dtype that loses nothing."""
        if self._is_precomputed:
            return rows if self.is_active is None else rows[:, np.flatnonzero(self.is_active)]
        if not isinstance(self.rows, ndarray):
            return type(self.rows)(rows, dtype=float)
        rows = rows if isinstance(rows, ndarray) else rows.toarray()
        return np.ascontiguousarray(rows, np.promote_types(rows.dtype, self.rows.dtype))

    def _update_segments(self, thread_count: int) -> list[Segment]:
        """Cover the appended rows. As in an LSM tree, segment sizes fall geometrically."""
        with self._lock():
            segments, start = self._segments, self.deduplicated_row_count
            if not segments and self._has_active_rows(0, start):
                segments = [self._make_segment(0, start, self.duplicates, thread_count)]
            if segments:
                start = segments[-1].first_row + segments[-1].row_count
            if self._has_active_rows(start, len(self)):
                while len(segments) > 1 and segments[-1].row_count < max(
                    SEGMENT_SIZE_RATIO * (len(self) - start), MIN_SEGMENT_ROW_COUNT
                ):
                    segments, start = segments[:-1], segments[-1].first_row
                segments = [*segments, self._make_segment(start, len(self), None, thread_count)]
            self._segments = segments
            return segments

    def _has_active_rows(self, start: int, stop: int) -> bool:
        return start < stop and (self.is_active is None or bool(self.is_active[start:stop].any()))

    def _make_segment(
        self, start: int, stop: int, duplicates: DuplicateGroups | None, thread_count: int
    ) -> Segment:
        rows = self.rows if stop - start == len(self) else self.rows[start:stop]
        groups = None if self.groups is None else self.groups[start:stop]
        is_active = None if self.is_active is None else self.is_active[start:stop]
        if duplicates is None and is_active is not None and not is_active.all():
            duplicates = RowSelection.from_mask(is_active)
        if self._is_precomputed:  # the queries hold the distances: no row is read
            rows = np.zeros((stop - start, 1))
        segment_class = OutOfCoreSegment if needs_streaming(rows) else InMemorySegment
        return segment_class(
            rows, start, self._search_metric, duplicates, groups, thread_count, self.engine_factory
        )

    def get_stored_queries(self, X: Any) -> Queries | None:
        """`X=None` refers to the training rows, each of which excludes itself."""
        return Queries(self.rows, RowFilter(np.arange(len(self)))) if X is None else None

    def search(
        self,
        queries: Rows,
        params: SearchParams,
        handle_result: ResultHandler,
        outputs: Sequence[ndarray] = (),
        n_jobs: int | None = 1,
    ) -> None:
        self._check_mapped_file()
        query_count, thread_count = queries.shape[0], get_thread_count(n_jobs)
        if not (segments := self._update_segments(thread_count)):  # no row is active
            offsets = np.zeros(query_count + 1, np.intp)
            handle_result(np.arange(query_count), Neighbors(offsets, offsets[:0], np.empty(0)))
            return
        if self.metric.validate_rows is not None:
            self.metric.validate_rows(queries.toarray() if sparse.issparse(queries) else queries)
        excluded_rows, excluded_groups = params.row_filter
        # The engines treat a radius search as one for more rows than there are.
        engine_k = len(self) + 1 if params.k is None else params.k + (excluded_rows is not None)
        # An engine can tell which entries are certain only if its own k nearest are the result's.
        is_final = len(segments) == 1 and self.duplicates is None and excluded_groups is None
        needs_order = params.needs_exact_order or not is_final or engine_k >= self.active_count
        duplicates = None
        if len(outputs) and query_count >= MIN_DEDUPLICATED_QUERIES and not self._is_precomputed:
            is_unfiltered = excluded_rows is None and excluded_groups is None
            duplicates = deduplicate_rows(queries, [], thread_count) if is_unfiltered else None
        distinct_count = query_count if duplicates is None else len(duplicates.sizes)

        def finish_result(block: slice | ndarray, indices: ndarray, neighbors: Neighbors) -> None:
            indices = indices + block.start if isinstance(block, slice) else block[indices]
            if params.k is None:
                neighbors = neighbors.filter_entries(neighbors.distances <= params.radius)
            for subset, part in self._expand_duplicates(neighbors, engine_k, params):
                if excluded_rows is not None:
                    part = self._exclude_rows(part, excluded_rows[indices[subset]])
                handle_result(indices[subset], params.truncate_result(part))

        for part in make_slices(distinct_count, self._get_block_size(queries)):
            block = part if duplicates is None else duplicates.representative_rows[part]
            is_everything = part.stop - part.start == query_count
            request = make_request(
                self._search_metric,
                self._convert_rows(queries if is_everything else queries[block]),
                engine_k,
                params.radius[block] if isinstance(params.radius, ndarray) else params.radius,
                None if excluded_groups is None else excluded_groups[block],
                thread_count,
            )
            request = request._replace(batch=request.batch._replace(needs_exact_order=needs_order))
            pending_count = 0 if part.start else distinct_count  # the planner counts a call once
            handle_block = partial(finish_result, block)
            search_segments(segments, request, pending_count, thread_count, handle_block)
            self._check_mapped_file()  # it may have changed during the search
        if duplicates is not None:
            duplicates.broadcast_results(outputs)

    def search_single_query(self, queries: Rows, params: SearchParams) -> Neighbors | None:
        segments, k = self._segments, params.k
        if k is None or type(queries) is not ndarray or len(queries) != 1 or len(segments) != 1:
            return None
        rows, is_unfiltered = self.rows, params.row_filter is NO_FILTER
        if not (is_unfiltered and isinstance(rows, ndarray)):
            return None
        if not k < segments[0].row_count == len(rows):
            return None
        query = queries if queries.dtype == rows.dtype else self._convert_rows(queries)
        neighbors = segments[0].search_single_query(query, k, params.needs_exact_order)
        if neighbors is None or len(neighbors.rows) == k:
            return neighbors
        return params.truncate_result(neighbors)

    def compute_differences(self, neighbors: Neighbors, queries: Rows) -> ndarray:
        return compute_differences(self.metric, self.rows, neighbors, self._convert_rows(queries))

    def _get_block_size(self, queries: Rows) -> int:
        """Return how many queries are converted and ordered for locality at a time."""
        if queries is self.rows and self.metric.is_pure_norm and not needs_streaming(queries):
            return len(self)  # an engine may have them in order already
        if not isinstance(queries, ndarray) and not isinstance(self.rows, ndarray):
            return 1 << 16
        value_count = 1 << 24 if needs_streaming(self.rows) else 1 << 22  # a block reads the file
        return min(1 << 18, value_count // queries.shape[1] + 256)

    def _expand_duplicates(
        self, neighbors: Neighbors, k: int, params: SearchParams
    ) -> Iterator[tuple[slice, Neighbors]]:
        if self.duplicates is None or params.result_mode == "grouped":
            yield slice(None), neighbors
        else:
            max_member_count = k if params.result_mode == "first" else len(self)
            yield from self.duplicates.expand_groups(neighbors.keep_nearest(k), max_member_count)

    def _exclude_rows(self, neighbors: Neighbors, rows: ndarray) -> Neighbors:
        if self.duplicates is not None and neighbors.multiplicities is not None:
            rows = self.duplicates.get_representatives(rows)
        return neighbors.exclude_rows(rows)


def compute_differences(metric: Metric, rows: Rows, neighbors: Neighbors, queries: Rows) -> ndarray:
    """Return each entry's row minus its query, in the scale of `metric`.

    Missing values and categorical columns give 0.
    """
    norm = metric.norm
    if norm is None or isinstance(norm, Hamming) or not isinstance(rows, ndarray):
        raise ValueError(f"A linear fit needs dense rows and a metric other than {metric.name}.")
    points, query_points = (
        metric.embed_rows(part, 1).astype(float, copy=False)
        for part in (rows.take(neighbors.rows, axis=0), queries)
    )
    differences = points - neighbors.repeat_per_entry(query_points)
    is_continuous = norm.max_differences is None or norm.max_differences == np.inf
    return np.where((differences == differences) & is_continuous, differences, 0)


def _count_inactive(is_active: ndarray | None) -> int:
    return 0 if is_active is None else len(is_active) - int(np.count_nonzero(is_active))
