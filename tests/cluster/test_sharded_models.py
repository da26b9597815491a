import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import nearkin
from nearkin import distributed

pytestmark = pytest.mark.usefixtures("client")

RANDOM = np.random.default_rng(1)
X = pd.DataFrame(RANDOM.integers(0, 9, (500, 3)).astype(np.float32), columns=list("abc"))
NEW = pd.DataFrame(RANDOM.integers(0, 18, (90, 3)).astype(np.float32) / 2, range(100, 190), list("abc"))
LABELS = np.where(np.arange(500) > 480, "rare", RANDOM.choice(["no", "yes"], 500, p=[0.7, 0.3]))
WEIGHTS = RANDOM.integers(0, 4, 500) / 2


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, None),
        ({"weights": "distance", "class_weight": "balanced", "ties": "share"}, WEIGHTS),
        ({"weights": "tricube", "ties": "share"}, None),
    ],
)
def test_the_classifier_votes_as_one_machine_does(options, weights):
    one = nearkin.KNeighborsClassifier(6, **options).fit(X, LABELS, weights)
    sharded = clone(distributed.KNeighborsClassifier(6, **options))
    sharded.fit(
        dd.from_pandas(X[:400], 3),
        da.from_array(LABELS[:400], 150),
        None if weights is None else weights[:400],
    )
    sharded.partial_fit(X[400:], LABELS[400:], None if weights is None else weights[400:])
    np.testing.assert_array_equal(sharded.classes_, one.classes_)
    np.testing.assert_array_equal(sharded.predict_proba(NEW[["c", "a", "b"]]), one.predict_proba(NEW))
    lazy = sharded.predict(dd.from_pandas(NEW, 2))
    np.testing.assert_array_equal(lazy.compute(), one.predict(NEW), strict=True)
    assert sharded.score(dd.from_pandas(X, 2), da.from_array(LABELS, 99)) == one.score(X, LABELS)


@pytest.mark.parametrize("options", [{"weights": "distance"}, {"aggregate": "median", "ties": "share"}])
def test_the_regressor_averages_as_one_machine_does(options):
    rows, targets = X.to_numpy(), RANDOM.normal(size=(500, 2))
    one = nearkin.KNeighborsRegressor(**options).fit(rows, targets)
    sharded = distributed.KNeighborsRegressor(**options).fit(
        da.from_array(rows, 99), da.from_array(targets, 1000)
    )
    lazy = sharded.predict(da.from_array(NEW.to_numpy(), (50, 3)))
    assert lazy.shape == (90, 2)
    np.testing.assert_array_equal(lazy.compute(), one.predict(NEW.to_numpy()))


def test_targets_may_be_a_column_of_the_files(tmp_path):
    table = pl.DataFrame({"id": 0, "point": X.to_numpy(), "label": LABELS})
    for number, part in enumerate(table.iter_slices(200)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    expected = nearkin.KNeighborsClassifier().fit(X, LABELS).predict(NEW)
    assert (
        distributed.KNeighborsClassifier().fit(tmp_path, "label").predict(NEW).tolist() == expected.tolist()
    )
    with pytest.raises(ValueError, match="no column 'lable'"):
        distributed.KNeighborsClassifier().fit(tmp_path, "lable")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(NEW), "not fitted"),
        (lambda model: model.fit(X, LABELS[1:]), "500 vectors but 499 targets"),
        (lambda model: model.fit(X, WEIGHTS), "needs a regressor"),
        (lambda model: model.fit(X, LABELS, np.zeros(500)), "Every sample_weight is zero"),
        (lambda model: model.fit(X[:4], LABELS[:4]).predict(NEW), "too many"),
        (lambda model: model.fit(X, LABELS).predict(NEW[["a", "b"]]), "no column 'c'"),
        (lambda model: model.set_params(ties="last").fit(X, LABELS), "ties must be"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(distributed.KNeighborsClassifier())


def test_one_model_scores_a_large_table():
    model = nearkin.KNeighborsClassifier().fit(X, LABELS)
    frame = dd.from_pandas(NEW, 5)
    kept = frame.query("index >= 130")  # which leaves the first partitions empty
    expected = pd.DataFrame(model.predict_proba(NEW), NEW.index, model.classes_).loc[130:]
    pd.testing.assert_frame_equal(distributed.predict(model, kept, "predict_proba").compute(), expected)
    assert distributed.predict(model, frame).compute().tolist() == model.predict(NEW).tolist()
    with pytest.raises(TypeError, match="an entry for each row"):
        distributed.predict(model, frame, "kneighbors")
    with pytest.raises(ValueError, match="feature names"):
        distributed.predict(model, frame[["b", "a", "c"]])


def test_the_model_reaches_each_worker_once(tmp_path):
    class Counting:
        def __setstate__(self, state):
            vars(self).update(state)
            with (tmp_path / "arrivals").open("a") as log:
                print(os.getpid(), file=log)

        def predict(self, rows, power):
            return rows**power

    model = Counting()
    model.size = 1
    scores = distributed.predict(model, da.arange(120).reshape(60, 2).rechunk((2, 1)), power=2)
    np.testing.assert_array_equal(scores.compute(), np.arange(120).reshape(60, 2) ** 2)
    arrivals = (tmp_path / "arrivals").read_text().split()
    assert len(arrivals) == len(set(arrivals)) <= 2
