"""Both kinds of inverted lists, below the layer that tunes them."""

import gc
import weakref

import naive
import numpy as np
import pytest
from search.checking import assert_same, scopes
from search.test_processes import AVX2, run

from nearkin import threads
from nearkin.kernels.target import FEATURES
from nearkin.metrics import resolve_metric
from nearkin.search import Searcher
from nearkin.search.contract import EVERY_ROW, NO_ROW
from nearkin.search.lists.ivf import InvertedLists
from nearkin.search.lists.ivf_pq import QuantisedLists
from nearkin.search.lists.kmeans import kmeans, points_of
from nearkin.search.spaces import Space

both_kinds = pytest.mark.parametrize("kind", [InvertedLists, QuantisedLists])


def embeddings(height, width, seed=0):
    """Rows that vary in a few directions, as real ones do, and 60 queries like them."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(height + 60, 10)) @ random.normal(size=(10, width))
    rows = (rows + 0.3 * random.normal(size=rows.shape)).astype(np.float32)
    return rows[:height], rows[height:]


def build(kind, rows, metric="euclidean", **options):
    return kind(Space(rows, resolve_metric(metric)), **options)


def recall(lists, queries, k, effort, metric="euclidean", scope=EVERY_ROW):
    """Also checks that the answers are distinct rows in scope, in order, at their true distances."""
    distances, rows = lists.nearest(queries, k, scope, None, effort)
    matrix = naive.distances(lists.space.rows, queries, metric)
    matrix[~naive.in_scope(matrix.shape, *scope)] = np.inf
    true = np.where(rows == NO_ROW, np.inf, np.take_along_axis(matrix, rows, 1))
    np.testing.assert_allclose(distances, true, rtol=1e-12, atol=1e-12)
    assert (distances[:, :-1] <= distances[:, 1:]).all()
    assert all(len(set(own[own != NO_ROW])) == np.count_nonzero(own != NO_ROW) for own in rows)
    return np.mean(true <= np.sort(matrix)[:, k - 1 : k])


@both_kinds
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize(("height", "width"), [(1, 1), (7, 3), (3000, 21), (900, 130)])
def test_the_most_effort_finds_the_nearest(kind, metric, height, width):
    rows, queries = embeddings(height, width)
    rows[3::500] = 0
    lists = build(kind, rows, metric, lists=20)
    for k in {min(k, height) for k in (1, 10, 70)}:
        assert recall(lists, queries, k, lists.most_effort, metric) > 0.995


@both_kinds
def test_one_list_longer_than_a_harvest(kind):
    rows, queries = embeddings(9000, 8)
    lists = build(kind, rows, lists=1)
    assert recall(lists, queries, 10, lists.most_effort) > 0.995


def test_so_many_subvectors_that_their_sum_overflows_16_bits():
    rows, queries = embeddings(100, 2300)
    assert recall(build(QuantisedLists, rows, subvectors=2300), queries, 5, 4) > 0.99


@both_kinds
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_recall_rises_with_effort(kind, metric):
    rows, queries = embeddings(6000, 48)
    lists = build(kind, rows, metric, lists=64)
    few, some, many = (recall(lists, queries, 10, effort, metric) for effort in (1, 4, 24))
    assert 0.2 < few < some < many > 0.97


def test_second_lists_raise_recall():
    rows, queries = embeddings(6000, 48)
    lists = build(InvertedLists, rows, lists=64)
    alone = InvertedLists.restore(lists.space, {**lists.state(), "seconds": np.full(6000, -1, np.int32)})
    assert recall(lists, queries, 10, 3) > recall(alone, queries, 10, 3) + 0.04


@both_kinds
@pytest.mark.parametrize("copies", [False, True])
def test_scopes(kind, copies):
    rows, queries = embeddings(2000, 24)
    if copies:
        rows[::4] = queries[np.arange(500) % 5]
    lists = build(kind, rows, lists=12)
    for scope in scopes(2000, 60).values():
        for k in 3, 16, 40:
            assert recall(lists, queries, k, lists.most_effort, scope=scope) > 0.99
            recall(lists, queries, k, 2, scope=scope)


def trap(name):
    random = np.random.default_rng(1)
    rows = np.concatenate(embeddings(4000, 32))
    if name == "tight clusters":
        rows += 1000 * random.normal(size=(20, 32))[random.integers(20, size=len(rows))]
    elif name == "more tight clusters than lists":
        rows += 300 * random.normal(size=(130, 32))[random.integers(130, size=len(rows))]
    elif name == "one tight cluster among loose rows":
        rows[::3] = rows[::3] / 1000 + 5
    elif name == "outlier":
        rows[17] = 1e12
    elif name == "unscaled columns":
        rows *= np.r_[1e4, 1e2, np.ones(30)].astype(np.float32)
    elif name == "heavy tails":
        rows *= np.abs(random.standard_cauchy((len(rows), 1)))
    elif name == "offset":
        rows += 1e5
    elif name == "copies":
        rows = rows[np.arange(len(rows)) % 9]
    else:
        rows = rows.astype(np.float64) * float(name)
    return rows[:4000], rows[4000:]


@both_kinds
@pytest.mark.parametrize(
    "name",
    [
        *("tight clusters", "more tight clusters than lists", "one tight cluster among loose rows"),
        *("outlier", "unscaled columns", "heavy tails", "offset", "copies", "0", "1e-30", "1e100"),
    ],
)
def test_traps(kind, name):
    rows, queries = trap(name)
    lists = build(kind, rows, lists=40)
    assert recall(lists, queries, 10, 16) > 0.95
    assert recall(lists, queries, 10, lists.most_effort) > 0.995


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("name", ["one tight cluster among loose rows", "tight clusters", "offset", "copies"])
def test_the_most_effort_is_exact_search(metric, name):
    rows, queries = trap(name)
    lists, exact = build(InvertedLists, rows, metric), Searcher(rows, resolve_metric(metric), "brute")
    for k, scope in (10, EVERY_ROW), (128, scopes(4000, 60)["others"]):
        assert_same(
            lists.nearest(queries, k, scope, None, lists.most_effort), exact.nearest(queries, k, scope)
        )


@both_kinds
def test_queries_out_of_range_get_true_distances_or_none(kind):
    rows, queries = embeddings(1000, 20)
    lists = build(kind, rows, lists=10)
    for size in 0, 1e6, 1e30:
        recall(lists, queries.astype(np.float64) * size, 10, 3)


@pytest.mark.parametrize("odd_value", [7, 7.5, -1, 256])
def test_rows_that_are_bytes_or_nearly(odd_value):
    rows = np.random.default_rng(0).integers(256, size=(1500, 37)).astype(np.float32)
    rows[1234, 36] = odd_value
    lists = build(InvertedLists, rows, lists=8)
    for own in lists, InvertedLists.restore(lists.space, lists.state()):
        for query in rows[:1], rows[1234:1235]:
            assert recall(own, query + np.float32(0.25), 1, 1) == 1


@both_kinds
def test_threads_and_batches_change_nothing(kind, monkeypatch):
    rows, queries = embeddings(20000, 32)
    built = []
    for count in 1, 2:
        monkeypatch.setattr(threads, "_outer_limit", lambda _, count=count: count)
        built.append(build(kind, rows, seed=5))
    np.testing.assert_equal(*(lists.state() for lists in built))
    assert not np.array_equal(build(kind, rows, seed=6).state()["centres"], built[0].state()["centres"])
    queries = np.concatenate([queries, rows[:500]])
    found = built[0].nearest(queries, 10, EVERY_ROW, 1, 5)
    assert_same(built[1].nearest(queries, 10, EVERY_ROW, 2, 5), found)
    for query in range(20):
        alone = built[1].nearest(queries[query : query + 1], 10, EVERY_ROW, None, 5)
        assert_same(alone, [part[query : query + 1] for part in found])


@both_kinds
@pytest.mark.parametrize("name", ["heavy tails", "tight clusters", "copies"])
def test_restored_lists_answer_alike(kind, name):
    rows, queries = trap(name)
    lists = build(kind, rows, lists=40)
    again = kind.restore(lists.space, lists.state())
    for some in queries[:1], queries:
        assert_same(*(own.nearest(some, 10, EVERY_ROW, None, 2) for own in (lists, again)))


@both_kinds
def test_restoring_reads_no_rows(kind, monkeypatch):
    rows, queries = embeddings(4000, 16)
    lists, read = build(kind, rows, lists=40), []
    points = lists.space.points
    monkeypatch.setattr(lists.space, "points", lambda ids, out: read.append(len(ids)) or points(ids, out))
    again = kind.restore(lists.space, lists.state())
    assert not read
    again.nearest(queries[:1], 10, EVERY_ROW, None, 1)
    assert sum(read) < (1000 if kind is InvertedLists else 1)


@both_kinds
def test_damaged_states_are_refused_or_harmless(kind):
    rows, queries = embeddings(700, 20)
    rows[::5] = rows[1]
    lists = build(kind, rows, lists=6)
    state = lists.state()
    for name, array in state.items():
        if not isinstance(array, np.ndarray):
            continue
        for wrong in array[:-1], array[None], array.astype(np.complex64), array.tolist():
            with pytest.raises(ValueError, match="its lists"):
                kind.restore(lists.space, {**state, name: wrong})
        for filler in 0, 1, 0x7F, 0xFF:
            damaged = array.copy()
            damaged.reshape(-1).view(np.uint8)[array.nbytes // 2 :] = filler
            try:
                again = kind.restore(lists.space, {**state, name: damaged})
            except ValueError as error:
                assert "its lists" in str(error)
            else:
                rows = again.nearest(queries, 20, EVERY_ROW, None, 3).rows
                assert all(len(set(own)) == 20 or own[-1] == NO_ROW for own in rows) and rows.max() < 700


def test_codes_fit_the_memory_given():
    rows, queries = embeddings(20000, 64)
    for memory in 300_000, 400_000:
        lists = build(QuantisedLists, rows, lists=20, memory=memory)
        kept = sum(part.nbytes for part in lists.state().values() if isinstance(part, np.ndarray))
        assert 0.85 * memory < kept <= memory
    assert recall(lists, queries, 10, 64) > 0.97
    with pytest.raises(ValueError, match=r"which need 2\d\d,\d\d\d"):
        build(QuantisedLists, rows, lists=20, memory=100_000)
    with pytest.raises(ValueError, match="subvectors must be from 1 to the number of columns, 64"):
        build(QuantisedLists, rows, subvectors=65)


@both_kinds
def test_progress_and_prompt_freeing(kind):
    rows, queries = embeddings(1000, 8)
    fractions = []
    lists = build(kind, rows, progress=fractions.append)
    assert fractions == sorted(fractions) and 0 < fractions[0] <= fractions[-1] <= 1
    lists.nearest(queries[:1], 3, EVERY_ROW, None, 1)
    gc.disable()
    try:
        watcher = weakref.ref(lists)
        del lists
        assert watcher() is None
    finally:
        gc.enable()


def test_kmeans_moves_centres_to_the_means_of_their_points():
    rows = embeddings(3000, 20)[0]
    points = points_of(Space(rows, resolve_metric("euclidean")), slice(0, 3000))
    centres = kmeans(points, 20, 30, np.random.default_rng(0))
    squares, chance = (
        naive.distances(own, points, "euclidean") ** 2 for own in (centres.points, points[:30])
    )
    assert squares.min(axis=1).mean() < 0.75 * chance.min(axis=1).mean()
    assert np.mean(centres.label(points) == squares.argmin(axis=1)) > 0.97


@pytest.mark.skipif("+avx2" not in FEATURES, reason="this CPU cannot run AVX2")
def test_on_avx2_within_bounds():
    code = """
from search.test_ivf import *
for kind in InvertedLists, QuantisedLists:
    test_the_most_effort_finds_the_nearest(kind, "euclidean", 3000, 21)
    test_one_list_longer_than_a_harvest(kind)
"""
    run(code, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=AVX2, NUMBA_BOUNDSCHECK="1")
