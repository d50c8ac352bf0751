"""Infer the type of a text column, and its decimal mark or date order."""

import re
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import polars as pl

from vicino.exceptions import ReadWarning
from vicino.files.options import ColumnType
from vicino.files.parsers import (
    nullify_missing_tokens,
    parse_numbers,
    parse_serial_dates,
)
from vicino.utils.date_parsing import parse_datetimes
from vicino.utils.identifiers import LONG_INTEGER_PATTERN, ZERO_PADDED_PATTERN, is_code_column
from vicino.utils.missing_values import BOOLEAN_LITERALS

SAMPLE_SIZE = 200
DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|datum|fecha))($|[\W_A-Z])|[a-z]Date$|[ _](on|at)$")
_MIN_PARSABLE_FRACTION = 0.9  # above this, the other cells are treated as typos


class LocaleParser(NamedTuple):
    """A parser whose result depends on one option with two possible values."""

    parse_text: Callable[[pl.Series, Any], pl.Series]
    parameter: Literal["decimal", "day_first"]
    choices: tuple[Any, Any]

    def detect_choice(self, text: pl.Series) -> Any:
        """Return the choice that parses more cells than the other, or None."""
        sample = text.drop_nulls().head(SAMPLE_SIZE)
        for cells in (sample, text) if len(sample) < text.count() else (sample,):
            first_count, second_count = (
                self.parse_text(cells, choice).count() for choice in self.choices
            )
            if first_count != second_count:
                return self.choices[second_count > first_count]
        return None

    def is_parsable(self, text: pl.Series) -> pl.Series:
        """Return the mask of cells that either choice parses."""
        mask = self.parse_text(text, self.choices[0]).is_not_null()
        return mask if mask.all() else mask | self.parse_text(text, self.choices[1]).is_not_null()


LOCALE_PARSERS: dict[Any, LocaleParser] = {
    "number": LocaleParser(parse_numbers, "decimal", (".", ",")),
    "datetime": LocaleParser(parse_datetimes, "day_first", (True, False)),
}


def has_serial_dates(column: pl.Series) -> bool:
    """Only its name distinguishes a column of serial dates from one of amounts."""
    if not DATE_NAME.search(column.name):
        return False
    years = parse_serial_dates(nullify_missing_tokens(column).drop_nulls()).dt.year().fill_null(0)
    return len(years) > 0 and years.is_between(1970, 2050).all()


def infer_type(column: pl.Series) -> ColumnType:
    distinct = nullify_missing_tokens(column.unique(maintain_order=True)).drop_nulls()
    if distinct.is_empty():
        return "category"
    if has_serial_dates(distinct):
        return "datetime"
    if distinct.str.to_lowercase().is_in(BOOLEAN_LITERALS).all():
        return "boolean"
    sample = distinct.gather_every(len(distinct) // SAMPLE_SIZE + 1)
    if sample.str.contains(r"(?i)\d|inf").sum() <= len(sample) / 2:
        return "category"
    has_codes = is_code_column(
        int(distinct.str.contains(ZERO_PADDED_PATTERN).sum()),
        int(distinct.str.contains(LONG_INTEGER_PATTERN).sum()),
        len(distinct),
    )
    for column_type, parser in LOCALE_PARSERS.items():
        if column_type == "number" and has_codes:
            continue
        is_parsable = parser.is_parsable(sample)
        if is_parsable.sum() > len(sample) / 2:
            if len(sample) < len(distinct):
                is_parsable = parser.is_parsable(distinct)
            if is_parsable.sum() >= _MIN_PARSABLE_FRACTION * len(distinct):
                return column_type
            warning = ReadWarning(
                f"the values were read as text, because of cells that are not a {column_type}",
                column=column.name,
                examples=repr(distinct.filter(~is_parsable)[0][:80]),
            )
            warnings.warn(warning, stacklevel=2)
    return "category"
