"""The rows that a table model is fitted on, with what validation must keep together."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy import ndarray

from vicino.learn.tuning.duplicates import merge_groups


@dataclass(frozen=True)
class TrainingSet:
    """Every array has one entry for each row."""

    values: ndarray  # (row_count, value_count), NaN where missing
    targets: ndarray  # numbers, or class codes
    groups: ndarray | None = None  # codes of the caller's groups
    duplicate_groups: ndarray | None = None  # codes that only copies of one row share
    times: ndarray | None = None  # if given, validation predicts later rows from earlier ones

    def __len__(self) -> int:
        return len(self.targets)

    def select_rows(self, indices: ndarray) -> Self:
        arrays = {name: array[indices] for name, array in vars(self).items() if array is not None}
        return replace(self, **arrays)

    def get_holdout_groups(self) -> ndarray | None:
        """Return codes of the sets of rows that are held out together, unless there is only one."""
        groups = merge_groups(self.groups, self.duplicate_groups)
        return groups if groups is not None and np.ptp(groups) else None

    def drop_duplicates(self) -> Self:
        """Return the first row of each duplicate group, in the same order."""
        if self.duplicate_groups is None:
            return self
        first_rows = np.sort(np.unique(self.duplicate_groups, return_index=True)[1])
        return replace(self.select_rows(first_rows), duplicate_groups=None)


def make_canonical_order(values: ndarray, y: ndarray, groups: ndarray | None, seed: int) -> ndarray:
    """Return a seeded permutation that depends on the rows' contents, and not on their order."""
    hashes = np.zeros(len(values), dtype=np.uint64)
    for column in (*values.T, y, *([] if groups is None else [groups])):
        hashes ^= np.where(np.isnan(column), np.inf, column).astype(np.float64).view(np.uint64)
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= np.uint64(0x9E3779B97F4A7C15)
    return np.random.default_rng(seed).permutation(np.argsort(hashes))
