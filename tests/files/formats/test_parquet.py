import pandas as pd
import polars as pl
import pytest

from vicino.files import limits, read_batches, read_table
from vicino.files.formats import parquet


def test_dtypes_are_declared(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_CELLS_PER_BATCH", 6)
    frame = pl.DataFrame({"code": ["1", "2", "3"], "n": [1, None, 3], "x": 1.0, "label": "?"})
    frame.write_parquet(path := tmp_path / "table.parquet")
    assert read_table(path).schema == frame.schema
    assert read_table(path).equals(frame)
    batches = read_batches(path, types={"code": "number", "n": "text"}, infer=False)
    assert [batch.values.rows() for batch in batches] == [[(1, "1"), (2, None)], [(3, "3")]]


def test_extension_type_is_read_as_storage_type(tmp_path):
    months = pd.period_range("1970-03", periods=2, freq="M")
    pd.DataFrame({"month": months}).to_parquet(path := tmp_path / "table.parquet")
    assert read_table(path).rows() == [(2,), (3,)]
    assert next(read_batches(path, types={"month": "text"})).values.rows() == [("2",), ("3",)]


@pytest.mark.parametrize(
    "values",
    [[1.0] * 200_000, [[1] * 2000] * 100, ["x" * 15_000 + str(index) for index in range(100)]],
    ids=["run length", "lists", "compressed text"],
)
def test_decompressed_size_is_limited(tmp_path, monkeypatch, values):
    monkeypatch.setattr(limits, "MAX_BYTES", 10**6)
    path = tmp_path / "table.parquet"
    pl.DataFrame({"x": values}).write_parquet(path, row_group_size=len(values) // 10)
    assert path.stat().st_size < 10**5
    with pytest.raises(ValueError, match="decompressed bytes"):
        read_table(path)
    assert sum(batch.values.height for batch in read_batches(path)) == len(values)
