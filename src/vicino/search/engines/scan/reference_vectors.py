"""Laying out centroids or principal axes for `kernels.reference_vectors`."""

import numpy as np
from numpy import ndarray

from vicino.kernels.codegen.simd import REFERENCE_GROUP_SIZE
from vicino.kernels.reference_vectors import (
    MAX_ABS_COORDINATE,
    TILE_POINT_COUNT,
    PointTile,
    ReferenceVectors,
)
from vicino.utils.arrays import allocate_aligned
from vicino.utils.parallel import make_slices
from vicino.utils.sampling import compute_robust_center

TRAINING_SAMPLE_SIZE = 2048  # rows that centroids are trained on; PCA uses half of them


def select_origin(sample: ndarray) -> ndarray:
    """Return the sample's center, in the faster float32 unless the rows are float64."""
    dtype = np.float64 if sample.dtype == np.float64 else np.float32
    return compute_robust_center(sample).astype(dtype)


@np.errstate(over="ignore")
def center_points(origin: ndarray, points: ndarray) -> ndarray:
    """Subtract `origin` and clip, as the kernels do."""
    centered = (points - origin).clip(-MAX_ABS_COORDINATE, MAX_ABS_COORDINATE)
    return centered.astype(np.float32, copy=False)


def pack_reference_vectors(origin: ndarray, vectors: ndarray) -> ReferenceVectors:
    vector_count, column_count = vectors.shape
    group_count = -(-vector_count // REFERENCE_GROUP_SIZE)
    groups = np.resize(vectors, (group_count, REFERENCE_GROUP_SIZE, column_count))
    return ReferenceVectors(origin, np.ascontiguousarray(groups.transpose(0, 2, 1), np.float32))


def allocate_tile(references: ReferenceVectors) -> PointTile:
    column_count = max(len(references.origin), 4)
    padded_vector_count = len(references.groups) * REFERENCE_GROUP_SIZE
    buffer = allocate_aligned(
        (column_count + 1 + padded_vector_count, TILE_POINT_COUNT), np.float32
    )
    return PointTile(buffer[:column_count], buffer[column_count], buffer[column_count + 1 :])


def split_points(references: ReferenceVectors, point_count: int) -> list[slice]:
    """Return chunks of about a millisecond, in complete tiles so that none writes into the next."""
    tile_count = 1 + (1 << 25) // TILE_POINT_COUNT // (references.groups.size + 256)
    return make_slices(point_count, TILE_POINT_COUNT * tile_count)
