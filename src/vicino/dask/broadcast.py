"""Predict a huge table with a model that fits on one worker."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from sklearn.utils.validation import check_is_fitted

from vicino.dask.index import DistributedIndex, map_blocks
from vicino.dask.partitions import make_shared_node, split_partitions
from vicino.dask.row_order import UNSTABLE_ORDER_MESSAGE, find_shuffles, has_disk_shuffle

Method = str | Callable[[Any, Any], Any]


def predict_partitions(model: Any, X: Any, method: Method = "predict") -> Any:
    """Apply a fitted single-machine model to each partition of X. A worker gets the model once.

    One row is predicted at once, to learn the result's columns and types. The rest is lazy.

    Parameters
    ----------
    model : fitted estimator
        It is sent to each worker once.
    X : Dask array or data frame
        The queries.
    method : str or callable, default="predict"
        The name of one of the model's methods, or a function of the model and a partition.
        It must give an array or a pandas object with a result for each row.

    Returns
    -------
    Dask array, series or data frame
        An array for an array. For a data frame, a series or a data frame with its index.
    """
    if not (isinstance(X, da.Array) or hasattr(X, "map_partitions")):
        raise TypeError(f"X must be a Dask array or data frame, not {type(X).__name__}.")
    if isinstance(
        getattr(getattr(model, "best_estimator_", model), "_index", None), DistributedIndex
    ):
        raise TypeError("This model's rows are in shards already: call its own predict.")
    if isinstance(method, str) and not hasattr(model, method):
        raise ValueError(f"{type(model).__name__} has no method {method!r}.")
    if hasattr(model, "fit"):
        check_is_fitted(model)
    if isinstance(X, da.Array) and has_disk_shuffle(find_shuffles(X)):  # a frame keeps its index
        raise ValueError(UNSTABLE_ORDER_MESSAGE)
    model, (parts, sizes) = copy.copy(model), split_partitions(X)  # a later `fit` must not show
    model_node = make_shared_node(model)
    metas = (
        dask.delayed(partial(_infer_meta, method))(model_node, part).compute() for part in parts
    )
    if (meta := next((result for result in metas if result is not None), None)) is None:
        raise ValueError("X has no rows: all its partitions are empty.")
    predict = partial(_predict_partition, method, meta)
    if isinstance(X, da.Array):
        return map_blocks(predict, model, [parts], sizes, meta)
    return X.map_partitions(partial(_call_partition_first, predict), model_node, meta=meta)


def _call_partition_first(predict: Callable[[Any, Any], Any], part: Any, model: Any) -> Any:
    return predict(model, part)


def _infer_meta(method: Method, model: Any, part: Any) -> Any:
    """Return a result with no rows, or None if the partition has none to try."""
    if not part.shape[0]:
        return None
    if hasattr(part, "iloc"):
        return _predict_partition(method, None, model, part.iloc[:1]).iloc[:0]
    return _predict_partition(method, None, model, part[:1])[:0]


def _predict_partition(method: Method, meta: Any, model: Any, part: Any) -> Any:
    if not part.shape[0]:
        return meta
    result = getattr(model, method)(part) if isinstance(method, str) else method(model, part)
    if isinstance(result, list | tuple) or np.shape(result)[:1] != part.shape[:1]:
        raise ValueError(f"method={method!r} must give one array, with a result for each row.")
    if not hasattr(part, "iloc"):
        return np.asarray(result)
    import pandas as pd  # which Dask's arrays do without

    if isinstance(result, pd.Series | pd.DataFrame):
        return result.set_axis(part.index)
    if np.ndim(result) == 1:
        return pd.Series(result, part.index, name="prediction")
    return pd.DataFrame(result, part.index, model.classes_ if method == "predict_proba" else None)
