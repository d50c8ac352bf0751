import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot, rc_context
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vicino
from vicino import plots

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
X = np.random.default_rng(0).normal(size=(50, 2))
y = (X[:, 1] > 0).astype(int)


@pytest.fixture
def ax():
    return Figure().subplots()


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("score", ["score", "accuracy"])
def test_k_curve_shows_candidates_best_k_and_square_root_rule(ax, score):
    model = vicino.KNeighborsClassifierCV([1, 3, 40], p=[1, 2]).fit(X, y)
    assert model.plot(ax, score) is ax
    *curves, chosen, rule = ax.lines
    means = model.cv_results_[f"mean_test_{score}"]
    assert len(curves) == len(ax.collections) == 4
    assert get_legend_labels(ax)[0] == "p=1, weights=uniform"
    assert_allclose(curves[0].get_xydata(), np.c_[[1, 3, 40], means[:6:2]])
    assert_allclose(chosen.get_xydata(), [[model.n_neighbors_, means[model.best_index_]]])
    assert rule.get_xdata()[0] == 7


def test_figure_is_created_without_axes():
    pyplot.switch_backend("agg")
    ax = vicino.KNeighborsRegressorCV(3, scoring="explained_variance").fit(X, y).plot()
    pyplot.close(ax.figure)
    assert ax.get_ylabel() == "explained_variance"


@pytest.mark.parametrize("cls", [vicino.KNeighborsClassifier, vicino.KNeighborsRegressor])
def test_decision_region_color_matches_training_row(ax, cls):
    rows, targets = np.array([[0, 0], [9, 0], [0, 1], [9, 1]]), [3, 1, 2, 5]
    model = make_pipeline(StandardScaler(), cls(1)).fit(rows, targets)
    image = plots.decision_regions(model, rows, targets, ax, resolution=10).images[0]
    assert image.origin == "lower"
    assert_allclose(image.get_array()[::9, ::9].reshape(4, 4), ax.collections[0].get_facecolors())


def test_tied_neighbors_get_thinner_lines(ax):
    rows, targets = [[0, 1], [2, 0], [-2, 0], [5, 5]], [1, 2, 4, 9]
    plots.neighbors(vicino.KNeighborsRegressor(2).fit(rows, targets), rows, targets, [0, 0], ax)
    assert [line.get_xydata()[1].tolist() for line in ax.lines[:-1]] == rows[:3]
    assert [line.get_linewidth() for line in ax.lines[:-1]] == [2, 1, 1]
    assert get_legend_labels(ax) == ["query: 2"]


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_labels_are_not_parsed_as_mathtext(make_frame):
    names, labels = [r"$\bad{$", "$^^$"], np.array([r"$\worse{$", "_hidden"])
    rows = make_frame(dict(zip(names, X.T, strict=True)))
    model = vicino.KNeighborsClassifierCV([3]).fit(rows, labels[y])
    with rc_context({"text.parse_math": True}):
        regions, votes = Figure().subplots(2)
        plots.decision_regions(model, rows, labels[y], regions, resolution=10)
        plots.neighbors(model, rows, labels[y], rows[:1], votes)
        regions.figure.savefig(io.BytesIO())  # as formulas, they would not parse
    for ax in (regions, votes):
        assert [ax.get_xlabel(), ax.get_ylabel(), *get_legend_labels(ax)[:2]] == [*names, *labels]


@pytest.mark.parametrize(
    ("plot_function", "arguments", "message"),
    [
        (plots.k_curve, {"score": "f1"}, r"one of \['score', 'accuracy'\]"),
        (plots.k_curve, {"model": vicino.KNeighborsClassifier()}, "needs a fitted CV estimator"),
        (plots.decision_regions, {"X": np.c_[X, X], "y": y}, "2 features"),
        (plots.decision_regions, {"X": X, "y": y[1:], "resolution": 5}, "50 rows, but y has 49"),
        (plots.neighbors, {"X": X, "y": np.c_[y, y], "query": X[0]}, "one output"),
        (plots.neighbors, {"X": X, "y": y, "query": X[:2]}, "one row"),
        (plots.neighbors, {"X": X[1:], "y": y[1:], "query": X[0]}, "49 rows"),
    ],
)
def test_invalid_argument_raises(ax, plot_function, arguments, message):
    with pytest.raises(ValueError, match=message):
        plot_function(
            **{"model": vicino.KNeighborsClassifierCV([3]).fit(X, y), "ax": ax} | arguments
        )
