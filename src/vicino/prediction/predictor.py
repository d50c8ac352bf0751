"""Predictors: the training targets and the vote's parameters, applied to any neighbors."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from vicino.prediction import aggregation, voting
from vicino.prediction.targets import ClassificationTargets, RegressionTargets, Targets
from vicino.prediction.weights import VoteParams, compute_weights
from vicino.search.neighbors import Neighbors
from vicino.search.params import NO_FILTER, NeighborSource, Queries, RowFilter, SearchParams

MAX_ELEMENTS_PER_BATCH = 1 << 20


class WeightedNeighbors(NamedTuple):
    """The votes of some queries, each of which has at least one neighbor."""

    query_indices: ndarray  # (query_count,), among the queries of the call
    neighbors: Neighbors
    targets: ndarray  # (entry_count, output_count), numbers or class codes
    weights: ndarray | None  # (entry_count,), or None if all are equal


@dataclass(slots=True)
class Predictor[T: Targets](ABC):
    """Weights the neighbors that `source` finds. Subclasses turn the weights into predictions."""

    targets: T
    source: NeighborSource
    params: VoteParams

    def make_search_params(
        self, row_filter: RowFilter = NO_FILTER, needs_exact_order: bool = True
    ) -> SearchParams:
        """Return the parameters of the cheapest search that serves this vote."""
        k, radius, _, ties, _ = self.params
        if ties == "first":
            return SearchParams(k, radius, "first", needs_exact_order, row_filter)
        mode: Any = "grouped" if self._can_group_duplicates() else "ties"
        return SearchParams(k, radius, mode, needs_exact_order, row_filter)

    def iter_votes(
        self, queries: Queries, query_indices: ndarray, neighbors: Neighbors
    ) -> Iterator[WeightedNeighbors]:
        """Weight a partial result in batches of bounded memory.

        Rows at an infinite distance do not vote. In a radius vote, a query with no neighbor is
        skipped.
        """
        if len(query_indices) == 1 and len(neighbors.rows) and neighbors.distances[-1] < np.inf:
            yield self.weight_neighbors(queries, query_indices, neighbors)
            return
        neighbors = neighbors.filter_entries(neighbors.distances < np.inf)
        if not neighbors.sizes.all():
            if self.params.k is not None:
                raise ValueError(
                    f"Row {query_indices[neighbors.sizes.argmin()]} of X has no neighbor: its "
                    "distance to every training row is undefined, or too large for a float."
                )
            nonempty = np.flatnonzero(neighbors.sizes)
            query_indices, neighbors = query_indices[nonempty], neighbors.select_queries(nonempty)
        element_counts = self._count_elements(queries)
        for subset, batch in neighbors.split_queries(MAX_ELEMENTS_PER_BATCH, *element_counts):
            yield self.weight_neighbors(queries, query_indices[subset], batch)

    def weight_neighbors(
        self, queries: Queries, query_indices: ndarray, neighbors: Neighbors
    ) -> WeightedNeighbors:
        """Weight a partial result in which every query has neighbors, all at finite distances."""
        excluded_rows = queries.row_filter.excluded_rows
        targets, sample_weights = self.targets.gather_entries(
            neighbors,
            self.source.duplicates,
            None if excluded_rows is None else excluded_rows[query_indices],
        )
        unweighted = WeightedNeighbors(query_indices, neighbors, targets, sample_weights)
        weights = self._compute_weights(queries, unweighted)
        return WeightedNeighbors(query_indices, neighbors, targets, weights)

    def _can_group_duplicates(self) -> bool:
        return True

    @abstractmethod
    def _compute_weights(self, queries: Queries, votes: WeightedNeighbors) -> ndarray | None:
        """Return the final weights, given `votes` that hold the sample weights."""

    @abstractmethod
    def _count_elements(self, queries: Queries) -> tuple[int, int]:
        """Return how many array elements the vote needs for each query, and for each entry."""


@dataclass(slots=True)
class ClassPredictor(Predictor[ClassificationTargets]):
    class_weight: Any
    vote_ties: str

    def has_equal_weights(self) -> bool:
        """Return whether only the set of neighbors matters to the sums, not their distances."""
        is_unweighted = self.class_weight is None and self.targets.weights is None
        return is_unweighted and self.params.weights in (None, "uniform")

    def _compute_weights(self, queries: Queries, votes: WeightedNeighbors) -> ndarray | None:
        weights = votes.weights
        for output, by_class in enumerate(self.targets.compute_class_weights(self.class_weight)):
            codes = votes.targets[:, output]
            factors = by_class[codes]
            if self.class_weight == "balanced" and queries.row_filter is not NO_FILTER:
                entry_queries = votes.neighbors.repeat_per_entry(votes.query_indices)
                row_filter = queries.row_filter.select_queries(entry_queries)
                factors = factors * self.targets.compute_rebalancing(
                    output, codes, row_filter, self.source.groups
                )
            weights = factors if weights is None else weights * factors
        return compute_weights(votes.neighbors, self.params, weights)

    def _count_elements(self, queries: Queries) -> tuple[int, int]:
        return max(map(len, self.targets.classes)), len(self.targets.classes)

    def sum_class_weights(self, votes: WeightedNeighbors, output: int) -> ndarray:
        """Return sums[query, class]."""
        codes, class_count = votes.targets[:, output], len(self.targets.classes[output])
        return voting.sum_class_weights(votes.neighbors, codes, votes.weights, class_count)

    def compute_probabilities(self, votes: WeightedNeighbors, output: int) -> ndarray:
        sums = self.sum_class_weights(votes, output)
        return sums / np.add.reduce(sums, 1, keepdims=True)

    def select_classes(self, votes: WeightedNeighbors, output: int, sums: ndarray) -> ndarray:
        """Return each query's class code, given the result of `sum_class_weights`."""
        _, neighbors, targets, weights = votes
        return voting.select_classes(neighbors, targets[:, output], weights, sums, self.vote_ties)

    def predict_codes(self, votes: WeightedNeighbors, output: int) -> ndarray:
        """Return each query's class code."""
        _, neighbors, targets, weights = votes
        if len(targets) == len(neighbors):  # each query has one neighbor
            return targets[:, output]
        if len(self.targets.classes[output]) <= 32 + len(targets) // len(neighbors):
            return self.select_classes(votes, output, self.sum_class_weights(votes, output))
        # Queries that are searched together are near each other, so few classes occur.
        occurs = np.bincount(targets[:, output]) > 0
        classes, codes = np.flatnonzero(occurs), (occurs.cumsum() - 1)[targets[:, output]]
        sums = voting.sum_class_weights(neighbors, codes, weights, len(classes))
        return classes[voting.select_classes(neighbors, codes, weights, sums, self.vote_ties)]


@dataclass(slots=True)
class RegressionPredictor(Predictor[RegressionTargets]):
    aggregate: str
    ridge: float

    def _can_group_duplicates(self) -> bool:
        """A median needs each target, but groups that were formed for a mean have only theirs."""
        return not (self.aggregate == "median" and self.targets.can_average)

    def _compute_weights(self, queries: Queries, votes: WeightedNeighbors) -> ndarray | None:
        query_indices, neighbors, _, sample_weights = votes
        weights = compute_weights(neighbors, self.params, sample_weights)
        if self.aggregate != "linear":
            return weights
        differences = self.source.compute_differences(neighbors, queries.rows[query_indices])
        return aggregation.compute_linear_weights(neighbors, differences, weights, self.ridge)

    def _count_elements(self, queries: Queries) -> tuple[int, int]:
        difference_count = queries.rows.shape[1] if self.aggregate == "linear" else 0
        return 1, self.targets.values.shape[1] + difference_count

    def predict_values(self, votes: WeightedNeighbors) -> ndarray:
        """Return predictions[query, output]."""
        if self.aggregate == "median":
            return aggregation.compute_median(*votes[1:])
        return aggregation.compute_mean(*votes[1:])
