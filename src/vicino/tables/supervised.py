"""The base class of the table classifier and regressor: fitting, validation and explanations."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from vicino.exceptions import TableError, TableWarning
from vicino.model_selection.duplicates import count_duplicates, find_duplicate_groups
from vicino.model_selection.grid import get_candidates
from vicino.model_selection.model_queries import ModelQueries
from vicino.search.params import Queries, RowFilter
from vicino.tables import inputs
from vicino.tables.base import TableBase
from vicino.tables.distances import fit_fixed_encoder
from vicino.tables.domain import TrainingDomain
from vicino.tables.encoding.search_embedding import SearchEmbedding, embed_values
from vicino.tables.encoding.table_encoder import TableEncoder
from vicino.tables.metric_learning.feature_weights import (
    compute_column_importances,
    fit_learned_encoder,
)
from vicino.tables.training_set import TrainingSet, make_canonical_order
from vicino.tables.tuning import tune_vote
from vicino.tables.validation import holdout
from vicino.tables.validation.leakage import find_leaking_columns, find_target_copies
from vicino.tables.validation.time_detection import detect_time_column, find_date_columns
from vicino.tables.validation.time_splits import convert_times
from vicino.utils.transaction import read_snapshot, update_atomically
from vicino.utils.warning import warn_caller

MIN_ROWS = 3  # one to hold out, and two to choose k from


class SupervisedTableBase(TableBase):
    _is_regression: ClassVar[bool]
    _vote_param_names: ClassVar[tuple[str, ...]]  # the parameters that go to `tune_vote`
    _conformal_class: ClassVar[Any]

    n_neighbors: Any
    time_column: str | None
    random_state: Any
    n_jobs: int | None

    def _encode_targets(self, y: ndarray) -> ndarray:
        return y.astype(float)

    def _decode_targets(self, y: ndarray) -> ndarray:
        return y

    @update_atomically
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Read the columns, learn their weights, tune k and the vote, and estimate the score.

        Parameters
        ----------
        X : pandas, polars or pyarrow table, dict of columns, or array
            The training table.
        y : array-like of shape (n_samples,), or the name of a column of X
            Rows with a missing target are left out, with a warning.
        groups : array-like of shape (n_samples,), or the name of a column of X, optional
            Rows of one group (a patient, a site) never predict each other while fitting.
        """
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        data = self._read_training_set(X, y, groups, seed)
        self.column_weights_ = self._resolve_column_weights(["learn", "equal"])
        self.n_duplicates_ = count_duplicates(data.duplicate_groups)
        distinct = data.drop_duplicates()
        self.giveaways_ = find_leaking_columns(
            self.columns_, distinct.values, distinct.targets, is_regression=self._is_regression
        )
        self.time_column_ = None if data.times is None else str(self.time_column)
        self.encoding_, self.search_ = self._fit_search(data, seed)
        if self.time_column == "auto" and (detected := self._detect_time_column(data)):
            self.time_column_, data = detected
            self.encoding_, self.search_ = self._fit_search(data, seed)
        self.validation_ = "random" if data.groups is None else "groups"
        self.validation_ = self.validation_ if data.times is None else "time"
        self._evaluate_holdout(data, seed)
        self._summarize_fit(seed)
        return self

    def _read_training_set(self, X: Any, y: Any, groups: Any, seed: int) -> TrainingSet:
        """Return the rows that have a target, in an order that depends on their contents alone."""
        table = inputs.validate_table(X)
        row_count = inputs.count_rows(table, MIN_ROWS)
        self.target_name_ = y if isinstance(y, str) else inputs.get_target_name(y) or "y"
        targets, rows = inputs.validate_targets(self, table, y, row_count, self._is_regression)
        if len(rows) < MIN_ROWS:
            raise TableError(f"Fitting needs {MIN_ROWS} rows with a target, but has {len(rows)}")
        encoded_targets = self._encode_targets(targets)

        copies = find_target_copies(table, targets, rows, self.target_name_)
        has_target = isinstance(y, str) or self.target_name_ in copies
        group_column = groups if isinstance(groups, str) else None
        if groups is not None:
            groups = inputs.encode_groups(table, groups, row_count, rows)
        target_column = self.target_name_ if has_target else None
        values = self._fit_columns(X, table, target_column, group_column, copies)
        times = None
        if self.time_column not in ("auto", None):
            times = convert_times(table, self.columns_, str(self.time_column))[rows]

        values = values if len(rows) == row_count else values[rows]
        contents = values if times is None else np.c_[values, times]
        order = make_canonical_order(contents, encoded_targets, groups, seed)
        data = TrainingSet(values, encoded_targets, groups, times=times).select_rows(order)
        contents = data.values if times is None else contents[order]
        data = replace(data, duplicate_groups=find_duplicate_groups(contents, data.targets))
        self._values, self._row_numbers = data.values, rows[order]
        self._check_feasible(data)
        return data

    def _get_min_neighbor_count(self) -> int:
        counts = [int(k) for k in get_candidates(self, "n_neighbors") if isinstance(k, Integral)]
        return min(counts, default=1)

    def _check_feasible(self, data: TrainingSet) -> None:
        for name in self._vote_param_names:  # so that an error names this class
            if getattr(self, name) is not None:
                get_candidates(self, name)
        groups, k = data.get_holdout_groups(), self._get_min_neighbor_count()
        max_k = len(data) - (1 if groups is None else np.bincount(groups).max())
        if k > max_k:
            problem = f"is {k}, but a held-out row has only {max_k} training rows to search"
            raise TableError(problem, parameter="n_neighbors")
        if data.times is not None and not holdout.make_forward_holdout(data, k):
            raise TableError(
                f"has too few distinct times to predict later rows from {max(k, 2)} earlier ones",
                parameter="time_column",
                column=str(self.time_column),
            )

    def _detect_time_column(self, data: TrainingSet) -> tuple[str, TrainingSet] | None:
        """Return a date column that random validation leaks through, and `data` with its times."""
        if not (date_columns := find_date_columns(self.columns_)):
            return None
        estimator = self.search_.best_estimator_
        name = detect_time_column(estimator, self.encoding_, data.drop_duplicates(), date_columns)
        if name is None:
            return None
        data = replace(data, times=data.values[:, date_columns[name]])
        is_feasible = holdout.make_forward_holdout(data, self._get_min_neighbor_count())
        return (name, data) if is_feasible else None

    @property
    def _uses_metric_learning(self) -> bool:
        return self.column_weights == "learn" and self.distance == "mixed"

    def _fit_search(self, data: TrainingSet, seed: int) -> tuple[TableEncoder, Any]:
        """Run every step that sees the targets."""
        if self._uses_metric_learning:
            encoder = fit_learned_encoder(
                self.columns_,
                data.drop_duplicates(),
                is_regression=self._is_regression,
                time_column=self.time_column_,
                seed=seed,
                n_jobs=self.n_jobs,
            )
        else:
            encoder = fit_fixed_encoder(
                self.columns_, data.values, self.distance, self.column_weights_
            )
        params = {name: getattr(self, name) for name in (*self._vote_param_names, "n_jobs")}
        params |= {"metric": SearchEmbedding.from_encoder(encoder).metric, "random_state": seed}
        points = embed_values(encoder, data.values)
        min_k = self._get_min_neighbor_count()
        return encoder, tune_vote(points, data, min_k, is_regression=self._is_regression, **params)

    def _evaluate_holdout(self, data: TrainingSet, seed: int) -> None:
        """Score and calibrate on rows that are kept out of a whole fit."""
        splits = holdout.make_forward_holdout(data, self._get_min_neighbor_count())
        splits = splits or holdout.make_random_holdout(data, seed)
        y = data.targets
        predictions, baselines = np.empty_like(y), np.empty_like(y)
        true_class_votes = np.empty(len(y))

        def fit_folds() -> Iterator[tuple[ModelQueries, ndarray]]:
            for train, test in splits:
                training, queries = data.select_rows(train), data.values[test]
                is_empty = np.isnan(training.values).all(axis=0)  # known only in held-out rows
                training.values[:, is_empty] = queries[:, is_empty] = 0
                encoder, search = self._fit_search(training, seed)
                points = embed_values(encoder, queries)
                predictions[test] = search.predict(points)
                if self._is_regression:
                    baselines[test] = y[train].mean()
                else:
                    baselines[test] = np.bincount(y[train]).argmax()
                    is_true_class = search.classes_ == y[test, None]
                    true_class_votes[test] = (search.predict_proba(points) * is_true_class).sum(1)
                yield ModelQueries(search.best_estimator_, Queries(points)), y[test]

        min_train_size = min(len(train) for train, _ in splits)
        self._calibration = self._conformal_class.from_folds(
            fit_folds(), self.search_.n_neighbors_, min_train_size
        )
        test_rows = np.concatenate([test for _, test in splits])
        self._fit_probabilities(y, test_rows, true_class_votes)
        self.estimated_score_, self.estimated_score_error_ = holdout.compute_score(
            y[test_rows],
            predictions[test_rows],
            holdout.get_blocks(data, test_rows),
            self._is_regression,
        )
        self.baseline_score_, _ = holdout.compute_score(
            y[test_rows], baselines[test_rows], None, self._is_regression
        )
        test_rows = test_rows[np.argsort(self._row_numbers[test_rows])]
        self.held_out_ = holdout.HeldOut(
            self._row_numbers[test_rows],
            self._decode_targets(y[test_rows]),
            self._decode_targets(predictions[test_rows]),
        )

    def _fit_probabilities(self, y: ndarray, test_rows: ndarray, true_class_votes: ndarray) -> None:
        """Calibrate `predict_proba`, if there is one, on the rows at the indices `test_rows`."""

    def _summarize_fit(self, seed: int) -> None:
        best = self.search_.best_estimator_.get_params()
        self.best_params_ = {
            name: best[name] for name in self._vote_param_names if name != "vote_ties"
        }
        self.n_neighbors_, self.n_samples_fit_ = self.search_.n_neighbors_, len(self._row_numbers)
        if self._uses_metric_learning:
            self.column_weights_ = compute_column_importances(self.encoding_, self._values, seed)
        self._domain = TrainingDomain.fit(self.columns_, self._values, self.column_weights_)
        if self.n_duplicates_:
            problem = (
                f"{self.n_duplicates_:,} rows are duplicates of other rows. Duplicates are held "
                "out together, so that the score describes new rows"
            )
            warn_caller(TableWarning(problem))
        for name in self.giveaways_:
            problem = (
                "almost determines the target, which suggests target leakage. If it is unknown at "
                "prediction time, the score is too high"
            )
            warn_caller(TableWarning(problem, column=name, suggestion=("kinds", {name: "ignored"})))

    def _encode_queries(self, X: Any) -> tuple[ndarray, ndarray]:
        """Return the points to search for, and a mask of those outside the training domain."""
        values = self._convert_queries(X)
        return embed_values(self.encoding_, values), self._domain.detect_outside_rows(values)

    @read_snapshot
    def predict(self, X: Any) -> ndarray:
        """Predict each row. Columns are matched by name, and extra columns are ignored."""
        points, _ = self._encode_queries(X)
        return self._decode_targets(self.search_.predict(points))

    @read_snapshot
    def explain(self, X: Any) -> Any:
        """Return the votes behind each prediction.

        Returns
        -------
        data frame
            A row for each query and neighbor, nearest first: `query` and `neighbor` (row
            numbers), `distance`, `target`, `share` of the vote, the neighbor's `value_<column>`,
            and each `part_<column>`. The parts add up to the distance.
        """
        values = self._convert_queries(X)
        self._domain.detect_outside_rows(values)
        return self._explain_votes(values, None, X)

    @read_snapshot
    def explain_rows(self, rows: Any) -> Any:
        """Return `explain` for training rows, by row number. No row is its own neighbor."""
        check_is_fitted(self)
        rows, order = np.atleast_1d(rows), np.argsort(self._row_numbers)
        if (unknown := rows[~np.isin(rows, self._row_numbers)]).size:
            raise TableError(f"holds {unknown[0]}, which is not a training row", parameter="rows")
        indices = order[self._row_numbers.searchsorted(rows, sorter=order)]
        return self._explain_votes(self._values[indices], indices, None)

    def _explain_votes(self, values: ndarray, excluded_rows: ndarray | None, like: Any) -> Any:
        queries = Queries(embed_values(self.encoding_, values), RowFilter(excluded_rows))
        columns = self.search_.best_estimator_._collect_votes(queries)
        query_indices = columns["query"]
        columns["target"] = self._decode_targets(columns["target"])
        if excluded_rows is not None:
            columns["query"] = self._row_numbers[excluded_rows[query_indices]]
        return self._build_explanation(columns, values[query_indices], like)

    @read_snapshot
    def plot(self, ax: Any = None, score: str = "score") -> Any:
        """Plot the score against k, as the CV estimators do, and return the axes."""
        check_is_fitted(self)
        return self.search_.plot(ax, score)

    @read_snapshot
    def plot_weights(self, ax: Any = None, top: int = 25) -> Any:
        """Plot the `top` largest of `column_weights_`, and return the axes."""
        from vicino.plots import plot_column_weights  # imports Matplotlib

        check_is_fitted(self)
        return plot_column_weights(self.column_weights_, ax, top)
