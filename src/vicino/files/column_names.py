"""Look up columns by name, ignoring case and spacing."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from vicino.exceptions import ReadError


def match_columns(names: Iterable[str], columns: Sequence[str]) -> dict[str, str]:
    """Map each of `names` to its column. Omit names with no match, or with several."""
    exact_names, columns_by_key = set(columns), defaultdict(list)
    for column in columns:
        columns_by_key[_make_key(column)].append(column)
    candidates = {
        name: [name] if name in exact_names else columns_by_key[_make_key(name)] for name in names
    }
    return {name: matches[0] for name, matches in candidates.items() if len(matches) == 1}


def match_column(name: str, columns: Sequence[str]) -> str | None:
    return match_columns([name], columns).get(name)


def find_column(name: str, columns: Sequence[str]) -> str:
    """Return the column that matches `name`, or raise an error that suggests the closest."""
    if (column := match_column(name, columns)) is not None:
        return column
    columns_by_key = {_make_key(column): column for column in columns}
    if closest := difflib.get_close_matches(_make_key(name), columns_by_key, n=1):
        hint = f"did you mean {columns_by_key[closest[0]]!r}?"
    else:
        last_column = f", ... {columns[-1]!r}" * (len(columns) > 8)
        hint = f"the columns are {', '.join(map(repr, columns[:8]))}{last_column}"
    raise ReadError(f"there is no column {name!r}; {hint}")


def _make_key(name: str) -> str:
    return " ".join(name.casefold().split())
