"""Print warnings and errors on stderr, with flags in place of parameter names."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from typer import Exit

from vicino.exceptions import ReadDiagnostic, ReadWarning, TableDiagnostic, TableWarning

# Control characters, and those that reverse the direction of text.
CONTROL_CHARACTER_PATTERN = "[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_FLAG_BY_PARAMETER = {
    "n_neighbors": "-k",
    "y": "--target",
    "groups": "--group",
    "id_column": "--id",
    "time_column": "--time",
}


def escape_control_characters(text: str) -> str:
    """Return `text` with escape sequences in place of terminal control characters."""
    return re.sub(CONTROL_CHARACTER_PATTERN, lambda match: ascii(match[0])[1:-1], text)


def print_message(message: str | Exception, label: str = "note") -> None:
    if isinstance(message, ReadDiagnostic | TableDiagnostic):
        text = message.format_message(_format_flag)
    else:
        text = str(message)
    print(f"{label}: {escape_control_characters(text)}", file=sys.stderr)


def _format_flag(parameter: str, value: Any) -> str:
    """Return the flag that sets `parameter`, of the reader or of an estimator, to `value`."""
    match parameter, value:
        case "day_first", _:
            return "--day-first" if value else "--month-first"
        case "header", bool():
            return "--header yes" if value else "--header no"
        case "types", _:
            return f"--categorical {next(iter(value))!r}"
        case "kinds", dict():  # the estimators suggest only "ignored"
            return f"--ignore {next(iter(value))!r}"
    flag = _FLAG_BY_PARAMETER.get(parameter, f"--{parameter}")
    return flag if value is None else f"{flag} {value!r}"


@contextmanager
def handle_errors() -> Iterator[None]:
    """Print warnings as notes, and convert user errors to one line and an exit code."""
    from polars.exceptions import PolarsError

    printed_keys = set()

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        # Each batch or file repeats a warning with different examples, which the key omits.
        key: object = str(message)
        if isinstance(message, ReadWarning):
            key = message.line, message.column, message.problem
        elif isinstance(message, TableWarning):
            if message.parameter == "y":  # the commands report missing targets by line
                return
            key = message.column, message.problem
            if message.column is None:  # its examples are row indices within one batch
                message.examples = None
        if key not in printed_keys:
            printed_keys.add(key)
            print_message(message)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show_warning
            yield
        sys.stdout.flush()
    except BrokenPipeError:  # redirect stdout, or the flush at exit would raise again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise Exit(141) from None
    except (OSError, ValueError, MemoryError, PolarsError) as error:
        print_message(_describe_error(error), "error")
        raise Exit(1) from None


def _describe_error(error: Exception) -> str | Exception:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'the output'}: {error.strerror}"
    if isinstance(error, MemoryError):
        return "there is not enough memory; try fewer rows or columns"
    return error
