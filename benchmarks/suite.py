"""The named workloads, in groups, and a generator of random ones."""

import numpy as np

from . import data
from .data import make_clustered, make_gaussian, make_tfidf, make_uniform
from .workload import Workload

# Positional fields: name, data_source, row_count, column_count, query_count, dtype.
WORKLOAD_GROUPS = {
    "core": [
        Workload("clustered-3", make_clustered, 1_000_000, 3, 200_000),
        Workload("clustered-16", make_clustered, 200_000, 16, 5_000),
        Workload("clustered-128", make_clustered, 100_000, 128, 5_000, "float32"),
        Workload("clustered-768", make_clustered, 50_000, 768, 4_000, "float32"),
        Workload("clustered-manhattan", make_clustered, 50_000, 64, 2_000, metric="manhattan"),
        Workload("fashion-mnist", data.load_fashion_mnist, 60_000, 784, 10_000, "float32"),
        Workload("covertype", data.load_covertype, 82_962, 54, 10_000),
        Workload("housing", data.load_housing, 16_000, 8, 4_000, task="regress"),
        Workload("lognormal", data.make_lognormal, 100_000, 16, 5_000),
        Workload("gaussian-8", make_gaussian, 200_000, 8, 20_000),
        Workload("gaussian-16", make_gaussian, 200_000, 16, 5_000),
        Workload("gaussian-128", make_gaussian, 100_000, 128, 5_000, "float32"),
        Workload("gaussian-768", make_gaussian, 50_000, 768, 4_000, "float32"),
        Workload("gaussian-manhattan", make_gaussian, 50_000, 64, 2_000, metric="manhattan"),
    ],
    "metrics": [
        Workload("haversine", data.load_cities, 184_908, 2, 50_000, metric="haversine"),
        Workload("hamming", data.make_categories, 50_000, 30, 5_000, "uint8", metric="hamming"),
        Workload("cosine", make_clustered, 50_000, 384, 4_000, "float32", metric="cosine"),
        Workload("chebyshev", make_clustered, 50_000, 32, 2_000, metric="chebyshev"),
        Workload("minkowski-3", make_clustered, 20_000, 32, 500, metric="minkowski", p=3),
        Workload("minkowski-1.5", make_clustered, 20_000, 32, 500, metric="minkowski", p=1.5),
        Workload("seuclidean", data.make_unscaled, 50_000, 32, 4_000, metric="seuclidean"),
        Workload("mahalanobis", data.make_correlated, 50_000, 16, 4_000, metric="mahalanobis"),
        Workload("correlation", make_clustered, 50_000, 64, 4_000, metric="correlation"),
        Workload("jaccard", data.make_binary, 20_000, 256, 1_000, "bool", metric="jaccard"),
        Workload("nan-euclidean", data.make_with_nans, 20_000, 32, 2_000, metric="nan_euclidean"),
        Workload("sparse-cosine", make_tfidf, 30_000, 100_000, 1_000, metric="cosine"),
        Workload("sparse-euclidean", make_tfidf, 20_000, 100_000, 500),
        Workload("sparse-manhattan", make_tfidf, 10_000, 100_000, 300, metric="manhattan"),
        Workload("radius-3", make_clustered, 500_000, 3, 50_000, task="radius", k=30),
        Workload("radius-128", make_clustered, 50_000, 128, 2_000, "float32", task="radius", k=30),
    ],
    "shapes": [
        Workload("k-1", make_clustered, 100_000, 32, 5_000, k=1),
        Workload("k-100", make_clustered, 100_000, 32, 2_000, k=100),
        Workload("k-1000", make_clustered, 100_000, 32, 1_000, k=1_000),
        Workload("queries-1", make_clustered, 100_000, 30, 1),
        Workload("queries-100", make_clustered, 200_000, 128, 100, "float32"),
        Workload("self-2", make_uniform, 300_000, 2, task="self"),
        Workload("self-64", make_clustered, 20_000, 64, dtype="float32", task="self"),
        Workload("uint8", data.make_pixels, 100_000, 128, 2_000, "uint8"),
        Workload("classes-1000", make_clustered, 50_000, 64, 5_000, "float32", class_count=1_000),
        Workload("uniform-6", make_uniform, 200_000, 6, 20_000),
        Workload("uniform-10", make_uniform, 100_000, 10, 10_000),
        Workload("uniform-15", make_uniform, 100_000, 15, 5_000),
        Workload("duplicates", data.make_duplicates, 200_000, 8, 5_000),
        Workload("sorted", make_clustered, 200_000, 16, 5_000, is_sorted=True),
        Workload("letter", data.load_letter, 16_000, 16, 4_000),
        Workload("pendigits", data.load_pendigits, 7_494, 16, 3_498),
        Workload("sentences", data.load_sentences, 20_000, 384, 2_000, "float32", metric="cosine"),
        Workload("columns-1536", make_gaussian, 20_000, 1_536, 1_000, "float32"),
        Workload("rows-5m", make_uniform, 5_000_000, 4, 100_000, "float32"),
        Workload("unscaled", data.make_unscaled, 100_000, 24, 5_000),
        Workload("tiny", make_clustered, 150, 4, 50, class_count=3),
    ],
}
WORKLOADS = {workload.name: workload for group in WORKLOAD_GROUPS.values() for workload in group}
RANDOM_WORKLOAD_GENERATORS = [
    make_clustered,
    make_gaussian,
    make_uniform,
    data.make_lognormal,
    data.make_unscaled,
    data.make_duplicates,
    data.make_pixels,
]


def generate_workload(seed, index):
    """Return a random workload that a brute-force search finishes in about a second."""
    rng = np.random.default_rng([seed, index])

    def sample_log_uniform(low, high):
        return round(low * (high / low) ** rng.random())

    while True:
        row_count, column_count = sample_log_uniform(150, 5e6), sample_log_uniform(2, 1_536)
        query_count, k = sample_log_uniform(1, 2e5), int(rng.choice([1, 10, 10, 100, 1_000]))
        operation_count = row_count * query_count * column_count
        element_count = (row_count + query_count) * (column_count + k)
        if 2 * k < row_count and operation_count < 5e10 and element_count < 5e7:
            break
    generator = rng.choice(RANDOM_WORKLOAD_GENERATORS)
    dtype = "uint8" if generator is data.make_pixels else str(rng.choice(["float32", "float64"]))
    metrics = ["euclidean", "euclidean", "cosine"]
    if operation_count < 5e9:  # The baselines compute Manhattan distances about 10x more slowly.
        metrics.append("manhattan")
    metric = str(rng.choice(metrics))
    class_count = sample_log_uniform(2, min(1_000, row_count // 4))
    name = f"random-{seed}-{index}-{generator.__name__.removeprefix('make_')}"
    sizes = row_count, column_count, query_count
    return Workload(name, generator, *sizes, dtype, k=k, metric=metric, class_count=class_count)
