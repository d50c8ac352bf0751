import gzip
import io
import os
import sys

import pytest
from sample_tables import CLEAN_CSV, EXPECTED, LONG_CSV

from vicino.files import read_table, source


def test_non_ascii_text_after_encoding_sample(write_file, monkeypatch):
    monkeypatch.setattr(source, "ENCODING_SAMPLE_BYTES", 100)
    assert read_table(write_file(LONG_CSV + "1,Zürich,2\n"))["b"][-1] == "Zürich"
    with pytest.raises(ValueError, match="encoding="):
        read_table(path := write_file((LONG_CSV + "1,Zürich,2\n").encode("cp1252")))
    assert read_table(path, encoding="cp1252")["b"][-1] == "Zürich"


def test_standard_input(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, gzip.compress(CLEAN_CSV.encode()))
    os.close(write_descriptor)
    with open(read_descriptor, "rb") as pipe:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
        assert read_table("-").to_dict(as_series=False) == EXPECTED


@pytest.mark.filterwarnings("ignore:read as")
@pytest.mark.parametrize("row_count", [3, 400])
@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *(
            ("cp1252", word)
            for word in ("indépendant", "Müller", "año", "Größe", "São Paulo", "café")
        ),
        ("cp1251", "Москва"),
        ("cp949", "강남구 역삼동"),
        ("gb18030", "上海市浦东新区"),
        ("utf-8", "é"),
        ("utf-16-be", "Müller"),
    ],
)
def test_encoding_of_mostly_ascii_table(write_file, encoding, word, row_count):
    rows = "".join(f"{index};{index * 37},5;cadre\n" for index in range(row_count))
    path = write_file(f"age;revenu;statut\n{rows}1;2,5;{word}\n".encode(encoding))
    assert read_table(path)["statut"][-1] == word


@pytest.mark.filterwarnings("ignore::vicino.exceptions.ReadWarning")
@pytest.mark.parametrize("row_count", [1, 200])
@pytest.mark.parametrize(
    "text", ["£", "£££", "5 €", "°C", "µg/m³", "½", "“big”", "à", "città", "£ à ½ °C", "± § ¼"]
)
def test_cp1252_symbols(write_file, text, row_count):
    rows = "".join(f"{index},item {text}\n" for index in range(row_count))
    path = write_file(f"id,description\n{rows}".encode("cp1252"))
    assert read_table(path, header=True)["description"].unique().to_list() == [f"item {text}"]
