"""Identify copies of the sampled rows by hash, so that any shard can hold out its own copies."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from vicino.dask.row_order import hash_records
from vicino.model_selection.duplicates import find_duplicate_groups
from vicino.utils.arrays import Rows
from vicino.utils.parallel import make_row_slices

NO_GROUP = 0
MAX_MATCHES_PER_ROW = 16  # sent to the client, as evidence that a sampled row is repeated


@dataclass(frozen=True)
class DuplicateTable:
    """The sorted hash of each group of copies: of its features, or of its features and targets."""

    keys: ndarray

    @property
    def group_count(self) -> int:
        return len(self.keys)

    def find_groups(self, rows: Rows, targets: ndarray) -> ndarray:
        """Return each row's group, from 1 to `group_count`, or `NO_GROUP`."""
        groups = np.full(rows.shape[0], NO_GROUP)
        for hashes in _compute_keys(rows, targets):
            positions = self.keys.searchsorted(hashes).clip(max=len(self.keys) - 1)
            groups = np.where(self.keys[positions] == hashes, positions + 1, groups)
        return groups


def find_duplicates(
    rows: Rows, targets: ndarray, sampling_fraction: float
) -> tuple[DuplicateTable | None, ndarray]:
    """Return the groups that `find_duplicate_groups` finds, and the size of each row's group."""
    if (groups := find_duplicate_groups(rows, targets, sampling_fraction)) is None:
        return None, np.ones(rows.shape[0], int)
    group_sizes = np.bincount(groups)[groups]
    feature_keys, record_keys = _compute_keys(rows, targets)
    _, feature_ids, counts = np.unique(feature_keys, return_inverse=True, return_counts=True)
    keys = np.where(counts[feature_ids] == group_sizes, feature_keys, record_keys)
    return DuplicateTable(np.unique(keys[group_sizes > 1])), group_sizes


def hash_features(rows: Rows) -> ndarray:
    """Return a hash of each row that does not depend on its partition's dtype."""
    return np.concatenate(
        [hash_records(rows[s].astype(float)) for s in make_row_slices(rows.shape)]
    )


def limit_matches(hashes: ndarray) -> ndarray:
    """Return the positions of the first `MAX_MATCHES_PER_ROW` occurrences of each hash."""
    order = hashes.argsort(kind="stable")
    sorted_hashes = hashes[order]
    return order[
        np.arange(len(order)) - sorted_hashes.searchsorted(sorted_hashes) < MAX_MATCHES_PER_ROW
    ]


def _compute_keys(rows: Rows, targets: ndarray) -> tuple[ndarray, ndarray]:
    feature_hashes = hash_features(rows)
    return feature_hashes, hash_records(feature_hashes[:, None], targets.astype(float))
