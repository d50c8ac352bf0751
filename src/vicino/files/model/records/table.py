"""The record of a table estimator. The searched points are recomputed from the stored values."""

from dataclasses import fields
from typing import Any, cast

import numpy as np
from numpy import ndarray
from sklearn.base import is_classifier

from vicino.files.model.records import cv, estimator
from vicino.files.model.validation import (
    ANY_SIZE,
    Record,
    check_field,
    validate_array,
    validate_floats,
    validate_indices,
    validate_integer,
    validate_labels,
    validate_strings,
)
from vicino.learn.inputs import check_fits_in_memory
from vicino.learn.tuning.estimators import KNeighborsClassifierCV, KNeighborsRegressorCV
from vicino.learn.unsupervised import NearestNeighbors
from vicino.tables.column_types import COLUMN_TYPES
from vicino.tables.domain import TrainingDomain
from vicino.tables.encoding.search_embedding import SearchEmbedding, embed_values
from vicino.tables.encoding.table_encoder import KnotGrid, TableEncoder
from vicino.tables.neighbors import TableNeighbors
from vicino.tables.raw_columns import RawColumn
from vicino.tables.schema import Column, expand_columns
from vicino.tables.validation.holdout import HeldOut

_SCORE_FIELDS = ("estimated_score", "estimated_score_error", "baseline_score")


def serialize_model(model: Any) -> Record:
    record = {
        "settings": model.get_params(deep=False),
        "columns": [{"kind": column.kind, **vars(column)} for column in model.columns_],
        "input_names": model._input_names,
        "is_named": hasattr(model, "feature_names_in_"),
        "originals": {
            name: {"cells": raw.values, "texts": raw.texts} for name, raw in model.table_.items()
        },
        "values": model._values,
        "row_numbers": model._row_numbers,
        "column_weights": model.column_weights_,
        "encoding": _serialize_encoder(model.encoding_),
    }
    if isinstance(model, TableNeighbors):
        return record | {"search": _remove_embedding(estimator.serialize_model(model.search_))}
    search = cv.serialize_model(model.search_)
    del search["settings"]["metric"]
    return record | {
        "search": search | {"best": _remove_embedding(search["best"])},
        "target_name": model.target_name_,
        "classes": getattr(model, "classes_", None),
        "best_params": model.best_params_,
        "giveaways": model.giveaways_,
        "validation": model.validation_,
        "time_column": model.time_column_,
        "duplicate_count": model.n_duplicates_,
        "smoothing": getattr(model, "smoothing_", None),
        **{field: getattr(model, f"{field}_") for field in _SCORE_FIELDS},
        "held_out": vars(model.held_out_),
        "calibration": cv.serialize_calibration(model._calibration),
    }


def _serialize_encoder(encoder: TableEncoder) -> Record:
    columns = zip(encoder.grids, encoder.feature_indices, encoder.lookup_tables, strict=True)
    grids = [
        {"name": grid.name, "knots": grid.knots, "discrete": grid.is_discrete}
        | {"axes": feature_indices, "table": lookup_table}
        for grid, feature_indices, lookup_table in columns
    ]
    return {"p": encoder.p, "caps": encoder.max_differences, "grids": grids}


def _remove_embedding(search: Record) -> Record:
    """Remove the searched points and metric: an optimization, which a release may change."""
    del search["rows"], search["metric"], search["settings"]["metric"]
    return search


def deserialize_model(cls: type, record: Record) -> Any:
    model = cls(**record["settings"])
    model.columns_ = [_deserialize_column(column) for column in record["columns"]]
    model._input_names = validate_strings(record["input_names"], "input_names")
    model.n_features_in_ = len(model._input_names)
    if record["is_named"]:
        model.feature_names_in_ = np.array(model._input_names, object)
    model.table_ = {name: _deserialize_raw_column(raw) for name, raw in record["originals"].items()}
    weights = {name: float(weight) for name, weight in record["column_weights"].items()}
    check_field(all(0 <= weight < np.inf for weight in weights.values()), "column_weights")
    model.column_weights_ = weights
    value_names = [column.name for column in expand_columns(model.columns_)]
    encoder = model.encoding_ = _deserialize_encoder(record["encoding"], value_names)
    values = model._values = validate_floats(record["values"], "values", ANY_SIZE, len(value_names))
    row_count = min((len(raw.values) for raw in model.table_.values()), default=2**63)
    model._row_numbers = validate_indices(
        record["row_numbers"], "row_numbers", row_count, len(values)
    )

    check_fits_in_memory(8 * len(values) * encoder.feature_count, "The model's rows")
    metric, search = SearchEmbedding.from_encoder(encoder).metric, record["search"]
    best = search if cls is TableNeighbors else search["best"]
    best |= {"rows": embed_values(encoder, values), "metric": metric}
    best["settings"]["metric"] = search["settings"]["metric"] = metric
    if cls is TableNeighbors:
        model.search_ = estimator.deserialize_model(NearestNeighbors, search)
        return model
    search_class = KNeighborsClassifierCV if is_classifier(model) else KNeighborsRegressorCV
    model.search_ = cv.deserialize_model(search_class, search)
    _restore_supervised_attributes(model, record, row_count)
    return model


def _deserialize_column(record: Record) -> Column:
    column_type = COLUMN_TYPES[record["kind"]]
    for field in fields(column_type):
        value, field_type = record[field.name], cast(Any, field.type)
        if field_type == list[str]:
            validate_strings(value, f"columns.{field.name}")
        else:
            check_field(isinstance(value, field_type), f"columns.{field.name}")
    return column_type(**{field.name: record[field.name] for field in fields(column_type)})


def _deserialize_raw_column(record: Record) -> RawColumn:
    values, texts = validate_array(record["cells"], "originals", "biuf", ANY_SIZE), record["texts"]
    if texts is not None:
        validate_indices(values, "originals", len(validate_strings(texts, "originals")), ANY_SIZE)
    return RawColumn(values, texts)


def _deserialize_encoder(record: Record, value_names: list[str]) -> TableEncoder:
    max_differences = validate_floats(record["caps"], "encoding.caps", ANY_SIZE)
    check_field((max_differences > 0).all(), "encoding.caps")
    grid_names = [grid["name"] for grid in record["grids"]]
    check_field(value_names and grid_names == value_names, "encoding.grids")
    p = validate_integer(record["p"], "encoding.p", 1, 2)
    encoder = TableEncoder([], [], [], max_differences, p)
    for stored in record["grids"]:
        knots = validate_floats(stored["knots"], "knots", ANY_SIZE)
        grid = KnotGrid(stored["name"], knots, bool(stored["discrete"]))
        check_field(len(knots) >= 2 - grid.is_discrete and (knots[:-1] < knots[1:]).all(), "knots")
        indices = validate_indices(stored["axes"], "a grid's axes", encoder.feature_count, ANY_SIZE)
        table = validate_floats(stored["table"], "a grid's table", grid.entry_count, len(indices))
        is_valid = np.isfinite(table).all() and _has_valid_codes(
            grid, table, max_differences[indices]
        )
        check_field(is_valid, "a grid's table")
        encoder.grids.append(grid)
        encoder.feature_indices.append(indices)
        encoder.lookup_tables.append(table)
    all_indices = np.concatenate(encoder.feature_indices)
    grid_counts = np.bincount(all_indices, minlength=encoder.feature_count)
    check_field((grid_counts[np.isfinite(max_differences)] == 1).all(), "a categorical feature")
    return encoder


def _has_valid_codes(grid: KnotGrid, lookup_table: ndarray, max_differences: ndarray) -> bool:
    """Return whether each categorical feature holds codes that `SearchEmbedding` can index by."""
    is_categorical = np.isfinite(max_differences)
    codes = np.rint(lookup_table[:, is_categorical] / (2 * max_differences[is_categorical]))
    is_in_range = bool(((codes >= 0) & (codes < grid.entry_count)).all())
    return not is_categorical.any() or (grid.is_discrete and is_in_range)


def _restore_supervised_attributes(model: Any, record: Record, row_count: int) -> None:
    best = model.search_.best_estimator_
    check_field(not best._targets.is_2d, "the shape of targets")
    model.n_samples_fit_ = best.n_samples_fit_
    model.n_neighbors_ = validate_integer(best.n_neighbors, "n_neighbors", 1, best.n_samples_fit_)
    model._calibration = cv.deserialize_calibration(record["calibration"], best)
    if is_classifier(model):
        class_count = len(validate_indices(best.classes_, "classes", len(best.classes_), ANY_SIZE))
        model.classes_ = validate_labels(record["classes"], "classes", class_count)
        model.class_prior_ = np.bincount(best._targets.values[:, 0]) / best.n_samples_fit_
        model.smoothing_ = float(record["smoothing"])
        check_field(0 <= model.smoothing_ <= 1, "smoothing")
    model.validation_, model.time_column_ = record["validation"], record["time_column"]
    check_field(model.validation_ in ("random", "groups", "time"), "validation")
    check_field(model.time_column_ in (None, *model._input_names), "time_column")
    model.n_duplicates_ = validate_integer(
        record["duplicate_count"], "duplicate_count", 0, row_count
    )
    model._domain = TrainingDomain.fit(model.columns_, model._values, model.column_weights_)
    model.target_name_, model.best_params_ = str(record["target_name"]), dict(record["best_params"])
    model.giveaways_ = validate_strings(record["giveaways"], "giveaways")
    for field in _SCORE_FIELDS:
        setattr(model, f"{field}_", float(record[field]))
    check_field(not model.estimated_score_ > 1, "estimated_score")
    check_field(not model.estimated_score_error_ < 0, "estimated_score_error")
    held_out = record["held_out"]
    rows = validate_indices(held_out["rows"], "held_out.rows", row_count, ANY_SIZE)
    model.held_out_ = HeldOut(
        rows,
        validate_labels(held_out["targets"], "held_out.targets", len(rows)),
        validate_labels(held_out["predictions"], "held_out.predictions", len(rows)),
    )
