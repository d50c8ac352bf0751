"""The record of a CV estimator: its best model, its scores, and the folds behind them."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from vicino.files.model.records import estimator
from vicino.files.model.validation import (
    ANY_SIZE,
    Record,
    check_field,
    validate_floats,
    validate_indices,
    validate_integer,
)
from vicino.model_selection.conformal import ConformalIntervalPredictor, ConformalSetPredictor
from vicino.model_selection.splits import CVSplits


def serialize_model(model: Any) -> Record:
    if model.best_estimator_.n_samples_fit_ != model.n_samples_fit_:
        raise ValueError("best_estimator_ has changed its rows since tuning. Save it alone.")
    splits, scoring, calibration = model._splits, model.scoring_, vars(model).get("_calibration")
    return {
        "settings": model.get_params(deep=False) | {"device": str(model.device)},
        "best": estimator.serialize_model(model.best_estimator_),
        "best_index": model.best_index_,
        "cv_results": model.cv_results_,
        "scoring": getattr(scoring, "__name__", str(scoring)),
        "folds": {
            "tests": splits.tests,
            "trains": splits.trains,
            "groups": splits.groups,
            "most_neighbors": splits.max_k,
            "is_sample": bool(splits.is_sample),
            "duplicate_count": splits.duplicate_count,
        },
        "calibration": None if calibration is None else serialize_calibration(calibration),
    }


def serialize_calibration(
    calibration: ConformalSetPredictor | ConformalIntervalPredictor,
) -> Record:
    scale_offset = (
        calibration.scale_offset if isinstance(calibration, ConformalIntervalPredictor) else None
    )
    return {
        "surprises": calibration.scores,
        "floor": scale_offset,
        "reach": int(calibration.neighbor_count),
    }


def deserialize_model(cls: Any, record: Record) -> Any:
    best, results = (
        estimator.deserialize_model(cls._base_class, record["best"]),
        record["cv_results"],
    )
    candidate_count = len(results["params"])
    for name, column in results.items():
        check_field(len(column) == candidate_count, f"the length of cv_results.{name}")
    index = validate_integer(record["best_index"], "best_index", 0, candidate_count - 1)
    model = cls()
    model._store_results(
        best, _deserialize_splits(record["folds"], best.n_samples_fit_), results, index
    )
    model.scoring_ = str(record["scoring"])
    vars(model).update(cls(**record["settings"]).get_params(deep=False))
    if record["calibration"] is not None:
        model._calibration = deserialize_calibration(record["calibration"], best)
    return model


def _deserialize_splits(record: Record, row_count: int) -> CVSplits:
    tests = [validate_indices(rows, "folds.tests", row_count, ANY_SIZE) for rows in record["tests"]]
    trains, groups = record["trains"], record["groups"]
    if trains is not None:
        trains = [validate_indices(rows, "folds.trains", row_count, ANY_SIZE) for rows in trains]
    check_field(
        tests and len(tests) == (1 if trains is None else len(trains)), "the number of folds"
    )
    check_field(all(map(len, tests + (trains or []))), "an empty fold")
    if groups is not None:
        groups = validate_indices(groups, "folds.groups", row_count, row_count)
    reference_count = row_count - 1 if trains is None else min(map(len, trains))
    max_neighbor_count = validate_integer(
        record["most_neighbors"], "folds.most_neighbors", 1, reference_count
    )
    duplicate_count = validate_integer(
        record["duplicate_count"], "folds.duplicate_count", 0, row_count
    )
    return CVSplits(
        tests, trains, groups, max_neighbor_count, bool(record["is_sample"]), duplicate_count
    )


def deserialize_calibration(
    record: Record, model: Any
) -> ConformalSetPredictor | ConformalIntervalPredictor:
    neighbor_count = validate_integer(record["reach"], "calibration.reach", 1, model.n_samples_fit_)
    shape = () if is_classifier(model) else (model._targets.values.shape[1],)
    scores = validate_floats(record["surprises"], "calibration.surprises", ANY_SIZE, *shape)
    check_field((scores[:-1] <= scores[1:]).all(), "the order of calibration.surprises")
    if is_classifier(model):
        check_field((abs(scores) <= 1).all(), "calibration.surprises")
        return ConformalSetPredictor(scores, neighbor_count)
    scale_offset = validate_floats(record["floor"], "calibration.floor", *shape)
    check_field((scores >= 0).all(), "calibration.surprises")
    check_field((scale_offset > 0).all() and np.isfinite(scale_offset).all(), "calibration.floor")
    return ConformalIntervalPredictor(scores, scale_offset, neighbor_count)
