"""Plots of a model. Each function draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import narwhals.stable.v2 as nw
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy import ndarray
from sklearn.base import is_regressor

from vicino.estimators.parameters import compute_sqrt_k

__all__ = ["decision_regions", "k_curve", "neighbors"]

_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # "$5 to $9" is not a formula
_MAX_LEGEND_ENTRIES, _MAX_LABEL_LENGTH = 20, 40


def k_curve(model: Any, ax: Axes | None = None, score: str = "score") -> Axes:
    """Draw a fitted CV model's score against k, with a band of one standard error.

    `score` is "score" for the criterion that chose k. Classifiers also have "accuracy".
    """
    if not hasattr(model, "cv_results_"):
        raise ValueError(f"k_curve needs a fitted CV estimator, not {model!r}.")
    results, prefix = model.cv_results_, "mean_test_"
    if prefix + score not in results:
        available = [key.removeprefix(prefix) for key in results if key.startswith(prefix)]
        raise ValueError(f"score must be one of {available}, not {score!r}.")
    means, errors = results[prefix + score], results[f"sem_test_{score}"]
    ks = np.array([params["n_neighbors"] for params in results["params"]])
    curves: dict[tuple[tuple[str, Any], ...], list[int]] = {}
    for index in np.argsort(ks, kind="stable").tolist():
        vote_params = [
            pair for pair in results["params"][index].items() if pair[0] != "n_neighbors"
        ]
        curves.setdefault(tuple(vote_params), []).append(index)

    ax, entries = _get_axes(ax), []
    for key, indices in curves.items():
        (line,) = ax.plot(ks[indices], means[indices], marker="o", markersize=3)
        band = means[indices] - errors[indices], means[indices] + errors[indices]
        ax.fill_between(ks[indices], *band, color=line.get_color(), alpha=0.15, linewidth=0)
        if key:
            entries.append(
                (line, ", ".join(f"{name}={_get_display_name(value)}" for name, value in key))
            )
    best, sqrt_k = model.best_index_, compute_sqrt_k(model.n_samples_fit_)
    (best_marker,) = ax.plot(ks[best], means[best], "ko", markersize=11, markerfacecolor="none")
    criterion = _get_display_name(model.scoring_)
    y_label = criterion if score == "score" else score
    suffix = "" if y_label == criterion else f" by {criterion}"
    entries.append((best_marker, f"chosen{suffix}: k = {ks[best]}"))
    entries.append(
        (ax.axvline(sqrt_k, color="gray", linestyle=":"), f"square-root rule: k = {sqrt_k}")
    )
    if max(ks.max(), sqrt_k) > 30 * ks.min():
        ax.set_xscale("log")
        ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_locator=NullLocator())
        ax.xaxis.set_major_formatter("{x:g}")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    _set_labels(ax, ["k", y_label], entries)
    return ax


def decision_regions(
    model: Any, X: Any, y: Any, ax: Axes | None = None, resolution: int = 300
) -> Axes:
    """Color the plane by the predictions of a fitted model or pipeline, under `X` and `y`."""
    points, names = _validate_points(X)
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.05 * (high - low), 0.5)
    x_values, y_values = np.linspace(low - margin, high + margin, resolution).T
    grid_points = np.stack(np.meshgrid(x_values, y_values), axis=-1).reshape(-1, 2)
    predictions = model.predict(_match_input_type(X, grid_points))
    ax, palette = _get_axes(ax), _Palette(model, y, predictions)
    colors = palette.get_colors(predictions).reshape(resolution, resolution, 4)
    extent = x_values[0], x_values[-1], y_values[0], y_values[-1]
    ax.imshow(colors, extent=extent, origin="lower", aspect="auto", alpha=0.3)
    _set_labels(ax, names, palette.scatter_rows(ax, points))
    return ax


def neighbors(model: Any, X: Any, y: Any, query: Any, ax: Axes | None = None) -> Axes:
    """Connect `query` to its neighbors, by lines whose width is proportional to their weight.

    `X` and `y` are the model's training data.
    """
    (points, names), center = _validate_points(X), np.asarray(query, float).ravel()
    if len(center) != 2:
        raise ValueError(f"query must be one row of 2 numbers, but it has {len(center)}.")
    if len(points) != model.n_samples_fit_:
        raise ValueError(f"X has {len(points)} rows, but the model has {model.n_samples_fit_}.")
    query = _match_input_type(X, center[None])
    weights = np.asarray(model.explain(query)["share"])  # more than k, if rows are tied
    neighbor_points = points[model.kneighbors(query, len(weights), return_distance=False)[0]]
    prediction = np.asarray(model.predict(query))
    ax, palette = _get_axes(ax), _Palette(model, y, prediction)
    for point, width in zip(neighbor_points, 2 * weights / weights.max(), strict=True):
        ax.plot(*np.c_[center, point], color="0.35", linewidth=width, zorder=1)
    entries = palette.scatter_rows(ax, points)
    (star,) = ax.plot(*center, "k*", markersize=14)
    prediction_text = f"{prediction[0]:.4g}" if is_regressor(model) else prediction[0]
    _set_labels(ax, names, [*entries, (star, f"query: {prediction_text}")])
    if half_width := 2.5 * abs(neighbor_points - center).max():
        ax.set(
            xlim=center[0] + [-half_width, half_width],
            ylim=center[1] + [-half_width, half_width],
            aspect="equal",
        )
    return ax


def plot_column_weights(
    weights: Mapping[str, float], ax: Axes | None = None, top: int = 25
) -> Axes:
    """Draw a bar for each of the `top` largest column weights."""
    names = sorted(weights, key=lambda name: -weights[name])[:top]
    ax = _get_axes(ax, figsize=(6.4, 1.2 + 0.28 * len(names)))
    labels = [
        name if len(name) <= _MAX_LABEL_LENGTH else name[: _MAX_LABEL_LENGTH - 1] + "…"
        for name in names
    ]
    ax.barh(range(len(names)), [weights[name] for name in names])
    ax.set_yticks(range(len(names)), labels, **_PLAIN_TEXT)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.axvline(1, color="gray", linestyle=":")
    suffix = f" (top {top} of {len(weights)})" if len(weights) > top else ""
    ax.set(xlabel="weight in the distance", title=f"Column weights{suffix}")
    return ax


class _Palette:
    """A color for each class, or a color scale for regression targets."""

    def __init__(self, model: Any, y: Any, predictions: Any) -> None:
        self.y = np.asarray(y)
        if self.y.ndim != 1 or np.ndim(predictions) != 1:
            raise ValueError("Only a model with one output can be drawn.")
        self.classes = None if is_regressor(model) else np.union1d(self.y, predictions)

    def get_colors(self, targets: Any) -> ndarray:
        if self.classes is None:
            return self._make_color_scale().to_rgba(np.asarray(targets, float))
        class_count, codes = len(self.classes), self.classes.searchsorted(targets)
        return (
            mpl.colormaps["tab10"](codes)
            if class_count <= 10
            else mpl.colormaps["turbo"](codes / class_count)
        )

    def _make_color_scale(self) -> Any:
        return mpl.cm.ScalarMappable(mpl.colors.Normalize(self.y.min(), self.y.max()))

    def scatter_rows(self, ax: Axes, points: ndarray) -> list[tuple[Any, str]]:
        """Draw the rows, and return their legend entries."""
        if len(points) != len(self.y):
            raise ValueError(f"X has {len(points)} rows, but y has {len(self.y)}.")
        x_values, y_values = points.T
        ax.scatter(
            x_values, y_values, s=28, c=self.get_colors(self.y), edgecolors="white", linewidths=0.5
        )
        if self.classes is None:
            ax.figure.colorbar(self._make_color_scale(), ax=ax)
        if self.classes is None or len(self.classes) > _MAX_LEGEND_ENTRIES:
            return []
        return [
            (mpl.lines.Line2D([], [], color=color, marker="o", linestyle=""), str(label))
            for label, color in zip(self.classes, self.get_colors(self.classes), strict=True)
        ]


def _get_axes(ax: Axes | None, figsize: tuple[float, float] | None = None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # selects a backend, so it is imported only when needed

    return pyplot.subplots(figsize=figsize, layout="constrained")[1]


def _validate_points(X: Any) -> tuple[ndarray, list[str]]:
    points = np.asarray(X.toarray() if hasattr(X, "toarray") else X, float)
    if points.shape[1:] != (2,):
        raise ValueError(f"Only rows of 2 features can be drawn, but X has shape {points.shape}.")
    return points, [str(name) for name in getattr(X, "columns", ["feature 0", "feature 1"])]


def _match_input_type(X: Any, points: ndarray) -> Any:
    """Return `points` as a data frame like `X`, if it is one: the model expects its names."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return points
    columns = dict(zip(frame.columns, points.T, strict=True))
    return nw.from_dict(columns, backend=frame.implementation).to_native()


def _get_display_name(value: Any) -> str:
    return getattr(value, "__name__", str(value))


def _set_labels(ax: Axes, names: list[str], entries: list[tuple[Any, str]]) -> None:
    ax.set_xlabel(names[0], **_PLAIN_TEXT)
    ax.set_ylabel(names[1], **_PLAIN_TEXT)
    if entries:
        # The texts are set afterwards, as a legend may drop those that start with "_".
        legend = ax.legend(
            [handle for handle, _ in entries], ["x"] * len(entries), fontsize="small"
        )
        for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
            text.set(text=label, **_PLAIN_TEXT)
