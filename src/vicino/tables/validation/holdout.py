"""The estimated score: the whole fit is repeated without some rows, and then predicts them."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from vicino.tables.training_set import TrainingSet
from vicino.tables.validation.time_splits import Split, assign_periods, make_forward_splits

FORWARD_SPLIT_COUNT, ERROR_PERIOD_COUNT = 4, 12
MAX_TEN_FOLD_ROWS = 200  # five folds would leave so small a table too few training rows
MIN_TEST_ROWS, MIN_TEST_GROUPS = 2000, 30  # no further fold is fitted once both are reached
MAX_TEST_ROWS = 5000


@dataclass
class HeldOut:
    """Predictions for rows that were held out from the model that made them."""

    rows: ndarray  # their numbers in the training table, ascending
    targets: ndarray
    predictions: ndarray


def make_forward_holdout(data: TrainingSet, min_neighbor_count: int) -> list[Split]:
    """Return splits that test the last periods, or none if `data` has no times."""
    splits = make_forward_splits(data, FORWARD_SPLIT_COUNT, max(min_neighbor_count, 2))
    return [(train, test[: MAX_TEST_ROWS // len(splits)]) for train, test in splits]


def get_blocks(data: TrainingSet, test_rows: ndarray) -> ndarray | None:
    """Return codes of the blocks of `test_rows` rows whose errors are independent of each other."""
    if data.times is not None and np.ptp(data.times[test_rows]):
        return assign_periods(data.times[test_rows], ERROR_PERIOD_COUNT)
    groups = data.get_holdout_groups()
    return None if groups is None else groups[test_rows]


def make_random_holdout(data: TrainingSet, seed: int) -> list[Split]:
    """Return as many folds of the shuffled rows as a precise score needs."""
    y, groups = data.targets, data.get_holdout_groups()
    if groups is not None and data.groups is not None:
        ranks = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    else:  # round-robin in order of target, so that each fold is like the whole
        codes = np.arange(len(y)) if groups is None else groups
        first_rows = np.unique(codes, return_index=True)[1]
        ranks = np.argsort(np.lexsort((first_rows, y[first_rows])))[codes]
    fold_ids = ranks % (10 if len(y) <= MAX_TEN_FOLD_ROWS else 5)
    splits, test_rows = [], np.empty(0, np.intp)
    for fold in np.unique(fold_ids):
        train, test = (
            np.flatnonzero(fold_ids != fold),
            np.flatnonzero(fold_ids == fold)[:MAX_TEST_ROWS],
        )
        if len(train) > 1:
            splits.append((train, test))
            test_rows = np.append(test_rows, test)
        has_enough_groups = groups is None or len(set(groups[test_rows])) >= MIN_TEST_GROUPS
        if len(test_rows) >= MIN_TEST_ROWS and has_enough_groups:
            break
    return splits


def compute_score(
    y: ndarray, predictions: ndarray, groups: ndarray | None, is_regression: bool
) -> tuple[float, float]:
    """Return R² or the accuracy, and its standard error. A group counts as one observation."""
    if is_regression:
        if np.ptp(y) == 0:
            return float(np.allclose(predictions, y, atol=0)), 0.0
        losses, baseline_losses = (
            ((predictions - y) / np.ptp(y)) ** 2,
            ((y - y.mean()) / np.ptp(y)) ** 2,
        )
    else:
        losses, baseline_losses = (predictions != y).astype(float), np.ones(len(y))
    # Both scores are 1 - a ratio of sums, whose error follows from the delta method.
    ratio = losses.sum() / baseline_losses.sum()
    blocks = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    influence_values = np.bincount(blocks, losses - ratio * baseline_losses) / baseline_losses.sum()
    error = np.sqrt(
        influence_values
        @ influence_values
        * len(influence_values)
        / max(len(influence_values) - 1, 1)
    )
    # Zero errors in a small sample do not prove an error rate of zero, so allow for one.
    return float(1 - ratio), float(error if is_regression else max(error, 1 / len(y)))
