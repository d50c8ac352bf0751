import csv
from datetime import date, datetime, timedelta

import polars as pl
import pytest

from vicino.files import read_cells, read_table, writer
from vicino.files.writer import write_batches

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t1x", "-1+1", "-2+cmd|' /C calc'!A0"]
NON_FORMULAS = ["-5", "+3.2", "-1e-3", "-1.234,5", "-$5", "-5 %", "-3 °C", "-", "a=b", "<5", "007"]


def test_csv_escapes_formulas_but_not_numbers(tmp_path):
    cells = pl.Series(FORMULAS + NON_FORMULAS)
    table = pl.DataFrame({"=x": cells, "kind": cells.cast(pl.Categorical), "n": -1.5})
    write_batches([table[:3], table[3:]], path := tmp_path / "out.csv")
    with path.open(encoding="utf-8", newline="") as file:
        names, *rows = csv.reader(file)
    assert names == ["'=x", "kind", "n"]
    assert rows == [
        [cell, cell, "-1.5"] for cell in [f"'{formula}" for formula in FORMULAS] + NON_FORMULAS
    ]


def test_xlsx_keeps_text_as_text(tmp_path):
    texts = ["=1+1", "{=1+1}", "https://example.org", "<r><t>&</t></r>", "007"]
    numbers = ["-5", "1.50", None, "0", "3"]
    table = pl.DataFrame(
        {"=text": texts, "n": numbers, "long": [2**60 + offset for offset in range(5)]}
    )
    write_batches([table], path := tmp_path / "out.xlsx")
    cells = read_cells(path).cells
    assert cells["=text"].to_list() == texts
    assert cells["n"].to_list() == ["-5", "1.5", None, "0", "3"]
    assert cells["long"][1] == str(2**60 + 1)


@pytest.mark.parametrize("suffix", writer.WRITERS)
def test_every_format_writes_every_dtype(tmp_path, suffix):
    row = {"day": date(2024, 1, 31), "set": ["a", "b"], "raw": b"\xff", "span": timedelta(1)}
    table = pl.DataFrame([row | {"record": {"a": 1}, "x": 0.5, "none": None}])
    write_batches([table, table], path := tmp_path / f"out{suffix}")
    if suffix in (".jsonl", ".ndjson"):
        assert pl.read_ndjson(path)["set"].to_list() == [["a", "b"]] * 2
    elif suffix == ".parquet":
        assert pl.read_parquet(path).equals(pl.concat([table, table]))
    else:
        assert (
            read_table(path).select("day", "set", "x").rows()
            == [(datetime(2024, 1, 31), "a|b", 0.5)] * 2
        )


def test_xlsx_raises_instead_of_truncating(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_MAX_SHEET_ROWS", 2)
    for cells, message in [(["a"] * 3, "rows in xlsx"), (["a" * 40_000], "characters")]:
        with pytest.raises(ValueError, match=message):
            write_batches([pl.DataFrame({"x": cells})], tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("codes", [["1.10", "1.1"], ["1.10", "1.2"], ["2", "2.0"]])
def test_xlsx_keeps_decimal_codes(tmp_path, codes):
    write_batches([pl.DataFrame({"code": codes})], path := tmp_path / "out.xlsx")
    assert read_cells(path).cells["code"].to_list() == codes
