"""Read JSON Lines, or a JSON array of records."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, TextIO

import polars as pl

from vicino.exceptions import ReadError
from vicino.files import limits
from vicino.files.batch import RawBatch
from vicino.files.limits import check_limit

_COMMENT = r"(?:#|//|```).*"
_PADDING = re.compile(rf"(?:[\s\ufeff]+|{_COMMENT})*+")
_START = re.compile(rf'{_PADDING.pattern}(\{{\s*["}}]|\[\s*\{{)')
_RECORD_AFTER_TITLE = re.compile(r'(.*+\n){1,5}\{ *"[^"\t\n]+" *:[^\t\n]*\} *$', re.MULTILINE)


class _Number(str):
    """The text of a JSON number."""


def is_json(prefix: str) -> bool:
    return bool(_START.match(prefix) or _RECORD_AFTER_TITLE.match(prefix))


def read_json(text: TextIO) -> RawBatch:
    """Numbers are declared. Strings are inferred, because JSON has no type for dates."""
    lines, records, number_names = [], [], set()
    for line, record in _parse_records(text.read()):
        for name, value in record.items():
            if isinstance(value, _Number):
                number_names.add(name)
            elif isinstance(value, bool):
                record[name] = json.dumps(value)
            elif isinstance(value, list | dict):
                fix = "flatten or remove it"
                raise ReadError("the value is nested", line=line, column=name, fix=fix)
        lines.append(line)
        records.append(record)
    names = dict.fromkeys(name for record in records for name in record)
    check_limit(len(names), limits.MAX_COLUMNS, "columns")
    implicit_cell_count = len(names) * len(records) - sum(map(len, records))
    check_limit(implicit_cell_count, limits.MAX_IMPLICIT_CELLS, "cells that the records omit")
    cells, declared = {}, {}
    for name in names:
        values = [record.get(name) for record in records]
        cells[name] = pl.Series(values, dtype=pl.String)
        if name in number_names:
            numbers = [float(value) if isinstance(value, _Number) else None for value in values]
            declared[name] = pl.Series(numbers, dtype=pl.Float64)
    return RawBatch(pl.DataFrame(cells), pl.Series(lines, dtype=pl.Int64), pl.DataFrame(declared))


def _parse_records(content: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each record, with the line on which it starts."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_make_record,
        parse_float=_Number,
        # An integer beyond Int64 stays text, and NaN is inferred as a missing value.
        parse_int=lambda digits: (
            _Number(digits) if len(digits) < 21 and abs(int(digits)) < 2**63 else digits
        ),
        parse_constant=str,
    )
    line, previous_position = 1, 0

    def skip_padding(position: int) -> int:
        nonlocal line, previous_position
        position = padding.end() if (padding := _PADDING.match(content, position)) else position
        line += content.count("\n", previous_position, position)
        previous_position = position
        return position

    position = skip_padding(0)
    if is_array := content.startswith("[", position):
        position = skip_padding(position + 1)
    while position < len(content) and not content.startswith("]", position):
        try:
            record, position = decoder.raw_decode(content, position)
        except json.JSONDecodeError, RecursionError:
            record = None
        except ReadError as error:
            error.line = line
            raise
        if not isinstance(record, dict):
            raise ReadError("not a valid JSON object", line=line, fix="correct or remove it")
        yield line, record
        position = skip_padding(position)
        if is_array and content.startswith(",", position):
            position = skip_padding(position + 1)
    is_closed = content.startswith("]", position)
    if is_closed != is_array or skip_padding(position + is_closed) < len(content):
        raise ReadError("the JSON array is truncated, or is followed by other text", line=line)


def _make_record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise ReadError("the key occurs twice in one object", column=name, fix="rename one")
    return record
