import subprocess
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import nearkin
from nearkin import Index, storage
from nearkin.storage import reading

ROWS = np.random.default_rng(0).integers(0, 5, (40, 6))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.nearkin"


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (ROWS.astype(np.float16), {"metric": "cosine", "n_jobs": 1}),
        (ROWS > 2, {"metric": "hamming"}),
        (ROWS.astype(np.uint8), {"metric": "minkowski", "p": 3, "metric_params": {"w": np.arange(6)}}),
        (ROWS, {"metric": "chebyshev", "algorithm": "kd_tree"}),
        (ROWS, {"metric": "mahalanobis", "metric_params": {"VI": np.cov(ROWS.T)}}),
        (sparse.csr_array(ROWS), {"metric": "cosine"}),
        (ROWS[:0], {}),
    ],
)
def test_a_loaded_index_gives_the_same_answers(path, rows, settings):
    index = Index(rows, **settings)
    index.add(rows)
    index.remove(index.ids[-3:])
    index.save(path)
    loaded = nearkin.load(path)
    np.testing.assert_equal(loaded.search(ROWS, 5), index.search(ROWS, 5))
    assert (repr(loaded), loaded.n_jobs) == (repr(index), index.n_jobs)
    assert loaded.vectors([]).dtype == rows.dtype
    np.testing.assert_equal(loaded.add(rows), index.add(rows))


def test_a_file_of_format_1_opens():
    index = nearkin.load(Path(__file__).with_name("format-1.nearkin"))
    distances, ids = index.search([0, 0], where={"language": "en"})
    assert (distances.tolist(), ids.tolist()) == ([0, 7], ["a", "é"])
    assert index.metadata("003950") == {
        "language": "fr",
        "year": None,
        "score": 0.5,
        "public": False,
        "seen": datetime(2024, 3, 31, 12),
    }


@pytest.mark.parametrize("algorithm", ["hnsw", "ivf", "ivf_pq"])
def test_an_approximate_file_of_format_1_opens(algorithm):
    index = nearkin.load(Path(__file__).with_name(f"format-1-{algorithm}.nearkin"))
    rows = index.vectors(index.ids)
    assert (index.plan.algorithm, index.recall, rows.shape) == (algorithm, 0.9, (80, 20))
    found, exact = (each.search(rows)[0] for each in (index, Index(rows)))
    assert np.mean(found <= exact[:, -1:]) >= 0.89
    # With no exact search to fall back on, this shows that the structure still means what it did.
    assert np.mean(index.search(rows, 1, effort=10)[1][:, 0] == index.ids) >= 0.95


def test_a_removed_or_replaced_row_leaves_nothing_in_the_file(path):
    rows = np.random.default_rng(0).normal(size=(40, 3))
    metadata = {"name": [f"name {row:02}" for row in range(40)], "income": np.arange(40) + 123456789}
    Index(rows, ids=[f"id {row:02}" for row in range(40)], metadata=metadata).save(path)
    traces = [
        b"id 07",
        b"name 07",
        (123456789 + 7).to_bytes(8, "little"),
        rows[7].tobytes(),
        rows[8].tobytes(),
        b"name 08",
    ]
    assert all(trace in path.read_bytes() for trace in traces)
    with nearkin.edit(path) as index:
        index.remove("id 07")
        index.add(np.zeros(3), "id 08", {"name": "other"})
    assert not any(trace in path.read_bytes() for trace in traces)
    assert list(path.parent.iterdir()) == [path]


def test_an_edit_that_fails_is_not_saved(path):
    Index(ROWS).save(path)
    with pytest.raises(KeyError), nearkin.edit(path) as index:
        index.remove(1)
        index.remove(1)
    assert len(nearkin.load(path)) == len(ROWS)


def test_two_processes_adding_at_once_lose_no_row(path):
    Index(ROWS).save(path)
    code = """
import sys, nearkin
row = nearkin.load(sys.argv[1]).vectors(0)
print(flush=True), input()
for _ in range(25):
    with nearkin.edit(sys.argv[1]) as index:
        index.add(row)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    writers = [subprocess.Popen([sys.executable, "-c", code, path], **pipes) for _ in range(2)]
    for action in lambda w: w.stdout.readline(), lambda w: w.stdin.write(b"\n"), lambda w: w.communicate():
        for writer in writers:
            action(writer)
    assert nearkin.load(path).ids.tolist() == list(range(len(ROWS) + 50))


def test_a_large_file_is_searched_in_place_and_outlives_its_replacement(path, monkeypatch):
    monkeypatch.setattr(reading, "SMALL_FILE_BYTES", 0)
    Index(ROWS).save(path)
    index, untouched = nearkin.load(path), nearkin.load(path)
    assert not index._ledger.contents.searcher.rows.flags.owndata
    index.remove(0)
    index.save(path)
    assert nearkin.load(path).search(ROWS[0], 1)[1] != 0
    assert untouched.search(ROWS[0], 1)[1] == 0


def test_damage_to_a_large_file_is_refused_at_every_use(path, monkeypatch):
    monkeypatch.setattr(reading, "SMALL_FILE_BYTES", 0)
    Index(np.ones((300, 1000))).save(path)
    with path.open("r+b") as file:
        file.seek(5000)
        file.write(b"\x01")
    index = nearkin.load(path)
    assert (len(index), index.width) == (300, 1000)
    for use in lambda: index.search(np.ones(1000)), lambda: index.vectors(0), lambda: index.save(path):
        with pytest.raises(ValueError, match=r"index\.nearkin is damaged"):
            use()


def test_a_function_is_not_saved(path):
    with pytest.raises(TypeError, match="never code"):
        Index(ROWS, lambda a, b: 0.0).save(path)


def bulk(array):
    return storage.Bulk(array.dtype, array.shape, [array])


def sparse_vectors(**changes):
    return {
        "width": 6,
        "values": np.ones(40),
        "columns": np.zeros(40, int),
        "offsets": np.arange(41),
        **changes,
    }


@pytest.mark.parametrize(
    ("place", "lie"),
    [
        ("vectors", bulk(ROWS[:-1])),
        ("vectors", bulk(ROWS[:, :0])),
        ("vectors", bulk(np.full((40, 6), np.nan))),
        ("vectors", "rows"),
        ("vectors", sparse_vectors(columns=np.full(40, 6))),
        ("vectors", sparse_vectors(columns=np.full(40, -1))),
        ("vectors", sparse_vectors(offsets=np.r_[0, 10**9, 2:41])),
        ("vectors", sparse_vectors(width=10**30)),
        ("ids", np.zeros(40, int)),
        ("ids", np.arange(40, dtype=np.int8).astype(object)),
        ("ids", None),
        ("next_id", "a"),
        ("algorithm", "os.system"),
        ("metric.name", "eval"),
        ("metric.name", "precomputed"),
        ("metric.params", {"w": np.ones(5)}),
        ("columns.word.values", np.full(40, 99, np.int32)),
        ("columns.word.present", np.ones(3, bool)),
        ("columns.word.kind", "times"),
    ],
)
def test_a_crafted_file_with_good_checksums_is_refused(path, place, lie):
    Index(ROWS, metadata={"word": ["a"] * 40}).save(path)
    state = parent = storage.read(path).state
    state["vectors"] = sparse_vectors()
    storage.save(path, "Index", state)
    assert len(nearkin.load(path)) == 40
    state["vectors"] = bulk(ROWS)
    *parents, key = place.split(".")
    for name in parents:
        parent = parent[name]
    parent[key] = lie
    storage.save(path, "Index", state)
    with pytest.raises(storage.FileError, match="is damaged"):
        nearkin.load(path)
