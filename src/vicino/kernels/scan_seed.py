"""The seed phase of a scan, which finds a tight initial threshold for each query.

While a threshold is loose, most rows pass the filter, only to be dropped later. The seed phase
stores the accumulators of the first rows, and pushes those with the best scores first. The others
are then tested against a nearly final threshold. Only the order of the pushes changes.

A query's accumulators are `workspace.accumulators[group_index, :seed_row_count]`, for the rows from
`first_row_slot` on. An accumulator is set to NaN, which passes no test, once its row is enqueued.
"""

from numba import types

from vicino.kernels.candidates import compute_kth_upper_bound
from vicino.kernels.codegen.control_flow import emit_range, emit_while
from vicino.kernels.codegen.memory import ArrayRef, Variable
from vicino.kernels.codegen.simd import count_trailing_zeros
from vicino.kernels.codegen.staging import staged
from vicino.kernels.codegen.vector import I64, Vec, make_constant
from vicino.kernels.filters import SCORE_THRESHOLD, DistanceFilter
from vicino.kernels.scan_tile import ScanWorkspace

SEED_CHUNK_SIZE = 64  # rows scored at a time; per-row arrays need this many elements of padding


def _score_chunk(
    distance_filter: DistanceFilter,
    workspace: ScanWorkspace,
    slot: Vec,
    group_index: Vec,
    first_row_slot: Vec,
    offset: Vec,
) -> Vec:
    accumulators = workspace.accumulators.load_vector((group_index, offset), SEED_CHUNK_SIZE)
    row_slot = first_row_slot + offset
    return distance_filter.compute_scores(accumulators, row_slot, workspace.filter_params, slot)


@staged()
def pad_accumulators(workspace: ScanWorkspace, group_index: Vec, seed_row_count: Vec) -> None:
    padding = make_constant(float("nan"), workspace.accumulators.element_type, SEED_CHUNK_SIZE)
    workspace.accumulators[group_index, seed_row_count] = padding


@staged()
def set_score_threshold(
    distance_filter: DistanceFilter,
    workspace: ScanWorkspace,
    slot: Vec,
    group_index: Vec,
    first_row_slot: Vec,
    seed_row_count: Vec,
    min_hit_count: Vec,
) -> None:
    """Set the query's score threshold so that slightly more than `min_hit_count` rows pass.

    It is selected among the minima of `3 * min_hit_count` interleaved groups of rows, which is far
    cheaper than selecting among all rows.
    """
    group_count = (min_hit_count * 3 + (SEED_CHUNK_SIZE - 1) & -SEED_CHUNK_SIZE).min(seed_row_count)
    infinity = make_constant(float("inf"), workspace.accumulators.element_type, SEED_CHUNK_SIZE)
    for first_group in emit_range(0, group_count, SEED_CHUNK_SIZE):
        minima, offset = Variable(infinity), Variable(first_group)
        for _ in emit_while(lambda offset=offset: offset.current < seed_row_count):  # type: ignore[misc]
            scores = _score_chunk(
                distance_filter, workspace, slot, group_index, first_row_slot, offset.current
            )
            minima.current = scores.min(minima.current)
            offset.current += group_count + (SEED_CHUNK_SIZE - 1) & -SEED_CHUNK_SIZE
        workspace.group_minima[0, first_group] = minima.current
    max_excess = min_hit_count + 4 >> 3
    workspace.filter_params[slot, SCORE_THRESHOLD] = compute_kth_upper_bound(
        workspace.group_minima, make_constant(0, I64), group_count, min_hit_count, max_excess
    )


@staged(types.int64)
def append_seed_hits(
    distance_filter: DistanceFilter,
    row_order: ArrayRef,
    workspace: ScanWorkspace,
    slot: Vec,
    group_index: Vec,
    first_row_slot: Vec,
    seed_row_count: Vec,
    queue_length: Vec,
) -> Vec:
    """Append the query's hits to the queue, and return its new length, without branching on scores.

    The first loop lists the chunks that have hits, and the second takes one hit per iteration.
    """
    hit_chunks, chunk_count = workspace.hit_chunks, Variable(make_constant(0, I64))
    score_threshold = workspace.filter_params[slot, SCORE_THRESHOLD]
    for offset in emit_range(0, seed_row_count, SEED_CHUNK_SIZE):
        scores = _score_chunk(distance_filter, workspace, slot, group_index, first_row_slot, offset)
        hit_mask = (scores <= score_threshold).to_bitmask()
        hit_chunks[0, chunk_count.current], hit_chunks[1, chunk_count.current] = offset, hit_mask
        chunk_count.current += hit_mask.is_not_equal(0).cast_to(I64)
    chunk, length = Variable(make_constant(0, I64)), Variable(queue_length)
    for _ in emit_while(lambda: chunk.current < chunk_count.current):
        hit_mask = hit_chunks[1, chunk.current]
        offset = hit_chunks[0, chunk.current] + count_trailing_zeros(hit_mask)
        hit_chunks[1, chunk.current] = remaining_mask = hit_mask & hit_mask - 1
        chunk.current += remaining_mask.is_equal(0).cast_to(I64)
        row = row_order[first_row_slot + offset]
        workspace.queue[0, length.current], workspace.queue[1, length.current] = slot, row
        workspace.queued_accumulators[length.current] = workspace.accumulators[group_index, offset]
        workspace.accumulators[group_index, offset] = score_threshold.make_constant(float("nan"))
        length.current += (row >= 0).cast_to(I64)  # -1 is a padding slot
    return length.current
