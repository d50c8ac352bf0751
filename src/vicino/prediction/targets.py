"""The training rows' targets and sample weights."""

import copy
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy import ndarray
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from vicino.prediction.target_validation import check_finite_targets, encode_labels, merge_classes
from vicino.search.deduplication import DuplicateGroups
from vicino.search.neighbors import Neighbors
from vicino.search.params import RowFilter
from vicino.utils.growable_array import GrowableArray
from vicino.utils.time_values import convert_from_floats, convert_to_floats, get_time_dtype
from vicino.utils.warning import warn_caller


class Targets:
    """`values` has shape (row_count, output_count). `weights` has one for each row, or is None."""

    time_dtype: str | None = None

    def __init__(self, output_count: int, is_2d: bool, dtype: type) -> None:
        self.is_2d = is_2d
        self._values = GrowableArray(np.empty((0, output_count), dtype))
        self._weights: GrowableArray | None = None
        self._duplicate_sums: tuple[DuplicateGroups, bool, ndarray] | None = None  # a cache

    def __copy__(self) -> Self:
        """Share the stored values with targets that can be appended to independently."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._values, other._weights = copy.copy(self._values), copy.copy(self._weights)
        return other

    @property
    def values(self) -> ndarray:
        return self._values.rows

    @property
    def weights(self) -> ndarray | None:
        return None if self._weights is None else self._weights.rows

    def replace_rows(self, values: ndarray, weights: ndarray | None) -> Self:
        """Return targets with the same classes and class totals, but these rows."""
        other = copy.copy(self)
        other._values, other._duplicate_sums = GrowableArray(values), None
        other._weights = None if weights is None else GrowableArray(weights)
        return other

    def _append_values(self, values: ndarray, weights: ndarray | None) -> None:
        """Take ownership of `values`."""
        if weights is not None and self._weights is None:
            self._weights = GrowableArray(np.ones(len(self.values)))
        if self._weights is not None:
            self._weights.append_rows(np.ones(len(values)) if weights is None else weights)
        if len(self.values):
            self._values.append_rows(values)
        else:
            self._values = GrowableArray(np.ascontiguousarray(values))

    def _reshape_outputs(self, y: ndarray) -> ndarray:
        columns, output_count = y.reshape(len(y), -1), self.values.shape[1]
        if columns.shape[1] != output_count:
            raise ValueError(f"y has {columns.shape[1]} outputs, but the model has {output_count}.")
        return columns

    def find_active_rows(self, class_weight: Any = None, start: int = 0) -> ndarray | None:
        """Return whether each row from `start` weighs more than 0, or None without weights."""
        return None if self.weights is None else self.weights[start:] > 0

    def decode_values(self, values: ndarray) -> ndarray:
        """Return the labels or numbers of stored `values`. Times stay counts of their unit."""
        return values

    def get_y(self, rows: ndarray) -> ndarray:
        """Return the labels or numbers of `rows`, with the dimensions that y had."""
        y = self.decode_values(self.values[rows])
        return y if self.is_2d else y[:, 0]

    def restore_dtype(self, values: ndarray) -> ndarray:
        """Return targets or predictions as times, if the targets of a regression were times."""
        return convert_from_floats(values, self.time_dtype)

    def get_deduplication_keys(self) -> list[ndarray]:
        """Return what identical rows must also share in order to vote as one entry."""
        return [self.values]

    def gather_entries(
        self,
        neighbors: Neighbors,
        duplicates: DuplicateGroups | None,
        excluded_rows: ndarray | None,
    ) -> tuple[ndarray, ndarray | None]:
        """Return each entry's targets and sample weight. A duplicate group gives its means."""
        values = self.values.take(neighbors.rows, axis=0)
        weights = None if self.weights is None else self.weights[neighbors.rows]
        if neighbors.multiplicities is None or duplicates is None:
            return values, weights
        if weights is None and self.get_deduplication_keys():
            return values, weights
        entries = np.flatnonzero(neighbors.rows < len(duplicates.group_ids))
        group_ids = duplicates.group_ids[neighbors.rows[entries]]
        counts = neighbors.multiplicities[entries]
        small, dominant = self._sum_duplicates(duplicates, excluded_rows is not None)[:, group_ids]
        if excluded_rows is not None:
            is_reduced = counts < duplicates.sizes[group_ids]
            queries = neighbors.query_indices[entries[is_reduced]]
            dominant[is_reduced] -= self._get_summands(excluded_rows[queries])
        sums = small + dominant
        weight_sums, weighted_sums, plain_sums = np.split(sums, [1, (sums.shape[1] + 1) // 2], 1)
        if weights is not None:
            weights[entries] = weight_sums[:, 0] / counts
        if weighted_sums.size:
            has_weight = weight_sums > 0
            means = weighted_sums / np.where(has_weight, weight_sums, 1)
            values[entries] = np.where(has_weight, means, plain_sums / counts[:, None])
        return values, weights

    def _get_summands(self, rows: ndarray) -> ndarray:
        """Return the weight and, if a group's targets may differ, the weighted and plain ones."""
        weights = np.ones((len(rows), 1)) if self.weights is None else self.weights[rows, None]
        if self.get_deduplication_keys():
            return weights
        return np.hstack([weights, weights * self.values[rows], self.values[rows]])

    def _sum_duplicates(self, duplicates: DuplicateGroups, is_split: bool) -> ndarray:
        """Return sums[part, group, summand], in two parts.

        With `is_split`, the second part is any term that dominates its sum. Subtracting it from
        the whole sum would cancel the digits of the other terms.
        """
        cached = self._duplicate_sums
        if cached is None or cached[0] is not duplicates or cached[1] != is_split:
            rows = np.flatnonzero(duplicates.group_ids >= 0)
            group_ids, terms = duplicates.group_ids[rows], self._get_summands(rows)
            membership = sparse.csc_array((np.ones(len(rows)), group_ids, np.arange(len(rows) + 1)))
            sums = np.zeros((2, len(duplicates.sizes), terms.shape[1]))
            if is_split:
                dominant = terms * (abs(terms) > 0.75 * (membership @ abs(terms))[group_ids])
                sums[1], terms = membership @ dominant, terms - dominant
            sums[0] = membership @ terms
            self._duplicate_sums = cached = duplicates, is_split, sums
        return cached[2]


class RegressionTargets(Targets):
    """With `can_average`, identical rows vote as one entry even if their targets differ."""

    def __init__(self, y: ndarray, can_average: bool) -> None:
        super().__init__(1 if y.ndim == 1 else y.shape[1], y.ndim == 2, float)
        self.can_average, self.time_dtype = can_average, get_time_dtype(y)

    def get_deduplication_keys(self) -> list[ndarray]:
        return [] if self.can_average else [self.values]

    def append_rows(self, y: ndarray, weights: ndarray | None) -> None:
        try:
            values = convert_to_floats(self._reshape_outputs(y), self.time_dtype, "y")
        except (ValueError, TypeError) as error:
            raise ValueError(f"y must hold numbers for regression: {error}") from None
        check_finite_targets(values)
        self._append_values(values, weights)


class ClassificationTargets(Targets):
    """Each output's labels are stored as codes: indices into its sorted `classes`."""

    _group_totals: tuple[ndarray, list[ndarray]] | None = None  # a cache

    def __init__(self, y: ndarray) -> None:
        if y.shape[1:] == (1,):
            warn_caller(
                "A column-vector y was passed when a 1d array was expected. Please change the "
                "shape of y to (n_samples,), for example using ravel().",
                DataConversionWarning,
            )
        output_count = 1 if y.ndim == 1 else y.shape[1]
        super().__init__(output_count, output_count > 1, np.int32)
        self.classes = [np.empty(0, y.dtype)] * output_count
        self.class_totals = [np.zeros(0)] * output_count  # each class's sum of sample weights

    def append_rows(self, y: ndarray, weights: ndarray | None) -> None:
        encoded = [encode_labels(column) for column in self._reshape_outputs(y).T]
        self.add_classes([classes for classes, _ in encoded])
        columns = []
        for output, (classes, codes) in enumerate(encoded):
            all_classes = self.classes[output]
            if len(classes) < len(all_classes):
                codes = all_classes.searchsorted(classes)[codes]
            self.class_totals[output] += np.bincount(codes, weights, len(all_classes))
            columns.append(codes)
        self._append_values(np.stack(columns, axis=1, dtype=np.int32), weights)

    def add_classes(self, new_classes: list[ndarray]) -> None:
        """Add each output's classes, and recode the stored rows. No shared array is mutated."""
        pairs = zip(self.classes, new_classes, strict=True)
        merged = [merge_classes(old, new) if len(old) else new for old, new in pairs]
        totals = [np.zeros(len(classes)) for classes in merged]
        for output, classes in enumerate(merged):
            new_codes = classes.searchsorted(self.classes[output]).astype(np.int32)
            totals[output][new_codes] = self.class_totals[output]
            if len(new_codes) and new_codes[-1] >= len(new_codes):
                values = self.values.copy()
                values[:, output] = new_codes[values[:, output]]
                self._values = GrowableArray(values)
        self.classes, self.class_totals = merged, totals

    def find_active_rows(self, class_weight: Any = None, start: int = 0) -> ndarray | None:
        is_active = super().find_active_rows(start=start)
        if isinstance(class_weight, dict) and 0 in class_weight.values():
            for classes, codes in zip(self.classes, self.values[start:].T, strict=True):
                has_weight = find_weighted_classes(classes, class_weight)[codes]
                is_active = has_weight if is_active is None else is_active & has_weight
        return is_active

    def decode_values(self, values: ndarray) -> ndarray:
        if not self.is_2d:
            return self.classes[0].take(values)
        pairs = zip(self.classes, values.T, strict=True)
        return np.stack([classes.take(codes) for classes, codes in pairs], axis=1)

    def compute_class_weights(self, class_weight: Any) -> list[ndarray]:
        """Return each output's factor for each class, or no outputs if `class_weight` is None."""
        if class_weight is None:
            return []
        if class_weight == "balanced":
            return [
                totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
                for totals in self.class_totals
            ]
        labels = {label for classes in self.classes for label in classes.tolist()}
        if (unknown := set(class_weight) - labels) and labels - set(class_weight):
            raise ValueError(
                f"class_weight names {sorted(unknown, key=str)}, which y does not have."
            )
        if not all(isinstance(w, Real) and 0 <= float(w) < np.inf for w in class_weight.values()):
            raise ValueError(
                f"class_weight must hold finite numbers of at least 0: {class_weight}."
            )
        return [
            np.array([class_weight.get(label, 1) for label in classes.tolist()], float)
            for classes in self.classes
        ]

    def compute_rebalancing(
        self, output: int, codes: ndarray, row_filter: RowFilter, groups: ndarray | None
    ) -> ndarray:
        """Return how the balanced weight of class codes[i] grows without the rows of filter i."""
        excluded_rows, excluded_groups = row_filter
        remaining = totals = self.class_totals[output][codes]
        is_uncounted: Any = True
        if excluded_groups is not None and groups is not None:
            remaining = remaining - self._sum_groups(groups)[output][excluded_groups, codes]
            is_uncounted = excluded_rows is None or groups[excluded_rows] != excluded_groups
        if excluded_rows is not None:
            is_in_class = (self.values[excluded_rows, output] == codes) & is_uncounted
            row_weights = 1 if self.weights is None else self.weights[excluded_rows]
            remaining = remaining - is_in_class * row_weights
        return np.divide(totals, remaining, out=np.zeros(len(totals)), where=remaining > 0)

    def _sum_groups(self, groups: ndarray) -> list[ndarray]:
        """Return each output's totals[group, class] of the sample weights."""
        cached = self._group_totals
        if cached is None or cached[0] is not groups:
            totals = [np.zeros((groups.max() + 1, len(classes))) for classes in self.classes]
            for matrix, codes in zip(totals, self.values.T, strict=True):
                np.add.at(matrix, (groups, codes), 1 if self.weights is None else self.weights)
            self._group_totals = cached = groups, totals
        return cached[1]


def find_weighted_classes(classes: ndarray, class_weight: Any) -> ndarray:
    """Return whether `class_weight` leaves each class a weight above 0."""
    weights = class_weight if isinstance(class_weight, dict) else {}
    return np.array([weights.get(label) != 0 for label in classes.tolist()])
