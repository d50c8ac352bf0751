"""Find what fastexcel does not report in xlsx and ods: merged cells, and values that it drops."""

import io
import re
import zipfile
from typing import NamedTuple
from xml.etree import ElementTree

from vicino.exceptions import ReadError

_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
# A formula cell's reference, other attributes, and stored value.
_FORMULA_CELL = re.compile(
    rb'<c r="([A-Z]+)(\d+)"([^<>]*)>\s*<f\b[^<>]*>(?:[^<>]*</f>)?\s*(?:<v>([^<>]*))?'
)
_ODS_LONG_DURATION = re.compile(rb'time-value="(-P|P\d|PT0*(2[4-9]|[3-9]\d|[1-9]\d\d+)H)')
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class MergedRange(NamedTuple):
    """The first column of merged cells. Indices start at 0."""

    column: int
    start_row: int
    stop_row: int


def scan_sheet_xml(content: bytes, sheet_name: str) -> list[MergedRange]:
    """Return the sheet's merged ranges. Raise ReadError if a value would be lost."""
    if not content.startswith(b"PK"):
        return []
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "content.xml" in archive.namelist():
            return _scan_ods(archive.read("content.xml"), sheet_name)
        return _scan_xlsx(archive, sheet_name)


def _scan_xlsx(archive: zipfile.ZipFile, sheet_name: str) -> list[MergedRange]:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.attrib["Id"]: element.attrib["Target"] for element in relationships}
    targets_by_sheet = {
        sheet.attrib["name"]: targets[value]
        for sheet in workbook.iterfind("{*}sheets/{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
    xml = archive.read("xl/" + targets_by_sheet[sheet_name].lstrip("/").removeprefix("xl/"))
    formulas = _FORMULA_CELL.findall(xml) if b"</f>" in xml else []
    # XlsxWriter stores 0 as every formula's value, and requests a recalculation.
    has_placeholders = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None and all(
        value == b"0" for *_, value in formulas
    )
    for letters, row, attributes, value in formulas:
        if has_placeholders or (not value and b't="str"' not in attributes):
            raise ReadError(
                f"the formula in cell {(letters + row).decode()} has no stored value",
                line=int(row),
                fix="recalculate and save the workbook in a spreadsheet application",
            )
    return [
        MergedRange(_parse_column_index(letters), int(first_row) - 1, int(last_row))
        for letters, first_row, last_row in _MERGED_RANGE.findall(xml)
    ]


def _parse_column_index(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _scan_ods(xml: bytes, sheet_name: str) -> list[MergedRange]:
    if _ODS_LONG_DURATION.search(xml):
        problem = "durations that are negative or over 24 hours cannot be read from ods"
        raise ReadError(problem, fix="save the workbook as xlsx")
    if b"number-rows-spanned" not in xml:
        return []
    tables = ElementTree.fromstring(xml).iter(f"{_ODS_TABLE}table")
    table = {table.get(f"{_ODS_TABLE}name"): table for table in tables}[sheet_name]
    ranges, row_index = [], 0
    for row in table.iter(f"{_ODS_TABLE}table-row"):
        column_index = 0
        for cell in row:
            if (span := int(cell.get(f"{_ODS_TABLE}number-rows-spanned", 1))) > 1:
                ranges.append(MergedRange(column_index, row_index, row_index + span))
            column_index += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
        row_index += int(row.get(f"{_ODS_TABLE}number-rows-repeated", 1))
    return ranges
