"""Deterministic row samples, and robust statistics of them."""

import numpy as np
from numpy import ndarray

GOLDEN_RATIO_FRACTION = 0.6180339887


def sample_indices(row_count: int, sample_size: int) -> ndarray:
    """Return a stratified sample of up to `sample_size` indices, in increasing order.

    The offset within each stratum is aperiodic, so that periodic data cannot bias the sample.
    """
    if row_count <= sample_size:
        return np.arange(row_count)
    strata = np.arange(sample_size)
    offsets = strata * GOLDEN_RATIO_FRACTION % 1
    return ((strata + offsets) * (row_count / sample_size)).astype(np.intp)


def sample_rows(points: ndarray, sample_size: int) -> ndarray:
    """Return the rows at `sample_indices`."""
    return points.take(sample_indices(len(points), sample_size), axis=0)


def sample_finite_rows(points: ndarray, sample_size: int) -> ndarray:
    """Return a float64 sample with NaN as 0, clipped so that its squares cannot overflow."""
    rows = sample_rows(points, sample_size).astype(float)
    return np.where(rows == rows, rows.clip(-1e150, 1e150), 0)


def compute_upper_median(values: ndarray) -> ndarray:
    """Return the upper median along axis 0, without the call overhead of `np.median`."""
    return np.sort(values, axis=0)[len(values) // 2]


def compute_robust_center(points: ndarray) -> ndarray:
    """Return each column's trimmed mean in a sample, without its lowest and highest sixteenth."""
    rows = np.sort(sample_finite_rows(points, min(16 + len(points) // 256, 64)), axis=0)
    trim_count = len(rows) // 16
    return rows[trim_count : len(rows) - trim_count].mean(axis=0)
