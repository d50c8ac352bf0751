"""Search a large memory map, check sampled results, and measure anonymous memory (Linux)."""

import argparse
import re
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from vicino import NearestNeighbors

CHUNK_ROW_COUNT = 100_000


def track_peak_memory(peak_mb, stop_event):
    while not stop_event.wait(0.01):
        status = Path("/proc/self/status").read_text()
        peak_mb[0] = max(peak_mb[0], int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"rows": 8_000_000, "columns": 128, "queries": 1000}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--metric", default="euclidean")
    args, rng = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        path, offsets = Path(directory, "rows"), range(0, args.rows, CHUNK_ROW_COUNT)
        with path.open("wb") as file:
            for offset in offsets:
                shape = min(CHUNK_ROW_COUNT, args.rows - offset), args.columns
                rng.standard_normal(shape, np.float32).tofile(file)
        X = np.memmap(path, np.float32, "r", shape=(args.rows, args.columns))
        queries = rng.standard_normal((args.queries, args.columns), np.float32)

        peak_mb, stop_event, start = [0], threading.Event(), time.perf_counter()
        threading.Thread(target=track_peak_memory, args=(peak_mb, stop_event), daemon=True).start()
        indices = NearestNeighbors(n_neighbors=10, metric=args.metric).fit(X).kneighbors(queries)[1]
        seconds = time.perf_counter() - start
        stop_event.set()

        chunks = (X[offset : offset + CHUNK_ROW_COUNT] for offset in offsets)
        distances = np.hstack([cdist(queries[:3], chunk, args.metric) for chunk in chunks])
        if not np.array_equal(indices[:3], distances.argsort(axis=1, kind="stable")[:, :10]):
            raise SystemExit("The neighbor indices differ from those of scipy's cdist.")
    print(f"{X.nbytes / 1e9:.1f} GB searched in {seconds:.1f} s")
    print(f"Peak anonymous memory: {peak_mb[0]:.0f} MB")


if __name__ == "__main__":
    main()
