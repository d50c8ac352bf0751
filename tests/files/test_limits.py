import gzip

import polars as pl
import pytest
from sample_tables import LONG_CSV

from vicino.files import limits, read_batches, read_table


def test_size_limits(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MIN_GZIP_LIMIT_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="decompressed bytes"):
        read_table(write_file(gzip.compress(b"1" * 10**6)))
    with pytest.raises(ValueError, match="batches"):
        read_table(write_file(LONG_CSV))


def test_cell_limit_applies_only_to_whole_file(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 100)
    with pytest.raises(ValueError, match="100 cells"):
        read_table(path := write_file(LONG_CSV))
    assert next(read_batches(path)).values.height == 300


@pytest.mark.parametrize("cell", ["1", "1.5", "1.234", "?"])
@pytest.mark.parametrize("name_format", ["c{}", "c"])
def test_polars_call_count_is_independent_of_width(write_file, monkeypatch, cell, name_format):
    """Each expression call has a fixed cost, which dominates in a short, wide file."""
    calls, select = [], pl.DataFrame.select_seq
    monkeypatch.setattr(
        pl.DataFrame,
        "select_seq",
        lambda *arguments, **keywords: calls.append(1) or select(*arguments, **keywords),
    )
    call_counts = []
    for width in (10, 500):
        rows = [map(name_format.format, range(width)), [cell] * width, [""] * width, ["2"] * width]
        calls.clear()
        assert read_table(write_file("\n".join(map(",".join, rows)))).shape == (2, width)
        call_counts.append(len(calls))
    assert 0 < call_counts[1] <= call_counts[0]
