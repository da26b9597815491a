"""One contract for every exact algorithm, metric, dtype and scope."""

import pickle

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from search.checking import EXACT, assert_same, check, scopes

from nearkin.metrics import ALIASES, NAMES, resolve_metric
from nearkin.search import Searcher
from nearkin.search.exact.planner import ALGORITHMS

EUCLIDEAN = resolve_metric("euclidean")
METRICS = sorted(set(NAMES) - set(ALIASES) - {"precomputed"})


def sample(metric, height, width, seed=0):
    """Rows, 23 queries (some of them stored rows), and the metric's parameters."""
    rng = np.random.default_rng(seed)
    width = 2 if metric == "haversine" else width
    rows = rng.normal(size=(height + 20, width)) * rng.uniform(0.3, 1, width)
    if metric == "hamming" or metric in naive.BOOLEAN:
        rows = np.round(rows).clip(0, 2)
    if metric == "nan_euclidean":
        rows[rng.random(rows.shape) < 0.3] = np.nan
    mixing = rng.normal(size=(width, width))
    params = {
        "minkowski": {"p": 3},
        "seuclidean": {"V": rng.uniform(0.1, 9, width)},
        "mahalanobis": {"VI": mixing @ mixing.T + np.eye(width)},
    }
    return rows[:height], rows[-23:], params.get(metric, {})


def test_the_suite_covers_every_algorithm():
    assert set(EXACT) == set(ALGORITHMS)


@pytest.mark.parametrize(
    "metric", sorted(set(METRICS) - {"haversine", "inner_product", "nan_euclidean", "sokalmichener"})
)
def test_the_oracle_agrees_with_scipy(metric):
    rows, queries, params = sample(metric, 30, 60)
    if metric in naive.BOOLEAN:
        rows, queries = rows != 0, queries != 0
    expected = cdist(queries, rows, {"manhattan": "cityblock"}.get(metric, metric), **params)
    np.testing.assert_allclose(naive.distances(rows, queries, metric, **params), expected, atol=1e-13)


@pytest.mark.parametrize(("height", "width"), [(1300, 3), (500, 37)])
@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_in_every_scope(metric, height, width):
    rows, queries, params = sample(metric, height, width)
    check(rows, queries, metric, (1, 10, 70), scopes(height, 23).values(), **params)


@pytest.mark.parametrize("p", [0.3, 0.5, 1, 1.5, 2, 40, np.inf])
@pytest.mark.parametrize("w", [None, [2, 0, 0.1, 1, 7]])
def test_minkowski_powers_and_weights(p, w):
    check(*sample("minkowski", 1100, 5)[:2], "minkowski", p=p, **({} if w is None else {"w": w}))


@pytest.mark.parametrize("metric", sorted(set(METRICS) - {"haversine"}))
def test_feature_weights_multiply_the_columns(metric):
    rows, queries, params = sample(metric, 1100, 5)
    check(rows, queries, metric, weights=np.array([2, 0, 0.1, 1, 7]), **params)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "i8", "u8", "f2", "f4", ">f8"])
def test_every_dtype_gives_the_answers_of_float64(dtype):
    dtype, rng = np.dtype(dtype), np.random.default_rng(0)
    if dtype.kind in "iu":
        rows = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (330, 9), dtype, endpoint=True)
    else:
        rows = (rng.normal(size=(330, 9)) * 99).clip(0 if dtype.kind == "b" else -np.inf).astype(dtype)
    for queries in rows[300:], rows[300:] + rng.normal(size=(30, 9)):
        found = check(rows[:300], queries, algorithms=["brute", "kd_tree"])
        assert_same(found, Searcher(rows[:300].astype(float), EUCLIDEAN).nearest(queries.astype(float), 300))
    assert Searcher(rows, EUCLIDEAN).rows.dtype == dtype.newbyteorder("=")


@pytest.mark.parametrize("width", [1, 8, 64, 65, 200])
def test_hamming_on_bits(width):
    rows = np.random.default_rng(0).random((730, width)) < 0.5
    for queries in rows[700:], rows[700:] * np.arange(30)[:, None] / 2:
        check(
            rows[:700], queries, "hamming", scopes=[scopes(700, 30)[name] for name in ("all", "everything")]
        )


def test_the_layout_of_the_input_does_not_matter():
    def unaligned(values):
        return np.frombuffer(b"\0" + values.tobytes(), offset=1).reshape(values.shape)

    rows, queries, _ = sample("euclidean", 200, 6)
    expected = check(rows, queries)
    for form in np.asfortranarray, lambda x: np.repeat(x, 2, 1)[:, ::2], unaligned, np.ndarray.tolist:
        assert_same(check(form(rows), form(queries)), expected)


@pytest.mark.parametrize(
    "metric", ["euclidean", "cosine", "canberra", "jaccard", "nan_euclidean", "correlation"]
)
@pytest.mark.parametrize("algorithm", EXACT)
def test_extending_equals_building_afresh(metric, algorithm):
    rows, queries, _ = sample(metric, 3000, 40)
    metric, scope = resolve_metric(metric), scopes(3000, 23)["everything"]
    first = grown = Searcher(rows[:2700], metric, algorithm)
    before = first.nearest(queries, 5)
    for more in np.split(rows[2700:], [0, 290, 291, 295]):
        grown = grown.extended(more)
    fresh, radii = Searcher(rows, metric, algorithm), before.distances[:, -1]
    for searcher in grown, pickle.loads(pickle.dumps(grown)):
        assert_same(searcher.nearest(queries, 150, scope), fresh.nearest(queries, 150, scope))
        assert_same(searcher.within(queries, radii, scope), fresh.within(queries, radii, scope))
    np.testing.assert_array_equal(grown.take([2999, 0, 2700]), rows[[2999, 0, 2700]])
    assert_same(first.nearest(queries, 5), before)


@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
@pytest.mark.parametrize("algorithm", EXACT)
def test_no_rows_no_queries_and_extreme_radii(metric, algorithm):
    rows, queries, _ = sample(metric, 1100, 3)
    searcher, empty = (Searcher(some, resolve_metric(metric), algorithm) for some in (rows, rows[:0]))
    assert searcher.nearest(queries[:0], 3).rows.shape == (0, 3)
    assert searcher.within(queries[:0], 1).offsets.tolist() == [0]
    assert empty.within(queries, 1).offsets.tolist() == [0] * 24
    assert [len(searcher.within(queries, radius).rows) for radius in (-1, 0, np.inf)] == [0, 3, 23 * 1100]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.nearest([[0, 0]], 0), "k must be"),
        (lambda s: s.nearest([[0, 0]], 4), "k must be"),
        (lambda s: s.nearest([[0, 0], [0, np.nan]], 1), "NaN.*row 1"),
        (lambda s: s.nearest(np.array([[np.inf, 0]]), 1), "infinity.*row 0"),
        (lambda s: s.nearest([[0, 0, 0]], 1), "3 columns"),
        (lambda s: s.nearest([0, 0], 1), "2-d"),
        (lambda s: s.nearest([["a", "b"]], 1), "real numbers"),
        (lambda s: s.nearest([[1j, 0]], 1), "real numbers"),
        (lambda s: s.nearest([[0, 0]], 1, scopes(4, 1)["most"]), "allowed"),
        (lambda s: s.nearest([[0, 0]], 1, scopes(3, 2)["past"]), "stop"),
        (lambda s: s.within([[0, 0]], np.nan), "radius"),
        (lambda s: s.extended([[0, -np.inf]]), "infinity"),
        (lambda s: Searcher(np.empty((3, 0)), s.metric), "no columns"),
        (lambda s: Searcher(s.rows, s.metric, "quick"), "unknown algorithm"),
        (lambda s: Searcher(s.rows, resolve_metric("canberra", params={"out": 1})), "no parameter 'out'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(Searcher(np.eye(3, 2), EUCLIDEAN))


SHAPES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "few values": lambda rng, shape: rng.integers(-1, 2, shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "raw columns": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-6, 7, shape[1]),
    "far clusters": lambda rng, shape: rng.normal(size=shape) + 1e6 * rng.integers(0, 3, (shape[0], 1)),
    "mostly zero": lambda rng, shape: rng.random(shape) * (rng.random(shape) < 0.1),
    "copies": lambda rng, shape: rng.normal(size=(7, shape[1]))[rng.integers(0, 7, shape[0])],
}


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    height=st.integers(1, 140) | st.sampled_from([257, 1025, 2100]),
    width=st.integers(1, 20) | st.sampled_from([33, 64, 129]),
    count=st.integers(1, 30),
    k=st.integers(1, 40),
    shapes=st.tuples(st.sampled_from(sorted(SHAPES)), st.none() | st.sampled_from(sorted(SHAPES))),
    metric=st.sampled_from(
        [
            "euclidean",
            "manhattan",
            "chebyshev",
            "cosine",
            "inner_product",
            "hamming",
            "canberra",
            "braycurtis",
        ]
    ),
    dtype=st.sampled_from([np.float32, np.float64]),
    scope=st.sampled_from(list(scopes(1, 1))),
)
def test_random_searches(seed, height, width, count, k, shapes, metric, dtype, scope):
    rng = np.random.default_rng(seed)
    rows = SHAPES[shapes[0]](rng, (height + count, width)).astype(dtype)
    queries = rows[height:] if shapes[1] is None else SHAPES[shapes[1]](rng, (count, width))
    check(rows[:height], queries, metric, [k], [scopes(height, count, seed)[scope]])
