from dataclasses import dataclass
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from table_helpers import convert_frame, infer_frame_columns

import vicino
from vicino.exceptions import TableError, TableWarning
from vicino.tables.column_types import COLUMN_TYPES
from vicino.tables.schema import Column

VALUES_AND_KINDS = {
    "row_id": (list(range(24)), "ignored"),
    "year": (list(range(2000, 2024)), "number"),
    "charge": (["1.5", " ", "3", "NA"] * 6, "number"),
    "country": (["NA", "IT", None] * 8, "category"),
    "flag": ([True, False, None] * 8, "boolean"),
    "day": ([date(2024, 1, 1), date(2024, 3, 1), None] * 8, "date"),
    "instant": (
        [datetime(2024, 1, 1, 5, tzinfo=UTC), datetime(2025, 1, 1, tzinfo=UTC), None] * 8,
        "date",
    ),
    "timestamp": (["2024-01-01 05:00", "2025-01-01"] * 12, "date"),
    "note": ([f"note {row}" for row in range(24)], "ignored"),
    "same": ([1] * 24, "ignored"),
    "empty": ([None] * 24, "ignored"),
}
DATA = {name: values for name, (values, _) in VALUES_AND_KINDS.items()}


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_kinds_and_values_are_independent_of_library(library):
    columns = infer_frame_columns(library(DATA))
    assert [column.kind for column in columns] == [kind for _, kind in VALUES_AND_KINDS.values()]
    assert columns[3].levels == ["IT", "NA"]
    nan = np.nan
    expected = [
        [2000, 1.5, 1, 1, 1704067200, 1704085200, 1704085200],
        [2001, nan, 0, 0, 1709251200, 1735689600, 1735689600],
        [2002, 3, nan, nan, nan, nan, 1704085200],
    ]
    reordered = library(dict(reversed(DATA.items())) | {"extra": [0] * 24})
    np.testing.assert_array_equal(convert_frame(reordered, columns)[:3], expected)


@pytest.mark.parametrize(
    ("frame", "kinds"),
    [
        (pd.DataFrame({"a": pd.Categorical(["hi", "lo", None], ["lo", "hi"], ordered=True)}), None),
        (pl.DataFrame({"a": ["hi", "lo", None]}, {"a": pl.Enum(["lo", "hi"])}), None),
        (pa.table({"a": ["hi", "lo", None]}), {"a": ["lo", "hi"]}),
        (pd.DataFrame({"a": [10, 9, None]}), {"a": "ordered"}),
    ],
)
def test_ordered_levels(frame, kinds):
    values = convert_frame(frame, infer_frame_columns(frame, kinds))
    np.testing.assert_array_equal(values[:, 0], [1, 0, np.nan])


def test_integer_categories_match_their_floats():
    columns = infer_frame_columns(pd.DataFrame({"zip": [10, 20]}), {"zip": "category"})
    with pytest.warns(TableWarning, match="'30'"):
        values = convert_frame(pd.DataFrame({"zip": [20, None, 30]}), columns)
    np.testing.assert_array_equal(values[:, 0], [1, np.nan, -1])


@pytest.mark.parametrize(
    "query",
    [
        pd.DataFrame({"other": [1]}),
        pd.DataFrame({"size": ["large"]}),
        pd.DataFrame({"size": [np.inf]}),
        pd.DataFrame([[1, 2]], columns=["size", "size"]),
        pa.table([[1], [2]], names=["size", "size"]),
    ],
)
def test_invalid_query_error_names_column(query):
    with pytest.raises(TableError, match="'size'") as raised:
        convert_frame(query, infer_frame_columns(pd.DataFrame({"size": [1, 2]})))
    assert raised.value.column == "size"


@pytest.mark.parametrize("library", [pd.DataFrame, pa.table])
def test_nested_column_is_ignored(library):
    columns = infer_frame_columns(library({"size": [1, 2, 3], "tags": [None, ["a"], ["a", "b"]]}))
    assert [column.kind for column in columns] == ["number", "ignored"]


@pytest.mark.parametrize("kind", ["ignored", "color", "ordered", "location", ["s"]])
def test_invalid_kind_error_names_column(kind):
    with pytest.raises(ValueError, match="'size'"):
        infer_frame_columns(pd.DataFrame({"size": ["s", "m"]}), {"size": kind})


@pytest.mark.parametrize("token", ["#N/A", "--", "n.a.", "\\N", "<NA>", "."])
def test_missing_token_among_numeric_strings(token):
    frame = pd.DataFrame({"size": ["1.5", token, "3"]})
    np.testing.assert_array_equal(
        convert_frame(frame, infer_frame_columns(frame))[:, 0], [1.5, np.nan, 3]
    )


COUNTER = list(range(1, 101))
SPARSE_INTEGERS = [index**2 for index in COUNTER]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        *((name, COUNTER, "ignored") for name in ("No", "Nr.", "#", "Sr. No.", "index")),
        ("id", [*SPARSE_INTEGERS[1:], 4], "ignored"),
        ("customer_id", [*SPARSE_INTEGERS[1:], None], "ignored"),
        ("account", [f"{index:04}" for index in COUNTER], "ignored"),
        ("account", [str(10**17 + index) for index in COUNTER], "ignored"),
        ("zip", ["007", "120"] * 50, "category"),
        ("NO", SPARSE_INTEGERS, "number"),
        ("day number", COUNTER, "number"),
        ("price index", [*SPARSE_INTEGERS[1:], 4], "number"),
        ("store_id", [index % 10 for index in COUNTER], "number"),
    ],
)
def test_identifier_columns(name, values, kind):
    assert infer_frame_columns(pd.DataFrame({name: values, "size": COUNTER}))[0].kind == kind


@pytest.mark.parametrize("kinds", [None, {"at": "date"}])
def test_row_id_and_time_of_day_flags(kinds):
    frame = pd.DataFrame(
        {"geonameid": [7, 3, 9], "paid": [1, 2, 3], "at": ["9:30", "10:00", "23:00:05"]}
    )
    columns = infer_frame_columns(frame, kinds)
    assert [column.kind for column in columns] == ["ignored", "number", "date"]
    assert [column.is_row_id for column in columns] == [True, False, False]
    assert [column.is_time_of_day for column in columns] == [False, False, True]
    assert convert_frame(frame, columns)[:, 1].tolist() == [34200, 36000, 82805]


DAYS = pd.date_range("2024-01-10 09:30", periods=30)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("kinds", [None, {"day": "date"}])
@pytest.mark.parametrize(
    ("date_format", "day_first"),
    [
        ("%d/%m/%Y %H:%M", True),
        ("%m/%d/%y %I:%M %p", False),
        ("%d.%m.%Y %H:%M", None),
        ("%d %B %Y %H:%M", None),
    ],
)
def test_local_date_text_equals_datetimes(library, kinds, date_format, day_first):
    frame = library({"day": [*DAYS.strftime(date_format), None, "N/A"]})
    (column,) = columns = infer_frame_columns(frame, kinds)
    assert (column.kind, column.day_first) == ("date", day_first)
    expected = [*(day.timestamp() for day in DAYS), np.nan, np.nan]
    np.testing.assert_array_equal(convert_frame(frame, columns)[:, 0], expected)


def test_saved_model_reads_ambiguous_queries_in_training_order(tmp_path):
    days = ["1/2/2024", "2/1/2024", "13/3/2024"]
    vicino.save(vicino.TableNeighbors(1).fit({"day": days}), tmp_path / "model")
    model = vicino.load(tmp_path / "model")
    assert model.kneighbors({"day": ["3/2/2024", "2024-01-03"]})[1].tolist() == [[0], [1]]
    with pytest.raises(TableError, match="'3/13/2024' in row 0, which is not a day-first date"):
        model.kneighbors({"day": ["3/13/2024"]})


@pytest.mark.parametrize(
    "texts", [["1/2/2024", "3/4/2024"], ["13/1/2024", "1/13/2024"], ["13/1/2024", "1/2"]]
)
def test_ambiguous_or_partial_dates_are_not_guessed(texts):
    assert infer_frame_columns(pd.DataFrame({"day": texts}))[0].kind == "category"
    with pytest.raises(TableError, match=r"'day' holds .* date"):
        vicino.TableNeighbors(kinds={"day": "date"}).fit({"day": texts})


@dataclass
class AngleColumn(Column):
    kind = "angle"
    width = 2

    period: float = 360.0

    def convert_values(self, series):
        radians = 2 * np.pi * series.to_numpy() / self.period
        return np.array([np.cos(radians), np.sin(radians)])


def test_registered_column_type_is_fitted_explained_and_saved(monkeypatch, tmp_path):
    monkeypatch.setitem(COLUMN_TYPES, "angle", AngleColumn)
    model = vicino.TableNeighbors(1, kinds={"wind": "angle"}).fit({"wind": [5, 90, 180, 300]})
    vicino.save(model, tmp_path / "model")
    loaded = vicino.load(tmp_path / "model")
    assert loaded.columns_ == [AngleColumn("wind", "set by you", 360.0)]
    assert loaded.explain({"wind": [355]})["value_wind"].tolist() == [5]
