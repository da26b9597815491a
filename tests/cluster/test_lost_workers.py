"""A worker is killed in the middle of a search. Starting another is slow, so one death serves every case."""

import os
import shutil
import signal

import dask
import dask.array as da
import numpy as np
import pytest
from search.checking import assert_same

import nearkin
from nearkin import distributed

ROWS = np.random.default_rng(2).integers(0, 5, (80, 3)).astype(np.float32)
QUERIES = ROWS[:6] + 0.5


def test_the_answer_is_the_same_or_there_is_an_error(client, tmp_path):
    trigger = tmp_path / "trigger"

    def fatal_metric(first, second):
        if trigger.exists():
            try:
                trigger.unlink()
            except FileNotFoundError:
                pass  # the other worker was quicker
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        return float(np.abs(first - second).sum())

    def from_files(name):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "rows.npy", ROWS)
        return distributed.Index(tmp_path / name)

    searched = distributed.Index(da.from_array(ROWS[:60], (20, 3)), fatal_metric)
    from_files("saved").save(tmp_path / "index")
    resaved = distributed.load(tmp_path / "index")
    searched.add(ROWS[60:])
    for index in searched, resaved:
        index.remove([3, 70])
    resaved.save(tmp_path / "index")
    changed, deleted = from_files("changed"), from_files("deleted")
    halves = [client.scatter(ROWS + at, workers=[worker]) for at, worker in enumerate(client.nthreads())]
    scattered = distributed.Index(
        da.concatenate([da.from_delayed(dask.delayed(h), ROWS.shape, "f4") for h in halves])
    )
    np.save(tmp_path / "changed" / "rows.npy", ROWS + 1)
    shutil.rmtree(tmp_path / "deleted")
    expected, before = searched.search(QUERIES, 30), set(client.run(os.getpid).values())

    trigger.touch()
    assert_same(searched.search(QUERIES, 30), expected)
    client.wait_for_workers(2)
    assert len(before & set(client.run(os.getpid).values())) == 1

    one = nearkin.Index(ROWS)
    one.remove([3, 70])
    assert_same(resaved.search(QUERIES, 30), one.search(QUERIES, 30))
    for index, cause in (changed, "have changed"), (deleted, "rows.npy"), (scattered, "no longer has"):
        with pytest.raises(distributed.ShardLost, match=cause):
            index.search(QUERIES)
