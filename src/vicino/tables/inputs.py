"""Validate the `X`, `y` and `groups` of a table estimator."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
from numpy import ndarray
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from vicino.exceptions import TableError, TableWarning
from vicino.learn.targets import checked_y
from vicino.tables.conversion import Series, SeriesByName, format_label, get_series_by_name
from vicino.utils.missing_values import is_missing_token
from vicino.utils.warning import warn_caller


def validate_table(
    X: Any, names: Sequence[str] | None = None, estimator_name: str = "the model"
) -> SeriesByName:
    """Return the columns of `X`. An array's columns take `names`, or else "0", "1" and so on."""
    if nw.dependencies.is_into_dataframe(X):
        return get_series_by_name(X)
    if X is None:
        raise TableError("must be a table, not None", parameter="X")
    import polars as pl

    if isinstance(X, pl.LazyFrame):
        return get_series_by_name(X.collect())
    if isinstance(X, Mapping) and not sparse.issparse(X):
        columns = {str(name): values for name, values in X.items()}
        return get_series_by_name(pl.DataFrame(columns, strict=False))
    if np.ma.is_masked(X):
        X = np.where(X.mask, None, X.data)
    arrays = check_array(X, dtype=None, ensure_all_finite=False).T
    if names is not None and len(names) != len(arrays):
        expected = f"{estimator_name} is expecting {len(names)} features as input"
        raise TableError(f"has {len(arrays)} features, but {expected}", parameter="X")
    if arrays.dtype.kind == "O":
        arrays = [["" if _is_missing(v) else format_label(v) for v in array] for array in arrays]
    columns = dict(zip(names or map(str, range(len(arrays))), arrays, strict=True))
    return get_series_by_name(pl.DataFrame(columns))


def count_rows(table: SeriesByName, min_row_count: int) -> int:
    """Return the number of rows, or raise if fitting needs more."""
    if not table:
        raise TableError("No column can be used (the table has none)")
    if (row_count := len(next(iter(table.values())))) < min_row_count:
        problem = f"the table has {row_count} sample(s)"  # scikit-learn's checks match this
        raise TableError(f"Fitting needs at least {min_row_count} rows, but {problem}")
    return row_count


def get_series(table: SeriesByName, name: str, parameter: str) -> Series:
    """Return the column `name`, which is the value of `parameter`."""
    if name not in table:
        raise TableError(f"is not among {list(table)}", parameter=parameter, column=name)
    return table[name]


def get_target_name(y: Any) -> str | None:
    """Return `y` if it is a name, or else the name of a series or of a one-column frame."""
    if isinstance(y, str):
        return y
    is_frame = nw.dependencies.is_into_dataframe(y)
    name = next(iter(get_series_by_name(y)), None) if is_frame else getattr(y, "name", None)
    return name if isinstance(name, str) and name else None


def validate_targets(
    model: Any, table: SeriesByName, y: Any, row_count: int, is_regression: bool
) -> tuple[ndarray, ndarray]:
    """Return the targets that are not missing, and their row numbers."""
    name = get_target_name(y)
    make_error = partial(TableError, parameter="y", column=name)
    if isinstance(y, str):
        y = get_series(table, y, "y").to_numpy()
    elif isinstance(y, list | tuple) and any(map(_is_missing, y)):
        y = np.array(y, object)  # or NumPy would convert a NaN among strings to "nan"
    y = column_or_1d(checked_y(model, y, row_count), warn=True)
    if is_regression and y.dtype.kind in "OU":
        texts = [str(value).strip() for value in y.tolist()]
        try:
            y = np.array([np.nan if is_missing_token(text) else float(text) for text in texts])
        except ValueError as error:
            raise make_error(f"must hold numbers: {error}") from None
    if is_regression and y.dtype.kind not in "fiub":
        raise make_error(f"must hold numbers, not {y.dtype}")
    if y.dtype.kind == "f" and np.isinf(y).any():
        raise make_error(f"is infinite in row {np.isinf(y).argmax()}")
    is_missing = _find_missing_values(y)
    if is_missing.all():
        raise make_error("is missing (NaN) in every row")
    if is_missing.any():
        problem = f"is missing in {is_missing.sum()} of {row_count} rows, which are left out"
        examples = f"rows {np.flatnonzero(is_missing)[:5].tolist()}"
        warn_caller(TableWarning(problem, parameter="y", column=name, examples=examples))
    return y[~is_missing], np.flatnonzero(~is_missing)


def encode_groups(table: SeriesByName, groups: Any, row_count: int, rows: ndarray) -> ndarray:
    """Return the group code of each of `rows`. `groups` is an array or the name of a column."""
    name = groups if isinstance(groups, str) else None
    make_error = partial(TableError, parameter="groups", column=name)
    groups = np.asarray(groups if name is None else get_series(table, name, "groups").to_numpy())
    if groups.shape != (row_count,):
        raise make_error(f"has shape {groups.shape}, but X has {row_count} rows")
    groups = groups[rows]
    if (is_missing := _find_missing_values(groups)).any():
        raise make_error(f"is missing in row {rows[is_missing.argmax()]}")
    sortable = groups.astype(str) if groups.dtype == object else groups
    distinct, codes = np.unique(sortable, return_inverse=True)
    if len(distinct) < 2:
        raise make_error("holds a single group, so there is none to hold out")
    return codes


def _find_missing_values(values: ndarray) -> ndarray:
    if values.dtype.kind in "OU":
        return np.fromiter(map(_is_missing, values.tolist()), bool, len(values))
    return values != values


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return str(value) in ("None", "nan", "<NA>", "NaT")
