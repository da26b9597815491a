"""Reference results, and the options that scikit-learn lacks."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, model_selection

import nearkin
from nearkin import KNeighborsClassifier, KNeighborsRegressor
from nearkin.voting import voters

quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def test_ten_alerts():
    X = [(0.5, 1.5), (1, 2), (1.5, 1), (0.8, 3), (2, 2.2), (3, 5), (3.5, 4), (4, 6), (2.8, 6.5), (4.5, 5)]
    model = KNeighborsClassifier(3).fit(X, [0] * 5 + [1] * 5)
    distances, rows = model.kneighbors([(2.6, 3.4)])
    assert rows.tolist() == [[6, 4, 5]]
    assert distances.round(3).tolist() == [[1.082, 1.342, 1.649]]
    assert model.predict([(2.6, 3.4)]) == 1
    assert model.predict_proba([(2.6, 3.4)]).round(3).tolist() == [[0.333, 0.667]]


def test_moons():
    moons = datasets.make_moons(1000, noise=0.3, random_state=0)
    X, new, y, truth = model_selection.train_test_split(*moons, test_size=0.5, random_state=0)
    expected = {1: 0.876, 3: 0.900, 5: 0.908, 15: 0.906, 31: 0.894, 75: 0.898, 151: 0.870, 499: 0.492}
    assert {k: KNeighborsClassifier(k).fit(X, y).score(new, truth) for k in expected} == expected


def test_exact_matches_share_all_the_weight():
    assert (
        KNeighborsRegressor(3, weights="distance").fit([[1], [2], [3], [1]], [1, 2, 3, 5]).predict([[1]]) == 3
    )


def test_a_row_is_left_out_by_its_number():
    rows = nearkin.NearestNeighbors(n_neighbors=2).fit(np.ones((4, 1))).kneighbors(return_distance=False)
    assert rows.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]


@pytest.mark.parametrize("seed", range(3))
def test_identical_rows_share_the_vote(seed):
    y = np.random.default_rng(seed).permutation(["A"] * 10 + ["B"] * 90)
    model = KNeighborsClassifier(5, ties="share").fit(np.ones((100, 2)), y)
    assert model.predict_proba(np.ones((3, 2))).tolist() == [[0.1, 0.9]] * 3


@pytest.mark.parametrize("labels", [["a", "b"], ["b", "a"]])
def test_a_tied_vote_goes_to_the_nearer_class_when_ties_are_shared(labels):
    assert KNeighborsClassifier(2, ties="share").fit([[-1], [2]], labels).predict([[0]]) == labels[0]
    assert KNeighborsClassifier(2).fit([[-1], [2]], labels).predict([[0]]) == "a"


@quick
@given(st.integers(0, 2**32), st.integers(1, 20), st.sampled_from(["uniform", "distance", "tricube"]))
def test_shared_ties_ignore_row_order(seed, k, weights):
    rng = np.random.default_rng(seed)
    X, y, new = rng.integers(0, 3, (40, 2)), rng.integers(0, 3, 40), rng.integers(0, 4, (30, 2))
    order = rng.permutation(40)
    for kind in KNeighborsClassifier, KNeighborsRegressor:
        first, second = (
            kind(k, weights=weights, ties="share").fit(X[rows], y[rows]) for rows in (..., order)
        )
        assert_allclose(first.predict(new), second.predict(new))
        assert_allclose(first.predict(None)[order], second.predict(None))
        assert_allclose(first.predict(new), [first.predict(row[None])[0] for row in new])


def test_all_zero_weights_are_an_error():
    for kind in KNeighborsClassifier, KNeighborsRegressor, nearkin.RadiusNeighborsRegressor:
        with pytest.raises(ValueError, match="zero weight"):
            kind(1, weights=lambda distances: 0 * distances).fit([[0], [1]], [0, 1]).predict([[0.2]])


def test_median():
    X, y = np.arange(5)[:, None], [1, 2, 3, 100, 1000]
    assert KNeighborsRegressor(4, aggregate="median").fit(X, y).predict([[0]]) == 2.5
    assert (
        nearkin.RadiusNeighborsRegressor(9, aggregate="median").fit(X, y, [1, 1, 1, 5, 1]).predict([[0]])
        == 100
    )


def test_a_kernel_counts_a_row_on_the_radius():
    model = nearkin.RadiusNeighborsRegressor(2, weights="triangular").fit([[0], [1], [9]], [3, 6, 7])
    assert_allclose(model.predict([[0], [7]]), [4, 7])


def test_sample_weight_multiplies_a_vote_and_zero_removes_the_row():
    model = KNeighborsClassifier(2).fit([[0], [1], [2], [3]], list("abcd"), sample_weight=[1, 0, 3, 1])
    assert model.predict_proba([[0.9]]).tolist() == [[0.25, 0, 0.75, 0]]
    assert model.kneighbors(None, 1, return_distance=False).ravel().tolist() == [2, 0, 3, 2]
    with pytest.raises(ValueError, match="n_samples=3 of weight above zero"):
        model.kneighbors([[0]], 4)


@pytest.mark.parametrize(("class_weight", "expected"), [("balanced", [0.5, 0.5]), ({"b": 9}, [0.25, 0.75])])
def test_class_weight(class_weight, expected):
    model = KNeighborsClassifier(4, class_weight=class_weight).fit(np.eye(4), list("aaab"))
    assert_allclose(model.predict_proba(np.zeros((1, 4))), [expected])


def test_class_weight_for_each_output():
    model = KNeighborsClassifier(3, class_weight=[{}, {1: 3}]).fit(np.eye(3), [[0, 0], [0, 0], [1, 1]])
    assert model.predict(np.zeros((1, 3))).tolist() == [[0, 1]]


def test_feature_weights_multiply_the_columns():
    X, weights = np.random.default_rng(0).normal(size=(50, 3)), np.array([2, 0, 0.5])
    weighted = nearkin.NearestNeighbors(feature_weights=weights).fit(X).kneighbors(X[:9] + 1)
    assert_allclose(weighted, nearkin.NearestNeighbors().fit(X * weights).kneighbors((X[:9] + 1) * weights))


@quick
@given(
    st.integers(0, 2**32), st.lists(st.integers(1, 39), min_size=1, max_size=6, unique=True), st.booleans()
)
def test_partial_fit_equals_a_fresh_fit(seed, cuts, as_text):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.integers(0, 5, (40, 2)), rng.integers(0, 14, (40, 2)), np.ones(40)
    weights[max(cuts) :] = rng.integers(0, 3, 40 - max(cuts))
    labels = np.char.multiply("x", y) if as_text else y
    for model, targets in [
        (KNeighborsClassifier(3, class_weight="balanced"), labels),
        (nearkin.RadiusNeighborsClassifier(1, outlier_label="most_frequent"), labels[:, 0]),
        (KNeighborsRegressor(3, weights="distance"), y),
    ]:
        fresh = copy.copy(model).fit(X, targets, weights)
        for part in np.split(np.arange(40), sorted(cuts)):
            is_last = part[-1] == 39
            model.partial_fit(
                X[part], targets[part].tolist(), sample_weight=weights[part] if is_last else None
            )
        model = pickle.loads(pickle.dumps(model))
        for queries in X + 0.4, None:
            assert_array_equal(model.predict(queries), fresh.predict(queries))
        if hasattr(model, "classes_"):
            assert_array_equal(np.hstack(model.classes_), np.hstack(fresh.classes_))
            assert_allclose(np.hstack(model.predict_proba(X)), np.hstack(fresh.predict_proba(X)))


def test_partial_fit_lists_declared_classes():
    model = KNeighborsClassifier(1).partial_fit([[0]], ["b"], classes=["c", "a", "b"])
    assert model.predict_proba([[0]]).tolist() == [[0, 1, 0]]
    assert model.partial_fit([[5]], ["a"]).predict([[0], [5]]).tolist() == ["b", "a"]


def test_copies_grow_apart():
    model = KNeighborsRegressor(1).partial_fit([[0]], [0]).partial_fit([[1]], [1])
    twin = copy.copy(model).partial_fit([[2]], [20])
    assert (model.partial_fit([[2]], [2]).predict([[2]]), twin.predict([[2]])) == (2, 20)


@pytest.mark.parametrize(
    "batch",
    [([[np.nan]], ["c"]), ([[1, 2]], ["c"]), ([[1]], [3]), ([[1]], [["a", "b"]]), ([[1]], ["c"], None, [-1])],
)
def test_a_refused_batch_changes_nothing(batch):
    model = KNeighborsClassifier(1).fit([[0], [5]], ["a", "b"])
    before = pickle.dumps(model)
    with pytest.raises(ValueError):
        model.partial_fit(*batch)
    assert pickle.dumps(model) == before


def test_a_transformer_grows_a_column_for_each_new_row():
    step = nearkin.KNeighborsTransformer(n_neighbors=1).fit([[0], [5]]).partial_fit([[1]])
    assert step.transform([[2]]).toarray().tolist() == [[2, 0, 1]]
    assert len(step.get_feature_names_out()) == 3


@pytest.mark.parametrize("kind", [KNeighborsClassifier, nearkin.RadiusNeighborsClassifier])
def test_answers_and_errors_do_not_depend_on_the_blocks(kind, monkeypatch):
    X, y = datasets.make_moons(200, noise=0.3, random_state=0)
    model = kind(weights="distance").fit(X, y)
    at_once = model.predict_proba(None)
    monkeypatch.setattr(voters, "MOST_VOTES", 300)
    assert_array_equal(model.predict_proba(None), at_once)
    X[170] = np.nan
    with pytest.raises(ValueError, match="row 170"):
        model.predict(X)


def test_fitting_on_a_tree_keeps_its_metric_unless_told_another():
    tree = nearkin.KDTree([[3, 4]], metric="manhattan")
    for options, name, distance in ({}, "manhattan", 7), ({"metric": "euclidean"}, "euclidean", 5):
        model = nearkin.NearestNeighbors(**options).fit(tree)
        assert (model.effective_metric_, model.kneighbors([[0, 0]], 1)[0]) == (name, distance)


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_leaving_out_a_repeated_row_equals_a_fit_without_it(kind):
    rng = np.random.default_rng(0)
    X, y, weights = rng.integers(0, 2, (40, 2)), rng.integers(0, 2, 40), rng.integers(1, 3, 40)
    method = "predict_proba" if kind is KNeighborsClassifier else "predict"
    left_out = getattr(kind(12, ties="share").fit(X, y, weights), method)(None)
    for row, others in enumerate(~np.eye(40, dtype=bool)):
        model = kind(12, ties="share").fit(X[others], y[others], weights[others])
        assert_allclose(left_out[row], getattr(model, method)(X[[row]])[0])
