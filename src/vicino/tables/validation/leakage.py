"""Target leakage: columns that are the target, or that alone almost determine it."""

import numpy as np
from numpy import ndarray

from vicino.tables.conversion import Series, SeriesByName, factorize_series, format_label, is_nested
from vicino.tables.schema import Column, expand_columns

MIN_ROWS = 20  # with fewer, a column can match the target by chance
MAX_SAMPLE_ROWS = 50_000


def find_target_copies(table: SeriesByName, y: ndarray, rows: ndarray, name: str) -> list[str]:
    """Return the columns of `table` that hold the target `y`, which is known for `rows`.

    A column holds it if their values are equal. The column that has the target's `name` also does
    if `y` is a one-to-one transform of it, as with `np.log(frame["price"])`. The name alone proves
    nothing, since pandas gives `frame["x"] + noise` the name "x".
    """
    if len(table) < 2:
        return []
    probe_rows = rows[:MIN_ROWS].tolist()
    expected = [format_label(value) for value in y[:MIN_ROWS].tolist()]
    copies = []
    for column_name, series in table.items():
        probe = series[probe_rows]
        if is_nested(probe):
            continue
        texts, codes = factorize_series(probe)
        is_equal = [texts[code] for code in codes] == expected
        if column_name == name and (is_equal or len(y) >= MIN_ROWS):
            if _is_one_to_one(series[rows], y):
                copies.append(column_name)
        elif is_equal and len(y) >= MIN_ROWS:
            texts, codes = factorize_series(series[rows])
            if all(
                texts[code] == format_label(value) for code, value in zip(codes, y, strict=True)
            ):
                copies.append(column_name)
    return copies


def _is_one_to_one(series: Series, y: ndarray) -> bool:
    """Return whether `y` relabels the column: monotonically, if it holds distinct numbers."""
    _, first_rows, target_codes = np.unique(y, return_index=True, return_inverse=True)
    texts, codes = factorize_series(series)
    if len(texts) != len(first_rows) or (codes[first_rows][target_codes] != codes).any():
        return False
    has_repeats = 2 * len(texts) <= len(y)
    if has_repeats or not series.dtype.is_numeric():
        return True
    steps = np.diff(series.to_numpy()[first_rows].astype(float))
    return bool((steps > 0).all() or (steps < 0).all())


def find_leaking_columns(
    columns: list[Column], values: ndarray, y: ndarray, *, is_regression: bool
) -> list[str]:
    """Return the columns that alone almost determine `y` (numbers or class codes)."""
    if len(y) < MIN_ROWS:
        return []
    # Ties are broken at random: in rows sorted by target, every column would seem to leak.
    rows = np.random.default_rng(0).permutation(len(y))[:MAX_SAMPLE_ROWS]
    target = y[rows]

    def compute_steps(ordered: ndarray) -> ndarray:
        return np.diff(ordered) ** 2 if is_regression else np.diff(ordered) != 0

    random_step, min_step = compute_steps(target).mean(), compute_steps(np.sort(target)).mean()
    tolerance = (0.001 if is_regression else 0.01) * (random_step - min_step)

    def is_leaking(column: ndarray) -> bool:
        """In the column's order, the target hardly changes: at all, or among equal values."""
        order = np.argsort(column, kind="stable")
        steps, is_equal = compute_steps(target[order]), np.diff(column[order]) == 0
        return steps.mean() <= min_step + tolerance or (
            is_equal.mean() > 0.5 and steps[is_equal].mean() <= tolerance
        )

    if random_step <= 2 * min_step:  # a constant target, or one with hardly two rows of a class
        return []
    names = [column.name for column in expand_columns(columns)]
    pairs = zip(names, values.T, strict=True)
    return list(dict.fromkeys(name for name, column in pairs if is_leaking(column[rows])))
