"""Measure vicino's start-up time, latency, memory, scaling and scan throughput."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import numba
import numpy as np
from sklearn import neighbors

import vicino

from .data import make_clustered, make_gaussian
from .libraries import VICINO
from .suite import WORKLOAD_GROUPS, WORKLOADS
from .timing import measure_seconds
from .workload import load_jobs

IRIS_SCRIPT = """
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from {} import KNeighborsClassifier
X_train, X_test, y_train, y_test = train_test_split(*load_iris(return_X_y=True))
KNeighborsClassifier().fit(X_train, y_train).score(X_test, y_test)
"""
LARGE_JOB_SCRIPT = """
import time
from benchmarks.libraries import VICINO
from benchmarks.suite import WORKLOADS
job = WORKLOADS["{}"].load_job()
for _ in range(2):
    start = time.perf_counter()
    job.run_model(VICINO.build_model(job))
    print(time.perf_counter() - start)
"""


def run_script(script, cache_directory):
    environment = {**os.environ, "NUMBA_CACHE_DIR": cache_directory}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


def run_job(job, **params):
    return job.run_model(VICINO.build_model(job).set_params(**params))


def measure_first_run():
    with tempfile.TemporaryDirectory() as cache_directory:
        vicino_seconds, sklearn_seconds = (
            measure_seconds(partial(run_script, IRIS_SCRIPT.format(module), cache_directory))
            for module in ("vicino", "sklearn.neighbors")
        )
    yield "iris script", vicino_seconds, "s"
    yield "iris script, relative to scikit-learn", vicino_seconds / sklearn_seconds, "x"
    for name in ("clustered-3", "gaussian-128", "clustered-768"):
        with tempfile.TemporaryDirectory() as cache_directory:
            for stage in ("compilation", "cache loading in a second process"):
                first, second = run_script(LARGE_JOB_SCRIPT.format(name), cache_directory).split()
                yield f"{name}, {stage}", float(first) - float(second), "s"


def measure_one_row_latency():
    rng = np.random.default_rng(0)
    X, y = make_gaussian(rng, 10_000, 30), rng.integers(3, size=10_000)
    queries = make_gaussian(rng, 500, 30)
    vicino.warm_up(dtypes="float64")
    for name, library in {"vicino": vicino, "scikit-learn": neighbors}.items():
        model = library.KNeighborsClassifier().fit(X, y)
        seconds = measure_seconds(lambda model=model: [model.predict(row[None]) for row in queries])
        yield f"one-row predict in 10,000 x 30, {name}", seconds * 1e6 / len(queries), "us"


def measure_allocations(job):
    """Return the bytes that the model retains after predicting, and the peak temporary bytes."""
    run_job(job)
    tracemalloc.start()
    model = VICINO.build_model(job)
    output = job.run_model(model)
    retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return retained_bytes - output.nbytes, peak_bytes - retained_bytes


def measure_memory():
    for job in load_jobs(WORKLOAD_GROUPS["core"]):
        model_bytes, _ = measure_allocations(job)
        yield f"{job.workload.name}, model size relative to X", model_bytes / job.X.nbytes, "x"
    for name, row_count in [("clustered-3", 1_000_000), ("clustered-128", 20_000)]:
        job = replace(WORKLOADS[name], row_count=row_count, query_count=1_000_000).load_job()
        _, temporary_bytes = measure_allocations(job)
        yield f"{name}, temporary memory for a million queries", temporary_bytes / 1e6, "MB"


def measure_scaling():
    for name in ("clustered-3", "clustered-128", "gaussian-16", "gaussian-128"):
        job = WORKLOADS[name].load_job()
        times = [measure_seconds(partial(run_job, job, n_jobs=n_jobs)) for n_jobs in (1, 2)]
        yield f"{name}, speed-up with two threads", times[0] / times[1], "x"
        jobs = [replace(job.workload, row_count=count).load_job() for count in (100_000, 1_000_000)]
        times = [measure_seconds(partial(run_job, job), 3) for job in jobs]
        sizes = [sum(measure_allocations(job)) for job in jobs]
        yield f"{name}, time with ten times the rows", times[1] / times[0], "x"
        yield f"{name}, memory with ten times the rows", sizes[1] / sizes[0], "x"


def measure_interfaces():
    rng = np.random.default_rng(0)
    X, y = make_clustered(rng, 510_000, 32), rng.integers(10, size=510_000)
    X, y, queries = X[:500_000], y[:500_000], X[500_000:]
    model = vicino.KNeighborsClassifier(10).fit(X, y)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.vicino")
        operations = {
            "fit 500,000 x 32": lambda: vicino.KNeighborsClassifier(10).fit(X, y),
            "predict 10,000 rows": lambda: model.predict(queries),
            "explain 10,000 rows": lambda: model.explain(queries),
            "save": lambda: vicino.save(model, path),
            "load": lambda: vicino.load(path),
            "partial_fit 100 rows": lambda: model.partial_fit(queries[:100], y[:100]),
        }
        for name, operation in operations.items():
            yield name, measure_seconds(operation) * 1e3, "ms"


def measure_clock_hz(step_count=100_000_000):
    """Estimate the CPU frequency from a dependency chain of multiply (3 cycles) and xor (1)."""

    @numba.njit
    def run_chain(value):
        for step in range(step_count):
            value = value * value ^ step
        return value

    return 4 * step_count / measure_seconds(lambda: run_chain(3))


def measure_scan_rates():
    """Use one thread, k=1 and unclustered data, so that the scan dominates the time."""
    yield "CPU frequency", measure_clock_hz() / 1e9, "GHz"
    data = make_gaussian(np.random.default_rng(0), 51_200, 128).astype(np.float32)
    for metric in ("euclidean", "manhattan", "chebyshev", "hamming", "nan_euclidean"):
        X, queries = np.split(data.round() if metric == "hamming" else data, [50_000])
        model = vicino.NearestNeighbors(n_neighbors=1, metric=metric, n_jobs=1).fit(X)
        rate = X.size * len(queries) / measure_seconds(partial(model.kneighbors, queries), 3)
        yield f"{metric}, {model.describe_engine().name}", rate / 1e9, "billion values/s"


# Each function yields (name, value, unit) tuples.
BENCHMARKS = {
    "first_run": measure_first_run,
    "one_row": measure_one_row_latency,
    "memory": measure_memory,
    "scaling": measure_scaling,
    "interfaces": measure_interfaces,
    "rates": measure_scan_rates,
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.budgets", description=__doc__)
    parser.add_argument("benchmarks", nargs="*", choices=BENCHMARKS, help="default: all")
    parser.add_argument("--json", action="store_true", help="print one JSON line per measurement")
    args = parser.parse_args()
    for benchmark in args.benchmarks or BENCHMARKS:
        for name, value, unit in BENCHMARKS[benchmark]():
            record = {"name": name, "value": value, "unit": unit}
            print(json.dumps(record) if args.json else f"{name}: {value:.3g} {unit}", flush=True)


if __name__ == "__main__":
    main()
