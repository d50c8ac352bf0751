"""Read the training table, resolve the role of each column, and fit an estimator."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from vicino.files import ColumnType, ReadOptions, Table
from vicino.files.column_names import find_column
from vicino.files.options import Dialect
from vicino.files.reader import read_cells_with_dialect
from vicino.utils.identifiers import is_mostly_distinct
from vicino.utils.missing_values import MISSING_TOKENS


@dataclass
class ColumnRoles:
    """The columns that the flags name."""

    target: str | None
    id: str | None
    group: str | None
    ignored: list[str]
    categorical: list[str]
    time: str | None = None

    def resolve_names(self, names: list[str]) -> ColumnRoles:
        """Return the roles with each name replaced by its match in `names`."""
        flag_by_name: dict[str, str] = {}

        def resolve_name(flag: str, requested_name: str) -> str:
            try:
                name = find_column(requested_name, names)
            except ValueError as error:
                raise ValueError(f"{flag}: {error}") from None
            is_target = flag_by_name.setdefault(name, flag) == "--target"
            if is_target and flag not in ("--target", "--categorical"):
                raise ValueError(f"column {name!r} cannot be both --target and {flag}")
            return name

        return ColumnRoles(
            None if self.target is None else resolve_name("--target", self.target),
            None if self.id is None else resolve_name("--id", self.id),
            None if self.group is None else resolve_name("--group", self.group),
            [resolve_name("--ignore", name) for name in self.ignored],
            [resolve_name("--categorical", name) for name in self.categorical],
            None if self.time is None else resolve_name("--time", self.time),
        )


@dataclass
class TrainingData:
    table: Table
    roles: ColumnRoles
    dialect: Dialect

    @classmethod
    def read_file(
        cls,
        file: str,
        read_options: ReadOptions,
        roles: ColumnRoles,
        is_target_numeric: bool = False,
    ) -> TrainingData:
        # Read non-feature columns as text, so that they cannot cause a parse error.
        types: dict[str, ColumnType] = dict.fromkeys(roles.ignored, "text")
        types |= {roles.id: "text"} if roles.id else {}
        types |= {roles.group: "category"} if roles.group else {}
        types |= dict.fromkeys(roles.categorical, "text")
        if isinstance(roles.time, str):
            types.pop(roles.time, None)  # it must be parsed even if it is not a feature
        types |= {str(roles.target): "number"} if is_target_numeric else {}
        options = read_options | {"types": types, "optional": list(types)}
        table, dialect = read_cells_with_dialect(file, options)
        table.values.columns = table.cells.columns
        check_finite(table, file)
        return cls(table, roles.resolve_names(table.cells.columns), dialect)

    def fit(self, estimator_class: Any, *targets: Any, **parameters: Any) -> Any:
        """Return `estimator_class(**parameters)`, fitted on the table."""
        values, roles = self.table.values, self.roles
        explicit_kinds = dict.fromkeys(roles.categorical, "category") | dict.fromkeys(
            roles.ignored, "ignored"
        )
        code_kinds = {
            column.name: kind
            for column in values
            if column.name not in (*explicit_kinds, roles.target, roles.id, roles.group)
            if (kind := _infer_code_kind(column))
        }
        if roles.time is not None:
            parameters["time_column"] = roles.time
        model = estimator_class(kinds=code_kinds | explicit_kinds, id_column=roles.id, **parameters)
        model.fit(values, *targets)
        for column in model.columns_:
            if column.name in code_kinds:
                column.reason = "codes" + (
                    f", such as {values[column.name].drop_nulls()[0]}" if column.width else ""
                )
        return model


def _infer_code_kind(column: pl.Series) -> str | None:
    """Return the kind of a text column of digit codes, such as 007, or None for other columns."""
    if column.dtype != pl.String:
        return None
    present_values = column.filter(~column.str.to_lowercase().is_in(list(MISSING_TOKENS)))
    if present_values.n_unique() < 2 or not present_values.str.contains(r"^\d+$").all():
        return None
    is_id = is_mostly_distinct(present_values.n_unique(), len(present_values))
    return "ignored" if is_id else "category"


def check_finite(table: Table, file: str) -> None:
    """Reject infinite values. The estimators do too, but cannot report the line."""
    for column in table.values:
        if column.dtype.is_float() and (lines := table.lines.filter(column.is_infinite())).len():
            raise ValueError(
                f"{file}: line {lines[0]}, column {column.name!r} is infinite; "
                "correct or empty the cell"
            )
