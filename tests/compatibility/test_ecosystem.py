"""In pipelines, ensembles and samplers, vicino's estimators match scikit-learn's."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vicino

X, y = make_classification(120, 5, weights=[0.7], random_state=0)
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")


def run_grid_search(library):
    pipeline = make_pipeline(StandardScaler(), library.KNeighborsClassifier())
    grid = {"n_neighbors": [1, 4, 9], "weights": ["uniform", "distance"], "p": [1, 2]}
    grid = {f"kneighborsclassifier__{name}": values for name, values in grid.items()}
    return GridSearchCV(pipeline, grid, cv=3).fit(X, y).cv_results_["mean_test_score"]


def run_precomputed_cv(library):
    model = library.KNeighborsRegressor(metric="precomputed")
    return cross_val_score(model, pairwise_distances(X), y, error_score="raise")


def run_calibration(library):
    return CalibratedClassifierCV(library.KNeighborsClassifier()).fit(X, y).predict_proba(X)


def run_graph_pipeline(library):
    graph = library.KNeighborsTransformer(n_neighbors=7)
    pipeline = make_pipeline(graph, library.KNeighborsClassifier(metric="precomputed"))
    return cross_val_predict(pipeline, X, y, method="predict_proba")


def run_isomap(library):
    embedding = Isomap(n_neighbors=10, metric="precomputed", eigen_solver="dense")
    return make_pipeline(library.KNeighborsTransformer(n_neighbors=10), embedding).fit_transform(X)


def run_tsne(library):
    embedding = TSNE(
        perplexity=5, metric="precomputed", init="random", max_iter=250, random_state=0
    )
    return make_pipeline(library.KNeighborsTransformer(n_neighbors=17), embedding).fit_transform(X)


def run_dbscan(library):
    graph = library.RadiusNeighborsTransformer(radius=1.0)
    return make_pipeline(graph, DBSCAN(eps=1.0, metric="precomputed")).fit_predict(X)


@pytest.mark.parametrize(
    "run_pipeline",
    [
        run_grid_search,
        run_precomputed_cv,
        run_calibration,
        run_graph_pipeline,
        run_isomap,
        run_tsne,
        run_dbscan,
    ],
)
def test_matches_sklearn(run_pipeline):
    assert_allclose(run_pipeline(vicino), run_pipeline(neighbors), atol=1e-9)


SAMPLER_PARAMETERS = {
    "ADASYN": ["n_neighbors"],
    "AllKNN": ["n_neighbors"],
    "BorderlineSMOTE": ["k_neighbors", "m_neighbors"],
    "CondensedNearestNeighbour": ["n_neighbors"],
    "EditedNearestNeighbours": ["n_neighbors"],
    "InstanceHardnessThreshold": ["estimator"],
    "KMeansSMOTE": ["k_neighbors"],
    "NearMiss": ["n_neighbors", "n_neighbors_ver3"],
    "NeighbourhoodCleaningRule": ["n_neighbors"],
    "OneSidedSelection": ["n_neighbors"],
    "RepeatedEditedNearestNeighbours": ["n_neighbors"],
    "SMOTE": ["k_neighbors"],
    "SMOTEN": ["k_neighbors"],
    "SMOTENC": ["k_neighbors"],
    "SVMSMOTE": ["k_neighbors", "m_neighbors"],
}


@pytest.mark.parametrize("name", SAMPLER_PARAMETERS)
def test_imbalanced_learn_sampler(name):
    imblearn = pytest.importorskip("imblearn")
    sampler_class = getattr(imblearn.over_sampling, name, None) or getattr(
        imblearn.under_sampling, name
    )
    needs_classifier = name.startswith(("Condensed", "OneSided", "Instance"))
    features = np.column_stack([X, X[:, 0] > 0]) if name == "SMOTENC" else X
    options = {
        "KMeansSMOTE": {"kmeans_estimator": 2, "cluster_balance_threshold": 0.1},
        "NearMiss": {"version": 3},
        "SMOTENC": {"categorical_features": [5]},
    }.get(name, {})
    labels = y
    if name == "SMOTEN":  # categories tie, so let every other row of the class be a neighbor
        features, labels = (X * 2).round(), (np.arange(len(X)) < 4).astype(int)

    def run_sampler(library):
        estimator_class = (
            library.KNeighborsClassifier if needs_classifier else library.NearestNeighbors
        )
        estimators = {key: estimator_class(n_neighbors=4) for key in SAMPLER_PARAMETERS[name]}
        sampler = sampler_class(**estimators, **options)
        if "random_state" in sampler.get_params():
            sampler.set_params(random_state=0)
        return np.column_stack(sampler.fit_resample(features, labels))

    assert_allclose(run_sampler(vicino), run_sampler(neighbors))


def test_bagging_bootstrap_uses_sample_weight():
    ensemble = BaggingClassifier(vicino.KNeighborsClassifier(), 3, random_state=0).fit(X, y)
    weights = [np.bincount(indices, minlength=len(X)) for indices in ensemble.estimators_samples_]
    probabilities = [vicino.KNeighborsClassifier().fit(X, y, w).predict_proba(X) for w in weights]
    assert_allclose(ensemble.predict_proba(X), np.mean(probabilities, axis=0))


@pytest.mark.parametrize("max_samples", [0.1, 1.0])
@pytest.mark.parametrize("k", [1, 5])
def test_bagging_scores_match(k, max_samples):
    features, labels = make_classification(4000, 6, n_informative=4, flip_y=0.2, random_state=0)

    def compute_scores(library):
        ensemble = BaggingClassifier(
            library.KNeighborsClassifier(k), 30, max_samples=max_samples, oob_score=True
        )
        ensemble.set_params(random_state=0).fit(features[:2000], labels[:2000])
        return ensemble.oob_score_, ensemble.score(features[2000:], labels[2000:])

    assert_allclose(compute_scores(vicino), compute_scores(neighbors), atol=0.02)


def test_bagging_with_fewer_distinct_draws_than_k():
    def fit_and_predict(library):
        ensemble = BaggingClassifier(library.KNeighborsClassifier(), 20, max_samples=5)
        return ensemble.set_params(random_state=0).fit(X[:12], y[:12]).predict_proba(X)

    assert_allclose(fit_and_predict(vicino), fit_and_predict(neighbors))


def test_sample_weight_is_routed():
    weights = np.random.default_rng(0).random(len(X))
    expected = vicino.KNeighborsRegressor().fit(X[:80], y[:80], weights[:80]).predict(X[80:])
    with sklearn.config_context(enable_metadata_routing=True):
        model = vicino.KNeighborsRegressor().set_fit_request(sample_weight=True)
        pipeline = make_pipeline("passthrough", model)
        actual = cross_val_predict(pipeline, X, y, cv=3, params={"sample_weight": weights})
    assert_array_equal(actual[80:], expected)
