"""One contract for every approximate algorithm. A new line in `KINDS` is held to it with no change here."""

import copy
import os
import pickle
import threading
from functools import cache

import numpy as np
import pytest
from index.recalling import (
    HEIGHT,
    LABELS,
    LOTS,
    POOL,
    QUERIES,
    QUERY_LABELS,
    WIDTH,
    assert_promise,
    built,
    metadata_of,
    recall_of,
)

import nearkin
from nearkin import Index, storage, threads
from nearkin.search.options import APPROXIMATE_METRICS, KINDS

pytestmark = pytest.mark.parametrize("algorithm", KINDS)
_built_once = cache(built)


def fresh(algorithm, metric="euclidean"):
    return copy.copy(_built_once(algorithm, metric))


def reloaded(index, folder):
    index.save(folder / "index")
    return nearkin.load(folder / "index")


def own(algorithm, **options):
    return {name: value for name, value in options.items() if name in KINDS[algorithm].options}


@pytest.mark.parametrize("metric", APPROXIMATE_METRICS)
def test_unseen_queries_get_the_recall_at_any_k(algorithm, metric):
    index = fresh(algorithm, metric)
    assert (index.plan.algorithm, index.plan.k, index.recall) == (algorithm, 10, 0.95)
    assert index.plan.recall >= 0.95
    for k in 1, 10, 100, 300:
        assert_promise(index, k)


def test_a_lower_recall_takes_less_effort(algorithm):
    low, high = (built(algorithm, recall=recall) for recall in (0.6, 0.995))
    assert low.plan.effort < high.plan.effort
    assert 0.59 <= recall_of(low) < 0.995
    assert_promise(high)


def test_a_recall_of_one_is_exact(algorithm):
    assert recall_of(built(algorithm, recall=1)) == 1


def test_sample_queries_set_the_effort_for_queries_unlike_the_rows(algorithm):
    rows = np.flatnonzero(LABELS < 6)
    strangers = np.flatnonzero(QUERY_LABELS >= 6)
    samples = POOL[LABELS >= 6]
    assert_promise(Index(POOL[rows], ids=rows, algorithm=algorithm, sample_queries=samples), which=strangers)


def test_effort_trades_recall_for_one_call(algorithm):
    index = fresh(algorithm)
    before = index.search(QUERIES)
    assert recall_of(index, effort=1) < recall_of(index, effort=10**9) > 0.999
    assert recall_of(index, effort=10**9, where={"lot": {"<": 800}}, allowed=LOTS < 800) > 0.999
    np.testing.assert_equal(index.search(QUERIES), before)
    efforts, recalls, speeds = zip(*index.recall_curve(), strict=True)
    assert recalls[efforts.index(index.plan.effort)] == index.plan.recall
    assert recalls[0] < recalls[-1] and min(speeds) > 0


def test_one_query_at_a_time_gets_the_recall(algorithm):
    index = fresh(algorithm)
    for where, allowed in (None, None), ({"lot": {"<": 700}}, LOTS < 700):
        found = tuple(
            map(np.array, zip(*(index.search(query, where=where) for query in QUERIES), strict=True))
        )
        assert_promise(index, found=found, allowed=allowed)


def test_the_least_effort_still_gives_k_distinct_rows(algorithm):
    index = Index(POOL[:1000], algorithm=algorithm, **own(algorithm, lists=100))
    assert recall_of(index, 50, effort=1) > 0.1


@pytest.mark.parametrize("height", [0, 1, 63, 64, 200])
def test_there_are_as_many_columns_as_rows_that_match(algorithm, height, tmp_path):
    index = Index(POOL[:height], algorithm=algorithm, metadata={"row": np.arange(height)})
    for each in index, reloaded(index, tmp_path):
        assert each.search(QUERIES, 500)[1].shape == (len(QUERIES), height)
        assert each.search(QUERIES, where={"row": [0, 7]})[1].shape == (len(QUERIES), min(height, 2))
        assert each.search(QUERIES[:0])[1].shape == (0, min(height, 10))


@pytest.mark.parametrize("lots", [990, 700, 500, 100, 10, 1])
def test_filters_keep_the_recall(algorithm, lots):
    assert_promise(fresh(algorithm), where={"lot": {"<": lots}}, allowed=lots > LOTS)


@pytest.mark.parametrize(("clusters", "lots"), [(9, 1000), (6, 1000), (1, 120)])
def test_filters_that_allow_only_far_rows_keep_the_recall(algorithm, clusters, lots):
    where, allowed = {"cluster": {"<": clusters}, "lot": {"<": lots}}, (clusters > LABELS) & (lots > LOTS)
    assert_promise(fresh(algorithm), which=clusters <= QUERY_LABELS, where=where, allowed=allowed)


def test_answers_do_not_depend_on_earlier_calls(algorithm):
    used, unused, where = built(algorithm), built(algorithm), {"lot": {"<": 600}}
    for k in 1, 5, 30:
        used.search(QUERIES, k), used.search(QUERIES, k, where=where), used.search_radius(QUERIES, 1.0)
    for queries in QUERIES, QUERIES[0]:
        np.testing.assert_equal(used.search(queries), unused.search(queries))
        np.testing.assert_equal(used.search(queries, where=where), unused.search(queries, where=where))


def test_radius_search_is_exact(algorithm):
    found, expected = (
        index.search_radius(QUERIES[:50], 2.2, where={"lot": {"<": 700}})
        for index in (fresh(algorithm), built("brute"))
    )
    np.testing.assert_equal(found, expected)
    assert sum(map(len, found[1])) > 50


def test_fifty_rounds_of_edits_keep_the_recall_and_reclaim_the_space(algorithm):
    index, random, step = fresh(algorithm), np.random.default_rng(0), HEIGHT // 50
    for first in range(HEIGHT, 2 * HEIGHT, step):
        index.remove(random.choice(index.ids, step, replace=False))
        index.add(POOL[first : first + step], metadata=metadata_of(slice(first, first + step)))
        if first // step % 7 == 1:
            assert_promise(index)
    assert_promise(index)
    assert index.plan.algorithm == algorithm
    assert index._ledger.contents.stored <= 1.25 * HEIGHT


def test_queries_inside_a_removed_cluster_get_the_recall(algorithm, tmp_path):
    index = fresh(algorithm)
    index.remove(index.select({"cluster": [3, 4]}))
    inside = np.isin(QUERY_LABELS, [3, 4])
    assert_promise(index, which=inside)
    assert_promise(reloaded(index, tmp_path), which=inside)


def test_an_edit_builds_at_once_only_if_the_index_is_being_searched(algorithm, monkeypatch):
    index, structure, builds = Index(POOL[:500], algorithm=algorithm), KINDS[algorithm].structure, []
    build = structure.__init__
    monkeypatch.setattr(structure, "__init__", lambda *args, **kw: builds.append(build(*args, **kw)))
    index.add(POOL[500:1000]), index.add(POOL[1000:1500])
    assert len(builds) == 0
    index.search(QUERIES)
    assert len(builds) == 1
    index.add(POOL[1500:2000])
    assert len(builds) == 2


def test_estimators_get_the_recall(algorithm):
    model = nearkin.KNeighborsClassifier(10, algorithm=algorithm, recall=0.8)
    model.fit(POOL[: HEIGHT - 50], LABELS[: HEIGHT - 50]).partial_fit(
        POOL[HEIGHT - 50 : HEIGHT], LABELS[HEIGHT - 50 : HEIGHT]
    )
    assert model.algorithm_ == algorithm
    assert 0.79 <= recall_of(fresh("brute"), found=model.kneighbors(QUERIES)) < 1
    assert model.score(QUERIES, QUERY_LABELS) > 0.9
    assert (model.kneighbors()[1] != np.arange(HEIGHT)[:, None]).all()
    np.testing.assert_equal(pickle.loads(pickle.dumps(model)).kneighbors(QUERIES), model.kneighbors(QUERIES))


def test_every_row_is_found_after_the_first_is_removed_and_added_again(algorithm):
    index = fresh(algorithm)
    index.remove(0)
    index.add(POOL[0], 0)
    assert (index.search(POOL[:HEIGHT], 1, effort=200)[1][:, 0] == np.arange(HEIGHT)).all()


def test_every_copy_of_a_point_is_reachable(algorithm):
    index = Index(np.repeat(POOL[:50], 200, axis=0), algorithm=algorithm)
    distances, ids = index.search(POOL[:50], 300)
    assert (np.sort(ids[:, :200]).ravel() == np.arange(10_000)).all()
    assert not distances[:, :200].any() and np.diff(np.sort(ids)).all()


@pytest.mark.parametrize("trap", ["outlier", "offset", "one large column", "zeros", "bytes"])
def test_awkward_rows_keep_the_recall(algorithm, trap):
    rows = POOL[:2400].astype(np.float64)
    if trap == "outlier":
        rows[5] = 1e30
    rows += 1e9 * (trap == "offset")
    rows[:, 0] *= 1e6 if trap == "one large column" else 1
    rows *= trap != "zeros"
    rows = (rows * 12 + 128).clip(0, 255).astype(np.uint8) if trap == "bytes" else rows
    found, exact = (
        Index(rows[:2000], algorithm=name).search(rows[2000:])[0] for name in (algorithm, "brute")
    )
    assert np.mean(found <= exact[:, -1:]) >= 0.94


def test_a_batch_with_nan_names_the_row_and_changes_nothing(algorithm):
    index, batch = fresh(algorithm), POOL[HEIGHT:].copy()
    before, batch[7, 2] = index.search(QUERIES), np.nan
    for use in index.add, index.search, lambda rows: Index(rows, algorithm=algorithm):
        with pytest.raises(ValueError, match="NaN, first in row 7"):
            use(batch)
    assert len(index) == HEIGHT
    np.testing.assert_equal(index.search(QUERIES), before)


def test_a_seed_gives_the_same_answers_on_any_number_of_threads(algorithm, monkeypatch):
    found = []
    for cores in 1, 2:
        monkeypatch.setattr(threads, "_outer_limit", lambda _, cores=cores: cores)
        found.append(built(algorithm, seed=5).search(QUERIES))
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("metric", APPROXIMATE_METRICS)
def test_loading_and_pickling_keep_the_answers_without_building(algorithm, metric, tmp_path, monkeypatch):
    index = fresh(algorithm, metric)
    index.add(POOL[HEIGHT : HEIGHT + 100])
    monkeypatch.setattr(KINDS[algorithm].structure, "__init__", None)
    for other in reloaded(index, tmp_path), pickle.loads(pickle.dumps(index)):
        assert (other.plan, other.recall) == (index.plan, index.recall)
        for k in 10, 3:
            np.testing.assert_equal(other.search(QUERIES, k), index.search(QUERIES, k))


def test_rows_of_a_wider_dtype_survive_saving(algorithm, tmp_path):
    index = fresh(algorithm)
    index.add(POOL[HEIGHT].astype(np.float64))
    loaded = reloaded(index, tmp_path)
    np.testing.assert_equal(loaded.search(QUERIES), index.search(QUERIES))
    assert_promise(loaded)


def test_a_removed_row_leaves_nothing_in_the_file(algorithm, tmp_path):
    for name, secret in ("one", POOL[7]), ("another", POOL[-1]):
        index = Index(np.vstack([POOL[:7], secret, POOL[8:1000]]), algorithm=algorithm)
        index.remove(7)
        index.save(tmp_path / name)
    assert (tmp_path / "one").read_bytes() == (tmp_path / "another").read_bytes()


def _places(state, path=()):
    if isinstance(state, storage.Deferred):
        yield path
    elif isinstance(state, dict | list):
        for key in state if isinstance(state, dict) else range(len(state)):
            yield from _places(state[key], (*path, key))


def _rewritten(state, place, change, path=()):
    if isinstance(state, storage.Deferred):
        array = change(state.read()) if path == place else state.read()
        return storage.Bulk(array.dtype, array.shape, [array])
    if isinstance(state, dict):
        return {key: _rewritten(part, place, change, (*path, key)) for key, part in state.items()}
    if isinstance(state, list):
        return [_rewritten(part, place, change, (*path, key)) for key, part in enumerate(state)]
    return state


def test_a_malformed_structure_is_refused_or_harmless(algorithm, tmp_path):
    path, refusals = tmp_path / "index", 0
    Index(POOL[:500], algorithm=algorithm, reduction="fjlt").save(path)
    state = storage.read(path).state
    for place in _places(state["layout"], ("layout",)):
        for change in (
            lambda a: a[:-1],
            lambda a: a[None],
            lambda a: ~a if a.dtype.kind in "iub" else a * np.nan,
        ):
            storage.save(path, "Index", _rewritten(state, place, change))
            try:
                recall_of(nearkin.load(path), which=slice(20))
            except storage.FileError:
                refusals += 1
    assert refusals > 10


@pytest.mark.parametrize("reduction", ["pca", "sign", "fjlt"])
def test_a_reduction_keeps_the_recall_and_true_distances(algorithm, reduction, tmp_path):
    metric = dict(zip(["pca", "sign", "fjlt"], APPROXIMATE_METRICS[::-1], strict=True))[reduction]
    index = built(algorithm, metric, reduction=reduction, reduced_width=WIDTH * 2 // 3)
    assert index.plan.algorithm == algorithm
    assert_promise(index)
    assert_promise(index, where={"lot": {"<": 800}}, allowed=LOTS < 800)
    np.testing.assert_equal(reloaded(index, tmp_path).search(QUERIES), index.search(QUERIES))


def test_searches_during_edits_see_whole_states(algorithm):
    index, seen, is_done = fresh(algorithm), [], threading.Event()

    def search():
        while not is_done.is_set():
            seen.append(index.search(QUERIES[:8]))

    searchers = [threading.Thread(target=search) for _ in range(2)]
    for thread in searchers:
        thread.start()
    for first in range(0, 2000, 500):
        index.remove(np.arange(first, first + 500))
        index.add(POOL[HEIGHT + first : HEIGHT + first + 500])
    is_done.set()
    for thread in searchers:
        thread.join()
    assert seen
    for distances, ids in seen[:: 1 + len(seen) // 200]:
        true = np.linalg.norm(POOL[ids].astype(float) - QUERIES[:8, None], axis=2)
        np.testing.assert_allclose(distances, true)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_the_same_answers(algorithm):
    index = fresh(algorithm)
    expected = index.search(QUERIES)[1]
    if (child := os.fork()) == 0:
        try:
            os._exit(not np.array_equal(index.search(QUERIES)[1], expected))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
