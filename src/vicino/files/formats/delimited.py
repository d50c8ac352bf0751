"""Split delimited text into cells.

The `csv` module defines the result, because it counts fields and lines. polars splits the blocks
on which the two are certain to agree.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, islice
from statistics import multimode
from typing import NamedTuple, TextIO

import polars as pl

from vicino.exceptions import ReadError
from vicino.files.batch import RawBatch, concatenate_batches, map_cells
from vicino.files.header_detection import (
    HEAD_ROW_COUNT,
    HeaderHints,
    RawRow,
    assign_column_names,
    find_header,
)
from vicino.files.source import iterate_lines, read_line, read_prefix

BLOCK_LENGTH = 2**23
_SEPARATORS = "\t;|, "  # in order of increasing frequency inside cells
# A tab-separated cell that starts with a quote, but is not a quoted string.
_LITERAL_QUOTE = re.compile(r'"(?<![^\t\n]")(?!(?:[^"\n]|"")*+" *(?:[\t\n]|\Z))')
_SPACED_VALUES = re.compile(r' *(?:(?:[-+]?\.?\d[-+.\deE]*+|\?|"[^"]*")(?: ++|$)){2,}+')
_GROUPED_NUMBER = re.compile(r" *[-+]?\d{1,3}( \d{3})+(\.\d+)? *")


class _Splitter(NamedTuple):
    separator: str
    is_quoted: bool = True

    def split_lines(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )


def read_delimited(
    text: TextIO, separator: str | None, hints: HeaderHints
) -> tuple[Iterator[RawBatch], str]:
    """Return the file's named cells, a block at a time, and its separator."""
    is_tsv_quoted = not _is_unquoted_tsv(read_prefix(text, BLOCK_LENGTH))
    remaining_lines = iterate_lines(text)
    head = list(islice(remaining_lines, HEAD_ROW_COUNT))
    if head and (declaration := re.match(r'"?sep=(.)"?\W*$', head[0])):
        separator, head[0] = separator or declaration[1], "\n"
    separator = separator or _detect_separator(head, is_tsv_quoted)
    if len(separator.encode()) != 1 or separator in '"\r\n':
        problem = f"the separator must be one ASCII character other than a quote, not {separator!r}"
        raise ReadError(problem, parameter="separator")
    splitter = _Splitter(separator, is_tsv_quoted or separator != "\t")
    rows, line_count = _split_rows(head, remaining_lines, splitter, 0)
    header, rows = find_header(rows, hints)
    widths = [len(row.cells) for row in rows]
    width = len(header.cells) if header and len(header.cells) in widths else max(multimode(widths))
    if header:
        if len(header.cells) == width - 1 and rows[0].get_cell(0) == "1" and separator != ",":
            header = RawRow(header.line, ["", *header.cells])  # R omits the row numbers' name
        has_extra_names = any(cell.strip() for cell in header.cells[width:])
        has_extra_cells = width > len(header.cells) and any(row.get_cell(width - 1) for row in rows)
        if has_extra_names or has_extra_cells:
            width = len(header.cells)

    def split_blocks(line_count: int) -> Iterator[RawBatch]:
        while block := text.read(BLOCK_LENGTH) + read_line(text):
            if (cells := _split_regular_block(block, splitter, width)) is not None:
                first_line, line_count = line_count + 1, line_count + cells.height
                yield RawBatch(cells, pl.int_range(first_line, line_count + 1, eager=True))
            else:
                lines = list(io.StringIO(block))
                rows, line_count = _split_rows(lines, remaining_lines, splitter, line_count)
                yield _make_batch(rows, width)

    batches = split_blocks(line_count)
    first_batch = concatenate_batches([_make_batch(rows, width), *islice(batches, 1)])
    return assign_column_names(chain([first_batch], batches), header, hints), separator


def _has_regular_tabs(lines: Iterable[str]) -> bool:
    """Return whether, from the first tab on, all non-empty lines have the same number of tabs."""
    tab_counts = (line.count("\t") for line in lines if line.strip())
    return len(set(dropwhile(lambda count: count == 0, tab_counts))) == 1


def _is_unquoted_tsv(prefix: str) -> bool:
    """A quoted line break also leaves a quote unclosed, but makes the lines irregular."""
    if "\t" not in prefix:
        return False
    if len(prefix) == BLOCK_LENGTH:
        prefix = prefix.rpartition("\n")[0]
    return bool(_LITERAL_QUOTE.search(prefix)) and _has_regular_tabs(prefix.split("\n"))


def _detect_separator(head: list[str], is_tsv_quoted: bool) -> str:
    """Return the separator that gives the most rows the same number of cells."""
    has_one_number_per_line = all(re.fullmatch(r"-?\d*(,\d+)?\s*", line) for line in head[1:])
    if len(head) > 1 and "," not in head[0] and has_one_number_per_line:
        return "\t"  # one named column, whose commas are decimal marks
    if len(head) > 1 and re.fullmatch(r"[^\s,;|]+\s*", head[0]) and _has_one_unit(head[1:]):
        return "\t"  # one named column, whose spaces precede a unit
    scores = {
        separator: _count_regular_rows(
            head, _Splitter(separator, is_tsv_quoted or separator != "\t")
        )
        for separator in _SEPARATORS
    }
    best_separator = max(scores, key=scores.__getitem__)
    # Spaces also split what tabs do, so they win only if tabs do not delimit all the columns.
    if best_separator in "\t " and scores["\t"] > scores[" "] / 2:
        has_spaced_values = any(
            _SPACED_VALUES.fullmatch(cell) and not _GROUPED_NUMBER.fullmatch(cell)
            for line in head
            for cell in line.rstrip("\n").split("\t")
        )
        if has_spaced_values:
            return " " if scores[" "] >= scores["\t"] else "\t"
        return "\t" if _has_regular_tabs(head[1:]) else best_separator
    return best_separator


def _has_one_unit(lines: list[str]) -> bool:
    """Return whether each non-empty line is a number, a space and the same word."""
    pattern = r"[-+]?[\d.,]+ ([^\d\s,;|][^\s,;|]*)"
    matches = (re.fullmatch(pattern, line) for line in filter(None, map(str.strip, lines)))
    units = {match and match[1] for match in matches}
    return len(units) == 1 and None not in units


def _count_regular_rows(head: list[str], splitter: _Splitter) -> int:
    try:
        rows = [cells for cells in splitter.split_lines(head) if "".join(cells).strip()]
    except csv.Error:
        return 0
    widths = [len(cells) for cells in rows]
    width = max(multimode(widths[len(rows) // 2 :]), default=1)
    if width > 1 and splitter.separator == " ":  # spaces also occur between words and after commas
        if any(cell.endswith((",", ";")) for cell in rows[-1]):
            return 0
        if len(set(widths)) > 1 and not any(re.fullmatch(r"[-\d.,]+", cell) for cell in rows[-1]):
            return 0
    return widths.count(width) if width > 1 else 0


def _split_rows(
    lines: list[str], remaining_lines: Iterator[str], splitter: _Splitter, line_count: int
) -> tuple[list[RawRow], int]:
    """Split `lines`, and continue into `remaining_lines` if they end inside quotes."""
    rows, row_lines = [], []

    def record_lines() -> Iterator[str]:
        for line in chain(lines, remaining_lines, ["\n"]):  # the last exposes an unclosed quote
            row_lines.append(line)
            yield line

    last_line, reader = line_count + len(lines), splitter.split_lines(record_lines())
    try:
        while line_count < last_line:
            cells = next(reader)
            if len(row_lines) > 1:  # an unmatched quote must not consume the following rows
                next(splitter.split_lines(row_lines, strict=True))
            if not row_lines[0].startswith("```"):
                rows.append(RawRow(line_count + 1, cells))
            line_count += len(row_lines)
            row_lines.clear()
    except csv.Error as error:
        problem = f"a quote is not closed, or a cell is too long ({error})"
        raise ReadError(problem, line=line_count + 1) from None
    return rows, line_count


def _make_schema(width: int) -> pl.Schema:
    return pl.Schema(dict.fromkeys(map(str, range(width)), pl.String()))


def _make_batch(rows: list[RawRow], width: int) -> RawBatch:
    for row in rows:
        if len(row.cells) != width and row.nonempty_cells:
            raise ReadError(
                f"expected {width} cells, found {len(row.cells)}",
                line=row.line,
                column=min(len(row.cells), width) + 1,
                fix="complete or remove the line, and quote any cell that holds the separator",
                parameter="separator",
                alternative="header",
            )
    rows = [row for row in rows if len(row.cells) == width]
    cells = [[cell or None for cell in row.cells] for row in rows]
    lines = pl.Series([row.line for row in rows], dtype=pl.Int64)
    return RawBatch(pl.DataFrame(cells, _make_schema(width), orient="row"), lines)


def _has_cell_prefix(block: str, separator: str, prefix: str) -> bool:
    if " " not in block:  # much faster than a search for several characters
        return False
    return block.startswith(prefix) or any(start + prefix in block for start in (separator, "\n"))


def _split_regular_block(block: str, splitter: _Splitter, width: int) -> pl.DataFrame | None:
    """Split a block in which every line is one complete row, or return None."""
    separator, has_quotes = splitter.separator, splitter.is_quoted and '"' in block
    has_code_fence = "`" in block and "```" in block  # Markdown's, which the general path drops
    if separator == " " or block.endswith(separator) or has_code_fence:
        return None
    try:
        cells = pl.read_csv(
            block.encode(),
            has_header=False,
            separator=separator,
            quote_char='"' if splitter.is_quoted else None,
            schema=_make_schema(width),
        )
    except pl.exceptions.PolarsError:
        return None
    if has_quotes:
        has_line_break_or_padded_quote = pl.all().str.contains(r'\n|^ +"').any()
        if any(cells.select(has_line_break_or_padded_quote).row(0)):
            return None
    if cells[:, -1].has_nulls():  # polars pads short rows silently
        separator_counts = pl.all().str.count_matches(separator, literal=True).sum()
        quoted_count = sum(cells.select(separator_counts).row(0)) if has_quotes else 0
        if block.count(separator) - quoted_count != cells.height * (width - 1):
            return None
    if _has_cell_prefix(block, separator, " "):  # `csv` strips leading spaces, outside quotes
        if has_quotes and _has_cell_prefix(block, separator, '" '):
            return None
        return map_cells(lambda text: text.str.strip_chars_start(" ").replace("", None), cells)
    return map_cells(lambda text: text.set(text == "", None), cells) if has_quotes else cells
