from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.metrics import resolve_metric
from nearkin.search import NO_ROW, Nearest, Scope, Searcher, Within
from nearkin.voting import NO_CLASS, WEIGHTINGS, ballots, voters, weigh

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def line(*distances):
    return Nearest(np.array([distances], float), np.arange(len(distances))[None])


def naive_weights(distances, k, weighting, row_weights, share):
    """The exact weight of every row for one query, from whole-number distances; None is out of scope."""
    order = sorted((distance, row) for row, distance in enumerate(distances) if distance is not None)
    edge = order[k - 1][0]
    nearer, tied = sum(d < edge for d, _ in order), sum(d == edge for d, _ in order)
    weights = [Fraction(0)] * len(distances)
    for distance, row in order[: nearer + tied if share else k]:
        portion = Fraction(k - nearer, tied) if share and distance == edge else 1
        if weighting == "distance":
            portion *= (distance == 0) if order[0][0] == 0 else Fraction(1, distance)
        weights[row] = Fraction(portion * row_weights[row])
    return np.array([weight / sum(weights) for weight in weights])


@quick
@given(
    st.integers(0, 2**32), st.integers(1, 11), st.sampled_from(["uniform", "distance"]), *[st.booleans()] * 3
)
def test_every_count_agrees_with_exact_arithmetic(seed, k, weighting, share, leave_out, search_ahead):
    rng = np.random.default_rng(seed)
    rows, labels, targets = rng.integers(0, 4, (12, 2)), rng.integers(0, 3, 12), rng.permutation(12)
    queries, row_weights = rows if leave_out else rng.integers(0, 5, (12, 2)), rng.integers(1, 4, 12)
    searcher = Searcher(rows, resolve_metric("manhattan"))
    scope = Scope(excluded=np.arange(12) if leave_out else None)
    found = searcher.nearest(queries, min(k + 3, 12), scope) if search_ahead else None
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(voters, "MOST_VOTES", 40)
        parts = list(
            ballots(searcher, queries, k, weighting, row_weights, share_ties=share, scope=scope, found=found)
        )
    for which, ballot in parts:
        for place, query in enumerate(np.arange(12)[which]):
            seen.append(query)
            distances = np.abs(rows - queries[query]).sum(axis=1).tolist()
            if leave_out:
                distances[query] = None
            exact = naive_weights(distances, k, weighting, row_weights.tolist(), share)
            votes = slice(*ballot.offsets[place : place + 2])
            shares = np.bincount(ballot.rows.ravel()[votes], ballot.shares().ravel()[votes], 12)
            assert_allclose(shares, exact.astype(float))
            by_class = [sum(exact[labels == label]) for label in range(3)]
            assert_allclose(ballot.probabilities(labels, 3)[place], np.array(by_class, float))
            if weighting == "uniform":
                assert ballot.winners(labels, 3)[place] == by_class.index(max(by_class))
            assert ballot.means(targets)[place] == pytest.approx(float(exact @ targets))
            below = np.cumsum(exact[np.argsort(targets)])
            assert (
                ballot.medians(targets)[place] == (np.argmax(2 * below >= 1) + np.argmax(2 * below > 1)) / 2
            )
    assert sorted(seen) == list(range(12))


@pytest.mark.parametrize("k", [1, 4, 7])
@pytest.mark.parametrize("level", [0, 0.1, 0.25, 0.5, 1])
def test_quantiles_of_equal_weights_are_numpys(k, level):
    rng = np.random.default_rng(0)
    targets, rows = rng.normal(size=(30, 2)), rng.integers(0, 30, (20, k))
    expected = np.quantile(targets[rows], level, axis=1, method="averaged_inverted_cdf")
    assert_allclose(weigh(Nearest(np.ones(rows.shape), rows)).quantiles(targets, level), expected)


def test_a_tied_vote_goes_to_the_first_class_or_the_nearer_one():
    labels = np.array([2, 1, 0])
    assert weigh(line(1, 2, 3)).winners(labels, 3) == 0
    assert weigh(line(1, 2, 3)).winners(labels, 3, nearer_first=True) == 2
    assert weigh(line(1, 1, 3)).winners(labels, 3, nearer_first=True) == 1


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("triangular", [1, 3 / 4, 1 / 4]),
        ("epanechnikov", [1, 15 / 16, 7 / 16]),
        ("tricube", [1, (63 / 64) ** 3, (37 / 64) ** 3]),
        ("gaussian", np.exp([0, -1 / 8, -9 / 8])),
    ],
)
def test_kernels_end_past_the_last_neighbour(kernel, expected):
    assert_allclose(weigh(line(0, 1, 3), kernel).weights[0], expected)
    assert_array_equal(weigh(line(0, 0), kernel).weights, [[1, 1]])


@pytest.mark.parametrize("weighting", [*WEIGHTINGS, lambda distances: np.exp(-distances)])
def test_missing_neighbours_have_no_say(weighting):
    labels, targets = np.array([0, 1, 1]), np.array([1.0, 2.0, 50.0])
    alone = weigh(line(1, 3), weighting)
    padded = Nearest(np.array([[1, 3, np.inf], [np.inf] * 3]), np.array([[0, 1, NO_ROW], [NO_ROW] * 3]))
    for found in padded, Within(np.array([1.0, 3.0]), np.array([0, 1]), np.array([0, 2, 2])):
        ballot = weigh(found, weighting)
        assert_allclose(ballot.probabilities(labels, 2), [alone.probabilities(labels, 2)[0], [0, 0]])
        assert_allclose(ballot.means(targets), [alone.means(targets)[0], np.nan])
        assert_allclose(ballot.medians(targets), [alone.medians(targets)[0], np.nan])
        assert ballot.winners(labels, 2)[1] == NO_CLASS


def test_a_function_may_write_into_its_argument():
    found = line(1, 2)
    assert_array_equal(
        weigh(found, lambda distances: np.negative(distances, out=distances) + 3).weights, [[2, 1]]
    )
    assert_array_equal(found.distances, [[1, 2]])


@pytest.mark.parametrize(
    ("found", "weighting", "message"),
    [
        (line(1, 2), np.zeros_like, "zero weight"),
        (line(1, 2), lambda distances: distances * np.nan, "NaN"),
        (line(1, 2), lambda distances: distances[0], "shape"),
        (line(1, 2), "nearest", "must be one of"),
        (line(-1, 2), "distance", "0 or more"),
    ],
)
def test_unusable_weights(found, weighting, message):
    with pytest.raises(ValueError, match=message):
        weigh(found, weighting)
