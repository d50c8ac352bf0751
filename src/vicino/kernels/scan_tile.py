"""The scan's micro-kernel: one panel of rows against one block of queries, in registers."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from vicino.kernels.codegen.control_flow import emit_if, emit_range
from vicino.kernels.codegen.memory import Variable
from vicino.kernels.codegen.simd import TILE_QUERY_COUNT, TILE_VECTOR_COUNT, VECTOR_BYTES
from vicino.kernels.codegen.staging import staged
from vicino.kernels.codegen.vector import I64, Vec, make_constant
from vicino.kernels.codes import EncodedVectors
from vicino.kernels.filters import SCORE_THRESHOLD, DistanceFilter, Float32Filter
from vicino.kernels.norms import Norm

FILTER_PARAM_COUNT = 4  # per query: the score threshold, two coefficients and padding


class ScanWorkspace(NamedTuple):
    """One thread's scratch arrays. Each query that probes the current cell has a slot.

    A block is TILE_QUERY_COUNT consecutive slots. `slot_count` includes a block of padding. A query
    group is the slots, at most 64, that share one pass over the panels of the seed phase.
    `seed_capacity` is at least SEED_CHUNK_SIZE more than the row count of that phase, and than that
    of TILE_QUERY_COUNT panels. Float arrays have the filter's `float_dtype`.
    """

    query_indices: Any  # (query_count + 1,) intp: the query in each slot
    codes: EncodedVectors  # the encoded queries, with one panel per block
    filter_params: Any  # (slot_count, FILTER_PARAM_COUNT)
    hit_masks: Any  # (TILE_QUERY_COUNT,) int64: for each query of a tile, a bit per row that passed
    accumulators: Any  # (query_group_size, >= seed_capacity)
    group_minima: Any  # (1, seed_capacity + SEED_CHUNK_SIZE): the best score of each group of rows
    hit_chunks: Any  # (2, seed_capacity // SEED_CHUNK_SIZE + 1) int64: chunk offsets; hit masks
    queue: Any  # (2, QUEUE_FLUSH_LENGTH + seed_capacity) int64: the hits' query slots; their rows
    queued_accumulators: Any  # (queue.shape[1],)


def get_panel_row_count(filter_class: type[DistanceFilter]) -> int:
    return TILE_VECTOR_COUNT * VECTOR_BYTES // np.dtype(filter_class.word_dtype).itemsize


def _accumulate_tile(
    norm: Norm,
    distance_filter: DistanceFilter,
    panel: Vec,
    codes: EncodedVectors,
    block: Vec,
    positions: list[tuple[int, int]],
) -> list[Vec]:
    """Return a float accumulator vector per position: (query in `block`, first row in `panel`)."""
    word_count, max_words = distance_filter.panels.shape[1], distance_filter.words_per_accumulation
    panel_row_count = get_panel_row_count(type(distance_filter))
    lane_count, first_slot = panel_row_count // TILE_VECTOR_COUNT, block * TILE_QUERY_COUNT
    row_panels = distance_filter.panels.specialize_width(panel_row_count)
    query_panels = codes.panels.specialize_width(TILE_QUERY_COUNT)
    zero = make_constant(0, row_panels.element_type, lane_count)

    def accumulate_words(accumulation: Vec, start: Vec, stop: Vec) -> list[Vec]:
        accumulators = [
            Variable(distance_filter.init_accumulator(codes, first_slot + q, accumulation, zero))
            for q, _ in positions
        ]
        for word in emit_range(start, stop):
            for accumulator, (q, row) in zip(accumulators, positions, strict=True):
                query_word = query_panels[block, word, q].broadcast_to(lane_count)
                row_words = row_panels.load_vector((panel, word, row), lane_count)
                accumulator.current = distance_filter.accumulate_word(
                    norm, accumulator.current, row_words, query_word, word
                )
        return [distance_filter.widen_accumulator(each.current) for each in accumulators]

    first = make_constant(0, I64)
    first_stop = word_count.min(max_words) if max_words else word_count
    sums = [Variable(partial) for partial in accumulate_words(first, first, first_stop)]
    if max_words:
        for start in emit_range(max_words, word_count, max_words):
            accumulation, stop = start / max_words, (start + max_words).min(word_count)
            partials = accumulate_words(accumulation, start, stop)
            for total, partial in zip(sums, partials, strict=True):
                total.current += partial
    return [distance_filter.to_float(total.current) for total in sums]


def _make_tile_function(query_count: int) -> Any:
    """Return the micro-kernel for the first `query_count` queries of a block."""

    @staged(types.int64)
    def filter_tile(
        norm: Norm,
        distance_filter: DistanceFilter,
        panel: Vec,
        workspace: ScanWorkspace,
        block: Vec,
        group_index: Vec,
        seed_offset: Vec,
    ) -> Vec:
        """Filter the rows of `panel`, and return a bitmask of the block's queries that have hits.

        Their hits are in `workspace.hit_masks`. For a float filter, the tile's accumulators are in
        `workspace.accumulators[0]`, ordered by query and then by row.

        In the seed phase, `seed_offset` >= 0. Then only store the accumulators, from
        `workspace.accumulators[group_index, seed_offset]` on, and return 0.
        """
        row_count, first_slot = get_panel_row_count(type(distance_filter)), block * TILE_QUERY_COUNT
        vector_starts = range(0, row_count, row_count // TILE_VECTOR_COUNT)
        positions = [(q, row) for q in range(query_count) for row in vector_starts]
        vectors = _accumulate_tile(norm, distance_filter, panel, workspace.codes, block, positions)
        accumulators = dict(zip(positions, vectors, strict=True))
        params = workspace.filter_params.specialize_width(FILTER_PARAM_COUNT)
        query_mask = Variable(make_constant(0, I64))
        with emit_if(seed_offset >= 0):
            for (q, row), accumulator in accumulators.items():
                workspace.accumulators[group_index + q, seed_offset + row] = accumulator
        with emit_if(seed_offset < 0):
            hits = {}
            for (q, row), accumulator in accumulators.items():
                row_slot, slot = panel * row_count + row, first_slot + q
                scores = distance_filter.compute_scores(accumulator, row_slot, params, slot)
                hits[q, row] = scores <= params[slot, SCORE_THRESHOLD]
            has_hits = functools.reduce(operator.or_, hits.values()).to_bitmask().is_not_equal(0)
            with emit_if(has_hits, likely=False):
                hit_masks = [query_mask.current] * query_count  # zeros
                for (q, row), accumulator in accumulators.items():
                    hit_masks[q] |= hits[q, row].to_bitmask() << row
                    if isinstance(distance_filter, Float32Filter):
                        workspace.accumulators[0, q * row_count + row] = accumulator
                for q, hit_mask in enumerate(hit_masks):
                    workspace.hit_masks[q] = hit_mask
                    query_mask.current |= hit_mask.is_not_equal(0).cast_to(I64) << q
        return query_mask.current

    return filter_tile


filter_tile = _make_tile_function(TILE_QUERY_COUNT)
filter_single_query_tile = _make_tile_function(1)
