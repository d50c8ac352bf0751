import dataclasses
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator
from sklearn.metrics import r2_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from vicino import TableClassifier, TableNeighbors, TableRegressor, TableWarning
from vicino.exceptions import TableError
from vicino.tables.distances import DISTANCES

FIXED_VOTE = {"n_neighbors": 3, "weights": "distance", "column_weights": "equal"}


def generate_table(row_count=240, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["signal", "noise", "partial"])
    X["color"] = rng.choice(["blue", "green", "red", "white"], row_count)
    X["name"] = [f"row {row}" for row in range(row_count)]
    X.loc[::7, "partial"] = np.nan
    y = np.sin(2 * X["signal"]) + (X["color"] < "h") + 0.3 * rng.normal(size=row_count)
    return X, y.to_numpy()


def bin_targets(y):
    return np.array(["low", "mid", "top"])[np.digitize(y, [0, 1])]


X, Y = generate_table()
NEW_X, NEW_Y = generate_table(1000, 1)


@pytest.fixture(scope="module")
def regressor():
    return TableRegressor(id_column="name").fit(X, Y)


@pytest.fixture(scope="module")
def classifier():
    return TableClassifier().fit(X, bin_targets(Y))


def test_learned_weights_favor_informative_columns(regressor):
    weights = regressor.column_weights_
    assert min(weights["signal"], weights["color"]) > max(weights["noise"], weights["partial"])
    equal = TableRegressor(column_weights="equal").fit(X, Y)
    assert regressor.score(NEW_X, NEW_Y) > equal.score(NEW_X, NEW_Y) + 0.05


def test_estimated_score_matches_held_out_and_new_rows(regressor, classifier):
    for model, encode, score in (
        (regressor, np.asarray, r2_score),
        (classifier, bin_targets, lambda a, b: np.mean(a == b)),
    ):
        held_out = model.held_out_
        assert held_out.rows.tolist() == list(range(len(X)))
        assert (held_out.targets == encode(Y)).all()
        assert model.estimated_score_ == pytest.approx(
            score(held_out.targets, held_out.predictions)
        )
        difference = model.estimated_score_ - model.score(NEW_X, encode(NEW_Y))
        assert abs(difference) < 3 * model.estimated_score_error_ < 0.15
    assert -0.02 < regressor.baseline_score_ <= 0
    assert classifier.baseline_score_ == pytest.approx(np.mean(bin_targets(Y) == "mid"))


def test_noise_scores_near_chance():
    rng = np.random.default_rng(0)
    model = TableClassifier().fit(rng.normal(size=(300, 20)), rng.integers(2, size=300))
    assert model.estimated_score_ < 0.57


def test_groups_prevent_leakage_within_a_site():
    rng = np.random.default_rng(0)
    site = np.arange(40).repeat(6)
    frame = pd.DataFrame(rng.normal(size=(40, 3))[site] + rng.normal(0, 0.01, (240, 3)))
    y = rng.normal(size=40)[site]
    assert TableRegressor().fit(frame, y).estimated_score_ > 0.9
    model = TableRegressor().fit(frame.assign(site=site), y, groups="site")
    assert model.estimated_score_ < 0.1
    assert "site" not in model.column_weights_


def test_fit_is_independent_of_row_order(regressor):
    order = np.random.default_rng(0).permutation(len(X))
    shuffled = TableRegressor().fit(X.iloc[order], Y[order])
    assert shuffled.estimated_score_ == regressor.estimated_score_
    assert (shuffled.held_out_.predictions == regressor.held_out_.predictions[order]).all()
    assert (shuffled.predict_interval(NEW_X) == regressor.predict_interval(NEW_X)).all()


def test_prediction_is_independent_of_library_and_column_order(classifier):
    expected = classifier.predict_proba(NEW_X)
    columns = NEW_X.iloc[:, ::-1].assign(extra=1).drop(columns="name").to_dict("list")
    for queries in (pl.DataFrame(columns), pa.table(columns), columns, NEW_X.to_numpy()):
        assert (classifier.predict_proba(queries) == expected).all()


def test_set_and_interval_coverage(regressor, classifier):
    low, high = regressor.predict_interval(NEW_X, 0.8).T
    assert 0.73 < np.mean((low <= NEW_Y) & (high >= NEW_Y)) < 0.89
    sets = classifier.predict_set(NEW_X, 0.9)
    assert 0.85 < np.mean([y in s for y, s in zip(bin_targets(NEW_Y), sets, strict=True)]) < 0.97
    assert [s[0] for s in sets] == classifier.predict(NEW_X).tolist()


@pytest.mark.parametrize("distance", DISTANCES)
def test_explanation_reproduces_prediction_and_distance(distance):
    model = TableRegressor(distance=distance).fit(X[:60], Y[:60])
    explanation = model.explain(NEW_X[:4])
    votes = (explanation["share"] * explanation["target"]).groupby(explanation["query"]).sum()
    assert votes.tolist() == pytest.approx(model.predict(NEW_X[:4]))
    assert explanation.filter(like="part_").sum(axis=1).tolist() == pytest.approx(
        list(explanation["distance"])
    )
    assert (explanation["target"] == Y[explanation["neighbor"]]).all()
    for name in X.columns.drop("name"):
        np.testing.assert_array_equal(
            explanation[f"value_{name}"], X[name][explanation["neighbor"]]
        )


def test_score_accepts_target_name(regressor):
    assert regressor.score(X.assign(truth=Y), "truth") == regressor.score(X, Y)


def test_score_leaves_out_missing_targets(regressor, classifier):
    weights = np.arange(len(X))
    for model, y in ((regressor, Y), (classifier, bin_targets(Y))):
        with pytest.warns(UserWarning, match="is missing in 1 of"):
            actual = model.score(X, [None, *y[1:]], weights)
        assert actual == model.score(X[1:], y[1:], weights[1:])


def test_errors_name_the_table_estimators_arguments(regressor):
    with pytest.raises(ValueError, match="X has no rows"):
        regressor.predict(X[:0])
    with pytest.raises(ValueError, match="'weights' parameter of TableRegressor"):
        TableRegressor(weights="unknown").fit(X, Y)
    with pytest.raises(ValueError, match="time_column: column 'site'"):
        TableRegressor(time_column="site").fit(X.assign(site="north"), Y)


def test_explain_rows_excludes_query_row(classifier):
    explanation = classifier.explain_rows([9, 4])
    assert explanation["query"].unique().tolist() == [9, 4]
    assert (explanation["query"] != explanation["neighbor"]).all()
    assert (explanation["target"] == bin_targets(Y)[explanation["neighbor"]]).all()
    with pytest.raises(ValueError, match="rows holds 240,"):
        classifier.explain_rows([240])


def test_fixed_parameters_are_not_tuned():
    votes = {"n_neighbors": 7, "weights": "rank", "aggregate": "median"}
    model = TableRegressor(**votes, column_weights={"noise": 0}).fit(X, Y)
    assert model.best_params_ == votes
    assert model.column_weights_ == {"signal": 1, "noise": 0, "partial": 1, "color": 1}
    assert (model.predict(NEW_X) == model.predict(NEW_X.assign(noise=9))).all()


def test_target_leakage_warns():
    frame = X.assign(band=bin_targets(Y), code=np.digitize(Y, [0, 1]))
    with pytest.warns(TableWarning, match="'code'.*target leakage") as caught:
        assert TableClassifier(**FIXED_VOTE).fit(frame, "band").giveaways_ == ["code"]
    assert str(caught[0].message).endswith("pass kinds={'code': 'ignored'}.")
    assert caught[0].message.column == "code"


@pytest.mark.parametrize("missing_value", [None, np.nan, pd.NA, " "])
@pytest.mark.parametrize(("cls", "y"), [(TableClassifier, bin_targets(Y)), (TableRegressor, Y)])
def test_missing_target_warns_and_preserves_row_numbers(cls, y, missing_value):
    with pytest.warns(TableWarning, match=r"missing in 1 of 30 rows.*rows \[2\]"):
        model = cls(**FIXED_VOTE).fit(X[:30], [*y[:2], missing_value, *y[3:30]])
    assert model.held_out_.rows.tolist() == [0, 1, *range(3, 30)]
    assert model.explain(X[5:6])["neighbor"][0] == 5


def test_na_string_is_a_class_label():
    model = TableClassifier(**FIXED_VOTE).fit({"x": [1, 2, 8, 9]}, ["NA", "NA", "IT", "IT"])
    assert model.predict({"x": [1]}).tolist() == ["NA"]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (NEW_X.drop(columns="color"), "'color' is needed"),
        (NEW_X.assign(signal="high"), "'signal' holds 'high'"),
        (NEW_X.assign(noise=np.inf), "'noise' is infinite"),
        (pd.concat([NEW_X, NEW_X["noise"]], axis=1), "'noise' occurs more than once"),
        (np.zeros((2, 3)), "3 features"),
        (None, "must be a table"),
    ],
)
def test_invalid_query_raises(regressor, frame, message):
    with pytest.raises(ValueError, match=message):
        regressor.predict(frame)


def test_unseen_category_warns(regressor):
    with pytest.warns(TableWarning, match=r"'color'.*\['7'\]"):
        assert np.isfinite(regressor.predict(NEW_X.assign(color=7))).all()


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({}, (X[["name"]], Y), "No column can be used.*'name'"),
        ({}, (X, "price"), "y: column 'price' is not among"),
        ({}, (X, "color"), "'color' must hold numbers"),
        ({}, (X.assign(price=np.inf), "price"), "'price' is infinite"),
        ({}, (X.assign(price=np.nan), "price"), "'price' is missing"),
        ({}, (X, Y[1:]), "240 rows.*239"),
        ({}, (X[:2], Y[:2]), "at least 3 rows"),
        ({}, (X, Y, "partial"), "groups: column 'partial' is missing in row 0"),
        ({}, (X, Y, np.ones(240)), "single group"),
        ({"n_neighbors": 500}, (X, Y), "500.*239"),
        ({"id_column": "key"}, (X, Y), "id_column: column 'key'"),
        ({"column_weights": "best"}, (X, Y), "column_weights must"),
        ({"column_weights": {"size": 2}}, (X, Y), "'size' is not among the compared"),
        ({"distance": "cosine"}, (X, Y), "distance must"),
        ({"aggregate": []}, (X, Y), "aggregate is an empty list"),
        ({"n_neighbors": [3, None]}, (X, Y), "None is in the list"),
    ],
)
def test_invalid_fit_raises_and_leaves_model_unfitted(params, arguments, message):
    model = TableRegressor(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    assert vars(model) == model.get_params()


@pytest.mark.parametrize(
    ("params", "arguments", "parameter", "column"),
    [
        ({}, (X, "color"), "y", "color"),
        ({}, (X, Y, np.ones(240)), "groups", None),
        ({"n_neighbors": 500}, (X, Y), "n_neighbors", None),
        ({"kinds": {"color": "ordered"}}, (X, Y), "kinds", "color"),
        ({"column_weights": {"noise": -1}}, (X, Y), "column_weights", "noise"),
        ({"time_column": "absent"}, (X, Y), "time_column", "absent"),
        ({}, (X.assign(noise=np.inf), Y), None, "noise"),
    ],
)
def test_error_has_parameter_and_column_fields(params, arguments, parameter, column):
    with pytest.raises(TableError) as raised:
        TableRegressor(**params).fit(*arguments)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.parameter, error.column, str(error)) == (parameter, column, str(raised.value))


def test_column_missing_in_all_training_rows_of_a_fold():
    model = TableRegressor().fit(X[:30].assign(rare=[1] + [None] * 29), Y[:30])
    assert np.isfinite(model.held_out_.predictions).all()


def test_gower_and_hamming_known_values():
    gower = TableNeighbors(3, distance="gower").fit({"x": [1, 2, 5]})
    assert gower.kneighbors({"x": [1]})[0].tolist() == [[0, 0.25, 1]]
    assert gower.kneighbors({"x": [99]})[1][0, 0] == 2
    hamming = TableNeighbors(2, distance="hamming").fit([["a", "x"], ["a", "y"], ["b", "z"]])
    assert hamming.explain()["distance"].tolist() == [0.5, 1, 0.5, 1, 1, 1]


@pytest.mark.parametrize(("level_count", "metric"), [(5, "manhattan"), (60, "capped")])
def test_expanded_and_capped_categories_give_equal_distances(level_count, metric):
    codes = np.random.default_rng(0).integers(level_count, size=(200, 2))
    model = TableNeighbors(200, kinds={0: "category", 1: "category"}, distance="hamming").fit(codes)
    assert getattr(model.search_.metric, "name", model.search_.metric) == metric
    assert model.kneighbors(codes)[0] == pytest.approx(np.sort(cdist(codes, codes, "hamming")))


def test_fitted_state_is_plain_data(regressor, classifier):
    def get_leaves(item):
        if dataclasses.is_dataclass(item):
            item = vars(item)
        if isinstance(item, dict):
            item = list(item.values())
        if isinstance(item, list):
            return [leaf for part in item for leaf in get_leaves(part)]
        return [item]

    for model in (regressor, classifier, TableNeighbors().fit(X)):
        for leaf in get_leaves(vars(model)):
            assert isinstance(leaf, np.ndarray | str | int | float | BaseEstimator | None)
        assert pickle.loads(pickle.dumps(model)).explain(NEW_X[:3]).equals(model.explain(NEW_X[:3]))


def test_model_copies_its_data_and_drops_ignored_columns():
    frame = X.copy()
    model = TableNeighbors(kinds={"name": "ignored"}).fit(frame)
    before = model.explain(NEW_X[:3])
    frame.iloc[:, 0] = 0.0
    assert model.explain(NEW_X[:3]).equals(before)
    assert "name" not in model.table_


def test_plot_labels_are_not_mathtext():
    name, figure = r"$\oops$ a_b", Figure()
    model = TableRegressor(**FIXED_VOTE).fit(X.rename(columns={"signal": name}), Y)
    ax = model.plot_weights(figure.subplots())
    figure.draw_without_rendering()
    assert name in [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize(("column_count", "best_aggregate"), [(5, "linear"), (2, "mean")])
def test_k_curve_shows_every_candidate_aggregate(column_count, best_aggregate):
    rows = np.random.default_rng(0).normal(size=(240, column_count))
    y = rows.sum(axis=1) if best_aggregate == "linear" else np.sin(4 * rows.sum(axis=1))

    def fit_model(aggregate):
        return TableRegressor(aggregate=aggregate, column_weights="equal").fit(rows, y)

    model, single_search = fit_model(None), fit_model(best_aggregate).search_
    search = model.search_
    assert (
        search.best_params_
        == {"aggregate": best_aggregate, **single_search.best_params_}
        == model.best_params_
    )
    # Batches are added up in the order in which they finish, which can move the last digit.
    assert search.best_score_ == pytest.approx(single_search.best_score_, rel=1e-12)
    assert search.best_score_error_ == pytest.approx(single_search.best_score_error_, rel=1e-12)
    assert search.cv_results_["rank_test_score"][search.best_index_] == 1
    legend = {text.get_text() for text in model.plot(Figure().subplots()).get_legend().get_texts()}
    assert {"aggregate=mean, weights=uniform", "aggregate=linear, weights=triangular"} <= legend


def test_small_table_does_not_import_numba(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = """
import sys, numpy as np, vicino
rng = np.random.default_rng(0)
X = {f"n{i}": rng.normal(size=891) for i in range(5)}
X |= {"sex": rng.choice(["f", "m"], 891), "port": rng.choice(["C", "Q", "S"], 891)}
X |= {name: rng.choice([f"c{i}" for i in range(400)], 891) for name in ("ticket", "cabin")}
vicino.TableClassifier().fit(X, X["n0"] + (X["sex"] == "f") > rng.normal(size=891)).predict(X)
print("numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_documented_example_has_high_score(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    page, names = (Path(__file__).parents[2] / "docs/tables.md").read_text("utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert names["model"].estimated_score_ > 0.9


@pytest.mark.filterwarnings("ignore::vicino.TableWarning")
@parametrize_with_checks(
    [
        TableClassifier(**FIXED_VOTE),
        TableRegressor(**FIXED_VOTE, aggregate="mean"),
        TableNeighbors(2),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
