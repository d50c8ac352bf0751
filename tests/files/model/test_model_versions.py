"""Files of each format version, and their answers. Never regenerate them."""

import datetime as dt
import json
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import vicino
from vicino.files.model.migrations import CURRENT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPECTED = {
    f"v{version}_{name}": expected
    for version in range(1, CURRENT_VERSION + 1)
    for name, expected in json.loads((FIXTURES / f"v{version}_expected.json").read_text()).items()
}
NOTES = {
    "python": [(1, range(3)), {1: b"a"}, -np.inf, Decimal("1.10"), UUID(int=1), [0] * 1001],
    "dates": [
        dt.date(2024, 1, 31),
        dt.time(9, 30, tzinfo=dt.UTC),
        dt.datetime(2024, 1, 31, 9, tzinfo=ZoneInfo("Europe/Rome")),
    ],
    "numpy": [np.str_("é"), np.bytes_(b"a"), np.datetime64("2024-01-31"), np.float32(0.5)],
    "pandas": [
        pd.Timestamp("2024-01-31 09:00", tz="Europe/Rome"),
        *(pd.Timedelta(1), pd.Period("2024-01"), pd.Interval(0, 1), pd.NA, pd.NaT),
    ],
}


def to_json(value):
    if isinstance(value, pd.DataFrame):
        value = {name: column.dropna().tolist() for name, column in value.astype(object).items()}
    if isinstance(value, dict):
        return {name: to_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    value = value.toarray() if sparse.issparse(value) else value
    return value.tolist() if isinstance(value, np.ndarray) else value


def to_approx(value):
    """Another CPU or NumPy may round a last digit differently."""
    if isinstance(value, dict):
        return {name: to_approx(item) for name, item in value.items()}
    if isinstance(value, list):
        return [to_approx(item) for item in value]
    return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


@pytest.mark.parametrize("name", EXPECTED)
def test_stored_file_gives_recorded_answers(name):
    model, expected = vicino.load(FIXTURES / f"{name}.vicino"), EXPECTED[name]
    assert type(model) is getattr(vicino, expected["estimator"])
    queries = expected["queries"]
    queries = pd.DataFrame(queries) if isinstance(queries, dict) else queries
    for method, answer in expected["answers"].items():
        assert to_json(getattr(model, method)(queries)) == to_approx(answer), method
    for attribute, value in expected["attributes"].items():
        assert to_json(getattr(model, attribute)) == to_approx(value), attribute


def test_version_1_value_tags():
    assert vicino.load(FIXTURES / "v1_neighbors.vicino").notes_ == NOTES


def test_every_estimator_has_a_fixture():
    estimators = {name for name in vicino.__all__ if hasattr(getattr(vicino, name), "fit")}
    assert {expected["estimator"] for expected in EXPECTED.values()} == estimators


def test_version_1_column_flags_are_derived_from_reasons():
    columns = vicino.load(FIXTURES / "v1_table_row_id_and_time_of_day.vicino").columns_
    assert [column.name for column in columns if column.is_row_id] == ["order_id"]
    assert [column.name for column in columns if column.is_time_of_day] == ["at"]
