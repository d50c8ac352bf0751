"""Sorting a candidate buffer by (distance, row), with few data-dependent branches."""

from vicino.kernels.codegen.control_flow import emit_range, emit_while
from vicino.kernels.codegen.memory import ArrayRef, Variable, allocate_stack_array
from vicino.kernels.codegen.staging import noinline, staged
from vicino.kernels.codegen.vector import F32, F64, I32, I64, Vec, make_constant, make_lane_indices

BUFFER_LANE_COUNT = 16  # candidates per load; a buffer's capacity must be a multiple of it
INITIAL_RUN_LENGTH = 128  # candidates per rank sort, before the sorted runs are merged


def _is_before(distance: Vec, row: Vec, other_distance: Vec, other_row: Vec) -> Vec:
    """Return whether (distance, row) < (other_distance, other_row), for distances >= 0.

    Such floats order as their bit patterns do, so adding 1 turns < into <= for the smaller row.
    """
    bits, other_bits = distance.view_as_integers(), other_distance.view_as_integers()
    return bits < other_bits + (row < other_row).cast_to(I64)


def _sort_run(distances: ArrayRef, rows: ArrayRef, query: Vec, start: Vec, length: Vec) -> None:
    """Sort up to INITIAL_RUN_LENGTH candidates by rank sort, then by insertion sort.

    A candidate's rank is the number of smaller keys. Its key is its float32 distance with its index
    in the low bits, so keys are unique. Insertion orders the distances that keys cannot resolve.
    """
    keys, ranks, ranked_distances, ranked_rows = (
        allocate_stack_array(element_type, INITIAL_RUN_LENGTH)
        for element_type in (I32, I32, F64, I64)
    )
    for index in emit_range(0, length, BUFFER_LANE_COUNT):
        chunk = distances.load_vector((query, start + index), BUFFER_LANE_COUNT)
        high_bits = chunk.cast_to(F32).view_as_integers() & -INITIAL_RUN_LENGTH
        keys[index] = high_bits | make_lane_indices(BUFFER_LANE_COUNT) + index
    for index in emit_range(0, length, BUFFER_LANE_COUNT):
        chunk_keys = keys.load_vector(index, BUFFER_LANE_COUNT)
        chunk_ranks = Variable(make_constant(0, I32, BUFFER_LANE_COUNT))
        for other_index in emit_range(0, length):
            chunk_ranks.current += (chunk_keys > keys[other_index]).cast_to(I32)
        ranks[index] = chunk_ranks.current
    for index in emit_range(0, length):
        distance, row = distances[query, start + index], rows[query, start + index]
        ranked_distances[ranks[index]], ranked_rows[ranks[index]] = distance, row
    for index in emit_range(0, length):
        stop, distance, row = start + index, ranked_distances[index], ranked_rows[index]
        _insert_sorted(distances, rows, query, start, stop, distance, row)


def _insert_sorted(
    distances: ArrayRef, rows: ArrayRef, query: Vec, start: Vec, stop: Vec, distance: Vec, row: Vec
) -> None:
    """Insert (distance, row) into the sorted range [start, stop), which grows by one."""
    index = Variable(stop)

    def is_before_previous() -> Vec:
        previous = query, (index.current - 1).max(start)
        has_previous = index.current > start
        return has_previous & _is_before(distance, row, distances[previous], rows[previous])

    for _ in emit_while(is_before_previous):
        distances[query, index.current] = distances[query, index.current - 1]
        rows[query, index.current] = rows[query, index.current - 1]
        index.current -= 1
    distances[query, index.current], rows[query, index.current] = distance, row


def _merge_runs(
    distances: ArrayRef, rows: ArrayRef, query: Vec, start: Vec, left_length: Vec, stop: Vec
) -> None:
    """Merge the sorted ranges [start, start + left_length) and [start + left_length, stop)."""
    scratch = rows.shape[0] - 1
    for index in emit_range(0, left_length, BUFFER_LANE_COUNT):
        distances[scratch, index] = distances.load_vector((query, start + index), BUFFER_LANE_COUNT)
        rows[scratch, index] = rows.load_vector((query, start + index), BUFFER_LANE_COUNT)
    left, right = Variable(left_length.make_constant(0)), Variable(start + left_length)
    for _ in emit_while(lambda: left.current < left_length):
        a, b = (scratch, left.current), (query, right.current.min(stop - 1))
        has_right = right.current < stop
        takes_right = has_right & _is_before(distances[b], rows[b], distances[a], rows[a])
        target = query, right.current - left_length + left.current
        bits = takes_right.select_lanes(
            distances[b].view_as_integers(), distances[a].view_as_integers()
        )
        distance, row = bits.view_as(F64), takes_right.select_lanes(rows[b], rows[a])
        distances[target], rows[target] = distance, row
        left.current = left.current + 1 - takes_right.cast_to(I64)
        right.current += takes_right.cast_to(I64)


@staged()
@noinline
def sort_candidates(distances: ArrayRef, rows: ArrayRef, query: Vec, candidate_count: Vec) -> None:
    """Sort the first `candidate_count` candidates of `query` in place, by bottom-up merge sort.

    `distances` and `rows` are those of `CandidateBuffers`, whose last row is scratch space.
    """
    for start in emit_range(0, candidate_count, INITIAL_RUN_LENGTH):
        _sort_run(distances, rows, query, start, (candidate_count - start).min(INITIAL_RUN_LENGTH))
    run_length = Variable(candidate_count.make_constant(INITIAL_RUN_LENGTH))
    for _ in emit_while(lambda: run_length.current < candidate_count):
        for start in emit_range(0, candidate_count - run_length.current, run_length.current * 2):
            stop = (start + run_length.current * 2).min(candidate_count)
            _merge_runs(distances, rows, query, start, run_length.current, stop)
        run_length.current *= 2
