"""Write batches of rows in the format that the file's extension names."""

import errno
import io
import os
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl

from vicino.files.atomic import write_atomically
from vicino.files.limits import check_limit

Batches = Iterable[pl.DataFrame]
Writer = Callable[[Batches, IO[bytes]], None]

_FORMULA = r"^([\x00- ]*[-+=@]|[\t\r])"
# A signed number, with any currency or unit; or dashes that stand for a missing value.
_NON_FORMULA = (
    r"(?i)^\s*([-+]\p{Sc}? ?[.,]?\d[\d.,'\u2019\s]*(e[-+]?\d+)?[%°\p{Sc}\p{L}/]*"
    r"|[-+]inf(inity)?|-+|\+)\s*$"
)
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+)?$"  # 007 and long codes would lose digits
_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS, _MAX_CELL_LENGTH = 2**20 - 1, 2**14, 2**15 - 1


def write_batches(batches: Batches, path: str | os.PathLike[str]) -> None:
    """Write frames with the same columns to one file, atomically."""
    write = get_writer(path)
    with write_atomically(path) as temporary, temporary.open("wb") as file:
        write(batches, file)


def get_writer(path: str | os.PathLike[str]) -> Writer:
    if (writer := WRITERS.get(Path(path).suffix.lower())) is None:
        raise ValueError(f"{os.fspath(path)}: the name must end in one of {', '.join(WRITERS)}")
    return writer


def write_csv(batches: Batches, file: IO[bytes], separator: str = ",") -> None:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    for index, batch in enumerate(batches):
        text = io.BytesIO()  # so that a failed write is Python's OSError, with its errno
        if index == 0:
            names = _escape_formulas(pl.Series(batch.columns))
            header = pl.DataFrame([names.to_list()], orient="row")
            header.write_csv(text, separator=separator, include_header=False)
        batch = pl.DataFrame([_escape_formulas(_flatten_column(column)) for column in batch])
        batch.write_csv(text, separator=separator, include_header=False)
        # With getbuffer(), Python prints a BufferError during cleanup after a failed write.
        _write_all(file, memoryview(text.getvalue()))


def write_json_lines(batches: Batches, file: IO[bytes]) -> None:
    for batch in batches:
        batch = pl.DataFrame([_flatten_column(c) if c.dtype == pl.Binary else c for c in batch])
        _write_all(file, memoryview(batch.write_ndjson().encode()))


def _write_all(file: IO[bytes], data: memoryview) -> None:
    """An unbuffered stdout does partial writes, and fails only on the next write."""
    while data:
        data = data[file.write(data) :]


def write_parquet(batches: Batches, file: IO[bytes]) -> None:
    with tempfile.TemporaryDirectory() as directory:  # polars cannot append, but streams from files
        parts = []
        for index, batch in enumerate(batches):
            batch.write_parquet(buffer := io.BytesIO(), compression="lz4", statistics=False)
            parts.append(Path(directory, f"{index}.parquet"))
            parts[-1].write_bytes(buffer.getvalue())
        try:
            pl.scan_parquet(parts, glob=False).sink_parquet(file)
        except pl.exceptions.ComputeError as error:  # polars raises this when the disk is full
            raise OSError(errno.EIO, str(error)) from error


def write_workbook(batches: Batches, file: IO[bytes]) -> None:
    """Write a column of plain numbers as numbers, and all other text as text."""
    import xlsxwriter

    frames, height = [], 0
    for batch in batches:
        frames.append(batch)
        check_limit(height := height + batch.height, _MAX_SHEET_ROWS, "rows in xlsx", "write CSV")
        check_limit(batch.width, _MAX_SHEET_COLUMNS, "columns in xlsx", "write CSV")
    table = pl.DataFrame(
        [_convert_for_sheet(_flatten_column(column)) for column in pl.concat(frames)]
    )
    buffer = io.BytesIO()
    settings = {
        "in_memory": True,
        "nan_inf_to_errors": True,
        "remove_timezone": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    with xlsxwriter.Workbook(buffer, settings) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, _write_text)
        sheet.freeze_panes(1, 0)
        for index, name in enumerate(table.columns):
            sheet.set_column(
                index, index, 20 if table[name].dtype.is_temporal() else max(len(name), 10)
            )
        sheet.write_row(0, 0, table.columns)
        for index, row in enumerate(table.iter_rows(), start=1):
            sheet.write_row(index, 0, row)
    file.write(buffer.getvalue())


def _write_text(sheet: Any, row: int, column: int, text: str, *_: object) -> int:
    check_limit(len(text), _MAX_CELL_LENGTH, "characters in an xlsx cell", "write CSV")
    if text.startswith("<r>"):  # XlsxWriter would treat it as unescaped markup
        return sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    return sheet.write_string(row, column, text)


def _convert_for_sheet(column: pl.Series) -> pl.Series:
    if column.dtype.is_integer() or column.dtype == pl.Time:
        column = column.cast(pl.String)
    if column.dtype != pl.String or not column.str.contains(_PLAIN_NUMBER).all():
        return column
    # Trailing zeros are padding only at a fixed precision: 1.10 beside 1.2 is a code.
    numbers, decimals = column.cast(pl.Float64), column.str.extract(r"\.(\d+)").drop_nulls()
    has_codes = decimals.str.contains(r".0$").any() and decimals.str.len_bytes().n_unique() > 1
    return column if has_codes or numbers.n_unique() < column.n_unique() else numbers


def _flatten_column(column: pl.Series) -> pl.Series:
    """Convert to text the dtypes that a grid of cells cannot hold."""
    if column.dtype == pl.List(pl.String):
        return column.list.join("|")
    if isinstance(column.dtype, pl.Categorical | pl.Enum):
        return column.cast(pl.String)
    if column.dtype.is_nested() or isinstance(column.dtype, pl.Binary | pl.Duration):
        cells = [None if cell is None else str(cell) for cell in column.to_list()]
        return pl.Series(column.name, cells, pl.String)
    return column


def _escape_formulas(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    # Comparisons and a cast exclude nearly every cell, much faster than a regular expression.
    candidates = column.filter((column < ".") | ((column >= "=") & (column < "A")))
    candidates = candidates.filter(candidates.cast(pl.Float64, strict=False).is_null()).unique()
    formulas = candidates.filter(
        candidates.str.contains(_FORMULA) & ~candidates.str.contains(_NON_FORMULA)
    )
    return column.replace(formulas, "'" + formulas) if formulas.len() else column


WRITERS: dict[str, Writer] = {
    ".csv": write_csv,
    ".tsv": partial(write_csv, separator="\t"),
    ".parquet": write_parquet,
    ".xlsx": write_workbook,
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
}
