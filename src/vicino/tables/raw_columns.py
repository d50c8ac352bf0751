"""The training table's original values, as plain data, for explanations to quote."""

from dataclasses import dataclass
from typing import Self

import narwhals as nw
import numpy as np
from numpy import ndarray

from vicino.tables.conversion import Series, factorize_series


@dataclass
class RawColumn:
    """One column: its numbers, or each row's index into `texts`."""

    values: ndarray
    texts: list[str] | None = None

    @classmethod
    def from_series(cls, series: Series) -> Self:
        has_numpy_dtype = series.dtype.is_float() or (
            (series.dtype.is_integer() or series.dtype == nw.Boolean) and not series.null_count()
        )
        if has_numpy_dtype and (values := np.array(series.to_numpy())).dtype != object:
            return cls(values)
        texts, codes = factorize_series(series)
        return cls(codes.astype(np.min_scalar_type(len(texts))), texts)

    def __getitem__(self, rows: ndarray) -> ndarray:
        """Return the values of `rows`. A missing one is NaN among numbers, and None among text."""
        if self.texts is None:
            return self.values[rows]
        return np.array([self.texts[code] or None for code in self.values[rows]], object)
