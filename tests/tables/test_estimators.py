"""The models inside scikit-learn."""

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from nearkin import AutoClassifier, AutoRegressor, KNeighborsRegressor, LearnedMetric

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.tables.DataWarning")


@parametrize_with_checks([AutoClassifier(), AutoRegressor(), LearnedMetric()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_learned_metric_serves_any_neighbour_model(loans):
    frame, _, amounts = loans()
    pipeline = make_pipeline(LearnedMetric(id_column="customer"), KNeighborsRegressor())
    assert cross_val_score(pipeline, frame, amounts, cv=2).min() > 0.9
    metric = LearnedMetric(id_column="customer").set_output(transform="pandas").fit(frame, amounts)
    assert list(metric.transform(frame)) == metric.get_feature_names_out().tolist()
    assert next(iter(metric.importances_)) in ("debt", "income")
    assert np.array_equal(metric.feature_names_in_, frame.columns)
