"""Validate y and sample_weight, and encode class labels."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy import ndarray
from scipy import sparse

MAX_COUNTED_LABEL = 2**20  # integer labels below this magnitude are encoded by counting


def validate_y(estimator: object, y: Any, row_count: int) -> ndarray:
    """Return y as an array of shape (row_count,) or (row_count, output_count)."""
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, but the target y "
            "is None."
        )
    if np.ma.is_masked(y):
        raise ValueError(f"Input y is masked at row {y.mask.nonzero()[0][0]}.")
    raw_y, y = y, y.toarray() if sparse.issparse(y) else np.asarray(y)
    if y.dtype.kind == "U" and isinstance(raw_y, list | tuple) and (y == "nan").any():
        y = np.array(raw_y, object)  # NumPy converts a NaN among strings to "nan"
    if y.dtype == object and _is_numeric_frame(raw_y):
        y = np.array(y.tolist())  # pandas gives objects for nullable or mixed dtypes
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(
            f"y must have shape (n_samples,) or (n_samples, n_outputs), not {y.shape}."
        )
    if len(y) != row_count:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {row_count} rows, "
            f"and y has {len(y)}."
        )
    return y


def _is_numeric_frame(y: Any) -> bool:
    return nw.dependencies.is_pandas_dataframe(y) and all(d.kind in "fiub" for d in y.dtypes)


def validate_sample_weight(sample_weight: Any, row_count: int) -> ndarray | None:
    if sample_weight is None:
        return None
    if np.ma.is_masked(sample_weight):
        sample_weight = sample_weight.astype(float).filled(np.nan)
    weights = np.asarray(sample_weight).astype(float)
    weights = weights if weights.ndim else np.full(row_count, weights)
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {row_count} rows.")
    if not (is_valid := np.isfinite(weights) & (weights >= 0)).all():
        row = is_valid.argmin()
        raise ValueError(
            f"sample_weight must be finite and not negative: row {row} is {weights[row]}."
        )
    return weights


def check_finite_targets(values: ndarray) -> None:
    if not (is_finite := np.isfinite(values)).all():
        index = np.unravel_index(is_finite.argmin(), values.shape)
        description = "NaN" if np.isnan(values[index]) else "infinity"
        raise ValueError(f"Input y contains {description} at row {index[0]}.")


def encode_labels(labels: ndarray) -> tuple[ndarray, ndarray]:
    """Return the sorted classes and each label's code, without sorting the rows if possible."""
    if labels.dtype.kind == "O":
        return _encode_objects(labels)
    if labels.dtype.kind in "fMm":
        check_finite_targets(labels)
    if labels.dtype.kind == "f" and (is_fraction := labels != np.rint(labels)).any():
        raise _make_continuous_error(labels[is_fraction.argmax()])
    if labels.dtype.kind in "fiub":
        low, high = int(labels.min()), int(labels.max())
        if -MAX_COUNTED_LABEL < low <= high < MAX_COUNTED_LABEL:
            offsets = labels.astype(np.intp, copy=False)
            offsets = offsets - low if low else offsets
            occurs = np.bincount(offsets[:4096], None, high - low + 1) > 0
            if not occurs.all():
                occurs = np.bincount(offsets) > 0
            classes = (np.flatnonzero(occurs) + low).astype(labels.dtype)
            return classes, offsets if occurs.all() else (np.cumsum(occurs) - 1)[offsets]
    return np.unique(labels, return_inverse=True)


def _encode_objects(labels: ndarray) -> tuple[ndarray, ndarray]:
    items = labels.tolist()
    distinct = dict.fromkeys(items)
    for label in distinct:
        equals_itself = label == label  # False for NaN, and NA for pandas' NA
        if label is None or (equals_itself is not True and equals_itself is not np.True_):
            row = next(row for row, item in enumerate(items) if item is label)
            raise ValueError(f"Input y contains NaN or a missing label at row {row}.")
        if isinstance(label, float) and not label.is_integer():
            raise _make_continuous_error(label)
    try:
        code_by_label = {label: code for code, label in enumerate(sorted(distinct))}
    except TypeError as error:
        raise ValueError(f"Unknown label type: the labels in y cannot be sorted: {error}") from None
    codes = np.fromiter(map(code_by_label.__getitem__, items), np.intp, len(items))
    return np.fromiter(code_by_label, object, len(code_by_label)), codes


def _make_continuous_error(example: float) -> ValueError:
    return ValueError(
        f"Unknown label type: continuous. y has values such as {example}, where a classifier "
        "expects classes. Use a regressor to predict numbers."
    )


def merge_classes(classes: ndarray, new_classes: ndarray) -> ndarray:
    if isinstance(classes[0], str) != isinstance(new_classes[0], str):
        raise ValueError(
            f"y has labels such as {new_classes[0]!r}, but the model's are like {classes[0]!r}."
        )
    return np.union1d(classes, new_classes)
