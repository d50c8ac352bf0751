"""Cosine and haversine distances, as Euclidean distances (chords) between unit vectors.

1 - cos = chord^2 / 2 has no cancellation between near rows. Normalized rows have one extra column,
which is 1 for a row of zeros and 0 otherwise.
"""

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.spatial.distance import cdist

from vicino.kernels import norms
from vicino.search.metrics import exact
from vicino.search.neighbors import Neighbors
from vicino.utils.arrays import Rows, as_read_only
from vicino.utils.jit_policy import should_use_jit
from vicino.utils.sampling import sample_rows

CHORD_NORM = norms.Euclidean(2.0)

_TABLE_SIZE = 4096
_ROOTS_OF_UNITY = np.exp(2j * np.pi / _TABLE_SIZE * np.arange(_TABLE_SIZE))
# Covers rounding, and the series' remainder of (pi / _TABLE_SIZE) ** 4 / 24 for each angle.
SPHERE_ERROR = 1e-13


def embed_on_sphere(rows: ndarray) -> ndarray:
    """Map (latitude, longitude) to unit vectors. A table and a Taylor series outrun `np.sin`."""
    angles = np.array(rows.T, float, order="C")
    steps = np.rint(angles * (_TABLE_SIZE / 2 / np.pi))
    angles -= steps * (2 * np.pi / _TABLE_SIZE)
    rotations, squares = np.empty(angles.shape, complex), angles * angles
    rotations.real, rotations.imag = 1 - 0.5 * squares, angles * (1 - squares * (1 / 6))
    north, east = rotations * _ROOTS_OF_UNITY.take(steps.astype(np.intp) & _TABLE_SIZE - 1)
    return np.column_stack([north.real * east.real, north.real * east.imag, north.imag])


def normalize_rows(rows: Rows) -> Rows:
    """Scale rows to unit L2 norm, in float64.

    Dividing by the largest value first avoids overflow, and gives parallel rows the same bits.
    """
    max_abs = exact.compute_max_abs(rows).astype(float)
    is_zero = max_abs == 0
    rows = exact.divide_rows(rows, max_abs + is_zero)
    if sparse.issparse(rows):
        lengths = np.sqrt(exact.sum_in_order(exact.compute_powers(rows, 2))) + is_zero
        rows = exact.divide_rows(rows, lengths)
        if not is_zero.any():
            rows.resize(len(is_zero), rows.shape[1] + 1)
            return rows
        return sparse.hstack([rows, sparse.csr_array(is_zero[:, None], dtype=float)], format="csr")
    points = np.empty((len(rows), rows.shape[1] + 1))
    lengths = np.sqrt(exact.sum_in_order(np.square(rows, out=points[:, :-1]))) + is_zero
    np.multiply(rows, 1 / lengths[:, None], out=points[:, :-1])
    points[:, -1] = is_zero
    return points


def convert_chords_to_cosine(chords: ndarray) -> ndarray:
    distances = np.minimum(chords * chords / 2, 2)
    distances[abs(distances - 1) < 1e-14] = 1  # orthogonal rows tie exactly
    return distances


def normalize_rows_approximately(rows: ndarray) -> ndarray:
    """Return `normalize_rows` in float32, within `get_normalization_error`, ten times faster."""
    row_count, column_count = rows.shape
    work_ns = row_count * (30 + column_count / 2)
    points = np.empty((row_count, column_count + 1), np.float32)
    if should_use_jit(work_ns, 100 * work_ns):  # `rows` is one chunk of many
        from vicino.kernels import cosine  # imports Numba

        origin, lengths = np.zeros((1, column_count), np.float32), np.empty(row_count)
        cosine.normalize_rows_approximately(CHORD_NORM, as_read_only(rows), origin, points, lengths)
    else:
        with np.errstate(all="ignore"):
            values = rows.astype(np.float32, copy=False)
            lengths = np.sqrt(exact.compute_squared_norms(values))
            np.multiply(values, 1 / lengths[:, None], out=points[:, :-1])
    points[:, -1] = 0
    if (is_out_of_range := ~((lengths > 1e-12) & (lengths < 1e18))).any():
        points[is_out_of_range] = normalize_rows(rows[is_out_of_range])
    return points


def get_normalization_error(column_count: int) -> float:
    """Return half the float32 error of the sum of squares, plus a few roundings."""
    return (column_count / 2 + 8) * 2.0**-24


def is_float32_sufficient(rows: Rows) -> bool:
    """Estimate whether nearest-neighbor chords far exceed `get_normalization_error`."""
    row_count, column_count = rows.shape
    if sparse.issparse(rows) or column_count == 1 or row_count * column_count < 2048:
        return False
    sample = normalize_rows(sample_rows(rows, 16))
    chords = cdist(sample, sample)
    lower_quartile = np.sort(np.where(chords > 0, chords, 2).min(axis=1))[len(sample) // 4]
    extrapolated = lower_quartile * (len(sample) / row_count) ** (1 / min(column_count - 1, 4))
    return extrapolated > 200 * get_normalization_error(column_count)


def compute_cosine_distances(rows: ndarray, queries: ndarray, neighbors: Neighbors) -> ndarray:
    """Return each entry's exact cosine distance, from rows and queries that are not normalized."""
    work_ns = len(neighbors.rows) * (200 + 12 * rows.shape[1])
    if not should_use_jit(work_ns, 10 * work_ns):
        chords = exact.compute_entry_distances(_compute_chords, rows, queries, neighbors)
        return convert_chords_to_cosine(chords)
    from vicino.kernels import cosine  # imports Numba

    scratch = np.zeros((cosine.SCRATCH_ROW_COUNT, rows.shape[1] + 1))
    chords = np.empty(len(neighbors.rows) + 4)  # the kernel writes four at a time
    inputs = map(as_read_only, (rows, queries, neighbors.offsets, neighbors.rows))
    cosine.compute_chord_distances(CHORD_NORM, *inputs, scratch, chords)
    return convert_chords_to_cosine(chords[:-4])


def _compute_chords(a: ndarray, b: ndarray) -> ndarray:
    return exact.compute_paired_distances(CHORD_NORM, normalize_rows(a), normalize_rows(b))
