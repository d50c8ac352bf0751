"""Re-ranking: giving candidates their exact distances under the metric, and sorting them.

Compiled engines fuse this step for their norm (`kernels.rerank`), and report exact distances.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy import ndarray

from vicino.search.engines.base import Candidates, ErrorBound, QueryBatch
from vicino.search.metrics.exact import (
    EntryDistances,
    compute_entry_distances,
    compute_paired_distances,
)
from vicino.search.metrics.registry import Metric
from vicino.search.metrics.space import MetricSpace
from vicino.search.neighbors import Neighbors, compute_offsets, concatenate_ranges
from vicino.utils.arrays import Rows, take_rows


def rerank_candidates(
    candidates: Candidates,
    batch: QueryBatch,
    space: MetricSpace,
    metric: Metric,
    raw_rows: Rows,
    raw_queries: Rows,
    raw_query_indices: ndarray,
) -> Neighbors:
    """Return the candidates in order of `metric`, as far as `batch.needs_exact_order` requires.

    Query i of `batch` is the embedding of raw_queries[raw_query_indices[i]].
    """
    query_indices, neighbors, error_bound, _ = candidates
    if metric.compute_distances is not None:
        query_indices = raw_query_indices[query_indices]
        inputs = metric.compute_distances, raw_rows, raw_queries, query_indices
        return _recompute_distances(neighbors, find_uncertain(candidates, batch), *inputs)
    if error_bound is not None:
        compute = partial(compute_entry_distances, partial(compute_paired_distances, space.norm))
        inputs = compute, space.points, batch.queries, query_indices
        neighbors = _recompute_distances(neighbors, find_uncertain(candidates, batch), *inputs)
    if metric.from_norm_distance is not None:  # monotonic, but its rounding can create ties
        neighbors = replace(neighbors, distances=metric.from_norm_distance(neighbors.distances))
        return neighbors.sort_entries(
            None if batch.needs_exact_order else neighbors.sizes != batch.k
        )
    return neighbors


def find_uncertain(candidates: Candidates, batch: QueryBatch) -> ndarray | None:
    """Return the mask of candidates that need exact distances, or None if all do.

    A candidate is certainly among the k nearest, and ties with no row outside them, if its query
    has exactly k candidates, or if threshold(its value) < the k-th value. The margin
    threshold(v) - v grows with v, so it suffices that value < k-th - margin(k-th).
    """
    query_indices, neighbors, error_bound, is_sorted = candidates
    if batch.needs_exact_order:
        return None
    k, sizes = batch.k, neighbors.sizes
    if sizes.max() <= k:
        return neighbors.repeat_per_entry(sizes < k)
    if is_sorted:
        kth = neighbors.get_kth_distances(k)
    else:
        kth = np.partition(neighbors.pad_entries(neighbors.distances, np.inf), k - 1)[:, k - 1]
    margins = batch.relative_margin, batch.absolute_margins[query_indices]
    with np.errstate(all="ignore"):
        cutoffs = 2 * kth - (error_bound or ErrorBound()).compute_thresholds(kth, *margins)
    return ~(
        neighbors.distances < neighbors.repeat_per_entry(cutoffs)
    ) & neighbors.repeat_per_entry(sizes != k)


def _recompute_distances(
    neighbors: Neighbors,
    mask: ndarray | None,
    compute_distances: EntryDistances,
    rows: Rows,
    queries: Rows,
    query_indices: ndarray,
) -> Neighbors:
    """Compute and sort the entries in `mask`. The others come first, unsorted, at distance 0."""
    if mask is None:
        queries = take_rows(queries, query_indices)
        return replace(
            neighbors, distances=compute_distances(rows, queries, neighbors)
        ).sort_entries()
    distances = np.zeros(len(neighbors.rows))
    if not mask.any():
        return replace(neighbors, distances=distances)
    selected = neighbors.filter_entries(mask)
    sizes, is_used = selected.sizes, selected.sizes > 0  # unused queries need not be copied
    selected = replace(selected, offsets=compute_offsets(sizes[is_used]))
    inputs = compute_distances, rows, queries, query_indices[is_used]
    selected = _recompute_distances(selected, None, *inputs)
    row_indices, starts = np.empty_like(neighbors.rows), neighbors.offsets[:-1]
    certain_counts = neighbors.sizes - sizes
    row_indices[concatenate_ranges(starts, certain_counts)] = neighbors.rows[~mask]
    tails = concatenate_ranges(starts + certain_counts, sizes)
    row_indices[tails], distances[tails] = selected.rows, selected.distances
    return Neighbors(neighbors.offsets, row_indices, distances)
