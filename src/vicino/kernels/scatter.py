"""The scatter step of a counting sort."""

from typing import Any

import numpy as np

from vicino.kernels.jit import kernel


@kernel
def scatter_by_bucket(buckets: Any, first_row: int, next_offsets: Any, row_order: Any) -> None:
    """Write the row ids `first_row`, `first_row` + 1, ... to `row_order`, grouped by bucket.

    buckets: (point_count,) int16. Each point's bucket.
    next_offsets: (bucket_count,) intp, updated. Each bucket's next free index in `row_order`.
    row_order: 1-D int32, output.
    """
    for point in range(len(buckets)):
        bucket = np.uint16(buckets[point])  # Numba omits the wraparound test for unsigned indices
        row_order[np.uint64(next_offsets[bucket])] = first_row + point
        next_offsets[bucket] += 1
