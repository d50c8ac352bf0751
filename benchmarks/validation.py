"""Compare the table estimators' score estimates and intervals with new rows."""

import argparse
import warnings

import numpy as np
import pandas as pd

from vicino import TableClassifier, TableRegressor, TableWarning

from .real_tables import TABLES
from .tables import MAX_TEST_ROW_COUNT, load_encoded_table, split_train_test

TRAIN_ROW_COUNT = 3000


def measure_split(name, seed, repeated_fraction):
    """Return the estimate, its standard error, the test score, the coverage and the test error."""
    X_train, y_train, X_test, y_test = split_train_test(
        *load_encoded_table(name), seed, TRAIN_ROW_COUNT
    )
    X_test, y_test = X_test[:MAX_TEST_ROW_COUNT], y_test[:MAX_TEST_ROW_COUNT]
    # A test row that repeats a training row is not a new row.
    is_new = ~pd.util.hash_pandas_object(X_test, index=False).isin(
        pd.util.hash_pandas_object(X_train, index=False)
    )
    train_indices = np.r_[: len(y_train), : int(repeated_fraction * len(y_train))]
    is_regression = TABLES[name].is_regression
    model = (TableRegressor if is_regression else TableClassifier)()
    model.fit(X_train.iloc[train_indices], y_train[train_indices])
    errors = model.predict(X_test) - y_test
    test_error = np.sqrt(np.mean(errors**2)) if is_regression else np.mean(errors != 0)
    if model.n_duplicates_:
        X_test, y_test = X_test[is_new], y_test[is_new]
    if is_regression:
        low, high = model.predict_interval(X_test).T
        is_covered = (low <= y_test) & (y_test <= high)
    else:
        is_covered = list(map(list.__contains__, model.predict_set(X_test), y_test, strict=True))
    scores = model.estimated_score_, model.estimated_score_error_, model.score(X_test, y_test)
    return *scores, np.mean(is_covered), test_error


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.validation", description=__doc__)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    args = parser.parse_args()
    warnings.simplefilter("ignore", TableWarning)
    print(
        "| table | repeated | estimate | test score | difference / s.e. | coverage | test error |"
    )
    print("|---|---|---|---|---|---|---|")
    for name in args.tables:
        for fraction in (0, 0.25):
            results = [measure_split(name, seed, fraction) for seed in range(args.splits)]
            estimate, error, score, coverage, test_error = np.mean(results, axis=0)
            print(
                f"| {name} | {fraction:.0%} | {estimate:.3f} ± {error:.3f} | {score:.3f} | "
                f"{(estimate - score) / error:+.1f} | {coverage:.1%} | {test_error:.5g} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
