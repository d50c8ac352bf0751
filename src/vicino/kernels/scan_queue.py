"""The scan's refinement step: estimating the distances of the hits and pushing them as candidates.

A hit is a (query, row) pair that passed the filter. Hits are queued while their rows are
prefetched, and are then refined in batches. A `slot` is a query's index in the workspace's arrays.
"""

from vicino.kernels.candidates import CandidateBuffers, push_candidate
from vicino.kernels.codegen.control_flow import emit_if, emit_range
from vicino.kernels.codegen.memory import ArrayRef, Variable
from vicino.kernels.codegen.staging import staged
from vicino.kernels.codegen.vector import F64, Vec, make_constant
from vicino.kernels.distance import estimate_distance, prefetch_row, to_distance_if_safe
from vicino.kernels.filters import DistanceFilter, Float32Filter
from vicino.kernels.norms import Norm
from vicino.kernels.scan_tile import ScanWorkspace


@staged()
def update_filter_params(
    norm: Norm, distance_filter: DistanceFilter, threshold: Vec, workspace: ScanWorkspace, slot: Vec
) -> None:
    distance_filter.set_params(norm, threshold, workspace.codes, slot, workspace.filter_params)


@staged()
def append_hit(
    distance_filter: DistanceFilter,
    points: ArrayRef,
    workspace: ScanWorkspace,
    index: Vec,
    slot: Vec,
    row: Vec,
    accumulator_index: Vec,
) -> None:
    """Write a hit of the last tile at `index` of the queue."""
    workspace.queue[0, index], workspace.queue[1, index] = slot, row
    if isinstance(distance_filter, Float32Filter):
        workspace.queued_accumulators[index] = workspace.accumulators[0, accumulator_index]
    else:
        prefetch_row(points, row)


@staged()
def flush_queue(
    norm: Norm,
    distance_filter: DistanceFilter,
    accumulator_error: Vec,
    points: ArrayRef,
    queries: ArrayRef,
    workspace: ScanWorkspace,
    buffers: CandidateBuffers,
    queue_length: Vec,
    should_update_params: Vec,
) -> None:
    """Push the first `queue_length` hits to `buffers`, with their approximate distances.

    A float filter's accumulator supplies the distance if it is accurate to the relative
    `accumulator_error`. Otherwise the distance is computed from `points`.
    """
    queue = workspace.queue
    for index in emit_range(0, queue_length):
        slot, row = queue[0, index], queue[1, index]
        query, distance = workspace.query_indices[slot], Variable(make_constant(-1, F64))
        if isinstance(distance_filter, Float32Filter):
            estimate = to_distance_if_safe(norm, workspace.queued_accumulators[index])
            query_error = workspace.codes.errors[slot]
            is_accurate = distance_filter.is_accurate(estimate, accumulator_error, query_error)
            distance.current = is_accurate.select_lanes(estimate, -1)
        else:
            prefetch_row(points, queue[1, (index + 4).min(queue_length - 1)])
        with emit_if(distance.current < 0):
            next_row = queue[1, (index + 1).min(queue_length - 1)]
            distance.current = estimate_distance(norm, points, row, queries, query, next_row)
        push_candidate(buffers, query, row, distance.current)
        with emit_if(should_update_params):
            threshold = buffers.state[query].threshold
            update_filter_params(norm, distance_filter, threshold, workspace, slot)
