"""The cells that a format produces, and operations on many columns at once."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

import polars as pl

from vicino.exceptions import ReadError

_MAX_CELLS_PER_STACK = 2**16


class RawBatch(NamedTuple):
    """Rows of a file before type conversion."""

    cells: pl.DataFrame  # as written in the file
    lines: pl.Series  # the line on which each row starts, from 1
    # The values whose type the file declares, for some columns. Null where a cell is plain text.
    declared: pl.DataFrame = pl.DataFrame()

    def filter_rows(self, mask: pl.Series) -> RawBatch:
        declared = self.declared.filter(mask) if self.declared.width else self.declared
        return RawBatch(self.cells.filter(mask), self.lines.filter(mask), declared)

    def mask_declared(self, column: pl.Series) -> pl.Series:
        """Replace by null the cells of `column` whose type is declared."""
        declared = self.declared.get_column(column.name, default=None)
        return column if declared is None else column.set(declared.is_not_null(), None)

    def make_cell_error(
        self, column: pl.Series, mask: pl.Series, problem: str, **fields: Any
    ) -> ReadError:
        """Return an error for the first cell of `column` that `mask` selects."""
        index = mask.arg_true()[0]
        problem = f"{column[index][:80]!r} {problem}"
        return ReadError(problem, line=self.lines[index], column=column.name, **fields)


def concatenate_batches(batches: Sequence[RawBatch]) -> RawBatch:
    cells, lines, declared = zip(*batches, strict=True)
    return RawBatch(pl.concat(cells), pl.concat(lines), pl.concat(declared))


def group_columns(columns: Sequence[pl.Series]) -> Iterator[tuple[pl.Series, ...]]:
    """Group columns for `stack_columns`. The overhead of a polars call dominates short columns."""
    row_count = len(columns[0]) if columns else 0
    return batched(columns, _MAX_CELLS_PER_STACK // (row_count + 1) + 1, strict=False)


def stack_columns(columns: Sequence[pl.Series]) -> pl.Series:
    return pl.concat(columns, rechunk=len(columns) > 1)


def unstack_columns(stack: pl.Series, columns: Sequence[pl.Series]) -> list[pl.Series]:
    """Split `stack` into series with the names and the length of `columns`."""
    length = len(columns[0])
    return [
        stack.slice(index * length, length).alias(column.name)
        for index, column in enumerate(columns)
    ]


def count_per_column(mask: pl.Series, columns: Sequence[pl.Series]) -> list[int]:
    """Count the true values in each column's part of a stacked `mask`."""
    if len(columns) == 1:
        return [int(mask.sum())]
    return mask.fill_null(False).to_numpy().reshape(len(columns), -1).sum(axis=1).tolist()


def map_cells(function: Callable[..., pl.Series], *frames: pl.DataFrame) -> pl.DataFrame:
    """Apply an elementwise `function` to frames of one shape, each with a single dtype."""
    columns = []
    for groups in zip(*(group_columns(frame.get_columns()) for frame in frames), strict=True):
        columns += unstack_columns(function(*map(stack_columns, groups)), groups[0])
    return pl.DataFrame(columns)
