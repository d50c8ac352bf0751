"""Row normalization and chord distances for the cosine metric.

A chord distance is the Euclidean distance between two rows scaled to unit L2 norm. Those computed
here are bit-identical to the ones of the NumPy implementation in `vicino.search`.
"""

from typing import Any

import numpy as np
from numba import types

from vicino.kernels.codegen.control_flow import visit_vectors
from vicino.kernels.codegen.memory import ArrayRef, Variable
from vicino.kernels.codegen.staging import staged
from vicino.kernels.codegen.vector import F64, I64, Vec, make_constant
from vicino.kernels.distance import (
    compute_exact_distances,
    estimate_distance,
    prefetch_row,
    recompute_if_invalid,
)
from vicino.kernels.jit import inline, kernel
from vicino.kernels.norms import Norm

# Rows 0 to 3 of the scratch array hold candidates. The normalized query and a zero row follow.
QUERY_SLOT, ORIGIN_SLOT, SCRATCH_ROW_COUNT = 4, 5, 6


@staged(types.float64)
def _estimate_row_norm(norm: Norm, points: ArrayRef, row: Vec, origin: ArrayRef) -> Vec:
    next_row = (row + 1).min(points.shape[0] - 1)
    return estimate_distance(norm, points, row, origin, row.make_constant(0), next_row)


@kernel
def normalize_rows_approximately(
    norm: Norm, points: Any, origin: Any, normalized: Any, row_norms: Any
) -> None:
    """Multiply each row by the float32 reciprocal of its estimated norm.

    points: (row_count, column_count).
    origin: (1, column_count) float32 zeros.
    normalized: (row_count, >= column_count) float32, output. Extra columns are not written.
    row_norms: (row_count,) float64, output.
    """
    for row in range(len(points)):
        row_norms[row] = _estimate_row_norm(norm, points, row, origin)
        factor = np.float32(1) / np.float32(row_norms[row])
        for column in range(points.shape[1]):
            normalized[row, column] = points[row, column] * factor


@staged(types.float64)
def _compute_max_abs(points: ArrayRef, row: Vec) -> Vec:
    maxima = Variable(make_constant(0, F64, 16))

    def update_maxima(column: Vec, mask: Vec | None) -> None:
        values = points.load_vector((row, column), 16, mask).cast_to(F64)
        maxima.current = abs(values).max(maxima.current)

    visit_vectors(points.shape[1], 16, update_maxima)
    return maxima.current.reduce_lanes(Vec.max)


@inline
def _load_scaled_row(points: Any, row: int, scratch: Any, slot: int) -> None:
    """Copy a row divided by its largest absolute value. The extra column is 1 for a zero row."""
    max_abs, column_count = _compute_max_abs(points, row), points.shape[1]
    scratch[slot, column_count] = max_abs == 0
    for column in range(column_count):
        scratch[slot, column] = points[np.uint64(row), column] / (max_abs + (max_abs == 0))


@staged()
def _compute_slot_distances(norm: Norm, scratch: ArrayRef, other: Vec, output: ArrayRef) -> None:
    """Store the distances, or -1, from slots 0 to 3 to slot `other` in `output[:4]`."""
    slots = [make_constant(slot, I64) for slot in range(4)]
    output[0] = compute_exact_distances(norm, scratch, slots, scratch, other)


@inline
def _normalize_slot(scratch: Any, slot: int, row_norm: float, target_slot: int) -> None:
    factor = 1 / row_norm
    for column in range(scratch.shape[1]):
        scratch[target_slot, column] = scratch[slot, column] * factor


@kernel
def compute_chord_distances(
    norm: Norm, points: Any, queries: Any, offsets: Any, rows: Any, scratch: Any, distances: Any
) -> None:
    """Compute the exact chord distance from each query to each of its candidate rows.

    points: (row_count, column_count), not normalized.
    queries: (query_count, column_count), not normalized.
    offsets: (query_count + 1,) intp. The CSR offsets into `rows`.
    rows: (entry_count,) intp.
    scratch: (SCRATCH_ROW_COUNT, column_count + 1) float64 zeros.
    distances: (entry_count + 4,) float64, output. The last four elements are scratch space.
    """
    for query in range(len(queries)):
        start, stop = offsets[query], offsets[query + 1]
        if start == stop:
            continue
        # Rows are normalized four at a time. The query is entry `start` - 1, in the first batch.
        for entry in range(start - 1, stop, 4):
            for slot in range(min(4, stop - entry)):
                if entry + slot < start:
                    _load_scaled_row(queries, query, scratch, slot)
                else:
                    prefetch_row(points, rows[min(entry + slot + 2, len(rows) - 1)])
                    _load_scaled_row(points, rows[entry + slot], scratch, slot)
            slot_distances = distances[len(rows) :]
            _compute_slot_distances(norm, scratch, ORIGIN_SLOT, slot_distances)
            for slot in range(min(4, stop - entry)):
                _normalize_slot(
                    scratch,
                    slot,
                    slot_distances[slot],
                    QUERY_SLOT if entry + slot < start else slot,
                )
            _compute_slot_distances(norm, scratch, QUERY_SLOT, slot_distances)
            for slot in range(entry < start, min(4, stop - entry)):
                distances[entry + slot] = recompute_if_invalid(
                    norm, slot_distances[slot], scratch, slot, scratch, QUERY_SLOT
                )
