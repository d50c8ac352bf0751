"""Wall-clock timing of a function."""

import time


def measure_seconds(function, repeat_count=5):
    """Return the minimum time of `repeat_count` calls, which excludes loading compiled code."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)
