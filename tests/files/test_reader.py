import gzip
import os
import pickle
import subprocess
import sys
from datetime import datetime

import pytest
from sample_tables import CLEAN_CSV, EXPECTED, LONG_CSV

from vicino.exceptions import ReadError
from vicino.files import read_table

VARIANTS = {
    "clean": CLEAN_CSV,
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    **{name: CLEAN_CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "padded": CLEAN_CSV.replace(",", " , "),
    "european": CLEAN_CSV.replace(",", ";").replace("1234.5", "1.234,5").replace("2.25", "2,25"),
    "thousands": CLEAN_CSV.replace("1234.5", '"$1,234.50"'),
    "aligned": 'city  price n\n Zürich\t1234.5 1 \nNA 2.25 2\n"São Paulo" ? 3\n',
    "title": "Prices, by city\n\n" + CLEAN_CSV,
    "details": "Report,,\nExported,2024-01-31,\n" + CLEAN_CSV,
    "group names": "Place,Sale,Sale\n" + CLEAN_CSV,
    "comments": "# city, price, n, and more\n# of May\n" + CLEAN_CSV,
    "sep line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "empty rows": CLEAN_CSV.replace("\nNA", "\n\n  \n,,\nNA") + ",,\n\n",
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "code fence": f"```csv\n{CLEAN_CSV}```\n",
    "pandas index": ",city,price,n\n0,Zürich,1234.5,1\n1,NA,2.25,2\n2,São Paulo,,3\n",
    "r index": 'city price n\n"1" Zürich 1234.5 1\n"2" NA 2.25 2\n"3" "São Paulo" NaN 3\n',
}


@pytest.mark.filterwarnings("ignore:read as")
@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_equal_clean_table(write_file, variant):
    assert read_table(write_file(VARIANTS[variant])).to_dict(as_series=False) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message", "options", "first_value"),
    [
        ("a;b\nx;1.234\n", "line 2, column 'b'.*decimal=", {"decimal": ","}, 1234),
        ('a,b\nx,"1,234"\n', "line 2, column 'b'.*decimal=", {"decimal": "."}, 1234),
        ("b\n1/2/2024\n", "line 2.*day_first=", {"day_first": True}, datetime(2024, 2, 1)),
        (
            "b\nx,y\nz\nw\nv,u\nt\n" + "s,r\n" * 9,
            "line 3, column 2.*separator=",
            {"separator": ";"},
            "x,y",
        ),
        ("a,b\na,x\nc,y\n", "line 1.*header=", {"header": True}, "x"),
        (LONG_CSV + "about 5,x,1\n", "line 302, column 'a'.*types=", {"types": {"a": "text"}}, "x"),
    ],
    ids=range(6),
)
def test_option_resolves_ambiguity_error(write_file, text, message, options, first_value):
    with pytest.raises(ValueError, match=f"table.csv: {message}"):
        read_table(write_file(text))
    assert read_table(write_file(text), **options)["b"][0] == first_value


@pytest.mark.parametrize("line_index", [3, 301])
@pytest.mark.parametrize("line", ["1,x", "1,x,2,3", "1,x,2,", '1,"x,2', '1,"x,2\n1,"y",2'])
def test_malformed_line_error_has_line_number(write_file, line_index, line):
    lines = LONG_CSV.splitlines()
    with pytest.raises(ValueError, match=rf"line {line_index + 1}\b"):
        read_table(write_file("\n".join([*lines[:line_index], line, *lines[line_index:]])))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no data rows"),
        ("a,*\n1,2\n", "rename"),
        ("a,b,c\n1,2\n3,4\n", "line 2, column 3"),
        (gzip.compress(LONG_CSV.encode())[:-20], "truncated"),
        (b"PK\x03\x04 and no more", "corrupt"),
        (b"PAR1 and no more", "corrupt"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
        ("1," * 20_001, "20,000 columns"),
        ("x" * 2**23, "characters in a line"),
    ],
    ids=range(10),
)
def test_invalid_file_raises(write_file, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(content))


def test_error_fields(write_file):
    with pytest.raises(ReadError) as error_info:
        read_table(path := write_file("a,day\nx,1/2/2024\n"))
    error = pickle.loads(pickle.dumps(error_info.value))
    assert (error.path, error.line, error.column) == (str(path), 2, "day")
    assert (error.parameter, error.choices) == ("day_first", (True, False))
    assert (
        error.format_message(lambda *_: None)
        == f"{path}: line 2, column 'day': '1/2/2024' is ambiguous"
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_raises_instead_of_deadlocking(write_file):
    script = """
import os, sys, vicino
vicino.read_table(sys.argv[1])
if os.fork() == 0:
    import signal
    signal.alarm(20)
    vicino.read_table(sys.argv[1])
os.wait()
"""
    command = [sys.executable, "-c", script, write_file(LONG_CSV)]
    assert "start method 'spawn'" in subprocess.run(command, capture_output=True, text=True).stderr
