"""Similar rows of a table, with no target."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from vicino.estimators.parameters import store_parameters
from vicino.estimators.unsupervised import NearestNeighbors
from vicino.tables.base import TableBase
from vicino.tables.distances import fit_fixed_encoder
from vicino.tables.encoding.search_embedding import SearchEmbedding, embed_values
from vicino.tables.inputs import count_rows, validate_table
from vicino.utils.transaction import read_snapshot, update_atomically


class TableNeighbors(TableBase):
    """Find the rows of a table that are most similar to each query.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default number of neighbors of a query.
    column_weights : "equal" or dict, default="equal"
        A dict maps column names to factors on their differences. An omitted column has 1.
    kinds, id_column, distance, n_jobs
        As in `TableClassifier`.

    Attributes
    ----------
    columns_, column_weights_, table_
        As in `TableClassifier`.
    """

    n_neighbors: int
    n_jobs: int | None

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        kinds: Any = None,
        id_column: str | None = None,
        distance: str = "mixed",
        column_weights: Any = "equal",
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    @update_atomically
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of a data frame or an array. `y` is not used."""
        table = validate_table(X)
        count_rows(table, min_row_count=2)
        values = self._fit_columns(X, table)
        weights = self.column_weights_ = self._resolve_column_weights(["equal"])
        encoder = fit_fixed_encoder(self.columns_, values, self.distance, weights)
        self.search_ = NearestNeighbors(
            n_neighbors=self.n_neighbors,
            metric=SearchEmbedding.from_encoder(encoder).metric,
            n_jobs=self.n_jobs,
        ).fit(embed_values(encoder, values))
        self.encoding_, self._values, self._row_numbers = encoder, values, np.arange(len(values))
        return self

    @read_snapshot
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return distances and row numbers, nearest first.

        `X=None` queries each training row, which is then not its own neighbor.
        """
        check_is_fitted(self)
        points = None if X is None else embed_values(self.encoding_, self._convert_queries(X))
        return self.search_.kneighbors(points, n_neighbors, return_distance)

    @read_snapshot
    def explain(self, X: Any = None, n_neighbors: int | None = None) -> Any:
        """Return `kneighbors` as a data frame, like `TableClassifier.explain`."""
        check_is_fitted(self)
        values = self._values if X is None else self._convert_queries(X)
        points = None if X is None else embed_values(self.encoding_, values)
        distances, rows = self.search_.kneighbors(points, n_neighbors)
        query = np.arange(len(rows)).repeat(rows.shape[1])
        columns = {"query": query, "neighbor": rows.ravel(), "distance": distances.ravel()}
        return self._build_explanation(columns, values[query], X)
