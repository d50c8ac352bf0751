"""Convert batches of cells to typed values."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import polars as pl

from vicino.exceptions import ReadError, ReadWarning
from vicino.files.batch import (
    RawBatch,
    count_per_column,
    group_columns,
    stack_columns,
    unstack_columns,
)
from vicino.files.column_names import find_column, match_columns
from vicino.files.dialect import DialectResolver
from vicino.files.labels import canonicalize_labels, infer_labels
from vicino.files.options import ColumnType, ReadOptions
from vicino.files.parsers import (
    find_missing_tokens,
    nullify_missing_tokens,
    parse_booleans,
    parse_serial_dates,
)
from vicino.files.type_inference import (
    LOCALE_PARSERS,
    SAMPLE_SIZE,
    has_serial_dates,
    infer_type,
)
from vicino.utils.date_parsing import DATETIME
from vicino.utils.identifiers import LONG_INTEGER_PATTERN, ZERO_PADDED_PATTERN, is_code_column
from vicino.utils.missing_values import UNAMBIGUOUS_MISSING_TOKENS

_PARSED_TYPES = ("number", "datetime", "boolean")
_DECIMAL_POINT = r"^-?0\.|\.(\d\d?|\d{4,})$"  # cannot be a thousands separator
_MIN_ROWS_FOR_THREADS = 10_000


class ColumnConverter:
    """Convert the batches of one file. The first batch fixes each column's type and labels."""

    def __init__(self, options: ReadOptions, separator: str | None, is_whole_file: bool) -> None:
        self.options, self.is_whole_file = options, is_whole_file
        self.resolver = DialectResolver(options, separator)
        self.types: dict[str, ColumnType] = {}
        self.explicit_names: set[str] = set()
        self.output_names: dict[str, str] = {}
        self.missing_tokens: set[str] | None = None

    def convert_batch(self, batch: RawBatch) -> pl.DataFrame:
        if not self.output_names:
            self._resolve_explicit_types(batch.cells.columns)
        columns = [column for column in batch.cells if column.name in self.output_names]
        values = self._get_declared_values(columns, batch)

        def convert_remaining(convert: Callable[[pl.Series, RawBatch], pl.Series | None]) -> None:
            remaining = [column for column in columns if column.name not in values]
            results = _map_in_threads(lambda column: convert(column, batch), remaining, batch)
            for column, result in zip(remaining, results, strict=True):
                if result is not None:
                    values[column.name] = result

        values |= self._cast_plain_numbers(columns, batch)
        convert_remaining(self._parse_column)
        if self.missing_tokens is None:
            self.missing_tokens = self._find_missing_tokens(columns, values)
        convert_remaining(self._convert_text)
        if self.is_whole_file:
            inferred = [column for column in columns if column.name not in self.explicit_names]
            values |= _narrow_to_integers(inferred, values)
        return pl.DataFrame([values[old].alias(new) for old, new in self.output_names.items()])

    def _resolve_explicit_types(self, columns: list[str]) -> None:
        for name in columns:
            if re.fullmatch(r"\*|\^.*\$", name):
                raise ReadError("polars reserves this name", column=name, fix="rename it")
        types = self.options.get("types") or {}
        matches = match_columns(types, columns)
        for name, column_type in types.items():
            valid_types = (*_PARSED_TYPES, "text", "category")
            if not isinstance(column_type, list) and column_type not in valid_types:
                raise ReadError(f"types[{name!r}] is {column_type!r}, not one of {valid_types}")
            if name in matches or name not in self.options.get("optional", ()):
                self.types[matches.get(name) or find_column(name, columns)] = column_type
        self.explicit_names = set(self.types)
        new_names = {column: name for name, column in matches.items()}
        self.output_names = {
            column: new_names.get(column, column)
            for column in columns
            if self.options.get("infer", True) or column in new_names
        }

    def _get_declared_values(
        self, columns: list[pl.Series], batch: RawBatch
    ) -> dict[str, pl.Series]:
        """Return the columns that the file declares in full, unless `types` overrides them."""
        values = {}
        for column in columns:
            declared = batch.declared.get_column(column.name, default=None)
            if declared is None or (
                declared.null_count() > column.null_count()
                and nullify_missing_tokens(batch.mask_declared(column)).count()
            ):
                continue
            dtype = declared.dtype
            match self.types.get(column.name):
                case None if dtype != pl.Float64 or not has_serial_dates(column):
                    values[column.name] = declared
                case "number" if dtype.is_numeric():
                    values[column.name] = declared.cast(pl.Float64).fill_nan(None)
                case "datetime" if isinstance(dtype, pl.Date | pl.Datetime):
                    values[column.name] = declared.cast(DATETIME)
                case "number" if dtype == pl.Duration:
                    values[column.name] = declared
                case "text" if dtype.is_nested() or dtype == pl.Binary:
                    values[column.name] = declared
        return values

    def _cast_plain_numbers(
        self, columns: list[pl.Series], batch: RawBatch
    ) -> dict[str, pl.Series]:
        """Convert the columns that need only a cast, which is the common case."""
        declared_names = set(batch.declared.columns)
        candidates = [
            column
            for column in columns
            if column.name not in declared_names
            if self.types.get(column.name) == "number"
            or (column.name not in self.types and not has_serial_dates(column))
        ]
        groups = _map_in_threads(self._cast_group, group_columns(candidates), batch)
        results = [result for group in groups for result in group]
        self.resolver.plain_names = {numbers.name for numbers, _ in results}
        values = {
            numbers.name: numbers
            for numbers, has_point in results
            if not has_point or self.resolver.is_decimal_point(numbers.name, batch)
        }
        self.types |= dict.fromkeys(values, "number")
        return values

    def _cast_group(self, columns: Sequence[pl.Series]) -> list[tuple[pl.Series, bool]]:
        """Return each column that a cast converts, and whether any of its cells has a point."""
        cells = stack_columns(columns)
        numbers = cells.cast(pl.Float64, strict=False)
        is_invalid = numbers.is_null() & cells.is_not_null()
        if is_invalid.any():
            is_invalid &= ~cells.is_in(find_missing_tokens(cells.filter(is_invalid)).implode())
        is_valid = [count == 0 for count in count_per_column(is_invalid, columns)]
        if not any(is_valid):
            return []
        if numbers.is_nan().any():
            numbers = numbers.fill_nan(None)
        if any(column.name not in self.types for column in columns):
            masks = map(cells.str.contains, (ZERO_PADDED_PATTERN, LONG_INTEGER_PATTERN))
            counts = (count_per_column(mask, columns) for mask in (*masks, numbers.is_not_null()))
            for index, column_counts in enumerate(zip(*counts, strict=True)):
                if columns[index].name not in self.types:
                    is_valid[index] &= column_counts[-1] > 0 and not is_code_column(*column_counts)
        point_counts = count_per_column(cells.str.contains(".", literal=True), columns)
        samples = stack_columns([column.head(SAMPLE_SIZE) for column in columns])
        evidence_counts = count_per_column(samples.str.contains(_DECIMAL_POINT), columns)
        results = []
        for index, column in enumerate(unstack_columns(numbers, columns)):
            if is_valid[index]:
                if evidence_counts[index]:
                    self.resolver.record_decimal_point(column.name)
                results.append((column, point_counts[index] > 0))
        return results

    def _parse_column(self, column: pl.Series, batch: RawBatch) -> pl.Series | None:
        """Convert a column of numbers, dates or booleans. Return None for a text column."""
        name, column = column.name, _cast_to_text(column)
        if name not in self.types:
            self.types[name] = infer_type(column)
        if (column_type := self.types[name]) not in _PARSED_TYPES:
            return None
        declared = batch.declared.get_column(name, default=None)
        if column_type == "number" and declared is not None and declared.dtype == pl.Float64:
            return declared.fill_null(self._parse_text(batch.mask_declared(column), batch))
        return self._parse_text(column, batch)

    def _parse_text(self, column: pl.Series, batch: RawBatch) -> pl.Series:
        column_type, text = self.types[column.name], nullify_missing_tokens(column)
        if column_type == "boolean":
            values = parse_booleans(text)
        else:
            values = self.resolver.parse_column(text, LOCALE_PARSERS[column_type], batch)
        if column_type == "datetime" and values.null_count() > text.null_count():
            dates = parse_serial_dates(text)
            if dates.count():
                serial, date = text.filter(dates.is_not_null())[0], dates.drop_nulls()[0]
                warning = ReadWarning(
                    "numbers were read as a spreadsheet's serial dates",
                    column=column.name,
                    examples=f"{serial} for {date:%Y-%m-%d}",
                )
                warnings.warn(warning, stacklevel=2)
            values = values.zip_with(values.is_not_null(), dates)
        if values.null_count() > text.null_count():
            is_invalid = values.is_null() & text.is_not_null()
            advice = self._get_advice(text)
            raise batch.make_cell_error(text, is_invalid, f"is not a {column_type}", **advice)
        if column_type == "number":
            self.resolver.record_unit(self.output_names[column.name], text)
        return values

    def _get_advice(self, text: pl.Series) -> dict[str, Any]:
        """Return the `ReadError` fields that suggest how to read a column that failed to parse."""
        advice = {"fix": "correct or empty the cell"}
        parser = LOCALE_PARSERS.get(self.types[text.name])
        if parser and (option := self.options.get(parser.parameter)) is not None:
            (other,) = (choice for choice in parser.choices if choice != option)
            if parser.parse_text(text, other).count() == text.count():
                return {**advice, "parameter": parser.parameter, "choices": [other]}
        if text.name in self.explicit_names:
            return advice
        return {**advice, "parameter": "types", "choices": [{text.name: "text"}]}

    def _find_missing_tokens(
        self, columns: list[pl.Series], values: dict[str, pl.Series]
    ) -> set[str]:
        """Return the tokens that are missing values in text columns."""
        if (tokens := self.options.get("missing_values")) is not None:
            return {token.lower() for token in tokens}
        tokens = set(UNAMBIGUOUS_MISSING_TOKENS)
        columns_with_tokens = [
            column
            for column in columns
            if column.dtype == pl.String and column.name in values
            if values[column.name].null_count() > column.null_count()
        ]
        for group in group_columns(columns_with_tokens):
            cells = stack_columns(group).str.strip_chars()
            tokens.update(find_missing_tokens(cells).str.to_lowercase())
        return tokens

    def _convert_text(self, column: pl.Series, _: RawBatch) -> pl.Series:
        column, missing_tokens = _cast_to_text(column), self.missing_tokens or ()
        if self.types[column.name] == "category":
            self.types[column.name] = infer_labels(column, missing_tokens)
        if (labels := self.types[column.name]) == "text":
            return canonicalize_labels(column)
        return canonicalize_labels(column, labels, missing_tokens)


def _cast_to_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        raise ReadError("the values are nested", column=column.name, fix="flatten or remove them")
    return column.cast(pl.String)


def _map_in_threads[T, U](
    function: Callable[[T], U], items: Iterable[T], batch: RawBatch
) -> list[U]:
    if batch.cells.height < _MIN_ROWS_FOR_THREADS:
        return list(map(function, items))
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(function, items))


def _narrow_to_integers(
    columns: list[pl.Series], values: dict[str, pl.Series]
) -> dict[str, pl.Series]:
    """Return as Int64 the columns that were parsed from text and hold only integers."""
    candidates = [
        column
        for column in columns
        if column.dtype == pl.String and values[column.name].dtype == pl.Float64
    ]
    narrowed = {}
    for group in group_columns(candidates):
        numbers = stack_columns([values[column.name] for column in group])
        integers = numbers.cast(pl.Int64, strict=False)
        if (is_inexact := numbers.abs() >= 2**53).any():  # Float64 has rounded these
            exact_integers = stack_columns(group).cast(pl.Int64, strict=False)
            integers = exact_integers.zip_with(is_inexact.fill_null(False), integers)
        mismatch_counts = count_per_column(integers.ne_missing(numbers), group)
        for column, count in zip(unstack_columns(integers, group), mismatch_counts, strict=True):
            if not count:
                narrowed[column.name] = column
    return narrowed
