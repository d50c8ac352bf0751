"""Compare the public data sets in VICINO_DATA with pandas, given the correct options."""

import io
import os
import re
from pathlib import Path

import pandas as pd
import pytest

from vicino.files import read_table

pytestmark = pytest.mark.skipif("VICINO_DATA" not in os.environ, reason="VICINO_DATA is not set")

DATA_DIRECTORY = Path(os.environ.get("VICINO_DATA", "missing"))
NO_HEADER = {"header": None}
ADULT = NO_HEADER | {"skipinitialspace": True, "na_values": ["?"]}
PANDAS_OPTIONS = {
    "abalone/abalone.data": NO_HEADER,
    "adult/adult.data.gz": ADULT,
    "adult/adult.test.gz": ADULT | {"skiprows": 1},
    "auto-mpg/auto-mpg.data": NO_HEADER | {"sep": r"\s+", "na_values": ["?"]},
    "bank-marketing/bank-additional-full.csv.gz": {"sep": ";"},
    "bank-marketing/bank.csv": {"sep": ";"},
    "california-housing/housing.csv.gz": {},
    "car/car.data": NO_HEADER,
    "covertype-subset/covertype-subset.csv.gz": {},
    "diamonds/diamonds.csv.gz": {},
    "dry-bean-xlsx/Dry_Bean_Dataset.xlsx": {},
    "fashion-mnist/published-knn.csv": {},
    "fruit/fruit_data_with_colors.txt": {"sep": "\t"},
    "german-credit/credit-g.arff": {},
    "german-credit/german.data": NO_HEADER | {"sep": r"\s+"},
    "letter/letter-recognition.data": NO_HEADER,
    "mushroom/agaricus-lepiota.data": NO_HEADER | {"na_values": ["?"]},
    "optdigits/optdigits.tes": NO_HEADER,
    "optdigits/optdigits.tra": NO_HEADER,
    "pendigits/pendigits.tes": NO_HEADER,
    "pendigits/pendigits.tra": NO_HEADER,
    "penguins/penguins-raw.csv": {"na_values": ["NA"], "parse_dates": ["Date Egg"]},
    "penguins/penguins.csv": {"na_values": ["NA"]},
    "seoul-bike/SeoulBikeData.csv": {"parse_dates": ["Date"], "dayfirst": True},
    "sms-spam/SMSSpamCollection": NO_HEADER | {"sep": "\t", "quoting": 3},
    "telco-churn/Telco-Customer-Churn.csv": {"na_values": [" "]},
    "titanic/test.csv": {},
    "titanic/train.csv": {},
    "weka-arff/iris.arff": {},
    "weka-arff/labor.arff": {},
    "weka-arff/weather.nominal.arff": {"dtype": str},
    "wine-quality/winequality-red.csv": {"sep": ";"},
    "wine-quality/winequality-white.csv": {"sep": ";"},
    "world-cities/cities500.csv.gz": {},
} | {
    path.relative_to(DATA_DIRECTORY).as_posix(): {"sep": "\t"}
    for path in sorted(DATA_DIRECTORY.glob("pmlb/*/*.tsv.gz"))
}


def read_with_pandas(path, options):
    if path.suffix == ".xlsx":
        return pd.read_excel(path)
    if path.suffix == ".arff":
        header, data = re.split(r"(?im)^@data", path.read_text())
        names = re.findall(r"(?im)^@attribute\s+'?([^\s']+)", header)
        options = options | {"names": names, "quotechar": "'", "comment": "%", "na_values": ["?"]}
        path = io.StringIO(data)
    options = {"na_values": [""], "keep_default_na": False} | options
    return pd.read_csv(path, **options)


@pytest.mark.filterwarnings("ignore:line 1. skipped as a title", "ignore:.*read as text")
@pytest.mark.parametrize("name", PANDAS_OPTIONS)
def test_public_table_equals_pandas(name):
    table = read_table(DATA_DIRECTORY / name)
    expected = read_with_pandas(DATA_DIRECTORY / name, PANDAS_OPTIONS[name])
    assert table.columns == [
        f"column_{label + 1}" if isinstance(label, int) else label for label in expected
    ]
    for column, (_, expected_column) in zip(table, expected.items(), strict=True):
        if pd.api.types.is_string_dtype(expected_column.dtype):
            expected_column = expected_column.str.strip()
        expected_values = expected_column.astype(object).where(expected_column.notna(), None)
        assert (column.name, column.to_list()) == (column.name, expected_values.tolist())
