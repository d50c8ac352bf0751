"""Normalize the labels of a text column: whitespace, case variants and missing values."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

import polars as pl

from vicino.exceptions import ReadWarning
from vicino.files.parsers import find_missing_tokens
from vicino.utils.missing_values import BOOLEAN_WORDS

# Among labels of the same form, a token is a label too: NA among countries, - beside +.
_CODE_PATTERNS = (r"^[A-Z]{2}$", r"^\W$")


def normalize_text(text: pl.Series) -> pl.Series:
    """Remove padding and invisible characters. Empty cells become null."""
    text = text.str.replace_all(r"[\x00\u200b\ufeff]", "").str.replace_all("\xa0", " ")
    return text.str.normalize("NFC").str.strip_chars().replace("", None)


def infer_labels(column: pl.Series, missing_tokens: Collection[str]) -> list[str]:
    """Return the known labels for `canonicalize_labels`, each in its most frequent spelling.

    Identifiers and free text, which seldom repeat, are omitted, so that they are never merged.
    """
    counts = column.alias("label").value_counts()
    counts = counts.with_columns(normalize_text(counts["label"])).drop_nulls()
    counts = counts.group_by("label").sum().sort("count", "label", descending=[True, False])
    tokens = find_missing_tokens(counts["label"])
    tokens = tokens.filter(tokens.str.to_lowercase().is_in(list(missing_tokens)))
    spellings = counts["label"].filter(~counts["label"].is_in(tokens.implode()))
    labels = [
        token
        for token in tokens
        for pattern in _CODE_PATTERNS
        if re.match(pattern, token) and spellings.str.contains(pattern).any()
    ]
    if spellings.str.to_lowercase().n_unique() > counts["count"].sum() / 2:
        return labels
    merged, distinct = [], []
    for variants in _group_labels(spellings, _fold_case).values():
        if len(variants) > 1 and _is_one_label(variants):
            merged.append(variants)
            labels.append(variants[0])
        else:
            distinct += [variants] * (len(variants) > 1)
            labels += variants
    if merged:
        warning = ReadWarning(
            "labels that differ only in case were merged",
            column=column.name,
            examples=str(merged[0]),
            parameter="types",
            choices=[{column.name: "text"}],
        )
        warnings.warn(warning, stacklevel=2)
    if distinct:
        warning = ReadWarning(
            "labels that differ only in case were kept distinct",
            column=column.name,
            examples=str(distinct[0]),
            fix="if they are one label, use one spelling",
        )
        warnings.warn(warning, stacklevel=2)
    return labels


def canonicalize_labels(
    column: pl.Series, labels: Collection[str] = (), missing_tokens: Collection[str] = ()
) -> pl.Series:
    """Replace each cell by the one of `labels` that it matches, or else a missing token by null."""
    raw_cells = column.drop_nulls().unique()
    cells = normalize_text(raw_cells)
    replacements: dict[str, str | None] = {}
    unknown_cells = cells.filter(~cells.is_in(pl.Series(list(labels), dtype=pl.String).implode()))
    if missing_tokens:
        is_missing = unknown_cells.str.to_lowercase().is_in(list(missing_tokens))
        replacements |= dict.fromkeys(unknown_cells.filter(is_missing))
    if labels and len(unknown_cells):
        labels_by_key = _group_labels(labels, _make_key)
        for cell in unknown_cells:
            if len(matches := labels_by_key.get(_make_key(cell), [])) == 1:
                replacements[cell] = matches[0]
    if replacements:
        cells = cells.replace(replacements)
    is_changed = cells.ne_missing(raw_cells)
    if not is_changed.any():
        return column
    return column.replace(raw_cells.filter(is_changed), cells.filter(is_changed))


def _fold_case(label: str) -> str:
    return unicodedata.normalize("NFKC", label).lower()


def _make_key(label: str) -> str:
    # One missing value makes pandas write the codes 1 and 2 as 1.0 and 2.0.
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", _fold_case(label))


def _group_labels(labels: Iterable[str], make_key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for label in labels:
        groups[make_key(label)].append(label)
    return groups


def _is_one_label(variants: list[str]) -> bool:
    """Return whether `variants` are the same words in lower, upper and title case.

    Case is significant in short symbols (Aa, mW) and where it changes inside a word (AaBb).
    """
    words = [word for variant in variants for word in re.findall(r"[^\W\d_]+", variant)]
    return variants[0].lower() in BOOLEAN_WORDS or (
        any(len(word) >= 3 for word in words)
        and all(word in (word.lower(), word.upper(), word.title()) for word in words)
    )
