"""Results on stdout and progress on stderr. Text from input files is escaped."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from vicino.cli.error_handling import escape_control_characters

MAX_CELL_LENGTH = 60


def format_value(value: Any) -> str:
    """Return `value` as escaped text of at most `MAX_CELL_LENGTH` characters."""
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    text = f"{value:.10g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
    return escape_control_characters(
        text if len(text) <= MAX_CELL_LENGTH else text[: MAX_CELL_LENGTH - 1] + "…"
    )


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def get_terminal_width() -> int:
    """Return the width in cells, which is effectively unlimited for a file or a pipe."""
    return Console().width if sys.stdout.isatty() else 10**6


def print_lines(*lines: str) -> None:
    _write_stdout("".join(f"{escape_control_characters(line)}\n" for line in lines))


def print_table(
    names: Sequence[Any], rows: Iterable[Sequence[Any]], left_aligned: Sequence[int] = (0,)
) -> None:
    """Print a table. Columns whose indices are not in `left_aligned` are right-aligned."""
    columns = (
        Column(
            Text(format_value(name)),
            justify="left" if index in left_aligned else "right",
            overflow="fold",
        )
        for index, name in enumerate(names)
    )
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in rows:
        table.add_row(*(Text(format_value(cell)) for cell in row))
    console = Console(width=get_terminal_width())
    with console.capture() as captured:
        console.print(table)
    _write_stdout("".join(f"{line.rstrip()}\n" for line in ["", *captured.get().splitlines(), ""]))


def print_json(summary: Any) -> None:
    _write_stdout(json.dumps(_replace_non_finite(summary), indent=2, default=str) + "\n")


def _replace_non_finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, by None."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write_stdout(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"  # a legacy code page if redirected on Windows
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


@contextmanager
def show_progress(
    label: str, total: int | None = None, unit: str = ""
) -> Iterator[Callable[[int], None]]:
    """Show a progress bar if stderr is a terminal. Yield a function that advances it."""
    progress = Progress(
        label,
        BarColumn(),
        f"{{task.completed:,.0f}} {unit}" if unit else "",
        TimeElapsedColumn(),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
        redirect_stdout=False,
    )
    with progress:
        task = progress.add_task(label, total=total)
        yield lambda count: progress.advance(task, count)
