"""The result type of every search, with the rules for order and ties."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from vicino.utils.parallel import make_slices

TIE_TOLERANCE = 1e-12  # relative


def compute_offsets(sizes: ndarray) -> ndarray:
    """Return the CSR offsets of consecutive segments of these `sizes`."""
    offsets = np.zeros(len(sizes) + 1, np.intp)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: ndarray, sizes: ndarray) -> ndarray:
    """Return range(start, start + size) for each pair, end to end."""
    offsets = compute_offsets(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


def as_row_items(matrix: ndarray) -> ndarray:
    """Return a view with each row as one opaque item, which NumPy copies faster."""
    return matrix.view((np.void, matrix.shape[1] * matrix.itemsize))[:, 0]


def _drop_first_column(values: ndarray, column_count: int) -> ndarray:
    matrix = np.ascontiguousarray(values).reshape(-1, column_count)
    return as_row_items(matrix[:, 1:]).copy().view(values.dtype)


@dataclass(frozen=True)
class Neighbors:
    """The neighbors of several queries in CSR form, each query's in order of (distance, row).

    Query i has the entries offsets[i]:offsets[i + 1]. With `multiplicities`, an entry stands for
    that many identical training rows, and `rows` has the first of them. If the search did not need
    the exact order, entries that are certainly among the k nearest may come first in any order,
    with distance 0.
    """

    offsets: ndarray  # (query_count + 1,)
    rows: ndarray  # (entry_count,) indices of training rows
    distances: ndarray  # (entry_count,)
    multiplicities: ndarray | None = None  # (entry_count,)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> ndarray:
        """The entry count of each query."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def query_indices(self) -> ndarray:
        """The query of each entry."""
        return self.repeat_per_entry(np.arange(len(self)))

    def repeat_per_entry(self, per_query: ndarray) -> ndarray:
        """Repeat each query's value for each of its entries."""
        return per_query.repeat(self.sizes, axis=0)

    def sum_per_query(self, per_entry: ndarray) -> ndarray:
        return np.bincount(self.query_indices, per_entry, len(self))

    def find_min_per_query(self, per_entry: ndarray) -> ndarray:
        """Every query must have an entry."""
        return np.minimum.reduceat(per_entry, self.offsets[:-1])

    def get_multiplicities(self) -> ndarray:
        """Return how many rows each entry stands for."""
        return np.ones_like(self.rows) if self.multiplicities is None else self.multiplicities

    def pad_entries(self, per_entry: ndarray, fill_value: float) -> ndarray:
        """Return a dense array of shape (query_count, largest size, ...)."""
        padded = np.full((len(self), self.sizes.max(), *per_entry.shape[1:]), fill_value, float)
        padded[self._entry_mask] = per_entry
        return padded

    def remove_padding(self, padded: ndarray) -> ndarray:
        """Invert `pad_entries`."""
        return padded[self._entry_mask]

    @cached_property
    def _entry_mask(self) -> ndarray:
        return np.arange(self.sizes.max()) < self.sizes[:, None]

    def split_entries(self, per_entry: ndarray) -> ndarray:
        """Return an object array that holds an array for each query."""
        return split_ragged(per_entry, self.offsets)

    def compute_tie_ids(self) -> ndarray:
        """Return an increasing id for each entry, shared by a query's entries that tie."""
        is_new_tie = np.ones(len(self.rows), bool)
        is_new_tie[1:] = self.distances[1:] / (1 + TIE_TOLERANCE) > self.distances[:-1]
        is_new_tie[self.offsets[:-1]] = True
        return is_new_tie.cumsum() - 1

    def compute_tie_ranks(self) -> tuple[ndarray, ndarray]:
        """Return the ranks at which each entry's tie starts and stops."""
        tie_ids = self.compute_tie_ids()
        starts = self.compute_ranks()[np.flatnonzero(np.diff(tie_ids, prepend=-1))]
        return starts[tie_ids], (starts + np.bincount(tie_ids, self.multiplicities))[tie_ids]

    def has_exactly(self, k: int) -> bool:
        """Return whether each query has `k` entries, each of one row."""
        query_count = len(self.offsets) - 1
        if self.multiplicities is not None or len(self.rows) != k * query_count:
            return False
        return query_count == 1 or self.sizes.min() == k

    def compute_ranks(self) -> ndarray:
        """Return how many of its query's rows precede each entry."""
        if self.multiplicities is None:
            return np.arange(len(self.rows)) - self.repeat_per_entry(self.offsets[:-1])
        row_offsets = compute_offsets(self.multiplicities)
        return row_offsets[:-1] - self.repeat_per_entry(row_offsets[self.offsets[:-1]])

    def get_kth_distances(self, k: int) -> ndarray:
        """Return the distance of each query's k-th row, or of its last if it has fewer."""
        if not len(self.rows):
            return np.zeros(len(self))
        if self.multiplicities is None:
            entry_counts = np.minimum(self.sizes, k)
        else:
            entry_counts = self.sum_per_query(self.compute_ranks() < k)
        return self.distances[self.offsets[:-1] + entry_counts.astype(np.intp) - 1]

    def compute_search_radii(self, k: int) -> ndarray:
        """Return the distance beyond which no row can join each query's `k` nearest."""
        has_k_rows = self.sum_per_query(self.get_multiplicities()) >= k
        with np.errstate(over="ignore"):
            return np.where(has_k_rows, self.get_kth_distances(k) * (1 + 2 * TIE_TOLERANCE), np.inf)

    def _take_entries(self, entries: ndarray | slice, offsets: ndarray) -> Neighbors:
        multiplicities = None if self.multiplicities is None else self.multiplicities[entries]
        return Neighbors(offsets, self.rows[entries], self.distances[entries], multiplicities)

    def filter_entries(self, mask: ndarray) -> Neighbors:
        if mask.all():
            return self
        entries = np.flatnonzero(mask)
        return self._take_entries(entries, entries.searchsorted(self.offsets))

    def select_queries(self, queries: ndarray | slice) -> Neighbors:
        if isinstance(queries, slice):
            start, stop, _ = queries.indices(len(self))
            offsets = self.offsets[start : stop + 1]
            return self._take_entries(slice(offsets[0], offsets[-1]), offsets - offsets[0])
        sizes = self.sizes[queries]
        entries = concatenate_ranges(self.offsets[:-1][queries], sizes)
        return self._take_entries(entries, compute_offsets(sizes))

    def split_queries(
        self, max_element_count: int, elements_per_query: int, elements_per_entry: int
    ) -> Iterator[tuple[Any, Neighbors]]:
        """Yield (selection, neighbors) for subsets of the queries that fit a memory budget.

        The budget holds even if a subset is padded to its largest size.
        """
        if not len(self):
            return

        def count_fitting_queries(size: int) -> int:
            return max_element_count // (elements_per_query + size * elements_per_entry)

        batch_size = count_fitting_queries(self.sizes.max())
        if batch_size >= len(self) or len(self) == 1:
            yield slice(None), self
        elif batch_size >= 1024:
            yield from ((s, self.select_queries(s)) for s in make_slices(len(self), batch_size))
        else:  # a few queries are large, and should not shrink every batch
            order = np.argsort(-self.sizes, kind="stable")
            while len(order):
                batch_size = max(1, count_fitting_queries(self.sizes[order[0]]))
                yield order[:batch_size], self.select_queries(order[:batch_size])
                order = order[batch_size:]

    def sort_entries(self, query_mask: ndarray | None = None) -> Neighbors:
        """Sort each query's entries, or only those of `query_mask`. Few are usually unsorted."""
        distances, rows = self.distances, self.rows
        is_suspect = distances[1:] <= distances[:-1]
        if query_mask is not None:
            is_suspect &= self.repeat_per_entry(query_mask)[1:]
        left = np.flatnonzero(is_suspect)
        is_inverted = (distances[left + 1] < distances[left]) | (rows[left + 1] < rows[left])
        left = left[is_inverted & (self.query_indices[left] == self.query_indices[left + 1])]
        if not len(left):
            return self
        queries = np.flatnonzero(np.bincount(self.query_indices[left]))
        entries = concatenate_ranges(self.offsets[queries], self.sizes[queries])
        keys = rows[entries], distances[entries], self.query_indices[entries]
        order = np.arange(len(rows))
        order[entries] = entries[np.lexsort(keys)]
        return self._take_entries(order, self.offsets)

    def keep_nearest(self, k: int) -> Neighbors:
        """Return the `k` nearest rows, and those that tie with the k-th."""
        if self.has_exactly(k):
            return self
        kth = self.repeat_per_entry(self.get_kth_distances(k))
        with np.errstate(over="ignore"):
            return self.filter_entries(self.distances <= kth + abs(kth) * TIE_TOLERANCE)

    def keep_first(self, k: int) -> Neighbors:
        """Return each query's first `k` entries."""
        return self if self.has_exactly(k) else self.filter_entries(self.compute_ranks() < k)

    def exclude_rows(self, rows: ndarray) -> Neighbors:
        """Remove one occurrence of rows[i] from query i."""
        size = len(self.rows) // len(self)
        if size > 1 and self.has_exactly(size) and (self.rows[::size] == rows).all():
            # Each row is its query's nearest, as is usual in leave-one-out.
            arrays = (_drop_first_column(array, size) for array in (self.rows, self.distances))
            return Neighbors(np.arange(len(self) + 1) * (size - 1), *arrays)
        is_excluded = self.rows == self.repeat_per_entry(rows)
        if self.multiplicities is None:
            return self.filter_entries(~is_excluded)
        multiplicities = self.multiplicities - is_excluded
        return replace(self, multiplicities=multiplicities).filter_entries(multiplicities > 0)

    @staticmethod
    def from_partial_results(results: Sequence[PartialResult]) -> Neighbors:
        """Assemble results for disjoint sets of queries, in the order of the queries."""
        sizes = np.empty(sum(len(part) for _, part in results), np.intp)
        for query_indices, part in results:
            sizes[query_indices] = part.sizes
        offsets = compute_offsets(sizes)
        rows, distances = np.empty(offsets[-1], np.intp), np.empty(offsets[-1])
        multiplicities = None if results[0][1].multiplicities is None else np.empty_like(rows)
        for query_indices, part in results:
            entries = concatenate_ranges(offsets[query_indices], part.sizes)
            rows[entries], distances[entries] = part.rows, part.distances
            if multiplicities is not None:
                multiplicities[entries] = part.multiplicities
        return Neighbors(offsets, rows, distances, multiplicities)

    @staticmethod
    def merge_results(parts: Sequence[Neighbors]) -> Neighbors:
        """Merge the results of the same queries among disjoint sets of rows."""
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(np.concatenate([part.query_indices for part in parts]), kind="stable")
        offsets = compute_offsets(np.sum([part.sizes for part in parts], axis=0))
        multiplicities = None
        if any(part.multiplicities is not None for part in parts):
            multiplicities = np.concatenate([part.get_multiplicities() for part in parts])
        merged = Neighbors(
            offsets,
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.distances for part in parts]),
            multiplicities,
        )
        return merged._take_entries(order, offsets).sort_entries()


PartialResult = tuple[ndarray, Neighbors]  # the indices of some queries, and their neighbors
ResultHandler = Callable[[ndarray, Neighbors], object]


def split_ragged(values: ndarray, offsets: ndarray) -> ndarray:
    """Return an object array of values[offsets[i]:offsets[i + 1]]."""
    bounds = offsets.tolist()
    parts = map(values.__getitem__, map(slice, bounds, bounds[1:], strict=False))
    return np.fromiter(parts, object, len(bounds) - 1)
