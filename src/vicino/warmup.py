"""Ahead-of-time compilation, by running every engine on synthetic rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy import ndarray

from vicino.model_selection.estimators import KNeighborsClassifierCV, KNeighborsRegressorCV
from vicino.search.engines.compiled import CompiledEngine, RowParallelEngine
from vicino.search.engines.registry import find_factories
from vicino.search.engines.tree.partition import MAX_BUCKET_ROW_COUNT
from vicino.search.metrics.registry import Metric, resolve_metric
from vicino.search.metrics.space import MetricSpace
from vicino.search.segment import InMemorySegment, make_request
from vicino.utils.validation import get_storage_dtype

QUERY_COUNT = 1024  # enough to use the kernels, and sparse enough for approximate variants


def warm_up(
    metrics: str | Iterable[str] = "euclidean", dtypes: Any = ("float64", "float32")
) -> None:
    """Compile now what large jobs would compile when they first run.

    The code goes to the disk cache, where later processes find it. Call this while building an
    image, and again as a server starts: its models then move to compiled code within a few queries.

    Parameters
    ----------
    metrics : str or list of str, default="euclidean"
        Metrics that need no `metric_params`.
    dtypes : dtype or list of dtypes, default=("float64", "float32")
        The dtypes of the dense rows that will be searched.
    """
    values = np.random.default_rng(0).random((2 * MAX_BUCKET_ROW_COUNT, 2)) * 1.5
    for name in [metrics] if isinstance(metrics, str) else metrics:
        metric = resolve_metric(name, {}, values.shape[1])
        if metric.norm is None:
            continue
        for dtype in dtypes if isinstance(dtypes, list | tuple) else [dtypes]:
            rows: Any = values.astype(get_storage_dtype(np.dtype(dtype)))
            _run_engines(metric, rows)
            if variant := metric.get_approximate_variant(rows[:QUERY_COUNT]):
                _run_engines(variant, rows)
    X = np.random.default_rng(0).random((2000, 2))
    for estimator in (KNeighborsClassifierCV(), KNeighborsRegressorCV()):
        estimator.fit(X, X[:, 0].round())


def _run_engines(metric: Metric, rows: ndarray) -> None:
    request = make_request(metric, rows[:QUERY_COUNT], 1, np.inf, None, 1)
    request = request._replace(batch=request.batch._replace(row_thread_count=2))
    space = MetricSpace(request.batch.queries, metric.norm)  # type: ignore[arg-type]
    for factory in find_factories(space):
        segment = InMemorySegment(rows, 0, metric, None, None, 1, factory)
        if isinstance(engine := segment.planner.engine, RowParallelEngine):
            engine.min_partition_size = 1  # so that two threads' candidates are merged
        if isinstance(engine, CompiledEngine):
            list(segment.prepare_search(request, QUERY_COUNT, 1).search_batch(request))
