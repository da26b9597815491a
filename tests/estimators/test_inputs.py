import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

import nearkin
from nearkin import KNeighborsClassifier, KNeighborsRegressor

X = np.array([[0.0, 1], [5, 1], [9, 2]])
COLUMNS = {"a": [0, 5, 9], "b": [1.0, 1.0, 2.0]}


@pytest.mark.parametrize(
    "y",
    [
        [7, -1, 0],
        [10**12, -5, 3],
        [True, False, True],
        [2.0, -1.0, 0.0],
        np.array([255, 0, 3], np.uint8),
        np.array([12, 0, 3], np.uint64),
        np.array([3, 1, 2], object),
        ["b", "é", "a"],
        [b"b", b"c", b"a"],
        np.array(["b", "c", "a"], np.dtypes.StringDType()),
        pd.Series(["b", "c", "a"], index=[5, 3, 1]),
        pd.Series(["b", "c", "a"], dtype="category"),
        pd.Series([3, 1, 2], dtype="Int64"),
        pl.Series(["b", "c", "a"]),
        [datetime.date(2020, month, 1) for month in (3, 1, 2)],
        np.array(["2020-03", "2020-01", "2020-02"], "datetime64[M]"),
    ],
)
def test_labels_come_back_as_they_went_in(y):
    model = KNeighborsClassifier(1).fit(X, y)
    assert_array_equal(model.predict(X), np.asarray(y), strict=True)
    assert_array_equal(model.classes_, np.unique(np.asarray(y)))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", None, "b"], "row 1"),
        (["a", float("nan"), "b"], "row 1"),
        (pd.Series(["a", "b", None]), "row 2"),
        (pd.Series(["a", "b", None], dtype="string"), "row 2"),
        ([1, np.nan, 2], "row 1"),
        (np.array(["2020", "NaT", "2021"], "datetime64[Y]"), "row 1"),
        ([0.5, 1, 2], "regressor"),
        (np.array(["a", 1, 2], object), "cannot be ordered"),
        ([1, 2], "3 and 2"),
        (3, "dimension"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KNeighborsClassifier(1).fit(X, y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "frame",
    [pd.DataFrame(COLUMNS), pd.DataFrame(COLUMNS).convert_dtypes(), pl.DataFrame(COLUMNS), pa.table(COLUMNS)],
)
def test_frames(frame):
    model = KNeighborsRegressor(1).fit(frame, [1, 2, 3])
    assert model.predict(frame).tolist() == [1, 2, 3]
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert not hasattr(model.fit(X, [1, 2, 3]), "feature_names_in_")


@pytest.mark.parametrize("model", [KNeighborsClassifier(), nearkin.KNeighborsRegressorCV()])
def test_column_names_are_checked(model):
    check_dataframe_column_names_consistency(type(model).__name__, model)


def test_changing_the_callers_arrays_changes_no_answer():
    rows, y, weights = X.copy(), np.array([1.0, 2, 3]), np.ones(3)
    model = KNeighborsRegressor(1).fit(rows, y, weights)
    rows[:], y[:], weights[:] = 0, 0, 0
    assert model.predict(X).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ([[0, 0], [0, 0], [1, np.nan]], "NaN.*row 2"),
        ([[np.inf, 0]], "infinity"),
        ([[1, 2, 3]], "3 features"),
        ([1, 2], "2D"),
        (np.empty((0, 2)), "0 sample"),
        ([["a", "b"]], "string"),
    ],
)
@pytest.mark.parametrize("ties", ["first", "share"])
def test_bad_queries(queries, message, ties):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(1, ties=ties).fit(X, [0, 1, 0]).predict(queries)


@pytest.mark.parametrize(
    "options",
    [
        {"n_neighbors": 0},
        {"n_neighbors": 2.5},
        {"weights": "near"},
        {"algorithm": "fast"},
        {"leaf_size": 0},
        {"p": 0},
        {"metric": "euclid"},
        {"n_jobs": 0},
        {"ties": "last"},
        {"class_weight": "even"},
        {"class_weight": {0: -1}},
        {"class_weight": {"0": 2}},
        {"feature_weights": [1, -1]},
        {"feature_weights": {"c": 2}},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        KNeighborsClassifier(**options).fit(X, [0, 1, 0])


@pytest.mark.parametrize("weights", [[1, 3], {"b": 3}, pd.Series({"b": 3, "a": 1}), pd.Series([1, 3])])
@pytest.mark.parametrize("kind", [KNeighborsRegressor, nearkin.KNeighborsRegressorCV])
def test_feature_weights_go_by_name_where_they_have_names(kind, weights):
    model = kind(1, feature_weights=weights).fit(pd.DataFrame(COLUMNS), [1, 2, 3])
    assert model.kneighbors()[0].ravel().tolist() == [5, 5, 5]
