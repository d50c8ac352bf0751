"""Choose each column's decimal mark and date order, and check its unit."""

from typing import Any, cast

import polars as pl

from vicino.exceptions import ReadError
from vicino.files.batch import RawBatch
from vicino.files.options import Dialect, ReadOptions
from vicino.files.parsers import find_unit, nullify_missing_tokens
from vicino.files.type_inference import LOCALE_PARSERS, SAMPLE_SIZE, LocaleParser


class DialectResolver:
    """Apply, in order: the option, the column's cells, the other columns, `default_dialect`."""

    def __init__(self, options: ReadOptions, separator: str | None) -> None:
        self.options, self.separator = options, separator
        self.plain_names: set[str] = set()  # columns with no evidence beyond what is recorded
        self.column_choices: dict[str, dict[str, Any]] = {"decimal": {}, "day_first": {}}
        self.file_choices: dict[str, set[Any]] = {}
        self.units: dict[str, str] = {}

    @property
    def dialect(self) -> Dialect:
        """The settings on which all the columns parsed so far agree."""
        dialect: dict[str, Any] = {"separator": self.separator} if self.separator else {}
        for parameter, choices in self.column_choices.items():
            option = self.options.get(parameter)
            distinct_choices = set(choices.values()) if option is None else {option}
            if len(distinct_choices) == 1:
                dialect[parameter] = distinct_choices.pop()
        if self.units:
            dialect["units"] = dict(sorted(self.units.items()))
        return cast(Dialect, dialect)

    def record_unit(self, name: str, text: pl.Series) -> None:
        """Raise if the numbers in `text` have another unit than `default_dialect` gives `name`."""
        if (unit := find_unit(text.drop_nulls().head(SAMPLE_SIZE))) is None:
            return
        expected_units = (self.options.get("default_dialect") or {}).get("units", {})
        expected = expected_units.get(name, self.units.setdefault(name, unit))
        if unit.casefold() != expected.casefold():
            problem = f"the unit is {unit!r}, but {expected!r} is expected"
            raise ReadError(problem, column=text.name, fix="convert the values")

    def record_decimal_point(self, name: str) -> None:
        self.column_choices["decimal"].setdefault(name, ".")

    def is_decimal_point(self, name: str, batch: RawBatch) -> bool:
        """Return whether the point is the decimal mark, in a column that has no comma."""
        parser = LOCALE_PARSERS["number"]
        decimal = self._get_choice(parser, name) or self._find_default(parser, batch, False)
        if decimal == ".":
            self.record_decimal_point(name)
        return decimal == "."

    def parse_column(self, text: pl.Series, parser: LocaleParser, batch: RawBatch) -> pl.Series:
        choice = self._get_choice(parser, text.name)
        if choice is None:
            choice = parser.detect_choice(text)
        if choice is None:
            first, second = (parser.parse_text(text, choice) for choice in parser.choices)
            if not (is_ambiguous := first.ne_missing(second)).any():
                return first
            choice = self._find_default(parser, batch, text.str.contains(",").any())
            if choice is None:
                fields = {"parameter": parser.parameter, "choices": parser.choices}
                raise batch.make_cell_error(text, is_ambiguous, "is ambiguous", **fields)
        self.column_choices[parser.parameter][text.name] = choice
        return parser.parse_text(text, choice)

    def _get_choice(self, parser: LocaleParser, name: str) -> Any:
        option = self.options.get(parser.parameter)
        return self.column_choices[parser.parameter].get(name) if option is None else option

    def _find_default(self, parser: LocaleParser, batch: RawBatch, has_comma: bool) -> Any:
        """Return the choice for a column whose own cells are ambiguous, or None."""
        if parser.parameter not in self.file_choices:
            self.file_choices[parser.parameter] = self._detect_file_choices(parser, batch)
        if len(choices := self.file_choices[parser.parameter]) == 1:
            return next(iter(choices))
        default = self.options.get("default_dialect") or {}
        choice = default.get(parser.parameter)
        choice = choice if choice in parser.choices else None
        if parser.parameter == "day_first":
            return choice
        # A change to commas or to semicolons suggests that another locale wrote the file.
        is_same_locale = self.separator not in {",", ";"} - {default.get("separator")}
        if is_same_locale and choice:
            return choice
        return None if has_comma or self.separator == ";" else "."

    def _detect_file_choices(self, parser: LocaleParser, batch: RawBatch) -> set[Any]:
        choices = set(self.column_choices[parser.parameter].copy().values())
        for column in batch.cells:
            if column.dtype == pl.String and column.name not in self.plain_names:
                text = nullify_missing_tokens(batch.mask_declared(column)).drop_nulls()
                if len(text) and parser.is_parsable(text.head(SAMPLE_SIZE)).all():
                    choices.add(parser.detect_choice(text))
        return choices - {None}
