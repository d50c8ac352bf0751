"""Parse numbers, serial dates and booleans from text. An unparsable cell becomes null."""

from datetime import datetime

import polars as pl

from vicino.utils.missing_values import BOOLEAN_WORDS, MISSING_TOKENS

_CURRENCY_SYMBOL = r"(\p{Sc})"
_CURRENCY = r"^([-+(]?)(?:US|R|C|A)?[{0}] ?| ?[{0}]$"
_UNIT = r"\d( ?%| ?°[CF]?| \p{L}[\p{L}/]*[23]?)$"
_MAX_TOKEN_BYTES = max(len(token.encode()) for token in MISSING_TOKENS)


def find_missing_tokens(text: pl.Series) -> pl.Series:
    """Return the distinct missing-value tokens in stripped `text`, in their original case."""
    candidates = text.filter(text.str.len_bytes() <= _MAX_TOKEN_BYTES).unique()
    return candidates.filter(candidates.str.to_lowercase().is_in(list(MISSING_TOKENS)))


def nullify_missing_tokens(column: pl.Series) -> pl.Series:
    """Strip each cell, and replace missing-value tokens by null."""
    text = column.str.strip_chars()
    tokens = find_missing_tokens(text)
    return text.replace(tokens, None) if len(tokens) else text


def parse_numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Parse numbers with the mark `decimal`, thousands separators, one currency or one unit."""
    if decimal == ".":
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.null_count() == text.null_count():
            return numbers
    text = text.str.normalize("NFKC").str.replace("\u2212", "-", literal=True)
    if symbol := _find_most_frequent(text, _CURRENCY_SYMBOL):  # other currencies stay unparsed
        text = text.str.replace(_CURRENCY.format(symbol), "${1}")
    text = text.str.replace(r"^\((.+)\)$", "-${1}")
    is_percentage = text.str.ends_with("%")
    units = text.drop_nulls().str.extract(_UNIT)
    if units.n_unique() == 1 and units[0]:
        text = text.str.strip_suffix(units[0])
    thousands = "[, '\u2019]" if decimal == "." else "[. '\u2019]"
    integer = rf"(\d*|[1-9]\d{{0,2}}({thousands}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"  # last: lakhs
    pattern = rf"(?i)^[-+]?({integer}([{decimal}]\d*)?(e[-+]?\d+)?|inf|infinity)$"
    digits = text.str.replace_all(thousands, "").str.replace(",", ".", literal=True)
    numbers = digits.cast(pl.Float64, strict=False)
    scaled = pl.when(is_percentage).then(numbers / 100).otherwise(numbers)
    return pl.select(pl.when(text.str.contains(pattern)).then(scaled)).to_series()


def find_unit(text: pl.Series) -> str | None:
    """Return the currency symbol or the unit that `parse_numbers` removes from `text`, if any."""
    text = text.str.normalize("NFKC")
    unit = _find_most_frequent(text, _CURRENCY_SYMBOL) or _find_most_frequent(text, _UNIT)
    return unit and unit.strip()


def _find_most_frequent(text: pl.Series, pattern: str) -> str | None:
    matches = text.str.extract(pattern).drop_nulls()
    return str(matches.mode().min()) if len(matches) else None


def parse_serial_dates(text: pl.Series) -> pl.Series:
    """Parse a spreadsheet's five-digit serial dates, which start in 1927."""
    days = text.str.extract(r"^([0-9]{5}([.,][0-9]+)?)$").str.replace(",", ".").cast(pl.Float64)
    seconds = (days * 86400).round().cast(pl.Int64)
    return pl.select(
        pl.lit(datetime(1899, 12, 30)) + pl.duration(seconds=pl.lit(seconds))
    ).to_series()


def parse_booleans(text: pl.Series) -> pl.Series:
    words = text.str.to_lowercase()
    return words.replace_strict(BOOLEAN_WORDS, default=None, return_dtype=pl.Boolean)
