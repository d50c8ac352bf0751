"""Adapters for the baselines: input transforms, and prediction for search-only libraries.

They run inside the timed region.
"""

from importlib import import_module

import numpy as np

EUCLIDEAN_EQUIVALENT_METRICS = {
    "cosine",
    "correlation",
    "seuclidean",
    "mahalanobis",
    "haversine",
    "hamming",
}


def map_to_euclidean(job, X):
    """Map `X` to points whose Euclidean neighbors are its neighbors under the job's metric."""
    match job.workload.metric:
        case "cosine":
            return _normalize_rows(X)
        case "correlation":
            return _normalize_rows(X - X.mean(axis=1, keepdims=True))
        case "seuclidean":
            return X / np.sqrt(job.metric_params["V"])
        case "mahalanobis":
            return X @ np.linalg.cholesky(job.metric_params["VI"])
        case "haversine":
            latitude, longitude = X.T
            cos_latitude = np.cos(latitude)
            return np.c_[
                cos_latitude * np.cos(longitude), cos_latitude * np.sin(longitude), np.sin(latitude)
            ]
        case "hamming":
            return np.hstack([value == X for value in range(int(job.X.max()) + 1)])
    return X


def _normalize_rows(X):
    X = X.astype(np.result_type(X, np.float32), copy=False)
    return X / np.sqrt(np.einsum("ij,ij->i", X, X))[:, None]


class TransformedModel:
    """A proxy that applies `transform` to the `X` argument of each of the model's methods."""

    def __init__(self, model, transform):
        self.model, self.transform = model, transform

    def __getattr__(self, name):
        def call_method(X=None, *args, **options):
            X = None if X is None else self.transform(X)
            return getattr(self.model, name)(X, *args, **options)

        return call_method


class IndexAdapter:
    """scikit-learn's API over `build_index` and `search_index`. Labels must be small integers."""

    def __init__(self, job, metric, **options):
        self.workload, self.radius, self.metric, self.options = (
            job.workload,
            job.radius,
            metric,
            options,
        )
        self.p = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}.get(metric, job.workload.p)

    def fit(self, X, y):
        self.X, self.y, self.index = X, y, self.build_index(X)

    def kneighbors(self, X=None, return_distance=False):
        if X is None:
            return self.search_index(self.X, self.workload.k + 1)[:, 1:]
        return self.search_index(X, self.workload.k).reshape(len(X), -1)

    def predict(self, X):
        targets = self.y[self.kneighbors(X)]
        if self.workload.task == "regress":
            return targets.mean(axis=1)
        class_count = self.y.max() + 1
        predictions = []
        chunk_count = len(X) * class_count // 100_000 + 1  # The class counts fit in the CPU cache.
        for chunk in np.array_split(targets, chunk_count):
            bin_indices = chunk + class_count * np.arange(len(chunk))[:, None]
            counts = np.bincount(bin_indices.ravel(), minlength=len(chunk) * class_count)
            predictions.append(counts.reshape(-1, class_count).argmax(axis=1))
        return np.concatenate(predictions)


class FaissAdapter(IndexAdapter):
    METRICS = {  # noqa: RUF012
        "euclidean": "L2",
        "manhattan": "L1",
        "chebyshev": "Linf",
        "minkowski": "Lp",
        "jaccard": "Jaccard",
        "nan_euclidean": "NaNEuclidean",
    }

    def build_index(self, X):
        faiss = import_module("faiss")
        if self.metric == "hamming":
            index = faiss.IndexBinaryFlat(8 * X.shape[1])
        else:
            metric = getattr(faiss, f"METRIC_{self.METRICS[self.metric]}")
            index = faiss.IndexFlat(X.shape[1], metric)
            index.metric_arg = self.workload.p or 0
        index.add(X)
        return index

    def search_index(self, X, k):
        return self.index.search(X, k)[1]

    def radius_neighbors(self, X, return_distance=False):
        offsets, _, indices = self.index.range_search(X, self.radius**2)
        return np.split(indices, offsets[1:-1].astype(int))


class PykdtreeAdapter(IndexAdapter):
    def build_index(self, X):
        return import_module("pykdtree.kdtree").KDTree(X, **self.options)

    def search_index(self, X, k):
        return self.index.query(X, k, sqr_dists=True)[1]


class ScipyAdapter(IndexAdapter):
    def build_index(self, X):
        return import_module("scipy.spatial").cKDTree(X, balanced_tree=False, **self.options)

    def search_index(self, X, k):
        return self.index.query(X, k, p=self.p, workers=-1)[1]

    def radius_neighbors(self, X, return_distance=False):
        return self.index.query_ball_point(X, self.radius, self.p, workers=-1, return_sorted=False)
