"""Locate the table in a grid of text: titles, header, empty rows, index column and footer."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from vicino.exceptions import NoDataRowsError, ReadError, ReadWarning
from vicino.files.batch import RawBatch, count_per_column, group_columns, stack_columns
from vicino.files.limits import MAX_COLUMNS, check_limit
from vicino.files.parsers import parse_numbers
from vicino.utils.date_parsing import parse_datetimes
from vicino.utils.missing_values import BOOLEAN_WORDS, is_missing_token

HEAD_ROW_COUNT = 200  # the rows that determine the layout
_MAX_TITLE_ROWS = 30
_VALUE = re.compile(r"(?i)[-+(\u2212$€£¥ ]*[.,]?\d.*|true|false|-?inf")
_LETTER = re.compile(r"(?i)[a-df-z]")  # e may be an exponent
_BOUND = re.compile(r"[<>≤≥~≈]=? ?[-+]?[.,]?\d.*")  # such as a detection limit
_SCALE = re.compile(r"[($€£¥]*(1 ?/|1?0+)[^\d.,].*")  # 1/s, 10^3/uL, $000s
_TOTAL = re.compile(r"(?i)((grand )?totals?|totale|sum|summe|gesamt):?")


class RawRow(NamedTuple):
    line: int
    cells: list[str]

    @property
    def nonempty_cells(self) -> list[str]:
        return list(filter(None, map(str.strip, self.cells)))

    def get_cell(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""


class HeaderHints(NamedTuple):
    """The options that describe the header."""

    header: bool | int | None = None
    names: Sequence[str] = ()
    optional: Collection[str] = ()


def find_header(head: Sequence[RawRow], hints: HeaderHints) -> tuple[RawRow | None, list[RawRow]]:
    """Split the first rows of a file into the header, if any, and at least one data row."""
    rows = [row for row in head if row.nonempty_cells]
    if not rows:
        raise ReadError("the file is empty")
    check_limit(max(len(row.cells) for row in rows), MAX_COLUMNS, "columns")
    if hints.header is None or isinstance(hints.header, bool):
        header, rows = _detect_header(rows, hints)
    else:
        header = next((row for row in rows if row.line == hints.header), None)
        if header is None:
            problem = f"not a non-empty line among the first {HEAD_ROW_COUNT}"
            raise ReadError(problem, line=hints.header, parameter="header")
        rows = [row for row in rows if row.line > header.line]
    if not rows:
        raise NoDataRowsError
    return header, rows


def _detect_header(rows: list[RawRow], hints: HeaderHints) -> tuple[RawRow | None, list[RawRow]]:
    while re.match(r"#+( |$)", rows[0].get_cell(0)) and len(rows[0].cells) != len(rows[-1].cells):
        del rows[0]  # a comment
    body = rows[len(rows) // 2 :]
    max_width = max(len(row.cells) for row in body)
    columns = [[row.get_cell(index) for row in body] for index in range(max_width)]
    width = sum(map(any, columns))
    value_indices = [index for index, cells in enumerate(columns) if _is_value_column(cells)]
    # Above a column with no letters, even "1st" is a name.
    letterless = {index for index in value_indices if not any(map(_has_letters, columns[index]))}

    def find_names(row: RawRow) -> Iterator[bool]:
        """Yield, for each value column, whether `row` holds a name."""
        for index in value_indices:
            cell = row.get_cell(index)
            yield _is_word(cell) or (index in letterless and _has_letters(cell))

    def is_full(row: RawRow) -> bool:
        has_unnamed_index = not row.get_cell(0) and len(columns[0][0]) > 0
        return len(row.nonempty_cells) + has_unnamed_index >= 0.75 * width

    start = next((index for index, row in enumerate(rows[:_MAX_TITLE_ROWS]) if is_full(row)), 0)
    for index, (previous, row) in enumerate(pairwise(rows[:_MAX_TITLE_ROWS]), start=1):
        # Export metadata or group names can be as wide as the table below them.
        if value_indices and all(find_names(row)) and is_full(row):
            follows_gap = row.line > previous.line + 1 and (
                index > start + 1 or not all(find_names(previous))
            )
            has_more_names = len(set(row.nonempty_cells)) > len(set(previous.nonempty_cells))
            if follows_gap or (index == start + 1 and has_more_names):
                start = max(start, index)
                break
    if hints.header is not False:
        if not any(find_names(rows[start])):  # the header may leave many columns unnamed
            sparse_header_indices = (
                index
                for index, row in enumerate(rows[:start])
                if any(find_names(row)) and len(row.nonempty_cells) > width / 2
            )
            start = next(sparse_header_indices, start)
        header, data = rows[start], rows[start + 1 :]
        if (
            hints.header
            or any(find_names(header))
            or _is_header(header, data, value_indices, hints)
        ):
            if len(data) > 2 and _is_units_row(data[0], sum(find_names(data[0]))):
                _warn_about_line(data.pop(0).line, "skipped as units")
            return header, data

    # With no header to mark the start, only a single phrase is certainly not data.
    while start and len(rows[0].nonempty_cells) == 1 and _is_word(rows[0].nonempty_cells[0]):
        _warn_about_line(rows.pop(0).line, "skipped as a title")
        start -= 1
    return None, rows


def _warn_about_line(line: int, problem: str) -> None:
    warnings.warn(ReadWarning(problem, line=line), stacklevel=3)


def _is_word(cell: str) -> bool:
    return not is_missing_token(cell) and not _VALUE.fullmatch(cell)


def _has_letters(cell: str) -> bool:
    return bool(_LETTER.search(cell.replace("inf", ""))) and not is_missing_token(cell)


def _is_value_column(cells: list[str]) -> bool:
    return sum(not is_missing_token(cell) for cell in cells) > 10 * sum(map(_is_word, cells))


def _is_units_row(row: RawRow, name_count: int) -> bool:
    if set(row.nonempty_cells) == {"-"}:  # every column is dimensionless
        return True
    cells = [cell for cell in row.nonempty_cells if not is_missing_token(cell)]
    return 0 < name_count == len(cells) and not any(map(_is_value, set(cells)))


def _is_value(cell: str) -> bool:
    """Return whether `cell` is a value rather than a unit, although it has letters or signs."""
    if cell.lower() in BOOLEAN_WORDS or _BOUND.fullmatch(cell):
        return True
    if _VALUE.fullmatch(cell) and not _SCALE.fullmatch(cell):
        return True
    return bool(re.search(r"(?i)\d|inf", cell)) and bool(
        parse_numbers(pl.Series([cell]), ".").count()
        or parse_datetimes(pl.Series([cell]), day_first=True).count()
    )


def _is_header(
    row: RawRow, data: list[RawRow], value_indices: list[int], hints: HeaderHints
) -> bool:
    """Classify a first row that has no word above a column of numbers or dates."""
    cells = row.nonempty_cells
    if expected_names := {name.casefold() for name in hints.names}:
        matches = expected_names & {cell.casefold() for cell in cells}
        return len(matches) > min(len(expected_names), len(cells)) / 2
    if values := list(filter(None, map(row.get_cell, value_indices))):
        if re.fullmatch(r"0|(19|20)\d\d", values[0]):  # pandas' default names, or years
            return _is_sequence(values) and len(values) > (2 if values[0] == "0" else 1)
        is_numbered = cells[0] == "1" and len(cells) > 2 and _is_sequence(cells)
        if not is_numbered or not data or _is_sequence(data[0].nonempty_cells):
            return False
    # A name seldom occurs in its own column, whereas a label does.
    data = [other for other in data if other.cells != row.cells]
    recurrence_counts, has_unseen_label = [], False
    for index in filter(row.get_cell, range(len(row.cells))):
        counts = Counter(other.get_cell(index) for other in data)
        recurrence_counts.append(counts[row.get_cell(index)])
        has_unseen_label |= not recurrence_counts[-1] and len(counts) <= len(data) / 2
    recurring_count = sum(map(bool, recurrence_counts))
    if values:  # 1, 2, 3 may also be a ranking
        is_header, is_data = recurring_count <= len(cells) / 2, False
    else:
        is_header = not recurring_count
        is_data = recurring_count > len(cells) / 2 or (
            max(recurrence_counts) > 1 and not has_unseen_label
        )
    if not is_header and not is_data:
        problem = "could be column names or data"
        raise ReadError(problem, line=row.line, parameter="header", choices=(True, False))
    return is_header


def _is_sequence(cells: list[str]) -> bool:
    """Return whether `cells` are consecutive integers."""
    if not re.fullmatch(r"[0-9]{1,9}", cells[0]):
        return False
    return cells == [str(int(cells[0]) + offset) for offset in range(len(cells))]


def assign_column_names(
    batches: Iterable[RawBatch], header: RawRow | None, hints: HeaderHints
) -> Iterator[RawBatch]:
    """Name the columns. Drop empty rows, a row index, and empty columns that have no name."""
    batches = map(_drop_empty_rows, batches)
    first_batch = next(batches)
    columns = first_batch.cells.get_columns()
    name_row = header or RawRow(0, _match_names_by_position(columns, hints))
    names = [" ".join(name_row.get_cell(index).split()) for index in range(len(columns))]
    unnamed = [column for column, name in zip(columns, names, strict=True) if not name]
    empty_keys = {column.name for column in unnamed} - set(_find_nonempty_columns(unnamed))
    keys_by_name: dict[str, str] = {}
    suffixes: Counter[str] = Counter()
    for name, column in zip(names, columns, strict=True):
        may_be_index = header and not keys_by_name and name in ("", "Unnamed: 0")
        if column.name in empty_keys or (may_be_index and _is_index(column)):
            continue
        name = unique_name = name or f"column_{len(keys_by_name) + 1}"
        while unique_name in keys_by_name:
            suffixes[name] += 1
            unique_name = f"{name}_{suffixes[name] + 1}"
        keys_by_name[unique_name] = column.name
    for cells, lines, declared in chain([first_batch], batches):
        unnamed = [column for column in cells if column.name in empty_keys]
        if keys := _find_nonempty_columns(unnamed):
            line = lines.filter(~_is_empty(cells[keys[0]]))[0]
            position = cells.get_column_index(keys[0]) + 1
            raise ReadError("the column has no name", line=line, column=position, fix="name it")
        yield RawBatch(
            _rename_columns(cells, keys_by_name), lines, _rename_columns(declared, keys_by_name)
        )


def _rename_columns(frame: pl.DataFrame, keys_by_name: dict[str, str]) -> pl.DataFrame:
    columns = {column.name: column for column in frame}
    return pl.DataFrame(
        [columns[key].alias(name) for name, key in keys_by_name.items() if key in columns]
    )


def _match_names_by_position(columns: list[pl.Series], hints: HeaderHints) -> list[str]:
    """Empty columns count too, or the later columns would take the wrong names."""
    width = [column.name for column in columns].index(_find_nonempty_columns(columns)[-1]) + 1
    default_names = [f"column_{index + 1}" for index in range(width)]
    if not hints.names:
        return default_names
    all_names = list(hints.names)
    required_names = [name for name in all_names if name not in hints.optional]
    matches = [
        names for names in (all_names, required_names) if width <= len(names) <= len(columns)
    ]
    if not matches or matches[0][:width] != matches[-1][:width]:
        alternative = f", or {len(required_names)} without {list(hints.optional)}"
        raise ReadError(
            f"there is no header, and {width} non-empty columns cannot be matched by position to "
            f"the {len(all_names)} expected{alternative * (required_names != all_names)}",
            fix=f"add a line of names, starting {all_names[:3]}",
        )
    if matches[0][:width] != default_names:
        absent_names = sorted(set(all_names) - set(matches[0]))
        omissions = "".join(f", without {name!r}" for name in absent_names)
        problem = f"there is no header, so columns were matched by position{omissions}"
        warnings.warn(ReadWarning(problem), stacklevel=2)
    return matches[0]


def _is_empty(column: pl.Series) -> pl.Series:
    return column.str.strip_chars().fill_null("") == ""


def _find_nonempty_columns(columns: list[pl.Series]) -> list[str]:
    return [
        column.name
        for group in group_columns(columns)
        for column, count in zip(
            group, count_per_column(~_is_empty(stack_columns(group)), group), strict=True
        )
        if count
    ]


def _is_index(column: pl.Series) -> bool:
    numbers = column.str.strip_chars().cast(pl.UInt64, strict=False)
    return not numbers.has_nulls() and numbers.is_unique().all()


def _drop_empty_rows(batch: RawBatch) -> RawBatch:
    is_empty = np.ones(batch.cells.height, dtype=bool)
    for group in group_columns(batch.cells.get_columns()):
        is_empty &= _is_empty(stack_columns(group)).to_numpy().reshape(len(group), -1).all(axis=0)
        if not is_empty.any():
            return batch
    return batch.filter_rows(~pl.Series(is_empty))


def drop_footnotes(batch: RawBatch) -> RawBatch:
    """Drop the last rows if a blank line precedes them and each holds only a phrase."""
    cells, lines, _ = batch
    start = cells.height
    for index in range(cells.height - 1, max(cells.height - _MAX_TITLE_ROWS, 0), -1):
        row = RawRow(lines[index], [cell or "" for cell in cells.row(index)])
        phrase = row.get_cell(0)  # a merged cell repeats it
        if cells.width < 2 or set(row.nonempty_cells) != {phrase} or " " not in phrase:
            break
        if not _is_word(phrase) or (cells.to_series(0) == row.cells[0]).sum() > 1:
            break
        if row.line > lines[index - 1] + 1:
            start = index
    if start == cells.height:
        return batch
    _warn_about_line(lines[start], "skipped as a footnote, with any lines after it")
    return batch.filter_rows(lines < lines[start])


def drop_totals_row(batch: RawBatch) -> RawBatch:
    """Drop a last row that is labelled as a total and equals the sum of a column."""
    cells, lines, _ = batch
    label = next((cell.strip() for cell in cells.row(-1) if cell and cell.strip()), "")
    if cells.height < 3 or not _TOTAL.fullmatch(label):
        return batch
    for column in cells:
        for decimal in ".,":
            numbers = parse_numbers(column.str.strip_chars(), decimal)
            if (total := numbers[-1]) and abs(numbers[:-1].sum() / total - 1) < 1e-4:
                _warn_about_line(lines[-1], "skipped as a row of totals")
                return batch.filter_rows(lines < lines[-1])
    _warn_about_line(lines[-1], "may be a row of totals, but was kept")
    return batch
