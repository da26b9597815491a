import subprocess
import sys
import tracemalloc

import naive
import numpy as np
import pandas as pd
import pytest
import sklearn.impute
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import parametrize_with_checks

from nearkin import KNNImputer


def with_blanks(height, width, share, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(height, width))
    return np.where(rng.random(rows.shape) < share, np.nan, rows)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([KNNImputer(), KNNImputer(weights="distance", add_indicator=True)])
def test_estimator_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: np.exp(-distances)])
@pytest.mark.parametrize("blank", [np.nan, -99])
@pytest.mark.parametrize("keep", [False, True])
def test_same_results_as_scikit_learn(weights, blank, keep):
    rows = with_blanks(400, 9, np.array([0, 0.1, 0.3, 0.3, 0.5, 0.9, 0.99, 1, 0.2]))
    rows[-1] = np.nan
    frame = pd.DataFrame(np.where(np.isnan(rows), blank, rows), columns=list("abcdefghi"))
    options = {
        "weights": weights,
        "missing_values": blank,
        "keep_empty_features": keep,
        "add_indicator": True,
    }
    ours, theirs = (
        imputer(**options).fit(frame[:300]) for imputer in (KNNImputer, sklearn.impute.KNNImputer)
    )
    filled = ours.set_output(transform="pandas").transform(frame[250:])
    np.testing.assert_allclose(filled, theirs.transform(frame[250:]), rtol=1e-7)
    # scikit-learn's names leave out the empty column even where it is kept.
    assert [name for name in filled if name != "h"] == theirs.get_feature_names_out().tolist()
    assert ("h" in filled) == keep


def test_scikit_learns_own_tests(tmp_path):
    code = """
import sys, pytest, sklearn.impute, nearkin
sklearn.impute.KNNImputer = nearkin.KNNImputer
modules = [f"sklearn.impute.tests.test_{name}" for name in ("knn", "common", "impute")]
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "-k", "knn", "--pyargs", *modules]))
"""
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**32), height=st.integers(1, 70), width=st.integers(1, 6), k=st.integers(1, 9))
def test_ties_go_to_the_first_donors(seed, height, width, k):
    rows = with_blanks(height, width, 0.4, seed).round() + 1e9
    distances, expected = naive.distances(rows, rows, "nan_euclidean"), rows.copy()
    for row, column in np.argwhere(np.isnan(rows)):
        known = ~np.isnan(rows[:, column])
        donors = naive.nearest(distances[row][None], k, known & ~np.isnan(distances[row]))[1]
        values = rows[donors[donors >= 0] if donors.max() >= 0 else known, column]
        expected[row, column] = values.mean() if len(values) else 0
    found = KNNImputer(n_neighbors=k, keep_empty_features=True).fit_transform(rows)
    np.testing.assert_allclose(found, expected, rtol=1e-14)


def test_the_input_is_changed_only_when_that_is_asked_for():
    rows = with_blanks(50, 3, 0.2).astype(np.float32)
    given_rows = rows.copy()
    imputer = KNNImputer().fit(given_rows)
    filled = imputer.transform(given_rows)
    np.testing.assert_array_equal(given_rows, rows)
    assert imputer.set_params(copy=False).transform(given_rows) is given_rows
    np.testing.assert_array_equal(given_rows, filled, strict=True)
    np.testing.assert_array_equal(imputer.transform(rows), filled)


@pytest.mark.parametrize(
    "options", [{"n_neighbors": 0}, {"weights": "x"}, {"metric": "cosine"}, {"missing_values": "?"}]
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        KNNImputer(**options).fit([[1.0]])


def test_working_memory_is_bounded():
    rows = with_blanks(20_000, 8, 0.25)
    KNNImputer().fit_transform(rows[:50])
    tracemalloc.start()
    filled = KNNImputer().fit_transform(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6 and not np.isnan(filled).any()
