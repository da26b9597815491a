"""Holding a Searcher to the oracle."""

import naive
import numpy as np
from scipy import sparse

from nearkin.metrics import resolve_metric
from nearkin.search import EVERY_ROW, NO_ROW, Scope, Searcher

EXACT = ("brute", "kd_tree", "ball_tree", "auto")
# These subtract from 1, or sum terms of both signs, so the oracle's own error is absolute.
_TOLERANCES = {"cosine": 1e-14, "correlation": 1e-14, "haversine": 1e-13}


def scopes(height, count, seed=0):
    rng = np.random.default_rng(seed)
    start, stop = np.sort(rng.integers(-3, height + 4, (2, count)), axis=0)
    excluded = np.where(rng.random(count) < 0.2, NO_ROW, np.arange(count) % height)
    return {
        "all": EVERY_ROW,
        "most": Scope(allowed=rng.random(height) < 0.7),
        "few": Scope(allowed=rng.random(height) < 4 / height),
        "none": Scope(allowed=np.zeros(height, bool)),
        "past": Scope(stop=stop),
        "future": Scope(start=start),
        "others": Scope(excluded=excluded),
        "everything": Scope(rng.random(height) < 0.7, start, stop, excluded),
    }


def check(
    rows,
    queries,
    metric="euclidean",
    ks=(1, 10),
    scopes=(EVERY_ROW,),
    algorithms=EXACT,
    p=2,
    weights=None,
    **params,
):
    """The first algorithm must match the oracle, and every answer, k-nearest or radius, its very bits."""
    scale = 1.0 if weights is None else weights
    points, asked = naive.dense(rows) * scale, naive.dense(queries) * scale
    matrix = np.fmin(naive.distances(points, asked, metric, p, **params), np.inf)
    tolerance = _TOLERANCES.get(metric, 0.0)
    if metric == "inner_product":
        tolerance = 1e-14 * (np.abs(asked) @ np.abs(points).T).max()
    if weights is not None:
        tolerance += 1e-13
    searchers = [
        Searcher(rows, resolve_metric(metric, p, params, weights), algorithm) for algorithm in algorithms
    ]
    height = len(searchers[0])
    every = searchers[0].nearest(queries, height)
    naive.assert_nearest(every, matrix, height, atol=tolerance)
    np.put_along_axis(matrix, every.rows, every.distances, 1)
    radii = every.distances[np.arange(len(matrix)), np.arange(len(matrix)) * 3 % min(height, 40)]
    for scope in scopes:
        usable = naive.in_scope(matrix.shape, *scope)
        ranked, inside = naive.nearest(matrix, max(ks), usable), naive.within(matrix, radii, usable)
        pairs = np.nonzero((matrix <= radii[:, None]) & usable)
        by_row = matrix[pairs], pairs[1].copy(), inside[2]
        for algorithm, searcher in zip(algorithms, searchers, strict=True):
            for k in {min(k, height) for k in ks}:
                assert_same(
                    searcher.nearest(queries, k, scope), [part[:, :k] for part in ranked], (algorithm, k)
                )
            assert_same(searcher.within(queries, radii, scope), inside, (algorithm, "radius"))
            assert_same(searcher.within(queries, radii, scope, order="row"), by_row, (algorithm, "by row"))
    return every


def assert_same(found, expected, label=""):
    for found_part, expected_part in zip(found, expected, strict=True):
        np.testing.assert_array_equal(found_part, expected_part, str(label), strict=True)


def documents(count, width=300, seed=0, signed=False):
    """Rows like word counts: a few common columns, many rare ones, and some rows empty or repeated."""
    rng = np.random.default_rng(seed)
    present = rng.random((count, width)) < rng.random((count, 1)) ** 2 / np.arange(1, width + 1) ** 0.7
    rows = present * rng.integers(-2 if signed else 1, 4, present.shape) * rng.uniform(0.5, 2, width)
    rows[5::50] = rows[4::50][: len(rows[5::50])]
    return sparse.csr_array(rows)


def compact_pass(families):
    """One small check of each named kernel family. Returns the answers, which no CPU may change."""
    answers, some = {}, [scopes(1100, 13)[name] for name in ("all", "everything")]
    for family in families:
        metric, algorithm = {
            "tree": ("euclidean", "kd_tree"),
            "sparse": ("cosine", "auto"),
            "boxes": ("canberra", "auto"),
        }.get(family, (family, "brute"))
        rows = (
            np.random.default_rng(0)
            .integers(-999, 1000, (1113, 3 if family in ("tree", "boxes") else 70))
            .astype(np.float32)
            / 7
        )
        rows[:20] = np.sign(rows[:20]) * 143  # the largest codes, whose products could saturate
        rows = (
            documents(1113) if family == "sparse" else rows > 0 if metric in ("hamming", "jaccard") else rows
        )
        answers[family] = check(rows[13:], rows[:13], metric, (3, 40), some, [algorithm])
    return answers
