"""The types of the reader's options."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, TypedDict

ColumnType = Literal["number", "text", "category", "boolean", "datetime"] | list[str]
"""A category is text whose spelling variants are merged. A list holds the known labels."""


class Dialect(TypedDict, total=False):
    """How a file writes its cells. A key is absent if the file does not determine it."""

    separator: str
    decimal: Literal[".", ","]
    day_first: bool
    units: dict[str, str]  # the unit or currency symbol of each numeric column that has one


class ReadOptions(TypedDict, total=False):
    """The options of `read_table`. None selects automatic detection."""

    types: Mapping[str, ColumnType] | None
    infer: bool
    names: Sequence[str]
    optional: Collection[str]
    sheet: str | int | None
    header: bool | int | None
    encoding: str | None
    separator: str | None
    decimal: Literal[".", ","] | None
    day_first: bool | None
    default_dialect: Dialect | None
    missing_values: Collection[str] | None
