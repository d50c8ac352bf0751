"""Re-ranking candidates by exact distance, and packing the results in CSR form.

A candidate is certain if its approximate distance, with the error margin, proves that it is among
the k nearest. Otherwise it is uncertain, and only its exact distance decides.
"""

from typing import Any, NamedTuple

from vicino.kernels.candidates import (
    TOP_DISTANCE_COUNT,
    CandidateBuffers,
    drop_beyond_threshold,
    shrink_candidates,
)
from vicino.kernels.codegen.control_flow import emit_range
from vicino.kernels.codegen.memory import ArrayRef
from vicino.kernels.codegen.staging import staged
from vicino.kernels.codegen.vector import Vec
from vicino.kernels.distance import compute_exact_distances, prefetch_row, recompute_if_invalid
from vicino.kernels.jit import inline, kernel
from vicino.kernels.norms import Norm
from vicino.kernels.sort import sort_candidates

PREFETCH_ROW_COUNT = 16  # how many candidates the prefetches run ahead of the distances


@staged()
def _compute_four_distances(
    norm: Norm,
    points: ArrayRef,
    queries: ArrayRef,
    query: Vec,
    buffers: CandidateBuffers,
    start: Vec,
    last_index: Vec,
) -> None:
    """Store the exact distances, or -1, of candidates `start` to `start` + 3.

    Beyond `last_index`, the distance of that candidate is repeated.
    """
    rows = [buffers.rows[query, (start + offset).min(last_index)] for offset in range(4)]
    buffers.distances[query, start] = compute_exact_distances(norm, points, rows, queries, query)


@inline
def _move_uncertain_to_front(buffers: CandidateBuffers, query: int) -> int:
    """Move the rows that may not be in the top k to the front, and return their count.

    The distances are not moved: the caller overwrites them.
    """
    state, distances, rows = buffers.state[query], buffers.distances, buffers.rows
    if state.candidate_count == buffers.k:
        return 0
    # Invert `lower_threshold`, which was given about the k-th approximate distance. The result is
    # a lower bound on that distance if fewer than k candidates are nearer.
    kth_bound = (state.threshold - state.absolute_margin) / buffers.relative_margin * (1 - 1e-6)
    nearer_count, uncertain_count = 0, 0
    for index in range(state.candidate_count):
        nearer_count += distances[query, index] < kth_bound
    if nearer_count >= buffers.k or not kth_bound > 0:
        return state.candidate_count
    for index in range(state.candidate_count):
        if distances[query, index] * buffers.relative_margin + state.absolute_margin >= kth_bound:
            front_row, row = rows[query, uncertain_count], rows[query, index]
            rows[query, index], rows[query, uncertain_count] = front_row, row
            uncertain_count += 1
    return uncertain_count


@inline
def _move_certain_to_front(buffers: CandidateBuffers, query: int, uncertain_count: int) -> None:
    """Move the certain rows, with distance 0, before the uncertain rows, which keep their order."""
    distances, rows = buffers.distances, buffers.rows
    certain_count = buffers.state[query].candidate_count - uncertain_count
    for index in range(uncertain_count - 1 if certain_count else -1, -1, -1):
        distances[query, index + certain_count] = distances[query, index]
        certain_row, uncertain_row = rows[query, index + certain_count], rows[query, index]
        rows[query, index], rows[query, index + certain_count] = certain_row, uncertain_row
    for index in range(certain_count):
        distances[query, index] = 0


@kernel
def rerank_candidates(norm: Norm, points: Any, queries: Any, buffers: CandidateBuffers) -> None:
    """Compute the candidates' exact distances, and sort each buffer by (distance, row).

    points: (row_count, column_count), or None to sort by the approximate distances.
    queries: (query_count, column_count), or None if `points` is.

    A query whose overflow dropped a candidate within its final threshold is not sorted, and keeps
    its `overflow_count`: the caller must repeat its search. For the others the count is reset.
    """
    distances, rows = buffers.distances, buffers.rows
    for query in range(len(buffers.state)):
        state = buffers.state[query]
        if buffers.k <= TOP_DISTANCE_COUNT and state.candidate_count > buffers.k:
            drop_beyond_threshold(buffers, query)
        elif state.candidate_count > buffers.k:
            shrink_candidates(buffers, query, buffers.k // 32 * buffers.needs_exact_order)
    for query in range(len(buffers.state)):
        state = buffers.state[query]
        if state.overflow_count and state.min_overflow_distance <= state.threshold:
            continue
        state.overflow_count = 0
        rerank_count = state.candidate_count
        if not buffers.needs_exact_order and (
            points is not None or state.candidate_count == buffers.k
        ):
            rerank_count = _move_uncertain_to_front(buffers, query)
        if points is not None:
            next_query = min(query + 1, len(queries) - 1)
            prefetch_count = min(buffers.state[next_query].candidate_count, PREFETCH_ROW_COUNT)
            for index in range(buffers.needs_exact_order * prefetch_count):
                prefetch_row(points, rows[next_query, index])
            for index in range(0, rerank_count, 4):
                prefetch_start = index + PREFETCH_ROW_COUNT
                prefetch_stop = min(index + (PREFETCH_ROW_COUNT + 4), rerank_count)
                for prefetch_index in range(prefetch_start, prefetch_stop):
                    prefetch_row(points, rows[query, prefetch_index])
                last_index = rerank_count - 1
                _compute_four_distances(norm, points, queries, query, buffers, index, last_index)
            for index in range(rerank_count):
                distance, row = distances[query, index], rows[query, index]
                distance = recompute_if_invalid(norm, distance, points, row, queries, query)
                distances[query, index] = distance
        sort_candidates(distances, rows, query, rerank_count)
        _move_certain_to_front(buffers, query, rerank_count)


class PackedResults(NamedTuple):
    """Neighbors in CSR form. `rows` and `distances` have four elements of padding."""

    query_indices: Any  # (query_count,) intp: the query of each CSR row
    offsets: Any  # (query_count + 1,) intp
    rows: Any  # (total_candidate_count + 4,) intp
    distances: Any  # (total_candidate_count + 4,) float64


@staged()
def _copy_candidates(
    buffers: CandidateBuffers, query: Vec, results: PackedResults, offset: Vec
) -> None:
    for index in emit_range(0, buffers.state[query].candidate_count, 4):
        results.rows[offset + index] = buffers.rows.load_vector((query, index), 4)
        results.distances[offset + index] = buffers.distances.load_vector((query, index), 4)


@kernel
def pack_results(
    buffers: CandidateBuffers, relative_margin: float, absolute_margins: Any, results: PackedResults
) -> tuple[int, int]:
    """Copy the re-ranked buffers that did not overflow to `results`.

    Each is truncated after `kth_distance * relative_margin + absolute_margins[query]`, where
    `absolute_margins` is (query_count,) float64. Queries with exactly k neighbors come first.
    Return their number, and the number of all packed queries.
    """
    distances, k = buffers.distances, buffers.k
    for query in range(len(buffers.state)):
        state = buffers.state[query]
        if state.candidate_count > k and not state.overflow_count:
            threshold = distances[query, k - 1] * relative_margin + absolute_margins[query]
            kept_count = k
            while kept_count < state.candidate_count and distances[query, kept_count] <= threshold:
                kept_count += 1
            state.candidate_count = kept_count
    offsets = results.offsets
    packed_count = untied_count = offsets[0] = 0
    for has_exactly_k in (True, False):
        untied_count = packed_count
        for query in range(len(buffers.state)):
            state = buffers.state[query]
            if (state.candidate_count == k) == has_exactly_k and not state.overflow_count:
                _copy_candidates(buffers, query, results, offsets[packed_count])
                results.query_indices[packed_count] = query
                offsets[packed_count + 1] = offsets[packed_count] + state.candidate_count
                packed_count += 1
    return untied_count, packed_count
