"""What is particular to functions, given distances and SciPy's metrics. The contract covers the rest."""

import naive
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from search.checking import assert_same, check, documents, scopes
from sklearn.metrics.pairwise import nan_euclidean_distances

from nearkin.metrics import resolve_metric
from nearkin.search import Searcher
from nearkin.search.pairs import exhaustive

ROWS, QUERIES = np.split(np.random.default_rng(0).integers(0, 9, (315, 3)), [300])


def test_a_function_with_parameters():
    def gap(query, row, most):
        return min(np.abs(query - row).sum(), most)

    check(ROWS[:90], QUERIES, gap, (1, 7), scopes(90, 15).values(), ["auto", "ball_tree"], most=9)


def test_a_function_need_not_be_a_metric_unless_a_ball_tree_is_named():
    def odd(query, row):
        return np.nan if row[0] == 3 else (query[0] - 2 * row[1]) ** 3

    check(ROWS, QUERIES, odd, algorithms=["auto", "brute", "kd_tree"])


def test_a_ball_tree_spares_most_calls_of_a_function():
    calls, rows = [], np.random.default_rng(0).random((2000, 2))
    metric = resolve_metric(lambda query, row: calls.append(1) or np.hypot(*(query - row)))
    Searcher(rows, metric, "ball_tree").nearest(rows[:200], 5)
    assert len(calls) < 2000 * 200 / 10


def test_a_function_gets_sparse_rows_as_they_are():
    rows = documents(12)
    found = Searcher(rows, resolve_metric(lambda query, row: (query @ row.T).toarray().item())).nearest(
        rows, 4
    )
    naive.assert_nearest(found, (rows @ rows.T).toarray(), 4)


@pytest.mark.parametrize("scope", scopes(300, 15).values())
def test_precomputed_matrices_and_graphs(scope):
    matrix = naive.distances(ROWS, ROWS[:15], "manhattan").astype(np.float32)
    linked = np.random.default_rng(0).random(matrix.shape) < np.linspace(0, 1, 15)[:, None]
    graph = sparse.csr_array((matrix[linked], np.nonzero(linked)), matrix.shape)
    searcher = Searcher(sparse.csr_array((300, 300)), resolve_metric("precomputed"))
    for queries, known in (matrix, True), (graph, linked):
        usable = naive.in_scope(matrix.shape, *scope) & known
        assert_same(searcher.nearest(queries, 30, scope), naive.nearest(matrix.astype(float), 30, usable))
        assert_same(searcher.within(queries, 4, scope), naive.within(matrix.astype(float), 4, usable))


@pytest.mark.parametrize("metric", ["canberra", "braycurtis", "correlation", "cosine", "hamming", "dice"])
def test_scipys_weights(metric):
    shift = np.array([0.1, 0.2, 0.3])
    rows, queries = (ROWS > 0, QUERIES > 0) if metric == "dice" else (ROWS + shift, QUERIES + shift)
    found = Searcher(rows, resolve_metric(metric, params={"w": [1, 2, 3]})).nearest(queries, 5)
    naive.assert_nearest(found, cdist(queries, rows, metric, w=[1, 2, 3]), 5, atol=1e-14)


@pytest.mark.parametrize("params", [{}, {"squared": True}, {"missing_values": 0}])
def test_nan_euclidean_agrees_with_scikit_learn(params):
    rows, queries = (
        np.where(part < 3, params.get("missing_values", np.nan), part) for part in (ROWS, QUERIES)
    )
    found = Searcher(rows, resolve_metric("nan_euclidean", params=params)).nearest(queries, 300)
    naive.assert_nearest(found, np.fmin(nan_euclidean_distances(queries, rows, **params), np.inf), 300)


@pytest.mark.parametrize("power", [-700, 700])
def test_nan_euclidean_near_the_ends_of_the_range(power):
    metric = resolve_metric("nan_euclidean")
    distances, rows = Searcher(ROWS, metric).nearest(QUERIES, 9)
    found = Searcher(ROWS * 2.0**power, metric).nearest(QUERIES * 2.0**power, 9)
    assert_same(found, (distances * 2.0**power, rows))


def test_many_blocks_and_more_matches_than_the_log_holds(monkeypatch):
    monkeypatch.setattr(exhaustive, "_LOG_ROOM", 10)
    rows = np.random.default_rng(0).integers(-9, 9, (12_000, 2))
    some = [scopes(len(rows), 20)[name] for name in ("all", "everything")]
    check(rows, rows[:20], "braycurtis", (2, 500), some, ["brute", "auto"])
