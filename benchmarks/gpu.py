"""Check the GPU engine against the oracle, then time it: `python -m benchmarks.gpu`."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy import ndarray

from vicino import NearestNeighbors

ROW_COUNT, QUERY_COUNT, COLUMN_COUNTS, K = 1_000_000, 100_000, (128, 768), 10
MIN_SPEEDUP = 2


def search_with_vicino(X: ndarray, queries: ndarray, device: str = "cuda") -> ndarray:
    return NearestNeighbors(n_neighbors=K, device=device).fit(X).kneighbors(queries)[1]


def search_with_cdist(X: ndarray, queries: ndarray, device: str = "cuda") -> ndarray:
    X_tensor, query_tensor = (torch.from_numpy(array).to(device) for array in (X, queries))
    indices = [
        torch.cdist(batch, X_tensor).topk(K, largest=False).indices
        for batch in query_tensor.split(1024)
    ]
    return torch.cat(indices).cpu().numpy()


def time_search(
    search: Callable[..., ndarray], X: ndarray, queries: ndarray
) -> tuple[float, ndarray]:
    """Return the minimum of three times, including transfers. The first run also compiles."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        indices = search(X, queries)
        times.append(time.perf_counter() - start)
    torch.cuda.empty_cache()
    return min(times), indices


def compare_with_cdist(column_count: int) -> bool:
    data = np.random.default_rng(0).standard_normal(
        (ROW_COUNT + QUERY_COUNT, column_count), np.float32
    )
    X, queries = data[:ROW_COUNT], data[ROW_COUNT:]
    vicino_seconds, indices = time_search(search_with_vicino, X, queries)
    cdist_seconds, cdist_indices = time_search(search_with_cdist, X, queries)
    step = max(1, QUERY_COUNT // 200)
    is_exact = np.array_equal(indices[::step], search_with_vicino(X, queries[::step], "cpu"))
    mismatch_fraction = (indices != cdist_indices).any(axis=1).mean()
    print(
        f"{ROW_COUNT:,} x {column_count}, {QUERY_COUNT:,} queries: vicino {vicino_seconds:.2f} s, "
        f"cdist + topk {cdist_seconds:.2f} s, {cdist_seconds / vicino_seconds:.1f}x "
        f"(target {MIN_SPEEDUP}x). Sampled results equal the CPU's: {is_exact}. "
        f"cdist differs on {mismatch_fraction:.2%} of queries."
    )
    return is_exact and cdist_seconds >= MIN_SPEEDUP * vicino_seconds


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit(f"This needs a GPU, and PyTorch {torch.__version__} detects none.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    pytest_command = [sys.executable, "-m", "pytest", "-q", "tests/gpu"]
    exit_status = subprocess.run(pytest_command, cwd=Path(__file__).parents[1]).returncode
    return exit_status or [
        compare_with_cdist(column_count) for column_count in COLUMN_COUNTS
    ].count(False)


if __name__ == "__main__":
    sys.exit(main())
