"""Depth-first search of a bounding-box tree, nearest child first.

The bounds of all a node's children, or the distances to all a leaf's rows, are one SIMD vector.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from vicino.kernels.candidates import (
    TOP_DISTANCE_COUNT,
    CandidateBuffers,
    add_error_margin,
    append_candidate,
    compute_kth_upper_bound,
    get_lane_of_rank,
    insert_top_distance,
    lower_threshold,
    push_candidate,
)
from vicino.kernels.codegen.control_flow import emit_if, emit_range
from vicino.kernels.codegen.memory import ArrayRef, Variable
from vicino.kernels.codegen.simd import count_set_bits, iterate_set_bits
from vicino.kernels.codegen.staging import staged
from vicino.kernels.codegen.vector import F32, F64, I64, Vec, make_constant, make_lane_indices
from vicino.kernels.distance import (
    compute_reduced_distances,
    compute_reduced_threshold,
    recompute_if_invalid,
    to_distance_if_safe,
)
from vicino.kernels.jit import kernel
from vicino.kernels.norms import Norm
from vicino.kernels.tree_build import BRANCHING_FACTOR, LEAF_SIZE, BoundingBoxTree


class TraversalState(NamedTuple):
    """Scratch arrays for one query's traversal. Without a dtype, an array has the leaves' dtype.

    A hit is a row within the threshold. A leaf with hits stays pending, in a slot, while its
    distances lower the threshold. Its rows are pushed later, when most non-neighbors are pruned.

    A child's key is a lower bound on its reduced distance, with the child's index in the low bits.
    Floats >= 0 order as their bit patterns do, so keys are compared as integers.
    """

    child_keys: Any  # (depth, BRANCHING_FACTOR + 1): the keys, then a bound below unvisited ones
    first_children: Any  # (depth,) intp: of each node on the current path
    pending_leaves: Any  # (slot_count,) intp
    pending_reduced: Any  # (1, slot_count * LEAF_SIZE): reduced distances; NaN except for hits
    top_reduced: Any  # (TOP_DISTANCE_COUNT,): the smallest reduced distances
    centered_query: Any  # (column_count,)
    distance_at_zero: Any  # (1,) float64: for a reduced distance of 0; 0, or -1 to recompute it


@staged()
def _init_traversal(
    norm: Norm,
    tree: BoundingBoxTree,
    points: ArrayRef,
    queries: ArrayRef,
    query: Vec,
    buffers: CandidateBuffers,
    traversal: TraversalState,
) -> None:
    """Center the query, and add the margins for its rounding and underflow errors."""
    float_type, l1_norm = traversal.centered_query.element_type, Variable(make_constant(0, F64))
    is_rounded = float_type == F32 and F64 in (points.element_type, queries.element_type)
    traversal.top_reduced[0] = make_constant(float("inf"), float_type, TOP_DISTANCE_COUNT)
    for column in emit_range(0, queries.shape[1]):
        value = queries[query, column].cast_to(F64) - tree.center[column]
        traversal.centered_query[column] = value.min(1e38).max(-1e38) if is_rounded else value
        l1_norm.current += abs(value)
    if is_rounded:  # rounding moves the query, and any row near it, by less than eps * l1_norm
        is_unclipped, rounding_error = l1_norm.current < 1e38, l1_norm.current * 2.0**-23 + 1e-37
        add_error_margin(buffers, query, is_unclipped.select_lanes(rounding_error, float("inf")))
    # A reduced distance of 0 may come from terms or differences that underflowed. Where that error
    # is negligible, a margin for it is cheaper than recomputing the distance.
    term_count = queries.shape[1].cast_to(F64) * 4
    tiny = float(make_constant(0, float_type).float_info.tiny)
    underflow_error = norm.to_distance(term_count * tiny).max(norm.to_distance(term_count) * tiny)
    is_negligible = underflow_error < l1_norm.current * 2.0**-30
    add_error_margin(buffers, query, is_negligible.select_lanes(underflow_error, 0))
    traversal.distance_at_zero[0] = is_negligible.select_lanes(make_constant(0, F64), -1)


def _to_distance(norm: Norm, traversal: TraversalState, reduced: Vec) -> Vec:
    """Return the distance for `reduced`, or -1 if it must be recomputed."""
    is_zero, distance_at_zero = reduced.is_equal(0), traversal.distance_at_zero[0]
    return is_zero.select_lanes(distance_at_zero, to_distance_if_safe(norm, reduced))


@staged()
def _visit_inner_node(
    norm: Norm, tree: BoundingBoxTree, node: Vec, query: ArrayRef, child_keys: ArrayRef, depth: Vec
) -> None:
    """Store the keys of the children of `node` in `child_keys[depth]`. Unused lanes get NaN."""

    def get_differences(column: Vec) -> Vec:
        value = query[column]
        below = tree.lower_bounds.load_vector((node, column, 0), BRANCHING_FACTOR) - value
        above = value - tree.upper_bounds.load_vector((node, column, 0), BRANCHING_FACTOR)
        return below.max(above).max(0)

    float_type = child_keys.element_type
    zero = make_constant(0, float_type, BRANCHING_FACTOR)
    bits = compute_reduced_distances(norm, get_differences, query.shape[0], zero).view_as_integers()
    children = make_lane_indices(BRANCHING_FACTOR, bits.element_type)
    is_child = children < tree.first_children[node + 1] - tree.first_children[node]
    max_key = (1 << bits.bit_width - 1) - 1
    keys = is_child.select_lanes(bits & -BRANCHING_FACTOR | children, max_key)
    child_keys[depth, 0] = keys.view_as(float_type)
    child_keys[depth, BRANCHING_FACTOR] = make_constant(0, float_type)


@staged(types.int64)
def _pop_nearest_child(child_keys: ArrayRef, depth: Vec) -> Vec:
    """Return the smallest unvisited key at `depth`, or the bits of a NaN, and mark it visited."""
    keys = child_keys.load_vector((depth, 0), BRANCHING_FACTOR).view_as_integers()
    min_unvisited = child_keys[depth, BRANCHING_FACTOR].view_as_integers()
    # Visited keys wrap around to large unsigned values.
    offset = (keys - min_unvisited).reduce_lanes(lambda a, b: a.apply_intrinsic("umin", b))
    nearest_key = min_unvisited + offset
    child_keys[depth, BRANCHING_FACTOR] = (nearest_key + 1).view_as(child_keys.element_type)
    return (offset >= 0).select_lanes(nearest_key, -1).cast_to(I64)


@staged(types.boolean)
def _is_within(child_keys: ArrayRef, key: Vec, reduced_threshold: Vec) -> Vec:
    integer_type = make_constant(0, child_keys.element_type).view_as_integers().element_type
    bits = (key & -BRANCHING_FACTOR).cast_to(integer_type)
    return bits.view_as(child_keys.element_type).cast_to(F64) <= reduced_threshold


@staged(types.int64)
def _visit_leaf(
    norm: Norm,
    tree: BoundingBoxTree,
    leaf: Vec,
    query: ArrayRef,
    reduced_threshold: Vec,
    pending_reduced: ArrayRef,
    slot: Vec,
) -> Vec:
    """Store the reduced distances of the leaf's hits in `slot`, and return a bitmask of them."""

    def get_differences(column: Vec) -> Vec:
        return tree.leaves.load_vector((leaf, column, 0), LEAF_SIZE) - query[column]

    zero = make_constant(0, pending_reduced.element_type, LEAF_SIZE)
    reduced = compute_reduced_distances(norm, get_differences, query.shape[0], zero)
    row_count = tree.leaf_offsets[leaf + 1] - tree.leaf_offsets[leaf]
    lanes = make_lane_indices(LEAF_SIZE, reduced.view_as_integers().element_type)
    is_hit = (reduced <= reduced_threshold) & (lanes < row_count)
    pending_reduced[0, slot * LEAF_SIZE] = is_hit.select_lanes(reduced, float("nan"))
    return is_hit.to_bitmask()


@staged(types.float64)
def _update_top_reduced(
    norm: Norm, traversal: TraversalState, slot: Vec, hit_mask: Vec, k: Vec
) -> Vec:
    """Insert the hits of `slot`. Return the k-th distance, or -1 if it is unknown or invalid."""
    top_reduced = Variable(traversal.top_reduced.load_vector(0, TOP_DISTANCE_COUNT))
    for lane in iterate_set_bits(hit_mask):
        reduced = traversal.pending_reduced[0, slot * LEAF_SIZE + lane]
        top_reduced.current = insert_top_distance(top_reduced.current, reduced)
    traversal.top_reduced[0] = top_reduced.current
    return _to_distance(norm, traversal, traversal.top_reduced[get_lane_of_rank(k - 1)])


@staged(types.float64)
def _bound_pending_kth(norm: Norm, traversal: TraversalState, pending_count: Vec, k: Vec) -> Vec:
    """Return an upper bound on the k-th distance of the pending hits, or -1 if it is invalid."""
    reduced = compute_kth_upper_bound(
        traversal.pending_reduced, k.make_constant(0), pending_count * LEAF_SIZE, k, k >> 3
    )
    return _to_distance(norm, traversal, reduced)


@staged(types.int64)
def _flush_pending_leaves(
    norm: Norm,
    tree: BoundingBoxTree,
    points: ArrayRef,
    queries: ArrayRef,
    query: Vec,
    buffers: CandidateBuffers,
    traversal: TraversalState,
    pending_count: Vec,
    reduced_threshold: Vec,
    should_lower_threshold: Vec,
) -> Vec:
    """Add the pending rows within `reduced_threshold` to `buffers`, and return their count."""
    pending_reduced, hit_count = traversal.pending_reduced, Variable(make_constant(0, I64))
    for slot in emit_range(0, pending_count):
        reduced = pending_reduced.load_vector((0, slot * LEAF_SIZE), LEAF_SIZE)
        hit_mask = (reduced <= reduced_threshold).to_bitmask()
        start = tree.leaf_offsets[traversal.pending_leaves[slot]].cast_to(I64)
        hit_count.current += count_set_bits(hit_mask)
        for lane in iterate_set_bits(hit_mask):
            row = tree.row_order[start + lane].cast_to(I64)
            distance = _to_distance(norm, traversal, pending_reduced[0, slot * LEAF_SIZE + lane])
            distance = recompute_if_invalid(norm, distance, points, row, queries, query)
            with emit_if(should_lower_threshold, likely=False):
                push_candidate(buffers, query, row, distance)
            with emit_if(~should_lower_threshold):
                append_candidate(buffers, query, row, distance)
    return hit_count.current


@kernel
def search_tree(
    norm: Norm,
    tree: BoundingBoxTree,
    points: Any,
    queries: Any,
    buffers: CandidateBuffers,
    traversal: TraversalState,
) -> tuple[int, int]:
    """Push the rows within each query's threshold to `buffers`.

    `points` is (row_count, column_count), and `queries` is (query_count, column_count). Return two
    operation counts: the nodes visited, leaves included, and the candidates pushed.
    """
    child_keys, first_children, pending_leaves, pending_reduced, _, centered_query, _ = traversal
    inner_count, k, visit_count, push_count = len(tree.lower_bounds), buffers.k, 0, 0
    for query in range(len(queries)):
        state = buffers.state[query]
        _init_traversal(norm, tree, points, queries, query, buffers, traversal)
        max_reduced = compute_reduced_threshold(norm, state.threshold, pending_reduced)
        depth, node, pending_count, hits_until_update = -1, 0, 0, k
        while node >= 0:
            visit_count += 1
            # A `kth_distance` of -1 flushes the hits through `push_candidate`, which then excludes
            # groups and lowers the threshold.
            hit_mask, kth_distance = 0, np.inf
            if node < inner_count:
                depth += 1
                first_children[depth] = tree.first_children[node]
                _visit_inner_node(norm, tree, node, centered_query, child_keys, depth)
            else:
                leaf = node - inner_count
                hit_mask = _visit_leaf(
                    norm, tree, leaf, centered_query, max_reduced, pending_reduced, pending_count
                )
            # Pop early, so that the reduction's latency overlaps with the threshold update.
            key = _pop_nearest_child(child_keys, depth)
            if hit_mask:
                leaf, next_count = node - inner_count, pending_count + 1
                hits_until_update -= count_set_bits(hit_mask)
                pending_leaves[pending_count], pending_count = leaf, next_count
                if len(buffers.row_groups):  # the hits may be in the excluded group
                    kth_distance = -1.0
                elif k <= TOP_DISTANCE_COUNT:
                    slot = pending_count - 1
                    kth_distance = _update_top_reduced(norm, traversal, slot, hit_mask, k)
                elif hits_until_update <= 0:
                    kth_distance = _bound_pending_kth(norm, traversal, pending_count, k)
                    hits_until_update = k // 2
                if kth_distance >= 0:
                    lower_threshold(buffers, query, kth_distance)
                    max_reduced = compute_reduced_threshold(norm, state.threshold, pending_reduced)
            while not _is_within(child_keys, key, max_reduced) and depth > 0:
                depth -= 1
                key = _pop_nearest_child(child_keys, depth)
            has_next_node = _is_within(child_keys, key, max_reduced)
            node = first_children[depth] + (key & BRANCHING_FACTOR - 1) if has_next_node else -1
            if node < 0 or kth_distance < 0 or pending_count == len(pending_leaves):
                push_count += _flush_pending_leaves(
                    norm,
                    tree,
                    points,
                    queries,
                    query,
                    buffers,
                    traversal,
                    pending_count,
                    max_reduced,
                    kth_distance < 0,
                )
                max_reduced = compute_reduced_threshold(norm, state.threshold, pending_reduced)
                pending_count, hits_until_update = 0, k
    return visit_count, push_count
