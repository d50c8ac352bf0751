"""One partition of the training rows, indexed on the worker that holds it."""

import copy
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from vicino.dask.duplicates import NO_GROUP, hash_features, limit_matches
from vicino.dask.messages import (
    Payload,
    QueryBlock,
    SearchBounds,
    ShardRequest,
    ShardResult,
    assemble_result,
    count_bytes,
)
from vicino.dask.partitions import Partition
from vicino.dask.row_order import (
    UNSTABLE_ORDER_MESSAGE,
    Checksums,
    check_query_checksums,
    compute_checksums,
)
from vicino.estimators.supervised import SupervisedBase
from vicino.search.index import Index
from vicino.search.neighbors import Neighbors
from vicino.search.params import RowFilter
from vicino.utils.arrays import take_rows
from vicino.utils.parallel import get_thread_count
from vicino.utils.validation import validate_rows


class ShardSummary(NamedTuple):
    """All that the client learns of a shard."""

    row_count: int
    columns: dict[str, Any]  # n_features_in_, and feature_names_in_ if there are names
    targets: Any  # the classes and their totals, without any rows
    weighted_count: int  # rows whose sample_weight is not 0
    active_count: int  # those of them whose class_weight is not 0 either
    checksums: Checksums
    has_stable_order: bool


class ShardRecord(NamedTuple):
    """A shard as `fit` saw it. One that Dask rebuilds is compared with this."""

    first_row: int
    checksums: Checksums


class Shard:
    """`model` is a single-machine estimator, which gives the parameters."""

    def __init__(self, model: Any, partition: Partition) -> None:
        X, y, sample_weight, self.has_stable_order = partition
        model, thread_count = copy.copy(model), get_task_thread_count(model)
        rows = validate_rows(model, X, reset=True, take_ownership=True, thread_count=thread_count)
        self.columns = {name: v for name, v in vars(model).items() if name.endswith("_in_")}
        self.targets: Any = None
        if isinstance(model, SupervisedBase):
            # Not through `fit`, as one partition's weights may well be all zeros.
            model._store_targets(y, sample_weight, rows.shape[0], reset=True)
            self.targets = model._targets
        self.index = model._build_index(rows, thread_count)
        columns = () if self.targets is None else (self.targets.values, self.targets.weights)
        self.checksums = compute_checksums(rows, *columns)

    def __sizeof__(self) -> int:
        targets = [] if self.targets is None else [self.targets.values, self.targets.weights]
        return count_bytes(self.index.rows, *targets)

    def make_summary(self) -> ShardSummary:
        targets = self.targets and self.targets.replace_rows(self.targets.values[:0].copy(), None)
        counts = len(self._find_weighted_rows()), self.index.active_count
        order = self.checksums, self.has_stable_order
        return ShardSummary(len(self.index), self.columns, targets, *counts, *order)

    def _find_weighted_rows(self) -> ndarray:
        weights = None if self.targets is None else self.targets.weights
        return np.arange(len(self.index)) if weights is None else np.flatnonzero(weights)

    def _check_unchanged(self, record: ShardRecord, needs_same_order: bool) -> None:
        has_same_content = self.checksums.content == record.checksums.content
        if not has_same_content or (needs_same_order and self.checksums != record.checksums):
            change = "its rows in another order" if has_same_content else "different rows"
            raise ValueError(
                f"Dask rebuilt the training partition that starts at row {record.first_row}, and "
                f"X now gives {change}. Call fit again."
            )

    def select_weighted_rows(self, record: ShardRecord, ranks: ndarray) -> ndarray:
        """Return the global indices of these positions among the rows of nonzero sample_weight."""
        self._check_unchanged(record, needs_same_order=True)
        return record.first_row + self._find_weighted_rows()[ranks]

    def find_matches(self, record: ShardRecord, feature_hashes: ndarray) -> tuple[ndarray, ndarray]:
        """Return the global index and hash of rows of nonzero sample_weight with these features."""
        self._check_unchanged(record, needs_same_order=True)
        rows, hashes = self._find_weighted_rows(), hash_features(self.index.rows)
        rows = rows[np.isin(hashes[rows], feature_hashes)]
        rows = rows[limit_matches(hashes[rows])]
        return record.first_row + rows, hashes[rows]

    def make_query_block(
        self, model: Any, record: ShardRecord, rows: ndarray | None, payload_names: Any
    ) -> QueryBlock:
        """Return the shard's rows with the local indices `rows`, or all of them, as queries."""
        self._check_unchanged(record, needs_same_order=True)
        queries = self.index.rows if rows is None else take_rows(self.index.rows, rows)
        rows = np.arange(len(self.index)) if rows is None else rows
        selves = Neighbors(np.arange(len(rows) + 1), rows, np.zeros(len(rows)))
        names = set(payload_names) - {"points"}
        return QueryBlock(
            queries, self._make_payload(model, self.index, record, selves, None, names)
        )

    def search_block(
        self,
        model: Any,
        record: ShardRecord,
        request: ShardRequest,
        block: QueryBlock,
        bounds: SearchBounds | None,
    ) -> ShardResult | None:
        """Search one block. Rows beyond a query's `bounds` lose to those of other shards."""
        if not len(block):
            return None
        params, payload_names, duplicates = request
        # Only a vote with shared ties is independent of the row order.
        self._check_unchanged(record, params.result_mode != "grouped" or block.payload is not None)
        if bounds is not None:
            check_query_checksums(block.checksum, bounds.query_checksum)
            params = params._replace(radius=bounds.radii)
        index, excluded_rows, excluded_groups = self.index, None, None
        if block.payload is not None:  # another shard's row gets an index that none here has
            rows = block.payload["rows"] - record.first_row
            excluded_rows = np.where((rows >= 0) & (rows < len(index)), rows, len(index))
            if duplicates is not None:
                values = self._encode_targets(model, self.targets.values.copy())
                groups = duplicates.find_groups(index.rows, values)
                local_model = model._copy_with(_targets=self.targets)
                index = local_model._build_index(index.rows, get_task_thread_count(model), groups)
                excluded_groups = duplicates.find_groups(block.queries, block.payload["values"])
                unused_group = duplicates.group_count + 1
                excluded_groups[excluded_groups == NO_GROUP] = unused_group
        params, results = params._replace(row_filter=RowFilter(excluded_rows, excluded_groups)), []

        def store_result(query_indices: ndarray, neighbors: Neighbors) -> None:
            excluded = None if excluded_rows is None else excluded_rows[query_indices]
            payload = self._make_payload(model, index, record, neighbors, excluded, payload_names)
            results.append((query_indices, neighbors, payload))

        index.search(block.queries, params, store_result, n_jobs=get_task_thread_count(model))
        return assemble_result(results, block)

    def _encode_targets(self, model: Any, values: ndarray) -> ndarray:
        """Replace this shard's class codes in `values` with those of the whole model."""
        for output, classes in enumerate(getattr(self.targets, "classes", ())):
            all_classes = model._targets.classes[output]
            values[:, output] = all_classes.searchsorted(classes)[values[:, output]]
        return values

    def _make_payload(
        self,
        model: Any,
        index: Index,
        record: ShardRecord,
        neighbors: Neighbors,
        excluded_rows: ndarray | None,
        names: Any,
    ) -> Payload:
        payload = {"rows": neighbors.rows.astype(np.int64) + record.first_row}
        if "values" in names:
            values, weights = self.targets.gather_entries(
                neighbors, index.duplicates, excluded_rows
            )
            payload["values"] = self._encode_targets(model, values)
            if weights is not None:
                payload["weights"] = weights
        if "points" in names:
            if not isinstance(self.index.rows, ndarray):
                raise ValueError("A linear fit needs dense rows.")
            payload["points"] = take_rows(self.index.rows, neighbors.rows)
        return payload


def get_task_thread_count(model: Any) -> int:
    """Dask runs a task on each core, so a task takes one unless it is asked to take more."""
    return get_thread_count(model.n_jobs or 1)


def make_shard(partition_index: int, model: Any, partition: Partition) -> Shard | None:
    if not np.shape(partition.X)[0] and (partition.y is None or not np.shape(partition.y)[0]):
        return None
    try:
        return Shard(model, partition)
    except ValueError as error:
        raise ValueError(f"In partition {partition_index}: {error}") from error


def make_query_block(partition_index: int, model: Any, partition: Partition) -> QueryBlock:
    X, y, sample_weight, has_stable_order = partition
    if not np.shape(X)[0]:
        return QueryBlock(np.empty((0, model.n_features_in_)), scoring_inputs=(y, sample_weight))
    if y is None and not has_stable_order:
        raise ValueError(UNSTABLE_ORDER_MESSAGE)
    try:
        queries = validate_rows(model, X, reset=False, take_ownership=False, thread_count=1)
    except ValueError as error:
        raise ValueError(f"In partition {partition_index}: {error}") from error
    return QueryBlock(queries, scoring_inputs=(y, sample_weight))
