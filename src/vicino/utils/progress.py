"""A progress bar that appears only once the work has turned out to be long."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

DELAY_SECONDS = 0.5


@contextmanager
def show_progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a thread-safe function that advances a bar on stderr by the amount just done."""
    from rich.console import Console
    from rich.progress import Progress

    bar: Any = Progress(console=Console(stderr=True), redirect_stdout=False)
    task, start_time, lock = bar.add_task(label, total=total), time.monotonic(), threading.Lock()
    with ExitStack() as stack:

        def advance_bar(done: int) -> None:
            with lock:
                bar.advance(task, done)
                if not bar.live.is_started and time.monotonic() - start_time >= DELAY_SECONDS:
                    stack.enter_context(bar)

        yield advance_bar
