"""Measure the choice of k: `python -m benchmarks.tuning [speed|criterion|coverage]`.

VICINO_DATA names the directory of the public tables.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn import neighbors
from sklearn.model_selection import GridSearchCV, StratifiedKFold

import vicino

from .real_tables import TABLES, load_table
from .tables import make_preprocessor
from .timing import measure_seconds

CRITERIA = ["accuracy", "neg_brier_score", "neg_log_loss"]


def iter_splits(
    name: str, row_count: int, repeat_count: int
) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Yield up to `row_count` training rows and 3,000 test rows, scaled and one-hot encoded."""
    frame, target = load_table(name)
    y, row_count = target.to_numpy(), min(row_count, 2 * len(frame) // 3)
    for seed in range(repeat_count):
        order = np.random.default_rng(seed).permutation(len(y))
        train, test = order[:row_count], order[row_count : row_count + 3000]
        preprocessor = make_preprocessor()
        X_train = preprocessor.fit_transform(frame.iloc[train])
        yield X_train, y[train], preprocessor.transform(frame.iloc[test]), y[test]


def measure_speed(row_count: int = 20_000, repeat_count: int = 5) -> pd.DataFrame:
    """Seconds on the letter data, for k = 1 to 50 with both weightings."""
    frame, target = load_table("letter")
    X, y = frame.to_numpy(float)[:row_count], target.to_numpy(str)[:row_count]
    grid: dict[str, Any] = {"n_neighbors": range(1, 51), "weights": ["uniform", "distance"]}
    cv_params: dict[str, Any] = {"cv": StratifiedKFold(5), "scoring": "accuracy"}
    grid_search = GridSearchCV(neighbors.KNeighborsClassifier(), grid, **cv_params)
    k_fold_model, loo_model = (
        vicino.KNeighborsClassifierCV(**grid, **params) for params in (cv_params, {})
    )
    times = {
        "5 folds, against GridSearchCV": (
            measure_seconds(lambda: k_fold_model.fit(X, y), repeat_count),
            measure_seconds(lambda: grid_search.fit(X, y), 1),
        ),
        "leave-one-out, against one self-search at k=50": (
            measure_seconds(lambda: loo_model.fit(X, y), repeat_count),
            measure_seconds(
                lambda: vicino.NearestNeighbors(n_neighbors=50).fit(X).kneighbors(), repeat_count
            ),
        ),
    }
    table = pd.DataFrame.from_dict(times, orient="index", columns=["tuning", "baseline"])
    return table.assign(cost=table.tuning / table.baseline, speedup=table.baseline / table.tuning)


def compare_criteria(row_count: int = 2000, repeat_count: int = 5) -> pd.DataFrame:
    """Test scores of the model that each criterion selects, at full and 10% training size."""
    records = []
    for name in (name for name, spec in TABLES.items() if not spec.is_regression):
        for size in (row_count // 10, row_count):
            for seed, (X, y, X_test, y_test) in enumerate(iter_splits(name, size, repeat_count)):
                for scoring in CRITERIA:
                    model = vicino.KNeighborsClassifierCV(scoring=scoring).fit(X, y)
                    probabilities = model.predict_proba(X_test)
                    is_true = y_test[:, None] == model.classes_
                    true_probabilities = (probabilities * is_true).sum(axis=1)
                    error = 100 * np.mean(model.predict(X_test) != y_test)
                    brier = np.mean((probabilities**2).sum(axis=1) - 2 * true_probabilities + 1)
                    log_k = np.log2(model.n_neighbors_)
                    records.append((name, size, seed, scoring, error, brier, log_k))
    keys = ["table", "rows", "seed", "criterion"]
    runs = pd.DataFrame(records, columns=[*keys, "error", "brier", "log_k"]).set_index(keys)
    errors = runs.error.unstack()
    print(errors.groupby(["table", "rows"]).mean().round(2), end="\n\n")
    error_differences = errors.sub(errors["accuracy"], axis=0).groupby("table").mean()
    summary = {
        "test error %": errors.mean(),
        "minus accuracy's": error_differences.mean(),
        "its s.e. over tables": error_differences.sem(),
        "test Brier": runs.brier.unstack().mean(),
        "s.d. of log2 k": runs.log_k.unstack().groupby(["table", "rows"]).std().mean(),
    }
    return pd.DataFrame(summary)


def measure_coverage(row_count: int = 5000, repeat_count: int = 3) -> pd.DataFrame:
    """Coverage of 90% prediction sets and intervals. Widths are relative to the target's s.d."""
    records = []
    for name, spec in TABLES.items():
        for X, y, X_test, y_test in iter_splits(name, row_count, repeat_count):
            if spec.is_regression:
                low, high = vicino.KNeighborsRegressorCV().fit(X, y).predict_interval(X_test).T
                is_covered = (low <= y_test) & (y_test <= high)
                size, accuracy = (high - low) / y.std(), np.nan
            else:
                model = vicino.KNeighborsClassifierCV().fit(X, y)
                sets, accuracy = model.predict_set(X_test), model.score(X_test, y_test)
                is_covered = [label in labels for label, labels in zip(y_test, sets, strict=True)]
                size = list(map(len, sets))
            records.append(
                (name, len(y_test), 100 * np.mean(is_covered), np.mean(size), 100 * accuracy)
            )
    columns = ["table", "test rows", "coverage %", "size", "accuracy %"]
    return pd.DataFrame(records, columns=columns).groupby("table").mean()


if __name__ == "__main__":
    benchmarks = {
        "speed": measure_speed,
        "criterion": compare_criteria,
        "coverage": measure_coverage,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", nargs="?", choices=benchmarks, help="by default, all")
    parser.add_argument(
        "--rows", dest="row_count", type=int, default=argparse.SUPPRESS, help="training rows"
    )
    parser.add_argument("--repeats", dest="repeat_count", type=int, default=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    selected = options.pop("benchmark")
    for name in [selected] if selected else benchmarks:
        print(benchmarks[name].__doc__, benchmarks[name](**options).round(3).to_string(), sep="\n")
