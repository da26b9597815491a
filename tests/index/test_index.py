import copy
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from nearkin import Index

LINE = np.arange(10.0)[:, None]


def snapshot(index):
    ids = index.ids
    return (
        ids.tolist(),
        index.vectors(ids).tolist(),
        index.metadata(ids),
        index.search([[0.0]], 99)[1].tolist(),
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product", "manhattan"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_search_agrees_with_the_oracle(metric, form):
    rows, queries = np.split(np.random.default_rng(0).normal(size=(220, 9)), [200])
    index, matrix = Index(form(rows), metric), naive.distances(rows, queries, metric)
    naive.assert_nearest(index.search(form(queries), 7), matrix, 7, atol=1e-14)
    radius = np.quantile(matrix, 0.05)
    distances, ids = index.search_radius(queries, radius)
    expected = naive.within(matrix, radius)
    np.testing.assert_allclose(np.concatenate(distances), expected[0], atol=1e-14)
    assert [each.tolist() for each in ids] == [
        each.tolist() for each in np.split(expected[1], expected[2][1:-1])
    ]


def test_a_bare_vector_is_one_row():
    index = Index(LINE, ids=list("abcdefghij"))
    index.add([2.25], ids="new", metadata={"colour": "red"})
    distances, ids = index.search([2.0], 2)
    assert (distances.tolist(), ids.tolist()) == ([0.0, 0.25], ["c", "new"])
    assert index.search_radius([2.0], 1)[1].tolist() == ["c", "new", "b", "d"]
    assert index.metadata("new") == {"colour": "red"}
    assert index.metadata([ids, ids]) == {"colour": [[None, "red"]] * 2}
    assert index.vectors("new").tolist() == [2.25]


def test_there_are_only_as_many_columns_as_rows_that_match():
    assert Index(np.empty((0, 1))).search(LINE, 3, where={"any": 1})[1].shape == (10, 0)
    index = Index(LINE, metadata={"tag": [0] * 8 + [1] * 2})
    assert index.search([[0]], 50)[1].tolist() == [list(range(10))]
    assert index.search([[0]], 5, where={"tag": 1})[1].tolist() == [[8, 9]]
    assert index.search([[0]], 5, where={"tag": 2})[0].shape == (1, 0)
    with pytest.raises(ValueError, match="NaN"):
        index.search([[np.nan]], 5, where={"tag": 2})


@pytest.mark.parametrize("k", [0, -1, 2.5, 99.5, None])
def test_a_bad_k_is_refused(k):
    with pytest.raises(ValueError, match="k must be"):
        Index(LINE).search(LINE, k)


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        iter,
        np.array,
        pd.Series,
        pd.Index,
        pd.Categorical,
        pl.Series,
        lambda ids: dict.fromkeys(ids).keys(),
    ],
)
@pytest.mark.parametrize("ids", [["003950", "3950", "é"], [2**62 + 1, -5, 0]])
def test_ids_come_back_as_given(form, ids):
    index = Index(LINE[:3], ids=form(ids))
    assert index.search([0.0], 3)[1].tolist() == ids
    index.remove(form(ids[:2]))
    assert ids[0] not in index and ids[2] in index


def test_default_ids_are_never_reused():
    index = Index(LINE)
    index.remove(range(4, 10))
    assert index.add(LINE[:2]).tolist() == [10, 11]
    index.remove(0)
    index.add([[0.0]], ids=[0])
    assert index.search([0.0], 99)[1].tolist() == [10, 0, 1, 11, 2, 3]


def test_an_empty_index_takes_its_types_from_the_first_rows():
    index = Index(np.empty((0, 1)))
    index.add(LINE.astype(np.float32), ids=list("abcdefghij"))
    assert index.vectors("a").dtype == np.float32
    with pytest.raises(ValueError, match="need ids"):
        index.add(LINE)


def test_a_replaced_row_keeps_the_columns_that_are_left_out():
    index = Index(LINE, metadata={"a": list("abcdefghij"), "b": range(10)})
    index.add([[20], [21]], ids=[3, 77], metadata={"b": [None, 5]})
    assert index.metadata([3, 77]) == {"a": ["d", None], "b": [None, 5]}
    assert len(index) == 11


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda index: index.add(np.where(LINE == 7, np.nan, LINE), ids=range(10)), "NaN.*row 7"),
        (lambda index: index.add([[1, 2]]), "2 columns"),
        (lambda index: index.add([["a"]]), "real numbers"),
        (lambda index: index.add(LINE[:2], ids=[1]), "2 vectors but 1 ids"),
        (lambda index: index.add(LINE[:2], ids=[20, 20]), "20 is given twice, in rows 0 and 1"),
        (lambda index: index.add(LINE[:2], ids=[20, "a"]), "mixes numbers and text"),
        (lambda index: index.add(LINE[:2], ids=[20, None]), "row 1 is blank"),
        (lambda index: index.add(LINE[:1], ids=[1.5]), "integers or text"),
        (lambda index: index.add(LINE[:1], ids=np.array([2**63], np.uint64)), "64 signed bits"),
        (lambda index: index.add(LINE[:1], ids=["1"]), "are integers, but these are text"),
        (lambda index: index.add(LINE[:1], [1], {"word": ["z"], "size": ["big"]}), "'size' holds numbers"),
        (lambda index: index.add(LINE[:1], metadata={"size": [1, 2]}), "1 vectors but 2 values"),
        (lambda index: index.add(LINE[:1], metadata=[{"tags": ["a", "b"]}]), "'tags' holds .*list"),
        (lambda index: index.remove([1, 2, 55]), "no id 55"),
        (lambda index: index.remove("1"), "its ids are integers"),
    ],
)
def test_a_failed_edit_changes_nothing(edit, message):
    index = Index(LINE, metadata={"word": list("abcdefghij"), "size": range(10)})
    index.add([[10]])
    before = snapshot(index)
    with pytest.raises((ValueError, TypeError), match=message):
        edit(index)
    assert snapshot(index) == before


def test_the_index_shares_nothing_with_its_caller_or_its_copies():
    rows, ids, sizes = LINE.copy(), np.arange(10) * 2, np.arange(10)
    index = Index(rows, ids=ids, metadata={"size": sizes})
    added = index.add([[10]], metadata={"size": [10]})
    before = snapshot(index)
    for array in rows, ids, sizes, added, index.ids, index.vectors([0]), index.search([0])[1]:
        array[:] = -1
    twins = [copy.copy(index), copy.deepcopy(index), pickle.loads(pickle.dumps(index))]
    for number, twin in enumerate(twins):
        assert snapshot(twin) == before
        twin.add([[11]], [100 + number], {"size": [number]})
    assert snapshot(index) == before
    assert [twin.ids[-1] for twin in twins] == [100, 101, 102]


def test_one_row_edits_allocate_nothing_like_the_size_of_the_index():
    count = 200_000
    index = Index(np.ones((count, 4)), ids=np.arange(count)[::-1], metadata={"tag": ["a"] * count})
    index.add(np.ones(4), ids=0, metadata={"tag": "b"})
    tracemalloc.start()
    for number in range(1, 20):
        index.add(np.ones(4), ids=count - 10 + number, metadata={"tag": str(number)})
        index.remove(number)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count / 2


def test_space_is_reclaimed():
    rows = np.ones((1000, 64))
    tracemalloc.start()
    index = Index(rows)
    for turn in range(40):
        index.add(
            rows[:100], ids=range(100), metadata={"text": [f"{turn} {row}" * 100 for row in range(100)]}
        )
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2.5 * rows.nbytes


def test_searches_see_each_edit_whole():
    """Every edit moves all rows of a group to one new place, so half an edit would show two places."""
    index = Index(np.zeros((60, 1)), metadata={"group": np.arange(60) // 6})
    finished = threading.Event()

    def edit(group):
        for place in range(1, 150):
            index.add(np.full((6, 1), place), ids=range(group * 6, group * 6 + 6))

    def search(group):
        while not finished.is_set():
            distances, ids = index.search([0.0], 99, where={"group": group})
            assert sorted(ids) == list(range(group * 6, group * 6 + 6))
            assert np.ptp(distances) == 0

    index.search([0.0])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        searches = pool.map(search, [0, 1])
        try:
            list(pool.map(edit, [0, 1]))
        finally:
            finished.set()
            sys.setswitchinterval(interval)
        list(searches)
    assert index.vectors(range(12)).tolist() == [[149.0]] * 12


def test_an_index_does_not_load_scikit_learn(tmp_path):
    code = """
import sys, nearkin
assert "numba" not in sys.modules
nearkin.Index([[0.0], [1.0]], metadata={"a": [1, 2]}).save(sys.argv[1])
assert nearkin.load(sys.argv[1]).search([0.9], 1)[1] == [1]
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.nearkin"], check=True)
