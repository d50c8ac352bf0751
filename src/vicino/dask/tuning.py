"""Choose k on a cluster: the shards search for a sample of their rows, and the client scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import dask
import numpy as np
from numpy import ndarray
from scipy import sparse
from sklearn.utils import check_random_state

from vicino.dask.candidate_source import attach_result
from vicino.dask.duplicates import (
    NO_GROUP,
    DuplicateTable,
    find_duplicates,
    hash_features,
    limit_matches,
)
from vicino.dask.estimators import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    make_unsupported_method,
)
from vicino.dask.messages import QueryBlock, concatenate_payloads
from vicino.dask.partitions import make_shared_node
from vicino.dask.shard import Shard
from vicino.model_selection import estimators
from vicino.model_selection.model_queries import ModelQueries
from vicino.model_selection.scoring import FoldTargets, ScoreGrid, get_query_scorer, score_fold
from vicino.model_selection.splits import CVSplits, check_scored_row_count
from vicino.utils.parallel import make_slices

MAX_ENTRIES_PER_BATCH = 1 << 20  # neighbors that the client holds at a time
MAX_PERMUTED_ROW_COUNT = 1 << 20  # past this, a sample is drawn without listing all rows


@dataclass(frozen=True)
class ShardedSplits(CVSplits):
    duplicates: DuplicateTable | None = None


class DistributedBaseCV(estimators.BaseNeighborsCV):
    explain = make_unsupported_method("explain")

    def _make_splits(self, model: Any, groups: Any) -> ShardedSplits:
        if self.cv is not None or groups is not None:
            raise ValueError("On a cluster, rows are left out one at a time: omit cv and groups.")
        weighted_count = int(model._index.weighted_starts[-1])
        check_scored_row_count(weighted_count)
        sample_rows = _select_weighted_rows(model._index, self._draw_ranks(weighted_count))
        is_sample = len(sample_rows) < weighted_count
        block = _gather_rows(model, sample_rows)
        block_rows = _add_matches(model._index, sample_rows, block) if is_sample else sample_rows
        if len(block_rows) > len(sample_rows):
            block = _gather_rows(model, block_rows)
        duplicates, group_sizes = find_duplicates(
            block.queries, (block.payload or {})["values"], len(block) / weighted_count
        )
        sample_sizes = group_sizes[block_rows.searchsorted(sample_rows)]
        return ShardedSplits(
            tests=[sample_rows],
            trains=None,
            groups=None,
            max_k=int(model.n_samples_fit_ - model._inactive_count - sample_sizes.max()),
            is_sample=is_sample,
            duplicate_count=round(weighted_count * (1 - 1 / sample_sizes).mean()),
            duplicates=duplicates,
        )

    def _draw_ranks(self, row_count: int) -> ndarray:
        """Return the sorted positions of the rows to score, among `row_count` rows."""
        if self.max_queries is None or row_count <= self.max_queries:
            return np.arange(row_count)
        random = check_random_state(self.random_state)
        if row_count <= MAX_PERMUTED_ROW_COUNT:  # the sample that a single machine draws
            return np.sort(random.permutation(row_count)[: self.max_queries])
        generator = np.random.default_rng(random.randint(2**31 - 1))
        return np.sort(generator.choice(row_count, self.max_queries, replace=False))

    def _score_folds(
        self, model: Any, splits: Any, vote_grid: list[Any], ks: ndarray, scorings: list[Any]
    ) -> list[list[ScoreGrid]]:
        local, max_k = model._make_local_estimator(), int(ks[-1])
        request = model._make_request(max_k)._replace(duplicates=splits.duplicates)
        if any(vote.get("aggregate") == "linear" for vote in vote_grid):
            request = request._replace(payload_names=("values", "points"))
        sample = _gather_rows(model, splits.tests[0])
        payload, groups = sample.payload or {}, None
        if splits.duplicates is not None:  # the standard error is taken over groups
            groups = splits.duplicates.find_groups(sample.queries, payload["values"])
            groups = np.where(groups == NO_GROUP, -1 - np.arange(len(sample)), groups)
        y = local._targets.replace_rows(payload["values"], None).get_y(np.arange(len(sample)))
        # Other scorers are called after the search, and so need all its results.
        is_streamed = all(get_query_scorer(local, scoring) for scoring in scorings)
        batch_size = MAX_ENTRIES_PER_BATCH // max_k if is_streamed else len(sample)

        def iter_batches() -> Iterator[ModelQueries]:
            for part in make_slices(len(sample), batch_size):
                block = QueryBlock(sample.queries[part], {n: a[part] for n, a in payload.items()})
                (result,) = model._index.search_blocks(local, request, [make_shared_node(block)])
                yield attach_result(local, request, block, result.compute())

        targets = FoldTargets(y, payload.get("weights"), groups)
        return [score_fold(local, iter_batches(), targets, vote_grid, ks, scorings)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the best model's accuracy, or R²."""
        return self._get_best_estimator().score(X, y, sample_weight)


def _select_weighted_rows(index: Any, ranks: ndarray) -> ndarray:
    """Return the row indices of sorted `ranks` among the rows whose sample_weight is not 0."""
    starts = index.weighted_starts
    if starts[-1] == index.starts[-1]:
        return ranks
    shard_ranks = np.split(ranks, ranks.searchsorted(starts[1:-1]))
    local_ranks = map(np.subtract, shard_ranks, starts[:-1], strict=True)
    select = dask.delayed(Shard.select_weighted_rows)
    tasks = map(select, index.tasks, index.records, local_ranks, strict=True)
    return np.concatenate(dask.compute(*tasks))


def _add_matches(index: Any, sample_rows: ndarray, sample: QueryBlock) -> ndarray:
    """Return `sample_rows` and the rows of any shard that have the same features, sorted."""
    hashes = make_shared_node(np.unique(hash_features(sample.queries)))
    find = dask.delayed(Shard.find_matches)
    results = dask.compute(*map(find, index.tasks, index.records, repeat(hashes)))
    rows, row_hashes = map(np.concatenate, zip(*results, strict=True))
    return np.union1d(sample_rows, rows[limit_matches(row_hashes)])


def _gather_rows(model: Any, rows: ndarray) -> QueryBlock:
    """Fetch the training rows with these sorted global indices, and their targets."""
    index, request = model._index, model._make_request(1)
    model_node = make_shared_node(model._make_local_estimator())
    blocks = dask.compute(
        *(
            index.read_rows(model_node, i, shard_rows - index.starts[i], request)
            for i, shard_rows in enumerate(np.split(rows, rows.searchsorted(index.starts[1:-1])))
            if len(shard_rows)
        )
    )
    stack: Any = sparse.vstack if sparse.issparse(blocks[0].queries) else np.vstack
    payload = concatenate_payloads([block.payload for block in blocks])
    return QueryBlock(stack([block.queries for block in blocks]), payload)


class KNeighborsClassifierCV(DistributedBaseCV, estimators.KNeighborsClassifierCV):
    """`vicino.KNeighborsClassifierCV`, by leave-one-out, for Dask arrays and data frames."""

    _base_class = KNeighborsClassifier
    predict_set = make_unsupported_method("predict_set")


class KNeighborsRegressorCV(DistributedBaseCV, estimators.KNeighborsRegressorCV):
    """`vicino.KNeighborsRegressorCV`, by leave-one-out, for Dask arrays and data frames."""

    _base_class = KNeighborsRegressor
    predict_interval = make_unsupported_method("predict_interval")
