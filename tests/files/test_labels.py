import pytest

from vicino.files import read_cells, read_table


def test_labels_use_most_frequent_spelling(write_file):
    with pytest.warns(UserWarning, match="'CAFÉ'"):
        table = read_cells(write_file("n,x\n1,café\n2,CAFÉ\n3,cafe\u0301 \n"))
    assert table.values["x"].to_list() == ["café"] * 3
    assert table.cells["x"].to_list() == ["café", "CAFÉ", "cafe\u0301 "]


def read_labels(write_file, cells, numbers="1", **options):
    """Read `cells`, repeated three times, beside a numeric column that ends in `numbers`."""
    rows = "".join(f"1,{cell}\n" for cell in cells * 3) + f"{numbers},{cells[0]}\n"
    return read_table(write_file("n,x\n" + rows), **options)["x"].to_list()[: len(cells)]


@pytest.mark.parametrize(
    "spellings", [["Yes", "yes", "YES"], ["no", "NO", "No"], ["New York", "new york", "NEW YORK"]]
)
def test_case_variants_of_word_are_merged(write_file, spellings):
    with pytest.warns(UserWarning, match="merged.*types="):
        assert read_labels(write_file, spellings) == spellings[:1] * 3
    assert read_labels(write_file, spellings, types={"x": "text"}) == spellings


@pytest.mark.parametrize("types", [None, {"x": "category"}])
@pytest.mark.parametrize(
    "labels", [["AA", "Aa", "aa"], ["AABB", "AaBb", "aabb"], ["mW", "MW"], ["a", "A"], ["CO", "Co"]]
)
def test_case_sensitive_labels_stay_distinct(write_file, labels, types):
    with pytest.warns(UserWarning, match="kept distinct"):
        assert read_labels(write_file, labels, types=types) == labels


def test_known_labels_match_only_unambiguously(write_file):
    types = {"x": ["AA", "Aa", "Red", "2"]}
    cells = ["AA", "Aa", "aa", "RED", "2.0"]
    assert read_labels(write_file, cells, types=types) == ["AA", "Aa", "aa", "Red", "2"]


@pytest.mark.parametrize(
    ("cells", "numbers", "expected"),
    [
        (["red", "?"], "?", ["red", None]),
        (["red", "?", "#N/A"], "1", ["red", None, None]),
        (["red", "NA", "None"], "NA", ["red", None, "None"]),
        (["red", "--"], "--", ["red", None]),
        (["red", "NA", "-"], "1", ["red", "NA", "-"]),
        (["DE", "NA"], "NA", ["DE", "NA"]),
        (["+", "-", "?"], "-", ["+", "-", "?"]),
    ],
)
def test_missing_tokens_in_text_column(write_file, cells, numbers, expected):
    assert read_labels(write_file, cells, numbers) == expected


def test_options_override_missing_tokens(write_file):
    cells = ["red", "?", "n/a"]
    assert read_labels(write_file, cells, missing_values=["N/A"]) == ["red", "?", None]
    for types in ({"x": "text"}, {"x": ["?"]}):
        assert read_labels(write_file, cells, types=types) == cells
