"""The base class of the table estimators: it converts columns, and explains distances."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from numpy import ndarray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from vicino.exceptions import TableError
from vicino.prediction.explanation import make_frame
from vicino.tables.conversion import SeriesByName, is_nested
from vicino.tables.encoding.table_encoder import TableEncoder
from vicino.tables.inputs import count_rows, get_series, validate_table
from vicino.tables.raw_columns import RawColumn
from vicino.tables.schema import convert_table
from vicino.tables.type_inference import infer_columns


class TableBase(BaseEstimator):
    kinds: Any
    id_column: str | None
    distance: str
    column_weights: Any

    encoding_: TableEncoder
    column_weights_: dict[str, float]
    _values: ndarray  # (row_count, value_count), in the order in which the search holds the rows
    _row_numbers: ndarray  # of those rows in the training table

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit_columns(
        self,
        X: Any,
        table: SeriesByName,
        target_column: str | None = None,
        group_column: str | None = None,
        target_copies: Sequence[str] = (),
    ) -> ndarray:
        """Infer the columns of `table`, which holds those of `X`, and return its values.

        The target, group and id columns are not compared. Nor are `target_copies`, unless `kinds`
        declares them.
        """
        kinds = {} if self.kinds is None else self.kinds
        if not isinstance(kinds, Mapping):
            problem = f"must be a dict from column names to kinds, not {kinds!r}"
            raise TableError(problem, parameter="kinds")
        id_column = None if self.id_column is None else str(self.id_column)
        if id_column is not None:
            get_series(table, id_column, "id_column")
        declared_names = set(map(str, kinds))
        reasons = {n: "equal to the target" for n in target_copies if n not in declared_names}
        roles = {id_column: "the id", group_column: "the groups", target_column: "the target"}
        reasons |= {name: role for name, role in roles.items() if name is not None}
        self.columns_ = infer_columns(table, kinds, reasons)
        self._input_names = [name for name in table if name != target_column]

        # Other columns may hold personal data, which the model must not retain.
        if id_column is None:
            id_column = next((column.name for column in self.columns_ if column.is_row_id), None)
        compared_names = (
            n for column in self.columns_ if column.width for n in column.source_names
        )
        stored_names = {id_column, group_column, *compared_names}
        self.table_ = {
            name: RawColumn.from_series(table[name])
            for name in self._input_names
            if name in stored_names and not is_nested(table[name])
        }
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = len(self._input_names)
        if nw.dependencies.is_into_dataframe(X):
            self.feature_names_in_ = np.array(self._input_names, object)
        return convert_table(table, self.columns_)

    def _resolve_column_weights(self, choices: Sequence[str]) -> dict[str, float]:
        """Return the weights that `column_weights` sets, with 1 for the other compared columns."""
        weights = self.column_weights
        if isinstance(weights, str) and weights in choices:
            weights = {}
        if not isinstance(weights, Mapping):
            problem = f"must be a dict or one of {choices}, not {weights!r}"
            raise TableError(problem, parameter="column_weights")
        defaults = {column.name: 1.0 for column in self.columns_ if column.width}
        return defaults | {str(name): float(weight) for name, weight in weights.items()}

    def _convert_queries(self, X: Any) -> ndarray:
        check_is_fitted(self)
        table = validate_table(X, self._input_names, type(self).__name__)
        if table and not count_rows(table, min_row_count=0):
            raise TableError("has no rows", parameter="X")
        return convert_table(table, self.columns_)

    def _build_explanation(self, pairs: dict[str, ndarray], query_values: ndarray, X: Any) -> Any:
        """Return `pairs` with their raw values and contributions, as a data frame like `X`.

        `pairs` and `query_values` have a row for each pair of a query and a neighbor.
        `pairs["neighbor"]` holds indices into `_values`.
        """
        indices, distances, encoder = pairs["neighbor"], pairs["distance"], self.encoding_
        contributions = encoder.compute_contributions(query_values, self._values[indices])
        contributions /= np.where(distances > 0, distances, 1)[:, None] ** (encoder.p - 1)
        rows = self._row_numbers[indices]
        columns = pairs | {"neighbor": rows}
        columns |= {f"value_{name}": column[rows] for name, column in self.table_.items()}
        for name, contribution in zip(encoder.column_names, contributions.T, strict=True):
            columns[f"part_{name}"] = contribution
        return make_frame(columns, X)
