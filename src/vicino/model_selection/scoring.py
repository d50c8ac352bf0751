"""Score every candidate on a fold, from one search."""

import copy
import inspect
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer

from vicino.model_selection.cached_neighbors import CachedNeighbors
from vicino.model_selection.model_queries import ModelQueries
from vicino.model_selection.predict_all_k import PredictionsByK, is_independent_of_k, predict_all_k
from vicino.search.neighbors import Neighbors, PartialResult
from vicino.utils import jit_policy

MAX_ELEMENTS_PER_BATCH = 1 << 15  # so that the compiled path's predictions stay in the cache
NUMPY_VOTE_NS = 15.0  # for each neighbor at each k
MAX_ERROR_BLOCK_COUNT = 256


class FoldTargets(NamedTuple):
    """The true values of a fold's test rows."""

    y: ndarray  # labels or numbers
    weights: ndarray | None
    groups: ndarray | None


class EncodedTargets(NamedTuple):
    values: ndarray  # (output_count, query_count, 1): numbers, or class codes, or -1
    scales: ndarray  # (output_count, 1, 1): the factor on squared errors


class ScoreGrid(NamedTuple):
    """Each has shape (vote_count, k_count)."""

    means: ndarray
    standard_errors: ndarray


def _score_accuracy(result: PredictionsByK, y: EncodedTargets) -> ndarray:
    return (result.predictions == y.values).all(axis=0)


def _score_brier(result: PredictionsByK, y: EncodedTargets) -> ndarray:
    scores = 2 * result.true_probabilities - result.squared_probability_sums - 1
    return _average_outputs(scores * y.scales)


def _score_log_likelihood(result: PredictionsByK, y: EncodedTargets) -> ndarray:
    return _average_outputs(np.log(result.true_probabilities.clip(2.0**-52, 1 - 2.0**-52)))


def _score_squared_error(result: PredictionsByK, y: EncodedTargets) -> ndarray:
    return -_average_outputs((result.predictions - y.values) ** 2)


def _score_absolute_error(result: PredictionsByK, y: EncodedTargets) -> ndarray:
    return -_average_outputs(abs(result.predictions - y.values))


def _score_r2(result: PredictionsByK, y: EncodedTargets) -> ndarray:
    errors = (result.predictions - y.values) ** 2
    # As in scikit-learn, a constant target scores 1 where it is met and 0 where it is not.
    return 1 - _average_outputs(np.where(y.scales > 0, errors * y.scales, errors > 1e-24))


def _average_outputs(scores: ndarray) -> ndarray:
    return scores[0] if len(scores) == 1 else scores.mean(axis=0)


# The scores that are a mean over queries. Each function returns scores[query, k].
QueryScorer = Callable[[PredictionsByK, EncodedTargets], ndarray]
CLASSIFICATION_SCORERS: dict[str, QueryScorer] = {
    "accuracy": _score_accuracy,
    "balanced_accuracy": _score_accuracy,
    "neg_brier_score": _score_brier,
    "neg_log_loss": _score_log_likelihood,
}
REGRESSION_SCORERS: dict[str, QueryScorer] = {
    "r2": _score_r2,
    "neg_mean_squared_error": _score_squared_error,
    "neg_root_mean_squared_error": _score_squared_error,
    "neg_mean_absolute_error": _score_absolute_error,
}
SINGLE_OUTPUT_SCORINGS = ("balanced_accuracy", "neg_root_mean_squared_error")


def get_query_scorer(model: Any, scoring: Any) -> QueryScorer | None:
    """Return the function that computes `scoring` for all k at once, if there is one."""
    if not isinstance(scoring, str) or (model._targets.is_2d and scoring in SINGLE_OUTPUT_SCORINGS):
        return None
    return (CLASSIFICATION_SCORERS if is_classifier(model) else REGRESSION_SCORERS).get(scoring)


def score_fold(
    model: Any,
    batches: Iterable[ModelQueries],
    targets: FoldTargets,
    vote_grid: list[dict[str, Any]],
    ks: ndarray,
    scorings: list[Any],
) -> list[ScoreGrid]:
    """Score each vote at each of `ks`, by each of `scorings`.

    `batches` cover the fold's test rows in order, with copies of `model` whose search serves every
    vote. If a scoring has no query scorer, there must be one batch.
    """
    query_count, max_k = len(targets.y), int(ks[-1])
    weights = np.ones(query_count) if targets.weights is None else targets.weights
    y_true, encoded = _encode_targets(model, targets.y, weights)
    accumulators = {
        scoring: _ScoreAccumulator(scoring, scorer, targets, weights, (len(vote_grid), len(ks)))
        for scoring in scorings
        if (scorer := get_query_scorer(model, scoring))
    }
    needs_results = len(accumulators) < len(set(map(str, scorings)))
    numpy_work_ns = query_count * len(vote_grid) * NUMPY_VOTE_NS * (ks.sum() + 10 * len(ks))
    use_jit, start = jit_policy.should_use_jit(numpy_work_ns), 0
    results: list[PartialResult] = []

    def handle_result(
        variants: list[ModelQueries], start: int, query_indices: ndarray, neighbors: Neighbors
    ) -> None:
        if needs_results:
            results.append((query_indices, neighbors))
        is_compiled = use_jit and all(is_independent_of_k(each.model) for each in variants)
        element_count = MAX_ELEMENTS_PER_BATCH * (1 if is_compiled else 32)
        for subset, part in neighbors.split_queries(element_count, len(ks) * y_true.shape[1], 0):
            indices = query_indices[subset]
            rows = start + indices
            expected = EncodedTargets(encoded.values[:, rows], encoded.scales)
            predictions = predict_all_k(variants, indices, part, ks, y_true[rows], use_jit)
            for vote_index, result in enumerate(predictions):
                for accumulator in accumulators.values():
                    accumulator.add_scores(vote_index, rows, accumulator.scorer(result, expected))

    for batch in batches:
        variants = [batch.replace_vote_params(**params) for params in vote_grid]
        batch.run_search(max_k, partial(handle_result, variants, start))
        start += len(batch)
    return [
        accumulators[scoring].compute_scores()
        if isinstance(scoring, str) and scoring in accumulators
        else _call_scorer(scoring, batch, results, targets, vote_grid, ks)
        for scoring in scorings
    ]


def _encode_targets(model: Any, y: ndarray, weights: ndarray) -> tuple[ndarray, EncodedTargets]:
    """Return values[query, output], and the same in the shape that query scorers take."""
    columns = y.reshape(len(y), -1)
    if is_classifier(model):
        all_classes, values = model._targets.classes, np.empty(columns.shape, np.int32)
        for output, classes in enumerate(all_classes):
            codes = classes.searchsorted(columns[:, output]).clip(max=len(classes) - 1)
            values[:, output] = np.where(classes[codes] == columns[:, output], codes, -1)
        # scikit-learn halves the Brier score of two classes.
        scales = np.array([0.5 if len(classes) <= 2 else 1 for classes in all_classes])
    else:
        values = columns
        variances = np.average((values - np.average(values, 0, weights)) ** 2, 0, weights)
        is_varying = np.ptp(values[weights > 0], axis=0) > 0
        scales = np.divide(1, variances, out=np.zeros_like(variances), where=is_varying)
    return values, EncodedTargets(values.T[..., None], scales[:, None, None])


class _ScoreAccumulator:
    """The weighted mean of the queries' scores and its standard error, summed batch by batch.

    Rows of one group are not independent, so the error is taken over groups.
    """

    def __init__(
        self,
        name: str,
        scorer: QueryScorer,
        targets: FoldTargets,
        weights: ndarray,
        shape: tuple[int, int],
    ) -> None:
        if name == "balanced_accuracy":
            codes = np.unique(targets.y, return_inverse=True)[1]
            weights = weights / np.bincount(codes, weights)[codes].clip(min=1e-300)
        self.name, self.scorer, self.weights = name, scorer, weights / weights.sum()
        self.lock = threading.Lock()
        self.blocks = None
        if targets.groups is None:
            self.sums = np.zeros((3, *shape))  # of w·s, w²·s and w²·s²
        else:  # merge the groups into blocks: unions of independent groups are independent
            group_ids = np.unique(targets.groups, return_inverse=True)[1]
            self.blocks = group_ids % MAX_ERROR_BLOCK_COUNT
            self.sums = np.zeros((self.blocks.max() + 1, *shape))

    def add_scores(self, vote_index: int, rows: ndarray, scores: ndarray) -> None:
        weights, scores = self.weights[rows], scores.astype(float, copy=False)
        if self.blocks is None:
            squared_weights = weights * weights
            sums = [
                np.einsum("q,qk->k", weights, scores),
                np.einsum("q,qk->k", squared_weights, scores),
                np.einsum("q,qk,qk->k", squared_weights, scores, scores),
            ]
        else:
            coordinates = (self.blocks[rows], np.arange(len(rows)))
            sums = sparse.csr_array((weights, coordinates), (len(self.sums), len(rows))) @ scores
        with self.lock:
            self.sums[:, vote_index] += sums

    def compute_scores(self) -> ScoreGrid:
        if self.blocks is None:
            means, count = self.sums[0], len(self.weights)
            variance = self.sums[2] - 2 * means * self.sums[1] + means**2 * (self.weights**2).sum()
        else:
            means, count = self.sums.sum(axis=0), len(self.sums)
            expected = np.bincount(self.blocks, self.weights)[:, None, None] * means
            variance = ((self.sums - expected) ** 2).sum(axis=0)
        errors = np.sqrt(variance.clip(min=0) * count / max(count - 1, 1))
        means = np.minimum(means, 1)  # the weights sum to 1 only within rounding
        if self.name != "neg_root_mean_squared_error":
            return ScoreGrid(means, errors)
        roots = np.sqrt(abs(means))
        return ScoreGrid(-roots, errors / (2 * roots.clip(min=1e-300)))


def _call_scorer(
    scoring: Any,
    fold: ModelQueries,
    results: list[PartialResult],
    targets: FoldTargets,
    vote_grid: list[dict[str, Any]],
    ks: ndarray,
) -> ScoreGrid:
    """Call a scikit-learn scorer on a real estimator for each candidate, with cached neighbors."""
    scorer, means = get_scorer(scoring), np.empty((len(vote_grid), len(ks)))
    takes_weights = {"sample_weight", "kwargs"} & set(inspect.signature(scorer).parameters)
    is_weighted = takes_weights and targets.weights is not None
    arguments = {"sample_weight": targets.weights} if is_weighted else {}
    params = fold.make_search_params(int(ks[-1]))
    source = CachedNeighbors(fold.model._index, fold.queries, params, results)
    float_targets = copy.copy(fold.model._targets)
    float_targets.time_dtype = None  # as `targets.y` holds times as numbers
    for vote_index, k_index in np.ndindex(means.shape):
        model = fold.model._copy_with(
            _index=source,
            _targets=float_targets,
            n_neighbors=int(ks[k_index]),
            **vote_grid[vote_index],
        )
        try:
            means[vote_index, k_index] = scorer(model, fold.queries.rows, targets.y, **arguments)
        except (ValueError, AttributeError) as error:
            task = "classes" if is_classifier(model) else "numbers"
            raise ValueError(f"scoring={scoring!r} cannot score these {task}: {error}") from error
    return ScoreGrid(means, np.full(means.shape, np.nan))
