"""The limits on input size, and a subprocess that enforces one on a parser's memory."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from vicino.exceptions import ReadError

MAX_BYTES = 4 * 2**30  # decompressed, of the part of a file that is read at once
MAX_CELLS = 2**29  # of a table that is read at once
MAX_IMPLICIT_CELLS = 2**25  # missing cells that a file does not store, but its table does
MAX_COLUMNS = 20_000
MAX_LINE_LENGTH = 2**22
MAX_GZIP_RATIO, MIN_GZIP_LIMIT_BYTES = 200, 2**28
MAX_WORKBOOK_MEMORY_RATIO, MIN_WORKBOOK_MEMORY_BYTES = 64, 2**30


def check_limit(amount: int, limit: int, unit: str, fix: str | None = None) -> None:
    if amount > limit:
        raise ReadError(f"over the limit of {limit:,} {unit}", fix=fix)


def call_with_memory_limit[T](max_bytes: int, function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)` from a subprocess, or raise MemoryError if that aborts.

    Native parsers abort the process when an allocation fails. `multiprocessing` is unsuitable:
    it would import the caller's main module again.
    """
    # Each thread's stack and buffers would count against the limit.
    thread_limits = dict.fromkeys(
        ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
    )
    environment = os.environ | thread_limits | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(max_bytes)],
        input=pickle.dumps((function, arguments)),
        capture_output=True,
        env=environment,
    )
    if process.returncode:
        raise MemoryError(process.stderr.decode(errors="replace"))
    result, error = pickle.loads(process.stdout)
    if error is not None:
        raise error
    return result


def _run_requested_call(max_bytes: int) -> None:
    function, arguments = pickle.load(sys.stdin.buffer)
    with suppress(ImportError, ValueError):  # Windows; a lower limit is already set
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
    outcome: tuple[Any, Exception | None]
    try:
        outcome = function(*arguments), None
    except Exception as error:
        outcome = None, error
    pickle.dump(outcome, sys.stdout.buffer)


if __name__ == "__main__":
    _run_requested_call(int(sys.argv[1]))
