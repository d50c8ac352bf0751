"""scikit-learn's common estimator checks."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import vicino

ESTIMATORS = [
    vicino.KNeighborsClassifier(),
    vicino.KNeighborsRegressor(),
    vicino.KNeighborsTransformer(),
    vicino.NearestNeighbors(),
    # With this radius, every query in the checks has a neighbor of nonzero weight.
    vicino.RadiusNeighborsClassifier(1000, weights="distance"),
    vicino.RadiusNeighborsRegressor(1000, weights="distance"),
    vicino.RadiusNeighborsTransformer(),
]


def get_expected_failed_checks(estimator):
    if not hasattr(estimator, "kneighbors"):
        return {}
    reason = "A weight scales a vote, whereas a repeated row counts as several neighbors."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=get_expected_failed_checks)
def test_estimator(estimator, check):
    check(estimator)
