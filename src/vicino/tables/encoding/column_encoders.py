"""Fit the lookup tables of one column, and assemble all columns' features into an encoder.

A missing value matches other missing values. A missing category mismatches every level, and a
missing number is one unit farther from every number than the column's median is. An unseen
category is at least as far from every level as any two levels are from each other.

Each `fit_*` function takes a value column of the training rows, with NaN where missing. Row order
has no effect on the result.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from vicino.tables.encoding.table_encoder import (
    MISSING_ENTRY,
    UNSEEN_ENTRY,
    EncodedFeature,
    KnotGrid,
    TableEncoder,
)

RANK_SCALE = 12**0.5  # gives uniform ranks in [0, 1] unit variance
QUANTILE_KNOT_COUNT = 65
TAIL_KNOT_OFFSETS = 1.5 ** np.arange(-3, 30)  # in standard deviations; they approximate asinh


@dataclass
class ColumnEncoding:
    """One value column's grid, and the lookup tables from which its features are made."""

    grid: KnotGrid
    lookup_tables: list[ndarray]  # the codes or scaled values; then, if robust, the ranks
    has_missing_values: bool

    @property
    def column_name(self) -> str:
        return self.grid.name

    @property
    def is_discrete(self) -> bool:
        return self.grid.is_discrete

    def make_indicator(self, entry: int) -> ndarray:
        """Return a lookup table that is 1 at `entry` and 0 elsewhere."""
        lookup_table = np.zeros(self.grid.entry_count)
        lookup_table[entry] = 1
        return lookup_table

    def make_features(self, value_index: int, weight: float = 1.0) -> list[EncodedFeature]:
        table_weight = weight / len(self.lookup_tables)
        features = [
            EncodedFeature({value_index: lookup_table}, table_weight, self.grid.is_discrete)
            for lookup_table in self.lookup_tables
        ]
        if self.has_missing_values and not self.grid.is_discrete:
            indicator = self.make_indicator(MISSING_ENTRY)
            features.append(EncodedFeature({value_index: indicator}, weight))
        return features


def fit_discrete_encoding(name: str, values: ndarray) -> ColumnEncoding:
    """Return an encoding under which two values either match or mismatch."""
    present = _sort_present_values(values)
    grid = KnotGrid(name, np.unique(present), is_discrete=True)
    # In steps of 2, differences exceed the maximum difference of 1 despite rounding errors.
    return ColumnEncoding(grid, [2.0 * np.arange(grid.entry_count)], len(present) < len(values))


def fit_linear_encodings(
    name: str, value_columns: ndarray, compute_scale: Callable[[ndarray], float]
) -> list[ColumnEncoding]:
    """Return an encoding for each of `value_columns` (width, row_count), all on one scale.

    The scale is the sum of `compute_scale` over them, so a location's sphere is not distorted.
    """
    present_columns = [_sort_present_values(values) for values in value_columns]
    scale = sum(map(compute_scale, present_columns)) or 1
    encodings = []
    for present in present_columns:
        low, high, median = present[0], present[-1], np.median(present)
        knots = np.array([low, high if high > low else low + max(abs(low), 1)])
        lookup_table = (np.r_[knots, median, median] - low) / scale
        has_missing_values = len(present) < value_columns.shape[1]
        encodings.append(
            ColumnEncoding(KnotGrid(name, knots, False), [lookup_table], has_missing_values)
        )
    return encodings


def fit_robust_encoding(name: str, values: ndarray) -> ColumnEncoding:
    """Encode as `asinh((x - median) / (2 * std))` and the rank, each of unit variance."""
    present = _sort_present_values(values)
    distinct, counts = np.unique(present, return_counts=True)
    if len(distinct) <= 2:
        return fit_linear_encodings(name, values[None], np.ptp)[0]
    median = np.median(present)
    # Winsorized, so that one outlier cannot set the scale.
    winsorized = present.clip(*np.quantile(present, [0.01, 0.99], method="nearest"))
    std = compute_std(winsorized) or compute_std(present)
    quantiles = np.quantile(present, np.linspace(0, 1, QUANTILE_KNOT_COUNT), method="nearest")
    offsets = std * TAIL_KNOT_OFFSETS
    knots = np.unique(np.r_[quantiles, median - offsets, median + offsets])
    entry_values: ndarray = np.r_[knots, median, median]
    scaled = np.arcsinh((entry_values - median) / (2 * std))
    scaled /= np.arcsinh((present - median) / (2 * std)).std()
    ranks = np.interp(entry_values, distinct, (counts.cumsum() - counts / 2) / len(present))
    has_missing_values = len(present) < len(values)
    return ColumnEncoding(
        KnotGrid(name, knots, False), [scaled, RANK_SCALE * ranks], has_missing_values
    )


def compute_std(values: ndarray) -> float:
    """Return the standard deviation, even where squares would overflow or underflow."""
    max_abs = np.abs(values).max() or 1
    return float(max_abs * (values / max_abs).std())


def _sort_present_values(values: ndarray) -> ndarray:
    return np.sort(values[~np.isnan(values)])


def assemble_encoder(
    encodings: list[ColumnEncoding], features: list[EncodedFeature], p: int = 1
) -> TableEncoder:
    """Return the encoder of `features`, plus one that penalizes values unseen in training."""
    features = _merge_rank_features(
        encodings, [feature for feature in features if feature.weight > 0]
    )
    unseen_penalties = {}
    for index, encoding in enumerate(encodings):
        numeric = [f for f in features if index in f.lookup_tables and not f.is_categorical]
        is_unseen = encoding.make_indicator(MISSING_ENTRY) * (not encoding.has_missing_values)
        if encoding.is_discrete:
            penalty = sum(f.weight * np.ptp(f.lookup_tables[index]) for f in numeric)
            is_unseen += encoding.make_indicator(UNSEEN_ENTRY)
        else:
            penalty = sum(f.weight for f in numeric if len(f.lookup_tables) == 1)
        if penalty and is_unseen.any():
            unseen_penalties[index] = penalty * is_unseen
    if unseen_penalties:
        features.append(EncodedFeature(unseen_penalties))
    return TableEncoder.from_features([encoding.grid for encoding in encodings], features, p)


def _merge_rank_features(
    encodings: list[ColumnEncoding], features: list[EncodedFeature]
) -> list[EncodedFeature]:
    """Merge each number's value and rank: both are monotonic, so their L1 differences add."""
    for index, encoding in enumerate(encodings):
        own_features = [
            feature
            for feature in features
            if any(feature.lookup_tables.get(index) is table for table in encoding.lookup_tables)
        ]
        if len(own_features) == 2:
            value, rank = own_features
            weight = value.weight + rank.weight
            weighted_sum = np.add(*(f.weight * f.lookup_tables[index] for f in own_features))
            merged = replace(value, lookup_tables={index: weighted_sum / weight}, weight=weight)
            features = [merged if f is value else f for f in features if f is not rank]
    return features
