"""Compare the table estimators with a tuned scikit-learn k-NN and gradient boosting."""

import argparse
import resource
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold, ParameterGrid
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from vicino import TableClassifier, TableRegressor

from .real_tables import TABLES, load_table
from .timing import measure_seconds

PARAM_GRID = {
    "n_neighbors": [1, 3, 5, 7, 11, 15, 21, 31, 51],
    "weights": ["uniform", "distance"],
    "p": [1, 2],
}
FOLD_COUNT, MAX_TEST_ROW_COUNT = 5, 5000


def make_preprocessor():
    numeric_pipeline = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categorical_encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer(
        (numeric_pipeline, make_column_selector(dtype_include="number")),
        remainder=categorical_encoder,
    )


def make_grid_search(is_regression, grid=PARAM_GRID, cv=FOLD_COUNT, refit=True):
    """Return the k-NN baseline. To save time it preprocesses once, not in each fold."""
    model = KNeighborsRegressor() if is_regression else KNeighborsClassifier()
    scoring = "neg_mean_squared_error" if is_regression else "accuracy"
    search = GridSearchCV(model, grid, cv=cv, scoring=scoring, refit=refit, n_jobs=-1)
    return make_pipeline(make_preprocessor(), search)


def split_train_test(X, y, seed, max_train_count):
    order = np.random.default_rng(seed).permutation(len(X))
    train, test = np.split(order, [min(max_train_count, int(0.75 * len(X)))])
    return X.iloc[train], y[train], X.iloc[test], y[test]


def load_encoded_table(name):
    X, y = load_table(name)
    return X, y.to_numpy(float) if TABLES[name].is_regression else pd.factorize(y, sort=True)[0]


def compute_test_errors(name, split_count, max_train_count):
    """Return the mean test errors of vicino, the tuned k-NN and boosting."""
    (X, y), is_regression = load_encoded_table(name), TABLES[name].is_regression
    X_categorical = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    boosting_class = (
        HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    )
    models = [
        (TableRegressor() if is_regression else TableClassifier(), X),
        (make_grid_search(is_regression), X),
        (boosting_class(random_state=0), X_categorical),
    ]
    errors = np.empty((split_count, len(models)))
    for seed, index in np.ndindex(errors.shape):
        model, frame = models[index]
        X_train, y_train, X_test, y_test = split_train_test(frame, y, seed, max_train_count)
        X_test, y_test = X_test[:MAX_TEST_ROW_COUNT], y_test[:MAX_TEST_ROW_COUNT]
        residuals = model.fit(X_train, y_train).predict(X_test) - y_test
        errors[seed, index] = (
            np.sqrt(np.mean(residuals**2)) if is_regression else np.mean(residuals != 0)
        )
    return errors.mean(axis=0)


def report_accuracy(args):
    row_count = args.rows or 3000
    print(f"Test error (error rate or RMSE), mean of {args.splits} random splits.")
    print(
        f"Training rows: 75%, at most {row_count:,}. Test rows: at most {MAX_TEST_ROW_COUNT:,}.\n"
    )
    print("| table | vicino | tuned k-NN | boosting | vicino / k-NN | boosting / k-NN |")
    print("|---|---|---|---|---|---|")
    ratios = []
    for name in args.tables:
        errors = compute_test_errors(name, args.splits, row_count)
        ratios.append(errors[[0, 2]] / errors[1])
        cells = [*(f"{error:.5g}" for error in errors), *(f"{ratio:.3f}" for ratio in ratios[-1])]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    summaries = {"geometric mean": np.exp(np.log(ratios).mean(0)), "worst": np.max(ratios, 0)}
    for name, (vicino_ratio, boosting_ratio) in summaries.items():
        print(f"| **{name}** | | | | {vicino_ratio:.3f} | {boosting_ratio:.3f} |")


def make_mixed_table(row_count):
    """Return 12 numeric columns (one skewed, one with NaNs), 8 categorical ones, and a target."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"number {index}": rng.normal(size=row_count) for index in range(12)})
    signal = np.sin(2 * X["number 0"]) + X["number 1"] * X["number 2"]
    X["number 2"] = np.exp(X["number 2"])
    X.loc[::10, "number 3"] = np.nan
    for level_count in (2, 3, 5, 8, 12, 30, 100, 1000):
        codes = rng.integers(level_count, size=row_count)
        X[f"category {level_count}"] = pd.Categorical.from_codes(
            codes, [f"c{index}" for index in range(level_count)]
        )
        signal += 0.4 * rng.normal(size=level_count)[codes]
    return X, signal + 0.3 * rng.normal(size=row_count) > 0


def fit_baselines(X_encoded, y, k):
    """Yield each baseline's name and fitted `predict`, with its fastest metric (Euclidean)."""
    yield "scikit-learn", KNeighborsClassifier(k, n_jobs=-1).fit(X_encoded, y).predict
    if find_spec("sklearnex"):
        from sklearnex import neighbors

        model = neighbors.KNeighborsClassifier(k, algorithm="brute")
        yield "intelex", model.fit(X_encoded, y).predict
    if find_spec("faiss"):
        import faiss

        yield "faiss", lambda queries: y[faiss.knn(queries, X_encoded, k)[1]].mean(axis=1) > 0.5


def report_speed(args):
    # This fit runs first, because the process's peak RSS is attributed to it.
    X, y = make_mixed_table(args.rows or 1_000_000)
    TableClassifier().fit(X[:20_000], y[:20_000])  # compiles the kernels, or loads them
    fit_seconds = measure_seconds(lambda: TableClassifier().fit(X, y), 1)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9
    print(f"{len(X):,} rows x 20 mixed columns: fit {fit_seconds:.1f} s")
    print(f"  peak {peak_gb:.2f} GB, including the data")

    X, y, X_test, _ = split_train_test(*load_encoded_table("adult"), 0, args.rows or np.inf)
    model = TableClassifier()
    vicino_seconds = measure_seconds(lambda: model.fit(X, y), 2)
    print(f"adult, {len(X):,} rows: fit {vicino_seconds:.2f} s (best of 2)", flush=True)
    if args.whole_grid:
        baseline_seconds = measure_seconds(lambda: make_grid_search(False).fit(X, y), 1)
        method = "all fits measured"
    else:
        grid, fold = PARAM_GRID | {"n_neighbors": [1, 11, 51]}, [next(KFold(FOLD_COUNT).split(X))]
        sample_search = make_grid_search(False, grid, fold, refit=False)
        sample_seconds = measure_seconds(lambda: sample_search.fit(X, y), 1)
        sample_fit_count = len(ParameterGrid(grid))
        fit_count = FOLD_COUNT * len(ParameterGrid(PARAM_GRID))
        baseline_seconds = sample_seconds * fit_count / sample_fit_count
        method = f"ESTIMATED from {sample_fit_count} of {fit_count} fits in {sample_seconds:.1f} s"
    speedup = baseline_seconds / vicino_seconds
    print(f"  GridSearchCV {baseline_seconds:.0f} s, speed-up {speedup:.0f}x ({method})")

    vicino_seconds = measure_seconds(lambda: model.predict(X_test), 3)
    print(f"predict {len(X_test):,} rows, k={model.n_neighbors_}, best of 3")
    print("  vicino gets the data frame; the baselines get a precomputed float32 one-hot matrix")
    print(f"  vicino {vicino_seconds:.3f} s")
    preprocessor = make_preprocessor().fit(X)
    X_encoded, queries = (
        np.ascontiguousarray(preprocessor.transform(frame), np.float32) for frame in (X, X_test)
    )
    for name, predict in fit_baselines(X_encoded, y, model.n_neighbors_):
        baseline_seconds = measure_seconds(lambda predict=predict: predict(queries), 3)
        speedup = baseline_seconds / vicino_seconds
        print(f"  {name} {baseline_seconds:.3f} s, speed-up {speedup:.2f}x")


def main():
    benchmarks = {"accuracy": report_accuracy, "speed": report_speed}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)
    parser.add_argument("benchmark", nargs="?", choices=benchmarks, help="both by default")
    parser.add_argument("--rows", type=int, help="maximum number of training rows")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--whole-grid", action="store_true", help="time every fit of the grid")
    args = parser.parse_args()
    for name in [args.benchmark] if args.benchmark else ["speed", "accuracy"]:
        benchmarks[name](args)


if __name__ == "__main__":
    main()
