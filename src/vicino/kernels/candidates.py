"""Top-k selection: a candidate buffer and a pruning threshold for each query.

Candidates are appended unsorted, which needs no unpredictable branch, unlike a heap. If
k <= TOP_DISTANCE_COUNT, a sorted SIMD vector of the smallest distances lowers the threshold at
every push. For a larger k, the threshold is lowered when the buffer is periodically shrunk.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from vicino.kernels.codegen.control_flow import emit_if, emit_range, emit_while
from vicino.kernels.codegen.memory import ArrayRef, Variable
from vicino.kernels.codegen.staging import noinline, staged
from vicino.kernels.codegen.vector import BIT, F32, F64, I64, Vec, make_constant, make_lane_indices
from vicino.kernels.jit import kernel
from vicino.kernels.sort import BUFFER_LANE_COUNT, sort_candidates
from vicino.kernels.transpose import FLOAT32_LANE_COUNT

TOP_DISTANCE_COUNT = 32
MAX_BISECTION_STEPS = 20

QUERY_STATE = np.dtype(
    [
        ("threshold", "f8"),  # candidates beyond this distance are pruned
        ("absolute_margin", "f8"),  # covers the absolute error of the candidates' distances
        ("candidate_count", "i8"),
        ("shrink_at_count", "i8"),  # the candidate_count that triggers `shrink_candidates`
        ("overflow_count", "i8"),  # candidates dropped for lack of capacity
        ("min_overflow_distance", "f8"),  # the smallest distance among those
        ("excluded_group", "i8"),  # rows of this group are never candidates
    ]
)


class CandidateBuffers(NamedTuple):
    """For each query, the rows pushed so far that may be among the k nearest or tie with the k-th.

    Pushed distances are approximate, so the threshold is
    `kth_distance * relative_margin + absolute_margin`. If k exceeds the number of rows, the
    threshold is never lowered, which gives a radius search.

    `capacity` is a multiple of BUFFER_LANE_COUNT. The extra row is scratch space for sorting.
    """

    k: Any  # int
    relative_margin: Any  # float, at least 1
    needs_exact_order: bool  # if false, rows that are certainly in the top k get distance 0
    state: Any  # (query_count,) QUERY_STATE
    distances: Any  # (query_count + 1, capacity) float64
    rows: Any  # (query_count + 1, capacity) intp
    # (query_count, TOP_DISTANCE_COUNT) float32, rounded up and initially inf. Unused for larger k.
    top_distances: Any
    row_groups: Any  # (row_count,) intp, or empty if no group is excluded


def get_lane_of_rank(rank: Any) -> Any:
    """Return the lane of a top-distance vector that holds the 0-based `rank`, an int or a `Vec`.

    Ranks are assigned to the vector's registers round-robin, so that shifting all values by one
    rank shuffles a single register.
    """
    register_count = TOP_DISTANCE_COUNT // FLOAT32_LANE_COUNT
    register = rank & register_count - 1
    return register * FLOAT32_LANE_COUNT + (rank >> register_count.bit_length() - 1)


def insert_top_distance(top_distances: Vec, distance: Vec) -> Vec:
    """Insert a `distance` >= 0 into the sorted `top_distances`, and drop the largest.

    new[rank] = min(old[rank], max(old[rank - 1], distance)), where old[-1] is 0.
    """
    bits = top_distances.view_as_integers()  # floats >= 0 order as their bit patterns do
    ranks = sorted(range(TOP_DISTANCE_COUNT), key=get_lane_of_rank)
    previous_lanes = [get_lane_of_rank(rank - 1) if rank else TOP_DISTANCE_COUNT for rank in ranks]
    previous_bits = bits.shuffle_lanes(previous_lanes, bits.make_constant(0))
    new_bits = distance.view_as_integers().broadcast_to(TOP_DISTANCE_COUNT)
    shifted_bits = previous_bits.apply_intrinsic("smax", new_bits)
    return bits.apply_intrinsic("smin", shifted_bits).view_as(top_distances.element_type)


def _update_top_distances(top_distances: ArrayRef, query: Vec, distance: Vec, k: Vec) -> Vec:
    """Insert `distance`, rounded up to float32, and return the query's k-th smallest distance."""
    top_distances = top_distances.specialize_width(TOP_DISTANCE_COUNT)
    rounded_up = abs(distance * (1 + 2.0**-23) + 1e-37).cast_to(F32)
    previous = top_distances.load_vector((query, 0), TOP_DISTANCE_COUNT)
    top_distances[query, 0] = insert_top_distance(previous, rounded_up)
    return top_distances[query, get_lane_of_rank(k - 1)]


@staged()
def lower_threshold(buffers: CandidateBuffers, query: Vec, kth_distance: Vec) -> None:
    """Lower the threshold, given a distance that at least k candidates do not exceed."""
    state = buffers.state[query]
    threshold = kth_distance.cast_to(F64) * buffers.relative_margin + state.absolute_margin
    state.threshold = threshold.min(state.threshold)


@staged()
def add_error_margin(buffers: CandidateBuffers, query: Vec, error: Vec) -> None:
    """Allow for an absolute `error` in the distances that will be pushed for `query`."""
    state = buffers.state[query]
    threshold, absolute_margin = state.threshold + error * 2, state.absolute_margin + error * 4
    state.threshold, state.absolute_margin = threshold, absolute_margin


def append_candidate(buffers: CandidateBuffers, query: Vec, row: Vec, distance: Vec) -> None:
    """Append `row` if it is within the threshold. The caller excludes groups and lowers that."""
    state = buffers.state[query]
    with emit_if(state.candidate_count >= state.shrink_at_count, likely=False):
        shrink_candidates(buffers, query, buffers.k >> 3)
    index, is_within = state.candidate_count, distance <= state.threshold
    buffers.distances[query, index], buffers.rows[query, index] = distance, row
    state.candidate_count = index + is_within
    # After an overflow, the buffer accepts only rows that are nearer than all dropped rows.
    with (
        emit_if(state.overflow_count.is_not_equal(0), likely=False),
        emit_if(distance >= state.min_overflow_distance),
    ):
        state.candidate_count, state.overflow_count = index, state.overflow_count + is_within


@staged()
def push_candidate(buffers: CandidateBuffers, query: Vec, row: Vec, distance: Vec) -> None:
    """Update the threshold and append `row`, unless it is in the query's excluded group."""
    is_allowed = Variable(make_constant(1, BIT))
    with emit_if(buffers.row_groups.shape[0] > 0, likely=False):
        row_group = buffers.row_groups[row]
        is_allowed.current = row_group.is_not_equal(buffers.state[query].excluded_group)
    with emit_if(is_allowed.current):
        with emit_if(buffers.k <= TOP_DISTANCE_COUNT):
            kth_distance = _update_top_distances(buffers.top_distances, query, distance, buffers.k)
            lower_threshold(buffers, query, kth_distance)
        append_candidate(buffers, query, row, distance)


def compute_kth_upper_bound(
    values: ArrayRef, row: Vec, value_count: Vec, k: Vec, max_excess: Vec
) -> Vec:
    """Return an element of `values[row, :value_count]` that at least k of them do not exceed.

    Bisection stops once at most `k + max_excess` are within the bound, or at MAX_BISECTION_STEPS.
    At least k values must not be NaN. The row is overwritten with NaN from `value_count` to the
    next multiple of BUFFER_LANE_COUNT.
    """
    lane_count = BUFFER_LANE_COUNT
    infinity = make_constant(float("inf"), values.element_type, lane_count)
    integer_type = infinity.view_as_integers().element_type
    last_start = value_count - 1 & -lane_count
    is_valid = make_lane_indices(lane_count, integer_type) < value_count - last_start
    last_chunk = values.load_vector((row, last_start), lane_count)
    values[row, last_start] = is_valid.select_lanes(last_chunk, float("nan"))

    def iterate_chunks() -> Iterator[Vec]:
        for start in emit_range(0, value_count, lane_count):
            yield values.load_vector((row, start), lane_count)

    def compute_range(bound: Vec) -> tuple[Vec, Vec]:
        """Return the minimum and maximum of the values that do not exceed `bound`."""
        minima, maxima = Variable(infinity), Variable(infinity * -1)
        for chunk in iterate_chunks():
            is_within = chunk <= bound
            minima.current = is_within.select_lanes(chunk, infinity).min(minima.current)
            maxima.current = is_within.select_lanes(chunk, infinity * -1).max(maxima.current)
        return minima.current.reduce_lanes(Vec.min), maxima.current.reduce_lanes(Vec.max)

    low, high = map(Variable, compute_range(infinity))
    high.current = k.is_equal(1).select_lanes(low.current, high.current)
    count_within_high = Variable(k.is_equal(1).select_lanes(k, value_count))
    step_count = Variable(make_constant(0, I64))

    def needs_bisection() -> Vec:
        has_excess = count_within_high.current > k + max_excess
        return has_excess & (step_count.current < MAX_BISECTION_STEPS)

    for _ in emit_while(needs_bisection):
        middle = (low.current + high.current) * 0.5
        counts = Variable(make_constant(0, integer_type, lane_count))
        for chunk in iterate_chunks():
            counts.current += (chunk <= middle).select_lanes(counts.current.make_constant(1), 0)
        count_within = counts.current.reduce_lanes().cast_to(I64)
        has_k = count_within >= k
        low.current = has_k.select_lanes(low.current, middle)
        high.current = has_k.select_lanes(middle, high.current)
        count_within_high.current = has_k.select_lanes(count_within, count_within_high.current)
        step_count.current += 1
    return compute_range(high.current)[1]


@staged()
def drop_beyond_threshold(buffers: CandidateBuffers, query: Vec) -> None:
    state, distances, rows = buffers.state[query], buffers.distances, buffers.rows
    kept_count, threshold = Variable(query.make_constant(0)), state.threshold
    for index in emit_range(0, state.candidate_count):
        distance, row = distances[query, index], rows[query, index]
        distances[query, kept_count.current], rows[query, kept_count.current] = distance, row
        kept_count.current += distance <= threshold
    state.candidate_count = kept_count.current


@staged()
@noinline
def shrink_candidates(buffers: CandidateBuffers, query: Vec, max_excess: Vec) -> None:
    """Lower the threshold until about `k + max_excess` candidates remain, and drop the others.

    If the buffer is still over 7/8 full, from many ties or a large radius, it overflows: only the
    nearest `capacity / 2` candidates stay. Re-ranking tells whether the search must be repeated.
    """
    state, k = buffers.state[query], buffers.k
    has_top_distances = k <= TOP_DISTANCE_COUNT
    distances, rows, capacity = buffers.distances, buffers.rows, buffers.rows.shape[1]
    with emit_if(has_top_distances):
        drop_beyond_threshold(buffers, query)
    with emit_if(state.candidate_count >= has_top_distances.select_lanes(k + 8, k)):
        max_excess = has_top_distances.select_lanes(max_excess.make_constant(8), max_excess)
        bound = compute_kth_upper_bound(distances, query, state.candidate_count, k, max_excess)
        lower_threshold(buffers, query, bound)
        drop_beyond_threshold(buffers, query)
    with emit_if(state.candidate_count > capacity - (capacity >> 3)):
        sort_candidates(distances, rows, query, state.candidate_count)
        with emit_if(k <= state.candidate_count):
            lower_threshold(buffers, query, distances[query, k - 1])
        state.overflow_count += state.candidate_count - (capacity >> 1)
        state.candidate_count = capacity >> 1
        nearest_dropped = distances[query, state.candidate_count]
        state.min_overflow_distance = nearest_dropped.min(state.min_overflow_distance)
    candidate_count = state.candidate_count
    allowed_growth = (k.max(candidate_count) >> 1).max(TOP_DISTANCE_COUNT)
    state.shrink_at_count = (candidate_count + allowed_growth).min(capacity)


@kernel
def merge_candidates(buffers: CandidateBuffers, other: CandidateBuffers) -> None:
    """Merge `other`, the same queries' candidates among a disjoint set of rows, into `buffers`."""
    for query in range(len(buffers.state)):
        state, other_state = buffers.state[query], other.state[query]
        state.threshold, state.overflow_count = (
            min(state.threshold, other_state.threshold),
            state.overflow_count + other_state.overflow_count,
        )
        state.min_overflow_distance = min(
            state.min_overflow_distance, other_state.min_overflow_distance
        )
        for index in range(other_state.candidate_count):
            push_candidate(buffers, query, other.rows[query, index], other.distances[query, index])
