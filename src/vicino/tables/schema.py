"""The interface of a column type, and the conversion of a table by its list of columns."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np
from numpy import ndarray

from vicino.exceptions import TableError
from vicino.tables.conversion import Series, SeriesByName, factorize_series
from vicino.tables.encoding.column_encoders import (
    ColumnEncoding,
    compute_std,
    fit_discrete_encoding,
    fit_linear_encodings,
    fit_robust_encoding,
)
from vicino.utils.missing_values import is_missing_token

DECLARED_REASON = "set by you"


@dataclass
class ColumnProfile:
    """A training column, with summaries that are computed on first use."""

    name: str
    series: Series

    @property
    def is_numeric(self) -> bool:
        return self.series.dtype.is_numeric() or self.series.dtype == nw.Duration

    @cached_property
    def factorization(self) -> tuple[list[str], ndarray]:
        return factorize_series(self.series)

    @cached_property
    def levels(self) -> list[str]:
        """The sorted distinct labels, except the empty one."""
        return sorted(set(self.factorization[0]) - {""})

    @cached_property
    def present_levels(self) -> list[str]:
        """`levels` without missing-value tokens, such as "NA"."""
        return [level for level in self.levels if not is_missing_token(level)]

    @property
    def is_text(self) -> bool:
        """Whether the dtype leaves the column's type open, so that its labels determine it."""
        dtype = self.series.dtype
        return not (self.is_numeric or dtype in (nw.Datetime, nw.Categorical, nw.Enum))


@dataclass
class Column:
    """One column of a fitted model. Each subclass in `column_types` is one column type.

    The defaults of the methods suit one number for each row. A model file stores every field, so
    a field's type must be `list[str]`, or a union of `str`, `bool`, `int`, `float` and None.
    """

    kind: ClassVar[str]  # the type's name in `kinds` and in model files
    source_count: ClassVar[int] = 1  # the number of the table's columns that it reads
    width: ClassVar[int] = 1  # the number of value columns that it converts them to
    is_categorical: ClassVar[bool] = False  # its values are codes, with no order or range
    is_ordinal: ClassVar[bool] = False  # its values can order the rows in time

    name: str
    reason: str  # why it has this type; for display only
    _: KW_ONLY
    is_row_id: bool = False  # an inferred unique id, which explanations show
    is_time_of_day: bool = False  # seconds since midnight

    @classmethod
    def infer_column(cls, profile: ColumnProfile) -> Column | None:
        """Return the column if the data suggests this type, or None to try the next type."""
        return None

    @classmethod
    def from_declaration(cls, *profiles: ColumnProfile) -> Self:
        """Return the column for `source_count` profiles to which `kinds` gives this type."""
        return cls(profiles[0].name, DECLARED_REASON)

    @property
    def source_names(self) -> list[str]:
        """The names of the table's columns that `convert_values` takes."""
        return [self.name]

    @property
    def has_dates(self) -> bool:
        """Whether it is a candidate for `time_column="auto"`."""
        return False

    def convert_values(self, *series: Series) -> ndarray:
        """Return float64 values of shape (row_count,) or (width, row_count), NaN where missing."""
        raise NotImplementedError

    def fit_encodings(self, value_columns: ndarray, distance: str) -> list[ColumnEncoding]:
        """Return the encoding of each of the training `value_columns` (width, row_count)."""
        if self.is_categorical or distance == "hamming":
            return [fit_discrete_encoding(self.name, values) for values in value_columns]
        if distance == "mixed":
            return [fit_robust_encoding(self.name, values) for values in value_columns]
        compute_scale = np.ptp if distance == "gower" else compute_std
        return fit_linear_encodings(self.name, value_columns, compute_scale)

    def get_reader_type(self) -> Any:
        """Return the `vicino.files.ColumnType` with which to read each source from a file."""
        return "number"


def expand_columns(columns: list[Column]) -> list[Column]:
    """Return the column that each value column belongs to."""
    return [column for column in columns for _ in range(column.width)]


def convert_table(table: SeriesByName, columns: list[Column]) -> ndarray:
    """Return the values (row_count, value_count) of `columns`, which are matched by name."""
    compared = [column for column in columns if column.width]
    names = [name for column in compared for name in column.source_names]
    if absent := [name for name in names if name not in table]:
        others = f", as are {absent[1:]}" if absent[1:] else ""
        raise TableError(f"is needed by the model but absent from X{others}", column=absent[0])
    values = np.empty((len(table[names[0]]), len(expand_columns(compared))), order="F")
    start = 0
    for column in compared:
        sources = (table[name] for name in column.source_names)
        values.T[start : start + column.width] = column.convert_values(*sources)
        start += column.width
    return values
