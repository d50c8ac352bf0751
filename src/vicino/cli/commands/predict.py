"""`vicino predict`: append prediction columns to the verbatim input rows."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier

from vicino.cli import multi_file
from vicino.cli.outputs import check_table_output, make_unique_names, write_output
from vicino.cli.query_data import get_class_labels, load_model, read_queries
from vicino.files import ReadOptions


def run_predict(
    model_path: Path,
    patterns: list[str],
    read_options: ReadOptions,
    output: Path | None,
    coverage: float | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    files = multi_file.expand_patterns(patterns)
    if scheduler or len(files) > 1 or files != patterns or (output and output.is_dir()):
        predict_file = partial(predict_batches, read_options=read_options, coverage=coverage)
        multi_file.predict_files(predict_file, model_path, files, output, scheduler, as_json)
        return
    check_table_output(output, [model_path, *files])
    write_output(
        predict_batches(load_model(model_path), files[0], read_options, coverage), output, as_json
    )


def predict_batches(
    model: Any, file: str, read_options: ReadOptions, coverage: float | None
) -> Iterator[pl.DataFrame]:
    for values, cells, _ in read_queries(model, file, read_options):
        new_columns = compute_prediction_columns(
            model, values, coverage, model.notes_.get("label_spellings")
        )
        new_columns.columns = make_unique_names(new_columns.columns, cells.columns)
        if new_columns.columns[0] != "prediction":
            message = (
                f"the file already has predictions, so the new column is {new_columns.columns[0]!r}"
            )
            warnings.warn(message, stacklevel=1)
        yield cells.hstack(new_columns)


def compute_prediction_columns(
    model: Any,
    values: pl.DataFrame,
    coverage: float | None = None,
    spellings: dict[str, str] | None = None,
) -> pl.DataFrame:
    if not is_classifier(model):
        columns = {"prediction": pl.Series(model.predict(values))}
        if coverage:
            low, high = map(pl.Series, model.predict_interval(values, coverage).T)
            if high.is_infinite().any():
                message = f"the model has too few rows to bound intervals at --coverage {coverage}"
                warnings.warn(message, stacklevel=1)
            columns |= {"prediction_low": low, "prediction_high": high}
        return pl.DataFrame(columns)
    classes, probabilities = get_class_labels(model), model.predict_proba(values)
    if spellings:
        classes = classes.cast(pl.String).replace(spellings)
    class_indices = probabilities.argmax(axis=1)
    # Only a tied vote needs a second search, to find the class of the nearest neighbor.
    is_tied = (probabilities >= probabilities.max(axis=1, keepdims=True) - 1e-6).sum(axis=1) > 1
    if is_tied.any():
        class_indices[is_tied] = np.searchsorted(
            model.classes_, model.predict(values.filter(is_tied))
        )
    columns, names = {"prediction": classes.gather(class_indices)}, classes.cast(pl.String)
    columns |= {
        f"probability_{n}": pl.Series(s) for n, s in zip(names, probabilities.T, strict=True)
    }
    if coverage:
        name_by_label = dict(zip(model.classes_.tolist(), names, strict=True))
        columns["prediction_set"] = _format_prediction_sets(
            model.predict_set(values, coverage), name_by_label
        )
    return pl.DataFrame(columns)


def _format_prediction_sets(sets: list[list[Any]], name_by_label: dict[Any, str]) -> pl.Series:
    """Convert each distinct set once, because polars converts lists as slowly as a search runs."""
    index_by_set: dict[tuple[Any, ...], int] = {}
    set_indices = [index_by_set.setdefault(tuple(labels), len(index_by_set)) for labels in sets]
    named_sets = [[name_by_label[label] for label in labels] for labels in index_by_set]
    return pl.Series(named_sets, dtype=pl.List(pl.String)).gather(set_indices)
