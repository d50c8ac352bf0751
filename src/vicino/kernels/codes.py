"""The storage of encoded rows and queries, and the block of them that is encoded at a time.

A code is a sequence of words of the filter's `word_dtype`; each word holds one or more columns.
A panel interleaves the codes of several vectors, so that one load gives the same word of each.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from vicino.kernels.codegen.control_flow import emit_range
from vicino.kernels.codegen.memory import ArrayRef
from vicino.kernels.codegen.simd import TILE_QUERY_COUNT
from vicino.kernels.codegen.vector import Vec
from vicino.kernels.transpose import FLOAT32_LANE_COUNT, visit_columns

MAX_COLUMNS_PER_WORD = 8
QUERIES_PER_ENCODING_BLOCK = FLOAT32_LANE_COUNT // TILE_QUERY_COUNT * TILE_QUERY_COUNT


class EncodedVectors(NamedTuple):
    """Encoded rows or queries. Each has a slot, and slot_count = panel_count * panel_width.

    The panel width is `get_panel_row_count` for rows, and TILE_QUERY_COUNT for queries. Float
    arrays have the filter's `float_dtype`. Only `QuantizedEuclideanFilter` writes the fields from
    `zero_point_corrections` to `residual_norms`.
    """

    panels: Any  # (panel_count, word_count, panel_width) word_dtype
    # (column_count + MAX_COLUMNS_PER_WORD, FLOAT32_LANE_COUNT): scratch space for the block being
    # encoded. The columns that pad the last word must be zero.
    block_values: Any
    zero_point_corrections: Any  # (accumulation_count, slot_count) int32: initial accumulators
    quantization_steps: Any  # (slot_count,): the value of one code unit
    squared_norms: Any  # (slot_count,): a lower bound on the vector's squared L2 norm
    norms: Any  # (slot_count,): an upper bound on its L2 norm
    residual_norms: Any  # (slot_count,): an upper bound on the L2 norm of its quantization residual
    errors: Any  # (slot_count,): the absolute error that the filter adds to a distance


class EncodingBlock:
    """The vectors from `first_slot` on, encoded together with one per lane. Methods are staged."""

    def __init__(self, codes: EncodedVectors, first_slot: Vec, is_query: bool) -> None:
        self.codes, self.first_slot, self.is_query = codes, first_slot, is_query
        self.vector_count = QUERIES_PER_ENCODING_BLOCK if is_query else FLOAT32_LANE_COUNT
        self.values = codes.block_values.specialize_width(FLOAT32_LANE_COUNT)
        _, self.word_count, panel_width = codes.panels.shape
        self.panel = first_slot / panel_width
        self.panel_offset = first_slot - self.panel * panel_width
        self.after_word: Callable[[Vec], None] = lambda word: None

    def load_rows(
        self,
        points: ArrayRef,
        rows: list[Vec],
        center: ArrayRef,
        prepare: Callable[[Vec, Vec], Vec],
    ) -> None:
        """Fill `self.values` with `prepare(value, center_value)` for `points[rows]`, transposed."""

        def store_columns(first_column: Vec, columns: list[Vec]) -> None:
            for offset, values in enumerate(columns):
                self.values[first_column + offset, 0] = values

        visit_columns(points, rows, center, prepare, store_columns)

    def schedule_prefetches(
        self, points: ArrayRef, get_row: Callable[[Vec], Vec], columns_per_word: int
    ) -> None:
        """Prefetch a later block, whose row in each lane is `get_row(lane)`.

        A few prefetches follow each `write_word`, so that memory access overlaps with arithmetic.
        """
        line_size, last_column = points.elements_per_cache_line, points.shape[1] - 1
        values_per_word = columns_per_word * FLOAT32_LANE_COUNT
        for lane in emit_range(0, last_column.make_constant(FLOAT32_LANE_COUNT)):
            points.prefetch_element((get_row(lane), last_column))

        def prefetch_cache_lines(word: Vec) -> None:
            """Prefetch the rows round-robin, one cache line of each at a time."""
            for offset in range(-(-values_per_word // line_size)):
                index = (word * values_per_word >> line_size.bit_length() - 1) + offset
                column = (index >> FLOAT32_LANE_COUNT.bit_length() - 1) * line_size
                row = get_row(index & FLOAT32_LANE_COUNT - 1)
                points.prefetch_element((row, column.min(last_column)))

        self.after_word = prefetch_cache_lines

    def iterate_words(
        self, columns_per_word: int, start: Vec | int = 0, stop: Vec | None = None
    ) -> Iterator[tuple[Vec, list[Vec]]]:
        """Emit a loop that yields each word's index and a vector for each of its columns."""
        stop = self.word_count if stop is None else stop.min(self.word_count)
        for word in emit_range(start, stop):
            columns = (word * columns_per_word + offset for offset in range(columns_per_word))
            yield word, [self.values.load_vector((c, 0), FLOAT32_LANE_COUNT) for c in columns]

    def write_word(self, word: Vec, values: Vec) -> None:
        """Store one word of each vector's code. A block of queries may span several panels."""
        width = TILE_QUERY_COUNT if self.is_query else self.vector_count
        for index, first_lane in enumerate(range(0, self.vector_count, width)):
            lanes = values.shuffle_lanes(range(first_lane, first_lane + width))
            self.codes.panels[self.panel + index, word, self.panel_offset] = lanes
        self.after_word(word)

    def write_bytes(self, word: Vec, columns: list[Vec]) -> None:
        """Pack the low byte of each of `columns` into one word, the first lowest, and store it."""
        word_type = self.codes.panels.element_type
        shifted = ((values & 255).cast_to(word_type) << 8 * n for n, values in enumerate(columns))
        self.write_word(word, sum(shifted))  # type: ignore[arg-type]

    def store_per_vector(self, array: ArrayRef, values: Vec, *index: Vec) -> None:
        """Store one value per vector in `array[*index]`, which is indexed by slot."""
        array[*index, self.first_slot] = values.shuffle_lanes(range(self.vector_count))
