"""Features that combine levels or columns: ridge predictions, and whitened numbers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from vicino.tables.encoding.column_encoders import RANK_SCALE, ColumnEncoding
from vicino.tables.encoding.table_encoder import (
    MISSING_ENTRY,
    UNSEEN_ENTRY,
    EncodedFeature,
    TableEncoder,
)

RIDGE_PENALTIES = (10.0, 40.0, 160.0, 640.0, 2560.0)  # a level with this many rows is halved
MIN_EXPLAINED_ROWS = 4  # a fit must remove this many rows' variance from the leave-one-out error
MAX_COMPONENTS = 3  # of one ridge fit, which has an output for each class
MAX_LEVELS, MIN_LEVEL_ROWS = 64, 5
RAMP_COUNT = 5  # piecewise linear functions of a number's rank
MAX_BASIS_FUNCTIONS = 600
MAX_WHITENED_COLUMNS = 32
WHITENING_REGULARIZATION = 0.02  # added to each eigenvalue, so that noise is not amplified
LEVEL_FEATURE_WEIGHT, WHITENED_FEATURE_WEIGHT = 0.4, 0.3  # initial weights


class DerivedFeature(NamedTuple):
    feature: EncodedFeature
    # (row_count,): the change in each row's feature if the fit had not seen that row's target
    leave_one_out_shifts: ndarray


def fit_derived_features(
    encodings: list[ColumnEncoding], values: ndarray, targets: ndarray, time_column: str | None
) -> list[DerivedFeature]:
    """Return the features, at their initial weights, for `targets` (row_count, output_count)."""
    # A curve fitted through the time column would leak later targets into earlier rows.
    functions_by_column = [
        []
        if encoding.column_name == time_column
        else _make_basis_functions(encoding, index, values)
        for index, encoding in enumerate(encodings)
    ]
    max_per_column = None
    if sum(map(len, functions_by_column)) > MAX_BASIS_FUNCTIONS:
        max_per_column = max(MAX_BASIS_FUNCTIONS // len(encodings), 1)
    all_functions = [f for functions in functions_by_column for f in functions[:max_per_column]]
    derived = _fit_supervised_features(encodings, all_functions, values, targets)
    for encoding, functions in zip(encodings, functions_by_column, strict=True):
        if encoding.is_discrete and len(functions) > 2:
            derived += [
                DerivedFeature(replace(feature, weight=LEVEL_FEATURE_WEIGHT), shifts)
                for feature, shifts in _fit_supervised_features(
                    encodings, functions, values, targets
                )
            ]
    return derived + [
        DerivedFeature(replace(feature, weight=WHITENED_FEATURE_WEIGHT), np.zeros(len(values)))
        for feature in _fit_whitened_features(encodings, values)
    ]


def _make_basis_functions(
    encoding: ColumnEncoding, value_index: int, values: ndarray
) -> list[EncodedFeature]:
    """Return one value column's regressors for a ridge fit, the most important first."""
    if encoding.is_discrete:
        row_entries = encoding.grid.find_entries(values[:, value_index])
        entries, counts = np.unique(row_entries, return_counts=True)
        frequent = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
        tables = [
            encoding.make_indicator(entries[i]) for i in frequent if counts[i] >= MIN_LEVEL_ROWS
        ]
    else:
        tables = encoding.lookup_tables[:1]
        tables += [encoding.make_indicator(MISSING_ENTRY)] * encoding.has_missing_values
        for ranks in encoding.lookup_tables[1:]:
            tables += [(RAMP_COUNT * ranks / RANK_SCALE - i).clip(0, 1) for i in range(RAMP_COUNT)]
    return [EncodedFeature({value_index: table}) for table in tables]


def _fit_supervised_features(
    encodings: list[ColumnEncoding],
    functions: list[EncodedFeature],
    values: ndarray,
    targets: ndarray,
) -> list[DerivedFeature]:
    """Return the principal components of a ridge regression of `targets` on `functions`."""
    if not functions:
        return []
    design, means = _build_centered_design(encodings, functions, values)
    targets = targets - targets.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design)
    rotated_design = design @ eigenvectors

    def fit_ridge(penalty: float) -> tuple[float, ndarray, ndarray]:
        """Return the leave-one-out squared error, the coefficients and the shifts."""
        penalized = eigenvalues + penalty
        coefficients = eigenvectors @ (rotated_design.T @ targets / penalized[:, None])
        errors = design @ coefficients - targets
        leverages = (rotated_design**2 @ (1 / penalized))[:, None]
        leave_one_out_errors = errors / (1 - leverages)
        return float(np.sum(leave_one_out_errors**2)), coefficients, leave_one_out_errors - errors

    error, coefficients, shifts = min(map(fit_ridge, RIDGE_PENALTIES), key=lambda fit: fit[0])
    # A fit to noise would make the training rows look predictable when k is tuned.
    if error > np.sum(targets**2) * (1 - MIN_EXPLAINED_ROWS / len(targets)):
        return []
    predictions = design @ coefficients / len(values) ** 0.5
    _, singular_values, components = np.linalg.svd(predictions, full_matrices=False)
    return [
        DerivedFeature(
            _combine_functions(encodings, functions, means, coefficients @ component),
            shifts @ component,
        )
        for component in components[singular_values > 1e-6][:MAX_COMPONENTS] / singular_values[0]
    ]


def _fit_whitened_features(
    encodings: list[ColumnEncoding], values: ndarray
) -> list[EncodedFeature]:
    """Return the ZCA whitening of the numeric columns, which per-column weights cannot express."""
    functions = [
        EncodedFeature({index: encoding.lookup_tables[0]})
        for index, encoding in enumerate(encodings)
        if len(encoding.lookup_tables) > 1  # only numeric columns also have a table of ranks
    ]
    if not 2 < len(functions) <= MAX_WHITENED_COLUMNS:
        return []
    design, means = _build_centered_design(encodings, functions, values)
    variances, eigenvectors = np.linalg.eigh(design.T @ design / len(design))
    whitening = eigenvectors / np.sqrt(variances + WHITENING_REGULARIZATION) @ eigenvectors.T
    return [_combine_functions(encodings, functions, means, row) for row in whitening]


def _build_centered_design(
    encodings: list[ColumnEncoding], functions: list[EncodedFeature], values: ndarray
) -> tuple[ndarray, ndarray]:
    """Return the centered design matrix (row_count, function_count), and its column means."""
    encoder = TableEncoder.from_features([encoding.grid for encoding in encodings], functions)
    design = encoder.transform(values)
    means = design.mean(axis=0)
    return design - means, means


def _combine_functions(
    encodings: list[ColumnEncoding],
    functions: list[EncodedFeature],
    means: ndarray,
    coefficients: ndarray,
) -> EncodedFeature:
    """Return the feature `sum(coefficient * (function - mean))`."""
    lookup_tables: dict[int, ndarray] = {}
    for function, mean, coefficient in zip(functions, means, coefficients, strict=True):
        for index, table in function.lookup_tables.items():
            lookup_tables[index] = lookup_tables.get(index, 0) + coefficient * (table - mean)
    for index, table in lookup_tables.items():
        if encodings[index].is_discrete:
            table[UNSEEN_ENTRY] = 0  # the mean over the training rows
    return EncodedFeature(lookup_tables)
