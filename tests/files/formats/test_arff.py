from datetime import datetime

import polars as pl
import pytest
from table_helpers import infer_frame_columns

from vicino.files import read_table


def make_arff(attribute_type, cell):
    return f"@relation t\n@attribute a {attribute_type}\n@attribute b string\n@data\n{cell},'1,5'\n"


def test_comments_quotes_and_missing_values(write_file):
    text = "% Toy\n@RELATION t\n@attribute 'a b' REAL\n@attribute c{0,1}\n@attribute d string\n"
    text += "@data\n1.5, 0, 'it\\'s, 5%' % remark\n?,1,'?'\n"
    table = read_table(write_file(text))
    assert table.to_dict(as_series=False) == {
        "a b": [1.5, None],
        "c": ["0", "1"],
        "d": ["it's, 5%", "?"],
    }
    with pytest.raises(ValueError, match="line 9, column 3"):
        read_table(write_file(text + "1,0\n"))


@pytest.mark.parametrize(
    ("attribute_type", "cell", "expected"),
    [
        ("numeric", "1.234", 1.234),
        ("numeric", "08", 8),
        ("string", "12", "12"),
        ("{'a b', NA}", "NA", "NA"),
        ('date "MM.dd.yyyy"', "02.03.2024", datetime(2024, 2, 3)),
        ("date dd/MM/yy", "02/03/65", datetime(1965, 3, 2)),
        ("date yyyyMM", "202402", datetime(2024, 2, 1)),
        ("date \"yyyy-MM-dd'T'HH:mmZ\"", "2024-02-03T04:05+0100", datetime(2024, 2, 3, 3, 5)),
        ("date", "2024-02-03T04:05:06", datetime(2024, 2, 3, 4, 5, 6)),
    ],
)
def test_declared_types(write_file, attribute_type, cell, expected):
    assert read_table(write_file(make_arff(attribute_type, cell))).row(0) == (expected, "1,5")


def test_nominal_numbers_are_categories_in_models(write_file):
    table = read_table(write_file(make_arff("{1,2,3}", "1") + "2,x\n3,x\n"))
    assert table["a"].dtype == pl.Categorical
    assert infer_frame_columns(table)[0].kind == "category"


@pytest.mark.parametrize(
    ("attribute_type", "cell", "message"),
    [
        ("numeric", "'1,5'", "line 5, column 'a': '1,5' is not a number"),
        ("{x,y}", "z", "line 5, column 'a': 'z' is not a declared label"),
        ("date MM.dd.yyyy", "13.01.2024", "line 5, column 'a'.* is not a date"),
        ("date", "01/02/2024", "line 5, column 'a'.* is not an ISO 8601 date"),
        ("date GG", "AD", "'GG' is not supported"),
        ("relational", "x", "line 2: expected a numeric"),
        ("{x,y", "x", "line 2: expected a numeric"),
        ("real\n@attribute a real", "1,1", "line 3, column 'a': the name is empty or repeated"),
        ("real", "{0 1}", "sparse"),
    ],
)
def test_invalid_arff_raises(write_file, attribute_type, cell, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(make_arff(attribute_type, cell)))
