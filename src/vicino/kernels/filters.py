"""Distance filters: encodings of the rows, with lower bounds that prune rows in a scan.

Centering, scaling by a common factor and clipping never increase a coordinate difference, beyond
that factor. Rounding then moves a row x to its code x' by a known error e(x). For a query q, the
triangle inequality gives

    scale * distance(q, x) >= distance(q', x') - e(q) - e(x).

The scan accumulates over the words of both codes. A row passes the filter, and is then called a
hit, if `compute_scores(accumulator) <= filter_params[slot, SCORE_THRESHOLD]`.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from vicino.kernels import quantization
from vicino.kernels.codegen import simd
from vicino.kernels.codegen.memory import ArrayRef, Variable
from vicino.kernels.codegen.vector import F32, F64, I32, U8, Vec, make_constant
from vicino.kernels.codes import EncodedVectors, EncodingBlock
from vicino.kernels.distance import clip_difference, compute_reduced_threshold
from vicino.kernels.norms import Jaccard, Norm
from vicino.kernels.transpose import FLOAT32_LANE_COUNT

# The columns of `filter_params`. Only `QuantizedEuclideanFilter` uses the last two: its score is
# quantization_step * (slope * accumulator + intercept) + bias.
SCORE_THRESHOLD, SCORE_INTERCEPT, SCORE_SLOPE = range(3)


class _FilterData(NamedTuple):
    scale: float
    scale_with_margin: float  # `scale`, enlarged to cover relative rounding errors
    max_residual_per_step: float  # QuantizedEuclideanFilter: max of residual norm / step over rows
    typical_row_norm: float  # QuantizedEuclideanFilter: after centering and scaling
    panels: Any  # (panel_count, word_count, panel_row_count) word_dtype
    # Each is (panel_count * panel_row_count + SEED_CHUNK_SIZE,) float_dtype, indexed by row slot.
    biases: Any  # the term of a row's score that does not depend on the query
    quantization_steps: Any


class DistanceFilter(_FilterData):
    """The encoded rows and their filter. All methods except `get_biases` are staged.

    `slot` is a query's index in its `codes` and in `params`, the workspace's `filter_params`.
    """

    value_bytes = 1  # per column of a code
    word_dtype: Any = np.int32
    float_dtype: Any = np.float32  # of prepared values, scores and filter parameters
    words_per_accumulation = 0  # that accumulate without overflow; 0 means unlimited

    def prepare_values(self, values: Vec, center: Vec) -> Vec:
        """Center, scale and clip `values` for `encode_block`."""
        return _clip_values(((values - center) * self.scale).cast_to(F32), 1e15)

    def encode_block(self, norm: Norm, block: EncodingBlock) -> None:
        """Write the codes and errors of the prepared values in `block`."""
        raise NotImplementedError

    def init_accumulator(
        self, codes: EncodedVectors, slot: Vec, accumulation: Vec, zero: Vec
    ) -> Vec:
        """Return the initial accumulator for the words of the `accumulation`-th accumulation."""
        return zero

    def accumulate_word(self, norm: Norm, accumulator: Vec, row: Vec, query: Vec, word: Vec) -> Vec:
        """Return `accumulator` updated with the words at index `word` of a query and of rows."""
        raise NotImplementedError

    def widen_accumulator(self, accumulator: Vec) -> Vec:
        """Convert the result of one accumulation to a form that can be added to the others."""
        return accumulator

    def to_float(self, accumulator: Vec) -> Vec:
        return accumulator if accumulator.is_float else accumulator.cast_to(I32).cast_to(F32)

    def compute_scores(self, accumulator: Vec, row_slot: Vec, params: ArrayRef, slot: Vec) -> Vec:
        """Return the scores of the rows from `row_slot` on, one per lane of `accumulator`."""
        return accumulator + self.biases.load_vector(row_slot, accumulator.lane_count)

    def set_params(
        self, norm: Norm, threshold: Vec, codes: EncodedVectors, slot: Vec, params: ArrayRef
    ) -> None:
        """Write to `params[slot]` the score threshold, then any coefficients of the scores."""
        params[slot, SCORE_THRESHOLD] = threshold * self.scale_with_margin + codes.errors[slot]

    @staticmethod
    def get_biases(codes: EncodedVectors) -> Any:
        return -codes.errors


class QuantizedEuclideanFilter(DistanceFilter):
    """Euclidean and Jaccard distances, from 8-bit dot products. Each vector has its own step s.

    The bound is tighter than the triangle inequality's. `quantization` makes the residual x - x'
    orthogonal to x, so its dot product with q equals its dot product with q - x. The same holds for
    the query's residual. With r for a residual's norm, a row within distance R of q satisfies

        q.x <= q'.x' + r(x) * min(R, |q|) + r(q) * min(R, |x|) + r(q) * r(x).

    Here r(x) <= c * s(x), where c is `max_residual_per_step`. Also 2 min(R, |x|) <= a + b |x|^2 for
    (a, b) = (2 R, 0), and for (a, b) = (t, 1 / t) with any t > 0, which is tightest when t is about
    the norm of a near row. Substituting in |q - x|^2 <= R^2, with `dot` the codes' dot product:

        (1 - b r(q)) |x|^2 - 2 s(x) * (s(q) * dot + c * (min(R, |q|) + r(q)))
            <= R^2 - |q|^2 + a r(q).

    After division by 1 - b r(q), the left side is the score and the right side its threshold.
    """

    words_per_accumulation = quantization.WORDS_PER_ACCUMULATION

    def encode_block(self, norm: Norm, block: EncodingBlock) -> None:
        quantization.quantize_block(block)

    def init_accumulator(
        self, codes: EncodedVectors, slot: Vec, accumulation: Vec, zero: Vec
    ) -> Vec:
        return codes.zero_point_corrections[accumulation, slot].broadcast_to(zero.lane_count)

    def accumulate_word(self, norm: Norm, accumulator: Vec, row: Vec, query: Vec, word: Vec) -> Vec:
        return simd.add_byte_products(accumulator, row, query)

    def widen_accumulator(self, accumulator: Vec) -> Vec:
        return simd.widen_byte_products(accumulator)

    def compute_scores(self, accumulator: Vec, row_slot: Vec, params: ArrayRef, slot: Vec) -> Vec:
        factor = accumulator * params[slot, SCORE_SLOPE] + params[slot, SCORE_INTERCEPT]
        steps = self.quantization_steps.load_vector(row_slot, accumulator.lane_count)
        return steps * factor + self.biases.load_vector(row_slot, accumulator.lane_count)

    def set_params(
        self, norm: Norm, threshold: Vec, codes: EncodedVectors, slot: Vec, params: ArrayRef
    ) -> None:
        if isinstance(norm, Jaccard):
            # The rows have unit L2 norm. At Jaccard distance d, their cosine is at least their Dice
            # coefficient 2 (1 - d) / (2 - d), so their chord is at most sqrt(2 d / (2 - d)).
            d = threshold.min(1)
            threshold = (d * 2 / (d.make_constant(2) - d)).apply_intrinsic("sqrt")
        radius = threshold * self.scale_with_margin + codes.errors[slot]
        residual = codes.residual_norms[slot].cast_to(F64)
        query_norm = codes.norms[slot].cast_to(F64)
        # t >= 8 r(q) keeps the divisor 1 - b r(q) above 7/8. `factor` is its reciprocal.
        t = (query_norm - radius).max(self.typical_row_norm).max(residual * 8 + 1e-15)
        a = (t < radius).select_lanes(t, radius * 2)
        factor = (t < radius).select_lanes(t / (t - residual), 1)
        c = self.max_residual_per_step
        params[slot, SCORE_THRESHOLD] = (
            radius * radius + residual * a - codes.squared_norms[slot]
        ) * factor
        params[slot, SCORE_INTERCEPT] = factor * (radius.min(query_norm) + residual) * c * -2
        params[slot, SCORE_SLOPE] = factor * codes.quantization_steps[slot] * -2

    @staticmethod
    def get_biases(codes: EncodedVectors) -> Any:
        return codes.squared_norms


class QuantizedManhattanFilter(DistanceFilter):
    """Manhattan distance, with all vectors quantized to one uniform grid of 255 levels."""

    word_dtype: Any = np.int64

    def prepare_values(self, values: Vec, center: Vec) -> Vec:
        return _clip_values(((values - center) * self.scale).cast_to(F32), 127)

    def encode_block(self, norm: Norm, block: EncodingBlock) -> None:
        errors = Variable(make_constant(0, F32, FLOAT32_LANE_COUNT))
        for word, columns in block.iterate_words(np.dtype(self.word_dtype).itemsize):
            codes = [values.apply_intrinsic("rint").cast_to(I32) + 128 for values in columns]
            block.write_bytes(word, codes)
            residuals = (abs(values - values.apply_intrinsic("rint")) + 1e-3 for values in columns)
            word_errors = functools.reduce(norm.combine_terms, residuals)
            errors.current = norm.combine_terms(errors.current, word_errors)
        block.store_per_vector(block.codes.errors, errors.current * 1.001)

    def accumulate_word(self, norm: Norm, accumulator: Vec, row: Vec, query: Vec, word: Vec) -> Vec:
        return accumulator + simd.sum_byte_differences(row, query)


class QuantizedChebyshevFilter(QuantizedManhattanFilter):
    """Chebyshev distance on the same grid. Each byte of an accumulator is a running maximum."""

    word_dtype = np.int32

    def accumulate_word(self, norm: Norm, accumulator: Vec, row: Vec, query: Vec, word: Vec) -> Vec:
        maxima, differences = accumulator.view_as(U8), simd.compute_byte_differences(row, query)
        return maxima.apply_intrinsic("umax", differences).view_as(I32)

    def widen_accumulator(self, accumulator: Vec) -> Vec:
        for shift in (16, 8):
            maxima, shifted = accumulator.view_as(U8), (accumulator >> shift).view_as(U8)
            accumulator = maxima.apply_intrinsic("umax", shifted).view_as(I32)
        return accumulator & 255


class HashedHammingFilter(DistanceFilter):
    """Hamming distance between 8-bit hashes of the values: different hashes imply different values.

    Each byte of an accumulator counts matches. `scale` is the column count.
    """

    words_per_accumulation = 255

    def prepare_values(self, values: Vec, center: Vec) -> Vec:
        fraction_hash = (values - values.apply_intrinsic("rint")).view_as_integers()
        for shift in (32, 16, 8):
            fraction_hash ^= fraction_hash >> shift
        # The sum's low bits are the rounded value, so integers less than 256 apart never collide.
        integer_part = (values + 1.5 * 2**52).view_as_integers()
        return (integer_part + fraction_hash & 255).cast_to(I32).cast_to(F32)

    def encode_block(self, norm: Norm, block: EncodingBlock) -> None:
        for word, columns in block.iterate_words(4):
            block.write_bytes(word, [values.cast_to(I32) for values in columns])

    def accumulate_word(self, norm: Norm, accumulator: Vec, row: Vec, query: Vec, word: Vec) -> Vec:
        counts, is_match = accumulator.view_as(U8), row.view_as(U8).is_equal(query.view_as(U8))
        return (counts + is_match.cast_to(U8)).view_as(I32)

    def widen_accumulator(self, accumulator: Vec) -> Vec:
        zero, ones = accumulator.make_constant(0), accumulator.make_constant(0x01010101)
        return simd.widen_byte_products(simd.add_byte_products(zero, accumulator, ones))

    def compute_scores(self, accumulator: Vec, row_slot: Vec, params: ArrayRef, slot: Vec) -> Vec:
        return accumulator * -1

    def set_params(
        self, norm: Norm, threshold: Vec, codes: EncodedVectors, slot: Vec, params: ArrayRef
    ) -> None:
        # Padding bytes always match, so mismatches = 4 * word_count - matches.
        params[slot, SCORE_THRESHOLD] = (
            threshold * self.scale_with_margin - self.panels.shape[1] * 4
        )


class Float32Filter(DistanceFilter):
    """Any norm of the differences, for data on which 8-bit codes give too many false positives.

    The accumulator and the score are the reduced distance, in float32.
    """

    value_bytes = 4
    word_dtype: Any = np.float32

    def prepare_values(self, values: Vec, center: Vec) -> Vec:
        centered = (values - center).cast_to(self.quantization_steps.element_type)
        return _clip_values(centered, self._max_abs_value)

    @property
    def _max_abs_value(self) -> float:
        return float(np.finfo(self.word_dtype).max) * 1e-8

    def is_accurate(self, distance: Vec, relative_error: Vec, query_error: Vec) -> Vec:
        """Return whether a `distance` from an accumulator is accurate to `relative_error`.

        Clipping reduces differences. That is harmless if the query's L1 norm is under half the
        clipping bound: a clipped row's reduced distance is then outside the safe range.
        """
        is_unclipped = query_error < self._max_abs_value * float(query_error.float_info.eps)
        return (distance * relative_error > query_error) & is_unclipped

    def encode_block(self, norm: Norm, block: EncodingBlock) -> None:
        l1_norms = Variable(make_constant(0, block.values.element_type, FLOAT32_LANE_COUNT))
        for word, (values,) in block.iterate_words(1):
            block.write_word(word, values)
            l1_norms.current += abs(values).max(0)  # NaN adds 0
        # The factor 2 also covers the rounding of a near row, whose norm is about the query's.
        float_info = l1_norms.current.float_info
        errors = l1_norms.current * (2 * float(float_info.eps)) + float(float_info.tiny)
        block.store_per_vector(block.codes.errors, errors)

    def accumulate_word(self, norm: Norm, accumulator: Vec, row: Vec, query: Vec, word: Vec) -> Vec:
        difference = clip_difference(norm, norm.compute_difference(row, query), word)
        return norm.combine_terms(accumulator, norm.compute_term(difference))

    def compute_scores(self, accumulator: Vec, row_slot: Vec, params: ArrayRef, slot: Vec) -> Vec:
        return accumulator

    def set_params(
        self, norm: Norm, threshold: Vec, codes: EncodedVectors, slot: Vec, params: ArrayRef
    ) -> None:
        radius = threshold * self.scale_with_margin + codes.errors[slot]
        params[slot, SCORE_THRESHOLD] = compute_reduced_threshold(norm, radius, params)


class Float64Filter(Float32Filter):
    """The same filter in float64, for terms that would overflow or underflow in float32."""

    value_bytes = 8
    word_dtype = float_dtype = np.float64


def _clip_values(values: Vec, max_abs: float) -> Vec:
    """Clip to [-max_abs, max_abs]. NaN stays NaN."""
    return values.make_constant(-max_abs).max(values.make_constant(max_abs).min(values))
