"""What the learned metric finds, and the kernels behind it."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nearkin import AutoClassifier, AutoRegressor
from nearkin.kernels.learning.descent import Learned, Lesson, Map, Targets, descend
from nearkin.kernels.learning.embedding import Rows
from nearkin.kernels.learning.soft_vote import AXES, buffers_for
from nearkin.tables.basis import basis_of
from nearkin.tables.encoding import Encoder
from nearkin.tables.schema import infer_schema
from nearkin.tables.spaces import positions_of
from nearkin.tables.table import read_table

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.tables.DataWarning")


def naive_error(weights, rows, basis, targets, labels, visible, leniency):
    """The summed error that `descend` lowers, in float64."""
    table = np.zeros_like(weights)
    for slot in range(len(table)):
        terms = slice(*basis.starts[slot : slot + 2])
        table[slot] = (
            basis.carries[slot] * table[slot - 1] + basis.factors[terms] @ weights[basis.sources[terms]]
        )
    shares, slots = np.modf(rows.positions.astype(float))
    slots = slots.astype(int) + rows.offsets[:-1]
    points = (table[slots] + shares[..., None] * (table[slots + (shares > 0)] - table[slots])).sum(axis=1)
    if labels == 1:
        points, amounts = points[:, :-1], targets.amounts - points[:, -1]
    votes = np.exp(-np.linalg.norm(points[: len(visible), None] - points, axis=2)) * visible
    votes /= votes.sum(axis=1, keepdims=True)
    if labels == 1:
        misses = np.abs(votes @ amounts - amounts[: len(votes)])
        return np.where(misses < leniency, misses**2 / 2, leniency * (misses - leniency / 2)).sum()
    return -np.log(
        (votes * (targets.labels[: len(votes), None] == targets.labels)).sum(axis=1) + leniency
    ).sum()


@pytest.mark.parametrize(
    ("labels", "width", "scoped"), [(1, AXES, False), (1, AXES, True), (3, 2 * AXES, True)]
)
def test_the_kernels_slopes_are_those_of_the_naive_error(labels, width, scoped):
    random, count, queries, leniency = np.random.default_rng(0), 83, 70, 0.5
    sizes = np.where(random.random(count) < 0.1, np.nan, random.normal(size=count))
    table = read_table(
        {"size": sizes, "mass": random.random(count), "kind": random.choice(list("abc"), count)}
    )
    schema = infer_schema(table)
    encoder = Encoder.fit(schema, schema.read(table))
    rows = Rows(positions_of(encoder, schema.read(table)), encoder.offsets, np.arange(3))
    basis, places = basis_of(encoder, count), np.arange(count)
    ranges = np.float32([places - 9, places + 20])
    amounts = random.normal(size=count) if labels == 1 else np.ones(count)
    targets = Targets(random.integers(labels, size=count, dtype=np.int32), np.float32(amounts), *ranges)
    visible = places[:queries, None] != places
    if scoped:
        visible &= (ranges[0, :queries, None] <= places) & (places <= ranges[1, :queries, None])

    weights = Learned(*np.zeros((4, encoder.offsets[-1], width), np.float32))
    weights.values[:] = start = random.normal(0, 0.2, weights.values.shape).astype(np.float32)
    gains = Learned(np.ones(AXES, np.float32), *np.zeros((3, AXES), np.float32))
    learned = Map(weights, start.copy(), start.copy(), gains, *np.ones((2, width), np.float32))
    lesson = Lesson(places[None], np.ones((1, 3), np.float32), queries, scoped, leniency, 0)
    descend(rows, targets, basis, learned, *buffers_for(count, width, labels), lesson)

    slopes = weights.means * 10  # after one step, Adam's mean is a tenth of the slope
    for direction in random.normal(size=(4, *start.shape)):
        ahead, behind = (
            naive_error(start + step * direction, rows, basis, targets, labels, visible, leniency)
            for step in (1e-5, -1e-5)
        )
        assert (slopes * direction).sum() == pytest.approx((ahead - behind) / 2e-5, rel=0.01, abs=0.01)


def test_columns_that_matter_only_together_are_found_among_noise():
    x = np.random.default_rng(0).uniform(-1, 1, (1500, 40))
    labels = x[:, 0] * x[:, 1] > 0
    model = AutoClassifier().fit(x[:1000], labels[:1000])
    assert model.score(x[1000:], labels[1000:]) > 0.95
    assert model.importances_["x0"] + model.importances_["x1"] > 0.95


def test_columns_that_matter_only_three_together_get_a_second_chance():
    x = np.random.default_rng(0).choice([-1, 1], (1500, 8))
    labels = (x[:, :3].prod(axis=1) > 0) & (x[:, 3] > 0)
    assert AutoClassifier().fit(x[:1000], labels[:1000]).score(x[1000:], labels[1000:]) > 0.99


def test_a_trend_spread_over_many_columns_is_found():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 200))
    y = x @ random.choice([-1, 1], 200) + random.normal(0, 4, 2000)
    assert AutoRegressor().fit(x[:1600], y[:1600]).score(x[1600:], y[1600:]) > 0.8


def test_a_category_with_a_thousand_levels():
    random = np.random.default_rng(0)
    levels, effects = random.integers(1000, size=5000), random.normal(size=1000)
    frame, y = pd.DataFrame({"shop": [f"shop {level}" for level in levels]}), effects[levels]
    assert AutoRegressor().fit(frame[:4500], y[:4500]).score(frame[4500:], y[4500:]) > 0.85


def test_the_day_of_the_week_is_read_from_a_date():
    days = np.datetime64("2022-01-01") + np.random.default_rng(0).permutation(600)
    model = AutoClassifier().fit({"day": days[:500]}, np.is_busday(days[:500]))
    assert model.score({"day": days[500:]}, np.is_busday(days[500:])) == 1


def test_the_hour_of_an_alert_is_found_to_be_irrelevant():
    make_alerts = runpy.run_path(Path(__file__).parents[2] / "examples" / "alerts.py")["make_alerts"]
    importances = AutoClassifier().fit(*make_alerts()).importances_
    assert list(importances)[-1] == "hour"
    assert importances["hour"] < 0.02
