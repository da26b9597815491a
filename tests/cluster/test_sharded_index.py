"""A sharded index answers as one machine does."""

import os
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from search.checking import assert_same

import nearkin
from nearkin import distributed
from nearkin.cli import run
from nearkin.distributed import editing, querying
from nearkin.threads import thread_count

pytestmark = pytest.mark.usefixtures("client")

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.integers(0, 4, (600, 3)).astype(np.float32)  # so that most distances are tied
QUERIES = RANDOM.integers(0, 8, (150, 3)).astype(np.float32) / 2
IDS = np.array([f"r{number}" for number in RANDOM.permutation(600)], object)
TABLE = pd.DataFrame({"kind": RANDOM.choice(["a", "b", None], 600), "year": np.arange(600) // 20})
FILTERS = [None, {"kind": "a", "year": {">=": 9}}, {"kind": None}, {"year": 29, "kind": "b"}, {"year": 99}]


def assert_alike(sharded, one, filters=(None,)):
    assert len(sharded) == len(one)
    for where in filters:
        assert_same(sharded.search(QUERIES, 25, where=where), one.search(QUERIES, 25, where=where), where)
    assert sorted(sharded.select(filters[-1]).compute()) == sorted(one.select(filters[-1]))


@pytest.fixture(scope="module")
def pair(client):
    """The vectors, ids and metadata are each cut in their own way."""
    vectors = da.from_array(ROWS, chunks=((100, 0, 350, 150), (2, 1)))
    ids, metadata = da.from_array(IDS, 250), dd.from_pandas(TABLE, npartitions=4)
    return distributed.Index(vectors, ids=ids, metadata=metadata, shards=3), nearkin.Index(
        ROWS, ids=IDS, metadata=TABLE
    )


def test_the_cluster_stays_on_loopback(hosts_used):
    assert hosts_used[0] == {"127.0.0.1"}


def test_answers_are_the_oracles_ties_included(client, monkeypatch):
    monkeypatch.setattr(querying, "_MERGED_AT_ONCE", 2)
    monkeypatch.setattr(querying, "_MOST_REPEATED_BYTES", 0)
    monkeypatch.setattr(querying, "_BLOCK_NEIGHBOURS", 4000)
    index = distributed.Index(da.from_array(ROWS, (70, 3)), shards=5)
    assert_same(index.search(QUERIES, 50), naive.nearest(naive.distances(ROWS, QUERIES), 50))
    assert index.search(QUERIES[:2], 1000)[1].shape == (2, 600)
    assert index.search(QUERIES[:0])[1].shape == (0, 10)
    assert (len(index.shards), sum(index.shards)) == (5, 600)


def test_ids_filters_and_look_ups(pair):
    sharded, one = pair
    assert_alike(sharded, one, FILTERS[::-1])
    assert_same(sharded.search(QUERIES[0], 3), one.search(QUERIES[0], 3))
    some = IDS[[[599, 0], [300, 0]]]
    assert sharded.metadata(some) == one.metadata(some)
    np.testing.assert_array_equal(sharded.vectors(some), one.vectors(some))
    assert ("r7" in sharded, "r600" in sharded, 7 in sharded) == (True, False, False)


def test_within_a_radius(pair):
    sharded, one = pair
    radii = np.linspace(0, 2, len(QUERIES))
    lazy = dask.compute(*sharded.search_radius(da.from_array(QUERIES, (100, 3)), 1, where=FILTERS[1]))
    expected = [*one.search_radius(QUERIES, radii), *one.search_radius(QUERIES, 1, where=FILTERS[1])]
    for found, wanted in zip([*sharded.search_radius(QUERIES, radii), *lazy], expected, strict=True):
        assert_same(found, wanted)


def test_lazy_queries_get_lazy_answers(pair, monkeypatch):
    sharded, one = pair
    monkeypatch.setattr(querying, "_BLOCK_NEIGHBOURS", 1000)
    frame = dd.from_pandas(pd.DataFrame(QUERIES), npartitions=2)
    for queries, where in (da.from_array(QUERIES, (100, 2)), FILTERS[3]), (frame, None):
        found, expected = sharded.search(queries, 25, where=where), one.search(QUERIES, 25, where=where)
        assert [(part.dtype, part.shape[1]) for part in found] == [(p.dtype, p.shape[1]) for p in expected]
        assert_same(dask.compute(*found), expected)


def test_shards_are_spread_and_stay_with_their_workers(client):
    index = distributed.Index(da.random.default_rng(0).random((4000, 3), chunks=(4000, 3)))
    homes = client.who_has([held.future for held in index._shards.held])
    assert index.shards == [2000, 2000]
    assert sorted(worker for workers in homes.values() for worker in workers) == sorted(client.nthreads())


def test_a_task_keeps_to_one_thread(pair):
    def threads(_):
        stated = os.environ.pop("OMP_NUM_THREADS")  # which only workers with a nanny have
        from nearkin import threads

        pools, threads._native_pools = threads._native_pools, list
        try:
            return thread_count(None)
        finally:
            os.environ["OMP_NUM_THREADS"], threads._native_pools = stated, pools

    assert pair[0]._shards.each(threads) == [1, 1, 1]


def test_edits_and_saving_follow_one_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(editing, "_IDS_AT_ONCE", 100)
    given = ROWS[:300], "euclidean"
    one = nearkin.Index(*given, ids=IDS[:300], metadata=TABLE[:300][["kind"]])
    sharded = distributed.Index(*given, ids=IDS[:300], metadata=TABLE[:300][["kind"]])
    for index in one, sharded:
        index.add(ROWS[300:], IDS[300:], TABLE[300:])  # a column that the other shard lacks
        index.remove(IDS[::7])
        index.add(ROWS[:40] + 1, IDS[280:320], TABLE[:40])
        index.add(ROWS[0], "bare", {"year": 3})
    filters = [*FILTERS, {"year": None}, {"year": {"!=": 20}}]
    assert_alike(sharded, one, filters)
    assert sharded.metadata([IDS[1], "bare"]) == one.metadata([IDS[1], "bare"])

    sharded.notes["source"] = "a test"
    sharded.save(tmp_path / "saved")
    assert not any(f'"{IDS[7]}"'.encode() in file.read_bytes() for file in (tmp_path / "saved").iterdir())
    loaded = nearkin.load(tmp_path / "saved")
    for index in one, loaded:
        index.add(ROWS[:2], ["x", IDS[1]], TABLE[:2])
    loaded.save(tmp_path / "saved")
    assert len(list((tmp_path / "saved").iterdir())) == 2 * len(loaded.shards) + 1
    assert_alike(loaded, one, filters[:2])
    assert loaded.notes == {"source": "a test"}


def test_an_empty_index_grows_and_numbers_its_rows(monkeypatch):
    one, sharded = nearkin.Index(ROWS[:0]), distributed.Index(ROWS[:0])
    assert sharded.search(QUERIES)[1].shape == (150, 0)
    for index in one, sharded:
        index.add(ROWS[:200])
        index.add(ROWS[200:202], [1000, 5])
        index.remove(1000)
    monkeypatch.setattr(editing, "MOST_SHARD_BYTES", 64)
    one.add(ROWS[202:])
    sharded.add(da.from_array(ROWS[202:], (100, 3)))
    assert len(sharded.shards) == 4
    assert_alike(sharded, one)


def test_the_recall_asked_for_is_kept(tmp_path):
    rows = RANDOM.normal(size=(3100, 12)).astype(np.float32)
    index = distributed.Index(da.from_array(rows[100:], (1000, 12)), algorithm="ivf", recall=0.9, lists=30)
    found = index.search(rows[:100])
    truth = naive.nearest(naive.distances(rows[100:], rows[:100]), 10)[0][:, -1:] + 1e-9
    assert index.recall == 0.9
    assert (found[0] <= truth).mean() >= 0.89 > (index.search(rows[:100], effort=1)[0] <= truth).mean()
    index.save(tmp_path)
    assert_same(distributed.load(tmp_path).search(rows[:100]), found)


@pytest.fixture
def parquet(tmp_path):
    table = pl.from_pandas(TABLE.assign(id=IDS)).with_columns(embedding=ROWS)
    (tmp_path / "rows" / "_temporary").mkdir(parents=True)
    for number, part in enumerate(table.iter_slices(55)):
        part.write_parquet(tmp_path / "rows" / f"part.{number}.parquet")
    table[:0].write_parquet(tmp_path / "rows" / "part.5.empty.parquet")
    table.write_parquet(tmp_path / "rows" / "_temporary" / "part.parquet")
    return tmp_path / "rows"


def test_folders_are_read_in_natural_order(parquet, pair, tmp_path):
    assert_alike(distributed.Index(parquet), pair[1], FILTERS[:2])
    assert distributed.Index(parquet, metadata=["year"], shards=1).columns == ("year",)
    da.to_npy_stack(tmp_path / "stack", da.from_array(ROWS, (50, 3)))
    assert_alike(distributed.Index(tmp_path / "stack", ids=IDS), pair[1])


def test_the_names_of_partition_folders_are_metadata(tmp_path):
    pl.from_pandas(TABLE).with_columns(vector=ROWS).to_pandas().to_parquet(tmp_path, partition_cols=["kind"])
    index = distributed.Index(tmp_path)
    counts = [len(index.select({"kind": kind})) for kind in ("a", None)]
    assert counts == [(TABLE.kind == "a").sum(), TABLE.kind.isna().sum()]


def test_the_commands_give_one_machines_output(client, parquet, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pl.read_parquet([parquet / f"part.{number}.parquet" for number in range(11)]).write_parquet("all.parquet")
    np.save("queries.npy", QUERIES[:9])
    on_cluster, question = ["--scheduler", client.scheduler.address], ["queries.npy", "--where", "year>=4"]
    assert run(["index", "rows", "-o", "sharded", *on_cluster]) == 0
    assert run(["index", "all.parquet", "-o", "one.nearkin"]) == 0
    assert run(["search", "sharded", *question, "-o", "sharded.csv", *on_cluster]) == 0
    assert run(["search", "one.nearkin", *question, "-o", "one.csv"]) == 0
    assert (tmp_path / "sharded.csv").read_text() == (tmp_path / "one.csv").read_text()
    capsys.readouterr()
    assert run(["search", "sharded", *question]) == 2
    assert "--scheduler" in capsys.readouterr().err


def with_nan(rows, row):
    rows = rows.copy()
    rows[row, 1] = np.nan
    return da.from_array(rows, (100, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: distributed.Index(with_nan(ROWS, 470)), "NaN, first in row 470"),
        (lambda _: distributed.Index(ROWS, ids=np.arange(600) % 599), "the id 0 is given twice"),
        (lambda _: distributed.Index(ROWS, ids=IDS[1:]), "600 vectors but 599 ids"),
        (lambda _: distributed.Index(ROWS, ids="id"), "needs a folder"),
        (lambda _: distributed.Index(ROWS, recal=0.9), "recal"),
        (lambda _: distributed.Index(ROWS, "nearness"), "unknown metric"),
        (lambda index: index.search(with_nan(QUERIES, 120))[0].compute(), "NaN, first in row 120"),
        (lambda index: index.search(da.zeros((5, 4))), "4 columns"),
        (lambda index: index.search(QUERIES, 0), "k must be"),
        (lambda index: index.search(QUERIES, where={"knid": "a"}), "did you mean 'kind'"),
        (lambda index: index.search(QUERIES, where={"year": "a"}), "gives text"),
        (lambda index: index.add(ROWS[:2]), "some of the ids are text"),
        (lambda index: index.add(ROWS[:2, :2], ["y", "z"]), "2 columns"),
        (lambda index: index.add(ROWS[:2], ["y", "z"], {"year": ["a", "b"]}), "'year'"),
        (lambda index: index.add(ROWS[:2], IDS[:2]), "replaced whole"),
        (lambda index: index.remove(["r1", "nobody"]), "no id 'nobody'"),
        (pickle.dumps, "cannot (be )?pickle"),
    ],
)
def test_mistakes_are_named_and_change_nothing(pair, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(pair[0])
    assert_same(pair[0].search(QUERIES[:9], 600), pair[1].search(QUERIES[:9], 600))


def test_a_failed_save_leaves_the_old_index(pair, tmp_path):
    pair[0].save(tmp_path)
    before = sorted(tmp_path.iterdir())
    other = distributed.Index(ROWS)
    other.notes["unsaveable"] = object()  # which fails last, after the shards are written
    with pytest.raises(TypeError, match="cannot save"):
        other.save(tmp_path)
    assert sorted(tmp_path.iterdir()) == before
    assert_alike(distributed.load(tmp_path), pair[1])


def test_a_folder_that_is_not_whole_is_refused(pair, tmp_path):
    pair[0].save(tmp_path)
    first, second, _ = sorted(tmp_path.glob("*.ids"))
    for suffix in ".ids", ".nearkin":
        first.with_suffix(suffix).write_bytes(second.with_suffix(suffix).read_bytes())
    with pytest.raises(ValueError, match="belongs to another"):
        distributed.load(tmp_path)
    first.unlink()
    with pytest.raises(FileNotFoundError, match=first.name):
        distributed.load(tmp_path)


def test_a_folder_from_format_1_still_opens(request):
    index = distributed.load(request.path.parent / "format-1")
    assert index.search([2.0, 0.0], 3, where={"even": True})[1].tolist() == ["c", "a"]
