"""Validate the fields of a record. The checksum detects only accidental corruption."""

import reprlib
from typing import Any

import numpy as np
from numpy import ndarray

Record = dict[str, Any]
ANY_SIZE = None


def check_field(is_valid: object, field: str) -> None:
    if not is_valid:
        raise ValueError(f"{field} is not valid")


def validate_array(value: Any, field: str, dtype_kinds: str, *shape: int | None) -> ndarray:
    """Return `value` if it is an array of `shape` whose `dtype.kind` is in `dtype_kinds`."""
    check_field(type(value) is ndarray and value.dtype.kind in dtype_kinds, f"the type of {field}")
    sizes = zip(shape, value.shape, strict=True)
    if value.ndim != len(shape) or any(expected not in (ANY_SIZE, n) for expected, n in sizes):
        raise ValueError(f"the shape of {field} must be {shape}, not {value.shape}")
    return value


def validate_floats(value: Any, field: str, *shape: int | None) -> ndarray:
    is_float64 = validate_array(value, field, "f", *shape).dtype == np.float64
    check_field(is_float64, f"the type of {field}")
    return value


def validate_labels(value: Any, field: str, length: int | None = ANY_SIZE) -> ndarray:
    return validate_array(value, field, "biufUSTMmO", length)


def validate_indices(value: Any, field: str, length: int, *shape: int | None) -> ndarray:
    """Return `value` as `intp` if it is an array of `shape` of integers in [0, `length`)."""
    validate_array(value, field, "iu", *shape)
    if value.size and not 0 <= value.min() <= value.max() < length:
        raise ValueError(f"an index in {field} is outside 0 to {length - 1}")
    return value.astype(np.intp, copy=False)


def validate_integer(value: Any, field: str, minimum: int, maximum: int) -> int:
    if type(value) is not int or not minimum <= value <= maximum:
        expected = f"an integer from {minimum} to {maximum}"
        raise ValueError(f"{field} must be {expected}, not {reprlib.repr(value)}")
    return value


def validate_strings(value: Any, field: str) -> list[str]:
    check_field(type(value) is list and {str}.issuperset(map(type, value)), field)
    return value
