"""Decide by measurement whether a date column calls for validation on later rows.

Two things must hold. Holding out contiguous periods scores clearly worse than holding out random
rows, so the model depends on rows of nearby dates. And the date's effect is rough, like daily noise
or a random walk. A steep but smooth effect, like a birth date's, passes the first test alone.
"""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import clone, is_classifier

from vicino.estimators.unsupervised import NearestNeighbors
from vicino.tables.encoding.search_embedding import embed_values
from vicino.tables.encoding.table_encoder import TableEncoder
from vicino.tables.schema import Column, expand_columns
from vicino.tables.training_set import TrainingSet
from vicino.tables.validation.time_splits import GROUP_FOLD_COUNT, assign_periods

MIN_ROW_COUNT, MAX_QUERY_COUNT = 50, 4000
PERIOD_COUNT, FOLD_COUNT = 30, 5
# The loss must rise by this many standard errors, and by this fraction of the targets' variance.
MIN_STANDARD_ERRORS, MIN_LOSS_INCREASE = 2, 0.005

MAX_RESIDUAL_ROWS, RESIDUAL_NEIGHBOR_COUNT, BACKFITTING_STEP_COUNT = 10_000, 50, 2
STENCIL_SIZE = 5  # periods in a divided difference, which cancels any cubic
MIN_DISTINCT_TIMES, MIN_PERIOD_COUNT = 12, 50
ROUGHNESS_TOLERANCE = 12  # about four standard deviations of the ratio, times sqrt(period count)
CHI_SQUARE_MEDIAN = 0.455


def find_date_columns(columns: list[Column]) -> dict[str, int]:
    """Return the index among the values of each column that holds dates."""
    value_columns = enumerate(expand_columns(columns))
    return {column.name: index for index, column in value_columns if column.has_dates}


def detect_time_column(
    estimator: Any, encoder: TableEncoder, data: TrainingSet, date_columns: dict[str, int]
) -> str | None:
    """Return the one of `date_columns` that random validation leaks through most, if any does.

    `estimator` and `encoder` were tuned on random rows. `data` is shuffled, with no duplicates.
    """
    if len(data) < MIN_ROW_COUNT:
        return None
    points = embed_values(encoder, data.values)
    expected = data.targets[:, None]
    if is_classifier(estimator):
        expected = expected == np.arange(data.targets.max() + 1)
    min_increase, increases = MIN_LOSS_INCREASE * expected.var(axis=0).sum(), {}
    random_losses = _compute_losses(estimator, points, data, expected, np.arange(len(data)))
    for name, index in date_columns.items():
        periods = assign_periods(data.values[:, index], PERIOD_COUNT)
        changes = _compute_losses(estimator, points, data, expected, periods) - random_losses
        threshold = max(min_increase, MIN_STANDARD_ERRORS * changes.std() / len(changes) ** 0.5)
        if changes.mean() > threshold:  # NaN, and so false, if there is a single period
            rows = np.flatnonzero(~np.isnan(data.values[:, index]))[:MAX_RESIDUAL_ROWS]
            sample = data.select_rows(rows)
            residuals = _compute_residuals(estimator, encoder, sample, expected[rows], index)
            if _is_rough(sample.values[:, index], residuals):
                increases[name] = changes.mean()
    return max(increases, key=increases.__getitem__, default=None)


def _compute_losses(
    estimator: Any, points: ndarray, data: TrainingSet, expected: ndarray, blocks: ndarray
) -> ndarray:
    """Return the squared errors of a fixed sample of rows, each predicted without its block."""
    is_train = is_query = np.ones(len(data), bool)
    if data.groups is not None:
        is_query = np.isin(data.groups, np.unique(data.groups)[::GROUP_FOLD_COUNT])
        is_train = ~is_query
    queries, folds = np.flatnonzero(is_query)[:MAX_QUERY_COUNT], blocks % FOLD_COUNT
    losses = np.full(len(data), np.nan)
    for fold in np.unique(folds[queries]):
        train, test = np.flatnonzero(is_train & (folds != fold)), queries[folds[queries] == fold]
        if len(train):
            model = clone(estimator).set_params(n_neighbors=min(estimator.n_neighbors, len(train)))
            model.fit(points[train], data.targets[train])
            losses[test] = (_subtract_predictions(expected[test], model, points[test]) ** 2).sum(1)
    return losses[queries]


def _compute_residuals(
    estimator: Any, encoder: TableEncoder, data: TrainingSet, expected: ndarray, date_index: int
) -> ndarray:
    """Return `expected` minus the leave-one-out estimate of the other columns' effect."""
    residuals = expected = expected.astype(float)
    if len(data) < MIN_ROW_COUNT:
        return residuals
    values = data.values.copy()
    values[:, date_index] = values[0, date_index]
    k = min(RESIDUAL_NEIGHBOR_COUNT, len(data) // 4)
    search = NearestNeighbors(n_neighbors=k, metric=estimator.metric, n_jobs=estimator.n_jobs)
    neighbors = search.fit(embed_values(encoder, values)).kneighbors(return_distance=False)
    periods = assign_periods(data.values[:, date_index], PERIOD_COUNT)
    # Backfitting: the date's effect would otherwise be noise in the neighbors' mean.
    for _ in range(BACKFITTING_STEP_COUNT):
        detrended = expected - _compute_period_means(residuals, periods)[periods]
        residuals = expected - sum(detrended[column] for column in neighbors.T) / k
    return residuals


def _compute_period_means(values: ndarray, periods: ndarray) -> ndarray:
    sizes = np.bincount(periods)
    return np.column_stack([np.bincount(periods, column) / sizes for column in values.T])


def _subtract_predictions(expected: ndarray, model: Any, points: ndarray) -> ndarray:
    residuals = expected.astype(float)
    if is_classifier(model):  # its training rows may lack some classes
        residuals[:, model.classes_] -= model.predict_proba(points)
    else:
        residuals[:, 0] -= model.predict(points)
    return residuals


def _is_rough(times: ndarray, residuals: ndarray) -> bool:
    """Return whether, at any time scale, the residuals' means deviate from a smooth curve."""
    max_period_count = min(len(np.unique(times)), len(times) // 3)
    if max_period_count < MIN_DISTINCT_TIMES:  # a few snapshots, between which nothing is known
        return True
    period_counts = np.geomspace(min(MIN_PERIOD_COUNT, max_period_count), max_period_count, 3)
    for period_count in np.unique(period_counts.round().astype(int)):
        periods = assign_periods(times, period_count)
        if periods.max() >= STENCIL_SIZE:
            ratio = _compute_roughness(times, residuals, periods)
            if ratio > 1 + ROUGHNESS_TOLERANCE / periods.max() ** 0.5:
                return True
    return False


def _compute_roughness(times: ndarray, residuals: ndarray, periods: ndarray) -> float:
    """Return the variance of the period means about a local cubic, over their sampling variance.

    It is taken from the median, so that a few steps in a smooth curve do not count.
    """
    sizes = np.bincount(periods)
    centers = np.bincount(periods, (times - times.min()) / np.ptp(times)) / sizes
    means = _compute_period_means(residuals, periods)
    noise_variance = ((residuals - means[periods]) ** 2).sum() / (len(times) - len(sizes))
    noise_variance += 1e-4 * residuals.var(axis=0).sum() + 1e-300  # if there is no noise at all
    stencils = sliding_window_view(np.arange(len(sizes)), STENCIL_SIZE)
    spacings = centers[stencils, None] - centers[stencils][:, None] + np.eye(STENCIL_SIZE)
    coefficients = 1 / spacings.prod(axis=2)
    squares = (np.einsum("sp,spc->sc", coefficients, means[stencils]) ** 2).sum(axis=1)
    variances = noise_variance * (coefficients**2 / sizes[stencils]).sum(axis=1)
    return float(np.median(squares / variances)) / CHI_SQUARE_MEDIAN
