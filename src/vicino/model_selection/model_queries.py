"""A fitted k-nearest estimator together with queries, such as the test rows of a fold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy import ndarray

from vicino.prediction.predictor import WeightedNeighbors
from vicino.search.neighbors import Neighbors, ResultHandler
from vicino.search.params import Queries, SearchParams


@dataclass(frozen=True)
class ModelQueries:
    """Searches once at a large k, and votes at any smaller k from that result."""

    model: Any
    queries: Queries

    def __len__(self) -> int:
        return self.queries.rows.shape[0]

    def replace_vote_params(self, **params: Any) -> ModelQueries:
        """Return the same fitted model and queries, with other parameters for the vote."""
        return ModelQueries(self.model._copy_with(**params), self.queries)

    def make_predictor(self, k: int | None) -> Any:
        """Return the model's predictor at `k`. With None, every neighbor given to it votes."""
        return self.model._make_predictor(self.model._get_vote_params(k))

    def make_search_params(self, k: int) -> SearchParams:
        return self.make_predictor(k).make_search_params(self.queries.row_filter)

    def run_search(self, k: int, handle_result: ResultHandler) -> None:
        self.model._run_search(self.queries.rows, self.make_search_params(k), handle_result)

    def iter_votes(
        self, predictor: Any, query_indices: ndarray, neighbors: Neighbors
    ) -> Iterator[WeightedNeighbors]:
        """Yield the votes of `predictor`, from a result with at least its k neighbors."""
        neighbors = predictor.make_search_params().truncate_result(neighbors)
        return predictor.iter_votes(self.queries, query_indices, neighbors)
