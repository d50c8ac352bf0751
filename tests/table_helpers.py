"""Helpers for the tests of the stages inside the table estimators."""

import numpy as np
import pandas as pd

from vicino.tables.conversion import get_series_by_name
from vicino.tables.distances import fit_fixed_encoder
from vicino.tables.metric_learning.feature_weights import fit_learned_encoder
from vicino.tables.schema import convert_table
from vicino.tables.training_set import TrainingSet
from vicino.tables.type_inference import infer_columns


def infer_frame_columns(frame, kinds=None):
    return infer_columns(get_series_by_name(frame), kinds)


def convert_frame(frame, columns):
    return convert_table(get_series_by_name(frame), columns)


def generate_table(row_count=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["signal", "noise", "partial"])
    frame["color"] = rng.choice(list("abcd"), row_count)
    frame.loc[::7, "partial"] = np.nan
    return frame, (np.sin(2 * frame["signal"]) + (frame["color"] < "c")).to_numpy()


def fit_encoder(frame, distance, y=None, *, kinds=None, groups=None, column_weights=None):
    """Return the columns and the encoder of a fixed `distance`, or of "learn"."""
    columns = infer_frame_columns(frame, kinds)
    values = convert_frame(frame, columns)
    if distance == "learn":
        return columns, fit_learned_encoder(
            columns, TrainingSet(values, y, groups), is_regression=True
        )
    return columns, fit_fixed_encoder(columns, values, distance, column_weights)


def compute_distances(model, queries, rows):
    """Return the matrix of distances under a result of `fit_encoder`."""
    columns, encoder = model
    a, b = (encoder.transform(convert_frame(pd.DataFrame(f), columns)) for f in (queries, rows))
    differences = np.minimum(np.abs(a[:, None] - b), encoder.max_differences)
    return np.linalg.norm(differences, encoder.p, axis=2)
