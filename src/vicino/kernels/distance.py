"""Distances between rows: exact (float64, summed in column order) or estimated with SIMD.

A distance of -1 marks a sum that may have overflowed or underflowed. `recompute_if_invalid`
replaces it.
"""

from collections.abc import Callable, Iterator

from numba import types

from vicino.kernels.codegen.control_flow import emit_if, emit_range
from vicino.kernels.codegen.memory import ArrayRef, Variable, allocate_stack_array
from vicino.kernels.codegen.simd import VECTOR_BYTES
from vicino.kernels.codegen.staging import noinline, staged
from vicino.kernels.codegen.vector import (
    BIT,
    F32,
    F64,
    Vec,
    concatenate_vectors,
    make_constant,
    make_lane_indices,
)
from vicino.kernels.norms import Minkowski, Norm


def clip_difference(norm: Norm, difference: Vec, column: Vec) -> Vec:
    if norm.max_differences is None:
        return difference
    return abs(difference).min(norm.max_differences[column])


def compute_reduced_distances(
    norm: Norm, get_differences: Callable[[Vec], Vec], column_count: Vec, zero: Vec
) -> Vec:
    """Return one reduced distance per lane of `zero`, from `get_differences(column)`."""
    reduced = Variable(zero)
    for column in emit_range(0, column_count):
        difference = clip_difference(norm, get_differences(column), column)
        reduced.current = norm.combine_terms(reduced.current, norm.compute_term(difference))
    return reduced.current


def is_in_safe_range(norm: Norm, reduced: Vec) -> Vec:
    """Return whether `reduced` is too far from overflow and underflow to have lost a term."""
    low = reduced.make_constant(float(reduced.float_info.tiny))
    high = reduced.make_constant(float(reduced.float_info.max))
    if isinstance(norm, Minkowski):  # if p < 1, differences leave the range before their terms do
        low = low.max(norm.to_reduced_distance(low))
        high = high.min(norm.to_reduced_distance(high))
    return (reduced > low * 2.0**40) & (reduced < high * 2.0**-30)


@staged(types.float64)
def to_distance_if_safe(norm: Norm, reduced: Vec) -> Vec:
    """Return the distance for `reduced`, or -1 if that is outside the safe range."""
    return is_in_safe_range(norm, reduced).select_lanes(norm.to_distance(reduced).cast_to(F64), -1)


class _DistanceAccumulator:
    """The running arguments of `Norm.finalize_distance`."""

    def __init__(self, norm: Norm, zero: Vec) -> None:
        self.norm, self.reduced, self.denominator = norm, Variable(zero), Variable(zero)

    def add_term(self, a: Vec, b: Vec, difference: Vec, mask: Vec | None = None) -> None:
        """Add a column per lane. Where `mask` is false, `difference` must be 0."""
        term = self.norm.compute_term(difference)
        self.reduced.current = self.norm.combine_terms(self.reduced.current, term)
        if (is_counted := self.norm.get_counted_mask(a, b)) is not None:
            is_counted = is_counted if mask is None else is_counted & mask
            self.denominator.current += is_counted.select_lanes(a.make_constant(1), 0)


def _finalize_distances(norm: Norm, reduced: Vec, denominator: Vec, column_count: Vec) -> Vec:
    """Return each lane's float64 distance, or -1 where it must be recomputed with scaling."""
    distances = norm.finalize_distance(
        reduced.cast_to(F64), denominator.cast_to(F64), column_count.cast_to(F64)
    )
    if reduced.bit_width == 64 and norm.compute_scale_factor(reduced) is None:
        return distances
    return is_in_safe_range(norm, reduced).select_lanes(distances, -1)


def compute_exact_distances(
    norm: Norm, points: ArrayRef, rows: list[Vec], queries: ArrayRef, query: Vec
) -> Vec:
    """Return a lane with the exact distance, or -1, for each of `rows`.

    Each sum is a serial dependency chain, so several are interleaved to hide the latency.
    """
    accumulators = [_DistanceAccumulator(norm, make_constant(0, F64)) for _ in rows]
    for column in emit_range(0, points.shape[1]):
        b = queries[query, column].cast_to(F64)
        for row, accumulator in zip(rows, accumulators, strict=True):
            a = points[row, column].cast_to(F64)
            accumulator.add_term(a, b, clip_difference(norm, norm.compute_difference(a, b), column))
    reduced = concatenate_vectors([each.reduced.current for each in accumulators])
    denominators = concatenate_vectors([each.denominator.current for each in accumulators])
    return _finalize_distances(norm, reduced, denominators, points.shape[1])


def _compute_scaled_distance(
    norm: Norm, points: ArrayRef, row: Vec, queries: ArrayRef, query: Vec
) -> Vec:
    """Return the exact distance at any magnitude, by scaling the largest difference to about 1."""

    def iterate_columns() -> Iterator[tuple[Vec, Vec, Vec]]:
        for column in emit_range(0, points.shape[1]):
            a, b = points[row, column].cast_to(F64), queries[query, column].cast_to(F64)
            yield a, b, clip_difference(norm, norm.compute_difference(a, b), column)

    largest = Variable(make_constant(2.0**-1074, F64))
    accumulator = _DistanceAccumulator(norm, make_constant(0, F64))
    for _, _, difference in iterate_columns():
        largest.current = abs(difference).max(largest.current)
    largest_finite = largest.current.min(float(largest.current.float_info.max))
    scale_factor = norm.compute_scale_factor(largest_finite) or make_constant(1, F64)
    for a, b, difference in iterate_columns():
        accumulator.add_term(a, b, difference / scale_factor)
    reduced, denominator = accumulator.reduced.current, accumulator.denominator.current
    return norm.finalize_distance(reduced, denominator, points.shape[1].cast_to(F64)) * scale_factor


def _is_duplicate(points: ArrayRef, row: Vec, queries: ArrayRef, query: Vec) -> Vec:
    all_equal, aligned_count = Variable(make_constant(1, BIT)), points.shape[1] & -8
    for start, stop, lane_count in (0, aligned_count, 8), (aligned_count, points.shape[1], 1):
        for column in emit_range(start, stop, lane_count):
            a = points.load_vector((row, column), lane_count)
            b = queries.load_vector((query, column), lane_count)
            is_equal = (a if a.element_type == b.element_type else a.cast_to(F64)).is_equal(b)
            all_equal.current &= is_equal.to_bitmask().is_equal((1 << lane_count) - 1)
    return all_equal.current


@noinline
def _recompute_distance(
    norm: Norm, points: ArrayRef, row: Vec, queries: ArrayRef, query: Vec, output: ArrayRef
) -> None:
    output[0] = make_constant(0, F64)
    # Most sums below the safe range are exact zeros, from duplicate rows.
    with emit_if(~_is_duplicate(points, row, queries, query)):
        output[0] = _compute_scaled_distance(norm, points, row, queries, query)


@staged(types.float64)
def recompute_if_invalid(
    norm: Norm, distance: Vec, points: ArrayRef, row: Vec, queries: ArrayRef, query: Vec
) -> Vec:
    """Return `distance`, or if it is -1, the exact distance computed with scaling."""
    result, output = Variable(distance), allocate_stack_array(F64, 1)
    with emit_if(distance < 0, likely=False):
        _recompute_distance(norm, points, row, queries, query, output)
        result.current = output[0]
    return result.current


def estimate_distance(
    norm: Norm, points: ArrayRef, row: Vec, queries: ArrayRef, query: Vec, next_row: Vec
) -> Vec:
    """Return the distance to within `norm.compute_relative_error`, and prefetch `next_row`.

    The sum is in float64 if either array is float64 or the norm is Minkowski; otherwise in float32.
    """
    is_float64 = F64 in (points.element_type, queries.element_type) or isinstance(norm, Minkowski)
    float_type, lane_count = (F64, VECTOR_BYTES // 8) if is_float64 else (F32, VECTOR_BYTES // 4)
    column_count = points.shape[1]

    def add_columns(
        sums: _DistanceAccumulator, column: Vec, mask: Vec | None = None, mask_loads: bool = False
    ) -> None:
        def load_columns(array: ArrayRef, *index: Vec) -> Vec:
            load_mask = mask if mask_loads else None
            return array.load_vector((*index, column), sums.reduced.current.lane_count, load_mask)

        a = load_columns(points, row).cast_to(float_type)
        b = load_columns(queries, query).cast_to(float_type)
        difference = norm.compute_difference(a, b)
        if norm.max_differences is not None:
            difference = abs(difference).min(load_columns(norm.max_differences))
        sums.add_term(a, b, difference if mask is None else mask.select_lanes(difference, 0), mask)

    sums = _DistanceAccumulator(norm, make_constant(0, float_type, lane_count))
    unrolled_count, aligned_count = column_count & -4 * lane_count, column_count & -lane_count
    with emit_if(unrolled_count > 0):
        unrolled = _DistanceAccumulator(norm, make_constant(0, float_type, 4 * lane_count))
        for column in emit_range(0, unrolled_count, 4 * lane_count):
            add_columns(unrolled, column)
            for offset in range(0, 4 * lane_count, points.elements_per_cache_line):
                points.prefetch_element((next_row, column + offset))
        sums.reduced.current = unrolled.reduced.current.reduce_lanes(norm.combine_terms, lane_count)
        sums.denominator.current = unrolled.denominator.current.reduce_lanes(lane_count=lane_count)
    for column in emit_range(unrolled_count, aligned_count, lane_count):
        add_columns(sums, column)
    # Remainder: load the row's last full vector, and mask out the columns already summed. Only a
    # row shorter than one vector needs a masked load.
    lanes = make_lane_indices(lane_count)
    with emit_if((aligned_count < column_count) & (aligned_count > 0)):
        last_start = column_count - lane_count
        add_columns(sums, last_start, lanes >= aligned_count + lane_count - column_count)
    with emit_if(aligned_count.is_equal(0)):
        add_columns(sums, aligned_count, lanes < column_count, mask_loads=True)
    reduced = sums.reduced.current.reduce_lanes(norm.combine_terms)
    denominator = sums.denominator.current.reduce_lanes()
    distance = _finalize_distances(norm, reduced, denominator, column_count)
    return recompute_if_invalid(norm, distance, points, row, queries, query)


@staged(types.float64)
def compute_reduced_threshold(norm: Norm, threshold: Vec, precision_of: ArrayRef) -> Vec:
    """Return an upper bound on the computed reduced distance of any row within `threshold`.

    It covers rounding and underflow in the element type of `precision_of`, and is infinite above
    that type's safe range.
    """
    float_info = make_constant(0, precision_of.element_type).float_info
    reduced = norm.to_reduced_distance(threshold) * (1 + 1e-6) + float(float_info.tiny) * 2.0**40
    return (reduced < float(float_info.max) * 2.0**-30).select_lanes(reduced, float("inf"))


@staged()
def prefetch_row(points: ArrayRef, row: Vec) -> None:
    """Prefetch up to four cache lines of a row. The hardware prefetcher fetches the others."""
    stride, last_column = points.elements_per_cache_line, points.shape[1] - 1
    points.prefetch_element((row, 0))
    points.prefetch_element((row, last_column.min(stride)))
    with emit_if(last_column > stride):
        points.prefetch_element((row, last_column.min(2 * stride)))
        points.prefetch_element((row, last_column.min(3 * stride)))
