"""Convert X to rows for the index, or raise an error that names the row and column."""

import sys
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy import ndarray
from scipy import sparse
from sklearn.utils.validation import validate_data

from vicino.utils.arrays import Rows
from vicino.utils.mapped_file import is_read_only_map
from vicino.utils.parallel import make_row_slices, run_parallel_chunked
from vicino.utils.time_values import convert_to_floats, get_time_dtype


def validate_rows(
    estimator: Any, X: Any, *, reset: bool, take_ownership: bool, thread_count: int
) -> Rows:
    """Return X in a dtype that holds its values exactly.

    `reset` records the feature count and names. `take_ownership` copies X unless it is a
    read-only memory map.
    """
    if reset:
        vars(estimator).pop("_time_dtype_in_", None)
    if _is_plain_array(estimator, X, reset):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if not take_ownership and X.size < 1 << 14 and X.dtype.char in "fd":
            _check_values(estimator, X)
            return X
        rows = X
    else:
        rows = _validate_with_sklearn(estimator, _convert_tensor(X), reset)
    if sparse.issparse(rows):
        # A callable metric gets rows of the caller's class, which decides what `*` means.
        keeps_matrix = callable(estimator.metric) and sparse.isspmatrix(rows)
        csr_class = sparse.csr_matrix if keeps_matrix else sparse.csr_array
        rows = csr_class(rows, dtype=float, copy=take_ownership or not rows.has_canonical_format)
        rows.sum_duplicates()
        if max(rows.nnz, *rows.shape) < 2**31:  # scikit-learn's sparse distances take no other
            rows.indices = rows.indices.astype(np.int32, copy=False)
            rows.indptr = rows.indptr.astype(np.int32, copy=False)
        _check_values(estimator, rows)
        return rows

    dtype = get_storage_dtype(rows.dtype)
    in_place = rows.dtype == dtype and (not take_ownership or is_read_only_map(rows))
    stored = rows if in_place else np.empty(rows.shape, dtype)

    def copy_and_check(part: slice) -> None:
        if not in_place:
            stored[part] = rows[part]
        if may_be_invalid and not _get_valid_mask(estimator, stored[part]).all():
            invalid_slices.append(part)

    invalid_slices: list[slice] = []
    may_be_invalid = rows.dtype.kind == "f" or estimator.metric == "precomputed"
    run_parallel_chunked(copy_and_check, make_row_slices(rows.shape), thread_count)
    if invalid_slices:  # report the first, whichever thread found it
        first = min(invalid_slices, key=lambda part: part.start)
        _check_values(estimator, stored[first], first.start)
    return stored


def _convert_tensor(X: Any) -> Any:
    """Return a PyTorch tensor as an array. NumPy lacks some of the narrow floats."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(X, torch.Tensor):
        return X
    return (X.float() if X.is_floating_point() and X.itemsize < 4 else X).numpy(force=True)


def _is_plain_array(estimator: Any, X: Any, reset: bool) -> bool:
    """Return whether scikit-learn's checks, which cost more than a small job, can be skipped."""
    return (
        type(X) is ndarray
        and X.dtype.kind in "fiub"
        and X.ndim == 2
        and X.size > 0
        and (reset or X.shape[1] == estimator.n_features_in_)
        and not hasattr(estimator, "feature_names_in_")
    )


def _validate_with_sklearn(estimator: Any, X: Any, reset: bool) -> Rows:
    if np.ma.is_masked(X):
        X = np.ma.filled(X.astype(float), np.nan)
    if (
        estimator.metric == "precomputed"
        and sparse.issparse(X)
        and X.format in ("bsr", "dia", "dok")
    ):
        raise TypeError(
            f"Sparse matrix in {X.format!r} format is not supported due to its handling of "
            "explicit zeros. Use CSR."
        )
    try:
        rows = validate_data(
            estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False
        )
        return rows if rows.dtype.kind in "fiub" else _convert_to_numbers(estimator, rows, reset)
    except (ValueError, TypeError) as error:
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            validate_data(estimator, X, reset=reset, skip_check_array=True)  # wrong names first
            for name, dtype in frame.schema.items():
                if not (dtype.is_numeric() or dtype == nw.Boolean):
                    raise ValueError(f"Column {name!r} of X holds {dtype}, not numbers.") from error
        raise


def _convert_to_numbers(estimator: Any, rows: ndarray, reset: bool) -> ndarray:
    """Times become counts of the unit that they had in `fit`."""
    if rows.dtype.kind not in "OmM":
        raise ValueError(f"X holds {rows.dtype}, not numbers.")
    if reset and (time_dtype := get_time_dtype(rows)):
        estimator._time_dtype_in_ = time_dtype
    return convert_to_floats(rows, getattr(estimator, "_time_dtype_in_", None), "X")


def get_storage_dtype(dtype: np.dtype) -> type:
    if dtype.itemsize == 1 and dtype.kind in "ub":
        return np.uint8
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def _get_valid_mask(estimator: Any, values: ndarray) -> ndarray:
    is_valid = ~np.isinf(values) if estimator.metric == "nan_euclidean" else np.isfinite(values)
    if estimator.metric == "precomputed":
        is_valid &= values >= 0
    return is_valid


def _check_values(estimator: Any, rows: Rows, first_row: int = 0) -> None:
    values = rows if isinstance(rows, ndarray) else rows.data
    is_valid = _get_valid_mask(estimator, values)
    if np.count_nonzero(is_valid) == is_valid.size:
        return
    index = is_valid.argmin()
    if isinstance(rows, ndarray):
        row, column = divmod(index, rows.shape[1])
    else:
        row, column = rows.indptr.searchsorted(index, "right") - 1, rows.indices[index]
    names = getattr(estimator, "feature_names_in_", None)
    location = f"row {first_row + row}, column {column if names is None else repr(names[column])}"
    if np.isnan(values.flat[index]):
        raise ValueError(
            f"Input X contains NaN at {location}. Fill it in, or use metric='nan_euclidean'."
        )
    if np.isinf(values.flat[index]):
        raise ValueError(f"Input X contains infinity at {location}.")
    raise ValueError(
        f"Negative values in data passed to precomputed distance matrix, at {location}."
    )
