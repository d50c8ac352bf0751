"""Loading rows transposed, one row per lane, so that short rows also fill whole vectors."""

from collections.abc import Callable

from vicino.kernels.codegen.control_flow import visit_vectors
from vicino.kernels.codegen.memory import ArrayRef
from vicino.kernels.codegen.simd import VECTOR_BYTES
from vicino.kernels.codegen.vector import F64, Vec, concatenate_vectors

FLOAT32_LANE_COUNT = VECTOR_BYTES // 4


def visit_columns(
    points: ArrayRef,
    rows: list[Vec],
    center: ArrayRef,
    prepare: Callable[[Vec, Vec], Vec],
    visit: Callable[[Vec, list[Vec]], None],
) -> None:
    """Call `visit(first_column, four_columns)` on the columns of up to FLOAT32_LANE_COUNT `rows`.

    Each column is a vector of `prepare(value, center_value)`, with one lane per row. The last row
    is repeated in unused lanes. The last four columns may overlap the previous four. If `points`
    has fewer than four columns, they are padded with zeros.
    """
    rows = rows + rows[-1:] * (FLOAT32_LANE_COUNT - len(rows))
    float_type = F64 if points.element_type == F64 else center.element_type

    def visit_four_columns(column: Vec, mask: Vec | None) -> None:
        center_values = center.load_vector(column, 4, mask)
        repeated_center = concatenate_vectors([center_values] * (FLOAT32_LANE_COUNT // 4))
        row_values = [points.load_vector((row, column), 4, mask) for row in rows]
        vectors = (
            prepare(concatenate_vectors(row_values[first::4]).cast_to(float_type), repeated_center)
            for first in range(4)
        )
        visit(column, _transpose_blocks(*vectors))

    visit_vectors(points.shape[1], 4, visit_four_columns)


def _transpose_blocks(a: Vec, b: Vec, c: Vec, d: Vec) -> list[Vec]:
    """Transpose each 4 x 4 block of four vectors, with shuffles that are single instructions."""

    def shuffle_blocks(x: Vec, y: Vec, *pattern: int) -> Vec:
        """In `pattern`, 0 to 3 are a block's lanes in `x`, and 4 to 7 its lanes in `y`."""
        starts = range(0, x.lane_count, 4)
        indices = [start + n % 4 + n // 4 * x.lane_count for start in starts for n in pattern]
        return x.shuffle_lanes(indices, y)

    interleaved_pairs = [
        (shuffle_blocks(a, b, *pattern), shuffle_blocks(c, d, *pattern))
        for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))
    ]
    return [
        shuffle_blocks(*pair, *pattern)
        for pair in interleaved_pairs
        for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))
    ]
