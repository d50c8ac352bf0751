"""The record of a base estimator. Deserializing runs an ordinary fit, with all of its checks."""

import re
import warnings
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse
from sklearn.base import is_classifier, is_regressor

from vicino.estimators.parameters import check_parameters
from vicino.estimators.row_labels import take_labels
from vicino.files.model.validation import (
    ANY_SIZE,
    Record,
    check_field,
    validate_array,
    validate_floats,
    validate_indices,
    validate_integer,
    validate_labels,
)
from vicino.utils.arrays import Rows
from vicino.utils.transaction import read_snapshot


@read_snapshot
def serialize_model(model: Any) -> Record:
    params = model.get_params(deep=False) | {"device": str(model.device)}
    check_parameters(model, **params)
    record = {
        "settings": params,
        # The metric that is searched, which `set_params` does not change after `fit`.
        "metric": model.effective_metric_,
        "metric_params": model.effective_metric_params_,
        "rows": _serialize_rows(model._index.rows),
        "pooled_rows": model._index.deduplicated_row_count,
        "feature_names": getattr(model, "feature_names_in_", None),
        "feature_time_dtype": getattr(model, "_time_dtype_in_", None),
        "row_labels": _serialize_row_labels(model._row_labels, model.n_samples_fit_),
    }
    if not (is_classifier(model) or is_regressor(model)):
        return record
    targets = model._targets
    record["targets"] = targets.values if targets.is_2d else targets.values[:, 0]
    record["sample_weight"] = targets.weights
    if is_regressor(model):
        return record | {
            "fitted_for_median": not targets.can_average,
            "target_time_dtype": targets.time_dtype,
        }
    record |= {"classes": targets.classes, "class_totals": targets.class_totals}
    return record | {"outlier_labels": getattr(model, "outlier_label_", None)}


def _serialize_rows(rows: Rows) -> Any:
    if isinstance(rows, ndarray):
        return rows
    csr_arrays = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
    return csr_arrays | {"columns": int(rows.shape[1])}


def _serialize_row_labels(label_runs: list[Any], row_count: int) -> ndarray | None:
    """Return the labels, or None if they are the row numbers."""
    row_numbers = np.arange(row_count)
    labels = take_labels(label_runs, row_numbers)
    return None if labels.dtype == row_numbers.dtype and (labels == row_numbers).all() else labels


def deserialize_model(cls: type, record: Record) -> Any:
    params = cls(**record["settings"]).get_params(deep=False)
    check_parameters(cls.__name__, **params)
    rows = _deserialize_rows(record["rows"])
    try:
        model = _fit_model(cls, record, rows, params)
    except (ImportError, RuntimeError, ValueError) as error:
        if params["device"] == "cpu":
            raise
        params["device"] = "cpu"
        model = _fit_model(cls, record, rows, params)
        warnings.warn(
            f"The model will run on the CPU, with the same answers: {error}", stacklevel=4
        )
    if (names := record["feature_names"]) is not None:
        model.feature_names_in_ = validate_array(names, "feature_names", "O", rows.shape[1])
    if (labels := record["row_labels"]) is not None:
        model._row_labels = [validate_labels(labels, "row_labels", rows.shape[0])]
    if time_dtype := _deserialize_time_dtype(record, "feature_time_dtype"):
        model._time_dtype_in_ = time_dtype
    if is_classifier(model):
        _restore_classes(model, record)
    elif is_regressor(model):
        model._targets.time_dtype = _deserialize_time_dtype(record, "target_time_dtype")
    return model.set_params(**params)  # last, as `class_weight` refers to the class labels


def _deserialize_time_dtype(record: Record, field: str) -> str | None:
    name = record.get(field)
    check_field(name is None or re.fullmatch(r"(timedelta|datetime)64(\[\w+\])?", name), field)
    return name and np.dtype(name).name


def _deserialize_rows(stored: Any) -> Rows:
    if not isinstance(stored, dict):
        return validate_array(stored, "rows", "uf", ANY_SIZE, ANY_SIZE)
    data = validate_floats(stored["data"], "rows.data", ANY_SIZE)
    column_count = validate_integer(stored["columns"], "rows.columns", 1, 2**63 - 1)
    indices = validate_indices(stored["indices"], "rows.indices", column_count, len(data))
    indptr = validate_indices(stored["indptr"], "rows.indptr", len(data) + 1, ANY_SIZE)
    is_sorted = (np.diff(indptr) >= 0).all()
    check_field(indptr[0] == 0 and indptr[-1] == len(data) and is_sorted, "rows.indptr")
    return sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, column_count))


def _fit_model(cls: type, record: Record, rows: Rows, params: Record) -> Any:
    """Return a model fitted on `rows`. A classifier's labels are still class codes."""
    model = cls(metric=record["metric"], metric_params=record["metric_params"], p=None)
    model.set_params(n_jobs=params["n_jobs"], device=params["device"])
    row_count, arrays = rows.shape[0], {}
    if is_classifier(model):
        arrays["y"] = _validate_class_codes(record, row_count)
    elif is_regressor(model):
        y = record["targets"]
        arrays["y"] = validate_floats(y, "targets", row_count, *np.shape(y)[1:2])
        model.set_params(aggregate="median" if record["fitted_for_median"] else "mean")
    if arrays and (weights := record["sample_weight"]) is not None:
        arrays["sample_weight"] = validate_floats(weights, "sample_weight", row_count)
    # Only the leading rows are deduplicated. The same split keeps the order of summation.
    split = validate_integer(record["pooled_rows"], "pooled_rows", 1, row_count)
    if split == row_count:
        return model.fit(rows, **arrays)
    model.fit(rows[:split], **{name: array[:split] for name, array in arrays.items()})
    return model.partial_fit(rows[split:], **{name: a[split:] for name, a in arrays.items()})


def _validate_class_codes(record: Record, row_count: int) -> ndarray:
    class_counts = [len(validate_labels(classes, "classes")) for classes in record["classes"]]
    shape = (row_count,) if len(class_counts) == 1 else (row_count, len(class_counts))
    codes = validate_array(record["targets"], "targets", "iu", *shape)
    for column, class_count in zip(codes.reshape(row_count, -1).T, class_counts, strict=True):
        validate_indices(column, "targets", class_count, row_count)
    return codes


def _restore_classes(model: Any, record: Record) -> None:
    """Replace the class codes that `model` was fitted on by the stored labels."""
    targets, classes = model._targets, list(record["classes"])
    for labels in classes:
        check_field((labels[:-1] < labels[1:]).all(), "the order of classes")
    all_codes = [np.arange(len(labels)) for labels in classes]  # a class may have no row yet
    targets.add_classes(all_codes)
    pairs = zip(record["class_totals"], classes, strict=True)
    targets.class_totals = [
        validate_floats(sums, "class_totals", len(labels)) for sums, labels in pairs
    ]
    targets.classes = classes
    model.outputs_2d_, model.classes_ = targets.is_2d, model._unwrap_outputs(list(classes))
    if hasattr(model, "outlier_label_"):
        model.outlier_label_ = outlier_labels = record["outlier_labels"]
        check_field(outlier_labels is None or len(outlier_labels) == len(classes), "outlier_labels")
