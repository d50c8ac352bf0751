"""Exact, fast k-nearest-neighbour learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vicino.exceptions import TableWarning
    from vicino.files.model import load, save
    from vicino.files.reader import read_table
    from vicino.learn.estimators import (
        KNeighborsClassifier,
        KNeighborsRegressor,
        RadiusNeighborsClassifier,
        RadiusNeighborsRegressor,
    )
    from vicino.learn.tuning.estimators import KNeighborsClassifierCV, KNeighborsRegressorCV
    from vicino.learn.unsupervised import (
        KNeighborsTransformer,
        NearestNeighbors,
        RadiusNeighborsTransformer,
        kneighbors_graph,
        radius_neighbors_graph,
    )
    from vicino.learn.warm import warm_up
    from vicino.tables.estimators import TableClassifier, TableRegressor
    from vicino.tables.neighbors import TableNeighbors

__version__ = "0.1.0"

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "TableClassifier",
    "TableNeighbors",
    "TableRegressor",
    "TableWarning",
    "kneighbors_graph",
    "load",
    "radius_neighbors_graph",
    "read_table",
    "save",
    "warm_up",
]

# Names load on first use, as importing scikit-learn takes a second.
_MODULES = {
    "KNeighborsClassifier": "learn.estimators",
    "KNeighborsRegressor": "learn.estimators",
    "RadiusNeighborsClassifier": "learn.estimators",
    "RadiusNeighborsRegressor": "learn.estimators",
    "KNeighborsClassifierCV": "learn.tuning.estimators",
    "KNeighborsRegressorCV": "learn.tuning.estimators",
    "KNeighborsTransformer": "learn.unsupervised",
    "NearestNeighbors": "learn.unsupervised",
    "RadiusNeighborsTransformer": "learn.unsupervised",
    "kneighbors_graph": "learn.unsupervised",
    "radius_neighbors_graph": "learn.unsupervised",
    "TableClassifier": "tables.estimators",
    "TableRegressor": "tables.estimators",
    "TableNeighbors": "tables.neighbors",
    "TableWarning": "exceptions",
    "read_table": "files.reader",
    "save": "files.model",
    "load": "files.model",
    "warm_up": "learn.warm",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'vicino' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"vicino.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
