import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets, metrics, model_selection, neighbors, preprocessing
from sklearn.pipeline import Pipeline

import nearkin
from nearkin.search import Searcher

GRID = {"n_neighbors": [1, 4, 9], "weights": ["uniform", "distance"]}
SCALERS = {
    "none": "passthrough",
    "standard": preprocessing.StandardScaler(),
    "minmax": preprocessing.MinMaxScaler(),
    "robust": preprocessing.RobustScaler(),
}


def classes(count=2):
    X, y = datasets.make_classification(120, 5, n_informative=3, n_classes=count, flip_y=0.1, random_state=0)
    return X * [1, 30, 1, 0.1, 5], np.array(["no", "yes", "maybe"])[y]


def numbers(outputs=1):
    return datasets.make_regression(120, 4, n_targets=outputs, noise=5, random_state=0)


def assert_same_search(ours, theirs):
    for key in "split0_test_score", "mean_test_score", "std_test_score":
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], rtol=1e-12, atol=1e-14)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert ours.n_splits_ == theirs.n_splits_


def asks_about_other_rows(model, X, y):
    return np.mean(model.predict(X[::2]) == y[::2]) - model.n_neighbors / 100 + model.score(X, y)


@pytest.mark.parametrize(
    ("count", "scoring"),
    [
        (2, None),
        (2, "roc_auc"),
        (3, "neg_log_loss"),
        (3, "roc_auc_ovr"),
        (3, "f1_macro"),
        (3, "balanced_accuracy"),
        (3, "matthews_corrcoef"),
        (
            2,
            metrics.make_scorer(
                metrics.average_precision_score, response_method="predict_proba", pos_label="no"
            ),
        ),
        (2, asks_about_other_rows),
    ],
)
def test_classifier_scores_equal_grid_search(count, scoring):
    X, y = classes(count)
    ours = nearkin.KNeighborsClassifierCV(**GRID, cv=3, scoring=scoring).fit(X, y)
    theirs = model_selection.GridSearchCV(neighbors.KNeighborsClassifier(), GRID, cv=3, scoring=scoring).fit(
        X, y
    )
    assert_same_search(ours, theirs)
    assert_array_equal(ours.cv_results_["rank_test_score"], theirs.cv_results_["rank_test_score"])
    assert theirs.best_params_.items() <= ours.best_params_.items()
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


@pytest.mark.parametrize(
    ("outputs", "scoring"),
    [
        (1, None),
        (2, None),
        (1, "neg_mean_squared_error"),
        (1, "neg_root_mean_squared_error"),
        (1, "neg_mean_absolute_error"),
        (1, "neg_median_absolute_error"),
    ],
)
def test_regressor_scores_equal_grid_search(outputs, scoring):
    X, y = numbers(outputs)
    options = {"cv": model_selection.ShuffleSplit(2, random_state=0), "scoring": scoring}
    theirs = model_selection.GridSearchCV(neighbors.KNeighborsRegressor(), GRID, **options).fit(X, y)
    assert_same_search(nearkin.KNeighborsRegressorCV(**GRID, **options).fit(X, y), theirs)


def test_scaling_is_fitted_on_each_training_fold():
    X, y = classes()
    groups, options = np.arange(len(y)) % 7, {"cv": model_selection.GroupKFold(3), "scoring": "neg_log_loss"}
    names = ["euclidean", "manhattan"]
    ours = nearkin.KNeighborsClassifierCV([7], metric=names, scaling=list(SCALERS), **options)
    pipeline = Pipeline([("scaler", None), ("knn", neighbors.KNeighborsClassifier(7))])
    theirs = model_selection.GridSearchCV(
        pipeline, {"knn__metric": names, "scaler": [*SCALERS.values()]}, **options
    )
    assert_same_search(ours.fit(X, y, groups=groups), theirs.fit(X, y, groups=groups))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy", "f1_macro"])
def test_folds_that_lack_a_class(scoring):
    X, y = classes(3)
    X, y, options = X[np.argsort(y)], np.sort(y), {"cv": model_selection.KFold(3), "scoring": scoring}
    theirs = model_selection.GridSearchCV(neighbors.KNeighborsClassifier(), GRID, **options).fit(X, y)
    assert_same_search(nearkin.KNeighborsClassifierCV(**GRID, **options, n_jobs=2).fit(X, y), theirs)


def test_leave_one_out_pools_its_predictions():
    X, y = classes()
    X, y = X[:40], y[:40]
    tuned = nearkin.KNeighborsClassifierCV([3, 8], scaling="standard", scoring="roc_auc").fit(X, y)
    for k, score in zip([3, 8], tuned.cv_results_["mean_test_score"], strict=True):
        pooled = model_selection.cross_val_predict(
            neighbors.KNeighborsClassifier(k),
            preprocessing.scale(X),
            y,
            cv=model_selection.LeaveOneOut(),
            method="predict_proba",
        )
        assert score == pytest.approx(metrics.roc_auc_score(y, pooled[:, 1]))


@pytest.mark.parametrize("ties", ["first", "share"])
def test_agrees_with_our_own_estimator_on_ties_kernels_and_weights(ties):
    rng = np.random.default_rng(0)
    X, y, weights = rng.integers(0, 4, (90, 2)), rng.integers(0, 3, 90), rng.integers(0, 3, 90)
    grid = {"n_neighbors": [2, 6, 20], "weights": ["uniform", "distance", "triangular"]}
    options, fixed = {"cv": 3, "scoring": "neg_log_loss"}, {"ties": ties, "class_weight": "balanced"}
    ours = nearkin.KNeighborsClassifierCV(**grid, **options, **fixed).fit(X, y, sample_weight=weights)
    theirs = model_selection.GridSearchCV(nearkin.KNeighborsClassifier(**fixed), grid, **options)
    assert_same_search(ours, theirs.fit(X, y, sample_weight=weights))


def test_one_search_for_each_metric_scaling_and_fold(monkeypatch):
    searches, nearest = [], Searcher.nearest
    monkeypatch.setattr(Searcher, "nearest", lambda *args: searches.append(args[2]) or nearest(*args))
    nearkin.KNeighborsClassifierCV(**GRID, metric=["l1", "l2"], scaling=[None, "robust"], cv=3).fit(
        *classes()
    )
    assert searches == [9] * 12


@pytest.mark.filterwarnings("error")
def test_no_arguments_find_the_scaling_that_a_frame_needs():
    X, y = datasets.load_wine(return_X_y=True, as_frame=True)
    tuned = nearkin.KNeighborsClassifierCV().fit(X, y)
    assert tuned.best_params_["scaling"] == "standard"
    assert tuned.best_score_ > 0.96
    assert len(pd.DataFrame(tuned.cv_results_)) == 88
    assert_array_equal(tuned.best_estimator_.predict(X), tuned.predict(X))
    assert tuned.score(None, y) == tuned.best_score_
    with pytest.raises(ValueError, match="feature names"):
        tuned.predict(X[X.columns[::-1]])


def test_class_weights_count_in_the_default_score():
    X, y = datasets.make_classification(200, weights=[0.9], random_state=0)
    scores = [
        nearkin.KNeighborsClassifierCV([1, 9], class_weight="balanced", scoring=scoring).fit(X, y).cv_results_
        for scoring in (None, "balanced_accuracy")
    ]
    assert_allclose(scores[0]["mean_test_score"], scores[1]["mean_test_score"])


def test_sparse_and_precomputed_input_score_as_dense():
    X, y = numbers()
    dense, on_sparse, on_distances = (
        nearkin.KNeighborsRegressorCV(**GRID, cv=3, **options).fit(rows, y)
        for rows, options in [
            (X, {}),
            (sparse.csr_array(X), {}),
            (metrics.pairwise_distances(X), {"metric": ["precomputed"]}),
        ]
    )
    assert_allclose(on_sparse.cv_results_["mean_test_score"], dense.cv_results_["mean_test_score"])
    assert_allclose(on_distances.cv_results_["mean_test_score"], dense.cv_results_["mean_test_score"])


def test_a_k_too_large_for_the_folds_is_ranked_last():
    with pytest.warns(UserWarning, match="'n_neighbors': 100"):
        tuned = nearkin.KNeighborsRegressorCV([100, 3], cv=3).fit(*numbers())
    assert tuned.cv_results_["rank_test_score"].tolist() == [2, 1]


def test_a_scorer_without_weights_warns():
    tuned = nearkin.KNeighborsRegressorCV([3], scoring=lambda model, X, y: model.score(X, y))
    with pytest.warns(UserWarning, match="unweighted"):
        tuned.fit(*numbers(), sample_weight=np.arange(120))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": []}, "at least one"),
        ({"n_neighbors": [0, 3]}, "n_neighbors must be"),
        ({"n_neighbors": [500]}, "No candidate"),
        ({"scaling": ["z"]}, "scaling must be"),
        ({"metric": ["euclid"]}, "unknown metric"),
        ({"scoring": ["r2", "max_error"]}, "one scorer"),
        ({"metric": ["precomputed"], "scaling": ["standard"]}, "Precomputed"),
    ],
)
def test_bad_grids(options, message):
    with pytest.raises(ValueError, match=message):
        nearkin.KNeighborsRegressorCV(**options).fit(*numbers())


def test_groups_are_never_ignored():
    with pytest.raises(ValueError, match="groups"):
        nearkin.KNeighborsRegressorCV().fit(*numbers(), groups=np.arange(120) % 3)


@pytest.mark.filterwarnings("error")
def test_a_scoring_function_gets_the_users_frame():
    X, y = numbers()
    frame = pd.DataFrame(X, columns=list("abcd"))

    def scoring(model, X, y):
        return -np.average(abs(model.predict(X) - y), weights=abs(X["b"])) - model.predict(X[:3]).sum()

    theirs = model_selection.GridSearchCV(neighbors.KNeighborsRegressor(), GRID, cv=3, scoring=scoring)
    ours = nearkin.KNeighborsRegressorCV(**GRID, cv=3, scoring=scoring)
    assert_same_search(ours.fit(frame, y), theirs.fit(frame, y))
    assert ours.score(frame, y) == pytest.approx(theirs.score(frame, y))


@pytest.mark.parametrize("scaling", ["standard", "minmax", "robust"])
def test_sparse_rows_are_scaled_as_dense_ones(scaling):
    X, y = numbers()
    X = np.maximum(X, -1) + 1
    dense, thin = (
        nearkin.KNeighborsRegressorCV(scaling=scaling).fit(rows, y) for rows in (X, sparse.csr_array(X))
    )
    assert_allclose(thin.cv_results_["mean_test_score"], dense.cv_results_["mean_test_score"])
