"""On data without ties, every estimator answers as scikit-learn's does."""

import inspect

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import DistanceMetric, pairwise_distances

import nearkin

rng = np.random.default_rng(0)
X, NEW, Y = rng.normal(size=(150, 3)), rng.normal(size=(30, 3)), rng.integers(0, 3, (150, 2))
SHARED_NAMES = sorted(set(nearkin.__all__) & set(neighbors.__all__) - {"KDTree", "BallTree"})


def both(name, *args, **options):
    return [getattr(module, name)(*args, **options) for module in (nearkin, neighbors)]


@pytest.mark.parametrize("name", SHARED_NAMES)
def test_parameters_and_defaults(name):
    ours, theirs = (
        [
            (each.name, each.kind, each.default)
            for each in inspect.signature(getattr(module, name)).parameters.values()
        ]
        for module in (nearkin, neighbors)
    )
    assert ours[: len(theirs)] == theirs
    assert all(each[0] in getattr(nearkin, name).__doc__ for each in ours)


@pytest.mark.parametrize("name", [name for name in SHARED_NAMES if name[0].isupper()])
@pytest.mark.parametrize("options", [{}, {"p": 3}, {"metric": "l1"}], ids=str)
def test_fitted_attributes(name, options):
    ours, theirs = (model.fit(X, Y[:, 0]) for model in both(name, **options))
    for attribute, value in vars(theirs).items():
        if attribute.endswith("_") and not attribute.startswith("_"):
            same = assert_allclose if attribute == "negative_outlier_factor_" else assert_array_equal
            same(getattr(ours, attribute), value)
    assert ours.algorithm_ in ("brute", "kd_tree", "ball_tree")


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: 1 / (1 + distances)])
@pytest.mark.parametrize("y", [Y[:, 0], Y], ids=["one output", "two outputs"])
@pytest.mark.parametrize("family", ["KNeighbors", "RadiusNeighbors"])
@pytest.mark.parametrize("role", ["Classifier", "Regressor"])
def test_predictions(family, role, y, weights):
    ours, theirs = (model.fit(X, 1.0 * y) for model in both(family + role, 4, weights=weights))
    for queries in NEW, None:
        assert_allclose(ours.predict(queries), theirs.predict(queries))
        if role == "Classifier":
            assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))


@pytest.mark.parametrize(
    "metric",
    [
        DistanceMetric.get_metric("minkowski", p=3),
        DistanceMetric.get_metric("minkowski", p=2, w=[1.0, 2, 3]),
        DistanceMetric.get_metric("seuclidean", V=[1.0, 2, 3]),
        DistanceMetric.get_metric("mahalanobis", V=np.cov(X.T)),
        DistanceMetric.get_metric("chebyshev"),
        DistanceMetric.get_metric(lambda a, b, scale: scale * np.abs(a - b).sum(), scale=2),
    ],
    ids=lambda metric: type(metric).__name__,
)
def test_metric_objects(metric):
    distances, _ = nearkin.NearestNeighbors(metric=metric).fit(X).kneighbors(NEW)
    assert_allclose(distances, np.sort(metric.pairwise(NEW, X))[:, :5])


@pytest.mark.parametrize("precomputed", [False, True])
def test_outlier_scores(precomputed):
    rows, new = (pairwise_distances(part, X) if precomputed else part for part in (X, 2 * NEW))
    metric = "precomputed" if precomputed else "euclidean"
    ours, theirs = (
        m.fit(rows) for m in both("LocalOutlierFactor", metric=metric, novelty=True, contamination=0.1)
    )
    assert_allclose(ours.decision_function(new), theirs.decision_function(new))
    assert_array_equal(ours.predict(new), theirs.predict(new))
    assert_array_equal(ours.predict(), theirs.predict())
    assert_array_equal(*(model.fit_predict(rows) for model in both("LocalOutlierFactor", metric=metric)))


@pytest.mark.parametrize("name", ["KDTree", "BallTree"])
def test_trees(name):
    ours, theirs = both(name, X, metric="minkowski", p=3)
    radii = np.linspace(0, 2, len(NEW))
    assert_allclose(ours.query(NEW, 4), theirs.query(NEW, 4))
    assert_array_equal(*(tree.query_radius(NEW, radii, count_only=True) for tree in (ours, theirs)))
    assert list(map(set, ours.query_radius(NEW, 1))) == list(map(set, theirs.query_radius(NEW, 1)))
    found = (
        tree.query_radius(NEW, radii, return_distance=True, sort_results=True) for tree in (ours, theirs)
    )
    for mine, other in zip(*found, strict=True):
        assert_allclose(np.concatenate(mine), np.concatenate(other))
    assert_array_equal(ours.data, X)


def test_cosine_works_with_a_tree():
    expected = neighbors.NearestNeighbors(metric="cosine").fit(X).kneighbors(NEW)
    assert_allclose(nearkin.BallTree(X, metric="cosine").query(NEW, 5), expected)
    assert_allclose(
        nearkin.NearestNeighbors(metric="cosine", algorithm="kd_tree").fit(X).kneighbors(NEW), expected
    )


@pytest.mark.parametrize("include_self", [False, True, "auto"])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("name", ["kneighbors_graph", "radius_neighbors_graph"])
def test_graphs(name, mode, include_self):
    ours, theirs = both(name, X, 1, mode=mode, include_self=include_self)
    assert (type(ours), ours.nnz) == (type(theirs), theirs.nnz)
    assert_allclose(ours.toarray(), theirs.toarray())


def test_graphs_follow_the_sparse_interface_setting():
    with sklearn.config_context(sparse_interface="sparray"):
        assert isinstance(nearkin.kneighbors_graph(X, 2), sparse.csr_array)


def test_calibration():
    ours, theirs = (
        CalibratedClassifierCV(model, cv=2).fit(X, Y[:, 0]) for model in both("KNeighborsClassifier")
    )
    assert_allclose(ours.predict_proba(NEW), theirs.predict_proba(NEW))
