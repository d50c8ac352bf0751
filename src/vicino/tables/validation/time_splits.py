"""Validation that predicts later rows from earlier ones."""

import numpy as np
from numpy import ndarray

from vicino.exceptions import TableError
from vicino.tables.column_types import DateColumn, NumberColumn
from vicino.tables.conversion import SeriesByName
from vicino.tables.inputs import get_series
from vicino.tables.schema import Column, ColumnProfile
from vicino.tables.training_set import TrainingSet

Split = tuple[ndarray, ndarray]  # indices of the training rows, and of the test rows

FORWARD_PERIOD_COUNT = 10
GROUP_FOLD_COUNT = 3


def convert_times(table: SeriesByName, columns: list[Column], name: str) -> ndarray:
    """Return the column `name` as numbers in time order, whether or not it is compared."""
    series = get_series(table, name, "time_column")
    column = next(column for column in columns if column.name == name)
    try:
        if not column.is_ordinal:
            column_type = NumberColumn if series.dtype.is_numeric() else DateColumn
            column = column_type.from_declaration(ColumnProfile(name, series))
        return column.convert_values(series)
    except TableError as error:
        error.parameter = "time_column"
        raise


def assign_periods(times: ndarray, period_count: int) -> ndarray:
    """Return each row's period, from 0: contiguous in time, and of about equal row counts.

    Rows with equal times share a period. Rows with no time are in the first.
    """
    _, time_ids, sizes = np.unique(
        np.nan_to_num(times, nan=-np.inf), return_inverse=True, return_counts=True
    )
    periods = (sizes.cumsum() - sizes / 2) * period_count // len(times)
    return np.unique(periods, return_inverse=True)[1][time_ids]


def make_forward_splits(data: TrainingSet, split_count: int, min_train_size: int) -> list[Split]:
    """Return a split for each of the last periods, which trains on the periods before it.

    The list is empty if `data` has no times, or no period has `min_train_size` earlier rows.
    """
    if data.times is None:
        return []
    periods, groups = assign_periods(data.times, FORWARD_PERIOD_COUNT), data.get_holdout_groups()
    splits = []
    for period in np.unique(periods)[-split_count:]:
        is_train, is_test = periods < period, periods == period
        if groups is not None and np.isin(groups[is_train], groups[is_test]).any():
            # Groups span periods, so only some can be tested if any are to be left to train on.
            test_groups = np.unique(groups[is_test])
            test_groups = test_groups[period % len(test_groups) % GROUP_FOLD_COUNT :]
            is_held_out = np.isin(groups, test_groups[::GROUP_FOLD_COUNT])
            is_train, is_test = is_train & ~is_held_out, is_test & is_held_out
        if is_train.sum() >= min_train_size:
            splits.append((np.flatnonzero(is_train), np.flatnonzero(is_test)))
    return splits
