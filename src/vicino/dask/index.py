"""The task graph of a search: each block of queries goes to each shard, and the results merge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from numpy import ndarray

from vicino.dask.messages import ShardRequest, compute_search_bounds, merge_shard_results
from vicino.dask.partitions import make_array, make_shared_node, zip_partitions
from vicino.dask.placement import SHARD_TASK_PREFIX, register_placement_plugin
from vicino.dask.row_order import UNSTABLE_ORDER_MESSAGE
from vicino.dask.shard import Shard, ShardRecord, ShardSummary, make_query_block, make_shard
from vicino.search.neighbors import compute_offsets
from vicino.utils.parallel import make_slices

MERGE_FAN_IN = 8


@dataclass(frozen=True)
class DistributedIndex:
    """The client's handle on the training rows. Shard i has the rows starts[i]:starts[i + 1]."""

    tasks: list[Delayed]
    starts: ndarray
    records: list[ShardRecord]
    weighted_starts: ndarray  # as `starts`, counting only the rows whose sample_weight is not 0
    has_stable_order: bool  # whether row indices refer to an order that the caller can reproduce

    def make_query_blocks(
        self, model: Any, X: Any, request: ShardRequest, *scoring_inputs: Any
    ) -> tuple[list[Delayed], Any]:
        """Return the blocks of queries and their sizes. With no X, each shard is a block."""
        model_node = make_shared_node(model)
        if X is not None:
            parts, sizes = zip_partitions(X, *scoring_inputs)
            make_block = dask.delayed(make_query_block)
            return [make_block(i, model_node, part) for i, part in enumerate(parts)], sizes
        self.check_stable_order()
        blocks = [self.read_rows(model_node, i, None, request) for i in range(len(self.tasks))]
        return blocks, tuple(np.diff(self.starts).tolist())

    def check_stable_order(self) -> None:
        if not self.has_stable_order:
            raise ValueError(f"In fit, {UNSTABLE_ORDER_MESSAGE}")

    def read_rows(
        self, model_node: Delayed, shard_index: int, rows: Any, request: ShardRequest
    ) -> Delayed:
        """Return a block of one shard's rows, by local index, or of all if `rows` is None."""
        arguments = model_node, self.records[shard_index], rows, request.payload_names
        return dask.delayed(Shard.make_query_block)(self.tasks[shard_index], *arguments)

    def search_blocks(
        self, model: Any, request: ShardRequest, blocks: Sequence[Delayed]
    ) -> list[Delayed]:
        """Return each block's `ShardResult`. The tasks form one layer, as there can be many."""
        token, model_node, request_node = uuid4().hex, *map(make_shared_node, (model, request))
        model_ref, request_ref = TaskRef(model_node.key), TaskRef(request_node.key)
        layer: dict[Any, Task] = {}

        def add_task(name: str, function: Callable[..., Any], *args: Any) -> TaskRef:
            key = (f"vicino-{name}-{token}", len(layer))
            layer[key] = Task(key, function, *args)
            return TaskRef(key)

        def add_merge(results: list[TaskRef]) -> TaskRef:
            if len(results) == 1:
                return results[0]
            return add_task("merge", merge_shard_results, request_ref, *results)

        def search_group(group: slice, block: Delayed, bounds: TaskRef | None) -> TaskRef:
            args = request_ref, TaskRef(block.key), bounds
            return add_merge(
                [
                    add_task("search", Shard.search_block, TaskRef(s.key), model_ref, record, *args)
                    for s, record in zip(self.tasks[group], self.records[group], strict=True)
                ]
            )

        keys, groups, k = [], make_slices(len(self.tasks), MERGE_FAN_IN), request.params.k
        for block_index, block in enumerate(blocks):
            # One group of shards, in rotation, is searched first and bounds the others.
            first_group, bounds = groups[block_index % len(groups)], None
            first_result = search_group(first_group, block, None)
            if k is not None and len(groups) > 1:
                bounds = add_task("bounds", compute_search_bounds, k, first_result)
            level = [
                first_result if group is first_group else search_group(group, block, bounds)
                for group in groups
            ]
            while len(level) > 1:
                level = [add_merge(level[part]) for part in make_slices(len(level), MERGE_FAN_IN)]
            keys.append(level[0].key)
        sources = [model_node, request_node, *self.tasks, *blocks]
        graph = HighLevelGraph.from_collections(token, layer, sources)
        return [Delayed(key, graph, layer=token) for key in keys]


def index_partitions(
    model: Any, X: Any, y: Any, weights: Any
) -> tuple[DistributedIndex, list[ShardSummary]]:
    """DistributedIndex are results of tasks, which Dask runs again if their worker dies."""
    register_placement_plugin()
    parts, _ = zip_partitions(X, y, weights)
    name, shared_value = f"{SHARD_TASK_PREFIX}-{uuid4().hex}", make_shared_node(model)
    tasks = dask.persist(
        *(
            dask.delayed(make_shard)(n, shared_value, part, dask_key_name=(name, n))
            for n, part in enumerate(parts)
        )
    )
    summaries = dask.compute(*map(dask.delayed(_summarize_shard), tasks))
    if not (nonempty := [n for n, summary in enumerate(summaries) if summary is not None]):
        raise ValueError("X has no rows: all its partitions are empty.")
    summaries = [summaries[n] for n in nonempty]
    starts = compute_offsets(np.array([summary.row_count for summary in summaries]))
    shards = DistributedIndex(
        [tasks[n] for n in nonempty],
        starts,
        [ShardRecord(int(starts[n]), summary.checksums) for n, summary in enumerate(summaries)],
        compute_offsets(np.array([summary.weighted_count for summary in summaries])),
        all(summary.has_stable_order for summary in summaries),
    )
    return shards, summaries


def _summarize_shard(shard: Shard | None) -> ShardSummary | None:
    return None if shard is None else shard.make_summary()


def map_blocks(
    function: Callable[..., ndarray],
    shared_value: Any,
    columns: Sequence[Sequence[Delayed]],
    sizes: tuple[float, ...],
    meta: ndarray,
) -> da.Array:
    """Return the array whose chunk i is `function(shared_value, *(c[i] for c in columns))`."""
    name, shared_value = f"vicino-result-{uuid4().hex}", make_shared_node(shared_value)
    layer = {
        (name, n): Task(
            (name, n), function, *(TaskRef(node.key) for node in (shared_value, *nodes))
        )
        for n, nodes in enumerate(zip(*columns, strict=True))
    }
    sources = [shared_value, *(node for column in columns for node in column)]
    return make_array(HighLevelGraph.from_collections(name, layer, sources), name, sizes, meta)
