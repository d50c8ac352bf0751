"""The cache-blocked filter-and-refine scan, over all rows or over the cells of an IVF index.

Encoded rows are stored in panels, and each cell has whole panels. A row slot is a position in the
panels: panel * panel_row_count + lane.
"""

from typing import Any, NamedTuple

import numpy as np

from vicino.kernels.candidates import TOP_DISTANCE_COUNT, CandidateBuffers, shrink_candidates
from vicino.kernels.codegen.memory import ArrayRef
from vicino.kernels.codegen.simd import TILE_QUERY_COUNT, count_trailing_zeros
from vicino.kernels.codegen.staging import staged
from vicino.kernels.codegen.vector import I64, Vec
from vicino.kernels.codes import QUERIES_PER_ENCODING_BLOCK, EncodedVectors, EncodingBlock
from vicino.kernels.filters import SCORE_THRESHOLD, DistanceFilter
from vicino.kernels.jit import inline, kernel
from vicino.kernels.norms import Norm
from vicino.kernels.scan_queue import append_hit, flush_queue, update_filter_params
from vicino.kernels.scan_seed import append_seed_hits, pad_accumulators, set_score_threshold
from vicino.kernels.scan_tile import ScanWorkspace, filter_single_query_tile, filter_tile
from vicino.kernels.transpose import FLOAT32_LANE_COUNT

CACHE_BLOCK_BYTES = 16384  # panels that stay in the L1 cache while all queries pass over them
QUEUE_FLUSH_LENGTH = 256  # hits; applies in the seed phase

# A query scans its nearest cell in the first two phases, and other cells in the third.
SEED_PHASE, NEAREST_CELL_PHASE, OTHER_CELLS_PHASE = range(3)


class ScanSchedule(NamedTuple):
    """The panels that one call scans, and what they hold. Without IVF there is one cell."""

    tasks: Any  # (task_count, 4) int64: phase, cell, first panel, last panel + 1
    centers: Any  # (cell_count, transformed_column_count) float32 or float64
    row_order: Any  # (row_slot_count,) int32: the row in each slot, or -1 for padding
    lipschitz_bound: float  # the largest factor by which the transform can increase a distance
    accumulator_error: float  # relative, if accumulators can serve as reduced distances; else 0


class ScanQueries(NamedTuple):
    """A batch of queries. The filter runs on their transform, such as a PCA projection."""

    queries: Any  # (query_count, column_count)
    transformed: Any  # (query_count, transformed_column_count)
    transform_errors: Any  # (query_count,) float64: the absolute error of transformed distances
    nearest_cells: Any  # (query_count,) int16
    cell_bounds: Any  # (cell_count, >= query_count) float32: lower bounds on transformed distances


@staged()
def _encode_row_block(
    norm: Norm,
    distance_filter: DistanceFilter,
    points: ArrayRef,
    row_order: ArrayRef,
    center: ArrayRef,
    codes: EncodedVectors,
    first_slot: Vec,
) -> None:
    block = EncodingBlock(codes, first_slot, is_query=False)
    rows = [row_order[first_slot + lane] for lane in range(FLOAT32_LANE_COUNT)]
    padding_row = row_order[first_slot - block.panel_offset]
    rows = [(row >= 0).select_lanes(row, padding_row) for row in rows]
    block.load_rows(points, rows, center, distance_filter.prepare_values)
    # Short rows are encoded in less than the memory latency, so prefetch up to four blocks ahead.
    blocks_ahead = (first_slot.make_constant(64) / points.shape[1]).min(3) + 1
    prefetch_slot = first_slot + blocks_ahead * FLOAT32_LANE_COUNT
    prefetch_slot = prefetch_slot.min(row_order.shape[0] - FLOAT32_LANE_COUNT)
    columns_per_word = np.dtype(distance_filter.word_dtype).itemsize // distance_filter.value_bytes
    block.schedule_prefetches(
        points, lambda lane: row_order[prefetch_slot + lane].cast_to(I64), columns_per_word
    )
    distance_filter.encode_block(norm, block)


@kernel
def encode_rows(
    norm: Norm,
    distance_filter: DistanceFilter,
    points: Any,
    row_order: Any,
    centers: Any,
    panel_cells: Any,
    codes: EncodedVectors,
) -> None:
    """Encode `points[row_order]` into `codes`, each row relative to the center of its cell.

    points: (row_count, transformed_column_count).
    row_order: (panel_count * panel_row_count,) int32. For -1, the panel's first row is repeated.
    centers: (cell_count, transformed_column_count) float32 or float64.
    panel_cells: (panel_count,) intp.
    """
    for first_slot in range(0, len(row_order), FLOAT32_LANE_COUNT):
        center = centers[panel_cells[first_slot // codes.panels.shape[2]]]
        _encode_row_block(norm, distance_filter, points, row_order, center, codes, first_slot)


@staged()
def _encode_query_block(
    norm: Norm,
    distance_filter: DistanceFilter,
    transformed: ArrayRef,
    center: ArrayRef,
    workspace: ScanWorkspace,
    first_slot: Vec,
    slot_count: Vec,
) -> None:
    block = EncodingBlock(workspace.codes, first_slot, is_query=True)
    slots = ((first_slot + lane).min(slot_count - 1) for lane in range(block.vector_count))
    queries = [workspace.query_indices[slot] for slot in slots]
    block.load_rows(transformed, queries, center, distance_filter.prepare_values)
    distance_filter.encode_block(norm, block)


@kernel
def scan_panels(
    norm: Norm,
    distance_filter: DistanceFilter,
    schedule: ScanSchedule,
    points: Any,
    batch: ScanQueries,
    workspace: ScanWorkspace,
    buffers: CandidateBuffers,
) -> tuple[int, int, int, int, int]:
    """Run the schedule's tasks, and push the rows that pass the filter to `buffers`.

    `points` is (row_count, column_count), not transformed. Return five operation counts:
    (query, task) probes, filtered (query, row) pairs, hits, and the seed phase's pairs and hits.
    """
    queries, transformed, transform_errors, nearest_cells, cell_bounds = batch
    query_indices, hit_masks = workspace.query_indices, workspace.hit_masks
    panel_row_count = distance_filter.panels.shape[2]
    panels_per_cache_block = 1 + CACHE_BLOCK_BYTES // distance_filter.panels.strides[0]
    tasks, row_order = schedule.tasks, schedule.row_order
    probe_count = pair_count = hit_count = seed_pair_count = seed_hit_count = 0
    for task in range(len(tasks)):
        phase, cell = tasks[task, 0], tasks[task, 1]
        first_panel, stop_panel = tasks[task, 2], tasks[task, 3]
        row_count, is_seed_phase = (stop_panel - first_panel) * panel_row_count, phase == SEED_PHASE

        # Give a slot to each query that probes this cell, and encode it relative to the center.
        slot_count = 0
        for query in range(len(queries)):
            query_indices[slot_count] = query
            if phase == OTHER_CELLS_PHASE:
                threshold = buffers.state[query].threshold
                radius = threshold * schedule.lipschitz_bound + transform_errors[query]
                slot_count += (cell_bounds[cell, query] <= radius) & (nearest_cells[query] != cell)
            else:
                slot_count += nearest_cells[query] == cell
        for slot in range(0, slot_count, QUERIES_PER_ENCODING_BLOCK):
            center = schedule.centers[cell]
            _encode_query_block(
                norm, distance_filter, transformed, center, workspace, slot, slot_count
            )
        for slot in range(slot_count):
            workspace.codes.errors[slot] += min(
                transform_errors[query_indices[slot]] * distance_filter.scale, 1e30
            )
            threshold = buffers.state[query_indices[slot]].threshold
            update_filter_params(norm, distance_filter, threshold, workspace, slot)
        for slot in range(slot_count, slot_count + TILE_QUERY_COUNT):
            workspace.filter_params[slot, SCORE_THRESHOLD] = (
                np.nan
            )  # the last block's padding gets no hits
        probe_count, pair_count = probe_count + slot_count, pair_count + slot_count * row_count

        queue_length, flush_length = 0, 3 * min(slot_count, TILE_QUERY_COUNT)
        group_size = len(workspace.accumulators) if is_seed_phase else slot_count + 1
        for group_start in range(0, slot_count, group_size):
            group_stop = min(group_start + group_size, slot_count)
            for cache_start in range(first_panel, stop_panel, panels_per_cache_block):
                for slot in range(group_start, group_stop, TILE_QUERY_COUNT):
                    block = slot // TILE_QUERY_COUNT
                    cache_stop = min(cache_start + panels_per_cache_block, stop_panel)
                    for panel in range(cache_start, cache_stop):
                        offset = (panel - first_panel) * panel_row_count if is_seed_phase else -1
                        if slot_count - slot > 1:
                            group_index = slot - group_start
                            query_mask = filter_tile(
                                norm, distance_filter, panel, workspace, block, group_index, offset
                            )
                        else:
                            group_index = slot - group_start
                            query_mask = filter_single_query_tile(
                                norm, distance_filter, panel, workspace, block, group_index, offset
                            )
                        while query_mask:
                            q = count_trailing_zeros(query_mask)
                            query_mask &= query_mask - 1
                            hit_mask = hit_masks[np.uint64(q)]
                            while hit_mask:
                                lane = count_trailing_zeros(hit_mask)
                                hit_mask &= hit_mask - 1
                                row = row_order[np.uint64(panel * panel_row_count + lane)]
                                tile_offset = q * panel_row_count
                                append_hit(
                                    distance_filter,
                                    points,
                                    workspace,
                                    queue_length,
                                    slot + q,
                                    row,
                                    tile_offset + lane,
                                )
                                queue_length += row >= 0
                        if queue_length >= flush_length or (
                            panel + 1 == stop_panel and slot + TILE_QUERY_COUNT >= slot_count
                        ):
                            flush_queue(
                                norm,
                                distance_filter,
                                schedule.accumulator_error,
                                points,
                                queries,
                                workspace,
                                buffers,
                                queue_length,
                                True,
                            )
                            hit_count, queue_length = hit_count + queue_length, 0
            if is_seed_phase:
                first_row_slot = first_panel * panel_row_count
                seed_pair_count += (group_stop - group_start) * row_count
                seed_hit_count += _push_seed_hits(
                    norm,
                    distance_filter,
                    schedule,
                    points,
                    queries,
                    workspace,
                    buffers,
                    group_start,
                    group_stop,
                    first_row_slot,
                    row_count,
                )
    return probe_count, pair_count, hit_count + seed_hit_count, seed_pair_count, seed_hit_count


@inline
def _push_seed_hits(
    norm: Norm,
    distance_filter: DistanceFilter,
    schedule: ScanSchedule,
    points: Any,
    queries: Any,
    workspace: ScanWorkspace,
    buffers: CandidateBuffers,
    group_start: int,
    group_stop: int,
    first_row_slot: int,
    row_count: int,
) -> int:
    """Filter a query group's stored accumulators, push the hits, and return their count.

    While a query's threshold is infinite, each round pushes its best-scoring rows: k, then 2 k, and
    so on. The last round pushes all remaining rows that pass at the threshold.
    """
    for slot in range(group_start, group_stop):
        pad_accumulators(workspace, slot - group_start, row_count)
    unfinished_mask, min_hit_count, hit_count = (1 << group_stop - group_start) - 1, buffers.k, 0
    while unfinished_mask:
        round_mask, queue_length = unfinished_mask, 0
        while round_mask:
            index = count_trailing_zeros(round_mask)
            round_mask &= round_mask - 1
            slot = group_start + index
            query = workspace.query_indices[slot]
            state = buffers.state[query]
            if (
                state.threshold == np.inf
                and state.candidate_count >= buffers.k > TOP_DISTANCE_COUNT
            ):
                shrink_candidates(buffers, query, buffers.k // 16)
            is_last_round = state.threshold < np.inf or min_hit_count >= row_count
            threshold = state.threshold if is_last_round else 0.0  # 0 gives finite coefficients
            update_filter_params(norm, distance_filter, threshold, workspace, slot)
            if is_last_round:
                unfinished_mask ^= 1 << index
            else:
                set_score_threshold(
                    distance_filter,
                    workspace,
                    slot,
                    index,
                    first_row_slot,
                    row_count,
                    min_hit_count,
                )
            queue_length = append_seed_hits(
                distance_filter,
                schedule.row_order,
                workspace,
                slot,
                index,
                first_row_slot,
                row_count,
                queue_length,
            )
            if queue_length >= QUEUE_FLUSH_LENGTH or not round_mask:
                flush_queue(
                    norm,
                    distance_filter,
                    schedule.accumulator_error,
                    points,
                    queries,
                    workspace,
                    buffers,
                    queue_length,
                    False,
                )
                hit_count, queue_length = hit_count + queue_length, 0
        min_hit_count *= 2
    return hit_count
