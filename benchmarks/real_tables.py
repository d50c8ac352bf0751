"""Loaders of public tables, without preprocessing. VICINO_DATA names their directory."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd


class TableSpec(NamedTuple):
    path: str
    target: str  # in a file with no header, columns are named by position
    is_regression: bool = False
    read_options: dict[str, Any] | None = None


NO_HEADER = {"header": None}
TABLES = {
    "abalone": TableSpec("abalone/abalone.data", "8", True, NO_HEADER),
    "adult": TableSpec(
        "adult/adult.data.gz", "14", False, NO_HEADER | {"skipinitialspace": True, "na_values": "?"}
    ),
    "bank": TableSpec("bank-marketing/bank-additional-full.csv.gz", "y", False, {"sep": ";"}),
    "car": TableSpec("car/car.data", "6", False, NO_HEADER),
    "covertype": TableSpec("covertype-subset/covertype-subset.csv.gz", "Cover_Type"),
    "credit": TableSpec("german-credit/german.data", "20", False, NO_HEADER | {"sep": " "}),
    "diamonds": TableSpec("diamonds/diamonds.csv.gz", "price", True),
    "dry-bean": TableSpec("dry-bean-xlsx/Dry_Bean_Dataset.xlsx", "Class"),
    "housing": TableSpec("california-housing/housing.csv.gz", "median_house_value", True),
    "letter": TableSpec("letter/letter-recognition.data", "0", False, NO_HEADER),
    "pendigits": TableSpec("pendigits/pendigits.tra", "16", False, NO_HEADER),
    "telco": TableSpec("telco-churn/Telco-Customer-Churn.csv", "Churn", False, {"na_values": " "}),
    "titanic": TableSpec("titanic/train.csv", "Survived"),
    "wine": TableSpec("wine-quality/winequality-white.csv", "quality", True, {"sep": ";"}),
}
# Dropped for every model, because one-hot encoded ids or names would penalize the baselines.
ID_COLUMNS = ["customerID", "PassengerId", "Name", "Ticket", "Cabin"]


def load_table(name: str) -> tuple[pd.DataFrame, pd.Series]:
    """Return the features and the target of one of `TABLES`."""
    spec = TABLES[name]
    path = Path(os.environ["VICINO_DATA"]) / spec.path
    if path.suffix == ".xlsx":
        import polars as pl

        frame = pd.DataFrame(pl.read_excel(path).to_dict(as_series=False))
    else:
        frame = pd.read_csv(path, **(spec.read_options or {}))
    frame = frame.rename(columns=str).drop(columns=ID_COLUMNS, errors="ignore")
    return frame.drop(columns=spec.target), frame[spec.target]
