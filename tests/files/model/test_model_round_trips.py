"""A loaded model's attributes and outputs are bit-identical to the saved model's."""

import datetime as dt
import json
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import model_selection
from sklearn.base import clone

import vicino
from vicino.files.model import json_codec

RNG = np.random.default_rng(0)
X, QUERIES = RNG.normal(size=(60, 3)), RNG.normal(size=(9, 3))
CODES, NUMBERS, WEIGHTS = np.arange(60) % 3, X.sum(axis=1) + RNG.random(60), RNG.random(60)
METHODS = [
    *("predict", "predict_proba", "predict_set", "predict_interval", "explain"),
    *("kneighbors", "radius_neighbors", "transform"),
]


def assert_same(a, b):
    assert type(a) is type(b)
    if isinstance(a, pd.DataFrame):
        pd.testing.assert_frame_equal(a, b, check_exact=True)
    elif isinstance(a, pl.DataFrame):
        assert a.equals(b)
    elif sparse.issparse(a):
        assert_same([a.data, a.indices, a.indptr], [b.data, b.indices, b.indptr])
    elif isinstance(a, np.ndarray):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert_same(a.tolist(), b.tolist())
    elif isinstance(a, dict):
        assert_same(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    elif hasattr(a, "get_params"):
        assert_same(get_public_attributes(a), get_public_attributes(b))
    elif hasattr(a, "__dataclass_fields__"):
        assert_same(vars(a), vars(b))
    else:
        assert repr(a).partition(" at 0x")[0] == repr(b).partition(" at 0x")[0]


def get_public_attributes(model):
    return {k: v for k, v in sorted(vars(model).items()) if k[0] != "_" and k != "notes_"}


@pytest.fixture
def round_trip(tmp_path):
    """Return a function that saves and loads a model, and compares all attributes and outputs."""

    def save_and_load(model, queries=QUERIES):
        vicino.save(model, tmp_path / "first")
        loaded = vicino.load(tmp_path / "first")
        vicino.save(loaded, tmp_path / "second")
        assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
        assert vars(loaded).keys() == vars(model).keys() | {"notes_"}
        assert_same(model, loaded)
        for method in METHODS:
            if hasattr(model, method):
                assert_same(getattr(model, method)(queries), getattr(loaded, method)(queries))
        return loaded

    return save_and_load


@pytest.mark.parametrize("convert", [np.asarray, np.float32, lambda x: x > 0, sparse.csr_array])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (vicino.KNeighborsClassifier("sqrt", class_weight="balanced"), CODES),
        (vicino.KNeighborsClassifier(class_weight={0: 2, 1: 0.5}), np.c_[CODES, CODES % 2]),
        (vicino.KNeighborsRegressor(weights="distance"), NUMBERS[:, None]),
        (vicino.KNeighborsRegressor(aggregate="median"), np.c_[NUMBERS, CODES]),
        (vicino.RadiusNeighborsClassifier(0.5, outlier_label="most_frequent"), CODES),
        (vicino.RadiusNeighborsRegressor(np.inf, weights="softmax"), NUMBERS),
        (vicino.NearestNeighbors(metric="cosine"), None),
        (vicino.KNeighborsTransformer(n_neighbors=np.int64(2), p=1), None),
        (vicino.RadiusNeighborsTransformer(mode="connectivity"), None),
    ],
)
def test_base_estimators(round_trip, model, y, convert):
    fit_params = {} if y is None else {"sample_weight": WEIGHTS}
    round_trip(clone(model).fit(convert(X), y, **fit_params), convert(QUERIES))


@pytest.mark.parametrize(
    "params",
    [
        {"p": np.inf},
        {"p": 3, "metric_params": {"w": [1, 2, 0.5]}},
        {"metric": "mahalanobis", "metric_params": {"V": np.asfortranarray(np.cov(X.T))}},
        {"metric": "seuclidean", "metric_params": {"V": X.var(axis=0)}},
        {"metric": "nan_euclidean"},
    ],
)
def test_metrics(round_trip, params):
    rows = np.where(X > 1.5, np.nan, X) if params.get("metric") == "nan_euclidean" else X
    round_trip(vicino.KNeighborsRegressor(**params).fit(rows, NUMBERS))


def test_precomputed_distances(round_trip):
    graph = vicino.kneighbors_graph(X, 8, mode="distance", include_self=True)
    for rows in (graph, abs(X @ X.T)):
        round_trip(vicino.KNeighborsClassifier(metric="precomputed").fit(rows, CODES), rows[:5])


DAYS = pd.date_range("2024-03-30", periods=3)
LABELS = [
    np.array(["", "é", "日本\U0001f600"]),
    np.array(["a", "b\0", "$"], object),
    np.array([b"a", b"bc", b"\xff"]),
    np.array([False, True, True]),
    np.array([-1.0, 0.0, 7.0], np.float32),
    np.array([0, 1, 2**64 - 1], np.uint64),
    np.array([1, 2, 2**70], object),
    np.array(["a", "bb", "ccc"], np.dtypes.StringDType()),
    np.array([Decimal("1.10"), Decimal(2), Decimal(3)]),
    DAYS.to_numpy(),
    DAYS.date,
    DAYS.tz_localize("Europe/Rome"),
    DAYS.to_period("D"),
    DAYS - DAYS[0],
    pd.cut([1, 5, 9], 3),
]


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: str(labels[2]))
def test_label_dtypes(round_trip, labels):
    round_trip(vicino.KNeighborsClassifier().fit(X, labels[CODES]))


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(60),
        pd.RangeIndex(100, 160),
        pd.Index([None, *map(str, range(59))]),
        pd.date_range("2024-10-27", periods=60, freq="10min", tz="Europe/Rome"),
        pd.MultiIndex.from_product([list("abc"), range(20)]),
    ],
    ids=lambda index: type(index).__name__,
)
def test_feature_names_and_row_labels(round_trip, index):
    frame = pd.DataFrame(X, index, ["a", "$", "ü"])
    model = vicino.KNeighborsClassifier().fit(frame, CODES)
    with pytest.raises(ValueError, match="feature names"):
        round_trip(model, frame).predict(frame[["ü", "a", "$"]])
    round_trip(model.partial_fit(frame[:5].reset_index(drop=True), CODES[:5]), None)


def test_json_codec_round_trip():
    values = [
        {"$": ["tensor", "0"], 1: None, ("a", "b"): range(1, 9, 2)},
        [np.nan, -np.inf, -0.0, np.float32(0.1), np.str_("a"), np.array("a"), np.array(2.0)],
        [np.empty((0, 2)), np.empty(0, "U3"), np.array([["a", "bc"]]).T, UUID(int=5), b"\0"],
        [pd.NA, pd.NaT, pd.Timedelta(1), dt.timedelta(-1, 2, 3), dt.time(1, 2, tzinfo=dt.UTC)],
        dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Rome")),
        [*map(str, range(2000)), ("\ud800", np.arange(3))],
        [
            model_selection.RepeatedKFold(n_repeats=3, random_state=1),
            model_selection.StratifiedShuffleSplit(test_size=0.3),
            model_selection.TimeSeriesSplit(gap=2),
            model_selection.PredefinedSplit([0, 1, -1]),
        ],
    ]
    tensors = {}
    document = json.dumps(json_codec.encode_value(values, tensors), allow_nan=False)
    assert_same(values, json_codec.decode_document(document, tensors))


def test_loaded_model_supports_partial_fit(round_trip):
    model = vicino.KNeighborsClassifier()
    labels = np.array(list("dbc"))[CODES]
    model.partial_fit(X[:40], labels[:40], classes=list("abcd"))
    loaded = round_trip(model.set_params(class_weight="balanced"))
    for estimator in (model, loaded):
        estimator.partial_fit(X[40:], ["aa"] * 20, sample_weight=WEIGHTS[40:])
    assert loaded.classes_.tolist() == ["a", "aa", "b", "c", "d"]
    assert_same(model.predict_proba(QUERIES), round_trip(loaded).predict_proba(QUERIES))


@pytest.mark.parametrize("aggregate", ["mean", "median"])
def test_sums_over_deduplicated_rows_are_bit_identical(tmp_path, aggregate):
    rng = np.random.default_rng(1)
    rows, y = rng.integers(3, size=(1500, 2)), rng.integers(7, size=1500) / 7
    model = vicino.KNeighborsRegressor(aggregate=aggregate).fit(rows[:1200], y[:1200])
    model.partial_fit(rows[1200:], y[1200:]).set_params(aggregate="mean")
    vicino.save(model, tmp_path / "model")
    assert_same(model.predict(rows[:30]), vicino.load(tmp_path / "model").predict(rows[:30]))


def test_parameters_changed_after_fit(round_trip):
    round_trip(vicino.KNeighborsRegressor(p=1).fit(X, NUMBERS).set_params(p=2, n_neighbors=2))


def get_k_curves(model):
    return [np.asarray(line.get_ydata()) for line in model.plot(Figure().subplots()).lines]


@pytest.mark.parametrize(
    ("model", "y", "groups"),
    [
        (vicino.KNeighborsClassifierCV(metric=["cosine", "minkowski"], p=[1, 2]), CODES, None),
        (vicino.KNeighborsClassifierCV(cv=model_selection.KFold(3, shuffle=True)), CODES, None),
        (vicino.KNeighborsRegressorCV(aggregate=["mean", "median"]), NUMBERS, np.arange(60) // 7),
        (vicino.KNeighborsRegressorCV(max_queries=30, random_state=None), X[:, :2], None),
    ],
)
def test_cv_estimators(round_trip, model, y, groups):
    model.set_params(n_neighbors=range(2, 5)).fit(X, y, WEIGHTS, groups)
    round_trip(model)  # calibrates, which the second file then holds
    assert_same(get_k_curves(model), get_k_curves(round_trip(model)))


def test_random_state_is_preserved(round_trip):
    model = vicino.KNeighborsRegressorCV([3], random_state=np.random.RandomState(1), max_queries=20)
    assert round_trip(model.fit(X, NUMBERS)).random_state.rand() == model.random_state.rand()


TABLE = pd.DataFrame(
    {
        "person": [f"person {row}" for row in range(60)],
        "size": np.where(X[:, 0] > 1, np.nan, X[:, 0]),
        "town": [f"town {row % 45}" for row in range(60)],
        "color": np.array(["red", None, "NA", "$"])[np.arange(60) % 4],
        "grade": np.array(["low", "high", "mid"])[CODES],
        "day": pd.date_range("2024-01-01", periods=60),
        "flag": X[:, 1] > 0,
        "north": X[:, 1],
        "east": X[:, 2],
    }
)
KINDS = {("north", "east"): "location", "grade": ["low", "mid", "high"]}


@pytest.mark.filterwarnings("ignore::vicino.TableWarning")
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (vicino.TableClassifier([1, 3]), [None, *TABLE["grade"][1:]]),
        (vicino.TableRegressor([3, 9], column_weights={"town": 0, "size": 2}), NUMBERS),
    ],
)
def test_table_estimators(round_trip, model, y):
    model.set_params(kinds=KINDS, id_column="person").fit(TABLE, y, groups=np.arange(60) % 2)
    loaded = round_trip(model, TABLE[:9].assign(color="unseen"))
    assert_same(model.explain_rows([1, 59]), loaded.explain_rows([1, 59]))
    assert_same(get_k_curves(model), get_k_curves(loaded))
    bars = loaded.plot_weights(Figure().subplots()).patches
    assert [bar.get_width() for bar in bars] == sorted(model.column_weights_.values())[::-1]


@pytest.mark.parametrize("distance", ["mixed", "gower", "hamming", "euclidean"])
def test_table_neighbors(round_trip, distance):
    round_trip(vicino.TableNeighbors(kinds=KINDS, distance=distance).fit(TABLE), None)
    round_trip(vicino.TableNeighbors(distance=distance).fit(X))


def test_notes_are_kept_until_replaced(tmp_path):
    path, model = tmp_path / "model", vicino.NearestNeighbors().fit(X)
    vicino.save(model, path)
    assert vicino.load(path).notes_ == {}
    vicino.save(model, path, notes := {"decimal": ",", "columns": [{"$": None}]})
    vicino.save(vicino.load(path), path)
    assert vicino.load(path).notes_ == notes
    vicino.save(vicino.load(path), path, notes={})
    assert vicino.load(path).notes_ == {}


def test_loaded_model_is_independent_of_file(tmp_path):
    vicino.save(vicino.KNeighborsRegressor(1).fit(X, NUMBERS), tmp_path / "model")
    loaded = vicino.load(tmp_path / "model")
    (tmp_path / "model").write_bytes(b"")
    assert_array_equal(loaded.predict(X), NUMBERS)
