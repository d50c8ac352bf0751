"""Map values to features, and attribute a distance back to the columns.

Every distance has one form. Each value column looks up a short vector in a table, and a row's
features are the sum of those vectors. Scaling, ranks, category codes, missing values and
supervised features differ only in the contents of the lookup tables.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy import ndarray

# A lookup table has one entry for each knot, followed by these two.
UNSEEN_ENTRY, MISSING_ENTRY = -2, -1
ROWS_PER_CHUNK = 4096  # so that a chunk's features stay in the CPU cache


@dataclass
class KnotGrid:
    """The values of one value column at which its lookup tables are defined."""

    name: str  # of the table's column; a location's three grids share one
    knots: ndarray  # (knot_count,), ascending
    is_discrete: bool  # a value between the knots is unseen, not interpolated

    @property
    def entry_count(self) -> int:
        return len(self.knots) + 2

    def find_entries(self, values: ndarray) -> ndarray:
        """Return the lookup table entry of each value, for a discrete grid."""
        indices = np.searchsorted(self.knots, values).clip(max=len(self.knots) - 1)
        fallbacks = np.where(np.isnan(values), MISSING_ENTRY, UNSEEN_ENTRY)
        return np.where(self.knots[indices] == values, indices, fallbacks)

    def look_up(self, lookup_table: ndarray, values: ndarray) -> ndarray:
        """Return each value's row of `lookup_table`: piecewise linear unless `is_discrete`."""
        if self.is_discrete:
            return lookup_table.take(self.find_entries(values), axis=0)
        intervals = np.searchsorted(self.knots[1:-1], values, side="right")
        fractions = (values - self.knots[intervals]) / np.diff(self.knots)[intervals]
        vectors = np.diff(lookup_table, axis=0).take(intervals, axis=0)
        vectors *= fractions[:, None]
        vectors += lookup_table.take(intervals, axis=0)
        vectors[np.isnan(values)] = lookup_table[MISSING_ENTRY]
        return vectors


@dataclass
class EncodedFeature:
    """One column of the feature matrix, while an encoder is being fitted."""

    lookup_tables: dict[int, ndarray]  # value column index -> (entry_count,)
    weight: float = 1.0
    is_categorical: bool = False  # any two different values are `weight` apart


@dataclass
class TableEncoder:
    """A fitted distance: the p-norm of `min(|a - b|, max_differences)` over the features."""

    grids: list[KnotGrid]  # one for each value column
    feature_indices: list[ndarray]  # for each grid, the features that it adds to
    lookup_tables: list[ndarray]  # for each grid, (entry_count, len(feature_indices[i]))
    max_differences: ndarray  # (feature_count,), infinite unless the feature is categorical
    p: int = 1

    @classmethod
    def from_features(
        cls, grids: list[KnotGrid], features: list[EncodedFeature], p: int = 1
    ) -> Self:
        feature_indices, lookup_tables = [], []
        for value_index, grid in enumerate(grids):
            weighted_tables = {
                index: feature.weight * feature.lookup_tables[value_index]
                for index, feature in enumerate(features)
                if value_index in feature.lookup_tables
            }
            feature_indices.append(np.fromiter(weighted_tables, np.intp))
            stacked = np.array(list(weighted_tables.values()))
            lookup_tables.append(stacked.reshape(len(stacked), grid.entry_count).T.copy())
        limits = [feature.weight if feature.is_categorical else np.inf for feature in features]
        return cls(grids, feature_indices, lookup_tables, np.array(limits), p)

    @property
    def feature_count(self) -> int:
        return len(self.max_differences)

    @property
    def column_names(self) -> list[str]:
        """The compared columns, in the order of `compute_contributions`."""
        return list(dict.fromkeys(grid.name for grid in self.grids))

    def transform(self, values: ndarray) -> ndarray:
        """Return the features (row_count, feature_count) of `values`. They hold no NaN."""
        features = np.empty((len(values), self.feature_count))
        for start in range(0, len(values), ROWS_PER_CHUNK):
            chunk = values[start : start + ROWS_PER_CHUNK]
            sums = np.zeros((self.feature_count, len(chunk)))
            for value_index, indices in enumerate(self.feature_indices):
                sums[indices] += self._look_up(chunk, value_index).T
            features[start : start + ROWS_PER_CHUNK] = sums.T
        return features

    def compute_contributions(self, first: ndarray, second: ndarray) -> ndarray:
        """Return each column's term of `distance ** p`, for paired rows of values.

        The shape is (row_count, len(column_names)). A feature that combines columns is divided
        among them in proportion to the absolute change that each one causes in it.
        """
        differences = np.abs(self.transform(first) - self.transform(second))
        differences = np.minimum(differences, self.max_differences)
        changes, change_sums = [], np.zeros_like(differences)
        for value_index, indices in enumerate(self.feature_indices):
            change = np.abs(self._look_up(first, value_index) - self._look_up(second, value_index))
            changes.append(change)
            change_sums[:, indices] += change
        ratios = np.zeros_like(differences)
        np.divide(differences**self.p, change_sums, out=ratios, where=change_sums > 0)
        contributions = {name: np.zeros(len(differences)) for name in self.column_names}
        for grid, indices, change in zip(self.grids, self.feature_indices, changes, strict=True):
            contributions[grid.name] += (change * ratios[:, indices]).sum(axis=1)
        return np.column_stack(list(contributions.values()))

    def _look_up(self, values: ndarray, value_index: int) -> ndarray:
        grid = self.grids[value_index]
        return grid.look_up(self.lookup_tables[value_index], values[:, value_index])
