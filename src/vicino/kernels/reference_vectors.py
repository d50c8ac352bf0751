"""Comparing points with a few reference vectors: IVF cell assignment, and projection onto axes.

Each point has its own lane, so no horizontal reduction is needed.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from vicino.kernels.codegen.control_flow import emit_if, emit_range
from vicino.kernels.codegen.memory import ArrayRef, Variable
from vicino.kernels.codegen.simd import REFERENCE_GROUP_SIZE
from vicino.kernels.codegen.staging import staged
from vicino.kernels.codegen.vector import F32, I32, I64, Vec, concatenate_vectors, make_constant
from vicino.kernels.distance import clip_difference
from vicino.kernels.jit import kernel
from vicino.kernels.norms import Euclidean, Norm
from vicino.kernels.transpose import FLOAT32_LANE_COUNT, visit_columns

TILE_POINT_COUNT = 2 * FLOAT32_LANE_COUNT
# Centered points are clipped to this, so that squares fit in float32. No distance increases.
MAX_ABS_COORDINATE = 1e15


class ReferenceVectors(NamedTuple):
    """Centroids, relative to `origin`, or projection axes. Repeated vectors pad the last group."""

    origin: Any  # (column_count,) float32 or float64: subtracted from every point
    groups: Any  # (group_count, column_count, REFERENCE_GROUP_SIZE) float32


class PointTile(NamedTuple):
    """Scratch arrays for TILE_POINT_COUNT points, in float32."""

    centered: Any  # (max(column_count, 4), TILE_POINT_COUNT): the points minus the origin
    norms: Any  # (TILE_POINT_COUNT,): upper bounds on the L2 norms of the centered points
    accumulators: Any  # (group_count * REFERENCE_GROUP_SIZE, TILE_POINT_COUNT)


class CellGeometry(NamedTuple):
    """The inputs of the lower bounds in `CellAssignment`."""

    radii: Any  # (cell_count,) float32: upper bounds on the rows' distances from their centroid
    # (cell_count, cell_count) float32: at most 1 / (2 * centroid distance). Euclidean only.
    half_inverse_distances: Any
    relative_error: Any  # float: of a computed distance to a centroid


class CellAssignment(NamedTuple):
    """The outputs of `assign_cells`.

    Whole tiles are written, so the memory must extend to a multiple of TILE_POINT_COUNT points.
    """

    cells: Any  # (point_count,) int16: the nearest centroid
    reduced_distances: Any  # (point_count,) float32: to that centroid
    # (cell_count, padded_point_count) float32: lower bounds on the distance to any row of each
    # cell. With a first dimension of 0, none are computed.
    lower_bounds: Any


@staged()
def _load_tile(references: ReferenceVectors, points: ArrayRef, start: Vec, tile: PointTile) -> None:
    """Center, clip and transpose the points from `start` on. The last point pads the tile."""
    centered, last_row = tile.centered.specialize_width(TILE_POINT_COUNT), points.shape[0] - 1

    def center_values(values: Vec, origin: Vec) -> Vec:
        return (values - origin).cast_to(F32).min(MAX_ABS_COORDINATE).max(-MAX_ABS_COORDINATE)

    for lane in emit_range(0, start.make_constant(TILE_POINT_COUNT), FLOAT32_LANE_COUNT):
        squared_norms = Variable(make_constant(0, F32, FLOAT32_LANE_COUNT))

        def store_columns(
            first_column: Vec, columns: list[Vec], lane: Vec = lane, sums: Variable = squared_norms
        ) -> None:
            for offset, values in enumerate(columns):
                centered[first_column + offset, lane] = values
            sums.current += sum(values * values for values in columns)

        rows = [(start + lane + offset).min(last_row) for offset in range(FLOAT32_LANE_COUNT)]
        visit_columns(points, rows, references.origin, center_values, store_columns)
        tile.norms[lane] = squared_norms.current.apply_intrinsic("sqrt") * 1.01


def _accumulate_references(
    references: ReferenceVectors,
    points: ArrayRef,
    start: Vec,
    tile: PointTile,
    add_column: Callable[[Vec, Vec, Vec, Vec], Vec],
) -> Iterator[tuple[Vec, Vec]]:
    """Fill `tile.accumulators`, and yield each reference vector's index and accumulators.

    `add_column(accumulator, point_values, reference_value, column)` returns the new accumulator.
    The next tile's points are prefetched meanwhile.
    """
    groups = references.groups.specialize_width(REFERENCE_GROUP_SIZE)
    centered, column_count = tile.centered.specialize_width(TILE_POINT_COUNT), points.shape[1]
    zero = make_constant(0, F32, TILE_POINT_COUNT)
    prefetch_offset = Variable(start.make_constant(0))
    for group in emit_range(0, groups.shape[0]):
        accumulators = [Variable(zero) for _ in range(REFERENCE_GROUP_SIZE)]
        for column in emit_range(0, column_count):
            next_start = start + TILE_POINT_COUNT
            element = prefetch_offset.current.min(column_count * TILE_POINT_COUNT)
            points.prefetch_element((next_start, element))
            prefetch_offset.current += points.elements_per_cache_line
            values = centered.load_vector((column, 0), TILE_POINT_COUNT)
            for offset, accumulator in enumerate(accumulators):
                reference = groups[group, column, offset]
                accumulator.current = add_column(accumulator.current, values, reference, column)
        for offset, accumulator in enumerate(accumulators):
            index = group * REFERENCE_GROUP_SIZE + offset
            tile.accumulators.specialize_width(TILE_POINT_COUNT)[index, 0] = accumulator.current
            yield index, accumulator.current


@staged()
def _project_tile(axes: ReferenceVectors, points: ArrayRef, start: Vec, tile: PointTile) -> None:
    def add_product(accumulator: Vec, values: Vec, axis_value: Vec, column: Vec) -> Vec:
        return accumulator + values * axis_value

    for _ in _accumulate_references(axes, points, start, tile, add_product):
        pass


@kernel
def project_points(
    axes: ReferenceVectors, points: Any, tile: PointTile, projected: Any, norms: Any
) -> None:
    """Compute the dot product of each centered point with each axis, in float32.

    points: (point_count, column_count).
    projected: (point_count, axis_count) float32, output.
    norms: (point_count,) float64, output. Upper bounds on the centered points' L2 norms.
    """
    for start in range(0, len(points), TILE_POINT_COUNT):
        _load_tile(axes, points, start, tile)
        _project_tile(axes, points, start, tile)
        for lane in range(min(TILE_POINT_COUNT, len(points) - start)):
            norms[start + lane] = tile.norms[lane]
            for axis in range(projected.shape[1]):
                projected[start + lane, axis] = tile.accumulators[axis, lane]


@staged()
def _find_nearest_cells(
    norm: Norm,
    centroids: ReferenceVectors,
    points: ArrayRef,
    start: Vec,
    tile: PointTile,
    assignment: CellAssignment,
) -> None:
    def add_term(reduced: Vec, values: Vec, centroid_value: Vec, column: Vec) -> Vec:
        difference = clip_difference(norm, values - centroid_value, column)
        return norm.combine_terms(reduced, norm.compute_term(difference))

    minima = Variable(make_constant(float("inf"), F32, TILE_POINT_COUNT))
    cells = Variable(make_constant(0, I32, TILE_POINT_COUNT))
    for cell, reduced in _accumulate_references(centroids, points, start, tile, add_term):
        cells.current = (reduced < minima.current).select_lanes(cell.cast_to(I32), cells.current)
        minima.current = reduced.min(minima.current)
    assignment.cells[start], assignment.reduced_distances[start] = cells.current, minima.current


@staged()
def _compute_cell_bounds(
    norm: Norm, geometry: CellGeometry, tile: PointTile, start: Vec, assignment: CellAssignment
) -> None:
    """Store a lower bound on the distance from each point to any row of each cell.

    Let `far` be the point's distance to the cell's centroid, and `near` that to its nearest one.
    The rows are within the cell's radius, which gives `far - radius`. They are also on the cell's
    side of the bisector of the two centroids, which gives `(far - near) / 2` for any norm, and
    `(far^2 - near^2) / (2 * centroid_distance)` for the Euclidean norm. The larger bound is used.
    """
    error, bounds = geometry.relative_error.cast_to(F32), assignment.lower_bounds
    reduced = tile.accumulators.specialize_width(TILE_POINT_COUNT)
    lower_factor = error.make_constant(1) - error
    sqrt_column_count = tile.centered.shape[0].cast_to(F32).apply_intrinsic("sqrt")
    with emit_if(bounds.shape[0] > 0):
        for lane in emit_range(0, start.make_constant(TILE_POINT_COUNT), 8):
            nearest_cells = [assignment.cells[start + lane + n].cast_to(I64) for n in range(8)]
            nearest_reduced = assignment.reduced_distances.load_vector(start + lane, 8)
            near = norm.to_distance(nearest_reduced) * (error + 1) + 1e-15
            # Rounding to float32 moved the point by a small fraction of its L1 norm.
            rounding = tile.norms.load_vector(lane, 8) * sqrt_column_count * 2.0**-22 + 1e-15
            for cell in emit_range(0, bounds.shape[0]):
                far = norm.to_distance(reduced.load_vector((cell, lane), 8)) * lower_factor
                radius = geometry.radii[cell]
                if isinstance(norm, Euclidean) and norm.max_differences is None:
                    numerator = far * far - near * near - radius * radius * (error * 2)
                    factors = [geometry.half_inverse_distances[cell, c] for c in nearest_cells]
                    bisector_bound = numerator * concatenate_vectors(factors)
                else:
                    bisector_bound = (far - near) * 0.5 - radius * error
                bound = (far - radius).max(bisector_bound)
                bounds[cell, start + lane] = bound * lower_factor - rounding


@kernel
def assign_cells(
    norm: Norm,
    centroids: ReferenceVectors,
    geometry: CellGeometry,
    points: Any,
    tile: PointTile,
    assignment: CellAssignment,
) -> None:
    """Fill `assignment` for `points`, of shape (point_count, column_count)."""
    for start in range(0, len(points), TILE_POINT_COUNT):
        _load_tile(centroids, points, start, tile)
        _find_nearest_cells(norm, centroids, points, start, tile, assignment)
        _compute_cell_bounds(norm, geometry, tile, start, assignment)


@kernel
def update_cell_statistics(cells: Any, distances: Any, cell_sizes: Any, radii: Any) -> None:
    """Count each cell's points, and raise its radius to their largest distance.

    cells: (point_count,) int16.
    distances: (point_count,) float32. Each point's distance to its centroid.
    cell_sizes: (cell_count,) intp, updated.
    radii: (cell_count,) float32, updated.
    """
    for point in range(len(cells)):
        cell = np.uint16(cells[point])
        cell_sizes[cell] += 1
        if distances[point] > radii[cell]:
            radii[cell] = distances[point]
