"""Predictions for many values of k in one pass, for weights that do not depend on k.

The estimators' voting code defines the results for one k. These kernels compute the same results
with running sums. Their inputs are in CSR form: `offsets` is (query_count + 1,) intp, and each
query has at least one entry, in ascending order of distance.
"""

from typing import Any, NamedTuple

from vicino.kernels.jit import kernel


class TieBoundaries(NamedTuple):
    """The entries [starts, stops) that tie with the k-th neighbor. Each is (query_count, k_count).

    Entries before them have their full weight, and tied entries `tie_weights` times theirs. So a
    weighted sum is `(1 - tie_weight) * sum(before starts) + tie_weight * sum(before stops)`.
    """

    starts: Any  # int32
    stops: Any  # int32
    tie_weights: Any  # float64


@kernel
def find_tie_boundaries(
    offsets: Any,
    distances: Any,
    multiplicities: Any,
    ks: Any,
    tie_tolerance: float,
    ties: TieBoundaries,
) -> None:
    """Fill `ties`. `tie_tolerance` is relative; if it is negative, no two entries tie.

    distances: (entry_count,) float64.
    multiplicities: (entry_count,) integers. The number of rows that each entry stands for.
    ks: (k_count,) integers, ascending.
    """
    for query in range(len(offsets) - 1):
        kth = tie_start = tie_stop = offsets[query]
        stop, rows_before_kth, rows_before_start, rows_before_stop = offsets[query + 1], 0, 0, 0
        for k_index in range(len(ks)):
            while kth + 1 < stop and rows_before_kth + multiplicities[kth] < ks[k_index]:
                rows_before_kth += multiplicities[kth]
                kth += 1
            margin = abs(distances[kth]) * tie_tolerance
            while tie_start < kth and (
                tie_tolerance < 0 or distances[tie_start] < distances[kth] - margin
            ):
                rows_before_start += multiplicities[tie_start]
                tie_start += 1
            while tie_stop <= kth or (
                tie_tolerance >= 0
                and tie_stop < stop
                and distances[tie_stop] <= distances[kth] + margin
            ):
                rows_before_stop += multiplicities[tie_stop]
                tie_stop += 1
            ties.starts[query, k_index], ties.stops[query, k_index] = tie_start, tie_stop
            tie_weight = (ks[k_index] - rows_before_start) / (rows_before_stop - rows_before_start)
            ties.tie_weights[query, k_index] = min(tie_weight, 1.0)


@kernel
def compute_weighted_means(
    offsets: Any, targets: Any, weights: Any, ties: TieBoundaries, means: Any
) -> None:
    """Compute the weighted mean of the neighbors' targets, for each query and k.

    targets, weights: (entry_count,) float64.
    means: (query_count, k_count) float64, output.
    """
    for query in range(len(means)):
        tie_start = tie_stop = offsets[query]
        sum_to_start = weight_to_start = sum_to_stop = weight_to_stop = 0.0
        for k_index in range(means.shape[1]):
            while tie_start < ties.starts[query, k_index]:
                sum_to_start += weights[tie_start] * targets[tie_start]
                weight_to_start += weights[tie_start]
                tie_start += 1
            while tie_stop < ties.stops[query, k_index]:
                sum_to_stop += weights[tie_stop] * targets[tie_stop]
                weight_to_stop += weights[tie_stop]
                tie_stop += 1
            tie_weight = ties.tie_weights[query, k_index]
            weighted_sum = (1 - tie_weight) * sum_to_start + tie_weight * sum_to_stop
            weight_sum = (1 - tie_weight) * weight_to_start + tie_weight * weight_to_stop
            means[query, k_index] = weighted_sum / weight_sum


@kernel
def select_classes(
    offsets: Any,
    classes: Any,
    weights: Any,
    tie_break_distances: Any,
    true_classes: Any,
    ties: TieBoundaries,
    tolerances: tuple[float, float],
    scratch: tuple[Any, Any, Any],
    outputs: tuple[Any, Any, Any],
) -> None:
    """Select the class with the largest weight sum, for each query and k.

    Among tied classes, the one whose first entry has the smallest tie-break distance is selected,
    and then the one with the smallest code. Only the classes among a query's neighbors get a slot,
    so the cost does not depend on `class_count`.

    classes: (entry_count,) integer class codes.
    weights: (entry_count,) float64.
    tie_break_distances: (entry_count,) float64. The distances, or zeros to break ties by code.
    true_classes: (query_count,) integer class codes, negative for an unknown class.
    tolerances: the relative tolerances for tied weight sums and for tied distances.
    scratch: (class_count,) int64 filled with -1; (class_count,) int32; (4, class_count) float64.
    outputs: each (query_count, k_count). The selected class, the true class's probability, and the
        sum of the squared probabilities.
    """
    class_slots, slot_classes, slot_values = scratch
    predictions, true_probabilities, squared_probability_sums = outputs
    weights_to_start, weights_to_stop = slot_values[0], slot_values[1]
    class_weights, min_distances = slot_values[2], slot_values[3]
    for query in range(len(true_classes)):
        tie_start = tie_stop = offsets[query]
        slot_count = 0
        for k_index in range(predictions.shape[1]):
            while tie_stop < ties.stops[query, k_index]:
                if class_slots[classes[tie_stop]] < 0:
                    code = classes[tie_stop]
                    class_slots[classes[tie_stop]], slot_classes[slot_count] = slot_count, code
                    distance = tie_break_distances[tie_stop]
                    weights_to_start[slot_count], weights_to_stop[slot_count] = 0, 0
                    min_distances[slot_count] = distance
                    slot_count += 1
                weights_to_stop[class_slots[classes[tie_stop]]] += weights[tie_stop]
                tie_stop += 1
            while tie_start < ties.starts[query, k_index]:
                weights_to_start[class_slots[classes[tie_start]]] += weights[tie_start]
                tie_start += 1
            tie_weight = ties.tie_weights[query, k_index]
            weight_sum, squared_sum, max_weight = 0.0, 0.0, 0.0
            for slot in range(slot_count):
                weight = (1 - tie_weight) * weights_to_start[slot]
                weight += tie_weight * weights_to_stop[slot]
                class_weights[slot] = weight
                weight_sum, squared_sum = weight_sum + weight, squared_sum + weight * weight
                max_weight = max(max_weight, weight)
            nearest_slot = -1  # slots are in ascending order of `min_distances`
            for slot in range(slot_count):
                if class_weights[slot] >= max_weight * (1 - tolerances[0]):
                    if nearest_slot < 0:
                        nearest_slot, predictions[query, k_index] = slot, slot_classes[slot]
                    elif min_distances[slot] / (1 + tolerances[1]) <= min_distances[nearest_slot]:
                        selected = predictions[query, k_index]
                        predictions[query, k_index] = min(selected, slot_classes[slot])
            true_slot = class_slots[true_classes[query]] if true_classes[query] >= 0 else -1
            probability = class_weights[true_slot] / weight_sum if true_slot >= 0 else 0.0
            true_probabilities[query, k_index] = probability
            squared_probability_sums[query, k_index] = squared_sum / (weight_sum * weight_sum)
        for slot in range(slot_count):
            class_slots[slot_classes[slot]] = -1
