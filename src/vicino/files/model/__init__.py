"""Save a fitted estimator, and load it without running code. docs/saving.md has the format.

`save` applies these steps, and `load` reverses them:

1. `records`: the estimator becomes a record, a dict of plain values and arrays.
2. `json_codec`: the record becomes a JSON document and tensors.
3. `container`: both are written to a safetensors file, with a version and a checksum.

`load` also upgrades an older record (`migrations`), and checks each field (`validation`).
"""

import json
import os
import reprlib
from typing import Any

from sklearn.utils.validation import check_is_fitted

from vicino.estimators.classification import KNeighborsClassifier, RadiusNeighborsClassifier
from vicino.estimators.regression import KNeighborsRegressor, RadiusNeighborsRegressor
from vicino.estimators.unsupervised import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsTransformer,
)
from vicino.files.model import container, json_codec, migrations
from vicino.files.model.container import StrPath, Tensors
from vicino.files.model.records import cv, estimator, table
from vicino.model_selection.estimators import KNeighborsClassifierCV, KNeighborsRegressorCV
from vicino.tables.estimators import TableClassifier, TableRegressor
from vicino.tables.neighbors import TableNeighbors
from vicino.utils.transaction import take_snapshot
from vicino.version import __version__

# The names are part of the format. Each has the module that writes and reads its record.
_ESTIMATORS: dict[str, tuple[type, Any]] = {
    "KNeighborsClassifier": (KNeighborsClassifier, estimator),
    "KNeighborsRegressor": (KNeighborsRegressor, estimator),
    "RadiusNeighborsClassifier": (RadiusNeighborsClassifier, estimator),
    "RadiusNeighborsRegressor": (RadiusNeighborsRegressor, estimator),
    "NearestNeighbors": (NearestNeighbors, estimator),
    "KNeighborsTransformer": (KNeighborsTransformer, estimator),
    "RadiusNeighborsTransformer": (RadiusNeighborsTransformer, estimator),
    "KNeighborsClassifierCV": (KNeighborsClassifierCV, cv),
    "KNeighborsRegressorCV": (KNeighborsRegressorCV, cv),
    "TableClassifier": (TableClassifier, table),
    "TableRegressor": (TableRegressor, table),
    "TableNeighbors": (TableNeighbors, table),
}


def save(model: Any, path: StrPath, notes: dict[str, Any] | None = None) -> None:
    """Write a fitted estimator to a file, which then contains its training rows.

    An earlier file at `path` stays intact until the new one is complete.

    Parameters
    ----------
    model : a fitted vicino estimator
        It is saved with its training rows.
    path : str or path
        An existing file is replaced atomically.
    notes : dict of JSON values, optional
        Anything to keep beside the model. By default its `notes_`, if it has any.
    """
    name, model = _get_estimator_name(model), take_snapshot(model)
    check_is_fitted(model)
    notes = getattr(model, "notes_", {}) if notes is None else notes
    if not isinstance(notes, dict):
        raise TypeError(f"notes must be a dict, not {type(notes).__name__}.")
    record = _ESTIMATORS[name][1].serialize_model(model)
    content: dict[str, Any] = {"version": migrations.CURRENT_VERSION, "saved_by": __version__}
    content |= {"estimator": name, "notes": notes, "model": record}
    tensors: Tensors = {}
    try:
        document = json.dumps(json_codec.encode_value(content, tensors), separators=(",", ":"))
    except json_codec.SerializationError as error:
        raise ValueError(_format_serialization_error(error)) from None
    container.write(path, document, tensors)


def load(path: StrPath) -> Any:
    """Return the estimator in a file from `save`, with the notes as `notes_`.

    Raises
    ------
    ValueError
        If the file is not a model, is damaged, or needs a newer vicino.
    """
    document, tensors = container.read(path)
    try:
        content = json_codec.decode_document(document, tensors)
        json_codec.check_range_lengths(content["model"])
        migrations.upgrade_content(content)
        cls, record_module = _ESTIMATORS[content["estimator"]]
        model = record_module.deserialize_model(cls, content["model"])
        model.notes_ = {**content["notes"]}
    except ImportError, MemoryError, Warning:
        raise  # the environment is at fault, not the file
    except Exception as error:  # NumPy and pandas raise many types for malformed values
        problem = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        file_name = os.fspath(path)
        raise ValueError(
            f"{file_name} does not hold a usable model: {problem.rstrip('.')}."
        ) from error
    return model


def _get_estimator_name(model: Any) -> str:
    for name, (cls, _) in _ESTIMATORS.items():
        if type(model) is cls:
            return name
    module, name = type(model).__module__, type(model).__name__
    if module.startswith("vicino.dask"):
        raise TypeError(f"A Dask model's rows are on its workers. Fit vicino.{name} to save one.")
    raise TypeError(f"save(model, path) takes one of vicino's own estimators, not {module}.{name}.")


def _format_serialization_error(error: json_codec.SerializationError) -> str:
    keys, value = error.keys, error.value
    location, advice = f"its {keys[-1] if keys[0] == 'model' else 'notes'}", ""
    if "settings" in keys:
        name = keys[keys.index("settings") + 1]
        location = f"the parameter {name!r}"
        if name in ("cv", "scoring", "random_state"):
            advice = f" Only fitting uses it, so call set_params({name}=None) first."
    value_repr = getattr(value, "__name__", None) or reprlib.repr(value)
    return (
        f"The model cannot be saved because of {location}: a model file holds data and no code, "
        f"so it cannot hold {value_repr} (a {type(value).__name__}).{advice}"
    )
