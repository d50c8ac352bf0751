"""Read dense ARFF, Weka's attribute-relation file format."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, TextIO

import polars as pl

from vicino.exceptions import ReadError
from vicino.files.batch import RawBatch
from vicino.files.limits import MAX_COLUMNS, check_limit
from vicino.files.source import iterate_lines
from vicino.utils.date_parsing import DATETIME, FIRST_TWO_DIGIT_YEAR, parse_datetimes

_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]++)\s*(\{{|\w+)(.*)")
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[{{}}]|[^\s,{{}}]+")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
# From the fields of Java's SimpleDateFormat to those of strptime. The longest prefix applies.
_DATE_FIELDS = {
    **{"yyy": "%Y", "yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d"},
    **{"D": "%j", "EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "m": "%M", "s": "%S"},
    **{"SSS": "%f", "a": "%p", "Z": "%z", "X": "%z"},
}


class _Attribute(NamedTuple):
    description: str  # of the valid values
    parse_column: Callable[[pl.Series], pl.Series]  # returns null for an invalid value


def is_arff(prefix: str) -> bool:
    return bool(re.match(r"(?i)(?:%.*+\s*+)*+@relation", prefix))


def read_arff(text: TextIO) -> RawBatch:
    numbered_lines = enumerate(map(str.strip, iterate_lines(text)), start=1)
    attributes = _parse_header(numbered_lines)
    rows = {}
    for line, content in numbered_lines:
        if content.startswith("{"):
            raise ReadError("the row is sparse ARFF", line=line, fix="save the file in dense form")
        if tokens := _split_tokens(content):
            if len(tokens) != len(attributes):
                raise ReadError(
                    f"expected {len(attributes)} cells, found {len(tokens)}",
                    line=line,
                    column=min(len(tokens), len(attributes)) + 1,
                    fix="write ? for a missing value, and quote spaces",
                )
            rows[line] = [None if token == "?" else _unquote_token(token) for token in tokens]
    cells = pl.DataFrame(list(rows.values()), dict.fromkeys(attributes, pl.String), orient="row")
    batch, declared = RawBatch(cells, pl.Series(list(rows), dtype=pl.Int64)), {}
    for column, attribute in zip(cells, attributes.values(), strict=True):
        declared[column.name] = values = attribute.parse_column(column)
        if values.null_count() > column.null_count():
            is_invalid = values.is_null() & column.is_not_null()
            problem = f"is not {attribute.description}"
            raise batch.make_cell_error(column, is_invalid, problem, fix="correct it, or write ?")
    return batch._replace(declared=pl.DataFrame(declared))


def _parse_header(numbered_lines: Iterator[tuple[int, str]]) -> dict[str, _Attribute]:
    attributes: dict[str, _Attribute] = {}
    for line, content in numbered_lines:
        if content.lower().startswith("@data"):
            break
        if content.lower().startswith("@attribute"):
            match = _ATTRIBUTE.match(content)
            attribute = match and _make_attribute(match[2].lower(), _split_tokens(match[3]))
            if not match or not attribute:
                raise ReadError("expected a numeric, nominal, string or date type", line=line)
            if not (name := _unquote_token(match[1])) or name in attributes:
                raise ReadError("the name is empty or repeated", line=line, column=name)
            attributes[name] = attribute
            check_limit(len(attributes), MAX_COLUMNS, "columns")
    return attributes


def _make_attribute(type_name: str, tokens: list[str]) -> _Attribute | None:
    match type_name, [_unquote_token(token) for token in tokens]:
        case "numeric" | "real" | "integer", _:
            return _Attribute("a number", lambda cells: cells.cast(pl.Float64, strict=False))
        case "string", _:
            return _Attribute("a string", lambda cells: cells)
        case "{", [*labels, "}"]:
            return _Attribute("a declared label", partial(_parse_labels, labels=labels))
        case "date", []:
            return _Attribute("an ISO 8601 date", _parse_iso_dates)
        case "date", words:
            pattern = " ".join(words)
            return _Attribute(f"a date as {pattern!r}", partial(_parse_dates, pattern=pattern))
    return None


def _parse_labels(cells: pl.Series, labels: list[str]) -> pl.Series:
    return cells.cast(pl.Enum(sorted(set(labels))), strict=False).cast(pl.Categorical)


def _parse_iso_dates(cells: pl.Series) -> pl.Series:
    return parse_datetimes(cells.set(~cells.str.contains(r"^\d{4}-"), None), day_first=False)


def _parse_dates(cells: pl.Series, pattern: str) -> pl.Series:
    date_format = re.sub(r"'([^']*)'|([A-Za-z])\2*|%", _translate_date_field, pattern)

    def parse_date(cell: str) -> datetime | None:
        try:
            date = datetime.strptime(cell, date_format)
            if "%y" in date_format and date.year >= FIRST_TWO_DIGIT_YEAR + 100:
                date = date.replace(year=date.year - 100)
            return date.astimezone(UTC).replace(tzinfo=None) if date.tzinfo else date
        except ValueError, OverflowError, re.PatternError:
            return None

    dates = {cell: parse_date(cell) for cell in cells.drop_nulls().unique()}
    return pl.Series([dates.get(cell) for cell in cells], dtype=DATETIME)


def _translate_date_field(match: re.Match[str]) -> str:
    if not match[2]:  # literal text; two quotes stand for one
        return (match[1] or match[0][0]).replace("%", "%%")
    for prefix, directive in _DATE_FIELDS.items():
        if match[0].startswith(prefix):
            return directive
    raise ReadError(f"the date field {match[0]!r} is not supported", fix="write ISO 8601 dates")


def _split_tokens(content: str) -> list[str]:
    return [token for token in _TOKEN.findall(content) if token[0] != "%"]


def _unquote_token(token: str) -> str:
    if token[0] not in "'\"" or not re.fullmatch(_QUOTED, token):
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])
