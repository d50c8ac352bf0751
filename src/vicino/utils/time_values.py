"""Convert timedelta64 and datetime64 values to and from float64 counts of one unit."""

import numpy as np
from numpy import ndarray


def get_time_dtype(values: ndarray) -> str | None:
    """Return the name of the dtype, with its unit, or None if `values` are not times."""
    return values.dtype.name if values.dtype.kind in "mM" else None


def convert_to_floats(values: ndarray, time_dtype: str | None, name: str) -> ndarray:
    """Return times in the unit of `time_dtype`, with NaN for NaT. Numbers count that unit."""
    if values.dtype.kind not in "mM":
        return values.astype(float)
    if time_dtype is None or np.dtype(time_dtype).kind != values.dtype.kind:
        raise ValueError(
            f"{name} holds {values.dtype}, but the model was fitted on {time_dtype or 'numbers'}."
        )
    if values.dtype == time_dtype:
        return np.where(np.isnat(values), np.nan, values.astype(float))
    zero, one = np.arange(2).astype(time_dtype)
    return (values - zero) / (one - zero)


def convert_from_floats(values: ndarray, time_dtype: str | None) -> ndarray:
    """Return the nearest times, with NaT for NaN, or `values` if `time_dtype` is None."""
    return values if time_dtype is None else np.rint(values).astype(time_dtype)
