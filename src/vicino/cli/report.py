"""The report on a fitted model: one HTML file that needs no network and runs no script."""

import base64
import io
import warnings
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import is_classifier

from vicino.cli.display import format_number, format_value
from vicino.cli.explanation import build_neighbor_table, get_display_columns, list_neighbors
from vicino.cli.scores import (
    build_confusion_table,
    compute_classification_scores,
    compute_regression_scores,
    has_confusion_matrix,
    narrow_to_integer,
)
from vicino.files.atomic import write_atomically
from vicino.plots import plot_column_weights

MAX_ERROR_COUNT = 5
MAX_NEIGHBOR_COUNT = 5
MAX_COLUMN_COUNT = 7
MAX_BAR_COUNT = 25
MAX_CANDIDATE_COUNT = 200  # misclassified rows that are sampled to find the worst


def write_report(
    model: Any, summary: dict[str, Any], summary_text: dict[str, str], path: Path
) -> None:
    held_out, is_classification = model.held_out_, is_classifier(model)
    weights = {format_value(name): weight for name, weight in model.column_weights_.items()}
    context: dict[str, Any] = {
        "summary": summary,
        "file": Path(summary["file"]).name,
        "summary_text": summary_text,
        "k_curve": _render_figure(
            lambda ax: model.plot(ax, "accuracy" if is_classification else "score")
        ),
        "weights": _render_figure(
            lambda ax: plot_column_weights(weights, ax, MAX_BAR_COUNT),
            max(4, 1 + 0.22 * min(len(weights), MAX_BAR_COUNT)),
        ),
        "worst_errors": [_describe_error(model, index) for index in _find_worst_errors(model)],
    }
    if is_classification:
        scores = compute_classification_scores(held_out.targets, held_out.predictions)
        context["confusion"] = build_confusion_table(scores)
        context["has_confusion_matrix"] = has_confusion_matrix(scores)
    else:
        context["scores"] = compute_regression_scores(held_out.targets, held_out.predictions)
        context["residuals"] = _render_figure(lambda ax: _plot_residuals(ax, held_out))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"format_value": format_value, "format_number": format_number}
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    )
    with write_atomically(path) as temporary:
        temporary.write_text(template.render(context), "utf-8", "backslashreplace")


def _find_worst_errors(model: Any) -> list[int]:
    """Return the held-out indices with the largest residuals or the lowest true-class votes."""
    held_out = model.held_out_
    error_indices = np.flatnonzero(held_out.targets != held_out.predictions).tolist()
    if not is_classifier(model):
        absolute_errors = abs(held_out.targets - held_out.predictions)
        return sorted(error_indices, key=lambda index: -absolute_errors[index])[:MAX_ERROR_COUNT]
    if not error_indices:
        return []
    error_indices = error_indices[:: len(error_indices) // MAX_CANDIDATE_COUNT + 1]
    explanation = model.explain_rows(held_out.rows[error_indices])
    query, target, share = (np.asarray(explanation[name]) for name in ("query", "target", "share"))

    def sum_true_class_votes(index: int) -> Any:
        return share[(query == held_out.rows[index]) & (target == held_out.targets[index])].sum()

    return sorted(error_indices, key=sum_true_class_votes)[:MAX_ERROR_COUNT]


def _describe_error(model: Any, index: int) -> dict[str, Any]:
    held_out, names = model.held_out_, get_display_columns(model)[:MAX_COLUMN_COUNT]
    row, actual, predicted = (
        a[[index]].tolist()[0] for a in (held_out.rows, held_out.targets, held_out.predictions)
    )
    query = {name: model.table_[name][np.array([row])].tolist()[0] for name in names}
    neighbors = list_neighbors(model, model.explain_rows([row]))[:MAX_NEIGHBOR_COUNT]
    return {
        "row": row + 1,
        "actual": actual,
        "predicted": narrow_to_integer(predicted)
        if is_classifier(model)
        else format_number(predicted),
        "table": build_neighbor_table(model, query, actual, neighbors, names),
    }


def _plot_residuals(ax: Axes, held_out: Any) -> None:
    ax.scatter(
        held_out.predictions, held_out.targets - held_out.predictions, s=12, alpha=0.5, linewidths=0
    )
    ax.axhline(0, color="grey", linestyle=":")
    ax.set(xlabel="predicted", ylabel="actual - predicted")


def _render_figure(draw: Callable[[Axes], Any], height: float = 4) -> str:
    """Return the figure as an SVG data URI, whose text the browser renders with its own fonts."""
    figure, svg = Figure((6, height), layout="constrained"), io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        draw(figure.subplots())
        warnings.simplefilter("ignore", UserWarning)  # for glyphs that Matplotlib's font lacks
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
