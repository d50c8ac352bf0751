"""Estimated costs, in nanoseconds on one core. They affect speed only, never a result.

The coefficients inside each formula were fitted together to measurements with AVX2.
"""

import math

from vicino.kernels import norms
from vicino.kernels.codegen import simd
from vicino.search.metrics.space import MetricSpace

SIMD_COST_FACTOR = 32 / simd.VECTOR_BYTES  # relative to AVX2

QUERY_OVERHEAD_NS = 150.0
TREE_CANDIDATE_NS = 9
FLOAT_CANDIDATE_NS = 16  # a candidate whose distance the filter has already computed
SEED_SCORE_NS = 0.3  # buffering one row's score in the seed phase
LATE_CANDIDATE_NS = 20  # extra for a candidate after the seed phase
CELL_BOUND_NS = 2.5  # testing whether a query probes one cell
POSTING_BUILD_NS = 30  # indexing one nonzero
DISTANCE_STATISTICS_NS = 4e5


def _get_norm_factor(norm: norms.Norm) -> float:
    return 8 if isinstance(norm, norms.Minkowski) else 1


def estimate_setup_cost(column_count: int) -> float:
    """The fixed cost of building and measuring any compiled engine."""
    return 6e5 + 1000 * column_count


def estimate_filter_cost(norm: norms.Norm, code_bytes: int, is_quantized: bool) -> float:
    """One row against one query in a scan."""
    if is_quantized:  # Manhattan accumulators have 64 bits, so half as many fit a vector
        test_ns, factor = 0.3 if norm.p == 1 else 0.16, 1.0
    else:
        test_ns, factor = 0.11, 1.5 if norm.p in (1, math.inf) else 0.85 * _get_norm_factor(norm)
    return (test_ns + code_bytes * 0.0075 * factor) * SIMD_COST_FACTOR


def estimate_candidate_cost(space: MetricSpace, is_lossless: bool = False) -> float:
    """One row that has passed a filter. A lossless filter may have computed its distance."""
    if is_lossless and space.is_accumulator_distance:
        return FLOAT_CANDIDATE_NS
    row_bytes = space.points.shape[1] * max(space.points.itemsize, 4)
    return 27 + row_bytes * 0.028 * _get_norm_factor(space.norm)


def estimate_late_candidate_cost(space: MetricSpace) -> float:
    return estimate_candidate_cost(space) + LATE_CANDIDATE_NS


def estimate_encoding_cost(
    column_count: int, itemsize: int = 4, is_quantized: bool = True
) -> float:
    memory_ns = 3 + column_count * (0.1 + 0.06 * max(itemsize, 4) + 0.5 * (not is_quantized))
    return memory_ns + (6 + 0.2 * column_count) * SIMD_COST_FACTOR


def estimate_assignment_cost(cell_count: int, column_count: int) -> float:
    """Finding one point's cell."""
    return 6 + column_count * 0.5 + cell_count * (0.1 + column_count * 0.032) * SIMD_COST_FACTOR


def estimate_projection_cost(column_count: int, axis_count: int) -> float:
    return column_count * (0.5 + 0.028 * axis_count * SIMD_COST_FACTOR)


def get_seed_row_count(k: int, candidate_ns: float, column_count: int = 0) -> int:
    """Return the length of the seed phase. Its n-th row saves about k / n candidates."""
    row_ns = SEED_SCORE_NS + column_count / 2000
    return min(int((k + 2) * (candidate_ns + LATE_CANDIDATE_NS) / row_ns), 1 << 17)


def estimate_scan_costs(
    space: MetricSpace, is_quantized: bool, dimension: int, row_count: float, k: int
) -> tuple[float, float]:
    """One query's filtering of `row_count` rows, and its selection of k of them."""
    code_bytes = dimension if is_quantized else 4 * dimension
    filter_ns = row_count * estimate_filter_cost(space.norm, code_bytes, is_quantized)
    candidate_ns = estimate_candidate_cost(space, not is_quantized)
    seed_count = min(row_count, get_seed_row_count(k, candidate_ns))
    late_count = k * math.log(max(row_count, 1) / max(seed_count, 1))
    required_ns = (k + 1) * candidate_ns + late_count * (candidate_ns + LATE_CANDIDATE_NS)
    overselection = 1.15 + is_quantized * dimension**0.5 / 14  # candidates for each one required
    return filter_ns, QUERY_OVERHEAD_NS + seed_count * SEED_SCORE_NS + overselection * required_ns


def estimate_single_pass_cost(space: MetricSpace, is_quantized: bool) -> float:
    """Encoding all rows in the cache. Float codes have no quantization step to compute."""
    row_count, column_count = space.points.shape
    row_ns = 0.75 * estimate_encoding_cost(column_count, space.points.itemsize)
    return 0.6 * estimate_setup_cost(column_count) + row_count * (row_ns - 4 * (not is_quantized))


def estimate_node_cost(space: MetricSpace, itemsize: int = 4) -> float:
    """Visiting one tree node, which comes from slower caches as the tree grows."""
    doubling_count = max(math.log2(space.points.size * itemsize / 2e5), 0)
    column_ns = 2 * _get_norm_factor(space.norm) ** 0.7 - 1 + 0.6 * doubling_count
    return 28 + space.points.shape[1] * itemsize / 4 * column_ns


def estimate_tree_build_cost(space: MetricSpace) -> float:
    row_count, column_count = space.points.shape
    cache_factor = 1 + 0.8 * min(max(space.points.nbytes / 2e7 - 0.5, 0), 1)
    row_ns = (2.4 * math.log2(row_count) + 5.2 * column_count) * cache_factor
    return 1.3 * estimate_setup_cost(column_count) + row_count * row_ns


def estimate_tree_query_cost(space: MetricSpace, nearby_row_count: float, k: int) -> float:
    """`nearby_row_count` rows lie within twice the k-th distance."""
    (row_count, column_count), factor = space.points.shape, 0.1 if space.norm.p == 1 else 0.075
    leaf_count = factor * (max(nearby_row_count, 1) * column_count) ** 0.82 / k**0.11
    visit_count = math.log2(row_count) / 3 + k / 23 + 1 / (1 / leaf_count + 20 / row_count)
    return QUERY_OVERHEAD_NS + visit_count * estimate_node_cost(space) + k * TREE_CANDIDATE_NS


def estimate_ivf_training_cost(cell_count: int, column_count: int) -> float:
    return 2e6 + 1.5e4 * cell_count + column_count * (1e4 + 250 * cell_count * SIMD_COST_FACTOR)


def estimate_pca_training_cost(column_count: int) -> float:
    return 6e6 + 2e4 * column_count
