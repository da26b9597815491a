"""Data for the approximate algorithms, and a measure of recall that also checks every other promise."""

from functools import cache

import naive
import numpy as np

from nearkin import Index

HEIGHT, WIDTH, CLUSTERS = 6000, 24, 12
TOLERANCE = 0.01


def _drawn(count, seed):
    """Overlapping clusters, whose columns spread less and less."""
    centres = np.random.default_rng(0).normal(size=(CLUSTERS, WIDTH)) * 1.5
    random = np.random.default_rng(seed)
    labels = random.integers(CLUSTERS, size=count)
    rows = (centres[labels] + random.normal(size=(count, WIDTH))) * 0.92 ** np.arange(WIDTH)
    return rows.astype(np.float32), labels


# A row's id is its place in the pool. An index starts with the first HEIGHT.
POOL, LABELS = _drawn(2 * HEIGHT, 1)
QUERIES, QUERY_LABELS = _drawn(800, 2)
LOTS = np.random.default_rng(3).integers(1000, size=len(POOL))


@cache
def true_distances(metric):
    return naive.distances(POOL, QUERIES, metric)


def metadata_of(ids):
    return {"cluster": LABELS[ids], "lot": LOTS[ids]}


def built(algorithm, metric="euclidean", **options):
    return Index(POOL[:HEIGHT], metric, metadata=metadata_of(slice(HEIGHT)), algorithm=algorithm, **options)


def recall_of(index, k=10, which=slice(None), where=None, allowed=None, found=None, **options):
    """`allowed` says which rows of the pool pass `where`."""
    distances, ids = found or index.search(QUERIES[which], k, where=where, **options)
    matrix = true_distances(index.metric)[which]
    wanted = index.ids if allowed is None else index.ids[allowed[index.ids]]
    assert ids.shape == (len(matrix), min(k, len(wanted)))
    assert np.isin(ids, wanted).all()
    assert np.diff(np.sort(ids)).all()
    assert (np.diff(distances) >= 0).all()
    true = np.take_along_axis(matrix, ids, axis=1)
    np.testing.assert_allclose(distances, true, rtol=1e-12, atol=1e-12)
    edges = np.partition(matrix[:, wanted], ids.shape[1] - 1)[:, ids.shape[1] - 1]
    return np.mean(true <= edges[:, None])


def assert_promise(index, *args, **options):
    found = recall_of(index, *args, **options)
    assert found >= index.recall - TOLERANCE, f"the recall is {found:.4f}"
