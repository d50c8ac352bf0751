from datetime import datetime

import polars as pl
import pytest

from vicino.files import read_table


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("007|12", ["007", "12"]),
        ("12345678901234567891|12345678901234567892", None),
        ("NA|None|?", ["NA", "None", None]),
        ("1.2.10|1.3.11", None),
        ("1 kg|2 lb", None),
        ("1|?|NA| |#DIV/0!|NaN", [1, None, None, None, None, None]),
        ("1,5|1.234", [1.5, 1234]),
        ("1|#N/A|--|n.a.", [1, None, None, None]),
        ("31-Jan-65|31/01/30|31.01.99", [datetime(year, 1, 31) for year in (1965, 1930, 1999)]),
        ("31-Jan-29|31/01/00", [datetime(2029, 1, 31), datetime(2000, 1, 31)]),
        ("1\xa0234,5|\u22122", [1234.5, -2]),
        ("1,234,567|12,34,567|(5)", [1234567, 1234567, -5]),
        ("1.5 kg|2 kg", [1.5, 2]),
        ("50%|12.5%", [0.5, 0.125]),
        ("TRUE|false|", [True, False, None]),
        ("31/01/2024|1/2/24", [datetime(2024, 1, 31), datetime(2024, 2, 1)]),
        ("1/31/2024 3:04 PM|1/2/2024", [datetime(2024, 1, 31, 15, 4), datetime(2024, 1, 2)]),
        ("01.02.2024|1 Feb 2024|February 1st, 2024|2024/02/01", [datetime(2024, 2, 1)] * 4),
        ("2024-02-01T03:00:00+02:00|2024-02-01T01:00:00Z", [datetime(2024, 2, 1, 1)] * 2),
    ],
)
def test_column_values(write_file, cells, values):
    text = "id\tx\n" + "".join(f"{index}\t{cell}\n" for index, cell in enumerate(cells.split("|")))
    assert read_table(write_file(text))["x"].to_list() == (values or cells.split("|"))


def test_mixed_column_is_text_with_warning(write_file):
    with pytest.warns(UserWarning, match="'doors'.*'5more'"):
        assert read_table(write_file("n,doors\n1,2\n1,3\n1,5more\n"))["doors"].dtype == pl.String


def test_explicit_types(write_file):
    path = write_file("Zip,n,ok,fruit,other\n12,007,yes,APPLE,1/2/2024\n13,?,0,kiwi,\n")
    types = {"zip": "text", "n": "number", "ok": "boolean", "fruit": ["Apple"]}
    table = read_table(path, types=types, infer=False)
    assert table.columns == list(types)
    assert table.rows() == [("12", 7.0, True, "Apple"), ("13", None, False, "kiwi")]
    with pytest.raises(ValueError, match="did you mean 'fruit'"):
        read_table(path, types={"friut": "text"})
    with pytest.raises(ValueError, match="line 2, column 'fruit': 'APPLE' is not a number"):
        read_table(path, types={"fruit": "number"}, infer=False)


def test_serial_dates(write_file):
    path = write_file("Order date,amount,when\n45322,45322,45322.5\n")
    with pytest.warns(UserWarning, match="for 2024-01-31"):
        row = read_table(path, types={"when": "datetime"}).row(0)
    assert row == (datetime(2024, 1, 31), 45322, datetime(2024, 1, 31, 12))


def test_second_currency_is_not_a_number(write_file):
    path = write_file("price,n\n" + "".join(f"${n},1\n" for n in range(20)) + "€5,1\n")
    with pytest.raises(ValueError, match="line 22, column 'price': '€5' is not a number"):
        read_table(path)


def test_error_suggests_the_other_decimal_mark(write_file):
    with pytest.raises(ValueError, match=r"or pass decimal='\.'$"):
        read_table(write_file("a;b\n1.5;x\n2.25;y\n"), decimal=",")
