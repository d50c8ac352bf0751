"""Convert a column of any data frame to float64, with NaN where a value is missing."""

import re
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import narwhals as nw
import numpy as np
from numpy import ndarray

from vicino.exceptions import TableError
from vicino.utils.missing_values import BOOLEAN_WORDS, is_missing_token

Series = nw.Series[Any]
SeriesByName = dict[str, Series]

TIME_OF_DAY_PATTERN = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_TWO_NUMBERS_PATTERN = re.compile(r"\d\D+\d")
DATE_SAMPLE_SIZE = 100


def get_series_by_name(frame: Any) -> SeriesByName:
    """Return the columns of a pandas, polars or pyarrow table."""
    names = getattr(frame, "column_names", None) if hasattr(frame, "num_rows") else None
    counts = Counter(map(str, names or getattr(frame, "columns", [])))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise TableError("occurs more than once; rename or drop one", column=repeated[0])
    table = nw.from_native(frame, eager_only=True)
    return {str(name): table.get_column(name) for name in table.columns}


def is_nested(series: Series) -> bool:
    """Return whether `series` holds lists, records or bytes. A pandas dtype does not show it."""
    if series.dtype == nw.Object:
        return not {list, dict, set, np.ndarray}.isdisjoint(map(type, series.to_list()))
    return series.dtype.is_nested() or series.dtype == nw.Binary


def factorize_series(series: Series) -> tuple[list[str], ndarray]:
    """Return the distinct values as labels, and each row's index among them."""
    values = series.to_list()
    for row in np.flatnonzero(series.is_null().to_numpy()):
        values[row] = None
    try:
        codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
    except TypeError:
        name = str(series.name)
        suggestion = ("kinds", {name: "ignored"})
        raise TableError("holds lists or records", column=name, suggestion=suggestion) from None
    row_codes = np.fromiter(map(codes.__getitem__, values), np.intp, len(values))
    return [format_label(value) for value in codes], row_codes


def format_label(value: Any) -> str:
    """Return "" if `value` is missing, and "3" for 3, " 3" and 3.0 (an integer beside a NaN)."""
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def convert_numbers(series: Series) -> ndarray:
    """Return finite numbers. A duration is in seconds."""
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        values = np.asarray(series.cast(nw.Float64).to_numpy(), dtype=np.float64)
    elif series.dtype == nw.Duration:
        values = series.to_numpy() / np.timedelta64(1, "s")
    else:
        values = _parse_series(series, lambda texts: list(map(_parse_number, texts)), "a number")
    if (infinite_rows := np.flatnonzero(np.isinf(values))).size:
        raise TableError(f"is infinite in row {infinite_rows[0]}", column=str(series.name))
    return values


def convert_booleans(series: Series) -> ndarray:
    return _parse_series(
        series, lambda texts: [BOOLEAN_WORDS.get(text.lower()) for text in texts], "true or false"
    )


def convert_dates(series: Series, day_first: bool | None) -> ndarray:
    """Return seconds since 1970 in UTC, or since midnight for a time of day."""
    if series.dtype == nw.Datetime:
        return convert_numbers(series.dt.timestamp("us")) / 1e6
    expected = {
        None: "an unambiguous date, such as 2024-01-31",
        True: "a day-first date, such as 31/1/2024",
        False: "a month-first date, such as 1/31/2024",
    }[day_first]
    return _parse_series(series, lambda texts: parse_dates(texts, day_first), expected)


def parse_dates(texts: list[str], day_first: bool | None) -> list[float | None]:
    """Return seconds, or None for a text that is no date or that needs an unknown `day_first`."""
    seconds = list(map(_parse_iso_date, texts))
    if indices := [index for index, value in enumerate(seconds) if value is None]:
        other_texts = [texts[index] for index in indices]
        orders = (True, False) if day_first is None else (day_first,)
        candidates = (_parse_local_dates(other_texts, order) for order in orders)
        for index, first, *others in zip(indices, *candidates, strict=True):
            seconds[index] = first if others in ([], [first]) else None
    return seconds


def detect_day_first(texts: list[str]) -> bool | None:
    """Return the order of day and month under which more of `texts` are dates, if any."""
    if other_texts := [text for text in texts if _parse_iso_date(text) is None]:
        for subset in (_sample_texts(other_texts), other_texts):
            day_first_errors, month_first_errors = _count_date_errors(subset)
            if day_first_errors != month_first_errors:
                return day_first_errors < month_first_errors
    return None


def has_date_sample(texts: list[str]) -> bool:
    """Return whether a sample of `texts` are dates, in either order of day and month."""
    sample = _sample_texts(texts)
    has_numbers = bool(sample) and all(map(_TWO_NUMBERS_PATTERN.search, sample))
    return has_numbers and 0 in _count_date_errors(sample)


def convert_locations(latitude: Series, longitude: Series) -> ndarray:
    """Return points (3, row_count) on the unit sphere, which is continuous at the date line."""
    north, east = convert_numbers(latitude), convert_numbers(longitude)
    for series, degrees, limit in ((latitude, north, 90), (longitude, east, 360)):
        if (rows := np.flatnonzero(np.abs(degrees) > limit)).size:
            problem = f"holds {degrees[rows[0]]} in row {rows[0]}, outside ±{limit} degrees"
            raise TableError(problem, column=str(series.name))
    north, east = np.radians(np.where(np.isnan(east), np.nan, north)), np.radians(east)
    return np.array([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


def _parse_series(
    series: Series, parse_texts: Callable[[list[str]], list[float | None]], expected: str
) -> ndarray:
    """Parse each distinct value once. `parse_texts` returns None for an unparsable text."""
    labels, row_codes = factorize_series(series)
    present_codes = [code for code, label in enumerate(labels) if not is_missing_token(label)]
    parsed = parse_texts([labels[code] for code in present_codes])
    if None in parsed:
        code = present_codes[parsed.index(None)]
        problem = f"holds {labels[code]!r} in row {np.argmax(row_codes == code)}"
        raise TableError(f"{problem}, which is not {expected}", column=str(series.name))
    values = np.full(len(labels), np.nan)
    values[present_codes] = parsed
    return values[row_codes]


def _parse_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _parse_iso_date(text: str) -> float | None:
    if time_of_day := TIME_OF_DAY_PATTERN.fullmatch(text):
        hours, minutes, seconds = map(float, time_of_day.groups(0))
        return 3600 * hours + 60 * minutes + seconds
    try:
        instant = datetime.fromisoformat(text)
    except ValueError:
        return None
    return instant.replace(tzinfo=instant.tzinfo or UTC).timestamp()


def _parse_local_dates(texts: list[str], day_first: bool) -> list[float | None]:
    import polars as pl  # only now: a pandas table with ISO dates never needs it

    from vicino.utils.date_parsing import parse_datetimes

    microseconds = parse_datetimes(pl.Series(texts), day_first).dt.epoch("us").to_list()
    return [None if count is None else count / 1e6 for count in microseconds]


def _count_date_errors(texts: list[str]) -> list[int]:
    """Return the numbers of unparsable texts with the day first, and with the month first."""
    return [_parse_local_dates(texts, day_first).count(None) for day_first in (True, False)]


def _sample_texts(texts: list[str]) -> list[str]:
    return texts[:: len(texts) // DATE_SAMPLE_SIZE + 1]
