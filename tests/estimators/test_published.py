"""Reproduce published accuracies."""

import os
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from vicino import KNeighborsClassifier

# Percentages reported by the data sets' authors, for k = 1 to 11.
PUBLISHED_DIGIT_ACCURACIES = {
    "optdigits": [98.00, 97.38, 97.83, 97.61, 97.89, 97.77, 97.66, 97.66, 97.72, 97.55, 97.89],
    "pendigits": [97.74, 97.37, 97.80, 97.66, 97.60, 97.57, 97.54, 97.54, 97.46, 97.48, 97.34],
}
XFAIL_ABOVE_PUBLISHED = pytest.mark.xfail(reason="An exact search scores 0.8625.", strict=True)


@pytest.mark.parametrize(
    ("test_size", "expected"), [(0.3, 0.9181286549707602), (0.2, 0.9385964912280702)]
)
def test_breast_cancer(test_size, expected):
    X, y = load_breast_cancer(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=test_size, random_state=420)
    assert KNeighborsClassifier(5).fit(X, y).score(X_test, y_test) == expected


@pytest.mark.parametrize("name", PUBLISHED_DIGIT_ACCURACIES)
def test_digits(name):
    if "VICINO_DATA" not in os.environ or not Path(os.environ["VICINO_DATA"], name).is_dir():
        pytest.skip(f"set VICINO_DATA to the directory that contains {name}")
    stem = Path(os.environ["VICINO_DATA"], name, name)
    train, test = (np.loadtxt(f"{stem}.{suffix}", delimiter=",") for suffix in ("tra", "tes"))
    model = KNeighborsClassifier(ties="first").fit(train[:, :-1], train[:, -1])
    scores = [
        model.set_params(n_neighbors=k).score(test[:, :-1], test[:, -1]) for k in range(1, 12)
    ]
    assert [round(100 * score, 2) for score in scores] == PUBLISHED_DIGIT_ACCURACIES[name]


@pytest.mark.parametrize(
    ("p", "expected"), [(2, 0.852), pytest.param(1, 0.854, marks=XFAIL_ABOVE_PUBLISHED)]
)
def test_fashion_mnist(p, expected):
    data = pytest.importorskip("benchmarks.data")
    if not data.FASHION_MNIST_PATH.is_dir():
        pytest.skip("needs the Debian package dataset-fashion-mnist")
    X, y = data.load_fashion_mnist()
    X = StandardScaler().fit(X[:60_000]).transform(X.astype("f4"), copy=False)
    model = KNeighborsClassifier(5, weights="distance", p=p).fit(X[:60_000], y[:60_000])
    assert model.score(X[60_000:], y[60_000:]) == pytest.approx(expected, abs=0.004)
