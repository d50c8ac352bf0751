"""Predict several input files, locally or on a Dask cluster, with one output file for each."""

import glob
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl
from typer import BadParameter

from vicino.cli import display
from vicino.cli.outputs import check_outputs, report_output
from vicino.cli.query_data import load_model
from vicino.exceptions import NoDataRowsError
from vicino.files.atomic import Permissions, read_permissions, restrict_permissions
from vicino.files.writer import WRITERS, Batches, write_batches
from vicino.utils.parallel import override_default_thread_count

FilePredictor = Callable[[Any, str], Batches]  # takes a model and an input path
FileResult = tuple[int, list[Warning | str]]  # the row count and the warnings

CONNECT_TIMEOUT_SECONDS = 10
_FILE_LOCK = threading.Lock()  # warnings are caught process-wide, and a search uses every core


def expand_patterns(patterns: list[str]) -> list[str]:
    files = []
    for pattern in patterns:
        if os.path.exists(pattern) or glob.escape(pattern) == pattern:
            files.append(pattern)
        elif matches := sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True))):
            files += matches
        else:
            raise ValueError(f"no file matches {pattern}")
    return files


def predict_files(
    predict_file: FilePredictor,
    model_path: Path,
    files: list[str],
    output_directory: Path | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    if output_directory is None or _is_file_path(output_directory):
        raise BadParameter("expected a directory, for one file per input", param_hint="--output")
    if "-" in files:
        raise ValueError("standard input has no file name, so --output must be a file")
    files = [os.path.abspath(file) for file in files]  # workers have other working directories
    common_directory = os.path.commonpath([os.path.dirname(file) for file in files])
    outputs = [
        output_directory / _get_output_name(Path(file).relative_to(common_directory))
        for file in files
    ]
    check_outputs(outputs, [model_path, *files])
    model, model_permissions = load_model(model_path), read_permissions(model_path)
    jobs = [(f, o.absolute(), model_permissions) for f, o in zip(files, outputs, strict=True)]
    results = (
        _run_on_cluster(scheduler, predict_file, model, jobs)
        if scheduler
        else (_write_predictions(predict_file, model, *job) for job in jobs)
    )
    row_counts = []
    with display.show_progress("Predicting", len(jobs), "files") as advance:
        for row_count, messages in results:
            for message in messages:
                warnings.warn(message, stacklevel=1)
            row_counts.append(row_count)
            advance(1)
    report_output(
        sum(row_counts),
        [o for o, row_count in zip(outputs, row_counts, strict=True) if row_count],
        as_json,
    )


def _is_file_path(path: Path) -> bool:
    return not path.is_dir() and (path.exists() or path.suffix.lower() in WRITERS)


def _get_output_name(name: Path) -> Path:
    name = name.with_suffix("") if name.suffix == ".gz" else name
    return name if name.suffix.lower() in WRITERS else name.with_name(f"{name.name}.csv")


def _write_predictions(
    predict_file: FilePredictor, model: Any, file: str, output: Path, model_permissions: Permissions
) -> FileResult:
    row_counts = []

    def count_rows() -> Iterator[pl.DataFrame]:
        for batch in predict_file(model, file):
            row_counts.append(batch.height)
            yield batch

    output.parent.mkdir(parents=True, exist_ok=True)
    restrict_permissions(output, [model_permissions, read_permissions(file)])
    with _FILE_LOCK, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            write_batches(count_rows(), output)
        except NoDataRowsError as error:  # empty partitions are common
            return 0, [f"{error}, and was skipped"]
    return sum(row_counts), [warning.message for warning in caught]


def _write_predictions_on_worker(*arguments: Any) -> FileResult:
    """Search with all of the worker's threads, although Dask sets OMP_NUM_THREADS=1."""
    from distributed import get_worker

    with override_default_thread_count(get_worker().state.nthreads):
        return _write_predictions(*arguments)


def _run_on_cluster(
    address: str, predict_file: FilePredictor, model: Any, jobs: list[tuple[str, Path, Permissions]]
) -> Iterator[FileResult]:
    try:
        import dask
        from distributed import Client, KilledWorker
        from distributed.comm import get_address_host_port

        from vicino.dask.partitions import make_shared_node
    except ModuleNotFoundError:
        raise ValueError("--scheduler needs Dask: install the extra vicino[dask].") from None
    try:
        get_address_host_port(address)  # with a malformed address, Client.close hangs
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"--scheduler: cannot connect to {address} ({error})") from None
    with client:
        if not client.nthreads():
            warnings.warn("the cluster has no workers yet; waiting for one", stacklevel=1)
        model_node = make_shared_node(model)
        tasks = [
            dask.delayed(_write_predictions_on_worker)(predict_file, model_node, *job)
            for job in jobs
        ]
        for future in client.compute(tasks):
            try:
                yield future.result()
            except KilledWorker as error:
                raise ValueError(f"--scheduler: {error}") from None
