"""Compute classification and regression metrics."""

from collections import Counter
from typing import Any

import numpy as np
from numpy import ndarray

from vicino.tables.validation.holdout import compute_score

MAX_CONFUSION_SIZE = 15  # with more classes, list the most frequent errors instead of a matrix


def compute_classification_scores(targets: ndarray, predictions: ndarray) -> dict[str, Any]:
    labels, codes = np.unique(np.concatenate([targets, predictions]), return_inverse=True)
    actual, predicted = np.split(codes, 2)
    correct_counts, actual_counts, predicted_counts = (
        np.bincount(indices, minlength=len(labels))
        for indices in (actual[actual == predicted], actual, predicted)
    )
    with np.errstate(invalid="ignore"):
        recall, precision = correct_counts / actual_counts, correct_counts / predicted_counts
    accuracy, error = compute_score(actual, predicted, None, is_regression=False)
    names = [narrow_to_integer(label) for label in labels.tolist()]
    pair_counts = Counter(zip(actual.tolist(), predicted.tolist(), strict=True))
    return {
        "accuracy": accuracy,
        "standard_error": error,
        "balanced_accuracy": float(np.nanmean(recall)),
        "baseline": float(actual_counts.max() / len(targets)),
        "classes": [
            {"label": name, "rows": int(count), "recall": float(r), "precision": float(p)}
            for name, count, r, p in zip(names, actual_counts, recall, precision, strict=True)
        ],
        "confusion": [
            {"actual": names[a], "predicted": names[b], "rows": count}
            for (a, b), count in pair_counts.most_common()
        ],
    }


def has_confusion_matrix(scores: dict[str, Any]) -> bool:
    return len(scores["classes"]) <= MAX_CONFUSION_SIZE


def build_confusion_table(scores: dict[str, Any]) -> tuple[list[Any], list[list[Any]]]:
    """Return the header and rows of the confusion matrix, or of the most frequent errors."""
    labels = [entry["label"] for entry in scores["classes"]]
    counts = {(pair["actual"], pair["predicted"]): pair["rows"] for pair in scores["confusion"]}
    if not has_confusion_matrix(scores):
        errors = [[a, b, count] for (a, b), count in counts.items() if a != b]
        return ["actual", "predicted", "rows"], errors[:MAX_CONFUSION_SIZE]
    rows = [[a, *(counts.get((a, b), 0) for b in labels)] for a in labels]
    return ["actual \\ predicted", *labels], rows


def compute_regression_scores(targets: ndarray, predictions: ndarray) -> dict[str, Any]:
    residuals = targets - predictions
    r2, error = compute_score(targets, predictions, None, is_regression=True)
    names = ["min", "5%", "25%", "median", "75%", "95%", "max"]
    quantiles = np.percentile(residuals, [0, 5, 25, 50, 75, 95, 100]).tolist()
    return {
        "r2": r2,
        "standard_error": error,
        "mae": float(abs(residuals).mean()),
        "rmse": float(np.sqrt((residuals**2).mean())),
        "baseline_mae": float(abs(targets - targets.mean()).mean()),
        "residuals": dict(zip(names, quantiles, strict=True)),
    }


def narrow_to_integer(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
