"""Fit and predict on public data sets, from the directory that VICINO_DATA names.

Each file is cut to about 100 of its lines, which are left as they are.
"""

import gzip
import os
import re
from collections import Counter
from pathlib import Path

import pytest

import vicino

pytestmark = pytest.mark.skipif("VICINO_DATA" not in os.environ, reason="VICINO_DATA is not set")
FAST_FIT_OPTIONS = ("-k", 1, "--weights", "uniform", "--column-weights", "equal")
CLASSIFICATION, REGRESSION = "classification", "regression"

# The target, the task, and how many columns are compared as numbers and as categories. In a
# sample, some of covertype's and optdigits' columns are constant.
TABLES = {
    "abalone/abalone.data": ("column_9", REGRESSION, 7, 1),
    "adult/adult.data.gz": ("column_15", CLASSIFICATION, 6, 8),
    "bank-marketing/bank-additional-full.csv.gz": ("y", CLASSIFICATION, 10, 10),
    "bank-marketing/bank.csv": ("y", CLASSIFICATION, 7, 9),
    "california-housing/housing.csv.gz": ("median_house_value", REGRESSION, 8, 1),
    "car/car.data": ("column_7", CLASSIFICATION, 0, 6),
    "covertype-subset/covertype-subset.csv.gz": ("Cover_Type", CLASSIFICATION, 36, 0),
    "diamonds/diamonds.csv.gz": ("price", REGRESSION, 6, 3),
    "fruit/fruit_data_with_colors.txt": ("fruit_name", CLASSIFICATION, 5, 1),
    "german-credit/credit-g.arff": ("class", CLASSIFICATION, 7, 13),
    "german-credit/german.data": ("column_21", CLASSIFICATION, 7, 13),
    "letter/letter-recognition.data": ("column_1", CLASSIFICATION, 16, 0),
    "mushroom/agaricus-lepiota.data": ("column_1", CLASSIFICATION, 0, 21),
    "optdigits/optdigits.tra": ("column_65", CLASSIFICATION, 56, 0),
    "pendigits/pendigits.tra": ("column_17", CLASSIFICATION, 16, 0),
    "penguins/penguins-raw.csv": ("Species", CLASSIFICATION, 7, 6),
    "penguins/penguins.csv": ("species", CLASSIFICATION, 5, 2),
    "telco-churn/Telco-Customer-Churn.csv": ("Churn", CLASSIFICATION, 4, 15),
    "titanic/train.csv": ("Survived", CLASSIFICATION, 5, 3),
    "weka-arff/iris.arff": ("class", CLASSIFICATION, 4, 0),
    "weka-arff/labor.arff": ("class", CLASSIFICATION, 8, 8),
    "weka-arff/weather.nominal.arff": ("play", CLASSIFICATION, 0, 4),
    "wine-quality/winequality-red.csv": ("quality", CLASSIFICATION, 11, 0),
    "wine-quality/winequality-white.csv": ("quality", CLASSIFICATION, 11, 0),
}


def write_sample(name, required_pattern=None):
    path = Path(os.environ["VICINO_DATA"], name)
    if path.suffix == ".arff":
        return path
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    first, *lines = content.splitlines(keepends=True)
    step = len(lines) // 100 | 1
    kept = (
        x
        for n, x in enumerate(lines)
        if n % step == 0 or (required_pattern and re.search(required_pattern, x))
    )
    Path(path.stem).write_bytes(first + b"".join(kept))
    return path.stem


@pytest.mark.parametrize("name", TABLES)
def test_fit_then_predict(cli, name):
    target, *expected = TABLES[name]
    file = write_sample(name)
    summary = cli.run_json("fit", file, "--target", target, "--model", "m", *FAST_FIT_OPTIONS)
    kinds = Counter(column["kind"] for column in summary["columns"])
    assert [summary["task"], kinds["number"], kinds["category"]] == expected
    rows = cli.run_csv("predict", "m", file)
    kind = float if summary["task"] == REGRESSION else str
    is_correct = rows["prediction"].cast(kind) == rows[target].str.strip_chars().cast(kind)
    assert len(is_correct) == summary["rows"]
    assert is_correct.mean() > 0.95  # a few rows have a duplicate with another label


def test_country_code_na_is_not_missing(cli):
    file = write_sample("world-cities/cities500.csv.gz", rb",NA,")
    cli("fit", file, "--target", "countrycode", "--model", "m", *FAST_FIT_OPTIONS)
    assert (cli.run_csv("predict", "m", file)["prediction"] == "NA").sum() == 93


def test_whitespace_cells_are_missing_numbers(cli):
    file = write_sample("telco-churn/Telco-Customer-Churn.csv", rb", ,")
    cli("fit", file, "--target", "Churn", "--model", "m", *FAST_FIT_OPTIONS)
    column = next(c for c in vicino.load("m").columns_ if c.name == "TotalCharges")
    assert (column.kind, column.reason) == ("number", "numeric, 11 missing")


def test_target_leakage_is_reported(cli):
    result = cli(
        "fit",
        write_sample("fruit/fruit_data_with_colors.txt"),
        "--target",
        "fruit_name",
        *FAST_FIT_OPTIONS,
    )
    assert re.search("'fruit_label'.*target leakage.*pass --ignore 'fruit_label'", result.stderr)


def test_labels_with_trailing_period_are_unseen(cli):
    cli(
        "fit",
        write_sample("adult/adult.data.gz"),
        "--target",
        "column_15",
        "--model",
        "m",
        *FAST_FIT_OPTIONS,
    )
    message = cli.get_error("evaluate", "m", write_sample("adult/adult.test.gz"))
    assert re.search(r"none of the labels .* seen in training.*'<=50K\.'.*'<=50K'", message)
