"""Find rows that repeat far more often than their columns' distributions explain.

Such a row is a copy of a record, and a held-out copy is predicted perfectly by the others. Natural
repeats, as among a few binary columns, recur in new data too, so they are left alone.
"""

from itertools import pairwise

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from vicino.utils.arrays import Rows, take_rows
from vicino.utils.hashing import hash_rows

MAX_COLUMN_BLOCKS = 32  # wider rows are modeled as this many blocks of adjacent columns
MIN_EXCESS_RATIO = 10  # of observed to expected repeats
# A row that makes up this much of the table is a mode of the distribution, such as "all zeros".
MIN_MODE_FRACTION, MIN_MODE_SIZE = 0.1, 10
MAX_LIGHT_REPEAT_SIZE = 5  # mean size of the sets of identical rows


def find_duplicate_groups(
    rows: Rows, targets: ndarray, sampling_fraction: float = 1
) -> ndarray | None:
    """Return a group code for each row that only its copies share, or None if no row is a copy.

    Copies have equal features and targets, or equal features that alone are improbable enough.
    The result does not depend on the row order. If `rows` are a sample together with its repeats,
    `sampling_fraction` is their share of the table, in which chance repeats are more frequent.
    """
    row_count, column_count = rows.shape
    row_hashes = hash_rows(rows)
    if np.diff(np.sort(row_hashes)).all():
        return None
    _, first_rows, feature_ids, sizes = np.unique(
        row_hashes, return_index=True, return_inverse=True, return_counts=True
    )
    distinct_rows = take_rows(rows, first_rows)
    bounds = np.linspace(0, column_count, min(column_count, MAX_COLUMN_BLOCKS) + 1).astype(int)
    columns = [
        _encode_values(hash_rows(distinct_rows[:, start:stop])) for start, stop in pairwise(bounds)
    ]
    target_ids = _encode_values(hash_rows(targets.reshape(row_count, -1).astype(float)))
    _, first_records, record_ids, record_sizes = np.unique(
        _combine_codes(feature_ids, target_ids),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    record_features = feature_ids[first_records]
    labels = np.arange(row_count)
    if _is_lightly_repeated(record_sizes):
        is_copied = _flag_copied_records(
            [codes[record_features] for codes in columns],
            target_ids[first_records],
            record_sizes,
            sampling_fraction,
        )
        labels = np.where(is_copied[record_ids], row_count + record_ids, labels)
    # Features that repeat often, with varying targets, are the levels of a factor.
    has_varying_targets = np.bincount(record_features)[sizes > 1] > 1
    if _is_lightly_repeated(sizes) or has_varying_targets.mean() < 0.1:
        is_copied = _flag_improbable_repeats(columns, sizes, sampling_fraction)
        labels = np.where(is_copied[feature_ids], 2 * row_count + feature_ids, labels)
    groups = _encode_values(labels)
    return groups if count_duplicates(groups) else None


def count_duplicates(duplicate_groups: ndarray | None) -> int:
    """Return the number of rows that repeat another row, not counting one row of each group."""
    if duplicate_groups is None:
        return 0
    return len(duplicate_groups) - np.count_nonzero(np.bincount(duplicate_groups)).item()


def merge_groups(groups: ndarray | None, duplicate_groups: ndarray | None) -> ndarray | None:
    """Return codes under which each of the caller's `groups` stays with its rows' copies.

    If copies chain most of the table into one group, too little would be left to train on, and
    `groups` is returned as it is.
    """
    if groups is None or duplicate_groups is None:
        return duplicate_groups if groups is None else groups
    membership = sparse.csr_array((np.ones(len(groups)), (groups, duplicate_groups)))
    graph = sparse.block_array([[None, membership], [membership.T, None]])
    merged = _encode_values(connected_components(graph, directed=False)[1][groups])
    return merged if np.bincount(merged).max() <= 0.8 * len(groups) else groups


def _is_lightly_repeated(sizes: ndarray) -> bool:
    return sizes.max() > 1 and sizes[sizes > 1].mean() <= MAX_LIGHT_REPEAT_SIZE


def _flag_copied_records(
    columns: list[ndarray], target_ids: ndarray, sizes: ndarray, sampling_fraction: float
) -> ndarray:
    """Flag the copied (features, target) pairs, whose features alone may be common."""
    single_count, pair_count, triple_count = np.bincount(sizes.clip(max=4), minlength=4)[1:4]
    # Independent draws from any distribution give at least 2 pairs² / (3 singles) triples. Far
    # fewer show that part of the table was appended twice, even if its columns are all discrete.
    if 2 * pair_count**2 / (3 * (single_count + 1)) > 4 * (triple_count + 2):
        return ~_flag_modes(sizes)
    if 2 * target_ids.max() < len(sizes):  # equal features predict an equal class: no evidence
        return np.zeros(len(sizes), bool)
    return _flag_improbable_repeats([*columns, target_ids], sizes, sampling_fraction)


def _flag_modes(sizes: ndarray) -> ndarray:
    return sizes > max(MIN_MODE_FRACTION * sizes.sum(), MIN_MODE_SIZE)


def _flag_improbable_repeats(
    columns: list[ndarray], sizes: ndarray, sampling_fraction: float
) -> ndarray:
    """Flag the rarest distinct rows, as far as their repeats total far more than expected."""
    expected = _estimate_repeat_counts(_drop_dependent_columns(columns), sizes) / sampling_fraction
    observed = np.where(_flag_modes(sizes), 0, sizes - 1)
    order = np.argsort(expected)
    # One repeat can be chance whatever the estimate says.
    is_excess = observed[order].cumsum() - 1 > MIN_EXCESS_RATIO * expected[order].cumsum()
    max_expected = expected[order][is_excess].max(initial=-1)
    return (expected <= max_expected) & (observed > expected)


def _estimate_repeat_counts(columns: list[ndarray], sizes: ndarray) -> ndarray:
    """Return how many rows would equal each distinct row by chance.

    The leading columns that a row shares with other rows are counted jointly, which allows for
    dependence such as one-hot coding. Each remaining column depends on its predecessor alone.
    """
    row_count = sizes.sum()
    expected = (row_count - sizes).astype(float)
    prefix_ids = np.zeros(len(sizes), np.intp)
    has_shared_prefix = np.ones(len(sizes), bool)

    def count_others(codes: ndarray) -> ndarray:
        return np.bincount(codes, sizes)[codes] - sizes

    for previous, codes in pairwise([prefix_ids, *columns]):
        frequency = np.maximum(
            (count_others(codes) + sizes) / row_count,
            count_others(_combine_codes(previous, codes)) / (count_others(previous) + 1),
        )
        prefix_ids = _combine_codes(prefix_ids, codes)
        other_counts = count_others(prefix_ids)
        # Where the prefix ends, `expected` counts only rows that differ in this column.
        factor = frequency / np.where(has_shared_prefix & (frequency < 1), 1 - frequency, 1)
        has_shared_prefix = other_counts > 0
        expected = np.where(has_shared_prefix, other_counts, expected * factor)
    return expected


def _drop_dependent_columns(columns: list[ndarray]) -> list[ndarray]:
    """Drop each column that a categorical column determines, such as a city's latitude."""
    kept = list(columns)
    for parent in columns:
        level_count = parent.max() + 1
        if 2 * level_count <= len(parent) and any(codes is parent for codes in kept):
            level_rows = np.empty(level_count, np.intp)
            level_rows[parent] = np.arange(len(parent))
            peers = level_rows[parent]
            kept = [codes for codes in kept if codes is parent or (codes[peers] != codes).any()]
    return kept


def _encode_values(values: ndarray) -> ndarray:
    return np.unique(values, return_inverse=True)[1]


def _combine_codes(first: ndarray, second: ndarray) -> ndarray:
    return _encode_values(first * (second.max() + 1) + second)
