"""Validate output paths, and write result rows to a file or to stdout."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl
from typer import BadParameter

from vicino.cli import display
from vicino.cli.error_handling import (
    CONTROL_CHARACTER_PATTERN,
    escape_control_characters,
    print_message,
)
from vicino.files.atomic import PRIVATE, Permissions, read_permissions, restrict_permissions
from vicino.files.writer import Batches, get_writer, write_batches, write_csv, write_json_lines


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Raise ValueError if an output is an input, including through a link.

    Also make each output, when it is written, no more readable than any input.
    """
    input_paths = [path for path in inputs if path is not None]
    roles = {_get_file_identity(path): "an input" for path in input_paths}
    permissions = list({_read_input_permissions(path) for path in input_paths})
    for path in filter(None, outputs):
        if (identity := _get_file_identity(path)) in roles:
            raise ValueError(f"{path} is also {roles[identity]}; choose another name")
        if path.is_dir():
            raise ValueError(f"{path} is a directory; expected a file name")
        roles[identity] = "another output"
        restrict_permissions(path, permissions)


def _read_input_permissions(path: str | Path) -> Permissions:
    with suppress(OSError):  # stdin may have no descriptor
        return read_permissions(sys.stdin.fileno() if path == "-" else path)
    return PRIVATE


def check_output_directories(*outputs: Path | None) -> None:
    for path in filter(None, outputs):
        if not path.parent.is_dir():
            raise ValueError(f"{path}: there is no directory {path.parent}")


def check_table_output(output: Path | None, inputs: Iterable[str | Path | None]) -> None:
    check_outputs([output], inputs)
    check_output_directories(output)
    try:
        if output:
            get_writer(output)
    except ValueError as error:
        raise BadParameter(escape_control_characters(str(error)), param_hint="--output") from None


def _get_file_identity(path: str | Path) -> object:
    with suppress(OSError):
        status = os.fstat(sys.stdin.fileno()) if path == "-" else os.stat(path)
        return status.st_dev, status.st_ino
    return os.path.realpath(path)


def make_unique_names(new_names: Sequence[str], existing_names: Iterable[str]) -> list[str]:
    """Return `new_names`, all with one numeric suffix if any collides with `existing_names`."""
    used_names, names, suffix = {name.casefold() for name in existing_names}, list(new_names), 1
    while any(name.casefold() in used_names for name in names):
        suffix += 1
        names = [f"{name}_{suffix}" for name in new_names]
    return names


def write_output(batches: Batches, output: Path | None, as_json: bool) -> None:
    """Write rows to a file, or else to stdout."""
    if output is None and sys.stdout.isatty():  # a progress bar would interleave with the rows
        _print_batches(map(_replace_control_characters, batches), as_json)
        return
    row_count = 0

    def count_rows() -> Iterator[pl.DataFrame]:
        nonlocal row_count
        for batch in batches:
            yield batch
            row_count += batch.height
            advance(batch.height)

    with display.show_progress("Writing", unit="rows") as advance:
        if output is None:
            _print_batches(count_rows(), as_json)
            return
        write_batches(count_rows(), output)
    report_output(row_count, [output], as_json)


def report_output(row_count: int, files: list[Path], as_json: bool) -> None:
    if as_json:
        display.print_json({"rows": row_count, "files": files})
    else:
        print_message(
            f"wrote {row_count:,} row{'s' * (row_count != 1)} "
            f"to {files[0] if len(files) == 1 else f'{len(files)} files'}"
        )


def _print_batches(batches: Batches, as_json: bool) -> None:
    (write_json_lines if as_json else write_csv)(batches, sys.stdout.buffer)


def _replace_control_characters(batch: pl.DataFrame) -> pl.DataFrame:
    text_columns = pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)
    list_columns = pl.col(pl.List(pl.String))
    return batch.with_columns(
        text_columns.str.replace_all(CONTROL_CHARACTER_PATTERN, "\ufffd"),
        list_columns.list.eval(pl.element().str.replace_all(CONTROL_CHARACTER_PATTERN, "\ufffd")),
    ).rename(escape_control_characters)
