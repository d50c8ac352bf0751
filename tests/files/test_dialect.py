from datetime import datetime

import polars as pl
import pytest

from vicino.files import read_batches, read_table
from vicino.files.formats import delimited
from vicino.files.reader import read_cells_with_dialect


def test_other_columns_resolve_ambiguous_column(write_file):
    table = read_table(write_file("a;b;c;d\n1.234;0,5;1/2/2024;13/2/2024\n"))
    assert table.row(0)[:3] == (1234, 0.5, datetime(2024, 2, 1))


def test_first_batch_fixes_decimal_mark_and_type(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", 100)
    batches = list(read_batches(write_file("a;b\n" + "1,5;1\n" * 300 + "1.234;0,5\n" * 50)))
    assert len(batches) > 3
    assert pl.concat(batch.values for batch in batches).row(-1) == (1234, 0.5)
    assert pl.concat(batch.lines for batch in batches).to_list() == list(range(2, 352))


GERMAN = {"separator": ";", "decimal": ",", "day_first": True}
AMERICAN = {"separator": ",", "decimal": ".", "day_first": False}


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;b\n1,5;13/2/2024\n", {}, GERMAN),
        ("a,b\n1.5,2/13/2024\n", {}, AMERICAN),
        ("a,b\n1.234,1/2/2024\n", {"day_first": False}, AMERICAN),
        ("a,b\n1,2024-02-01\n", {}, {"separator": ","}),
        ("a,b\n13/2/2024,2/13/2024\n", {}, {"separator": ","}),
    ],
)
def test_detected_dialect(write_file, text, options, expected):
    assert read_cells_with_dialect(write_file(text), options)[1] == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;b\n1.234;1/2/2024\n", {"default_dialect": GERMAN}, (1234, datetime(2024, 2, 1))),
        ("a\tb\n1.234\t1/2/2024\n", {"default_dialect": GERMAN}, (1234, datetime(2024, 2, 1))),
        ('a,b\n"1,234",1/2/2024\n', {"default_dialect": AMERICAN}, (1234, datetime(2024, 1, 2))),
        # The file or an option takes precedence.
        ("a,b\n1.234,1/13/2024\n", {"default_dialect": GERMAN}, (1.234, datetime(2024, 1, 13))),
        ("a;b\n1.234;0.5\n", {"default_dialect": GERMAN}, (1.234, 0.5)),
        (
            "a;b\n1.234;1/2/2024\n",
            {"default_dialect": GERMAN, "decimal": ".", "day_first": False},
            (1.234, datetime(2024, 1, 2)),
        ),
    ],
)
def test_default_dialect_resolves_only_ambiguity(write_file, text, options, expected):
    assert read_table(write_file(text), **options).row(0) == expected


def test_default_decimal_mark_ignored_after_change_of_separator(write_file):
    with pytest.raises(ValueError, match="decimal="):
        read_table(write_file("a;b\n1,234;x\n"), default_dialect=AMERICAN)
