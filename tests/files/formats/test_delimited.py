import csv
import io
from datetime import datetime, time
from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from vicino.files import read_batches, read_table
from vicino.files.formats import delimited

pytestmark = pytest.mark.filterwarnings("ignore:read as")
quick_settings = settings(max_examples=60, derandomize=True, deadline=None, phases=[Phase.generate])
VALUES = {
    "number": st.integers(-(10**9), 10**9).map(lambda cents: cents / 100),
    "text": st.text("ab ,;\t|\"'\n", max_size=6).map(lambda text: f"Zürich{text} café"),
    "boolean": st.booleans(),
    "datetime": st.dates(datetime(1900, 1, 1).date()).map(
        lambda day: datetime.combine(day, time())
    ),
}


@st.composite
def draw_table(draw):
    types = ["number", *draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=4))]
    row = st.tuples(
        VALUES["number"], *(st.none() | VALUES[column_type] for column_type in types[1:])
    )
    return types, draw(st.lists(row, min_size=3, max_size=12))


@quick_settings
@given(
    table=draw_table(),
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), ("\xa0", ",")]),
    dates=st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d %H:%M"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(["", "Sales\n", "Sales in March\n\n"]),
    padding=st.sampled_from(["", " "]),
)
def test_round_trip(
    tmp_path_factory, table, separator, marks, dates, encoding, newline, quoting, title, padding
):
    def format_value(value):
        if isinstance(value, float):
            return f"{value:,.2f}".translate(dict(zip(b",.", marks, strict=True)))
        return value.strftime(dates) if isinstance(value, datetime) else str(value)

    types, rows = table
    names = [f"{column_type} {index}" for index, column_type in enumerate(types)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerow(names)
    writer.writerows(
        ["" if value is None else format_value(value) + padding for value in row] for row in rows
    )
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_text(title + text.getvalue(), encoding, newline=newline)
    result = read_table(path)
    assert (result.columns, result.rows()) == (names, rows)


@quick_settings
@given(
    lines=st.lists(
        st.lists(
            st.sampled_from(["a", "", " b", '5"', '""', '"c,d"', ' "e"', '"f\ng"', '"']),
            min_size=1,
            max_size=3,
        ).map(",".join)
        | st.just("a,b")
        | st.just('"a",'),
        max_size=6,
    ),
    block_length=st.integers(1, 30),
)
def test_polars_split_equals_csv_module(tmp_path_factory, lines, block_length):
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    path.write_text("\n".join(["x,y", "1,2", *lines]))

    def read_rows_or_error():
        try:
            batches = list(read_batches(path, infer=False))
        except ValueError as error:
            return str(error)
        return pl.concat(cells.with_columns(line=lines) for _, cells, lines in batches).rows()

    with patch.multiple(delimited, HEAD_ROW_COUNT=2, BLOCK_LENGTH=block_length):
        polars_result = read_rows_or_error()
        with patch.object(delimited, "_split_regular_block", return_value=None):
            assert read_rows_or_error() == polars_result


@pytest.mark.parametrize(("cell", "expected"), [(" b", "b"), ('" b"', " b")])
def test_leading_space_far_into_file(write_file, cell, expected):
    path = write_file("x,y,z\n" + "1,a,c\n" * 20_000 + f"2,{cell}, d\n")
    assert list(read_batches(path))[-1].cells.row(-1) == ("2", expected, "d")


@pytest.mark.parametrize(
    "line_format",
    ['{}   {}   {}\t"{}"', '{} {}\t{}\t"{}"', '{}\t{}  {}\t\t"{}"', ' {}\t {} {} "{}" '],
)
@pytest.mark.parametrize("has_header", [False, True])
def test_numbers_aligned_with_spaces_and_tabs(write_file, line_format, has_header):
    rows = [
        (20.5 + index, 4 + index % 3, 100 + 7 * index, f"model {index} gt") for index in range(30)
    ]
    lines = [line_format.format(*row) for row in ["abcd"] * has_header + rows]
    assert read_table(write_file("\n".join(lines))).rows() == rows


def test_numbers_aligned_with_varying_tab_count(write_file):
    rows = [(index, 10 ** (index % 4), 2.5) for index in range(5, 20)]
    lines = [
        f"{first}\t{second}\t" + "\t" * (second < 10) + str(third) for first, second, third in rows
    ]
    assert read_table(write_file("\n".join(lines))).rows() == rows


@pytest.mark.parametrize(
    ("cell", "expected"), [("1 234.5", 1234.5), ("12 kg", 12), ("New York", "New York")]
)
def test_spaces_inside_tab_separated_cells(write_file, cell, expected):
    assert read_table(write_file(f"7\t{cell}\n" * 5)).rows() == [(7, expected)] * 5


@pytest.mark.parametrize("row_count", [3, 300])
@pytest.mark.parametrize(
    "messages",
    [
        ['"see you later', 'he said "yes" twice'],
        ['"see you', "plain", 'later"'],
        ['"Happy" birthday', '"all quoted"'],
        ['"'],
    ],
)
def test_unquoted_tsv(write_file, messages, row_count):
    rows = [
        *((index, "plain") for index in range(row_count)),
        *((1, message) for message in messages),
        (2, "end"),
    ]
    text = "n\ttext\n" + "".join(f"{number}\t{message}\n" for number, message in rows)
    assert read_table(write_file(text)).rows() == rows
