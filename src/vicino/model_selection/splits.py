"""Which rows are held out, and the models that predict them without having seen them."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, LeaveOneOut, check_cv
from sklearn.utils import check_random_state

from vicino.model_selection.duplicates import count_duplicates, find_duplicate_groups, merge_groups
from vicino.model_selection.model_queries import ModelQueries
from vicino.search.params import Queries, RowFilter
from vicino.utils.arrays import Rows, take_rows
from vicino.utils.hashing import hash_rows
from vicino.utils.parallel import get_thread_count


@dataclass(frozen=True)
class CVSplits:
    """Row indices for each fold. With no `trains`, each test row is predicted from all others."""

    tests: list[ndarray]
    trains: list[ndarray] | None
    groups: ndarray | None  # codes of the rows that are held out together
    max_k: int  # the fewest rows that any test row can find
    is_sample: bool  # whether `tests` hold only a sample of the held-out rows
    duplicate_count: int = 0  # rows that are held out with another row of which they are copies

    def iter_folds(self, model: Any) -> Iterator[tuple[ndarray, ModelQueries]]:
        """Yield each fold's test indices and its model, given a `model` fitted on all rows."""
        rows, targets = model._index.rows, model._targets
        if self.trains is None:
            test = self.tests[0]
            queries = rows if len(test) == rows.shape[0] else take_rows(rows, test)
            row_filter = RowFilter(test)
            if self.groups is not None:
                model, row_filter = _index_groups(model, self.groups, test)
            yield test, ModelQueries(model, Queries(queries, row_filter))
            return
        for train, test in zip(self.trains, self.tests, strict=True):
            train_rows, queries = take_rows(rows, train), take_rows(rows, test)
            if model.metric == "precomputed":
                train_rows, queries = train_rows[:, train], queries[:, train]
            weights = None if targets.weights is None else targets.weights[train]
            fold_model = _fit_clone(model, train_rows, targets.get_y(train), weights)
            yield test, ModelQueries(fold_model, Queries(queries))


def _fit_clone(model: Any, rows: Rows, y: ndarray, weights: ndarray | None) -> Any:
    model = clone(model)
    if isinstance(class_weight := getattr(model, "class_weight", None), dict):
        labels = set(y.ravel().tolist())  # a fold may lack a class that has a weight
        model.set_params(class_weight={c: w for c, w in class_weight.items() if c in labels})
    return model.fit(rows, y, weights)


def _index_groups(model: Any, groups: ndarray, test: ndarray) -> tuple[Any, RowFilter]:
    """Return a copy of `model`, and a filter under which no `test` row finds its own group."""
    # Identical rows are deduplicated only within a group. So rows that are alone in their groups
    # share one, which no query excludes, and each is excluded by its index.
    is_single = np.bincount(groups)[groups] == 1
    index_groups = np.where(is_single, groups.max() + 1, groups)
    index = model._build_index(model._index.rows, get_thread_count(model.n_jobs), index_groups)
    return model._copy_with(_index=index), RowFilter(
        test if is_single.any() else None, groups[test]
    )


def make_splits(
    model: Any,
    cv: Any,
    groups: Any,
    max_queries: int | None,
    random_state: Any,
    duplicate_groups: ndarray | None = None,
) -> CVSplits:
    """Return the folds of a model that was fitted on all rows. Rows of weight 0 are in none."""
    row_count = model.n_samples_fit_
    codes = None if groups is None else _encode_groups(groups, row_count)
    codes = merge_groups(codes, duplicate_groups)
    scored_rows = _find_scored_rows(model)
    check_scored_row_count(len(scored_rows))

    def count_active_rows(rows: ndarray) -> int:
        return model._index.is_active[rows].sum() if model._inactive_count else len(rows)

    if cv is None or isinstance(cv, LeaveOneOut):
        trains, tests = None, [scored_rows]
        excluded_count = 1 if codes is None else np.bincount(codes, model._index.is_active).max()
        max_k = row_count - model._inactive_count - excluded_count
    else:
        trains, tests = _run_splitter(model, cv, codes, scored_rows)
        max_k = min(map(count_active_rows, trains))
    fraction = min(1.0, (max_queries or np.inf) / sum(map(len, tests)))
    if fraction < 1:
        random = check_random_state(random_state)
        tests = [np.sort(random.permutation(t)[: max(1, round(fraction * len(t)))]) for t in tests]
    return CVSplits(
        tests, trains, codes, int(max_k), fraction < 1, count_duplicates(duplicate_groups)
    )


def check_scored_row_count(row_count: int) -> None:
    if row_count < 2:
        raise ValueError(f"Choosing k needs at least 2 rows, but X has n_samples = {row_count}.")


def find_scored_duplicates(model: Any) -> ndarray | None:
    """Return `find_duplicate_groups` for a fitted model's rows. A row of weight 0 is no copy."""
    rows, scored_rows = model._index.rows, _find_scored_rows(model)
    if model.metric == "precomputed":  # its columns are not features
        rows = hash_rows(rows)[:, None]
    if len(scored_rows) == rows.shape[0]:
        return find_duplicate_groups(rows, model._targets.values)
    groups = find_duplicate_groups(take_rows(rows, scored_rows), model._targets.values[scored_rows])
    if groups is None:
        return None
    labels = np.arange(rows.shape[0])
    labels[scored_rows] = len(labels) + groups
    return np.unique(labels, return_inverse=True)[1]


def _find_scored_rows(model: Any) -> ndarray:
    weights = model._targets.weights
    return np.arange(model.n_samples_fit_) if weights is None else np.flatnonzero(weights)


def _run_splitter(
    model: Any, cv: Any, groups: ndarray | None, scored_rows: ndarray
) -> tuple[list[ndarray], list[ndarray]]:
    """Return each split's training rows, and each split's test rows, among `scored_rows`."""
    # A splitter or a list of splits may refer to any row, but a number of folds cannot.
    rows = scored_rows if isinstance(cv, Integral) else np.arange(model.n_samples_fit_)
    y = model._targets.get_y(rows)
    if isinstance(cv, Integral) and groups is not None:
        cv = GroupKFold(cv)
    splitter = check_cv(cv, y, classifier=is_classifier(model))
    X = model._index.rows if len(rows) == model.n_samples_fit_ else rows
    pairs = list(splitter.split(X, y, None if groups is None else groups[rows]))
    if not pairs:
        raise ValueError("cv gave no splits.")
    if not all(len(side) for pair in pairs for side in pair):
        raise ValueError("cv gave a split with no training rows or no test rows.")
    is_scored = np.bincount(scored_rows, minlength=model.n_samples_fit_) > 0
    trains, tests = ([rows[pair[side]] for pair in pairs] for side in (0, 1))
    trains, tests = ([part[is_scored[part]] for part in side] for side in (trains, tests))
    if not all(map(len, trains + tests)):
        raise ValueError("sample_weight is 0 for all the training rows or test rows of a fold.")
    return trains, tests


def _encode_groups(groups: Any, row_count: int) -> ndarray:
    groups = np.asarray(groups)
    if groups.shape != (row_count,):
        raise ValueError(f"groups has shape {groups.shape}, but X has {row_count} rows.")
    try:
        names, codes = np.unique(groups, return_inverse=True)
        is_complete = (names == names).all()  # NaN is not
    except TypeError:
        is_complete = False
    if not is_complete:
        raise ValueError("groups must be all numbers or all text, with none missing.")
    if len(names) < 2:
        raise ValueError(
            "groups holds a single group, so leaving it out leaves no rows to learn from."
        )
    return codes
