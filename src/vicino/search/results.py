"""Collect the partial results of a search, in bounded memory."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from vicino.search.neighbors import Neighbors, PartialResult, as_row_items
from vicino.search.params import NO_FILTER, SearchParams
from vicino.utils.arrays import Rows
from vicino.utils.memory import check_fits_in_memory, is_within_memory_limit
from vicino.utils.sampling import sample_indices

Search = Callable[..., None]  # `NeighborSource.search`, possibly with some arguments bound

BYTES_PER_ENTRY = 32  # a row and a distance, in a partial result and in the final one
SIZE_SAMPLE_QUERY_COUNT = 32


def collect_arrays(
    search: Search, queries: Rows, params: SearchParams, return_distance: bool
) -> list[ndarray]:
    """Return the row indices and optionally the distances, each of shape (query_count, k)."""
    shape = (queries.shape[0], params.k or 0)
    byte_count = shape[0] * shape[1] * (16 if return_distance else 8)
    check_fits_in_memory(byte_count, f"{shape[1]} neighbors for each of {shape[0]} queries")
    outputs = [np.empty(shape, np.intp), *([np.empty(shape)] if return_distance else [])]

    def store_result(query_indices: ndarray, neighbors: Neighbors) -> None:
        for output, values in zip(outputs, (neighbors.rows, neighbors.distances), strict=False):
            matrix = np.ascontiguousarray(values).reshape(-1, shape[1])
            as_row_items(output)[query_indices] = as_row_items(matrix)

    search(queries, params, store_result, outputs)
    return outputs


def collect_partial_results(
    search: Search, queries: Rows, params: SearchParams
) -> list[PartialResult]:
    """Return all partial results, or raise MemoryError as soon as they are bound to be too many."""
    results: list[PartialResult] = []
    query_count, done_count, entry_count, has_sampled = queries.shape[0], 0, 0, False

    def estimate_entry_count() -> float:
        sizes: list[int] = []
        sample = queries[sample_indices(query_count, SIZE_SAMPLE_QUERY_COUNT)]
        unfiltered = params._replace(row_filter=NO_FILTER)
        search(sample, unfiltered, lambda _, neighbors: sizes.extend(neighbors.sizes))
        return np.mean(sizes).item() * query_count

    def store_result(query_indices: ndarray, neighbors: Neighbors) -> None:
        nonlocal done_count, entry_count, has_sampled
        results.append((query_indices, neighbors))
        done_count, entry_count = done_count + len(neighbors), entry_count + len(neighbors.rows)
        check_fits_in_memory(BYTES_PER_ENTRY * entry_count, "The neighbors")
        projected_bytes = BYTES_PER_ENTRY * entry_count / done_count * query_count
        if not has_sampled and not is_within_memory_limit(projected_bytes):
            has_sampled = True  # the first queries may not be typical
            check_fits_in_memory(BYTES_PER_ENTRY * estimate_entry_count(), "The neighbors")

    search(queries, params, store_result)
    return results


def collect_within_radii(
    search: Search, queries: Rows, params: SearchParams, radii: ndarray
) -> list[PartialResult]:
    """Return the partial results of a radius search in which query i has radius radii[i]."""
    results = []
    # Radii of a similar size share a search, so that one large radius does not widen them all.
    exponents = np.log2(radii.clip(min=1e-300)).round()
    for exponent in np.unique(exponents):
        subset = np.flatnonzero(exponents == exponent)
        row_filter = params.row_filter.select_queries(subset)
        subset_params = params._replace(radius=radii[subset].max(), row_filter=row_filter)
        for indices, neighbors in collect_partial_results(search, queries[subset], subset_params):
            is_within = neighbors.distances <= neighbors.repeat_per_entry(radii[subset[indices]])
            results.append((subset[indices], neighbors.filter_entries(is_within)))
    return results
