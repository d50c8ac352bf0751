import json
from datetime import datetime

import pytest

from vicino.files import limits, read_cells, read_table

RECORDS = [{"a": 1.5, "b": "007", "day": "2024-01-31"}, {"c": True, "a": None}]
FIRST, SECOND = map(json.dumps, RECORDS)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (f"{FIRST}\n\n{SECOND}\n", [1, 3]),
        (f"# exported\n{FIRST}\n// second\n{SECOND}", [2, 4]),
        (f"```json\n[{FIRST},\n{SECOND}]\n```\n", [2, 3]),
        ("\ufeff" + json.dumps(RECORDS), [1, 1]),
        (json.dumps(RECORDS, indent=2), [2, 7]),
    ],
)
def test_record_layouts(write_file, text, lines):
    table = read_cells(write_file(text))
    assert table.values.rows() == [
        (1.5, "007", datetime(2024, 1, 31), None),
        (None, None, None, True),
    ]
    assert table.lines.to_list() == lines


@pytest.mark.parametrize("options", [{}, {"decimal": ","}, {"types": {"a": "number"}}])
def test_numbers_are_declared(write_file, options):
    records = [{"a": 1.234, "b": "1,5", "c": 1.234}, {"a": 2.5, "b": "2,5", "c": "1,5"}]
    assert read_table(write_file(json.dumps(records)), **options).rows() == [
        (1.234, 1.5, 1.234),
        (2.5, 2.5, 1.5),
    ]
    assert read_table(write_file(json.dumps(records[0])), **options).rows() == [(1.234, 1.5, 1.234)]


def test_large_integers_keep_every_digit(write_file):
    record = {"a": 2**60 + 1, "b": 2**70 + 1}
    assert read_table(write_file(json.dumps(record))).row(0) == (2**60 + 1, str(2**70 + 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FIRST + '\n{"a": [1]}', "line 2, column 'a': the value is nested"),
        (FIRST + '\n{"a": ', "line 2: not a valid JSON object"),
        (FIRST + '\n{"a": 1, "a": 2}', "line 2, column 'a': the key occurs twice"),
        (f"Export of May\n{FIRST}\n", "line 1: not a valid JSON object"),
        (f"[{FIRST},\n3]", "line 2: not a valid JSON object"),
        (f"[{FIRST},\n{SECOND}", "line 2: the JSON array is truncated"),
        (f"[{FIRST}]\n[{SECOND}]", "followed by other text"),
        ("[{}]", "no data rows"),
    ],
)
def test_invalid_json_raises(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(text))


def test_omitted_cells_are_limited(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMPLICIT_CELLS", 100)
    with pytest.raises(ValueError, match="cells that the records omit"):
        read_table(write_file(json.dumps([{f"key {index}": 1} for index in range(20)])))
