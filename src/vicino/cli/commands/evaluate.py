"""`vicino evaluate`: score a model on a table that includes the target."""

from pathlib import Path
from typing import Any

import polars as pl
from sklearn.base import is_classifier

from vicino.cli import display
from vicino.cli.display import format_number
from vicino.cli.error_handling import print_message
from vicino.cli.query_data import get_class_labels, load_model, read_queries
from vicino.cli.scores import (
    build_confusion_table,
    compute_classification_scores,
    compute_regression_scores,
    narrow_to_integer,
)
from vicino.files import ReadOptions


def run_evaluate(model_path: Path, file: str, read_options: ReadOptions, as_json: bool) -> None:
    model = load_model(model_path)
    targets, predictions = _predict_labeled_rows(model, file, read_options)
    if (Path(file).name, len(targets)) == (model.notes_.get("file"), model.n_samples_fit_):
        print_message(
            "this looks like the training file: "
            "each row is its own neighbour, so the score is optimistic"
        )
    if is_classifier(model):
        _check_labels(targets, get_class_labels(model))
    compute_scores, print_scores = (
        (compute_classification_scores, _print_classification_scores)
        if is_classifier(model)
        else (compute_regression_scores, _print_regression_scores)
    )
    scores = {"rows": len(targets)} | compute_scores(targets.to_numpy(), predictions.to_numpy())
    (display.print_json if as_json else print_scores)(scores)


def _predict_labeled_rows(
    model: Any, file: str, read_options: ReadOptions
) -> tuple[pl.Series, pl.Series]:
    targets, predictions, missing_count = [], [], 0
    with display.show_progress("Predicting", unit="rows") as advance:
        for batch in read_queries(model, file, read_options, target="required"):
            values = batch.values.drop_nulls(model.target_name_)
            missing_count += batch.values.height - values.height
            if values.height:
                targets.append(values[model.target_name_])
                predictions.append(pl.Series(model.predict(values).tolist()))
            advance(batch.values.height)
    if not targets:
        raise ValueError(f"{file}: the target {model.target_name_!r} is missing in every row")
    if missing_count:
        print_message(f"rows with a missing target were dropped: {missing_count:,}")
    return pl.concat(targets), pl.concat(predictions)


def _check_labels(targets: pl.Series, classes: pl.Series) -> None:
    unseen = targets.filter(~targets.is_in(classes.cast(targets.dtype).implode()))
    unseen_examples, known_examples = (
        [narrow_to_integer(x) for x in labels.unique().sort()[:3]] for labels in (unseen, classes)
    )
    if len(unseen) == len(targets):
        raise ValueError(
            f"none of the labels in column {targets.name!r} was seen in training: the file has "
            f"{unseen_examples}, and the model has {known_examples}; use the same spelling"
        )
    if len(unseen):
        print_message(
            f"labels not seen in training, such as {unseen_examples}, count as errors: "
            f"{len(unseen):,} rows"
        )


def _print_classification_scores(scores: dict[str, Any]) -> None:
    display.print_lines(
        f"Accuracy   {scores['accuracy']:.1%} ± {scores['standard_error']:.1%} "
        f"(one standard error), on {scores['rows']:,} rows",
        f"Balanced   {scores['balanced_accuracy']:.1%}, the mean recall over classes",
        f"Baseline   {scores['baseline']:.1%}, always predicting this file's majority class",
    )
    display.print_table(*build_confusion_table(scores))


def _print_regression_scores(scores: dict[str, Any]) -> None:
    display.print_lines(
        f"R²         {scores['r2']:.3f} ± {scores['standard_error']:.3f} "
        f"(one standard error), on {scores['rows']:,} rows",
        f"Error      {format_number(scores['mae'])} MAE, {format_number(scores['rmse'])} RMSE",
        f"Baseline   {format_number(scores['baseline_mae'])} MAE, "
        "always predicting this file's mean",
    )
    residuals = scores["residuals"]
    display.print_table(
        ["", *residuals], [["actual - predicted", *map(format_number, residuals.values())]]
    )
