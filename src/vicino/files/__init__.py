"""Read tabular files into polars data frames."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vicino.files.options import ColumnType, ReadOptions
    from vicino.files.reader import Table, read_batches, read_cells, read_table

__all__ = ["ColumnType", "ReadOptions", "Table", "read_batches", "read_cells", "read_table"]


def __getattr__(name: str) -> Any:
    """Import lazily, so that code that reads no table does not import polars."""
    if name not in __all__:
        raise AttributeError(f"module 'vicino.files' has no attribute {name!r}")
    module = "options" if name in ("ColumnType", "ReadOptions") else "reader"
    return getattr(import_module(f"vicino.files.{module}"), name)
