"""What travels between workers: blocks of queries, and neighbors with their targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from vicino.dask.duplicates import DuplicateTable
from vicino.dask.row_order import check_query_checksums, compute_checksums
from vicino.search.neighbors import Neighbors, compute_offsets
from vicino.search.params import SearchParams
from vicino.utils.arrays import Rows

# Arrays about training rows, with an element for each: "rows" (their global indices) and, where
# the vote needs them, "values" (their targets), "weights" and "points" (their features).
Payload = dict[str, ndarray]


class ShardRequest(NamedTuple):
    """What each shard is to find and to send. A shard makes the row filter itself."""

    params: SearchParams
    payload_names: tuple[str, ...] = ()  # besides "rows"
    duplicates: DuplicateTable | None = None  # the groups that a training row must not find


@dataclass(frozen=True)
class QueryBlock:
    """Queries. Those that are training rows have a `payload`, and do not find themselves."""

    queries: Rows
    payload: Payload | None = None
    scoring_inputs: tuple[Any, Any] = None, None  # y and sample_weight, for `score`
    checksum: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "checksum", compute_checksums(self.queries).order)

    def __len__(self) -> int:
        return self.queries.shape[0]

    def __sizeof__(self) -> int:
        return count_bytes(self.queries, *(self.payload or {}).values())


@dataclass(frozen=True)
class ShardResult:
    """Neighbors whose entry i has the row index i, and is described by element i of the payload.

    When the results of shards are merged in order, ties then break as global indices would.
    """

    neighbors: Neighbors
    payload: Payload
    query_checksum: int  # of the block, which Dask may compute more than once

    def __sizeof__(self) -> int:
        return count_bytes(self.neighbors.rows, self.neighbors.distances, *self.payload.values())


class SearchBounds(NamedTuple):
    """For each query, the distance beyond which no row is among its k nearest."""

    radii: ndarray
    query_checksum: int


def count_bytes(*arrays: Rows | None) -> int:
    """Dask decides what to move and what to spill from `sys.getsizeof`."""
    return sum(a.nbytes if isinstance(a, ndarray) else 12 * a.nnz for a in arrays if a is not None)


def concatenate_payloads(payloads: Sequence[Payload]) -> Payload:
    return {name: np.concatenate([payload[name] for payload in payloads]) for name in payloads[0]}


def _compact_result(neighbors: Neighbors, payload: Payload, query_checksum: int) -> ShardResult:
    """Keep only the elements of `payload` that `neighbors.rows` refer to."""
    payload = {name: array.take(neighbors.rows, axis=0) for name, array in payload.items()}
    renumbered = replace(neighbors, rows=np.arange(len(neighbors.rows)))
    return ShardResult(renumbered, payload, query_checksum)


def assemble_result(
    partial_results: Sequence[tuple[ndarray, Neighbors, Payload]], block: QueryBlock
) -> ShardResult:
    """Combine one shard's results for disjoint sets of queries, in the order of the queries."""
    query_indices, parts, payloads = zip(*partial_results, strict=True)
    offsets = compute_offsets(np.concatenate([part.sizes for part in parts]))
    is_grouped = any(part.multiplicities is not None for part in parts)
    neighbors = Neighbors(
        offsets,
        np.arange(offsets[-1]),
        np.concatenate([part.distances for part in parts]),
        np.concatenate([part.get_multiplicities() for part in parts]) if is_grouped else None,
    )
    neighbors = neighbors.select_queries(np.concatenate(query_indices).argsort())
    return _compact_result(neighbors, concatenate_payloads(payloads), block.checksum)


def merge_shard_results(request: ShardRequest, *results: ShardResult | None) -> ShardResult | None:
    """Return the nearest among the results of consecutive shards. An empty block has None."""
    if not (parts := [result for result in results if result is not None]):
        return None
    check_query_checksums(*(part.query_checksum for part in parts))
    starts = compute_offsets(np.array([len(part.neighbors.rows) for part in parts]))
    neighbors = Neighbors.merge_results(
        [replace(p.neighbors, rows=p.neighbors.rows + starts[i]) for i, p in enumerate(parts)]
    )
    payload = concatenate_payloads([part.payload for part in parts])
    neighbors = request.params.truncate_result(neighbors)
    return _compact_result(neighbors, payload, parts[0].query_checksum)


def compute_search_bounds(k: int, result: ShardResult | None) -> SearchBounds | None:
    if result is None:
        return None
    return SearchBounds(result.neighbors.compute_search_radii(k), result.query_checksum)
