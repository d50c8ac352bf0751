"""The region that the training rows cover. Calibration says nothing about a query outside it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy import ndarray

from vicino.exceptions import TableWarning
from vicino.tables.schema import Column, expand_columns
from vicino.utils.warning import warn_caller

RANGE_MARGIN = 0.5  # a value is outside if it is beyond the training range by this fraction of it
MAX_MISSING_COLUMN_FRACTION, MAX_MISSING_WEIGHT_FRACTION = 0.7, 0.5
SAMPLE_ROW_COUNT = 10_000


@dataclass(frozen=True)
class TrainingDomain:
    """The arrays have one entry for each value column."""

    names: list[str]
    lower_bounds: ndarray
    upper_bounds: ndarray
    weights: ndarray  # (value_count, 2): each one's fraction of the columns, and of their weight
    max_missing_fractions: ndarray  # (2,)

    @classmethod
    def fit(
        cls, columns: list[Column], values: ndarray, column_weights: Mapping[str, float]
    ) -> Self:
        """Measure the training rows, which are in random order."""
        value_columns = expand_columns(columns)
        widths = np.array([column.width for column in value_columns])
        weights = np.array([column_weights[column.name] for column in value_columns])
        weights = np.c_[weights > 0, weights] / widths[:, None]
        weights /= weights.sum(axis=0).clip(min=1e-300)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        has_range = np.array([not column.is_categorical for column in value_columns])
        with np.errstate(over="ignore"):
            is_bounded = has_range & (high > low) & (weights[:, 1] > 0)
            margin = np.where(is_bounded, RANGE_MARGIN * (high - low), np.inf)
            low, high = low - margin, high + margin
        # In a table that is mostly missing values, such queries are ordinary.
        training_fractions = (
            np.quantile(np.isnan(values[:SAMPLE_ROW_COUNT]) @ weights, 0.99, axis=0) + 1e-9
        )
        limits = np.maximum(
            training_fractions, [MAX_MISSING_COLUMN_FRACTION, MAX_MISSING_WEIGHT_FRACTION]
        )
        return cls([column.name for column in value_columns], low, high, weights, limits)

    def detect_outside_rows(self, values: ndarray) -> ndarray:
        """Return a mask of the queries outside the domain, and warn with the columns at fault."""
        is_beyond = (values < self.lower_bounds) | (values > self.upper_bounds)
        is_missing = np.isnan(values)
        is_sparse = (is_missing @ self.weights > self.max_missing_fractions).any(axis=1)
        self._warn_rows(is_beyond, "Values are far outside the training data's range")
        self._warn_rows(is_missing & is_sparse[:, None], "Most of the compared values are missing")
        return is_beyond.any(axis=1) | is_sparse

    def _warn_rows(self, is_at_fault: ndarray, problem: str) -> None:
        if not is_at_fault.any():
            return
        rows = np.flatnonzero(is_at_fault.any(axis=1))
        names = list(dict.fromkeys(self.names[i] for i in np.flatnonzero(is_at_fault.any(axis=0))))
        warn_caller(
            TableWarning(
                f"{problem} in columns {names}. Those predictions are unreliable, and their "
                "intervals or sets are wider",
                examples=f"at row indices {rows[:5].tolist()} ({len(rows):,} in all)",
            )
        )
