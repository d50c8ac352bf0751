"""Segments: contiguous ranges of training rows that are searched separately, then merged."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy import ndarray
from scipy import sparse

from vicino.search.batching import BatchPolicy
from vicino.search.deduplication import DuplicateGroups, deduplicate_rows
from vicino.search.engines.base import TIE_MARGIN, Engine, QueryBatch
from vicino.search.engines.pairwise import PairwiseMetricEngine, PrecomputedGraphEngine
from vicino.search.engines.registry import EngineFactory
from vicino.search.metrics.exact import compute_max_abs
from vicino.search.metrics.registry import Metric
from vicino.search.metrics.space import MetricSpace
from vicino.search.neighbors import Neighbors, PartialResult, ResultHandler
from vicino.search.planner.planner import EngineInfo, Planner
from vicino.search.rerank import rerank_candidates
from vicino.utils.arrays import Rows, take_rows
from vicino.utils.parallel import run_parallel


class SearchRequest(NamedTuple):
    """Query i of `batch` is the embedding of raw_queries[raw_query_indices[i]]."""

    batch: QueryBatch
    raw_queries: Rows
    raw_query_indices: ndarray

    def select_queries(self, indices: ndarray | slice) -> SearchRequest:
        batch = self.batch.select_queries(indices)
        return SearchRequest(batch, self.raw_queries, self.raw_query_indices[indices])

    def limit_radii(self, metric: Metric, distances: ndarray) -> SearchRequest:
        """Return the request for only the rows within `distances` under `metric`."""
        batch = self.batch
        radii = metric.to_norm_distance(distances) * batch.relative_margin + batch.absolute_margins
        return self._replace(batch=batch._replace(radii=np.minimum(batch.radii, radii)))


def make_request(
    metric: Metric, queries: Rows, k: int, radius: Any, groups: ndarray | None, thread_count: int
) -> SearchRequest:
    """Embed the queries, with margins that cover ties and the rounding in the embedding."""
    query_count, relative_margin = queries.shape[0], TIE_MARGIN * (1 + metric.relative_error) ** 2
    margins = 0.0 if metric.get_absolute_errors is None else 4 * metric.get_absolute_errors(queries)
    with np.errstate(over="ignore"):
        radii = metric.to_norm_distance(radius) * relative_margin + margins
    radii, margins = np.broadcast_to(radii, query_count), np.broadcast_to(margins, query_count)
    points = metric.embed_rows(queries, thread_count)
    batch = QueryBatch(points, k, radii, relative_margin, margins, groups)
    return SearchRequest(batch, queries, np.arange(query_count))


class PreparedSearch(NamedTuple):
    """How one segment answers the batches of one request."""

    search_batch: Callable[[SearchRequest], Iterator[PartialResult]]
    batch_policy: BatchPolicy
    prepare_queries: Callable[[QueryBatch, int], tuple[QueryBatch, ndarray | None]] | None = None


class Segment(Protocol):
    """Rows `first_row` to `first_row + row_count` of an index."""

    first_row: int
    row_count: int

    def describe_engine(self) -> EngineInfo: ...

    def prepare_search(
        self, request: SearchRequest, pending_query_count: int, thread_count: int
    ) -> PreparedSearch: ...

    def search_single_query(
        self, query: ndarray, k: int, needs_exact_order: bool
    ) -> Neighbors | None:
        """Return the neighbors of one query, or None if there is no fast path for it."""


class InMemorySegment:
    """Keeps an engine for its rows, or for one representative of each group of `duplicates`.

    Duplicate groups may have equal features and differ only in their keys, such as the class. If
    many do, they are deduplicated again by features alone.
    """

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
        self.first_row, self.row_count = first_row, rows.shape[0]
        self.metric, self.duplicates = metric, duplicates
        self._same_feature_groups = None
        if duplicates is not None:
            representatives = duplicates.representative_rows
            features = rows if duplicates.feature_ids is None else duplicates.feature_ids
            keys = [] if groups is None else [groups[representatives]]
            merged = deduplicate_rows(take_rows(features, representatives), keys, thread_count)
            if merged is not None:
                self._same_feature_groups, representatives = (
                    merged,
                    representatives[merged.representative_rows],
                )
                self._multiplicities = np.bincount(merged.group_ids, duplicates.sizes).astype(
                    np.intp
                )
            rows = take_rows(rows, representatives)
            groups = None if groups is None else groups[representatives]
        self.rows = rows
        points = metric.embed_rows(rows, thread_count)
        self.space = MetricSpace(points, metric.norm, groups)  # type: ignore[arg-type]
        self.planner = Planner(self.space, engine_factory, thread_count)

    def describe_engine(self) -> EngineInfo:
        if self.metric.compute_pairwise is not None:
            return EngineInfo("pairwise", f"metric={self.metric.name!r} has no lower bound")
        return self.planner.describe_engine()

    def prepare_search(
        self, request: SearchRequest, pending_query_count: int, thread_count: int
    ) -> PreparedSearch:
        if self.metric.compute_pairwise is None:
            engine = self.planner.select_engine(request.batch, pending_query_count, thread_count)
        elif self.metric.name == "precomputed" and sparse.issparse(request.raw_queries):
            engine = PrecomputedGraphEngine(self.space)
        else:
            engine = PairwiseMetricEngine(self.space, self.metric.compute_pairwise)
        search_batch = partial(self._search_batch, engine)
        return PreparedSearch(search_batch, engine.get_batch_policy(), engine.prepare_queries)

    def search_single_query(
        self, query: ndarray, k: int, needs_exact_order: bool
    ) -> Neighbors | None:
        is_eligible = self.duplicates is None and self.metric.is_pure_norm
        if is_eligible and (engine := self.planner.get_cached_engine()):
            return engine.search_single_query(query, k, needs_exact_order)
        return None

    def _search_batch(self, engine: Engine, request: SearchRequest) -> Iterator[PartialResult]:
        """Yield re-ranked neighbors, with the row indices of the complete index."""
        batch = self._add_overflow_margins(request.batch)
        raw_inputs = self.rows, request.raw_queries, request.raw_query_indices
        for candidates in engine.search_batch(batch):
            reranked = rerank_candidates(candidates, batch, self.space, self.metric, *raw_inputs)
            for query_slice, neighbors in self._expand_same_feature_groups(reranked, batch.k):
                if self.duplicates is not None:
                    neighbors = self.duplicates.map_to_rows(neighbors)
                if self.first_row:
                    neighbors = replace(neighbors, rows=neighbors.rows + self.first_row)
                yield candidates.query_indices[query_slice], neighbors

    @cached_property
    def _unsafe_row_count(self) -> int:
        return int(_find_unsafe_rows(self.rows, self.metric.max_safe_value).sum())

    def _add_overflow_margins(self, batch: QueryBatch) -> QueryBatch:
        """Distances that overflow all tie, so a query that may need one receives every row."""
        if self.metric.max_safe_value == np.inf:
            return batch
        may_overflow = _find_unsafe_rows(batch.queries, self.metric.max_safe_value)
        if self._unsafe_row_count:
            safe_row_count = len(self.rows) - self._unsafe_row_count
            may_overflow |= batch.groups is not None or safe_row_count < batch.k
        if not may_overflow.any():
            return batch
        margins = np.where(may_overflow, np.inf, batch.absolute_margins)
        return batch._replace(absolute_margins=margins, needs_exact_order=True)

    def _expand_same_feature_groups(
        self, neighbors: Neighbors, k: int
    ) -> Iterator[tuple[slice, Neighbors]]:
        """Give each duplicate group an entry, if its features are among the k nearest."""
        if (merged := self._same_feature_groups) is None:
            yield slice(None), neighbors
        else:
            neighbors = replace(
                neighbors, multiplicities=self._multiplicities[neighbors.rows]
            ).keep_nearest(k)
            yield from merged.expand_groups(merged.map_to_rows(neighbors), self.row_count)


def _find_unsafe_rows(rows: ndarray, max_safe_value: float) -> ndarray:
    if max(float(rows.max()), -float(rows.min())) < max_safe_value:  # the usual case, and faster
        return np.zeros(len(rows), bool)
    return compute_max_abs(rows) >= max_safe_value


def search_segments(
    segments: Sequence[Segment],
    request: SearchRequest,
    pending_query_count: int,
    thread_count: int,
    handle_result: ResultHandler,
) -> None:
    """Search batches in parallel, and pass on each query's neighbors from all `segments`.

    The first segment is the largest, so it determines the order and the sizes of the batches.
    """
    searches = [
        each.prepare_search(request, pending_query_count, thread_count) for each in segments
    ]
    batch, order = request.batch, None
    _, policy, prepare_queries = searches[0]
    if prepare_queries is not None:
        batch, order = prepare_queries(batch, thread_count)
    for _, other, _ in searches[1:]:
        policy = policy._replace(
            max_size=min(policy.max_size, other.max_size),
            is_parallel=policy.is_parallel and other.is_parallel,
        )
    query_count, query_thread_count = len(batch.radii), thread_count if policy.is_parallel else 1
    query_slices = policy.split_queries(query_count, query_thread_count)
    if query_thread_count == 1 or len(query_slices) == 1:
        batch = batch._replace(row_thread_count=thread_count)
    request = request._replace(batch=batch)

    def search_slice(part: slice) -> None:
        indices = np.arange(part.start, part.stop) if order is None else order[part]
        selection = part if order is None else indices
        subrequest = request if query_count == 1 else request.select_queries(selection)
        for query_indices, neighbors in _search_and_merge(searches, subrequest):
            handle_result(indices[query_indices], neighbors)

    run_parallel(search_slice, query_slices, query_thread_count)


def _search_and_merge(
    searches: list[PreparedSearch], request: SearchRequest
) -> Iterator[PartialResult]:
    """Search the first segment, and merge in the other segments' results for the same queries."""
    for query_indices, neighbors in searches[0].search_batch(request):
        if len(searches) == 1:
            yield query_indices, neighbors
            continue
        subrequest = request.select_queries(query_indices)
        for subset, others in _search_and_merge(searches[1:], subrequest):
            yield (
                query_indices[subset],
                Neighbors.merge_results([neighbors.select_queries(subset), others]),
            )
