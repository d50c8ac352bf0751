import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from table_helpers import compute_distances, convert_frame, fit_encoder, generate_table

from vicino.tables.distances import DISTANCES


def test_gower_within_and_beyond_the_range():
    frame = pd.DataFrame({"a": [1, 2, 5]})
    distances = compute_distances(fit_encoder(frame, "gower"), {"a": [1, 13]}, frame)
    np.testing.assert_allclose(distances, [[0, 0.25, 1], [3, 2.75, 2]])


@pytest.mark.filterwarnings("ignore::vicino.TableWarning")
def test_hamming_on_text_and_numbers():
    frame = pd.DataFrame({"a": list("xxy"), "b": [1, 2, 50]})
    distances = compute_distances(
        fit_encoder(frame, "hamming"), {"a": ["x", "z"], "b": [1, 1.5]}, frame
    )
    np.testing.assert_allclose(distances, [[0, 0.5, 1], [1, 1, 1]])


def test_euclidean_is_standardized_plus_one_hot():
    frame = generate_table(50)[0].drop(columns="partial")
    numbers = frame[["signal", "noise"]]
    one_hot = np.c_[
        (numbers - numbers.mean()) / numbers.std(ddof=0), pd.get_dummies(frame["color"])
    ]
    np.testing.assert_allclose(
        compute_distances(fit_encoder(frame, "euclidean"), frame, frame), cdist(one_hot, one_hot)
    )


def test_locations_wrap_at_the_date_line():
    frame = pd.DataFrame({"lat": [0, 1, 0], "lon": [179, -179, 160]})
    model = fit_encoder(frame, "mixed", kinds={("lat", "lon"): "location"})
    assert compute_distances(model, frame, frame)[0].argsort().tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore::vicino.TableWarning")
@pytest.mark.parametrize("distance", [*DISTANCES, "learn"])
def test_unseen_and_missing_values_are_penalized(distance):
    frame, y = generate_table()
    model = fit_encoder(frame, distance, y)
    seen = frame.iloc[[1] * 4].assign(color=list("abcd"))
    for color in ("new", None):
        unseen = compute_distances(model, seen.assign(color=color), seen)
        assert unseen.min() >= compute_distances(model, seen, seen).max() - 1e-12
    typical = seen.assign(signal=frame["signal"].median(), partial=frame["partial"].median())
    for name in ("signal", "partial"):
        assert compute_distances(model, typical.assign(**{name: np.nan}), typical).min() > 0


@pytest.mark.parametrize("distance", [*DISTANCES, "learn"])
def test_contributions_sum_to_distance(distance):
    frame, y = generate_table()
    columns, encoder = model = fit_encoder(frame, distance, y)
    values = convert_frame(frame, columns)
    total = encoder.compute_contributions(values[:20], values[20:40]).sum(axis=1) ** (1 / encoder.p)
    np.testing.assert_allclose(total, compute_distances(model, frame[:20], frame[20:40]).diagonal())


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_distance_is_scale_invariant(scale):
    frame = generate_table(50)[0]
    scaled = frame.assign(signal=frame["signal"] * scale)
    expected = compute_distances(fit_encoder(frame, "mixed"), frame, frame)
    np.testing.assert_allclose(
        compute_distances(fit_encoder(scaled, "mixed"), scaled, scaled), expected
    )


@pytest.mark.parametrize("weight", [{"absent": 1}, {"noise": -1}, {"noise": np.nan}])
def test_invalid_weight_error_names_column(weight):
    with pytest.raises(ValueError, match=repr(*weight)):
        fit_encoder(generate_table()[0], "mixed", column_weights=weight)
