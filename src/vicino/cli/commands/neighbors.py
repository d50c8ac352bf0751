"""`vicino neighbors`: write one row for each pair of a query and a neighbor."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import vicino
from vicino.cli.error_handling import print_message
from vicino.cli.outputs import check_table_output, make_unique_names, write_output
from vicino.cli.query_data import MAX_BATCH_CELLS, read_queries
from vicino.cli.training_data import ColumnRoles, TrainingData
from vicino.files import ReadOptions
from vicino.files.column_names import match_column


def run_neighbors(
    file: str,
    query: str | None,
    read_options: ReadOptions,
    roles: ColumnRoles,
    k: int,
    metric: str,
    output: Path | None,
    as_json: bool,
) -> None:
    check_table_output(output, [file, query])
    training = TrainingData.read_file(file, read_options, roles)
    cells = training.table.cells
    if k > (max_k := cells.height - (query is None)):
        raise ValueError(f"-k is {k}, but there are only {max_k} candidate rows")
    model = training.fit(vicino.TableNeighbors, n_neighbors=k, distance=metric)
    model.notes_ = {"dialect": training.dialect}  # for `read_queries`
    for column in model.columns_:
        if not column.width and column.name not in (training.roles.id, *training.roles.ignored):
            print_message(f"column {column.name!r} is not a feature ({column.reason})")
    write_output(_iterate_pairs(model, cells, query, read_options), output, as_json)


def _iterate_pairs(
    model: Any, cells: pl.DataFrame, query: str | None, read_options: ReadOptions
) -> Iterator[pl.DataFrame]:
    batches = (
        [(cells, model.kneighbors())]
        if query is None
        else (
            (batch.cells, model.kneighbors(batch.values))
            for batch in read_queries(model, query, read_options)
        )
    )
    row_offset, k = 0, model.n_neighbors
    batch_size = max(MAX_BATCH_CELLS // cells.width, 1)
    for query_cells, (distances, neighbor_indices) in batches:
        id_column = model.id_column and match_column(model.id_column, query_cells.columns)
        for start in range(0, neighbor_indices.size, batch_size):
            query_indices, ranks = np.divmod(
                np.arange(start, min(start + batch_size, neighbor_indices.size)), k
            )
            pairs = pl.DataFrame(
                {
                    "query_row": row_offset + query_indices + 1,
                    **(
                        {"query_id": query_cells[id_column].gather(query_indices)}
                        if id_column
                        else {}
                    ),
                    "rank": ranks + 1,
                    "neighbor_row": neighbor_indices[query_indices, ranks] + 1,
                    "distance": distances[query_indices, ranks],
                }
            )
            pairs.columns = make_unique_names(pairs.columns, cells.columns)
            yield pairs.hstack(cells[neighbor_indices[query_indices, ranks]])
        row_offset += query_cells.height
