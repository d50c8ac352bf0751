import numpy as np
import pytest
from sample_tables import CLEAN_CSV, EXPECTED

from vicino.files import read_cells, read_table


@pytest.mark.parametrize(
    ("text", "columns", "height"),
    [
        ("1,2\n3,4\n", ["column_1", "column_2"], 2),
        ("1,,,\n3,4,5,6\n7,8,9,1\n", [f"column_{index}" for index in (1, 2, 3, 4)], 3),
        ("a,x\nb,x\na,y\n", ["column_1", "column_2"], 3),
        ("mass\n120 kg\n60,5 kg\n", ["mass"], 2),
        ("name\nNew York\nSan Jose\nRome\n", ["name"], 3),
        ("land,2023,2024\nx,1,5\ny,7,3\n", ["land", "2023", "2024"], 2),
        ("0,1,2\n5,3,1\n4,4,4\n", ["0", "1", "2"], 2),
        ("a,a,\n1,2,3\n", ["a", "a_2", "column_3"], 1),
        (",a\nx,1\ny,2\n", ["column_1", "a"], 2),
        ("By,Ann\nOn,Monday\n\na,b\n1,2\n3,4\n5,6\n7,8\n", ["a", "b"], 4),
        ("price\n1,5\n2,5\n", ["price"], 2),
        ("1st,10m\n1,2\n3,4\n", ["1st", "10m"], 2),
    ],
)
def test_header_detection(write_file, text, columns, height):
    table = read_table(write_file(text))
    assert (table.columns, table.height) == (columns, height)


def test_totals_row_dropped_only_if_sum_matches(write_file):
    with pytest.warns(UserWarning, match="line 5: skipped"):
        assert read_table(write_file(CLEAN_CSV + "Total,,6\n")).height == 3
    with pytest.warns(UserWarning, match="line 5: .* kept"):
        assert read_table(write_file(CLEAN_CSV + "Total,,7\n")).height == 4


@pytest.mark.parametrize(
    "footer", ["Source: a survey,,\n", "Total,,6\n,,\nA note,,\n,,\nB note,,\n"]
)
def test_footnotes_skipped(write_file, footer):
    with pytest.warns(UserWarning, match="skipped as a"):
        table = read_table(write_file(CLEAN_CSV + ",,\n" + footer))
    assert table.to_dict(as_series=False) == EXPECTED


@pytest.mark.parametrize("rows", ["New York,,\n", ",,\nRome,,\n", "A b,1,1\n,,\nA b,,\n"])
def test_sparse_last_row_is_data(write_file, rows):
    table = read_table(write_file(CLEAN_CSV + rows))
    assert table[-1, 0] == rows.splitlines()[-1].rstrip(",")


def test_units_row_skipped(write_file):
    with pytest.warns(UserWarning, match="line 2: skipped"):
        assert (
            read_table(write_file(CLEAN_CSV.replace("n\n", "n\n-,$,kg\n"))).to_dict(as_series=False)
            == EXPECTED
        )


@pytest.mark.filterwarnings("ignore:there is no header")
@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("1,2,3\n", {"y": 1, "a": 2, "b": 3}),
        ("2,3\n", {"a": 2, "b": 3}),
        ("1,,3\n", {"y": 1, "a": None, "b": 3}),
        ("p,q\n", {"a": "p", "b": "q"}),
        ("B,A\np,q\n", {"B": "p", "A": "q"}),
    ],
)
def test_expected_names(write_file, text, row):
    assert read_table(write_file(text), names=["y", "a", "b"], optional=["y"]).to_dicts() == [row]


@pytest.mark.parametrize("text", ["1\n", "1,2,3,4\n", "1,2,\n"])
def test_positional_match_must_be_unique(write_file, text):
    with pytest.raises(ValueError, match="cannot be matched by position"):
        read_table(write_file(text), names=["y", "a", "b"], optional=["y"])


@pytest.mark.parametrize("units", ["kg,cm", "kg,", "1/s,m2", "10^3/uL,%", "$000s,(°C)"])
def test_units_row_above_numeric_columns_skipped(write_file, units):
    with pytest.warns(UserWarning, match="line 2: skipped"):
        table = read_table(write_file(f"mass,height\n{units}\n1,2\n3,4\n5,6\n"))
    assert table.to_dict(as_series=False) == {"mass": [1, 3, 5], "height": [2, 4, 6]}


@pytest.mark.filterwarnings("ignore:column .* were read as text")
@pytest.mark.parametrize(
    ("first", "other_row"),
    [
        ("Infinity,-Infinity", "1,0"),
        ("US$5,₹6", "1,0"),
        ("yes,no", "1,0"),
        ("<0.1,ND", "1,0"),
        ("10 kg,", "1,0"),
        ("?,5more", "1,0"),
        ('2024-01-31T10:00:00,"January 31, 2024"', "2024-02-01,2024-02-02"),
        (',"January 31, 2024"', "2024-02-01,2024-02-02"),
    ],
)
def test_values_with_letters_are_not_units(write_file, first, other_row):
    assert read_cells(write_file(f"a,b\n{first}\n" + f"{other_row}\n" * 3)).lines.to_list() == [
        2,
        3,
        4,
        5,
    ]


def test_row_of_dashes_is_units_row(write_file):
    with pytest.warns(UserWarning, match="line 2: skipped"):
        assert read_table(write_file(CLEAN_CSV.replace("n\n", "n\n,-,-\n"))).height == 3


@pytest.mark.parametrize("width", [3, 12])
@pytest.mark.parametrize("last_cell", ["7", "label"])
def test_column_numbers_are_header(write_file, width, last_cell):
    names = [str(index + 1) for index in range(width)]
    pixels = np.random.default_rng(0).integers(60, 120, (40, width - 1)).astype(str)
    table = read_table(
        write_file("\n".join(map(",".join, [names, *([*row, last_cell] for row in pixels)])))
    )
    assert (table.columns, table.height) == (names, 40)


def test_column_numbers_above_rankings_are_ambiguous(write_file):
    with pytest.raises(ValueError, match=r"line 1: .*header=True or header=False"):
        read_table(write_file("1,2,3\n1,3,2\n3,2,1\n2,1,3\n"))
    assert read_table(write_file("1,2,3\n4,5,6\n")).height == 2


def test_recurring_label_beside_free_text_is_data(write_file):
    rows = "".join(
        f"{'ham' if index % 3 else 'spam'}\tmessage {'x' * index}\n" for index in range(12)
    )
    assert read_table(write_file(rows)).height == 12
    assert read_table(write_file("label\ttext\n" + rows)).columns == ["label", "text"]
