"""Finding each query's voters in bounded memory: the k nearest, those tied with the last, or all nearby."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.rows import check_finite
from nearkin.search import EVERY_ROW, NO_ROW, Nearest, Scope, Searcher, Within
from nearkin.voting.ballot import Ballot
from nearkin.voting.weighting import Weighting, weigh, width_past

# The most votes that one ballot holds, which bounds the working memory.
MOST_VOTES = 1 << 22
_GROWTH = 16  # of one run of queries over the last, whose matches may not be typical


def cut(found: Nearest, k: int, queries: Any = slice(None)) -> Nearest:
    """The first k neighbours of some or all of the queries."""
    return Nearest._make(np.ascontiguousarray(part[queries, :k]) for part in found)


def ballots(
    searcher: Searcher,
    queries: Any,
    k: int,
    weighting: Weighting = "uniform",
    row_weights: NDArray[np.float64] | None = None,
    *,
    share_ties: bool = False,
    scope: Scope = EVERY_ROW,
    n_jobs: int | None = None,
    found: Nearest | None = None,
) -> Iterator[tuple[Any, Ballot]]:
    """Search and weigh in bounded memory. Yields (which queries, their ballot), each query once.

    With `share_ties`, all the rows at the k-th distance share the votes that nearer rows leave over.
    `found` is the result of this search for k or more rows (one more to share ties), if it has been made.
    """
    depth = min(k + share_ties, len(searcher))
    count, step = queries.shape[0], max(1, MOST_VOTES // (depth if found is None else found.rows.shape[1]))
    if count > step:
        check_finite(queries, "the queries", searcher.metric.allows_nan)  # a block would number its rows anew
    for first in range(0, count, step):
        block = slice(first, min(first + step, count))
        asked, seen = (queries, scope) if count <= step else (queries[block], scope.of_queries(block))
        if found is None:
            near = searcher.nearest(asked, depth, seen, n_jobs)
        else:
            near = Nearest(found.distances[block], found.rows[block])
        if depth == k:
            yield block, weigh(near if found is None else cut(near, k), weighting, row_weights)
            continue
        edge = near.distances[:, k - 1]
        is_tied = (near.distances[:, k] == edge) & (near.rows[:, k] != NO_ROW)
        if len(clear := np.flatnonzero(~is_tied)):
            yield first + clear, weigh(cut(near, k, clear), weighting, row_weights)
        is_whole = near.distances[:, -1] > edge
        if len(whole := np.flatnonzero(is_tied & is_whole)):
            yield (
                first + whole,
                sharing_ties(_up_to(near, edge, whole), edge[whole], k, weighting, row_weights),
            )
        if len(unseen := np.flatnonzero(is_tied & ~is_whole)):
            for run, around in runs_within(
                searcher, asked[unseen], edge[unseen], seen.of_queries(unseen), n_jobs
            ):
                yield first + unseen[run], sharing_ties(around, edge[unseen[run]], k, weighting, row_weights)


def runs_within(
    searcher: Searcher, queries: Any, radius: Any, scope: Scope = EVERY_ROW, n_jobs: int | None = None
) -> Iterator[tuple[slice, Within]]:
    """Search within a radius for one run of queries at a time, so that the matches need not all be held."""
    count, first, step = queries.shape[0], 0, max(1, MOST_VOTES // len(searcher))  # every row might match
    if count <= step:
        yield slice(0, count), searcher.within(queries, radius, scope, n_jobs)
        return
    check_finite(queries, "the queries", searcher.metric.allows_nan)
    radii = np.full(count, radius, np.float64)
    while first < count:
        run = slice(first, min(first + step, count))
        found = searcher.within(queries[run], radii[run], scope.of_queries(run), n_jobs)
        yield run, found
        first, step = run.stop, max(1, min(_GROWTH * step, step * MOST_VOTES // max(len(found.rows), 1)))


def _up_to(near: Nearest, edge: NDArray[np.float64], which: NDArray[np.intp]) -> Within:
    distances, rows = near.distances[which], near.rows[which]
    inside = distances <= edge[which, None]
    return Within(distances[inside], rows[inside], np.append(0, inside.sum(axis=1).cumsum()))


def sharing_ties(
    around: Within, edge: NDArray[np.float64], k: int, weighting: Weighting, row_weights: Any
) -> Ballot:
    """The ballot of all the rows up to each query's k-th distance, its `edge`."""
    ballot = weigh(around, weighting, row_weights, width=width_past(edge, k))
    is_nearer = ballot.distances < ballot.spread(edge)
    nearer = np.add.reduceat(is_nearer, ballot.offsets[:-1], dtype=np.int64)
    tied = np.diff(ballot.offsets) - nearer
    # A tied row is worth (k - nearer) / tied of a nearer one. Whole numbers keep an even vote exactly even.
    left = np.maximum(k - nearer, 0)  # an approximate edge may have more than k rows inside it
    return ballot.scaled(np.where(is_nearer, ballot.spread(tied), ballot.spread(left)))
