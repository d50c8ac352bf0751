"""Format the neighbors of one query as a table, for the terminal and the report."""

from typing import Any

import narwhals as nw

from vicino.cli.display import format_number
from vicino.cli.scores import narrow_to_integer

FIXED_COLUMN_COUNT = 4  # row, target, vote and distance


def list_neighbors(model: Any, explanation: Any) -> list[dict[str, Any]]:
    """Return a record for each neighbor, nearest first, with 1-based row numbers."""
    return [
        {
            "row": record["neighbor"] + 1,
            "id": record.get(f"value_{model.id_column}") if model.id_column else None,
            "target": narrow_to_integer(record["target"]),
            "vote": record["share"],
            "distance": record["distance"],
            "values": {name: narrow_to_integer(record[f"value_{name}"]) for name in model.table_},
            "distance_parts": {
                name: record[f"part_{name}"] for name in model.encoding_.column_names
            },
        }
        for record in nw.from_native(explanation, eager_only=True).iter_rows(named=True)
    ]


def get_display_columns(model: Any) -> list[str]:
    """Return the identifier column, if any, then the features by descending weight."""
    weights = model.column_weights_
    id_columns = [model.id_column] if model.id_column else []
    id_columns = id_columns or [column.name for column in model.columns_ if column.is_row_id]
    return [*id_columns[:1], *sorted(weights, key=lambda name: -weights[name])]


def build_neighbor_table(
    model: Any,
    query: dict[str, Any],
    actual: Any,
    neighbors: list[dict[str, Any]],
    names: list[str],
) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows: first the query, then its neighbors."""
    rows = [["query", narrow_to_integer(actual), None, None, *map(query.get, names)]]
    for neighbor in neighbors:
        vote, distance = f"{neighbor['vote']:.1%}", format_number(neighbor["distance"])
        rows.append(
            [
                neighbor["row"],
                neighbor["target"],
                vote,
                distance,
                *map(neighbor["values"].get, names),
            ]
        )
    return ["row", model.target_name_, "vote", "distance", *names], rows
