"""Searching sparse rows through an inverted index: a postings list of rows for each column.

With term(v) = |v|^p, the reduced distance between a query q and a row x is

    sum(term(q)) + sum(term(x)) - sum(overlap(q[j], x[j]) for each column j that both have),

where overlap(a, b) = term(a) + term(b) - term(a - b). A row's accumulator starts at its reduced
norm, sum(term(x)), and the overlaps are subtracted from it.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from vicino.kernels.candidates import CandidateBuffers, add_error_margin, push_candidate
from vicino.kernels.codegen.control_flow import emit_range
from vicino.kernels.codegen.memory import ArrayRef
from vicino.kernels.codegen.simd import count_trailing_zeros
from vicino.kernels.codegen.staging import staged
from vicino.kernels.codegen.vector import Vec
from vicino.kernels.distance import compute_reduced_threshold
from vicino.kernels.jit import kernel
from vicino.kernels.norms import Euclidean, Norm

ROW_CHUNK_SIZE = 32  # rows per vector operation
MAX_REDUCED_DISTANCE = 1e290  # larger values, inf and NaN are clamped to this, so their rows tie


class InvertedIndex(NamedTuple):
    """The training rows in CSC form. Frequent columns are also stored densely."""

    rows: Any  # (nnz,) int32: the concatenated postings lists, each in ascending order
    values: Any  # (nnz,) float64
    dense_columns: Any  # (dense_column_count, row_count padded to ROW_CHUNK_SIZE) float64
    reduced_norms: Any  # (row_count,) float64


class SparseQueries(NamedTuple):
    """The queries in CSR form. An entry is one stored value."""

    offsets: Any  # (query_count + 1,) intp
    reduced_norms: Any  # (query_count,) float64
    errors: Any  # (query_count,) float64: the absolute error of each query's distances
    values: Any  # (entry_count,) float64
    dense_indices: Any  # (entry_count,) intp: the column's index in `dense_columns`, or -1
    cursors: Any  # (entry_count,) intp, updated: the next unread posting of the column
    postings_stops: Any  # (entry_count,) intp: the end of the column's postings list


@staged(types.float64)
def _compute_overlap(norm: Norm, a: Vec, b: Vec) -> Vec:
    if isinstance(norm, Euclidean):
        return a * 2 * b
    return norm.compute_term(a) + norm.compute_term(b) - norm.compute_term(a - b)


@staged(types.int64)
def _filter_chunk(
    norm: Norm, accumulators: ArrayRef, start: Vec, query_reduced_norm: Vec, threshold: Vec
) -> Vec:
    """Return a bitmask of the rows from `start` on that are within `threshold` or overflowed."""
    reduced = accumulators.load_vector(start, ROW_CHUNK_SIZE) + query_reduced_norm
    is_within = reduced <= compute_reduced_threshold(norm, threshold, accumulators)
    has_overflowed = (abs(reduced) < MAX_REDUCED_DISTANCE) ^ 1  # true for NaN
    return (is_within | has_overflowed).to_bitmask()


@staged(types.float64)
def _to_clamped_distance(norm: Norm, reduced: Vec) -> Vec:
    is_in_range = abs(reduced) < MAX_REDUCED_DISTANCE
    return norm.to_distance(is_in_range.select_lanes(reduced.max(0), MAX_REDUCED_DISTANCE))


@staged()
def _subtract_dense_overlaps(
    norm: Norm,
    query_value: Vec,
    dense_columns: ArrayRef,
    dense_index: Vec,
    start: Vec,
    stop: Vec,
    accumulators: ArrayRef,
) -> None:
    for row in emit_range(start, stop, ROW_CHUNK_SIZE):
        row_values = dense_columns.load_vector((dense_index, row), ROW_CHUNK_SIZE)
        overlaps = _compute_overlap(norm, query_value, row_values)
        accumulators[row - start] = accumulators.load_vector(row - start, ROW_CHUNK_SIZE) - overlaps


@staged()
def _prefetch_postings(index: InvertedIndex, cursors: ArrayRef, entry: Vec) -> None:
    """Prefetch the postings that the sixth entry after `entry` reads next."""
    cursor = cursors[(entry + 6).min(cursors.shape[0] - 1)]
    index.rows.prefetch_element(cursor)
    index.values.prefetch_element(cursor)
    index.values.prefetch_element(cursor + 8)


@kernel
def search_inverted_index(
    norm: Norm,
    index: InvertedIndex,
    queries: SparseQueries,
    buffers: CandidateBuffers,
    accumulators: Any,
) -> None:
    """Push the rows within each query's threshold to `buffers`.

    `accumulators` is a 1-D float64 scratch array whose length is a multiple of ROW_CHUNK_SIZE. Rows
    are processed in blocks of that length, each of which stays in the cache for all queries.
    """
    rows, values, dense_columns, reduced_norms = index
    for query in range(len(queries.reduced_norms)):
        add_error_margin(buffers, query, queries.errors[query])
    for start in range(0, len(reduced_norms), len(accumulators)):
        stop = min(start + len(accumulators), len(reduced_norms))
        for query in range(len(queries.reduced_norms)):
            for offset in range(stop - start):
                accumulators[offset] = reduced_norms[np.uint64(start + offset)]
            for entry in range(queries.offsets[query], queries.offsets[query + 1]):
                _prefetch_postings(index, queries.cursors, entry)
                dense_index, value = queries.dense_indices[entry], queries.values[entry]
                if dense_index >= 0:
                    _subtract_dense_overlaps(
                        norm, value, dense_columns, dense_index, start, stop, accumulators
                    )
                    continue
                cursor = np.uint64(queries.cursors[entry])
                postings_stop = np.uint64(queries.postings_stops[entry])
                while cursor < postings_stop and rows[cursor] < stop:
                    row_offset = np.uint32(rows[cursor] - start)
                    accumulators[row_offset] -= _compute_overlap(norm, value, values[cursor])
                    cursor += np.uint64(1)
                queries.cursors[entry] = cursor
            query_norm = queries.reduced_norms[query]
            for chunk_start in range(0, stop - start, ROW_CHUNK_SIZE):
                threshold = buffers.state[query].threshold
                hit_mask = _filter_chunk(norm, accumulators, chunk_start, query_norm, threshold)
                while hit_mask:
                    offset = chunk_start + count_trailing_zeros(hit_mask)
                    hit_mask &= hit_mask - 1
                    if start + offset < stop:
                        distance = _to_clamped_distance(norm, accumulators[offset] + query_norm)
                        push_candidate(buffers, query, start + offset, distance)
