"""`vicino explain`: show the neighbors that determine one row's prediction."""

from itertools import accumulate
from pathlib import Path
from typing import Any

from rich.cells import cell_len
from sklearn.base import is_classifier

from vicino.cli import display
from vicino.cli.commands.predict import compute_prediction_columns
from vicino.cli.display import format_number, format_value
from vicino.cli.explanation import (
    FIXED_COLUMN_COUNT,
    build_neighbor_table,
    get_display_columns,
    list_neighbors,
)
from vicino.cli.query_data import get_class_labels, load_model, read_queries
from vicino.cli.scores import narrow_to_integer
from vicino.files import ReadOptions, Table
from vicino.files.column_names import match_column


def run_explain(
    model_path: Path, file: str, read_options: ReadOptions, row: int, top: int, as_json: bool
) -> None:
    model = load_model(model_path)
    values, cells, lines = _find_row(model, file, read_options, row)
    prediction, *probabilities = compute_prediction_columns(model, values).row(0)
    parsed_values = {
        name: narrow_to_integer(value) for name, value in values.row(0, named=True).items()
    }
    actual = parsed_values.pop(model.target_name_, None)
    raw_values = {
        name: cells[key][0] for name in model.table_ if (key := match_column(name, cells.columns))
    }
    result = {"row": row, "line": lines[0], "prediction": prediction, "actual": actual}
    if is_classifier(model):
        result["probabilities"] = dict(zip(get_class_labels(model), probabilities, strict=True))
    result |= {
        "values": raw_values | parsed_values,
        "neighbors": list_neighbors(model, model.explain(values)),
    }
    if as_json:
        display.print_json(result)
    else:
        _print_explanation(model, result, top)


def _find_row(model: Any, file: str, read_options: ReadOptions, row: int) -> Table:
    row_offset = 0
    for batch in read_queries(model, file, read_options, target="optional"):
        if (index := row - 1 - row_offset) < len(batch.lines):
            return batch.slice(index, 1)
        row_offset += len(batch.lines)
    raise ValueError(f"--row is {row:,}, but the last row of {file} is {row_offset:,}")


def _print_explanation(model: Any, result: dict[str, Any], top: int) -> None:
    prediction, neighbors = result["prediction"], result["neighbors"]
    if is_classifier(model):
        probability = result["probabilities"][prediction]
        description = f"{format_value(prediction)}, with probability {probability:.1%}"
    else:
        description = format_number(prediction)
    display.print_lines(
        f"Row {result['row']} (line {result['line']}): "
        f"predicted {model.target_name_} is {description}"
    )
    names, rows = build_neighbor_table(
        model, result["values"], result["actual"], neighbors[:top], get_display_columns(model)
    )
    widths = (
        max(cell_len(format_value(cell)) for cell in cells) + 2
        for cells in zip(names, *rows, strict=True)
    )
    visible_count = max(
        sum(total_width <= display.get_terminal_width() for total_width in accumulate(widths)),
        FIXED_COLUMN_COUNT + 1,
    )
    display.print_table(
        names[:visible_count], (row[:visible_count] for row in rows), left_aligned=(0, 1)
    )
    if hidden_neighbors := neighbors[top:]:
        vote = sum(neighbor["vote"] for neighbor in hidden_neighbors)
        display.print_lines(
            f"Neighbours not shown: {len(hidden_neighbors):,}, with {vote:.1%} of the vote; "
            "--top shows more."
        )
    if hidden_columns := names[visible_count:]:
        display.print_lines(
            f"{len(hidden_columns):,} columns of lower weight do not fit; --json has all."
        )
    if any(neighbor["vote"] < 0 for neighbor in neighbors):
        display.print_lines(
            "The prediction is a local linear regression, so a vote can be negative."
        )
