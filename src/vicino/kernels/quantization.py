"""8-bit scalar quantization for `QuantizedEuclideanFilter`, with one step size per vector.

A vector is x = step * (n + r), where n is its integer code and r the rounding remainder. The step
is then adjusted so that the residual x - step * n is orthogonal to x, as the filter's bound needs.

The dot product instruction multiplies unsigned by signed bytes, so rows are stored with the zero
point MAX_CODE added. A query's accumulators start at -MAX_CODE * sum(n), which cancels it.

Without VNNI, the sums have 16 bits. The step is then large enough that the codes in any one sum
have an L2 norm of at most 181. By the Cauchy-Schwarz inequality the final sum is below 2^15 in
magnitude, so intermediate wraparound is harmless.
"""

import functools

from vicino.kernels.codegen import simd
from vicino.kernels.codegen.control_flow import emit_range
from vicino.kernels.codegen.memory import Variable
from vicino.kernels.codegen.vector import F32, I32, Vec, make_constant
from vicino.kernels.codes import EncodingBlock
from vicino.kernels.transpose import FLOAT32_LANE_COUNT

WORDS_PER_ACCUMULATION = 1 << 20 if simd.VNNI else 16
MAX_CODE = 127 if simd.VNNI else 90  # two products must fit in an int16: 2 * 180 * 90 < 2^15
SQUARED_NORM_MARGIN = 4e-6  # relative; covers float32 rounding in the filter's test


def quantize_block(block: EncodingBlock) -> None:
    """Write the codes of `block`, and all the other per-vector fields of `block.codes`."""
    step, zero = _compute_step(block), make_constant(0, I32, FLOAT32_LANE_COUNT)
    inverse_step, zero_point = step.make_constant(1) / step, 0 if block.is_query else MAX_CODE
    nn, rr, nr = Variable(zero), Variable(step.make_constant(0)), Variable(step.make_constant(0))
    for start in emit_range(0, block.word_count, WORDS_PER_ACCUMULATION):
        low_sum, high_sum = Variable(zero), Variable(zero)  # of each word's bytes 0-1 and 2-3
        for word, values in block.iterate_words(4, start, start + WORDS_PER_ACCUMULATION):
            scaled = [value * inverse_step for value in values]
            rounded = [value.apply_intrinsic("rint") for value in scaled]
            remainders = [value - n for value, n in zip(scaled, rounded, strict=True)]
            a, b, c, d = codes = [n.cast_to(I32) for n in rounded]
            block.write_bytes(word, [n + zero_point for n in codes])
            nn.current += _compute_dot_product(rounded, rounded).cast_to(I32)
            rr.current += _compute_dot_product(remainders, remainders)
            nr.current += _compute_dot_product(rounded, remainders)
            low_sum.current, high_sum.current = low_sum.current + a + b, high_sum.current + c + d
        if block.is_query:
            low, high = low_sum.current * -MAX_CODE, high_sum.current * -MAX_CODE
            corrections = low + high if simd.VNNI else low & 0xFFFF | high << 16
            accumulation = start / WORDS_PER_ACCUMULATION
            block.store_per_vector(block.codes.zero_point_corrections, corrections, accumulation)
    _write_bounds(block, step, nn.current.cast_to(F32), nr.current, rr.current)


def _compute_step(block: EncodingBlock) -> Vec:
    """Return each vector's smallest step for which neither a code nor a 16-bit sum overflows."""
    zero = make_constant(0, F32, FLOAT32_LANE_COUNT)
    max_abs, max_squared_norm = Variable(zero + 1e-15), Variable(zero)
    for start in emit_range(0, block.word_count, WORDS_PER_ACCUMULATION):
        low, high = Variable(zero), Variable(zero)  # squared norms of the two 16-bit sums' columns
        for _, (a, b, c, d) in block.iterate_words(4, start, start + WORDS_PER_ACCUMULATION):
            max_abs.current = abs(a).max(abs(b)).max(abs(c).max(abs(d))).max(max_abs.current)
            low.current += a * a + b * b
            high.current += c * c + d * d
        max_squared_norm.current = low.current.max(high.current).max(max_squared_norm.current)
    step = max_abs.current * (1 / MAX_CODE)
    if simd.VNNI:
        return step
    # Rounding a sum's 32 columns adds at most sqrt(32) / 2 to their norm: 178 + 2.83 < 181.
    return step.max(max_squared_norm.current.apply_intrinsic("sqrt") * (1 / 178))


def _write_bounds(block: EncodingBlock, step: Vec, nn: Vec, nr: Vec, rr: Vec) -> None:
    """Write the adjusted step and the bounds on norms, from the dot products n.n, n.r and r.r."""
    squared_norm, n_dot_x = nn + nr * 2 + rr, nn + nr  # in units of `step`, so x = n + r
    # The residual x - (1 + adjustment) * n is orthogonal to x if (1 + adjustment) * n.x = |x|^2.
    # If n is not 0, then n.x >= 1/2.
    adjustment = (nr + rr) / n_dot_x.max(0.25)
    norm = squared_norm.apply_intrinsic("sqrt") * 1.01
    remainder_norm = rr.apply_intrinsic("sqrt")
    sum_error = (block.word_count + 8).cast_to(F32) * 2.0**-20  # bounds the sums' relative rounding
    squared_residual = (rr - adjustment * (nr * 2 - adjustment * nn)).max(0) + rr * sum_error
    # If n is 0, no step makes the residual orthogonal, and the filter's bound is short by up to
    # 3 |x|^2. Storing -2 |x|^2 for |x|^2 compensates.
    lower_bound = (nn > 0).select_lanes(squared_norm, squared_norm * -2)
    lower_bound -= norm * remainder_norm * sum_error
    codes = block.codes
    block.store_per_vector(codes.quantization_steps, step * (adjustment + 1))
    lower_bound -= abs(lower_bound) * SQUARED_NORM_MARGIN
    block.store_per_vector(codes.squared_norms, lower_bound * step * step)
    block.store_per_vector(codes.norms, norm * step)
    residual_norm = squared_residual.apply_intrinsic("sqrt") + norm * 1e-6
    block.store_per_vector(codes.residual_norms, residual_norm * step)
    # The rounding error of `prepare_values`, in this vector and in a row near it.
    block.store_per_vector(codes.errors, norm * step * 1e-6 + 1e-15)


def _compute_dot_product(a: list[Vec], b: list[Vec]) -> Vec:
    return functools.reduce(Vec.__add__, map(Vec.__mul__, a, b, strict=True))
