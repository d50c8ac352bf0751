"""Scores and intervals describe new rows, under duplicates, groups and time."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vicino
from vicino import TableClassifier, TableRegressor, TableWarning
from vicino.tables.training_set import TrainingSet
from vicino.tables.validation.holdout import compute_score
from vicino.tables.validation.time_splits import make_forward_splits

FIXED_VOTE = {"n_neighbors": 5, "weights": "uniform", "column_weights": "equal"}


def generate_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=list("abcd"))
    return X, X["a"].to_numpy() + rng.normal(size=row_count)


def compute_coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("repeated_count", [75, 300])
@pytest.mark.parametrize("groups", [None, "site"])
def test_duplicated_rows_do_not_inflate_the_estimate(repeated_count, groups):
    (X, y), (new_X, new_y) = generate_table(300), generate_table(2000, 1)
    rows = np.r_[:300, :repeated_count]
    X = X.iloc[rows].assign(id=range(len(rows)))
    X = X.assign(site=np.where(X["id"] < 300, rows // 2, X["id"])) if groups else X
    with pytest.warns(TableWarning, match=f"^{repeated_count} rows are duplicates"):
        model = TableRegressor().fit(X, y[rows], groups)
    assert (model.n_duplicates_, model.giveaways_) == (repeated_count, [])
    actual_score = model.score(new_X, new_y)
    assert abs(model.estimated_score_ - actual_score) < 3 * model.estimated_score_error_
    assert actual_score > 0.4
    assert 0.86 < compute_coverage(model, new_X, new_y) < 0.94
    assert model.predict(X[:5]) == pytest.approx(y[:5])  # a further copy gets its known target


@pytest.mark.filterwarnings("ignore::vicino.TableWarning")
def test_duplicated_random_labels_score_at_chance_in_any_row_order():
    X, _ = generate_table(150)
    X = pd.concat([X.assign(label=np.arange(150) % 2)] * 2, ignore_index=True)
    model = TableClassifier().fit(X, "label")
    assert model.estimated_score_ < 0.62
    shuffled = TableClassifier().fit(X.sample(frac=1, random_state=0), "label")
    assert shuffled.estimated_score_ == model.estimated_score_


def test_natural_repeats_keep_their_score():
    X = np.random.default_rng(0).integers(2, size=(400, 4))
    model = TableClassifier().fit(X, X.sum(axis=1) % 2)
    assert (model.n_duplicates_, model.estimated_score_, model.validation_) == (0, 1, "random")


def test_standard_error_counts_a_group_once():
    y, predictions = np.zeros(50), np.arange(50) % 2
    ungrouped = compute_score(y, predictions, None, False)
    assert ungrouped == pytest.approx((0.5, predictions.std(ddof=1) / 50**0.5))
    grouped = compute_score(y.repeat(9), predictions.repeat(9), np.arange(50).repeat(9), False)
    assert grouped == pytest.approx(ungrouped)


def generate_dated_table(effect, row_count=1200):
    rng = np.random.default_rng(0)
    days, x = np.arange(row_count) // 8, rng.normal(size=row_count)
    position = days / days.max()
    date_effect = {
        "daily_noise": rng.normal(size=row_count)[days],
        "random_walk": rng.normal(0, 0.3, row_count).cumsum()[days],
        "linear": 6 * position,
        "wave": 3 * np.sin(12 * position),
        "step": 4.0 * (position > 0.7),
        "none": 0,
    }[effect]
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    return pd.DataFrame({"at": dates, "x": x}), x + date_effect + rng.normal(0, 0.3, row_count)


@pytest.mark.parametrize("effect", ["daily_noise", "random_walk"])
def test_rough_date_effect_is_validated_on_later_rows(effect):
    X, y = generate_dated_table(effect)
    order = np.random.default_rng(0).permutation(1000)
    model = TableRegressor().fit(X.iloc[order], y[order])
    assert (model.validation_, model.time_column_) == ("time", "at")
    assert order[model.held_out_.rows].min() > 550
    assert compute_coverage(model, X[1000:1100], y[1000:1100]) > 0.75
    in_order = TableRegressor().fit(X[:1000], y[:1000])
    assert in_order.estimated_score_ == model.estimated_score_


def test_random_walk_is_detected_beside_a_strong_feature():
    rng = np.random.default_rng(7)
    X = pd.DataFrame({"x": rng.normal(size=400), "at": pd.date_range("2020", periods=400)})
    y = 3 * X["x"] + rng.normal(size=400).cumsum()
    assert TableRegressor().fit(X, y).time_column_ == "at"


@pytest.mark.parametrize("time_column", ["auto", "at"])
def test_day_first_text_is_validated_like_dates(time_column):
    X, y = generate_dated_table("daily_noise", 600)
    model = TableRegressor(time_column=time_column, **FIXED_VOTE, aggregate="mean")
    expected_score = model.fit(X, y).estimated_score_
    model.fit(X.assign(at=X["at"].dt.strftime("%d/%m/%Y")), y)
    assert (model.time_column_, model.estimated_score_) == ("at", expected_score)


def test_later_dates_score_as_without_the_date():
    X, y = generate_dated_table("daily_noise")
    model = TableRegressor().fit(X[:1000], y[:1000])
    actual_score = model.score(X[1000:], y[1000:])
    without_date = TableRegressor().fit(X[["x"]][:1000], y[:1000])
    assert actual_score > without_date.score(X[1000:], y[1000:]) - 0.1
    assert abs(model.estimated_score_ - actual_score) < 3 * model.estimated_score_error_
    assert TableClassifier().fit(X, y > 0).time_column_ == "at"


@pytest.mark.parametrize("effect", ["linear", "wave", "step", "none"])
def test_smooth_date_effect_loses_nothing(effect):
    X, y = generate_dated_table(effect, 600)
    model = TableRegressor().fit(X, y)
    assert (model.validation_, model.time_column_) == ("random", None)
    assert model.estimated_score_ == TableRegressor(time_column=None).fit(X, y).estimated_score_


@pytest.mark.parametrize("kinds", [None, {"at": "ignored"}])
@pytest.mark.parametrize("as_number", [False, True])
def test_named_time_column_never_uses_later_targets(kinds, as_number, tmp_path):
    X, y = generate_dated_table("none", 400)
    X = X.assign(at=np.arange(400) // 8) if as_number else X
    model = TableRegressor(time_column="at", kinds=kinds, **FIXED_VOTE, aggregate="mean")
    expected = model.fit(X, y).held_out_
    assert expected.rows.tolist() == list(range(240, 400))
    model.fit(X, y + 100 * (np.arange(400) >= 360))
    assert model.held_out_.predictions == pytest.approx(expected.predictions)
    vicino.save(model, tmp_path / "model")
    loaded = vicino.load(tmp_path / "model")
    assert (loaded.validation_, loaded.time_column_) == ("time", "at")


def test_forward_splits_separate_times_and_groups():
    rng = np.random.default_rng(0)
    times, groups = rng.integers(40, size=500).astype(float), rng.integers(30, size=500)
    times[:20] = np.nan
    splits = make_forward_splits(TrainingSet(np.zeros((500, 1)), times, groups, times=times), 4, 2)
    assert len(splits) == 4
    for train, test in splits:
        assert np.nanmax(times[train]) < times[test].min()
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize(
    ("time_column", "message"),
    [
        ("absent", "'absent' is not among"),
        ("same", "too few distinct"),
        ("word", "not an unambiguous date"),
    ],
)
def test_invalid_time_column_raises(time_column, message):
    X, y = generate_table(40)
    with pytest.raises(ValueError, match=message):
        TableRegressor(time_column=time_column).fit(X.assign(same=1, word=["u", "v"] * 20), y)


@pytest.mark.skipif("VICINO_DATA" not in os.environ, reason="needs the public data sets")
def test_seoul_bike_last_30_days():
    table = vicino.read_table(Path(os.environ["VICINO_DATA"], "seoul-bike/SeoulBikeData.csv"))
    train, test, target = table[:-720], table[-720:], "Rented Bike Count"
    model = TableRegressor().fit(train, target)
    without_date = TableRegressor().fit(train.drop("Date"), target)
    assert model.time_column_ == "Date"
    assert model.score(test, target) > without_date.score(test, target) - 0.05
    assert abs(model.estimated_score_ - model.score(test, target)) < 0.15
