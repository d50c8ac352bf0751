"""The base of the compiled engines: candidate buffers, retries on overflow, and the re-rank."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from vicino.kernels import candidates, rerank
from vicino.kernels.candidates import TOP_DISTANCE_COUNT, CandidateBuffers
from vicino.kernels.jit import specialize_kernel
from vicino.kernels.norms import Minkowski, Norm
from vicino.search.engines.base import (
    MAX_ENTRIES_PER_RESULT,
    TIE_MARGIN,
    Candidates,
    Engine,
    QueryBatch,
)
from vicino.search.metrics.space import MetricSpace
from vicino.search.neighbors import Neighbors, PartialResult
from vicino.utils.arrays import as_read_only
from vicino.utils.parallel import check_cancelled, run_parallel
from vicino.utils.sampling import compute_upper_median, sample_finite_rows

# A kernel's counters, which the engine's `compute_cost_ns` interprets. Empty if it has none.
OperationCounts = tuple[int, ...]

MIN_UNTIED_ENTRY_COUNT = 8192  # that amortizes a separate result for the queries without ties
RADIUS_SEARCH_CAPACITY = 128
MAX_DEFAULT_CAPACITY = 4096

_NO_GROUPS = np.empty(0, np.intp)


def needs_float64(points: ndarray, norm: Norm) -> bool:
    """Return whether the powers of typical differences would leave the range of float32."""
    if isinstance(norm, Minkowski) and not 1 <= norm.p <= 4:
        return True
    differences = abs(np.diff(sample_finite_rows(points, 32), axis=0)).max(axis=1)
    typical = compute_upper_median(differences[differences > 0]) if differences.any() else 1
    return not -8 < np.log10(typical) * min(norm.p, 4) / 2 + 2 < 12


class CompiledEngine(Engine):
    """A subclass implements `collect_candidates` and `get_batch_policy`."""

    _min_capacity = 0  # raised once many queries have overflowed their buffers

    def __init__(self, space: MetricSpace) -> None:
        super().__init__(space)
        self.points: Any = as_read_only(space.points) if isinstance(space.points, ndarray) else None
        self._thread_local = threading.local()
        self._specialized_kernels: dict[Any, Any] = {}

    def collect_candidates(self, batch: QueryBatch, buffers: CandidateBuffers) -> OperationCounts:
        """Push every candidate of `batch` into `buffers`, at an approximate distance."""
        raise NotImplementedError

    def compute_cost_ns(self, counts: OperationCounts, query_count: int) -> float:
        """Return the cost in nanoseconds of what `collect_candidates` counted."""
        raise NotImplementedError

    def get_relative_error(self) -> float:
        """Return the relative error of the distances that `collect_candidates` pushes."""
        return self.space.norm.compute_relative_error(self.space.points.shape[1], 2.0**-23)

    def bind_kernel_calls(
        self, batch: QueryBatch, buffers: CandidateBuffers
    ) -> list[Callable[[], object]]:
        """Return calls that do `collect_candidates` for any query later copied into `batch`."""
        return [partial(self.collect_candidates, batch, buffers)]

    def sort_candidates(self, batch: QueryBatch, buffers: CandidateBuffers) -> None:
        """Compute the candidates' exact distances, and sort them."""
        arguments = self.space.norm, self.points, batch.queries, buffers
        self.run_kernel(rerank.rerank_candidates, batch, *arguments)

    def get_remaining_margins(self, batch: QueryBatch, buffers: CandidateBuffers) -> ndarray:
        """Return the absolute margins that still apply after `sort_candidates`."""
        return np.array(batch.absolute_margins)

    def run_kernel(self, kernel: Any, batch: QueryBatch, *arguments: Any) -> Any:
        """Call a kernel whose argument types depend only on the queries' dtype.

        For one query, Numba's dispatch would take longer than the search, so it is bypassed.
        """
        if len(batch.radii) > 1:
            return kernel(*arguments)
        key = kernel, batch.queries.dtype
        if key not in self._specialized_kernels:
            self._specialized_kernels[key] = specialize_kernel(kernel, arguments)
        return self._specialized_kernels[key](*arguments)

    def search_batch(self, batch: QueryBatch) -> Iterator[Candidates]:
        is_radius_search = batch.k > self.space.points.shape[0]
        capacity = RADIUS_SEARCH_CAPACITY if is_radius_search else _get_capacity(batch.k)
        pending = [(np.arange(len(batch.radii)), batch, max(capacity, self._min_capacity))]
        while pending:
            check_cancelled()
            indices, batch, capacity = pending.pop()
            if len(indices) > (size := max(1, MAX_ENTRIES_PER_RESULT // capacity)):
                pending.append((indices[size:], batch.select_queries(slice(size, None)), capacity))
                indices, batch = indices[:size], batch.select_queries(slice(size))
            buffers = self.search_with_capacity(batch, capacity)[0]
            state, results = buffers.state, self._pack_results(batch, buffers)
            del buffers  # frees their memory for the caller
            for query_indices, neighbors in results:
                yield Candidates(indices[query_indices], neighbors)
            if not (has_overflowed := state["overflow_count"] > 0).any():
                continue
            # Retry from the thresholds reached, with capacity for every candidate pushed.
            batch = batch._replace(radii=np.minimum(batch.radii, state["threshold"]))
            pushed_counts = state["candidate_count"] + state["overflow_count"]
            required = np.maximum(pushed_counts * 5 // 4, 2 * capacity)
            capacities = np.where(has_overflowed, 4 ** np.ceil(np.log2(required) / 2), 0)
            pending += [
                (indices[capacities == each], batch.select_queries(capacities == each), int(each))
                for each in np.unique(capacities[has_overflowed])
            ]
            if has_overflowed.mean() > 0.1:
                typical = int(np.quantile(required[has_overflowed], 0.9))
                self._min_capacity = min(typical, MAX_DEFAULT_CAPACITY)

    def search_with_capacity(
        self, batch: QueryBatch, capacity: int
    ) -> tuple[CandidateBuffers, OperationCounts]:
        """Search once. Return the sorted buffers, some of which may have overflowed."""
        if isinstance(batch.queries, ndarray):
            batch = batch._replace(queries=as_read_only(batch.queries))
        buffers = self._allocate_buffers(batch, capacity)
        counts = self.collect_candidates(batch, buffers)
        self.sort_candidates(batch, buffers)
        return buffers, counts

    def search_single_query(
        self, query: ndarray, k: int, needs_exact_order: bool
    ) -> Neighbors | None:
        """Each thread reuses its buffers, as allocating them takes longer than a small search."""
        key, local = (k, needs_exact_order, query.dtype), self._thread_local
        if getattr(local, "key", None) != key:
            query_buffer = np.empty(query.shape, query.dtype)
            limits = np.full(1, np.inf), TIE_MARGIN, np.zeros(1)
            batch = QueryBatch(as_read_only(query_buffer), k, *limits, None, needs_exact_order)
            buffers = self._allocate_buffers(batch, _get_capacity(k))
            state = buffers.state.view(np.int64)  # copies faster than a record does
            calls = self.bind_kernel_calls(batch, buffers)
            calls.append(partial(self.sort_candidates, batch, buffers))
            local.key, local.search = key, (query_buffer, buffers, state, state.copy(), calls)
        query_buffer, buffers, state, initial_state, calls = local.search
        query_buffer[...], state[...] = query, initial_state
        buffers.top_distances.fill(np.inf)
        for call in calls:
            call()
        _, _, count, _, overflow_count, _, _ = buffers.state.item()  # the fields of QUERY_STATE
        if overflow_count:
            return None
        rows, distances = buffers.rows[0, :count].copy(), buffers.distances[0, :count].copy()
        return Neighbors(np.array((0, count)), rows, distances)

    def _allocate_buffers(self, batch: QueryBatch, capacity: int) -> CandidateBuffers:
        query_count, capacity = len(batch.radii), capacity + -capacity % 16
        margin = (1 + self.get_relative_error()) ** 3
        state = np.zeros(query_count, candidates.QUERY_STATE)
        with np.errstate(over="ignore"):
            state["threshold"] = batch.radii * margin
            state["absolute_margin"] = batch.absolute_margins * margin
        state["shrink_at_count"] = min(capacity, batch.k * 3 // 2 + 32)
        state["min_overflow_distance"] = np.inf
        groups = _NO_GROUPS
        if batch.groups is not None and self.space.groups is not None:
            state["excluded_group"], groups = batch.groups, self.space.groups
        shape = query_count + 1, capacity
        top_shape = query_count * (batch.k <= TOP_DISTANCE_COUNT), TOP_DISTANCE_COUNT
        arrays = np.empty(shape), np.empty(shape, np.intp), np.full(top_shape, np.inf, np.float32)
        params = batch.k, batch.relative_margin * margin, batch.needs_exact_order
        return CandidateBuffers(*params, state, *arrays, groups)

    def _pack_results(self, batch: QueryBatch, buffers: CandidateBuffers) -> list[PartialResult]:
        """Return the queries that did not overflow.

        Those without ties form a result of their own, on which voting is much faster.
        """
        query_count, entry_count = len(buffers.state), buffers.state["candidate_count"].sum() + 4
        indices, offsets = np.empty(query_count, np.intp), np.empty(query_count + 1, np.intp)
        neighbors = Neighbors(offsets, np.empty(entry_count, np.intp), np.empty(entry_count))
        packed = rerank.PackedResults(indices, offsets, neighbors.rows, neighbors.distances)
        margins = batch.relative_margin, self.get_remaining_margins(batch, buffers)
        untied_count, complete_count = rerank.pack_results(buffers, *margins, packed)
        split = untied_count if untied_count * (batch.k + 4) >= MIN_UNTIED_ENTRY_COUNT else 0
        parts = slice(0, split), slice(split, complete_count)
        return [(indices[p], neighbors.select_queries(p)) for p in parts if p.stop > p.start]


def _get_capacity(k: int) -> int:
    return 2 * k + 24


class RowPartition(NamedTuple):
    """One thread's range of rows."""

    number: int = 0
    partition_count: int = 1

    def get_bounds(self, size: Any) -> tuple[Any, Any]:
        number, partition_count = self
        return size * number // partition_count, size * (number + 1) // partition_count


class RowParallelEngine(CompiledEngine):
    """An engine whose threads share the rows when there are too few queries to share."""

    min_partition_size: int  # that amortizes a thread

    def get_max_partition_count(self) -> int:
        """Return how many threads the rows would keep busy."""
        raise NotImplementedError

    def scan_partition(
        self, batch: QueryBatch, buffers: CandidateBuffers, partition: RowPartition
    ) -> OperationCounts:
        """Do `collect_candidates` on one partition of the rows."""
        raise NotImplementedError

    def collect_candidates(self, batch: QueryBatch, buffers: CandidateBuffers) -> OperationCounts:
        count = min(batch.row_thread_count, self.get_max_partition_count())
        if count == 1:
            return self.scan_partition(batch, buffers, RowPartition())
        capacity, counts = buffers.rows.shape[1], []
        all_buffers = [
            buffers,
            *(self._allocate_buffers(batch, capacity) for _ in range(count - 1)),
        ]

        def run_partition(number: int) -> None:
            partition = RowPartition(number, count)
            counts.append(self.scan_partition(batch, all_buffers[number], partition))

        run_parallel(run_partition, range(count), count)
        for other in all_buffers[1:]:
            candidates.merge_candidates(buffers, other)
        return sum_counts(counts)

    def search_single_query(
        self, query: ndarray, k: int, needs_exact_order: bool
    ) -> Neighbors | None:
        if self.get_max_partition_count() > 1:
            return None
        return super().search_single_query(query, k, needs_exact_order)


def sum_counts(counts: list[OperationCounts]) -> OperationCounts:
    return tuple(map(sum, zip(*counts, strict=True)))
