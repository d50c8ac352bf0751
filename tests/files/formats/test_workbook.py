import sys
import zipfile
from datetime import date, datetime, timedelta
from pathlib import Path

import pytest
import xlsxwriter

from vicino.files import read_cells, read_table


def write_xlsx(path, **sheets):
    """Write each sheet's rows, keyed by line, from column B on."""
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for line, row in rows.items():
                sheet.write_row(line - 1, 1, row)
    return path


def write_ods(path, rows):
    """Write rows of cells, each cell given as its XML attributes and its text."""
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    cell = "<table:table-cell {}><text:p>{}</text:p></table:table-cell>"
    content = "".join(
        f"<table:table-row>{''.join(cell.format(*parts) for parts in row)}</table:table-row>"
        for row in rows
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="data">{content}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def make_ods_cell(value, value_type="string", attributes=""):
    name = {"float": "value"}.get(value_type, f"{value_type}-value")
    return f'office:value-type="{value_type}" office:{name}="{value}" {attributes}', value


def test_xlsx_layout_and_sheet_selection(tmp_path):
    rows = {
        2: ["Readings"],
        4: ["id", "x", "day", "ok"],
        5: ["007", 1.5e-12, date(2024, 1, 2), True],
        7: ["NA", "n/a", "3 Jan 2024", False],
    }
    path = write_xlsx(tmp_path / "book.xlsx", notes={1: ["note"], 2: ["text"]}, data=rows)
    with pytest.warns(UserWarning, match="read 'data'"):
        values, cells, lines = read_cells(path)
    assert values.rows() == [
        ("007", 1.5e-12, datetime(2024, 1, 2), True),
        ("NA", None, datetime(2024, 1, 3), False),
    ]
    assert cells["day"].to_list() == ["2024-01-02", "3 Jan 2024"]
    assert lines.to_list() == [5, 7]
    assert read_table(path, sheet=1).columns == read_table(path, sheet="notes").columns == ["note"]
    with pytest.raises(ValueError, match="the sheets are"):
        read_table(path, sheet="date")


@pytest.mark.parametrize("decimal", [None, ","])
def test_numeric_cells_ignore_decimal_mark(tmp_path, decimal):
    rows = {1: ["numeric", "mixed"], 2: [1.234, "0,5"], 3: [2.125, 1.234]}
    path = write_xlsx(tmp_path / "book.xlsx", data=rows)
    assert read_table(path, decimal=decimal).rows() == [(1.234, 0.5), (2.125, 1.234)]


@pytest.mark.parametrize("date_1904", [False, True])
def test_durations_times_and_dates(tmp_path, date_1904):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx", {"date_1904": date_1904}) as book:
        sheet = book.add_worksheet()
        columns = {
            "[h]:mm": [0.25, 1.25],
            "hh:mm": [0, 0.5],
            "yyyy-mm-dd": [date(1904, 1, 2), date(2024, 1, 2)],
        }
        for index, (number_format, values) in enumerate(columns.items(), start=1):
            sheet.write(0, index, "name" * index)
            sheet.write_column(1, index, values, book.add_format({"num_format": number_format}))
    values, cells, _ = read_cells(path)
    assert values.rows() == [
        (timedelta(hours=6), "00:00:00", datetime(1904, 1, 2)),
        (timedelta(hours=30), "12:00:00", datetime(2024, 1, 2)),
    ]
    assert cells["name"].to_list() == ["06:00:00", "30:00:00"]


def test_merged_cells_repeat_in_each_row(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        book.add_worksheet("empty")
        sheet = book.add_worksheet("data")
        sheet.merge_range("B1:D1", "Title")
        sheet.write_row("B2", ["label", "rate", "n"])
        sheet.merge_range("B3:B5", "red")
        sheet.merge_range("C4:C6", 1.5)
        sheet.write_column("D3", [1, 2, 3, 4])
    assert read_table(path).rows() == [
        ("red", None, 1),
        ("red", 1.5, 2),
        ("red", 1.5, 3),
        (None, 1.5, 4),
    ]


@pytest.mark.parametrize("stored_value", [0, "", 4])
def test_formula_needs_stored_value(tmp_path, stored_value):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["n", "double"])
        sheet.write("A2", 2)
        sheet.write_formula("B2", "=A2*2", value=stored_value)
    if stored_value:
        assert read_table(path).rows() == [(2, 4)]
    else:
        with pytest.raises(ValueError, match="formula in cell B2 has no stored value"):
            read_table(path)


def test_xls():
    table = read_table(Path(__file__).parents[1] / "fixtures" / "table.xls")
    assert table.columns == ["code", "x", "day", "ok"]
    assert table.rows() == [
        ("007", 1.234, datetime(2024, 1, 2), True),
        ("012", None, datetime(2024, 3, 4), False),
    ]


def test_ods(tmp_path):
    merged_label = make_ods_cell("red", attributes='table:number-rows-spanned="2"')
    cells = [
        make_ods_cell(1.234, "float"),
        make_ods_cell("2024-01-02", "date"),
        make_ods_cell("PT06H30M00S", "time"),
    ]
    rows = [
        map(make_ods_cell, ["label", "x", "day", "time"]),
        [merged_label, *cells],
        [("", ""), *cells],
    ]
    table = read_table(write_ods(tmp_path / "book.ods", rows))
    assert table.rows() == [("red", 1.234, datetime(2024, 1, 2), "06:30:00")] * 2
    with pytest.raises(ValueError, match="over 24 hours"):
        read_table(write_ods(tmp_path / "book.ods", [[make_ods_cell("PT30H00M00S", "time")]]))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
@pytest.mark.parametrize("expansion", ["range", "shared string", "repeated cell"])
def test_expansion_is_limited(tmp_path, expansion):
    path = tmp_path / "book"
    match expansion:
        case "range":
            write_xlsx(path, data={1: ["a"] * 95, 2**20: [1]})
        case "shared string":
            write_xlsx(path, data=dict.fromkeys(range(1, 101), ["x" * 32_000] * 500))
        case "repeated cell":
            cell = make_ods_cell("x" * 10**6, attributes='table:number-columns-repeated="16000"')
            write_ods(path, [[cell]])
    with pytest.raises(ValueError, match="bytes of memory"):
        read_table(path)
