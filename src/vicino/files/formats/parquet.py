"""Read Parquet, after checking the decompressed size that its footer declares."""

import io
import os
from collections.abc import Iterator
from typing import IO, Any

import polars as pl

from vicino.exceptions import ReadError
from vicino.files import limits
from vicino.files.batch import RawBatch
from vicino.files.limits import check_limit
from vicino.files.source import get_size

MAX_CELLS_PER_BATCH = 2**22
_MIN_BYTES_PER_VALUE = 8  # once run-length and dictionary encodings are expanded
# Field ids in parquet.thrift: FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_ROW_GROUPS, _COLUMNS, _META_DATA, _NUM_VALUES, _TOTAL_UNCOMPRESSED_SIZE = 4, 1, 3, 5, 6


def read_parquet(file: IO[bytes], is_whole_file: bool) -> Iterator[RawBatch]:
    sizes = _read_row_group_sizes(file)
    size = sum(sizes) if is_whole_file else max(sizes, default=0)
    fix = "use fewer rows, or read smaller row groups in batches"
    check_limit(size, limits.MAX_BYTES, "decompressed bytes", fix)
    scan = pl.scan_parquet(file).select(pl.exclude(r"^__index_level_\d+__$"))
    scan = scan.with_columns(pl.all().ext.storage())  # polars cannot cast or write extension types
    column_count = len(scan.collect_schema())
    check_limit(column_count, limits.MAX_COLUMNS, "columns")
    row_count = scan.select(pl.len()).collect().item() if column_count else 0
    batch_count = max(row_count * column_count // MAX_CELLS_PER_BATCH, sum(sizes) // 2**28) + 1
    rows_per_batch = row_count // batch_count + 1
    for start in range(0, row_count, rows_per_batch):
        cells = scan.slice(start, rows_per_batch).collect()
        if cells.is_empty():
            raise ReadError("the file is truncated or corrupt (it has fewer rows than it declares)")
        yield RawBatch(cells, pl.int_range(cells.height, eager=True) + start + 1, cells)


def _read_row_group_sizes(file: IO[bytes]) -> list[int]:
    """Estimate the bytes that each row group takes in memory. polars does not expose them."""
    try:
        file.seek(max(get_size(file) - 8, 0))
        footer_length = int.from_bytes(file.read(4), "little")
        file.seek(-8 - footer_length, os.SEEK_END)
        metadata = _decode_thrift(io.BytesIO(file.read(footer_length)))
        file.seek(0)
        return [
            sum(
                max(column[_TOTAL_UNCOMPRESSED_SIZE], column[_NUM_VALUES] * _MIN_BYTES_PER_VALUE, 0)
                for column in (chunk[_META_DATA] for chunk in row_group[_COLUMNS])
            )
            for row_group in metadata[_ROW_GROUPS]
        ]
    except OSError, LookupError, TypeError, OverflowError, RecursionError:
        raise ReadError("the file is truncated or corrupt (invalid Parquet footer)") from None


def _decode_thrift(stream: IO[bytes], type_id: int = 12) -> Any:
    """Decode a value in Thrift's compact protocol. A struct becomes a dict keyed by field id."""
    match type_id:
        case 1 | 2 | 3:  # a boolean in a list, or a byte
            return stream.read(1)[0]
        case 4 | 5 | 6:  # a zigzag-encoded integer
            encoded = _decode_varint(stream)
            return (encoded >> 1) ^ -(encoded & 1)
        case 7 | 8:  # a double, or binary data
            return stream.read(8 if type_id == 7 else _decode_varint(stream))
        case 9 | 10:  # a list or a set
            length, item_type_id = divmod(stream.read(1)[0], 16)
            length = _decode_varint(stream) if length == 15 else length
            return [_decode_thrift(stream, item_type_id) for _ in range(min(length, 2**24))]
        case 12:  # a struct
            fields, field_id = {}, 0
            while field_header := stream.read(1)[0]:
                delta, type_id = divmod(field_header, 16)
                field_id = field_id + delta if delta else _decode_thrift(stream, 4)
                fields[field_id] = type_id == 1 if type_id < 3 else _decode_thrift(stream, type_id)
            return fields
    raise TypeError(f"unknown Thrift type {type_id}")


def _decode_varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise OverflowError("a varint is longer than 10 bytes")
