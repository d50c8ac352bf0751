"""The column types. To add one, subclass `Column` and list it in `COLUMN_TYPES`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy import ndarray

from vicino.exceptions import TableError, TableWarning
from vicino.tables import conversion
from vicino.tables.conversion import TIME_OF_DAY_PATTERN, Series
from vicino.tables.encoding.column_encoders import ColumnEncoding
from vicino.tables.schema import DECLARED_REASON, Column, ColumnProfile
from vicino.utils.identifiers import has_codes, is_mostly_distinct, is_numeric_identifier
from vicino.utils.missing_values import BOOLEAN_LITERALS
from vicino.utils.warning import warn_caller

NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]?inf")
ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?")


def _match_all(pattern: re.Pattern[str], texts: list[str]) -> bool:
    """Return whether there are `texts`, and `pattern` matches each in full."""
    return bool(texts) and all(map(pattern.fullmatch, texts))


@dataclass
class IgnoredColumn(Column):
    kind = "ignored"
    width = 0

    @classmethod
    def infer_column(cls, profile: ColumnProfile) -> Column | None:
        series = profile.series
        if conversion.is_nested(series):
            return cls(profile.name, "lists, records or bytes cannot be compared")
        # These checks avoid formatting every value as a label.
        if profile.is_numeric or (series.dtype == nw.Datetime and series.n_unique() > 1):
            return None
        is_constant = len(set(profile.factorization[0])) < 2
        return cls.from_constant(profile.name, bool(profile.levels)) if is_constant else None

    @classmethod
    def from_constant(cls, name: str, has_value: bool) -> Self:
        return cls(name, "constant" if has_value else "always missing")


@dataclass
class NumberColumn(Column):
    kind = "number"
    is_ordinal = True

    @classmethod
    def infer_column(cls, profile: ColumnProfile) -> Column | None:
        """Return the column, which is ignored if its numbers are a constant or an id."""
        if not (profile.is_numeric or cls._has_numeric_text(profile)):
            return None
        name, values = profile.name, conversion.convert_numbers(profile.series)
        missing_count = int(np.isnan(values).sum())
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) + bool(missing_count) < 2:
            return IgnoredColumn.from_constant(name, len(distinct) > 0)
        if is_numeric_identifier(name, distinct, len(values)):
            if len(distinct) == len(values):
                return IgnoredColumn(name, "a row id: named like one, and unique", is_row_id=True)
            return IgnoredColumn(name, f"an id: {len(distinct)} values in {len(values)} rows")
        reason = "numeric" if profile.is_numeric else "text that holds numbers"
        return cls(name, f"{reason}, {missing_count} missing" if missing_count else reason)

    @staticmethod
    def _has_numeric_text(profile: ColumnProfile) -> bool:
        if not profile.is_text:
            return False
        texts = profile.present_levels
        return _match_all(NUMBER_PATTERN, texts) and not has_codes(texts)

    def convert_values(self, *series: Series) -> ndarray:
        return conversion.convert_numbers(*series)


@dataclass
class BooleanColumn(Column):
    kind = "boolean"

    @classmethod
    def infer_column(cls, profile: ColumnProfile) -> Column | None:
        if profile.is_text and all(level.lower() in BOOLEAN_LITERALS for level in profile.levels):
            return cls(profile.name, "true or false")
        return None

    def convert_values(self, *series: Series) -> ndarray:
        return conversion.convert_booleans(*series)

    def get_reader_type(self) -> Any:
        return "boolean"


@dataclass
class DateColumn(Column):
    """Dates, or times of day."""

    kind = "date"
    is_ordinal = True

    day_first: bool | None = None  # for text such as 1/2/2024; None if training did not show it

    @classmethod
    def infer_column(cls, profile: ColumnProfile) -> Column | None:
        if profile.series.dtype == nw.Datetime:
            return cls(profile.name, "dates")
        texts = profile.present_levels if profile.is_text else []
        if _match_all(TIME_OF_DAY_PATTERN, texts):
            return cls(profile.name, "times of day", is_time_of_day=True)
        if _match_all(ISO_DATE_PATTERN, texts):
            return cls(profile.name, "dates")
        if not conversion.has_date_sample(texts):
            return None
        day_first = conversion.detect_day_first(texts)
        if None in conversion.parse_dates(texts, day_first):
            return None
        order = {None: "", True: ", day first", False: ", month first"}[day_first]
        return cls(profile.name, f"text that holds dates{order}", day_first)

    @classmethod
    def from_declaration(cls, *profiles: ColumnProfile) -> Self:
        (profile,) = profiles
        texts = [] if profile.series.dtype == nw.Datetime else profile.present_levels
        is_time_of_day = _match_all(TIME_OF_DAY_PATTERN, texts)
        day_first = conversion.detect_day_first(texts)
        return cls(profile.name, DECLARED_REASON, day_first, is_time_of_day=is_time_of_day)

    @property
    def has_dates(self) -> bool:
        return not self.is_time_of_day

    def convert_values(self, *series: Series) -> ndarray:
        return conversion.convert_dates(series[0], self.day_first)

    def get_reader_type(self) -> Any:
        return "text" if self.is_time_of_day else "datetime"


@dataclass
class _LeveledColumn(Column):
    """A column whose values are indices into `levels`."""

    levels: list[str]

    def _convert_labels(self, series: Series, unseen_code: float, treatment: str) -> ndarray:
        codes = {level: float(code) for code, level in enumerate(self.levels)} | {"": np.nan}
        labels, row_codes = conversion.factorize_series(series)
        if unseen := sorted(set(labels) - codes.keys()):
            problem = f"holds values not seen in training, which {treatment}"
            warn_caller(TableWarning(problem, column=self.name, examples=str(unseen[:3])))
        return np.array([codes.get(label, unseen_code) for label in labels])[row_codes]

    def get_reader_type(self) -> Any:
        return self.levels


@dataclass
class OrderedColumn(_LeveledColumn):
    kind = "ordered"
    is_ordinal = True

    @classmethod
    def infer_column(cls, profile: ColumnProfile) -> Column | None:
        if nw.is_ordered_categorical(profile.series):
            return cls(profile.name, "declared as ordered", cls._get_dtype_levels(profile.series))
        return None

    @classmethod
    def from_declaration(cls, *profiles: ColumnProfile) -> Self:
        (profile,) = profiles
        if nw.is_ordered_categorical(profile.series):
            return cls(profile.name, DECLARED_REASON, cls._get_dtype_levels(profile.series))
        if all(map(NUMBER_PATTERN.fullmatch, profile.levels)):
            return cls(profile.name, DECLARED_REASON, sorted(profile.levels, key=float))
        problem = "has no known order; give its levels as a list"
        raise TableError(problem, parameter="kinds", column=profile.name)

    @classmethod
    def from_levels(cls, profile: ColumnProfile, ordered_values: Iterable[Any]) -> Self:
        levels = list(map(conversion.format_label, ordered_values))
        if unlisted := sorted(set(profile.levels) - set(levels)):
            problem = f"holds {unlisted[:5]}, which its list of levels omits"
            raise TableError(problem, parameter="kinds", column=profile.name)
        return cls(profile.name, DECLARED_REASON, levels)

    @staticmethod
    def _get_dtype_levels(series: Series) -> list[str]:
        dtype = series.dtype
        categories = dtype.categories if isinstance(dtype, nw.Enum) else series.cat.get_categories()
        return list(map(conversion.format_label, categories))

    def convert_values(self, *series: Series) -> ndarray:
        return self._convert_labels(series[0], np.nan, "count as missing")  # they have no rank


@dataclass
class CategoryColumn(_LeveledColumn):
    kind = "category"
    is_categorical = True

    @classmethod
    def infer_column(cls, profile: ColumnProfile) -> Column:
        """Return the column, which is ignored if most of its labels are distinct."""
        name, levels = profile.name, profile.levels
        if profile.series.dtype == nw.Categorical:
            return cls(name, "declared as categorical", levels)
        labels, row_codes = profile.factorization
        present_count = int(np.array([bool(label) for label in labels])[row_codes].sum())
        if is_mostly_distinct(len(levels), present_count):
            counts = f"{len(levels)} values in {present_count} rows"
            return IgnoredColumn(name, f"an id or free text: {counts}")
        return cls(name, f"text with {len(levels)} values", levels)

    @classmethod
    def from_declaration(cls, *profiles: ColumnProfile) -> Self:
        return cls(profiles[0].name, DECLARED_REASON, profiles[0].levels)

    def convert_values(self, *series: Series) -> ndarray:
        return self._convert_labels(series[0], -1.0, "match no level")


@dataclass
class LocationColumn(Column):
    """A point on the globe. `name` is that of the latitude."""

    kind = "location"
    source_count = 2
    width = 3

    longitude: str

    @classmethod
    def from_declaration(cls, *profiles: ColumnProfile) -> Self:
        latitude, longitude = profiles
        return cls(latitude.name, DECLARED_REASON, longitude.name)

    @property
    def source_names(self) -> list[str]:
        return [self.name, self.longitude]

    def convert_values(self, *series: Series) -> ndarray:
        return conversion.convert_locations(*series)

    def fit_encodings(self, value_columns: ndarray, distance: str) -> list[ColumnEncoding]:
        # The mixed distance would scale each coordinate separately, and so distort the sphere.
        return super().fit_encodings(
            value_columns, "euclidean" if distance == "mixed" else distance
        )


# Inference tries the types in this order. `CategoryColumn` accepts any column, so it is last.
COLUMN_TYPES: dict[str, type[Column]] = {
    column_type.kind: column_type
    for column_type in (
        IgnoredColumn,
        NumberColumn,
        BooleanColumn,
        DateColumn,
        LocationColumn,
        OrderedColumn,
        CategoryColumn,
    )
}
