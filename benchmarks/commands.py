"""Measure the command line's time and memory: `python -m benchmarks.commands`.

Times `--help`, and `fit` on Titanic (under VICINO_DATA) with an empty compile cache. Then it
measures the peak memory of `predict` on a large synthetic CSV file, and compares that command's
I/O, without the search, with polars reading and writing the same columns. Each time includes an
fsync of the output, which vicino always does.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

VICINO_COMMAND = [sys.executable, "-m", "vicino"]
PREDICTION_COLUMNS = {"prediction": "dear", "probability_cheap": 1 / 3, "probability_dear": 2 / 3}


def run_command(*arguments: object, **environment: str) -> tuple[float, float]:
    """Run a vicino command, and return its seconds and peak RSS in MB."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [*VICINO_COMMAND, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        env=os.environ | environment,
    )
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"vicino {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def write_synthetic_csv(path: Path, row_count: int) -> None:
    """Write in small chunks, because a child process inherits its parent's peak RSS."""
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(row_count)
    with path.open("wb") as file:
        for start in range(0, row_count, 50_000):
            chunk_size = min(50_000, row_count - start)
            size, town = rng.uniform(30, 150, chunk_size), rng.choice(["Bari", "Como"], chunk_size)
            columns = {
                "id": np.arange(start, start + chunk_size),
                "size": size.round(1),
                "town": town,
                "rooms": rng.integers(1, 7, chunk_size),
                "east": rng.normal(0, 5, chunk_size).round(3),
                "north": rng.normal(0, 5, chunk_size).round(3),
                "band": np.where(size + 30 * (town == "Como") > 100, "dear", "cheap"),
            }
            pl.DataFrame(columns).write_csv(file, include_header=not start)


def time_io(
    model_path: Path, input_path: Path, output_path: Path, repeat_count: int
) -> dict[str, float]:
    import polars as pl

    from vicino.cli.query_data import load_model, read_queries
    from vicino.files.writer import write_batches

    model = load_model(model_path)
    columns = {name: pl.lit(value) for name, value in PREDICTION_COLUMNS.items()}

    def copy_with_vicino() -> None:
        batches = read_queries(model, str(input_path), {})
        write_batches((batch.cells.with_columns(**columns) for batch in batches), output_path)

    def copy_in_memory() -> None:
        pl.read_csv(input_path).with_columns(**columns).write_csv(output_path)

    def copy_streaming() -> None:
        pl.scan_csv(input_path).with_columns(**columns).sink_csv(output_path)

    implementations = {
        "vicino": copy_with_vicino,
        "polars, in memory": copy_in_memory,
        "polars, streaming": copy_streaming,
    }
    times: dict[str, list[float]] = {name: [] for name in implementations}
    for _ in range(repeat_count):
        for name, implementation in implementations.items():
            output_path.unlink(missing_ok=True)
            start = time.perf_counter()
            implementation()
            with output_path.open("rb+") as file:
                os.fsync(file.fileno())
            times[name].append(time.perf_counter() - start)
    return {name: min(seconds) for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if sys.dont_write_bytecode:
        print("PYTHONDONTWRITEBYTECODE is set, so imports may be compiled in every run")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        model_path, train_path = directory / "model", directory / "train.csv"
        query_path, output_path = directory / "queries.csv", directory / "output.csv"
        print(f"--help: {min(run_command('--help')[0] for _ in range(args.repeats)):.2f} s")
        if data_directory := os.environ.get("VICINO_DATA"):
            titanic_path = Path(data_directory, "titanic/train.csv")
            arguments = ["fit", titanic_path, "--target", "Survived", "--model", model_path]
            seconds = min(
                run_command(*arguments, NUMBA_CACHE_DIR=str(directory / f"cache-{index}"))[0]
                for index in range(args.repeats)
            )
            print(f"fit on Titanic: {seconds:.2f} s")
        write_synthetic_csv(train_path, 2000)
        write_synthetic_csv(query_path, args.rows)
        run_command("fit", train_path, "--target", "band", "--model", model_path)
        seconds, megabytes = run_command("predict", model_path, query_path, "--output", output_path)
        print(f"predict on {args.rows:,} rows: {seconds:.1f} s, peak {megabytes:.0f} MB")
        times = time_io(model_path, query_path, output_path, args.repeats)
        for name, seconds in times.items():
            print(f"I/O, {name}: {seconds:.2f} s")
        ratio = times.pop("vicino") / min(times.values())
        print(f"I/O, vicino relative to the fastest polars: {ratio:.2f}x")


if __name__ == "__main__":
    main()
