"""The engine for sparse rows: a query reads only the postings of its nonzero columns."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from vicino.kernels import inverted_index, rerank
from vicino.kernels.candidates import CandidateBuffers
from vicino.kernels.inverted_index import ROW_CHUNK_SIZE
from vicino.search.batching import BatchPolicy
from vicino.search.engines.base import Candidates, ErrorBound, QueryBatch
from vicino.search.engines.compiled import CompiledEngine, OperationCounts
from vicino.search.metrics.exact import compute_powers, sum_in_order
from vicino.search.metrics.space import MetricSpace
from vicino.utils.arrays import Rows, allocate_aligned

MIN_DENSE_COLUMN_FRACTION = 1 / 6  # of nonzeros, from which dense SIMD beats a postings list
CACHE_BYTES = 1 << 19


class InvertedIndexEngine(CompiledEngine):
    """Its distances suffer from cancellation, so the segment re-ranks the candidates."""

    def __init__(self, space: MetricSpace) -> None:
        super().__init__(space)
        row_count, csc = space.points.shape[0], space.points.tocsc()
        self.column_offsets = csc.indptr.astype(np.intp)
        # An odd number of chunks keeps the dense columns from mapping to the same cache sets.
        padded_count = (row_count // ROW_CHUNK_SIZE + 1 | 1) * ROW_CHUNK_SIZE
        is_dense = np.diff(self.column_offsets) > padded_count * MIN_DENSE_COLUMN_FRACTION
        self.dense_indices = np.where(is_dense, np.cumsum(is_dense) - 1, -1)
        frequent = csc[:, np.flatnonzero(is_dense)].T
        frequent.resize(frequent.shape[0], padded_count)
        dense_columns = frequent.toarray(out=allocate_aligned(frequent.shape, float, np.empty))
        rows = csc.indices.astype(np.int32, copy=False)
        reduced_norms = self._compute_reduced_norms(space.points)
        self.index = inverted_index.InvertedIndex(rows, csc.data, dense_columns, reduced_norms)
        chunk_bytes = 8 * ROW_CHUNK_SIZE * (len(dense_columns) + 1)
        self.block_row_count = max(CACHE_BYTES // chunk_bytes, 8) * ROW_CHUNK_SIZE
        self.max_nonzero_count = int(np.diff(space.points.indptr).max())

    def _compute_reduced_norms(self, rows: Rows) -> ndarray:
        with np.errstate(over="ignore"):
            return sum_in_order(compute_powers(rows, self.space.norm.p))

    def get_relative_error(self) -> float:
        return 1e-8

    def get_batch_policy(self) -> BatchPolicy:
        size = max(1, min(256, (1 << 25) // self.space.points.shape[0]))
        return BatchPolicy(size, size // 24, 1, self.query_cost_ns)

    def collect_candidates(self, batch: QueryBatch, buffers: CandidateBuffers) -> OperationCounts:
        norm, csr = self.space.norm, batch.queries
        reduced_norms = self._compute_reduced_norms(csr)
        # A reduced distance is off by under term_count * eps * (both reduced norms), and a row near
        # the query has about the query's norm.
        term_counts = 4 * (self.max_nonzero_count + np.diff(csr.indptr) + 4)
        errors = (term_counts * 2.0**-52 * reduced_norms + 1e-290) ** (1 / norm.p)
        # Copied, because Numba would compile again for read-only arrays.
        offsets, values, columns = csr.indptr.astype(np.intp), csr.data.copy(), csr.indices
        postings = self.column_offsets[columns], self.column_offsets[1:][columns]
        queries = inverted_index.SparseQueries(
            offsets, reduced_norms, errors, values, self.dense_indices[columns], *postings
        )
        accumulators = allocate_aligned((self.block_row_count,), float)
        inverted_index.search_inverted_index(norm, self.index, queries, buffers, accumulators)
        return ()

    def sort_candidates(self, batch: QueryBatch, buffers: CandidateBuffers) -> None:
        """Sort by approximate distance, as the kernel cannot read sparse rows."""
        rerank.rerank_candidates(self.space.norm, None, None, buffers)

    def get_remaining_margins(self, batch: QueryBatch, buffers: CandidateBuffers) -> ndarray:
        return buffers.state["absolute_margin"].copy()

    def search_batch(self, batch: QueryBatch) -> Iterator[Candidates]:
        batch = batch._replace(relative_margin=batch.relative_margin + 1e-7)
        for candidates in super().search_batch(batch):
            # With an infinite bound, every query that has over k candidates is re-ranked in full.
            yield candidates._replace(error_bound=ErrorBound(absolute=np.inf))
