import numpy as np
import pandas as pd
import pytest
from table_helpers import compute_distances, convert_frame, fit_encoder, generate_table

from vicino.tables.metric_learning.feature_weights import compute_column_importances


@pytest.mark.parametrize("groups", [None, np.arange(400) // 4])
def test_informative_column_dominates_in_any_row_order(groups):
    frame, y = generate_table()
    columns, encoder = fit_encoder(frame, "learn", y, groups=groups)
    values = convert_frame(frame, columns)
    weights = compute_column_importances(encoder, values)
    assert weights["signal"] > 5 * max(weights["noise"], weights["partial"])
    _, reversed_encoder = fit_encoder(
        frame[::-1], "learn", y[::-1], groups=None if groups is None else groups[::-1]
    )
    np.testing.assert_array_equal(reversed_encoder.transform(values), encoder.transform(values))


@pytest.mark.parametrize("row_count", [3, 25, 70])
@pytest.mark.parametrize("is_constant", [False, True])
def test_few_rows_or_constant_target_give_finite_distances(row_count, is_constant):
    frame, y = generate_table(row_count)
    assert np.isfinite(
        compute_distances(fit_encoder(frame, "learn", y * (not is_constant)), frame, frame)
    ).all()


def test_noise_target_is_not_overfitted():
    rng = np.random.default_rng(0)
    frame, y = pd.DataFrame(rng.normal(size=(200, 40))), rng.normal(size=200)
    distances = compute_distances(fit_encoder(frame, "learn", y), frame, frame)
    predicted = y[distances.argsort(axis=1)[:, 1:11]].mean(axis=1)
    assert np.mean((predicted - y) ** 2) > 0.8 * y.var()
