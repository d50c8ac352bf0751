"""The distances that need no target: mixed, Gower, Hamming and one-hot Euclidean."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy import ndarray

from vicino.exceptions import TableError
from vicino.tables.encoding.column_encoders import (
    ColumnEncoding,
    assemble_encoder,
)
from vicino.tables.encoding.table_encoder import TableEncoder
from vicino.tables.schema import Column

DISTANCES = ("mixed", "gower", "hamming", "euclidean")


def fit_fixed_encoder(
    columns: list[Column],
    values: ndarray,
    distance: str = "mixed",
    column_weights: Mapping[str, float] | None = None,
) -> TableEncoder:
    """Return the encoder of `distance`, with each column's difference times its weight.

    A column's default weight is 1. The Gower and Hamming distances are weighted means.
    """
    if distance not in DISTANCES:
        raise TableError(f"must be one of {DISTANCES}, not {distance!r}", parameter="distance")
    weights = _validate_weights(columns, column_weights or {})
    weight_sum = sum(weights.values()) if distance in ("gower", "hamming") else 1
    encodings = fit_encodings(columns, values, distance)
    features = []
    for value_index, encoding in enumerate(encodings):
        # Two different one-hot vectors differ in two coordinates.
        scale = 2**0.5 if distance == "euclidean" and encoding.is_discrete else 1
        features += encoding.make_features(
            value_index, scale * weights[encoding.column_name] / weight_sum
        )
    return assemble_encoder(encodings, features, p=2 if distance == "euclidean" else 1)


def fit_encodings(
    columns: list[Column], values: ndarray, distance: str = "mixed"
) -> list[ColumnEncoding]:
    """Return the fitted lookup tables of each column of `values`."""
    encodings: list[ColumnEncoding] = []
    for column in columns:
        value_columns = values[:, len(encodings) : len(encodings) + column.width].T
        if np.isnan(value_columns).all(axis=1).any():
            raise TableError("is missing in every training row", column=column.name)
        encodings += column.fit_encodings(value_columns, distance)
    return encodings


def _validate_weights(
    columns: list[Column], column_weights: Mapping[str, float]
) -> dict[str, float]:
    """Return the weight of every compared column."""
    weights = {column.name: 1.0 for column in columns if column.width}
    make_error = partial(TableError, parameter="column_weights")
    for name, weight in column_weights.items():
        if name not in weights:
            raise make_error(f"is not among the compared columns {list(weights)}", column=name)
        if not 0 <= weight < np.inf:
            raise make_error(f"needs a finite weight of 0 or more, not {weight}", column=name)
        weights[name] = weight
    if not any(weights.values()):
        raise make_error(f"is 0 for every column: {list(weights)}")
    return weights
