"""Splitting a search's queries into batches."""

from typing import NamedTuple

from vicino.utils.parallel import make_slices

MIN_THREAD_WORK_NS = 2e6  # threads contend for the GIL between kernels, and hand it over slowly
MIN_BATCH_WORK_NS = 4e6  # amortizes a batch's overhead in Python
MAX_UNINTERRUPTIBLE_NS = 1e8  # bounds the delay after Ctrl-C


class BatchPolicy(NamedTuple):
    """The batch sizes that suit an engine, in queries."""

    max_size: int
    min_size: int = 1  # smaller batches lose more than they gain in load balance
    size_multiple: int = 1  # other sizes waste SIMD lanes
    query_cost_ns: float | None = None  # None makes every batch but the last `max_size` long
    is_parallel: bool = True  # whether batches should run concurrently
    is_interruptible: bool = False  # whether Ctrl-C is detected within a batch

    def split_queries(self, query_count: int, thread_count: int) -> list[slice]:
        """Return batches of decreasing size, so that the threads finish together."""
        max_size, cost_ns = self.max_size, self.query_cost_ns
        if cost_ns is None:
            return make_slices(query_count, max_size)
        if not self.is_interruptible:
            max_size = min(max_size, 1 + int(MAX_UNINTERRUPTIBLE_NS / cost_ns))
        thread_count = min(thread_count, 1 + int(query_count * cost_ns / MIN_THREAD_WORK_NS))
        min_size = max(min(self.min_size, max_size), int(MIN_BATCH_WORK_NS / cost_ns))
        batches, start = [], 0
        while remaining_count := query_count - start:
            # Guided self-scheduling: each round takes half of the remaining queries.
            size = -(-remaining_count // thread_count)
            if size > max_size or (thread_count > 1 and size > 2 * min_size):
                size = max(min(size // 2, max_size), 1)
            size += -size % self.size_multiple
            for _ in range(thread_count):
                batches.append(slice(start, start := min(start + size, query_count)))
        return [batch for batch in batches if batch.stop > batch.start]
