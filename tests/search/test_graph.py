"""The graph, held to the oracle and to a check of its own links."""

from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order
from search.checking import assert_same, scopes

from nearkin import threads
from nearkin.memory import read_only
from nearkin.metrics import resolve_metric
from nearkin.search import EVERY_ROW, NO_ROW, Scope
from nearkin.search.graph import checks
from nearkin.search.graph.hnsw import Graph
from nearkin.search.spaces import Space

METRICS = ["euclidean", "cosine", "inner_product"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def embeddings(count, width, seed=0):
    """Rows near a space of ten dimensions."""
    return normal(count, 10, seed=seed) @ normal(10, width, seed=1) + 0.1 * normal(count, width, seed=2)


def space_of(rows, metric="euclidean"):
    return Space(rows, resolve_metric(metric))


def check_links(graph):
    """In each layer, no link repeats or follows the end of its list, and every node can be reached."""
    state, first = graph.state(), 0
    roots = state["sizes"][0]
    for size in state["sizes"][1:]:
        links, first = state["links"][first : first + size], first + size
        is_link = links != np.arange(size)[:, None]
        assert (is_link[:, :-1] >= is_link[:, 1:]).all()
        pairs = np.column_stack([np.nonzero(is_link)[0], links[is_link]])
        assert len(np.unique(pairs, axis=0)) == len(pairs)
        pairs = np.vstack([pairs, [(size, root) for root in range(roots)]])
        matrix = csr_array((np.ones(len(pairs)), pairs.T), shape=(size + 1, size + 1))
        assert len(breadth_first_order(matrix, size, return_predecessors=False)) == size + 1


def recall(graph, matrix, queries, k, effort, scope=EVERY_ROW):
    """The share of right answers, ties allowed. All must be distinct, in scope, in order and true."""
    distances, rows = graph.nearest(queries, k, scope, 1, effort)
    usable = np.broadcast_to(naive.in_scope(matrix.shape, *scope), matrix.shape)
    wanted, real = naive.nearest(matrix, k, usable)[0], rows != NO_ROW
    true = np.where(real, np.take_along_axis(matrix, rows, 1), np.inf)
    np.testing.assert_allclose(distances, true, rtol=1e-9, atol=1e-12)
    assert np.take_along_axis(usable, rows, 1)[real].all()
    for own, own_rows, own_real in zip(distances, rows, real, strict=True):
        pairs = list(zip(own[own_real], own_rows[own_real], strict=True))
        assert pairs == sorted(set(pairs))
    possible = np.isfinite(wanted).sum()
    return (real & (true <= wanted[:, -1:])).sum() / possible if possible else 1.0


def recall_on(points, metric="euclidean", k=10, effort=40, count=60, **options):
    rows, queries = points[count:], points[:count]
    graph = Graph(space_of(rows, metric), **options)
    check_links(graph)
    return recall(graph, naive.distances(rows, queries, metric), queries, k, effort)


@pytest.fixture(scope="module")
def built():
    points = embeddings(3040, 150)
    rows, queries = points[40:], points[:40]
    return Graph(space_of(rows)), rows, queries, naive.distances(rows, queries)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [3, 17, 64, 128, 200])
def test_nearly_all_neighbours_are_found(metric, width):
    assert recall_on(embeddings(2500, width), metric, effort=60) >= 0.97


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("count", [1, 2, 31, 32, 33, 70, 400])
def test_a_beam_as_wide_as_the_graph_is_exact(metric, count):
    rows, queries = normal(count, 40), normal(9, 40, seed=1)
    rows[0] = queries[0] = 0
    graph = Graph(space_of(rows, metric))
    naive.assert_nearest(
        graph.nearest(queries, count, EVERY_ROW, 1, 1),
        naive.distances(rows, queries, metric),
        count,
        atol=1e-12,
    )


@pytest.mark.parametrize("k", [1, 10, 100])
def test_recall_rises_with_effort(built, k):
    graph, _, queries, matrix = built
    assert recall(graph, matrix, queries, k, k) <= recall(graph, matrix, queries, k, graph.most_effort) == 1
    assert_same(graph.nearest(queries, k, EVERY_ROW, 1, 0), graph.nearest(queries, k, EVERY_ROW, 1, k))


@pytest.mark.parametrize("name", scopes(5, 5))
def test_scopes_are_honoured_during_the_walk(built, name):
    graph, rows, queries, matrix = built
    assert recall(graph, matrix, queries, 10, 40, scopes(len(rows), len(queries))[name]) >= 0.98


def test_a_scope_far_from_the_queries_is_found_or_comes_back_empty(built):
    graph, rows, queries, _ = built
    queries = queries + 3 * rows[0]
    matrix, scope = naive.distances(rows, queries), Scope(allowed=np.argsort(np.argsort(rows @ rows[0])) < 30)
    assert recall(graph, matrix, queries, 5, 30, scope) >= 0.95
    assert (graph.nearest(queries, 5, scope, 1, 5).rows == NO_ROW).all()
    assert recall(graph, matrix, queries, 5, 40) >= 0.95


@pytest.mark.parametrize("noise", [0, 1e-6])
def test_every_copy_is_reachable(noise):
    rows = np.repeat(normal(50, 24), 200, axis=0) + np.float32(noise) * normal(10_000, 24, seed=1)
    graph, queries = Graph(space_of(rows)), rows[::500]
    matrix = naive.distances(rows, queries)
    check_links(graph)
    assert recall(graph, matrix, queries, 300, 2000 if noise else 1) >= (0.95 if noise else 1)
    assert recall(graph, matrix, queries, 300, 2000, scopes(10_000, 20)["everything"]) >= 0.95
    assert (np.sort(graph.nearest(queries[:1], 10_000, EVERY_ROW, 1, 1).rows) == np.arange(10_000)).all()


def with_outliers(points):
    points[100], points[200] = 1e6, -1e30
    return points


AWKWARD = {
    "outliers": with_outliers,
    "unscaled columns": lambda x: x * np.logspace(0, 5, x.shape[1], dtype=np.float32),
    "one huge column": lambda x: x + 1e4 * normal(len(x), 1, seed=3) * (np.arange(x.shape[1]) == 5),
    "an offset": lambda x: x + 10_000,
    "tiny values": lambda x: x.astype(np.float64) * 1e-200,
    "huge values": lambda x: x.astype(np.float64) * 1e200,
    "heavy tails": lambda x: x / np.abs(normal(len(x), 1, seed=3)),
    "a few far clusters": lambda x: x + 1000 * normal(7, x.shape[1], seed=3)[np.arange(len(x)) % 7],
    "many far clusters": lambda x: x + 1000 * normal(150, x.shape[1], seed=3)[np.arange(len(x)) % 150],
    "bits": lambda x: x > 0,
    "constant": np.ones_like,
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_rows(name):
    assert recall_on(AWKWARD[name](embeddings(4000, 80)), effort=60) >= 0.95


@pytest.mark.parametrize("degree", [2, 5, 100])
def test_any_degree_reaches_every_row(degree):
    assert recall_on(embeddings(1500, 30), effort=1500, degree=degree) == 1


@pytest.mark.parametrize("degree", [1, 257])
def test_an_impossible_degree_is_refused(degree):
    with pytest.raises(ValueError, match="degree must be between"):
        Graph(space_of(normal(5, 2)), degree=degree)


def test_one_answer_on_any_threads_alone_or_in_a_batch(built, monkeypatch):
    graph, rows, queries, _ = built
    expected = graph.nearest(queries, 10, EVERY_ROW, 1, 12)
    for count in 1, 3:
        monkeypatch.setattr(threads, "_outer_limit", lambda _, count=count: count)
        again = Graph(space_of(rows))
        assert_same(again.state().values(), graph.state().values())
        assert_same(again.nearest(queries, 10, EVERY_ROW, count, 12), expected)
    with ThreadPoolExecutor(3) as pool:
        alone = pool.map(lambda query: graph.nearest(query[None], 10, EVERY_ROW, 1, 12), queries)
        assert_same(map(np.concatenate, zip(*alone, strict=True)), expected)
    assert not np.array_equal(Graph(space_of(rows), seed=1).state()["rows"], graph.state()["rows"])


def test_a_restored_graph_gives_the_same_answers(built):
    graph, rows, queries, _ = built
    state = {name: read_only(x.copy()) if np.ndim(x) else x for name, x in graph.state().items()}
    restored = Graph.restore(space_of(rows), state)
    assert_same(restored.nearest(queries, 10, EVERY_ROW, 1, 10), graph.nearest(queries, 10, EVERY_ROW, 1, 10))


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


DAMAGE = [
    ("bits", lambda _: 5),
    ("links", lambda links: changed(links, -1, 3000)),
    ("links", lambda links: changed(links, -1, -1)),
    ("links", lambda links: changed(links, 0, 2999)),
    ("links", lambda links: links[1:]),
    ("links", lambda links: links[:, :0]),
    ("links", lambda links: links.astype(float)),
    ("sizes", lambda sizes: changed(sizes, 0, 0)),
    ("sizes", lambda sizes: changed(sizes, 0, 100)),
    ("sizes", lambda sizes: sizes[:0]),
    ("sizes", list),
    ("rows", lambda rows: changed(rows, 0, rows[1])),
    ("rows", lambda rows: changed(rows, 0, 3000)),
    ("rows", lambda rows: rows[1:]),
    ("copies", lambda _: np.full(7, -1, np.int32)),
    ("copies", lambda _: np.arange(3000, dtype=np.int32)),
    ("bits", lambda _: 8),
    ("spill", lambda _: np.nan),
    ("axis_step", str),
    ("centre", lambda centre: centre[1:]),
    ("axes", lambda axes: axes[1:]),
    ("axes", lambda axes: axes[:, 1:]),
    ("words", lambda words: words[1:]),
    ("words", lambda words: words[:, 1:]),
    ("terms", lambda _: np.ones((5, 2), np.float32)),
]


@pytest.mark.parametrize(("name", "damage"), DAMAGE)
def test_a_damaged_state_is_refused(built, name, damage):
    graph, rows, _, _ = built
    with pytest.raises(ValueError, match="the graph"):
        Graph.restore(space_of(rows), {**graph.state(), name: damage(graph.state()[name])})


def test_saved_copies_must_be_copies():
    rows = np.tile(normal(40, 5), (50, 1))
    state = Graph(space_of(rows)).state()
    assert len(Graph.restore(space_of(rows), state).state()["rows"]) == 40
    with pytest.raises(ValueError, match="different rows for copies"):
        Graph.restore(space_of(changed(rows, 900, 1)), state)


def test_the_largest_products_are_found_among_rows_of_very_different_lengths():
    points = normal(6000, 24) * np.exp(0.5 * normal(6000, 1, seed=1))
    points[100:103] = 0
    assert recall_on(points, "inner_product") >= 0.97


def test_each_of_many_far_clusters_can_be_entered():
    points = embeddings(20_000, 48) + 100 * normal(200, 48, seed=3)[np.arange(20_000) % 200]
    assert recall_on(points, effort=64, count=200) >= 0.98


@pytest.mark.parametrize(
    ("rows", "bits", "lines"),
    [
        (embeddings(3000, 300), 4, 1),
        (normal(3000, 200), 4, 2),
        (normal(300, 100), 8, 2),
        (AWKWARD["one huge column"](embeddings(3000, 80)), 8, 2),
        (AWKWARD["a few far clusters"](embeddings(3000, 80)), 32, 5),
    ],
)
def test_codes_are_as_small_as_the_rows_allow_and_are_saved(rows, bits, lines):
    fractions = []
    graph = Graph(space_of(rows), progress=fractions.append)
    assert (graph.state()["bits"], graph.state()["words"][0].nbytes) == (bits, 64 * lines)
    assert 0 < min(fractions) < max(fractions) <= 1
    restored, asked = Graph.restore(space_of(rows), graph.state()), (rows[:50] + 1, 10, EVERY_ROW, 1, 10)
    assert_same(restored.nearest(*asked), graph.nearest(*asked))


@pytest.mark.parametrize("name", ["words", "axes", "centre", "links"])
def test_nonsense_of_the_right_shape_gives_only_true_distances(built, name):
    graph, rows, queries, matrix = built
    state = dict(graph.state())
    low, high = (0, 50) if name == "links" else (-(2**31), 2**31)
    noise = np.random.default_rng(0).integers(low, high, state[name].shape, np.int32)
    state[name] = noise.view(state[name].dtype)
    assert recall(Graph.restore(space_of(rows), state), matrix, queries, 10, 20) < 0.5


def test_large_saved_arrays_are_walked_in_place(built, monkeypatch):
    graph, rows, queries, _ = built
    monkeypatch.setattr(checks, "_MOST_COPIED_BYTES", 1000)
    restored = Graph.restore(space_of(rows), graph.state())
    assert all(np.shares_memory(restored.state()[name], graph.state()[name]) for name in ("links", "words"))
    assert_same(restored.nearest(queries, 10, EVERY_ROW, 1, 10), graph.nearest(queries, 10, EVERY_ROW, 1, 10))
