"""Inputs on which fast searches are known to go wrong."""

import tracemalloc

import naive
import numpy as np
import pytest
from search.checking import EXACT, assert_same, check, scopes

from nearkin.metrics import resolve_metric
from nearkin.search import Scope, Searcher

EUCLIDEAN = resolve_metric("euclidean")
each_algorithm = pytest.mark.parametrize("algorithm", EXACT)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def test_ten_alerts():
    calm = [(0.5, 1.5), (1, 2), (1.5, 1), (0.8, 3), (2, 2.2)]
    found = check([*calm, (3, 5), (3.5, 4), (4, 6), (2.8, 6.5), (4.5, 5)], [(2.6, 3.4)])
    assert found.rows[0, :3].tolist() == [6, 4, 5]
    assert found.distances[0, :3].round(3).tolist() == [1.082, 1.342, 1.649]


def test_small_gaps_far_from_the_origin():
    rows = np.float32(10_000) + np.float32([(100, 100), (4, 6), (1, 2), (0, 0)])
    assert check(rows, rows[-1:]).distances.tolist() == [np.sqrt([0, 5, 52, 20_000]).tolist()]
    times = 1e9 + np.arange(10.0)[:, None]
    assert check(times, times[:1]).distances.tolist() == [list(range(10))]


@each_algorithm
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "canberra", "correlation"])
def test_the_bits_depend_on_neither_batch_nor_threads(metric, algorithm):
    queries, metric = normal(1024, 13).astype(np.float32), resolve_metric(metric)
    rows = normal(3000, 13).astype(np.float32)
    whole = Searcher(rows, metric, "brute").nearest(queries, 5, n_jobs=1)
    searcher = Searcher(rows, metric, algorithm)
    for size, n_jobs in (1, 1), (19, 2), (20, 1), (1024, 3), (1, 2):
        assert_same(searcher.nearest(queries[-size:], 5, n_jobs=n_jobs), [part[-size:] for part in whole])


@pytest.mark.parametrize("algorithm", ["brute", "auto"])
def test_few_queries_on_many_rows_split_among_threads(algorithm):
    rows, queries = normal(150_000, 40).astype(np.float32), normal(2, 40)
    searcher, scope = Searcher(rows, EUCLIDEAN, algorithm), scopes(len(rows), 2)["everything"]
    assert_same(
        searcher.nearest(queries, 20, scope, n_jobs=3), searcher.nearest(queries, 20, scope, n_jobs=1)
    )


def test_ties_go_to_the_lowest_rows():
    assert check(np.ones((3, 2)), [[0, 0]]).rows.tolist() == [[0, 1, 2]]
    grid = np.indices((10, 10)).reshape(2, -1).T
    assert check(grid, grid, ks=[3]).rows[55, :3].tolist() == [55, 45, 54]


@each_algorithm
def test_a_row_is_left_out_by_its_number_not_its_distance(algorithm):
    rows = np.repeat(normal(50, 2), 3, axis=0)
    found = Searcher(rows, EUCLIDEAN, algorithm).nearest(rows, 2, Scope(excluded=np.arange(150)))
    assert found.rows[:3].tolist() == [[1, 2], [0, 2], [0, 1]]
    assert not found.distances.any()


def test_cosine_of_zero_parallel_and_opposite_vectors():
    rows = np.vstack([np.zeros((2, 9)), normal(1, 9) * np.linspace(-50, 50, 200)[:, None]])
    found = check(rows, rows[:30], "cosine")
    assert (found.distances[0] == 1).all() and (found.distances[found.rows < 2] == 1).all()
    assert found.distances.min() == 0 and found.distances.max() == 2


def _with_outlier(rows):
    rows[7] = 1e12
    return rows


TRAPS = {
    "one far outlier": lambda d: (_with_outlier(normal(1000, d)), normal(110, d)),
    "heavy tails": lambda d: (normal(1000, d) / normal(1000, 1) ** 3, normal(110, d)),
    "raw columns": lambda d: [normal(n, d) * np.logspace(-5, 7, d) for n in (1000, 110)],
    "far queries": lambda d: (normal(1000, d), normal(110, d) * np.logspace(0, 30, 110)[:, None]),
    "tight clusters": lambda d: [
        normal(n, d) * 1e-3 + np.resize(normal(5, d), (n, d)) * 1e3 for n in (1000, 110)
    ],
    "identical rows": lambda d: [np.resize(normal(9, d), (n, d)) for n in (1000, 110)],
    "constant": lambda d: (np.full((1000, d), 3.0), normal(110, d).round() + 3),
    "ever nearer": lambda d: (np.linspace(99, 1, 1000)[:, None] * np.ones(d), normal(110, d)),
    "equidistant": lambda d: (
        normal(1000, d) / np.linalg.norm(normal(1000, d), axis=1)[:, None],
        normal(110, d) * 1e-9,
    ),
}


@pytest.mark.parametrize("trap", TRAPS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "inner_product"])
@pytest.mark.parametrize(("width", "dtype"), [(3, np.float64), (32, np.float32)])
def test_awkward_distributions(trap, metric, width, dtype):
    check(*(part.astype(dtype) for part in TRAPS[trap](width)), metric)


def test_large_k():
    check(normal(5000, 8), normal(9, 8), ks=[16, 17, 1000, 4999, 5000])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_near_duplicates_in_many_columns(metric):
    rows = (normal(1, 4096) * 100 + normal(210, 4096) * np.logspace(0, -5, 210)[:, None]).astype(np.float32)
    rows[::7] *= -1
    check(rows[:200], rows[200:], metric)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_more_columns_than_an_int32_sum_can_hold(metric):
    rows = np.where(normal(75, 140_000) > np.linspace(-5, 5, 75)[:, None], 1, -1).astype(np.float32)
    check(rows[3:-2], rows[[0, 37, -1]], metric, ks=[3], algorithms=["brute"])


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e-40, 1e40, 1e200, 1e306])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_values_near_the_ends_of_the_range(metric, scale):
    check(normal(300, 6) * scale, normal(20, 6) * scale, metric)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rows_and_queries_of_every_size_at_once(metric):
    check(*(normal(n, 6) * np.logspace(-200, 200, n)[:, None] for n in (300, 21)), metric)


def test_haversine_at_the_poles_the_date_line_and_the_antipodes():
    places = np.radians(np.mgrid[-90:91:15, -180:181:15].reshape(2, -1).T)
    found = Searcher(places, resolve_metric("haversine"), "brute").nearest(places, len(places))
    assert found.distances.max() == np.pi
    for algorithm in EXACT:
        near = Searcher(places, resolve_metric("haversine"), algorithm).nearest(places, 30)
        assert_same(near, [part[:, :30] for part in found], algorithm)


@each_algorithm
def test_masses_of_copies_and_a_sorted_grid(algorithm):
    """A build that was quadratic in these would not finish."""
    copies = Searcher(np.repeat([[0.0, 0], [1, 1]], 100_000, axis=0), EUCLIDEAN, algorithm)
    assert copies.nearest([[0.9, 1]] * 50, 3).rows.tolist() == [[100_000, 100_001, 100_002]] * 50
    grid = np.indices((450, 450), float).reshape(2, -1).T
    found = Searcher(grid, EUCLIDEAN, algorithm).nearest(grid[::1001], 1)
    assert found.rows.ravel().tolist() == list(range(0, len(grid), 1001))


@pytest.mark.parametrize(
    ("metric", "algorithm"), [("euclidean", "brute"), ("euclidean", "kd_tree"), ("canberra", "brute")]
)
def test_no_matrix_of_distances_is_held(metric, algorithm):
    searcher, queries = Searcher(normal(10_000, 3), resolve_metric(metric), algorithm), normal(10_000, 3)
    searcher.nearest(queries[:200], 5)
    tracemalloc.start()
    searcher.nearest(queries, 5, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


@each_algorithm
def test_a_radius_search_whose_matches_are_far_more_than_a_few_queries_suggest(algorithm):
    rows = np.random.default_rng(0).normal(size=(3000, 3))
    radii = np.where(np.arange(240) % 20, 100.0, 0.1)  # the sampled queries match next to nothing
    found = Searcher(rows, EUCLIDEAN, algorithm).within(rows[:240], radii, order="row")
    queries, wanted = np.nonzero(naive.distances(rows, rows[:240]) <= radii[:, None])
    assert found.rows.tolist() == wanted.tolist()
    assert np.diff(found.offsets).tolist() == np.bincount(queries).tolist()
