"""The labels by which `explain` names rows: a pandas index, or else row indices.

A model stores a list of chunks, one for each `fit` or `partial_fit`. A chunk is a range, a pandas
index or an array.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy import ndarray


def get_row_labels(X: Any, start: int, stop: int) -> Any:
    """Return the chunk for X, whose rows have the indices `start` to `stop`."""
    if not nw.dependencies.is_pandas_like_dataframe(X):
        return range(start, stop)
    is_positional = getattr(X.index, "step", None) == 1 and X.index.start == start
    return range(start, stop) if is_positional else X.index


def take_labels(chunks: list[Any], indices: ndarray) -> ndarray:
    if all(isinstance(chunk, range) for chunk in chunks):
        return indices
    if len(chunks) == 1:
        return np.asarray(chunks[0][indices])
    return _concatenate_chunks(chunks)[indices]


def append_labels(chunks: list[Any], labels: Any) -> list[Any]:
    """Return `chunks` and then `labels`, merged so that each chunk is at least twice the next."""
    while chunks and len(chunks[-1]) < 2 * len(labels):
        chunks, labels = chunks[:-1], _concatenate_chunks([chunks[-1], labels])
    return [*chunks, labels]


def convert_labels_to_array(chunk: Any) -> range | ndarray:
    """Return a chunk that does not depend on pandas, where that loses nothing."""
    if getattr(chunk, "tz", None) is not None and not chunk.nanosecond.any():
        return chunk.to_pydatetime()
    return chunk if isinstance(chunk, range) else np.asarray(chunk)


def _concatenate_chunks(chunks: list[Any]) -> Any:
    if all(isinstance(chunk, range) for chunk in chunks):
        return range(chunks[0].start, chunks[-1].stop)
    return np.concatenate([np.asarray(chunk).astype(object) for chunk in chunks])
