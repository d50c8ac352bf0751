"""Group identical rows, so that a million duplicates cost a query no more than one row does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import cast

import numpy as np
from numpy import ndarray
from scipy import sparse

from vicino.search.engines.base import MAX_ENTRIES_PER_RESULT
from vicino.search.neighbors import Neighbors, compute_offsets, concatenate_ranges
from vicino.utils.arrays import Rows, take_rows
from vicino.utils.hashing import get_random_words, hash_rows
from vicino.utils.parallel import make_row_slices, make_slices, run_parallel

MIN_MEAN_DUPLICATE_COUNT = 12  # below this, deduplication costs more than it saves
# Wider rows are compared once, and then through their feature ids.
MAX_RECOMPARED_COLUMN_COUNT = 24


@dataclass(frozen=True)
class DuplicateGroups:
    """Groups of identical rows, numbered in order of their first rows."""

    group_ids: ndarray  # (row_count,), -1 for an inactive row
    representative_rows: ndarray  # (group_count,), each group's first row
    sizes: ndarray  # (group_count,)
    starts: ndarray  # (group_count,), where each group begins in `members`
    members: ndarray  # (row_count,), row indices by group
    feature_ids: ndarray | None = None  # (row_count, 1), equal for wide rows of equal features

    def get_group_ids(self, rows: ndarray) -> ndarray:
        return self.group_ids.take(rows, mode="clip")

    def get_representatives(self, rows: ndarray) -> ndarray:
        """Return the row that stands for each of `rows`: itself, if inactive or appended."""
        group_ids = self.get_group_ids(rows)
        is_grouped = (rows < len(self.group_ids)) & (group_ids >= 0)
        return np.where(is_grouped, self.representative_rows[group_ids], rows)

    def select_groups(self, mask: ndarray) -> DuplicateGroups:
        """Return the groups of `mask`, renumbered. The rows of the others become inactive."""
        new_ids = np.where(mask, mask.cumsum() - 1, -1).astype(np.int32)
        return replace(
            self,
            group_ids=new_ids[self.group_ids],
            representative_rows=self.representative_rows[mask],
            sizes=self.sizes[mask],
            starts=self.starts[mask],
        )

    def slice_groups(self, groups: slice) -> DuplicateGroups:
        """Return some of the groups. Only their representatives and sizes are valid."""
        representatives = self.representative_rows[groups]
        return replace(self, representative_rows=representatives, sizes=self.sizes[groups])

    def broadcast_results(self, arrays: Sequence[ndarray]) -> None:
        """Copy each representative's row of `arrays` to the other members of its group."""
        for array in arrays:
            for part in make_row_slices(array.shape):
                array[part] = array.take(self.representative_rows[self.group_ids[part]], axis=0)

    def map_to_rows(self, neighbors: Neighbors) -> Neighbors:
        """Replace the group ids in `neighbors.rows` with representatives and multiplicities."""
        rows, sizes = self.representative_rows[neighbors.rows], self.sizes[neighbors.rows]
        return replace(neighbors, rows=rows, multiplicities=sizes)

    def expand_groups(
        self, neighbors: Neighbors, max_member_count: int
    ) -> Iterator[tuple[slice, Neighbors]]:
        """Yield slices of the queries, with an entry for each of a group's first members."""
        member_counts = np.minimum(neighbors.get_multiplicities(), max_member_count)
        max_size = int(neighbors.sum_per_query(member_counts).max())
        for queries in make_slices(len(neighbors), MAX_ENTRIES_PER_RESULT // max(max_size, 1)):
            part = neighbors.select_queries(queries)
            sizes = np.minimum(part.get_multiplicities(), max_member_count)
            starts = self.starts[self.get_group_ids(part.rows)]
            rows, offsets = self.members[concatenate_ranges(starts, sizes)], compute_offsets(sizes)
            rows[offsets[:-1]] = part.rows
            expanded = Neighbors(offsets[part.offsets], rows, part.distances.repeat(sizes))
            yield queries, expanded.sort_entries()


class RowSelection(DuplicateGroups):
    """Groups of one row each, which make a segment search only some of its rows."""

    @classmethod
    def from_mask(cls, is_active: ndarray) -> RowSelection:
        indices = np.arange(len(is_active))
        all_rows = cls(indices, indices, np.ones_like(indices), indices, indices, indices[:, None])
        return cast(RowSelection, all_rows.select_groups(is_active))

    def map_to_rows(self, neighbors: Neighbors) -> Neighbors:
        return replace(neighbors, rows=self.representative_rows[neighbors.rows])


def deduplicate_rows(rows: Rows, keys: list[ndarray], thread_count: int) -> DuplicateGroups | None:
    """Group equal rows that have equal `keys`, or return None if a sample shows few duplicates."""
    if _estimate_mean_duplicate_count(rows) < MIN_MEAN_DUPLICATE_COUNT:
        return None
    if not keys or rows.shape[1] <= MAX_RECOMPARED_COLUMN_COUNT:
        return _group_rows(rows, keys, thread_count)
    feature_ids = _group_rows(rows, [], thread_count).group_ids[:, None]
    return replace(_group_rows(feature_ids, keys, thread_count), feature_ids=feature_ids)


def _group_rows(rows: Rows, keys: list[ndarray], thread_count: int) -> DuplicateGroups:
    """Sort the rows by hash, and start a group wherever the hash or the values change."""
    row_count = rows.shape[0]
    matrices = [rows, *(key.reshape(row_count, -1) for key in keys)]
    parts = make_row_slices((row_count, 1 if sparse.issparse(rows) else rows.shape[1]))
    index_bits, multipliers = row_count.bit_length(), get_random_words(len(matrices)) | 1
    hashes = np.empty(row_count, np.uint64)

    def hash_part(part: slice) -> None:
        combined = sum(hash_rows(m[part]) * multipliers[i] for i, m in enumerate(matrices))
        # With the row index in the low bits, a plain sort leaves each group in row order.
        indices = np.arange(part.start, part.stop, dtype=np.uint64)
        hashes[part] = combined >> index_bits << index_bits | indices

    run_parallel(hash_part, parts, thread_count)
    hashes.sort()
    members = (hashes & np.uint64((1 << index_bits) - 1)).view(np.intp)
    hashes >>= np.uint64(index_bits)
    is_group_start = np.ones(row_count, bool)
    np.not_equal(hashes[1:], hashes[:-1], out=is_group_start[1:])

    def split_collisions(part: slice) -> None:
        start = part.start or 1
        for matrix in matrices:
            sorted_rows = take_rows(matrix, members[start - 1 : part.stop])
            is_group_start[start : part.stop] |= _compare_adjacent_rows(sorted_rows)

    run_parallel(split_collisions, parts, thread_count)
    starts = np.flatnonzero(is_group_start)
    sizes, positions = np.diff(starts, append=row_count), np.arange(len(starts))
    # An argsort of the first rows, but faster.
    order = np.sort(members[starts] << index_bits | positions) & (1 << index_bits) - 1
    sorted_ids, group_ids = np.empty(len(starts), np.int32), np.empty(row_count, np.int32)
    sorted_ids[order] = positions
    sorted_ids = sorted_ids.repeat(sizes)
    run_parallel(lambda part: group_ids.put(members[part], sorted_ids[part]), parts, thread_count)
    return DuplicateGroups(group_ids, members[starts[order]], sizes[order], starts[order], members)


def _compare_adjacent_rows(rows: Rows) -> ndarray:
    """Return whether each row after the first differs from its predecessor."""
    if sparse.issparse(rows):
        return (rows[1:] != rows[:-1]) @ np.ones(rows.shape[1], bool)
    words = rows.view(f"u{rows.itemsize}")
    differs = words[1:] != words[:-1]
    return reduce(np.logical_or, differs.T) if rows.shape[1] <= 16 else differs.any(axis=1)


def _estimate_mean_duplicate_count(rows: Rows) -> float:
    """Estimate how many duplicates the average row has, from the equal pairs in a sample."""
    row_count = rows.shape[0]
    sample = np.sort(get_random_words(int(3 * row_count**0.5)) % row_count).astype(np.intp)
    hashes = np.sort(hash_rows(take_rows(rows, sample[sample != np.append(sample[1:], -1)])))
    pair_count = (np.arange(len(hashes)) - hashes.searchsorted(hashes)).sum()
    return 2 * pair_count / len(hashes) ** 2 * row_count
