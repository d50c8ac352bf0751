"""The definitions of codes and identifier columns, for files and data frames."""

import re
from collections.abc import Collection

import numpy as np

# As numbers, codes would lose their leading zeros or their last digits.
ZERO_PADDED_PATTERN = r"^\s*0\d+\s*$"
LONG_INTEGER_PATTERN = r"^\s*\d{16,}\s*$"

_ID_NAME = re.compile(
    r"(^|[\W_])(?i:id)$|[a-z](Id|ID)$"
    # Not every name that ends in "id": "paid" and "acid" do.
    r"|(?i:(name|user|customer|client|order|item|product|record|row|object|patient|case)id)$"
)
_INDEX_NAME = re.compile(r"(^|[\W_])(?i:index|row|key)$|^Unnamed: \d+$|^$")
_COUNTER_NAME = re.compile(r"(?i)((s|sr|sl|serial|row|case|record)[\W_]*)?(no|nr|num|number|#)\.?")
_MIN_IDENTIFIER_ROWS = 20  # with fewer, values may be mostly distinct by chance


def is_code_column(zero_padded_count: int, long_integer_count: int, value_count: int) -> bool:
    """Return whether text is codes, given the match counts of the two patterns."""
    return zero_padded_count > 0 or long_integer_count > value_count / 2


def has_codes(values: Collection[str]) -> bool:
    zero_padded_count, long_integer_count = (
        sum(map(bool, map(re.compile(pattern).match, values)))
        for pattern in (ZERO_PADDED_PATTERN, LONG_INTEGER_PATTERN)
    )
    return is_code_column(zero_padded_count, long_integer_count, len(values))


def is_mostly_distinct(distinct_count: int, value_count: int) -> bool:
    return value_count >= _MIN_IDENTIFIER_ROWS and distinct_count > 0.9 * value_count


def is_numeric_identifier(name: str, distinct_values: np.ndarray, row_count: int) -> bool:
    """Return whether a column identifies rows, given its sorted distinct values.

    The name must agree, because a year or a day number also increases without repeating. The
    vaguer the name, the stricter the condition on the values.
    """
    if (distinct_values % 1).any():
        return False
    is_unique = len(distinct_values) == row_count
    if _ID_NAME.search(name):
        return is_unique or is_mostly_distinct(len(distinct_values), row_count)
    is_dense = distinct_values[-1] - distinct_values[0] < 2 * row_count
    return is_unique and bool(
        _INDEX_NAME.search(name) or (is_dense and _COUNTER_NAME.fullmatch(name))
    )
