"""Compare predictions with a naive implementation, on small grids with ties and duplicates."""

from typing import NamedTuple

import numpy as np
import oracle
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import vicino

pytestmark = pytest.mark.filterwarnings("ignore:One or more samples have no neighbors")
DETERMINISTIC_SETTINGS = settings(
    max_examples=150,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def compute_custom_weights(distances):
    return 1 / (1 + distances)


KERNELS = [
    *("uniform", "distance", "inverse_square", "gaussian", "triangular", "epanechnikov"),
    *("rank", "softmax", compute_custom_weights),
]


class Case(NamedTuple):
    X: np.ndarray
    labels: np.ndarray
    targets: np.ndarray
    sample_weight: np.ndarray | None
    queries: np.ndarray | None
    params: dict

    def make_classifier(self, **params):
        if "radius" in self.params:
            return vicino.RadiusNeighborsClassifier(
                **self.params, outlier_label="most_frequent", **params
            )
        return vicino.KNeighborsClassifier(**self.params, **params)

    def make_regressor(self, **params):
        if "radius" in self.params:
            return vicino.RadiusNeighborsRegressor(**self.params, **params)
        return vicino.KNeighborsRegressor(**self.params, **params)

    def iter_vote_weights(self, weights, is_balanced=False):
        """Yield (index, query, distances, vote weights) for the first queries with a neighbor."""
        for index, query in enumerate((self.X if self.queries is None else self.queries)[:6]):
            distances = oracle.compute_distances(self.X, query, self.params["metric"])
            if self.queries is None:
                distances[index] = np.nan
            if weights is not None:
                distances[weights == 0] = np.nan
            sample_weight = weights
            if is_balanced:  # an excluded row does not count in its class's sum
                class_sums = np.bincount(self.labels, weights * ~np.isnan(distances))
                sample_weight = weights / np.where(class_sums > 0, class_sums, np.inf)[self.labels]
            if (distances <= self.params.get("radius", np.inf)).any():
                vote_weights = compute_naive_weights(distances, sample_weight, self.params)
                yield index, query, distances, vote_weights


@st.composite
def draw_case(draw, ties=("share", "first")):
    """Draw a test case. One in five has enough duplicate rows to trigger deduplication."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    has_many_duplicates = rng.random() < 0.2
    row_count, column_count = (
        (1000, 2) if has_many_duplicates else (rng.integers(2, 40), rng.integers(1, 4))
    )
    step = rng.choice([1, 0.1])
    X = rng.integers(6 if has_many_duplicates else 4, size=(row_count, column_count)) * step
    queries = None if rng.random() < 0.3 else rng.integers(-1, 9, size=(6, column_count)) * step / 2
    params = {"weights": KERNELS[rng.integers(len(KERNELS))], "temperature": 0.5}
    params["metric"] = str(rng.choice(["euclidean", "manhattan"]))
    if rng.random() < 0.3:
        params["radius"] = rng.choice([0, 0.77, 1.23]) * step
    else:
        params |= {
            "n_neighbors": int(rng.integers(1, min(row_count, 60))),
            "ties": rng.choice(ties),
        }
    weights = [None, rng.random(row_count), rng.integers(3, size=row_count) * 1.0][rng.integers(3)]
    if weights is not None:
        weights[:2] = 1
    labels = rng.integers(3, size=row_count)
    labels[:2] = 0, 2  # the classes whose weight is never 0
    if "n_neighbors" in params:
        active_count = np.count_nonzero((labels != 1) * (1 if weights is None else weights))
        params["n_neighbors"] = min(params["n_neighbors"], active_count - 1)
    targets = rng.integers(-3, 4, size=(row_count, 2)) * 1.5
    return Case(X, labels, targets, weights, queries, params)


def compute_naive_weights(distances, sample_weight, params):
    """Return every training row's vote weight for one query, normalized to sum to 1."""
    k, kernel = params.get("n_neighbors"), params["weights"]
    if k is None:
        vote_weights = (distances <= params["radius"]) * 1.0
    else:
        vote_weights = oracle.compute_vote_weights(distances, k, params["ties"])
    indices = np.flatnonzero(vote_weights)
    distances = distances[indices]
    weights = np.ones(len(indices)) if sample_weight is None else sample_weight[indices]
    min_distance = distances[weights > 0].min()
    bandwidth = params["radius"] if k is None else distances.max() * (1 + 1 / k)
    normalized_distances = distances / (bandwidth or 1)
    if min_distance:
        inverse_distances = 1 / np.maximum(distances, min_distance)
    else:
        inverse_distances = (distances == 0) * 1.0
    if kernel == "rank":
        rank_count = k or len(indices)
        order = np.argsort(distances, kind="stable")
        kernel_weights = np.zeros(len(indices))
        kernel_weights[order[:rank_count]] = np.arange(rank_count, 0, -1)
        if params.get("ties") != "first":
            is_tied = np.isclose(distances[:, None], distances, rtol=oracle.TIE_TOLERANCE, atol=0)
            ranked_counts = is_tied @ (kernel_weights > 0.0).astype(float)
            kernel_weights = (is_tied @ kernel_weights) / ranked_counts
    else:
        kernel_weights = {
            "uniform": 1,
            "distance": inverse_distances,
            "inverse_square": inverse_distances**2,
            "gaussian": np.exp(-2 * normalized_distances**2),
            "triangular": 1 - normalized_distances,
            "epanechnikov": 1 - normalized_distances**2,
            "softmax": np.exp(-distances / params["temperature"]),
            compute_custom_weights: compute_custom_weights(distances),
        }[kernel]
    vote_weights[indices] *= weights * kernel_weights
    return vote_weights / vote_weights.sum()


def compute_naive_median(vote_weights, y):
    """Return the midpoint of the values that minimize the weighted absolute error."""
    values = np.unique(y[vote_weights > 0])
    losses = abs(values[:, None] - y) @ vote_weights
    minimizers = values[losses <= losses.min() + 1e-11]
    return (minimizers[0] + minimizers[-1]) / 2


def compute_naive_intercept(vote_weights, differences, y, ridge):
    """Return the intercept of a weighted ridge regression, by least squares."""
    column_count = differences.shape[1]
    penalty = ridge * (vote_weights @ differences**2).mean() or 1
    design = (
        np.column_stack([np.ones(len(differences)), differences]) * np.sqrt(vote_weights)[:, None]
    )
    design = np.vstack([design, np.sqrt(penalty) * np.eye(column_count + 1)[1:]])
    response = np.vstack([y * np.sqrt(vote_weights)[:, None], np.zeros((column_count, y.shape[1]))])
    return np.linalg.lstsq(design, response)[0][0]


@DETERMINISTIC_SETTINGS
@given(
    draw_case(),
    st.sampled_from([None, "balanced", {0: 2.5, 1: 0, 2: 1}]),
    st.sampled_from(["first", "nearest"]),
)
def test_classifier(case, class_weight, vote_ties):
    model = case.make_classifier(class_weight=class_weight, vote_ties=vote_ties)
    model.fit(case.X, case.labels, case.sample_weight)
    classes, codes = np.unique(case.labels, return_inverse=True)
    weights = np.ones(len(codes)) if case.sample_weight is None else case.sample_weight
    if isinstance(class_weight, dict):
        weights = weights * [class_weight[label] for label in case.labels]

    probabilities, predictions = model.predict_proba(case.queries), model.predict(case.queries)
    assert_array_equal(model.classes_, classes)
    is_balanced = class_weight == "balanced"
    for index, _, distances, vote_weights in case.iter_vote_weights(weights, is_balanced):
        expected = oracle.compute_probabilities(vote_weights, codes)
        assert_allclose(probabilities[index], expected, atol=1e-8)
        top_classes = np.flatnonzero(expected >= expected.max() * (1 - 4e-12))
        if vote_ties == "nearest":
            min_distances = np.array(
                [distances[(codes == c) & (vote_weights > 0)].min() for c in top_classes]
            )
            top_classes = top_classes[min_distances <= min_distances.min() * (1 + 1e-12)]
        assert predictions[index] == classes[top_classes[0]]


@pytest.mark.parametrize("aggregate", ["mean", "median", "linear"])
@DETERMINISTIC_SETTINGS
@given(draw_case())
def test_regressor(aggregate, case):
    model = case.make_regressor(aggregate=aggregate).fit(case.X, case.targets, case.sample_weight)
    predictions = model.predict(case.queries)
    expected = np.full_like(predictions[:6], np.nan)
    for index, query, _, vote_weights in case.iter_vote_weights(case.sample_weight):
        if aggregate == "mean":
            expected[index] = oracle.compute_weighted_mean(vote_weights, case.targets)
        elif aggregate == "median":
            expected[index] = [compute_naive_median(vote_weights, y) for y in case.targets.T]
        else:
            expected[index] = compute_naive_intercept(
                vote_weights, case.X - query, case.targets, model.ridge
            )
    assert_allclose(predictions[:6], expected, atol=1e-7)


def compute_outputs(case, aggregate, fit):
    """Return the predictions of a classifier and a regressor, each trained by `fit(model, y)`."""
    classifier = fit(
        case.make_classifier(vote_ties="nearest", class_weight="balanced"), case.labels
    )
    regressor = fit(case.make_regressor(aggregate=aggregate), case.targets)
    methods = classifier.predict, classifier.predict_proba, regressor.predict
    return np.column_stack([method(case.queries) for method in methods])


def compute_reference_outputs(case, aggregate):
    return compute_outputs(
        case, aggregate, lambda model, y: model.fit(case.X, y, case.sample_weight)
    )


AGGREGATES = st.sampled_from(["mean", "median", "linear"])


@settings(DETERMINISTIC_SETTINGS, max_examples=60)
@given(draw_case(ties=["share"]), AGGREGATES)
def test_row_and_column_order_invariance(case, aggregate):
    order = np.random.default_rng(0).permutation(len(case.X))
    shuffled = Case(
        case.X[order, ::-1],
        case.labels[order],
        case.targets[order],
        None if case.sample_weight is None else case.sample_weight[order],
        None if case.queries is None else case.queries[:, ::-1],
        case.params,
    )
    query_order = order if case.queries is None else slice(None)
    expected = compute_reference_outputs(case, aggregate)[query_order]
    assert_allclose(compute_reference_outputs(shuffled, aggregate), expected, atol=1e-8)


@settings(DETERMINISTIC_SETTINGS, max_examples=60)
@given(draw_case(), AGGREGATES, st.integers(1, 30))
def test_partial_fit_matches_fit(case, aggregate, added_count):
    # A large case is fitted whole first, so that rows are added to a deduplicated index.
    initial_count = len(case.X) if len(case.X) == 1000 else 1
    indices = np.arange(len(case.X) + added_count) % len(case.X)
    weights = None if case.sample_weight is None else case.sample_weight[indices]
    labels = case.labels[indices]
    labels[-1] = -1  # a new class, which sorts before the others
    targets = case.targets[indices] + indices[::-1, None]
    case = Case(case.X[indices], labels, targets, weights, *case[4:])

    def fit_in_batches(model, y):
        for batch in np.split(np.arange(len(indices)), sorted({initial_count, len(indices) - 1})):
            batch_weights = None if weights is None else weights[batch]
            model.partial_fit(case.X[batch], y[batch], sample_weight=batch_weights)
            active_count = (
                model.n_samples_fit_ if weights is None else sum(weights[: batch[-1] + 1] > 0)
            )
            if active_count >= case.params.get("n_neighbors", 1):
                model.predict(case.X[:1])  # builds the engine that the next batch must update
        return model

    actual = compute_outputs(case, aggregate, fit_in_batches)
    assert_allclose(actual, compute_reference_outputs(case, aggregate), atol=1e-7)


@settings(DETERMINISTIC_SETTINGS, max_examples=60)
@given(draw_case(), st.sampled_from(["mean", "linear"]))
def test_explain_shares_reproduce_prediction(case, aggregate):
    classifier = case.make_classifier(class_weight="balanced")
    regressor = case.make_regressor(aggregate=aggregate)
    for model, y in (classifier, case.labels), (regressor, case.targets[:, 0]):
        explanation = model.fit(case.X, y, case.sample_weight).explain(case.queries)
        query_indices, indices, targets, weights = (
            explanation[name].to_numpy() for name in ("query", "neighbor", "target", "share")
        )
        assert_array_equal(targets, y[indices])
        if model is classifier:
            expected, values = model.predict_proba(case.queries), targets[:, None] == model.classes_
        else:
            expected, values = model.predict(case.queries)[:, None], targets[:, None]
        actual = np.zeros_like(expected)
        np.add.at(actual, query_indices, weights[:, None] * values)
        assert_allclose(actual[query_indices], expected[query_indices], atol=1e-8)


@settings(DETERMINISTIC_SETTINGS, max_examples=40)
@given(draw_case(), st.sampled_from(["mean", "median"]))
def test_sparse_matches_dense(case, aggregate):
    X = sparse.csr_array(case.X)
    actual = compute_outputs(case, aggregate, lambda model, y: model.fit(X, y, case.sample_weight))
    assert_allclose(actual, compute_reference_outputs(case, aggregate), atol=1e-8)


@settings(DETERMINISTIC_SETTINGS, max_examples=40)
@given(draw_case())
def test_multioutput_matches_single_output(case):
    y = np.column_stack([case.labels, case.targets[:, 0] > 0])
    model = case.make_classifier(vote_ties="nearest").fit(case.X, y, case.sample_weight)
    predictions, probabilities = model.predict(case.queries), model.predict_proba(case.queries)
    for output, column in enumerate(y.T):
        expected_model = clone(model).fit(case.X, column, case.sample_weight)
        assert_array_equal(predictions[:, output], expected_model.predict(case.queries))
        assert_allclose(probabilities[output], expected_model.predict_proba(case.queries))


@pytest.mark.parametrize("vote_ties", ["first", "nearest"])
def test_many_classes(vote_ties):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 2)), rng.integers(90, size=300)
    model = vicino.KNeighborsClassifier(9, vote_ties=vote_ties).fit(X, y)
    for label, indices in zip(
        model.predict(X[:7] + 0.1), model.kneighbors(X[:7] + 0.1)[1], strict=True
    ):
        counts = np.bincount(y[indices])
        top_classes = [c for c in y[indices] if counts[c] == counts.max()]
        assert label == (min(top_classes) if vote_ties == "first" else top_classes[0])
