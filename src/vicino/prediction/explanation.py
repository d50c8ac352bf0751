"""The votes behind predictions, as a data frame."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy import ndarray

from vicino.prediction.predictor import WeightedNeighbors
from vicino.prediction.targets import Targets


def tabulate_votes(batches: Iterable[WeightedNeighbors], targets: Targets) -> dict[str, ndarray]:
    """Return the columns of `explain`, in query order. "query" and "neighbor" hold indices."""
    parts = [np.empty((4, 0))]
    for query_indices, neighbors, _, weights in batches:
        weights = np.ones(len(neighbors.rows)) if weights is None else weights
        shares = weights / neighbors.repeat_per_entry(neighbors.sum_per_query(weights))
        queries = neighbors.repeat_per_entry(query_indices)
        parts.append(np.stack([queries, neighbors.rows, neighbors.distances, shares]))
    table = np.hstack(parts)
    queries, rows, distances, shares = table[:, np.argsort(table[0], kind="stable")]
    rows = rows.astype(np.intp)
    values = targets.restore_dtype(targets.decode_values(targets.values[rows])).T
    names = [f"target_{output}" for output in range(len(values))] if targets.is_2d else ["target"]
    return {
        "query": queries.astype(np.intp),
        "neighbor": rows,
        "distance": distances,
        **dict(zip(names, values, strict=True)),
        "share": shares,
    }


def make_frame(columns: dict[str, ndarray], like: Any) -> Any:
    """Return a frame of the same library as `like`, or else of pandas if installed, or polars."""
    frame = nw.from_native(like, eager_only=True, pass_through=True)
    backend: Any = "pandas" if find_spec("pandas") else "polars"
    if isinstance(frame, nw.DataFrame):
        backend = frame.implementation
    data = {name: v.tolist() if v.dtype == object else v for name, v in columns.items()}
    return nw.from_dict(data, backend=backend).to_native()
