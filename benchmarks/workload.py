"""A workload specifies one benchmark case. A job is a workload with its data loaded."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.spatial.distance import cdist

from .data import REAL_DATA_LOADERS


@dataclass(frozen=True)
class Workload:
    name: str
    data_source: Callable  # A generator or loader from `data`.
    row_count: int
    column_count: int
    query_count: int = 0  # Unused by the "self" task, whose queries are the training rows.
    dtype: str = "float64"
    task: Literal["classify", "regress", "self", "radius"] = "classify"
    k: int = 10  # For the "radius" task, the median number of neighbors within the radius.
    metric: str = "euclidean"
    p: float | None = None
    class_count: int = 10
    is_sorted: bool = False  # Whether the training rows are sorted by their first column.

    def __str__(self):
        metric = f"p={self.p}" if self.p else self.metric
        task = self.task if self.task == "self" else f"{self.task} {self.query_count:,}"
        shape = f"{self.row_count:,} x {self.column_count:,}"
        return f"{shape} {self.dtype}, {task}, k={self.k}, {metric}"

    def scale_size(self, factor):
        """Return a copy whose row and query counts are multiplied by `factor`."""
        row_count = max(round(self.row_count * factor), min(self.row_count, 2 * self.k + 100))
        query_count = max(round(self.query_count * factor), 1)
        return replace(self, row_count=row_count, query_count=query_count)

    def load_job(self):
        """Load or generate the data. Raise FileNotFoundError if a real data set is missing."""
        rng, total_count = np.random.default_rng(0), self.row_count + self.query_count
        if self.data_source in REAL_DATA_LOADERS:
            X, y = self.data_source()
        else:
            X = self.data_source(rng, total_count, self.column_count)
            # With random labels, an incorrect neighbor is likely to change the prediction.
            y = rng.integers(self.class_count, size=total_count)
        X = X.astype(self.dtype)
        X, y, queries = X[: self.row_count], y[: self.row_count], X[-self.query_count :]
        if self.is_sorted:
            order = np.argsort(X[:, 0])
            X, y = X[order], y[order]
        if isinstance(X, np.ndarray):
            X, queries = np.ascontiguousarray(X), np.ascontiguousarray(queries)
        queries = X if self.task == "self" else queries
        metric_params, radius = self._compute_metric_params(X), self._compute_radius(X, queries)
        return Job(self, X, y, queries, metric_params, radius)

    def _compute_metric_params(self, X):
        match self.metric:
            case "minkowski":
                return {"p": self.p}
            case "seuclidean":
                return {"V": X.var(axis=0)}
            case "mahalanobis":
                return {"VI": np.linalg.inv(np.cov(X.T))}
        return {}

    def _compute_radius(self, X, queries):
        if self.task != "radius":
            return None
        return float(np.median(np.partition(cdist(queries[:32], X), self.k)[:, self.k]))


@dataclass(frozen=True)
class Job:
    workload: Workload
    X: Any
    y: np.ndarray
    queries: Any
    metric_params: dict
    radius: float | None

    def run_model(self, model):
        """Fit `model` and run the queries. Return predictions, or each query's neighbor indices."""
        model.fit(self.X, self.y)
        match self.workload.task:
            case "self":
                return model.kneighbors(return_distance=False)
            case "radius":
                return model.radius_neighbors(self.queries, return_distance=False)
        return model.predict(self.queries)

    def truncate_data(self, row_count, query_count):
        X, y = self.X[:row_count], self.y[:row_count]
        return replace(self, X=X, y=y, queries=self.queries[:query_count])

    def sample_query_indices(self):
        """Return the indices of the queries to check: enough to take a library's batch path."""
        query_count = self.queries.shape[0]
        return np.linspace(0, query_count - 1, min(query_count, 64)).astype(int)


def load_jobs(workloads):
    """Yield each workload's job, and report those that are skipped because data is missing."""
    for workload in workloads:
        try:
            yield workload.load_job()
        except FileNotFoundError as error:
            print(f"{workload.name} skipped: {error}", file=sys.stderr)
