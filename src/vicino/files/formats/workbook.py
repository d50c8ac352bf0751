"""Read one sheet of an xlsx, xls or ods workbook."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import ParseError

import fastexcel
import numpy as np
import polars as pl

from vicino.exceptions import ReadError, ReadWarning
from vicino.files import limits
from vicino.files.batch import RawBatch, map_cells
from vicino.files.formats.workbook_xml import MergedRange, scan_sheet_xml
from vicino.files.header_detection import (
    HEAD_ROW_COUNT,
    HeaderHints,
    RawRow,
    assign_column_names,
    find_header,
)
from vicino.files.limits import call_with_memory_limit, check_limit
from vicino.utils.missing_values import BOOLEAN_LITERALS

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip; OLE compound file


class _Sheet(NamedTuple):
    name: str
    cells: pl.DataFrame
    declared: pl.DataFrame
    nonempty_sheet_names: list[str]


def read_workbook(
    file: IO[bytes], sheet_option: str | int | None, hints: HeaderHints
) -> Iterator[RawBatch]:
    # The parser allocates a sheet's whole range and expands shared and repeated values, so the
    # size of the file does not bound its memory.
    content = file.read()
    max_bytes = limits.MIN_WORKBOOK_MEMORY_BYTES + limits.MAX_WORKBOOK_MEMORY_RATIO * len(content)
    try:
        sheet = call_with_memory_limit(max_bytes, _load_sheet, content, sheet_option)
    except MemoryError as error:
        raise ReadError(
            f"the workbook is corrupt, or over the limit of {max_bytes:,} bytes of memory",
            fix="delete any cells far outside the table, or save the sheet as CSV",
        ) from error
    if len(sheet.nonempty_sheet_names) > 1:
        problem = f"read {sheet.name!r}, the largest of the sheets {sheet.nonempty_sheet_names}"
        warnings.warn(ReadWarning(problem, parameter="sheet"), stacklevel=2)
    head = enumerate(sheet.cells.head(HEAD_ROW_COUNT).rows(), start=1)
    header, rows = find_header(
        [RawRow(line, [cell or "" for cell in cells]) for line, cells in head], hints
    )
    lines = pl.int_range(rows[0].line, sheet.cells.height + 1, eager=True)
    batch = RawBatch(sheet.cells.tail(len(lines)), lines, sheet.declared.tail(len(lines)))
    return assign_column_names([batch], header, hints)


def _load_sheet(content: bytes, sheet_option: str | int | None) -> _Sheet:
    try:
        book = fastexcel.read_excel(content)
        name, nonempty_sheet_names = _select_sheet(book, sheet_option)
        return _Sheet(name, *_load_cells(book, name, content), nonempty_sheet_names)
    except (fastexcel.FastExcelError, ParseError, KeyError) as error:
        reason = str(error).splitlines()[0]
        raise ReadError(f"the workbook is corrupt or password-protected ({reason})") from None


def _select_sheet(book: fastexcel.ExcelReader, option: str | int | None) -> tuple[str, list[str]]:
    """Return the name of the sheet to read, and the non-empty sheets that it was chosen from."""
    names = book.sheet_names
    if option is not None or len(names) < 2:
        names_by_option = {str(position): name for position, name in enumerate(names, start=1)}
        name = (
            option if option in names else names_by_option.get(str(1 if option is None else option))
        )
        if not isinstance(name, str):
            raise ReadError(f"there is no sheet {option!r}; the sheets are {names}")
        return name, []

    def rank_sheet(name: str) -> tuple[bool, bool, int]:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        return sheet.visible == "visible", sheet.width > 1, sheet.width * sheet.height

    ranks = {name: rank_sheet(name) for name in names}
    return max(ranks, key=ranks.__getitem__), [name for name in names if ranks[name][-1]]


def _load_cells(
    book: fastexcel.ExcelReader, name: str, content: bytes
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the cells as text, and the numbers and durations among them."""
    load = partial(book.load_sheet, name, header_row=None, skip_rows=0)
    sheet = load(dtypes="string")
    check_limit(sheet.width, limits.MAX_COLUMNS, "columns")
    first_column = sheet.selected_columns[0].absolute_index if sheet.width else 0
    text = sheet.to_polars()
    del sheet  # it holds the whole range
    # fastexcel converts text to a float, but not to a boolean.
    floats, booleans = load(dtypes="float").to_polars(), load(dtypes="boolean").to_polars()
    numbers = map_cells(_select_numbers, floats, booleans, text)
    durations = load(dtypes="duration").to_polars()  # for dates too, as time since the epoch
    cells = {column.name: column for column in map_cells(_restore_text, text, numbers, durations)}
    declared = {column.name: column for column in numbers if column.count()}
    for index in _find_duration_columns(load, text, durations, first_column):
        column = durations.to_series(index)
        declared[column.name] = column
        cells[column.name] = _format_durations(column).fill_null(cells[column.name])
    for index, source_rows in _map_merged_rows(scan_sheet_xml(content, name), text.height).items():
        if 0 <= index - first_column < text.width:
            key = text.to_series(index - first_column).name
            for columns in (cells, declared):
                if key in columns:
                    columns[key] = columns[key].gather(source_rows)
    return pl.DataFrame(cells), pl.DataFrame(declared)


def _find_duration_columns(
    load: Callable[..., Any], text: pl.DataFrame, durations: pl.DataFrame, first_column: int
) -> Iterator[int]:
    """Only the dtype that fastexcel infers distinguishes a duration from a date near the epoch."""
    is_near_epoch = map_cells(
        lambda cells, values: cells.is_not_null() & (values.dt.total_days() < 3650), text, durations
    )
    columns_by_row = defaultdict(list)
    for index, mask in enumerate(is_near_epoch):
        if mask.any():
            columns_by_row[mask.arg_true()[0]].append(first_column + index)
    for row, indices in columns_by_row.items():
        for column in load(skip_rows=row, n_rows=1, use_columns=indices).selected_columns:
            if column.dtype == "duration":
                yield column.absolute_index - first_column


def _select_numbers(floats: pl.Series, booleans: pl.Series, text: pl.Series) -> pl.Series:
    """Return `floats` with null where the cell's declared type is text or boolean.

    The arguments are one column, read as each type. A text cell is null in `booleans`.
    """
    return floats.set(booleans.is_null() | text.is_in(BOOLEAN_LITERALS), None)


def _restore_text(text: pl.Series, numbers: pl.Series, durations: pl.Series) -> pl.Series:
    """Undo fastexcel's rounding to nine decimals, and the date or time that it adds."""
    is_rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    if is_rounded.any():
        text = numbers.cast(pl.String).zip_with(is_rounded, text)
    if (is_time_of_day := (durations.dt.total_days() == 0).fill_null(False)).any():
        text = _format_durations(durations).zip_with(is_time_of_day, text)
    return text.str.replace(r"^(\d{4}-\d\d-\d\d)[ T]00:00:00$", "${1}")


def _format_durations(durations: pl.Series) -> pl.Series:
    """Format as hours, minutes and seconds, such as 06:00:00 or 30:00:00."""
    magnitudes = durations.abs()
    hours = magnitudes.dt.total_hours().cast(pl.String).str.zfill(2)
    remainders = magnitudes.cast(pl.Int64).cast(pl.Datetime("ms")).dt.to_string(":%M:%S%.f")
    signs = (durations != magnitudes).replace_strict({True: "-", False: ""}, return_dtype=pl.String)
    return (signs + hours + remainders).alias(durations.name)


def _map_merged_rows(ranges: list[MergedRange], row_count: int) -> dict[int, np.ndarray]:
    """Return, by column, the row that holds each row's value. Only a range's first cell does."""
    source_rows: dict[int, np.ndarray] = defaultdict(lambda: np.arange(row_count))
    for column, start_row, stop_row in ranges:
        source_rows[column][start_row:stop_row] = start_row
    return source_rows
