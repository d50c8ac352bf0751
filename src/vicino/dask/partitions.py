"""Split Dask collections into aligned partitions, and assemble results into a Dask array."""

import math
from functools import partial
from itertools import pairwise
from numbers import Number
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias

from vicino.dask.row_order import (
    check_same_rows,
    find_shuffles,
    has_disk_shuffle,
    is_sorted_by_identifying_index,
)

SplitInput = tuple[list[Delayed], tuple[float, ...]]  # a task for each partition, and row counts


class Partition(NamedTuple):
    """Consecutive rows of X with their targets and weights, as the result of one task."""

    X: Any
    y: Any
    sample_weight: Any
    has_stable_order: bool  # whether computing X again gives the rows in this order


def zip_partitions(X: Any, y: Any = None, sample_weight: Any = None) -> SplitInput:
    """Return a task for each `Partition` and its row count, or NaN. Rows pair up by position.

    The inputs are optimized as one graph, so an operation that they share runs only once.
    """
    inputs = {"X": X, "y": y, "sample_weight": sample_weight}
    inputs = {n: v for n, v in inputs.items() if n == "X" or not isinstance(v, Number | None)}
    split_inputs, shuffles = _split_frames(inputs)
    split_inputs |= _split_arrays(inputs)
    for name, value in inputs.items():
        if name not in split_inputs:
            split_inputs[name] = split_partitions(value)
        if name not in shuffles:
            shuffles[name] = find_shuffles(value.optimize() if _is_frame(value) else value)
    row_tasks, sizes = split_inputs["X"]
    columns = [
        _align_partitions(row_tasks, sizes, *split_inputs[name], name)
        if name in inputs
        else [value] * len(row_tasks)
        for name, value in (("y", y), ("sample_weight", sample_weight))
    ]
    unverified_names = [name for name in inputs if shuffles[name] != shuffles["X"]]
    make = dask.delayed(partial(_make_partition, unverified_names, has_disk_shuffle(shuffles["X"])))
    return list(map(make, row_tasks, *columns, strict=True)), sizes


class _PackedFrames(dict[str, Any]):
    """One partition of each of several data frames, by parameter name."""


def _pack_frames(names: list[str], *frames: Any) -> _PackedFrames:
    return _PackedFrames(zip(names, frames, strict=True))


def _make_partition(unverified_names: list[str], is_unordered: bool, *values: Any) -> Partition:
    inputs = {
        name: value[name] if isinstance(value, _PackedFrames) else value
        for name, value in zip(("X", "y", "sample_weight"), values, strict=True)
    }
    for name in unverified_names:
        check_same_rows(inputs["X"], inputs[name], name)
    has_stable_order = not is_unordered or is_sorted_by_identifying_index(inputs["X"])
    return Partition(**inputs, has_stable_order=has_stable_order)


def _is_frame(value: Any) -> bool:
    return hasattr(value, "map_partitions") and hasattr(value, "expr")


def _split_frames(inputs: dict[str, Any]) -> tuple[dict[str, SplitInput], dict[str, set[str]]]:
    """Return the tasks and shuffles of X and the frames partitioned like it, if there are any."""
    X = inputs["X"]
    names = [
        name
        for name, value in inputs.items()
        if _is_frame(X) and _is_frame(value) and value.npartitions == X.npartitions
    ]
    if len(names) < 2:
        return {}, {}
    packed = X.map_partitions(
        partial(_pack_frames, names),
        *(inputs[name] for name in names[1:]),
        meta=X._meta,
        enforce_metadata=False,
        transform_divisions=False,
    )
    expressions = packed.optimize(fuse=False).expr.dependencies()
    if len({expression.npartitions for expression in expressions}) > 1:
        return {}, {}  # the optimizer merged the small files of only some inputs
    tasks = packed.to_delayed()
    shuffles = dict(zip(names, map(find_shuffles, expressions), strict=True))
    return dict.fromkeys(names, (tasks, (math.nan,) * len(tasks))), shuffles


def _split_arrays(inputs: dict[str, Any]) -> dict[str, SplitInput]:
    """Return the tasks and row counts of each Dask array, all in one optimized graph."""
    arrays = {n: _merge_column_chunks(v) for n, v in inputs.items() if isinstance(v, da.Array)}
    if not arrays:
        return {}
    keys = {name: list(flatten(array.__dask_keys__())) for name, array in arrays.items()}
    graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays.values()))
    layer = f"vicino-inputs-{uuid4().hex}"
    graph = HighLevelGraph.from_collections(layer, da.optimize(graph, list(keys.values())))
    return {
        name: ([Delayed(key, graph, layer=layer) for key in keys[name]], array.chunks[0])
        for name, array in arrays.items()
    }


def _merge_column_chunks(array: da.Array) -> da.Array:
    if not array.ndim:
        raise ValueError("Expected an array of rows, but got a single value.")
    if max((1, *array.numblocks[1:])) == 1:
        return array
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def split_partitions(X: Any) -> SplitInput:
    """Return a task for each partition and its row count, or NaN. Data in memory is one."""
    if isinstance(X, da.Array):
        return _split_arrays({"X": X})["X"]
    if dask.is_dask_collection(X):
        tasks = X.to_delayed()  # the optimizer can change the number of partitions
        return tasks, (math.nan,) * len(tasks)
    X = X if hasattr(X, "shape") else np.asarray(X)
    if not X.shape:
        raise ValueError(f"Expected an array or a data frame, but got {X!r}.")
    return [make_shared_node(X)], X.shape[:1]


def make_shared_node(value: Any) -> Delayed:
    """Return a graph node, so that a worker gets one copy however many of its tasks use it."""
    return dask.delayed(value, traverse=False)


def _count_rows(tasks: list[Delayed], sizes: tuple[float, ...], name: str) -> tuple[int, ...]:
    if np.isnan(sizes).any():
        sizes = dask.compute(*map(dask.delayed(partial(_get_row_count, name)), tasks))
    return tuple(map(int, sizes))


def _get_row_count(name: str, value: Any) -> int:
    return (value[name] if isinstance(value, _PackedFrames) else value).shape[0]


def _align_partitions(
    rows: list[Delayed],
    sizes: tuple[float, ...],
    parts: list[Delayed],
    lengths: tuple[float, ...],
    name: str,
) -> list[Delayed]:
    """Return the `parts` of the parameter `name`, split at the same positions as X's `rows`."""
    if len(parts) == len(rows) and (sizes == lengths or np.isnan([*sizes, *lengths]).any()):
        return parts
    target_sizes, source_sizes = _count_rows(rows, sizes, "X"), _count_rows(parts, lengths, name)
    if sum(target_sizes) != sum(source_sizes):
        raise ValueError(f"X has {sum(target_sizes)} rows, and {name} has {sum(source_sizes)}.")
    bounds, starts = np.cumsum([0, *target_sizes]), np.cumsum([0, *source_sizes])
    aligned = []
    for start, stop in pairwise(bounds):
        first = min(int(starts.searchsorted(start, "right")), len(parts)) - 1
        last = max(first + 1, int(starts.searchsorted(stop)))
        rows_slice = slice(start - starts[first], stop - starts[first])
        aligned.append(dask.delayed(_slice_concatenated)(rows_slice, *parts[first:last]))
    return aligned


def _slice_concatenated(rows: slice, *parts: Any) -> np.ndarray:
    return np.concatenate([np.asarray(part) for part in parts])[rows]


def make_array(
    graph: HighLevelGraph, name: str, sizes: tuple[float, ...], meta: np.ndarray
) -> da.Array:
    """Return the array whose chunk i is the task (name, i), with the row shape of `meta`."""
    column_indices, array = (0,) * (meta.ndim - 1), f"array-{name}"
    layer = {
        (array, i, *column_indices): Alias((array, i, *column_indices), (name, i))
        for i in range(len(sizes))
    }
    graph = HighLevelGraph({**graph.layers, array: layer}, {**graph.dependencies, array: {name}})
    return da.Array(graph, array, (sizes, *((n,) for n in meta.shape[1:])), meta=meta[:0])
