"""Learn the weight of each feature of the mixed distance."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.optimize import minimize

from vicino.tables.distances import fit_encodings
from vicino.tables.encoding.column_encoders import assemble_encoder
from vicino.tables.encoding.search_embedding import SearchEmbedding
from vicino.tables.encoding.table_encoder import TableEncoder
from vicino.tables.metric_learning.derived_features import fit_derived_features
from vicino.tables.metric_learning.objective import (
    NEIGHBOR_COUNT,
    MetricLearningProblem,
    Neighborhoods,
)
from vicino.tables.schema import Column
from vicino.tables.training_set import TrainingSet, make_canonical_order
from vicino.tables.validation.time_splits import make_forward_splits
from vicino.utils.blas import limit_blas_threads

MIN_ROWS, MAX_ROWS = 20, 10_000
MIN_QUERIES, MAX_QUERIES = 200, 3000
MAX_DIFFERENCES = 16_000_000  # queries x neighbors x features; bounds the cost of wide tables
FORWARD_SPLIT_COUNT = 7
MAX_CLASSES = 50  # derived features predict only the most frequent
SEARCH_COUNT = 3  # the neighbors change with the weights, so the search is repeated
REGULARIZATION_STRENGTH = 1.0  # L2 penalty on log(weight / initial weight), in log-likelihood
MIN_LOSS_REDUCTION = 1.0  # in held-out log-likelihood; a smaller gain is attributed to chance


class _QuerySplit(NamedTuple):
    reference_rows: ndarray  # the rows that are searched
    query_rows: ndarray
    split_ids: ndarray  # (row_count,), indices into `split_rows`
    split_rows: list[ndarray]  # indices into `reference_rows`; empty for leave-one-out


def fit_learned_encoder(
    columns: list[Column],
    data: TrainingSet,
    *,
    is_regression: bool,
    time_column: str | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> TableEncoder:
    """Return the encoder of the mixed distance, fitted to the targets on a sample of the rows.

    Rows of one group never predict each other, nor later rows earlier ones. The result does not
    depend on row order.
    """
    encodings = fit_encodings(columns, data.values)
    features = [
        f for index, encoding in enumerate(encodings) for f in encoding.make_features(index)
    ]
    data = data.select_rows(
        make_canonical_order(data.values, data.targets, data.groups, seed)[:MAX_ROWS]
    )
    reference_rows, query_rows, split_ids, split_rows = _split_rows(data, seed)
    reference_values, y = data.values[reference_rows], data.targets
    if len(reference_rows) < MIN_ROWS or np.ptp(y[reference_rows]) == 0:
        return assemble_encoder(encodings, features)
    if is_regression:
        y = y / np.abs(y[reference_rows]).max()
        y = (y - y[reference_rows].mean()) / y[reference_rows].std()

    target_matrix = _make_target_matrix(y[reference_rows], is_regression)
    derived = fit_derived_features(encodings, reference_values, target_matrix, time_column)
    derived_start = len(features)
    features += [feature for feature, _ in derived]
    unweighted_encoder = TableEncoder.from_features(
        [encoding.grid for encoding in encodings],
        [replace(feature, weight=1) for feature in features],
    )
    max_query_count = MAX_DIFFERENCES // (NEIGHBOR_COUNT * len(features))
    query_rows = query_rows[: np.clip(max_query_count, MIN_QUERIES, MAX_QUERIES)]
    query_features = unweighted_encoder.transform(data.values[query_rows])
    if len(reference_rows) == len(data):  # the derived features have seen the queries' targets
        for index, (_, shifts) in enumerate(derived, derived_start):
            query_features[:, index] += shifts[query_rows]
    problem = MetricLearningProblem(
        reference_features=unweighted_encoder.transform(reference_values),
        reference_targets=y[reference_rows],
        query_features=query_features,
        query_targets=y[query_rows],
        excluded_rows=None if split_rows else query_rows,
        split_ids=split_ids[query_rows],
        split_rows=split_rows or [reference_rows],
        embedding=SearchEmbedding.from_encoder(unweighted_encoder),
        is_regression=is_regression,
        n_jobs=n_jobs,
    )
    weights = np.array([feature.weight for feature in features])
    equal_weights = weights * (np.arange(len(features)) < derived_start)
    is_test = np.arange(len(query_rows)) % 5 == 4
    # On a busy machine, BLAS's threads wait far longer for each other than these products take.
    with limit_blas_threads():
        weights = _optimize_weights(problem.select_queries(~is_test), weights)
        if is_test.sum() > 1:
            weights = _shrink_weights(problem.select_queries(is_test), weights, equal_weights)
    weighted = [replace(f, weight=weight) for f, weight in zip(features, weights, strict=True)]
    return assemble_encoder(encodings, weighted)


def compute_column_importances(
    encoder: TableEncoder, values: ndarray, seed: int = 0
) -> dict[str, float]:
    """Return each column's mean contribution between random rows, scaled to a mean of 1."""
    sample = values[make_canonical_order(values, np.zeros(len(values)), None, seed)[:MAX_QUERIES]]
    contributions = encoder.compute_contributions(sample, np.roll(sample, 1, axis=0)).mean(axis=0)
    importances = contributions / (contributions.mean() or 1)
    return dict(zip(encoder.column_names, importances.tolist(), strict=True))


def _split_rows(data: TrainingSet, seed: int) -> _QuerySplit:
    """Return forward splits in time, or else a split by group, or else leave-one-out."""
    all_rows, split_ids = np.arange(len(data)), np.zeros(len(data), np.intp)
    if splits := make_forward_splits(data, FORWARD_SPLIT_COUNT, MIN_ROWS):
        for split_id, (_, test) in enumerate(splits):
            split_ids[test] = split_id
        query_rows = np.sort(np.concatenate([test for _, test in splits]))
        return _QuerySplit(all_rows, query_rows, split_ids, [train for train, _ in splits])
    if data.groups is None:
        return _QuerySplit(all_rows, all_rows, split_ids, [])
    groups, codes = np.unique(data.groups, return_inverse=True)
    is_query = np.random.default_rng(seed).permutation(len(groups))[codes] % 3 == 0
    split_rows = [np.arange(np.count_nonzero(~is_query))]
    return _QuerySplit(all_rows[~is_query], all_rows[is_query], split_ids, split_rows)


def _make_target_matrix(y: ndarray, is_regression: bool) -> ndarray:
    """Return `y` as one column, or one-hot encoded."""
    if is_regression:
        return y[:, None]
    classes, counts = np.unique(y, return_counts=True)
    return (y[:, None] == classes[np.argsort(-counts, kind="stable")[:MAX_CLASSES]]).astype(float)


def _optimize_weights(problem: MetricLearningProblem, initial_weights: ndarray) -> ndarray:
    """Minimize the regularized loss over log(weights / initial_weights), by L-BFGS."""

    def compute_objective(log_ratios: ndarray, neighbors: Neighborhoods) -> tuple[float, ndarray]:
        weights = initial_weights * np.exp(log_ratios)
        loss, gradient = problem.compute_loss(weights, neighbors)
        # The common scale is the bandwidth of the softmax, and is not penalized.
        centered = log_ratios - log_ratios.mean()
        penalty = REGULARIZATION_STRENGTH * centered @ centered
        return loss + penalty, gradient * weights + 2 * REGULARIZATION_STRENGTH * centered

    log_ratios = np.zeros(len(initial_weights))
    for iteration in range(SEARCH_COUNT):
        neighborhoods = problem.find_neighborhoods(initial_weights * np.exp(log_ratios))
        if iteration == 0:  # the farthest neighbor starts at exp(-3) of the nearest's weight
            log_ratios += np.log(3 / neighborhoods.compute_mean_distance_range(initial_weights))
        log_ratios = minimize(
            compute_objective,
            log_ratios,
            args=(neighborhoods,),
            jac=True,
            method="L-BFGS-B",
            bounds=np.c_[log_ratios - 2, log_ratios + 2],  # beyond these, the neighbors are stale
            options={"maxiter": 12, "maxfun": 18},
        ).x
    return initial_weights * np.exp(log_ratios - log_ratios.mean())


def _shrink_weights(problem: MetricLearningProblem, learned: ndarray, equal: ndarray) -> ndarray:
    """Shrink `learned` halfway and then fully to `equal`, until the loss of `problem` rises."""

    def compute_min_loss(weights: ndarray) -> float:
        """Return the loss at the best bandwidth."""
        neighborhoods = problem.find_neighborhoods(weights)
        scales = 2.0 ** np.arange(-1, 6, 0.5) / neighborhoods.compute_mean_distance_range(weights)
        return min(problem.compute_loss(scale * weights, neighborhoods)[0] for scale in scales)

    best_weights, best_loss = learned, compute_min_loss(learned)
    for weights in ((learned / learned.sum() + equal / equal.sum()) * equal.sum() / 2, equal):
        if (loss := compute_min_loss(weights)) > best_loss + MIN_LOSS_REDUCTION:
            break
        best_weights, best_loss = weights, loss
    return best_weights
