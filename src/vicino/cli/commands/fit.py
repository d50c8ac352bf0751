"""`vicino fit`: infer the task, fit and save a model, and print a summary."""

import itertools
import re
from pathlib import Path
from typing import Any

import polars as pl
from sklearn.base import is_classifier

import vicino
from vicino.cli import display
from vicino.cli.error_handling import print_message
from vicino.cli.outputs import check_output_directories, check_outputs
from vicino.cli.training_data import ColumnRoles, TrainingData
from vicino.files import ReadOptions
from vicino.files.column_names import match_column

MAX_INTEGER_CLASS_COUNT = 10
MAX_PATH_SUFFIX_LENGTH = 40


def run_fit(
    file: str,
    read_options: ReadOptions,
    roles: ColumnRoles,
    task: str | None,
    parameters: dict[str, Any],
    model_path: Path | None,
    report_path: Path | None,
    as_json: bool,
) -> None:
    model_path = model_path or _choose_model_path(file, str(roles.target))
    check_outputs([model_path, report_path], [file])
    check_output_directories(model_path, report_path)
    with display.show_progress("Fitting"):
        training = TrainingData.read_file(
            file, read_options, roles, is_target_numeric=task == "regression"
        )
        values, roles = training.table.values, training.roles
        target = values[str(roles.target)]
        _check_missing_values(training, target)
        task, task_reason = (task, "set by a flag") if task else _infer_task(target)
        notes: dict[str, Any] = {"file": Path(file).name, "dialect": training.dialect}
        if task == "classification":
            labels, cells = _cast_to_labels(target), training.table.cells[target.name]
            is_parsed = cells.dtype == pl.String and target.dtype not in (pl.String, pl.Categorical)
            values.replace_column(values.get_column_index(target.name), labels)
            notes["label_spellings"] = _find_spellings(labels, cells) if is_parsed else {}
        estimator_class = vicino.TableRegressor if task == "regression" else vicino.TableClassifier
        model = training.fit(estimator_class, roles.target, roles.group, **parameters)
    vicino.save(model, model_path, notes=notes)
    summary = _build_summary(
        model, file=file, model=str(model_path), task=task, task_reason=task_reason
    )
    if report_path:
        from vicino.cli.report import write_report

        write_report(model, summary, _format_summary(summary), report_path)
    if as_json:
        display.print_json(summary)
        return
    display.print_lines(f"{file}: {values.height:,} rows, {values.width:,} columns")
    display.print_table(
        ["column", "kind", "weight", "reason"],
        map(_format_column_row, summary["columns"]),
        left_aligned=(0, 1, 3),
    )
    lines = _format_summary(summary) | {"Model": str(model_path)}
    if report_path:
        lines["Report"] = str(report_path)
    display.print_lines(*(f"{name:<12}{text}" for name, text in lines.items()))


def _choose_model_path(file: str, target: str) -> Path:
    """Return the first default path that is free, or that holds a model of the same `target`."""
    stem = "model" if file == "-" else Path(file.removesuffix(".gz")).stem
    suffix = re.sub(r"\W+", "_", target)[:MAX_PATH_SUFFIX_LENGTH]
    names = itertools.chain(
        [stem, f"{stem}-{suffix}"], (f"{stem}-{suffix}-{n}" for n in itertools.count(2))
    )
    paths = (Path(f"{name}.vicino") for name in names)
    return next(path for path in paths if not path.exists() or _has_target(path, target))


def _has_target(path: Path, target: str) -> bool:
    try:
        model = vicino.load(path)
        names = [column.name for column in model.columns_]
        return match_column(target, names) == model.target_name_
    except OSError, ValueError, AttributeError:  # not a model that this command could have written
        return False


def _check_missing_values(training: TrainingData, target: pl.Series) -> None:
    """Check the target and the groups. The estimators do too, but cannot report line numbers."""
    values, _, lines = training.table
    is_missing = target.is_null() | (target.is_nan() if target.dtype.is_float() else False)
    if is_missing.all():
        raise ValueError(f"the target {target.name!r} is missing in every row")
    if target.filter(~is_missing).n_unique() == 1:
        raise ValueError(
            f"the target {target.name!r} has one value, so there is nothing to predict"
        )
    if is_missing.any():
        first_line = lines.filter(is_missing)[0]
        print_message(
            f"rows with a missing target were dropped: {is_missing.sum():,}, "
            f"the first on line {first_line}"
        )
    if (group := training.roles.group) and (
        missing_lines := lines.filter(values[group].is_null() & ~is_missing)
    ).len():
        raise ValueError(
            f"--group: column {group!r} has a missing value on line {missing_lines[0]}"
        )


def _infer_task(target: pl.Series) -> tuple[str, str]:
    present_values = target.drop_nulls().drop_nans()
    distinct_count = present_values.n_unique()
    has_repeats = distinct_count <= max(len(present_values) / 2, 2)
    if target.dtype.is_numeric():
        if (
            distinct_count <= MAX_INTEGER_CLASS_COUNT
            and has_repeats
            and (present_values.cast(pl.Float64) % 1 == 0).all()
        ):
            return (
                "classification",
                f"{distinct_count} distinct integers; --task regression overrides this",
            )
        return "regression", f"{distinct_count:,} distinct numbers"
    if not has_repeats and distinct_count > MAX_INTEGER_CLASS_COUNT:
        raise ValueError(
            f"the target {target.name!r} is not numeric, and has {distinct_count:,} distinct "
            f"values in {len(present_values):,} rows; pass --task classification if they are "
            "classes, or --task regression to find the cell that is not a number"
        )
    return "classification", f"{distinct_count:,} labels"


def _cast_to_labels(target: pl.Series) -> pl.Series:
    if target.dtype.is_integer() or target.dtype == pl.Boolean:
        return target
    if target.dtype.is_float():
        target = target.fill_nan(None)
        if (target % 1 == 0).all():
            return target.cast(pl.Int64)
    return target.cast(pl.String)


def _find_spellings(labels: pl.Series, cells: pl.Series) -> dict[str, str]:
    """Map each label that the file writes differently to its most frequent spelling."""
    pairs = pl.DataFrame({"label": labels.cast(pl.String), "cell": cells.str.strip_chars()})
    spellings = pairs.drop_nulls().group_by("label").agg(pl.col("cell").mode().min()).sort("label")
    return {label: cell for label, cell in spellings.rows() if label != cell}


def _build_summary(model: Any, /, **context: str) -> dict[str, Any]:
    return {
        **context,
        "target": model.target_name_,
        "rows": model.n_samples_fit_,
        "columns": [
            {
                "name": column.name,
                "kind": "target" if column.name == model.target_name_ else str(column.kind),
                "weight": model.column_weights_.get(column.name),
                "reason": "" if column.name == model.target_name_ else column.reason,
            }
            for column in model.columns_
        ],
        "giveaways": model.giveaways_,
        "k": int(model.n_neighbors_),
        "weights": model.best_params_["weights"],
        "aggregate": model.best_params_.get("aggregate"),
        "metric": model.distance,
        "score_name": "accuracy" if is_classifier(model) else "r2",
        "score": model.estimated_score_,
        "standard_error": model.estimated_score_error_,
        "baseline": model.baseline_score_,
        "held_out_rows": len(model.held_out_.rows),
        "validation": model.validation_,
        "time_column": model.time_column_,
        "duplicate_rows": model.n_duplicates_,
    }


def _format_column_row(column: dict[str, Any]) -> list[str]:
    weight = "" if column["weight"] is None else f"{column['weight']:.2f}"
    return [column["name"], column["kind"], weight, column["reason"]]


def _format_summary(summary: dict[str, Any]) -> dict[str, str]:
    """Return the lines that the terminal and the report show, by heading."""
    is_classification = summary["task"] == "classification"
    score, error, baseline = (
        format(summary[key], ".1%" if is_classification else "z.3f")
        for key in ("score", "standard_error", "baseline")
    )
    baseline_prediction = "majority class" if is_classification else "mean"
    aggregation = {
        "mean": ", mean",
        "median": ", median",
        "linear": ", local linear regression",
    }.get(summary["aggregate"], "")
    validation = {
        "random": "random rows held out",
        "groups": "whole groups held out",
        "time": f"later rows predicted from earlier ones, by column {summary['time_column']!r}",
    }[summary["validation"]]
    if duplicate_count := summary["duplicate_rows"]:
        validation += f"; {duplicate_count:,} duplicate rows held out with their copies"
    return {
        "Task": f"{summary['task']} ({summary['task_reason']})",
        "Vote": f"k = {summary['k']}, {summary['weights']} weights{aggregation}",
        "Accuracy" if is_classification else "R²": (
            f"{score} ± {error} (one standard error), on {summary['held_out_rows']:,} held-out rows"
        ),
        "Validation": validation,
        "Baseline": f"{baseline}, always predicting the {baseline_prediction}",
    }
