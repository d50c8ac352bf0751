"""Read query rows with the column types of a fitted model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import polars as pl
from sklearn.base import is_classifier

import vicino
from vicino.cli.training_data import check_finite
from vicino.files import ColumnType, ReadOptions, Table, read_batches
from vicino.files.column_names import find_column
from vicino.files.options import Dialect
from vicino.tables.column_types import DateColumn
from vicino.utils.date_parsing import DATETIME
from vicino.utils.missing_values import MISSING_TOKENS

MAX_BATCH_CELLS = 2**22  # in the widest array computed from one batch


def load_model(path: Path) -> Any:
    model = vicino.load(path)
    if not isinstance(model, vicino.TableClassifier | vicino.TableRegressor):
        raise ValueError(
            f"{path} holds a {type(model).__name__}; the commands need a model from `vicino fit`, "
            "or a TableClassifier or TableRegressor"
        )
    return model


def read_queries(
    model: Any,
    file: str,
    read_options: ReadOptions,
    target: Literal["unused", "optional", "required"] = "unused",
) -> Iterator[Table]:
    """Yield batches whose `values` are the model's input columns, under their training names."""
    feature_columns = [column for column in model.columns_ if column.width]
    types = {
        name: column.get_reader_type() for column in feature_columns for name in column.source_names
    }
    target_name = getattr(model, "target_name_", None)
    is_optional = target_name not in types and target != "required"
    optional = [target_name] if target_name and is_optional else []
    if target_name and target != "unused":
        types[target_name] = _get_target_type(model)
    names = [column.name for column in model.columns_]
    options = read_options | {"types": types, "infer": False, "names": names, "optional": optional}
    notes = getattr(model, "notes_", {})
    # Without a dialect, the reader may not have removed missing-value tokens from training labels.
    dialect: Any = notes["dialect"] if isinstance(notes.get("dialect"), dict) else None
    options["default_dialect"] = dialect or _get_training_date_order(model)
    options["missing_values"] = () if dialect is None else MISSING_TOKENS
    batch_size = max(
        MAX_BATCH_CELLS // (model.encoding_.feature_count + len(getattr(model, "classes_", []))), 1
    )
    has_text_labels = is_classifier(model) and get_class_labels(model).dtype == pl.String
    for batch in read_batches(file, **options):
        check_finite(batch, file)
        if dialect is None and "file" in notes:
            batch = _restore_version_1_years(batch)
        if has_text_labels and target_name in batch.values.columns:
            batch = batch._replace(values=batch.values.cast({target_name: pl.String}))
        for start in range(0, len(batch.lines), batch_size):
            yield batch.slice(start, batch_size)


def _restore_version_1_years(batch: Table) -> Table:
    """`vicino fit` 0.1 stored no dialect, and read the years 30 to 69 as 2030 to 2069."""
    columns = []
    for column in batch.values.select(pl.col(pl.Datetime)):
        cells = batch.cells[find_column(column.name, batch.cells.columns)].cast(pl.String)
        is_shifted = column.dt.year().is_between(1930, 1969) & ~cells.str.contains(r"\b\d{4}")
        columns.append(column.dt.offset_by("100y").zip_with(is_shifted.fill_null(False), column))
    return batch._replace(values=batch.values.with_columns(columns))


def get_class_labels(model: Any) -> pl.Series:
    """Return the labels. Integer labels are stored as floats if a target was missing."""
    classes = pl.Series(model.classes_.tolist())
    return classes.cast(pl.Int64) if classes.dtype.is_float() else classes


def _get_training_date_order(model: Any) -> Dialect:
    """Return the order of day and month in the training table's text, if its columns agree."""
    orders = {column.day_first for column in model.columns_ if isinstance(column, DateColumn)}
    known_orders = [order for order in orders if order is not None]
    return {"day_first": known_orders[0]} if len(known_orders) == 1 else {}


def _get_target_type(model: Any) -> ColumnType:
    if not is_classifier(model):
        return "number"
    classes = get_class_labels(model)
    if classes.dtype == pl.String:
        # `vicino fit` casts fractional numbers and dates to text, whatever their spelling was.
        parsed_by_type: dict[Literal["number", "datetime"], pl.Series] = {
            "number": classes.cast(pl.Float64, strict=False),
            "datetime": classes.str.strptime(DATETIME, "%Y-%m-%d %H:%M:%S%.f", strict=False),
        }
        for column_type, parsed in parsed_by_type.items():
            if parsed.cast(pl.String).equals(classes):
                return column_type
        return classes.to_list()
    return "boolean" if classes.dtype == pl.Boolean else "number"
