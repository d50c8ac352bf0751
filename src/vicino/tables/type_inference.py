"""Give each column of a table its type: as declared in `kinds`, or else inferred."""

from collections.abc import Mapping, Sequence
from typing import Any

from vicino.exceptions import TableError
from vicino.tables.column_types import COLUMN_TYPES, IgnoredColumn, OrderedColumn
from vicino.tables.conversion import SeriesByName
from vicino.tables.schema import Column, ColumnProfile

# From a column's name, or a tuple of names, to a type's name or to the levels in order.
DeclaredTypes = Mapping[Any, str | Sequence[Any]]


def infer_columns(
    table: SeriesByName,
    kinds: DeclaredTypes | None = None,
    ignored_reasons: Mapping[str, str] | None = None,
) -> list[Column]:
    """Return a `Column` for each column of `table`. Row order has no effect on the result.

    The columns in `ignored_reasons` are ignored, whatever `kinds` declares.
    """
    ignored_reasons = ignored_reasons or {}
    declared: dict[str, Column] = {}
    for key, kind in (kinds or {}).items():
        if key not in ignored_reasons:
            declared |= _resolve_declaration(table, key, kind)
    declared |= {name: IgnoredColumn(name, reason) for name, reason in ignored_reasons.items()}
    columns = [
        declared.get(name) or _infer_type(ColumnProfile(name, series))
        for name, series in table.items()
    ]
    if not any(column.width for column in columns):
        reasons = "; ".join(f"{column.name!r}: {column.reason}" for column in columns)
        raise TableError(f"No column can be used ({reasons})")
    return columns


def _infer_type(profile: ColumnProfile) -> Column:
    return next(
        filter(None, (column_type.infer_column(profile) for column_type in COLUMN_TYPES.values()))
    )


def _resolve_declaration(
    table: SeriesByName, key: Any, kind: str | Sequence[Any]
) -> dict[str, Column]:
    """Return the columns that one entry of `kinds` declares. The first reads any others."""
    names = [str(name) for name in (key if isinstance(key, tuple) else [key])]
    if absent := [name for name in names if name not in table]:
        raise TableError("is not in the table", parameter="kinds", column=absent[0])
    column_type = COLUMN_TYPES.get(kind) if isinstance(kind, str) else OrderedColumn
    if column_type is None:
        problem = f"has the kind {kind!r}, which is not one of {', '.join(sorted(COLUMN_TYPES))}"
        raise TableError(problem, parameter="kinds", column=names[0])
    if len(names) != (count := column_type.source_count):
        expected = "one name" if count == 1 else f"a tuple of {count} names"
        problem = f"has the kind {column_type.kind!r}, whose key must be {expected}"
        raise TableError(problem, parameter="kinds", column=names[0] if names else None)
    profiles = [ColumnProfile(name, table[name]) for name in names]
    if isinstance(kind, str):
        column = column_type.from_declaration(*profiles)
    else:
        column = OrderedColumn.from_levels(profiles[0], kind)
    others = {name: IgnoredColumn(name, f"read together with {names[0]!r}") for name in names[1:]}
    return {names[0]: column, **others}
