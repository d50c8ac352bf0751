"""Probabilities, the target among the columns, queries outside the data, and what a model holds."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import log_loss

import vicino
from vicino import TableClassifier, TableNeighbors, TableRegressor, TableWarning

FIXED_VOTE = {"n_neighbors": 5, "weights": "uniform", "column_weights": "equal"}
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 4)), columns=list("abcd"))
Y = X["a"].to_numpy() + RNG.normal(0, 0.2, 300)


@pytest.mark.parametrize("signal", [0, 1])
def test_rare_class_probabilities_are_positive_and_match_or_beat_the_prior(signal):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(12_000, 3))
    y = rng.random(12_000) < 0.015 * np.exp(signal * (rows[:, 0] - 0.5))
    probabilities = TableClassifier().fit(rows[:2000], y[:2000]).predict_proba(rows[2000:])
    assert probabilities.min() > 0
    prior_loss = log_loss(y[2000:], np.full(10_000, y[:2000].mean()))
    assert log_loss(y[2000:], probabilities) < prior_loss * (0.99 if signal else 1.02)


def test_probabilities_follow_from_the_explanation_and_agree_with_predict():
    labels = np.digitize(X["d"] + RNG.normal(size=300), [0.5, 1.5, 3])
    model = TableClassifier(**FIXED_VOTE | {"n_neighbors": 4}).fit(X[:200], labels[:200])
    probabilities, predictions = model.predict_proba(X[200:]), model.predict(X[200:])
    assert (model.classes_[probabilities.argmax(axis=1)] == predictions).all()
    votes = model.explain(X[200:]).pivot_table("share", "query", "target", "sum", fill_value=0)
    votes = votes.reindex(columns=model.classes_, fill_value=0).to_numpy()
    expected = (1 - model.smoothing_) * votes + model.smoothing_ * model.class_prior_
    expected = np.minimum(expected, expected[range(100), predictions, None])
    assert probabilities == pytest.approx(expected / expected.sum(axis=1, keepdims=True))
    assert probabilities.min() > 0


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize(
    "get_target",
    [
        lambda frame: frame["y"],
        lambda frame: frame[["y"]],
        lambda frame: frame["y"].to_numpy(),
        lambda frame: frame["y"].to_list(),
        lambda frame: np.log(frame["y"]),
        lambda frame: -frame["y"],
    ],
)
@pytest.mark.parametrize("library", [pd, pl])
def test_target_left_in_the_frame_is_not_a_feature(get_target, library):
    frame = library.DataFrame({**X.to_dict("list"), "y": np.random.default_rng(1).random(300)})
    model = TableRegressor(**FIXED_VOTE).fit(frame, get_target(frame))
    assert list(model.column_weights_) == list(model.table_) == list("abcd")
    assert model.estimated_score_ < 0.05
    assert len(model.predict(X)) == 300


def test_recoded_labels_left_in_the_frame_are_not_a_feature():
    frame = X.assign(churn=np.where(Y > 0, "yes", "no"))
    model = TableClassifier(**FIXED_VOTE).fit(frame, frame["churn"] == "no")
    assert list(model.feature_names_in_) == list("abcd")


def test_target_left_in_an_array_is_not_a_feature():
    rows = np.c_[X, Y]
    model = TableRegressor(**FIXED_VOTE).fit(rows, Y)
    assert (model.n_features_in_, model.columns_[4].reason) == (5, "equal to the target")


def test_feature_whose_name_the_target_inherits_is_kept():
    model = TableRegressor(**FIXED_VOTE).fit(X, X["a"] + RNG.normal(size=300))
    assert list(model.column_weights_) == list("abcd")


@pytest.fixture(scope="module")
def models():
    return TableRegressor().fit(X, Y), TableClassifier().fit(X, np.digitize(Y, [-1, 1]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"b": 90.0}, r"outside the training data's range in columns \['b'\].*indices \[0\]"),
        ({"a": -1e6}, r"outside the training data's range in columns \['a'\]"),
        (dict.fromkeys("abcd", np.nan), r"missing in columns \['a', 'b', 'c', 'd'\]"),
        (dict.fromkeys("bcd", np.nan), r"missing in columns \['b', 'c', 'd'\]"),
    ],
)
def test_query_outside_the_data_is_reported_and_less_certain(models, change, message):
    regressor, classifier = models
    queries = pd.concat([X[:1].assign(**change), X[1:50]])
    with pytest.warns(TableWarning, match=message):
        regressor.predict(queries)
    with pytest.warns(TableWarning, match=message):
        intervals = regressor.predict_interval(queries)
    assert np.ptp(intervals[0]) > max(np.ptp(intervals[1:], axis=1).max(), 3)
    assert (intervals[1:] == regressor.predict_interval(X[1:50])).all()
    with pytest.warns(TableWarning, match=message):
        assert sorted(classifier.predict_set(queries)[0]) == [0, 1, 2]


@pytest.mark.filterwarnings("error")
def test_ordinary_queries_are_not_reported(models):
    models[0].predict(pd.DataFrame(RNG.normal(size=(5000, 4)), columns=X.columns).assign(d=None))
    mostly_missing = X.mask(RNG.random(X.shape) < 0.7)
    TableRegressor(**FIXED_VOTE).fit(mostly_missing, Y).predict(mostly_missing)


@pytest.mark.parametrize("estimator", [TableRegressor, TableNeighbors])
def test_model_holds_no_ignored_column(estimator, tmp_path):
    frame = X.assign(
        email=[f"private{row}@example.org" for row in range(300)],
        constant="private",
        tag=[f"tag{row}" for row in range(300)],
    )
    model = estimator(5, id_column="tag", column_weights="equal").fit(frame, Y)
    assert list(model.table_) == [*"abcd", "tag"]
    vicino.save(model, tmp_path / "model")
    assert b"private" not in (tmp_path / "model").read_bytes() + pickle.dumps(model)


@pytest.mark.parametrize(
    "model", [TableRegressor(**FIXED_VOTE), vicino.KNeighborsRegressorCV([1, 3])], ids=type
)
def test_concurrent_prediction_sees_one_whole_fit(model):
    datasets = [(X[:40], Y[:40]), (X[40:100] * 2, Y[40:100] + 100)]
    expected = [model.fit(*dataset).predict_interval(X[:3] / 9).tolist() for dataset in datasets]
    with ThreadPoolExecutor(2) as pool:
        fits = [pool.submit(model.fit, *dataset) for dataset in datasets * 3]
        while not all(fit.done() for fit in fits):
            assert model.predict_interval(X[:3] / 9).tolist() in expected
    assert all(fit.result() is model for fit in fits)
