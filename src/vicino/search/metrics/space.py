"""The input of an engine: embedded rows and their norm."""

from typing import NamedTuple

from numpy import ndarray

from vicino.kernels import norms
from vicino.utils.arrays import Rows

MAX_QUANTIZED_COLUMN_COUNT = 1 << 16  # so that accumulators have at most 31 bits


class MetricSpace(NamedTuple):
    """The embedded training rows that an engine searches, and the group of each."""

    points: Rows
    norm: norms.Norm
    groups: ndarray | None = None

    @property
    def is_accumulator_distance(self) -> bool:
        """Whether a float filter's accumulator alone determines the distance."""
        return self.norm.p >= 1 and not isinstance(self.norm, norms.Hamming | norms.NanEuclidean)

    def supports_filter(self, is_quantized: bool) -> bool:
        """Return whether the points can be scanned as 8-bit codes, or else as float codes."""
        points, norm, _ = self
        if not isinstance(points, ndarray):
            return False
        if not is_quantized:
            return not isinstance(norm, norms.Hamming)
        has_bound = not isinstance(norm, norms.Minkowski | norms.NanEuclidean)
        is_uncapped = norm.max_differences is None
        return has_bound and is_uncapped and points.shape[1] <= MAX_QUANTIZED_COLUMN_COUNT
