"""The constraint on each parameter. A name means the same in every estimator."""

import re
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from vicino.exceptions import InvalidParameterError
from vicino.prediction.weights import KERNELS


class Constraint(NamedTuple):
    description: str
    is_satisfied: Callable[[Any], Any]


def _allow_strings(*names: str) -> Constraint:
    return Constraint(f"one of {list(names)}", lambda v: isinstance(v, str) and v in names)


def _allow_any(*constraints: Constraint) -> Constraint:
    description = " or ".join(constraint.description for constraint in constraints)
    first, *others = (constraint.is_satisfied for constraint in constraints)
    return Constraint(description, lambda v: first(v) or any(test(v) for test in others))


_NONE = Constraint("None", lambda v: v is None)
_COUNT = Constraint("an integer above 0", lambda v: isinstance(v, Integral) and int(v) > 0)
_POSITIVE = Constraint("a number above 0", lambda v: isinstance(v, (float, Real)) and float(v) > 0)
_DICT = Constraint("a dict", lambda v: isinstance(v, dict))
_FLAG = Constraint("True or False", lambda v: isinstance(v, Integral | np.bool_))

CONSTRAINTS = {
    "aggregate": _allow_strings("mean", "median", "linear"),
    "algorithm": _allow_strings("auto", "ball_tree", "kd_tree", "brute"),
    "class_weight": _allow_any(_DICT, _allow_strings("balanced"), _NONE),
    "device": Constraint(
        "'cpu', 'cuda' or like 'cuda:1'", lambda v: re.fullmatch(r"cpu|cuda(:\d+)?", str(v))
    ),
    "include_self": _allow_any(_FLAG, _allow_strings("auto")),
    "leaf_size": _COUNT,
    "max_queries": _allow_any(_COUNT, _NONE),
    "metric_params": _allow_any(_DICT, _NONE),
    "mode": _allow_strings("connectivity", "distance"),
    "n_jobs": _allow_any(
        Constraint("an integer other than 0", lambda v: isinstance(v, Integral) and v != 0), _NONE
    ),
    "n_neighbors": _allow_any(_COUNT, _allow_strings("sqrt"), _NONE),
    "p": _allow_any(_POSITIVE, _NONE),
    "radius": _allow_any(
        Constraint("a number of at least 0", lambda v: isinstance(v, Real) and float(v) >= 0), _NONE
    ),
    "ridge": _POSITIVE,
    "temperature": _POSITIVE,
    "ties": _allow_strings("share", "first"),
    "verbose": _FLAG,
    "vote_ties": _allow_strings("first", "nearest"),
    "weights": _allow_any(_allow_strings(*KERNELS), Constraint("a function", callable), _NONE),
}


def store_parameters(estimator: object, parameters: dict[str, Any]) -> None:
    """Store a constructor's `locals()` as attributes."""
    vars(estimator).update({name: v for name, v in parameters.items() if name != "self"})


def check_parameters(owner: object, **parameters: Any) -> None:
    """Check those that have a constraint. `owner` is an estimator, or a function's name."""
    for name, value in parameters.items():
        check_parameter(owner, name, value)


def check_parameter(owner: object, name: str, value: Any) -> None:
    if name in CONSTRAINTS and not CONSTRAINTS[name].is_satisfied(value):
        owner_name = owner if isinstance(owner, str) else type(owner).__name__
        raise InvalidParameterError(
            f"The {name!r} parameter of {owner_name} must be {CONSTRAINTS[name].description}. "
            f"Got {value!r} instead.",
            parameter=name,
        )


def compute_sqrt_k(row_count: int) -> int:
    """Return the odd number nearest the square root of `row_count`."""
    return 2 * int(row_count**0.5 / 2) + 1
