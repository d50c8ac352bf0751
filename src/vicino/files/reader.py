"""Read a table: detect the format, split the cells, convert the columns."""

import gzip
import os
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import chain
from typing import IO, NamedTuple, Unpack

import polars as pl

from vicino.exceptions import NoDataRowsError, ReadError
from vicino.files import limits, source
from vicino.files.batch import RawBatch, concatenate_batches
from vicino.files.conversion import ColumnConverter
from vicino.files.formats.arff import is_arff, read_arff
from vicino.files.formats.delimited import read_delimited
from vicino.files.formats.json_records import is_json, read_json
from vicino.files.formats.parquet import read_parquet
from vicino.files.formats.workbook import WORKBOOK_SIGNATURES, read_workbook
from vicino.files.header_detection import HeaderHints, drop_footnotes, drop_totals_row
from vicino.files.limits import check_limit
from vicino.files.options import Dialect, ReadOptions

_CORRUPTION_ERRORS = (
    *(EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException),
)
_SIZE_FIX = "use a sample of the rows (prediction reads CSV and Parquet in batches)"


class Table(NamedTuple):
    """Three views of the same rows."""

    values: pl.DataFrame
    cells: pl.DataFrame  # as written in the file; for Parquet, as stored
    lines: pl.Series  # the line on which each row starts, from 1

    def slice(self, start: int, length: int) -> Table:
        """Return `length` rows from index `start` on."""
        rows = slice(start, start + length)
        return Table(self.values[rows], self.cells[rows], self.lines[rows])


def read_table(path: str | os.PathLike[str], **options: Unpack[ReadOptions]) -> pl.DataFrame:
    """Read delimited text, xlsx, xls, ods, Parquet, JSON records or ARFF, gzipped or not.

    Parameters
    ----------
    path : str or path
        The file, or "-" for standard input. Its content determines the format.
    types : mapping, optional
        "number", "text", "category", "boolean", "datetime" or a list of known labels, by name.
    infer : bool, default=True
        Whether to read the columns that `types` does not name.
    names : list of str, optional
        The expected columns, in order. A file with no header takes these names.
    optional : list of str, optional
        Those of `names` and `types` that the file may lack.
    sheet : str or int, optional
        A sheet's name, or its position from 1. By default, the largest.
    header : bool or int, optional
        Whether the columns have names, or the line that holds them, from 1.
    encoding, separator : str, optional
        Those of a text file. The separator " " matches any run of spaces and tabs.
    decimal : {".", ","}, optional
        The decimal mark.
    day_first : bool, optional
        Whether 01/02/2024 is in February.
    default_dialect : dict, optional
        The "decimal" and "day_first" to use if the file is ambiguous, and the "separator" of the
        file that they come from. "units" maps column names to the only unit that each may have.
    missing_values : list of str, optional
        The tokens that are missing values in text columns. By default, "?", spreadsheet errors,
        and the tokens in the file's other columns.

    Raises
    ------
    vicino.exceptions.ReadError
        A ValueError, if the file is ambiguous, ragged, corrupt or over a limit.
    """
    return read_cells(path, **options).values


def read_cells(path: str | os.PathLike[str], **options: Unpack[ReadOptions]) -> Table:
    """Like `read_table`, but also return the cells as written and their line numbers."""
    return read_cells_with_dialect(path, options)[0]


def read_batches(path: str | os.PathLike[str], **options: Unpack[ReadOptions]) -> Iterator[Table]:
    """Like `read_cells`, in batches. Delimited text and Parquet take bounded memory.

    The first batch determines the type of any column that `types` does not name.
    """
    return (table for table, _ in _read_tables(path, options, is_whole_file=False))


def read_cells_with_dialect(
    path: str | os.PathLike[str], options: ReadOptions
) -> tuple[Table, Dialect]:
    """Like `read_cells`, but also return the `default_dialect` for files of the same origin."""
    ((table, converter),) = _read_tables(path, options, is_whole_file=True)
    return table, converter.resolver.dialect


def _read_tables(
    path: str | os.PathLike[str], options: ReadOptions, is_whole_file: bool
) -> Iterator[tuple[Table, ColumnConverter]]:
    if unknown_options := options.keys() - ReadOptions.__optional_keys__:
        raise TypeError(f"unknown options: {sorted(unknown_options)}")
    if options.get("decimal") not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {options['decimal']!r}")
    if _get_first_reader_pid() != os.getpid():
        raise RuntimeError(
            "polars deadlocks in a process that was forked after its parent read a table; use the "
            "start method 'spawn' or 'forkserver', not 'fork'"
        )
    try:
        with source.open_bytes(path) as file, ExitStack() as stack:
            batches, separator = _split_file(file, options, is_whole_file, stack)
            batches = (batch for batch in batches if len(batch.lines) and batch.cells.width)
            if (first_batch := next(batches, None)) is None:
                raise NoDataRowsError
            batches = chain([first_batch], batches)
            if is_whole_file:
                batches = iter([concatenate_batches(list(_limit_cell_count(batches)))])
            converter = ColumnConverter(options, separator, is_whole_file)
            for batch, is_last in _prefetch_batches(batches):
                if is_last and separator is not None:
                    batch = drop_totals_row(drop_footnotes(batch))
                yield Table(converter.convert_batch(batch), batch.cells, batch.lines), converter
    except (ValueError, *_CORRUPTION_ERRORS) as error:
        read_error = _convert_error(error)
        read_error.path = "standard input" if path == "-" else os.fspath(path)
        raise read_error from (None if read_error is error else error)


@cache
def _get_first_reader_pid() -> int:
    """A forked child inherits the cached value, but not polars' threads."""
    return os.getpid()


def _convert_error(error: BaseException) -> ReadError:
    if isinstance(error, ReadError):
        return error
    if isinstance(error, UnicodeError):
        return ReadError("not text, or in another encoding", parameter="encoding")
    return ReadError(f"the file is truncated or corrupt ({error})")


def _limit_cell_count(batches: Iterator[RawBatch]) -> Iterator[RawBatch]:
    cell_count = 0
    for batch in batches:
        cell_count += batch.cells.height * batch.cells.width
        check_limit(cell_count, limits.MAX_CELLS, "cells", _SIZE_FIX)
        yield batch


def _prefetch_batches(batches: Iterator[RawBatch]) -> Iterator[tuple[RawBatch, bool]]:
    """Yield each batch and whether it is the last, while a thread splits the next."""
    with ThreadPoolExecutor(1) as pool:
        batch, next_batch = next(batches), next(batches, None)
        while next_batch is not None:
            future = pool.submit(next, batches, None)
            yield batch, False
            batch, next_batch = next_batch, future.result()
        yield batch, True


def _split_file(
    file: IO[bytes], options: ReadOptions, is_whole_file: bool, stack: ExitStack
) -> tuple[Iterator[RawBatch], str | None]:
    """Return the batches and the separator: "" for a sheet, None for a format with a schema."""
    signature, size = source.read_prefix(file, 4), source.get_size(file)
    hints = HeaderHints(
        options.get("header"), options.get("names", ()), options.get("optional", ())
    )
    if signature == b"PAR1":
        return read_parquet(file, is_whole_file), None
    check_limit(size * is_whole_file, limits.MAX_BYTES, "bytes", _SIZE_FIX)
    if signature in WORKBOOK_SIGNATURES:
        return read_workbook(file, options.get("sheet"), hints), ""
    text = stack.enter_context(source.open_text(file, options.get("encoding")))
    prefix = source.read_prefix(text, 2**18).lstrip("\ufeff \t\n")
    for is_format, read_format in ((is_json, read_json), (is_arff, read_arff)):
        if is_format(prefix):
            check_limit(size, limits.MAX_BYTES, "bytes", _SIZE_FIX)
            return iter([read_format(text)]), None
    return read_delimited(text, options.get("separator"), hints)
