"""The benchmarked libraries, and the configurations of each to time on a job."""

from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from scipy.sparse import issparse

from .adapters import (
    EUCLIDEAN_EQUIVALENT_METRICS,
    FaissAdapter,
    PykdtreeAdapter,
    ScipyAdapter,
    TransformedModel,
    map_to_euclidean,
)

MODULES = {
    "vicino": "vicino",
    "sklearn": "sklearn.neighbors",
    "intelex": "sklearnex.neighbors",
    "faiss": "faiss",
    "pykdtree": "pykdtree.kdtree",
    "scipy": "scipy.spatial",
}
ADAPTERS = {"faiss": FaissAdapter, "pykdtree": PykdtreeAdapter, "scipy": ScipyAdapter}
ESTIMATOR_NAMES = {"classify": "KNeighborsClassifier", "regress": "KNeighborsRegressor"}
MINKOWSKI_METRICS = {"euclidean", "manhattan", "chebyshev", "minkowski"}


@dataclass(frozen=True)
class LibraryConfig:
    library: str
    options: dict = field(default_factory=dict)
    # A dtype or "bits": the format of X after `map_to_euclidean`. None passes X unchanged.
    input_format: str | None = None

    def __str__(self):
        options = [f"{name}={value}" for name, value in self.options.items()]
        return ", ".join([*options, self.input_format or "unconverted input"])

    def build_model(self, job):
        """Return an unfitted model for `job.run_model`."""
        if self.input_format is None:
            return self._build_estimator(job, job.workload.metric, job.metric_params)
        if self.input_format == "bits":
            model = self._build_estimator(job, "hamming", {})
            return TransformedModel(model, lambda X: np.packbits(map_to_euclidean(job, X), axis=1))
        if job.workload.metric in EUCLIDEAN_EQUIVALENT_METRICS:
            model = self._build_estimator(job, "euclidean", {})
        else:
            model = self._build_estimator(job, job.workload.metric, job.metric_params)
        return TransformedModel(
            model, lambda X: map_to_euclidean(job, X).astype(self.input_format, copy=False)
        )

    def _build_estimator(self, job, metric, metric_params):
        if self.library in ADAPTERS:
            return ADAPTERS[self.library](job, metric, **self.options)
        options = {"radius": job.radius} if job.radius else {"n_neighbors": job.workload.k}
        if metric_params:
            options |= metric_params if "p" in metric_params else {"metric_params": metric_params}
        name = ESTIMATOR_NAMES.get(job.workload.task, "NearestNeighbors")
        estimator_class = getattr(import_module(MODULES[self.library]), name)
        return estimator_class(metric=metric, **options, **self.options)


VICINO = LibraryConfig("vicino")


def list_installed_libraries():
    return [name for name, module in MODULES.items() if find_spec(module.partition(".")[0])]


def list_baseline_configs(job):
    """List baseline configurations, probably fastest first so that the rest time out early."""
    workload = job.workload
    if issparse(job.X):
        return [LibraryConfig("sklearn", {"n_jobs": -1}), LibraryConfig("sklearn")]
    metric = "euclidean" if workload.metric in EUCLIDEAN_EQUIVALENT_METRICS else workload.metric
    brute_force_configs = list(_iter_brute_force_configs(workload, metric))
    tree_configs = list(_iter_tree_configs(workload, metric))
    has_many_queries = len(job.queries) >= 1_000
    if workload.column_count <= 10 and has_many_queries:
        configs = tree_configs + brute_force_configs
    else:
        configs = brute_force_configs + tree_configs
    # On a small job, starting threads can cost more than they save.
    return configs if has_many_queries else [*configs, LibraryConfig("sklearn")]


def _iter_brute_force_configs(workload, metric):
    brute_options = {"algorithm": "brute", "n_jobs": -1}
    if workload.metric == "hamming":
        yield LibraryConfig("faiss", input_format="bits")
    # For other metrics and for radius queries, intelex falls back to scikit-learn.
    if metric in MINKOWSKI_METRICS and workload.task != "radius":
        yield LibraryConfig("intelex", brute_options, "float32")
        if workload.metric == "cosine":
            yield LibraryConfig("intelex", brute_options)
    yield LibraryConfig("faiss", input_format="float32")
    yield LibraryConfig("sklearn", brute_options, None if metric == "jaccard" else "float64")
    if workload.dtype != "float64" and metric != "jaccard":
        yield LibraryConfig("sklearn", brute_options, "float32")


def _iter_tree_configs(workload, metric):
    if (
        metric not in MINKOWSKI_METRICS
        or workload.column_count > 128
        or workload.metric == "hamming"
    ):
        return
    tree_options = {"algorithm": "kd_tree", "n_jobs": -1}
    leaf_size = 16 if workload.column_count <= 4 else 64
    if metric == "euclidean" and workload.task != "radius":
        if workload.column_count < 128:  # pykdtree's limit.
            yield LibraryConfig("pykdtree", {"leafsize": 32}, "float32")
        if workload.column_count <= 16:
            yield LibraryConfig("pykdtree", {"leafsize": leaf_size}, "float32")
        yield LibraryConfig("intelex", tree_options, "float32")
    yield LibraryConfig("scipy", {"leafsize": 32, "compact_nodes": False}, "float64")
    if workload.column_count <= 16:
        yield LibraryConfig("scipy", {"leafsize": leaf_size}, "float64")
    yield LibraryConfig("sklearn", tree_options, "float64")
