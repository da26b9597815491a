"""scikit-learn's checks of the estimator contract."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin

ESTIMATORS = [
    nearkin.NearestNeighbors(),
    nearkin.KNeighborsClassifier(),
    nearkin.KNeighborsRegressor(),
    nearkin.RadiusNeighborsClassifier(outlier_label="most_frequent"),  # some checks ask far from every row
    nearkin.RadiusNeighborsRegressor(),
    nearkin.KNeighborsTransformer(),
    nearkin.RadiusNeighborsTransformer(),
    nearkin.LocalOutlierFactor(),
    nearkin.KNeighborsClassifierCV(),
    nearkin.KNeighborsRegressorCV(),
    nearkin.KNeighborsClassifier(weights="distance", ties="share"),
    nearkin.KNeighborsRegressor(metric="precomputed"),
]


def expected_failures(estimator):
    if not isinstance(estimator, nearkin.KNeighborsClassifier | nearkin.KNeighborsRegressor):
        return {}
    reason = "a weight multiplies a row's vote, while a repeated row would fill several of the k places"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures, xfail_strict=True)
def test_estimator_contract(estimator, check):
    check(estimator)
