"""Choosing the k voters of each query, with or without the rows that tie for the last place."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.search import EVERY_ROW, NO_ROW, Nearest, Scope, Searcher, Within
from nearkin.voting.ballot import Ballot
from nearkin.voting.weighting import Weighting, weigh, width_past

# The most votes that one ballot holds, which bounds the working memory.
MOST_VOTES = 1 << 22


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
) -> Iterator[tuple[Any, Ballot]]:
    """Search and weigh in bounded memory. Yields (which queries, their ballot), each query once.

    With `share_ties`, all the rows at the k-th distance share the votes that nearer rows leave over.
    """
    depth = min(k + share_ties, len(searcher))
    count, step = queries.shape[0], max(1, MOST_VOTES // depth)
    for first in range(0, count, step):
        block = slice(first, min(first + step, count))
        asked, seen = (queries, scope) if count <= step else (queries[block], scope.of_queries(block))
        found = searcher.nearest(asked, depth, scope=seen, n_jobs=n_jobs)
        if depth == k:
            yield block, weigh(found, weighting, row_weights)
            continue
        edge = found.distances[:, k - 1]
        is_tied = (found.distances[:, k] == edge) & (found.rows[:, k] != NO_ROW)
        clear, tied = np.flatnonzero(~is_tied), np.flatnonzero(is_tied)
        if len(clear):
            yield first + clear, weigh(cut(found, k, clear), weighting, row_weights)
        at_once = max(1, MOST_VOTES // len(searcher))  # every stored row could be tied
        for start in range(0, len(tied), at_once):
            some = tied[start : start + at_once]
            around = searcher.within(asked[some], edge[some], scope=seen.of_queries(some), n_jobs=n_jobs)
            yield first + some, _shared(around, edge[some], k, weighting, row_weights)


def _shared(
    around: Within, edge: NDArray[np.float64], k: int, weighting: Weighting, row_weights: Any
) -> Ballot:
    ballot = weigh(around, weighting, row_weights, width=width_past(edge, k))
    is_nearer = ballot.distances < ballot.spread(edge)
    nearer = np.add.reduceat(is_nearer, ballot.offsets[:-1], dtype=np.int64)
    tied = np.diff(ballot.offsets) - nearer
    # A tied row is worth (k - nearer) / tied of a nearer one. Whole numbers keep an even vote exactly even.
    return ballot.scaled(np.where(is_nearer, ballot.spread(tied), ballot.spread(k - nearer)))
