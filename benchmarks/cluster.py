"""Measure the overhead of a Dask cluster: `python -m benchmarks.cluster`.

Time: two single-thread workers against one process with two threads, from rows in memory to
predictions, with compiled code loaded on both sides. Memory: the peaks of the scheduler and the
client, each in a new process, for a tenth of the rows and for all of them.
"""

import argparse
import multiprocessing
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait

import vicino
import vicino.dask


def make_data(
    row_count: int, column_count: int, partition_count: int, seed: int
) -> tuple[da.Array, da.Array]:
    shape = row_count, column_count
    chunks = (-(-row_count // partition_count), column_count)
    X = da.random.default_rng(seed).standard_normal(shape, chunks, dtype=np.float32)
    return X, (X[:, 0] > X[:, 1]).astype(np.int8)


def warm_up_kernels(column_count: int, k: int) -> None:
    X, y = da.compute(*make_data(100_000, column_count, 1, 2), scheduler="synchronous")
    vicino.KNeighborsClassifier(k).fit(X, y).predict(X[:5000])


def time_single_process(args: argparse.Namespace, row_count: int) -> tuple[float, np.ndarray]:
    warm_up_kernels(args.columns, args.k)
    X, y = (array.compute() for array in make_data(row_count, args.columns, args.shards, 0))
    queries = make_data(args.queries, args.columns, args.blocks, 1)[0].compute()
    start = time.perf_counter()
    labels = vicino.KNeighborsClassifier(args.k, n_jobs=2).fit(X, y).predict(queries)
    return time.perf_counter() - start, labels


def run_cluster(connection: Any) -> None:
    """Run a scheduler and two workers until a message arrives. This process is the scheduler's."""
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    ) as cluster:
        connection.send(cluster.scheduler_address)
        connection.recv()


@contextmanager
def track_peak_memory(*processes: psutil.Process) -> Iterator[list[float]]:
    """Yield the peak RSS of each process in MB, sampled while the block runs."""
    peak_megabytes, stop_event = [0.0] * len(processes), threading.Event()

    def update_peaks() -> None:
        while True:
            megabytes = [process.memory_info().rss / 1e6 for process in processes]
            peak_megabytes[:] = map(max, peak_megabytes, megabytes, strict=True)
            if stop_event.wait(0.05):
                return

    thread = threading.Thread(target=update_peaks)
    thread.start()
    try:
        yield peak_megabytes
    finally:
        stop_event.set()
        thread.join()


def time_cluster(args: argparse.Namespace, row_count: int) -> tuple[float, np.ndarray, list[float]]:
    context = multiprocessing.get_context("spawn")
    connection, server_connection = context.Pipe()
    server = context.Process(target=run_cluster, args=(server_connection,))
    server.start()
    server_connection.close()
    try:
        with Client(connection.recv()) as client:
            client.run(warm_up_kernels, args.columns, args.k)
            queries = make_data(args.queries, args.columns, args.blocks, 1)[0]
            X, y = make_data(row_count, args.columns, args.shards, 0)
            X, y, queries = client.persist([X, y, queries])
            wait([X, y, queries])
            with track_peak_memory(psutil.Process(server.pid), psutil.Process()) as peak_megabytes:
                start = time.perf_counter()
                model = vicino.dask.KNeighborsClassifier(args.k).fit(X, y)
                labels = model.predict(queries).compute()
                seconds = time.perf_counter() - start
        return seconds, labels, peak_megabytes
    finally:
        connection.send("stop")
        server.join()


def run_in_subprocess(function: Any, *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"rows": 1_000_000, "columns": 64, "queries": 150_000, "k": 10}
    for name, default in (sizes | {"shards": 2, "blocks": 6}).items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    args = parser.parse_args()

    print("| rows | one process, s | two workers, s | ratio | scheduler, MB | client, MB |")
    print("|---|---|---|---|---|---|")
    for row_count in (args.rows // 10, args.rows):
        single_seconds, expected = run_in_subprocess(time_single_process, args, row_count)
        seconds, labels, (scheduler_mb, client_mb) = run_in_subprocess(
            time_cluster, args, row_count
        )
        if not np.array_equal(labels, expected):
            raise SystemExit(f"With {row_count:,} rows, the cluster's predictions differ.")
        times = f"{single_seconds:.2f} | {seconds:.2f} | {seconds / single_seconds:.2f}"
        print(f"| {row_count:,} | {times} | {scheduler_mb:.0f} | {client_mb:.0f} |", flush=True)
    if single_seconds < 20:
        print("\nThe full job took under 20 s, so overhead inflates the ratio: raise --queries.")


if __name__ == "__main__":
    main()
