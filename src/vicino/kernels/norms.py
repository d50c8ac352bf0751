"""The distance functions that kernels support, each as a few staged methods.

Kernels are specialized on the norm's class, so no loop is written once per metric. This module
does not import Numba: NumPy code uses these classes only to identify a norm.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from vicino.kernels.codegen.vector import Vec

_LOG2_ABSOLUTE_ERROR, _EXP2_RELATIVE_ERROR = 0.0015, 0.0003  # of `_estimate_power`


class _NormParams(NamedTuple):
    p: float
    max_differences: Any = None  # (column_count,) float64: clips each column's absolute difference


class Norm(_NormParams):
    """A distance as a reduction over columns. The defaults give the Manhattan distance.

    Each column contributes `compute_term(compute_difference(a, b))`. `combine_terms` reduces the
    terms to the reduced distance, and `finalize_distance` converts that to the distance.
    """

    def compute_difference(self, a: Vec, b: Vec) -> Vec:
        return a - b

    def compute_term(self, difference: Vec) -> Vec:
        return abs(difference)

    def combine_terms(self, reduced: Vec, term: Vec) -> Vec:
        return reduced + term

    def get_counted_mask(self, a: Vec, b: Vec) -> Vec | None:
        """Return which columns add to the `denominator` of `finalize_distance`, if it has one."""
        return None

    def finalize_distance(self, reduced: Vec, denominator: Vec, column_count: Vec) -> Vec:
        return self.to_distance(reduced)

    def to_distance(self, reduced: Vec) -> Vec:
        """Return the p-th root of a reduced distance."""
        return reduced

    def to_reduced_distance(self, distance: Vec) -> Vec:
        """Return the inverse of `to_distance`."""
        return distance

    def compute_scale_factor(self, largest_difference: Vec) -> Vec | None:
        """Return a divisor for differences whose terms overflow or underflow; None if none can."""
        return None

    def compute_relative_error(self, column_count: int, epsilon: float) -> float:
        """Bound the relative error of a distance summed in any order at precision `epsilon`."""
        return (column_count + 8) * epsilon


class Manhattan(Norm):
    pass


class Chebyshev(Norm):
    def combine_terms(self, reduced: Vec, term: Vec) -> Vec:
        return term.max(reduced)


class Euclidean(Norm):
    def compute_term(self, difference: Vec) -> Vec:
        return difference * difference

    def to_distance(self, reduced: Vec) -> Vec:
        return reduced.apply_intrinsic("sqrt")

    def to_reduced_distance(self, distance: Vec) -> Vec:
        return distance * distance

    def compute_scale_factor(self, largest_difference: Vec) -> Vec:
        # Keep only the float64 exponent: division by a power of two is exact.
        exponent_bits = largest_difference.max(2.0**-1022).view_as_integers() & 0x7FF << 52
        return exponent_bits.view_as(largest_difference.element_type)

    def compute_relative_error(self, column_count: int, epsilon: float) -> float:
        return (column_count / 2 + 8) * epsilon  # the square root halves the sum's relative error


class Minkowski(Norm):
    """Any other p. The power is approximate for vectors, and exact for scalars."""

    def compute_term(self, difference: Vec) -> Vec:
        if difference.lane_count == 1:
            return self.to_reduced_distance(abs(difference))
        return _estimate_power(abs(difference), self.p)

    def to_distance(self, reduced: Vec) -> Vec:
        return reduced.apply_intrinsic("pow", reduced.make_constant(1) / self.p)

    def to_reduced_distance(self, distance: Vec) -> Vec:
        return distance.apply_intrinsic("pow", distance.align_operands(self.p)[1])

    def compute_scale_factor(self, largest_difference: Vec) -> Vec:
        return largest_difference

    def compute_relative_error(self, column_count: int, epsilon: float) -> float:
        term_error = _EXP2_RELATIVE_ERROR + (column_count + 8) * epsilon
        return 2**_LOG2_ABSOLUTE_ERROR * (1 + term_error) ** min(1 / self.p, 1e5) - 1


class Hamming(Norm):
    def compute_difference(self, a: Vec, b: Vec) -> Vec:
        return a.is_not_equal(b).select_lanes(a.make_constant(1), 0)

    def finalize_distance(self, reduced: Vec, denominator: Vec, column_count: Vec) -> Vec:
        return reduced / column_count


class Jaccard(Hamming):
    """For rows whose values are 0 or 1."""

    def get_counted_mask(self, a: Vec, b: Vec) -> Vec:
        return a + b > 0

    def finalize_distance(self, reduced: Vec, denominator: Vec, column_count: Vec) -> Vec:
        return reduced / denominator.max(1)


class NanEuclidean(Euclidean):
    """Euclidean over the columns where neither row is NaN, rescaled to all columns."""

    def compute_difference(self, a: Vec, b: Vec) -> Vec:
        return abs(a - b).max(0)  # NaN becomes 0

    def get_counted_mask(self, a: Vec, b: Vec) -> Vec:
        return a.is_equal(a) & b.is_equal(b)

    def finalize_distance(self, reduced: Vec, denominator: Vec, column_count: Vec) -> Vec:
        has_shared_columns = denominator > 0
        distance = self.to_distance(reduced / denominator * column_count)
        return has_shared_columns.select_lanes(distance, float("inf"))


def _estimate_power(x: Vec, p: Any) -> Vec:
    """Approximate x ** p for x >= 0 as exp2(p * log2(x)).

    Both functions work on the float's exponent and mantissa bits, with a cubic correction. Their
    errors are at most _LOG2_ABSOLUTE_ERROR and _EXP2_RELATIVE_ERROR. A result that would underflow
    is 0, and one that would overflow is near the largest float.
    """
    mantissa_width, bias = x.float_info.nmant, x.float_info.maxexp - 1
    float_type, bits = x.element_type, x.view_as_integers()
    m = (bits & (1 << mantissa_width) - 1 | bias << mantissa_width).view_as(float_type) - 1
    # Convert between integers and floats through the low bits of 2 ** mantissa_width, as AVX2 has
    # no conversion instruction for 64-bit lanes.
    offset = 2**mantissa_width + bias
    exponent_bits = bits >> mantissa_width | bias + mantissa_width << mantissa_width
    exponent = exponent_bits.view_as(float_type) - offset  # x = (1 + m) * 2 ** exponent
    log2_x = exponent + m + (m - m * m) * (m * -0.1564 + 0.4229)
    log2_result = (log2_x * p).min(bias)
    integer_part = log2_result.apply_intrinsic("floor")
    f = log2_result - integer_part
    scale = ((integer_part + offset).view_as_integers() << mantissa_width).view_as(float_type)
    result = scale * (f + 1 - (f - f * f) * (f * 0.0782 + 0.3043))
    return ((x >= float(x.float_info.tiny)) & (log2_result > 1 - bias)).select_lanes(result, 0)
