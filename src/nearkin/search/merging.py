"""Joining answers over parts of the rows, or parts of the queries, into one answer."""

from collections.abc import Sequence

import numpy as np

from nearkin.kernels.joining import join
from nearkin.search.contract import Nearest, Order, Within


def merge_nearest(parts: Sequence[Nearest], k: int) -> Nearest:
    """The best k of answers to the same queries, over different rows that share one numbering."""
    distances = np.concatenate([part.distances for part in parts], axis=1)
    rows = np.concatenate([part.rows for part in parts], axis=1)
    # As unsigned numbers, NO_ROW comes after a real row at infinite distance.
    order = np.lexsort((rows.view(np.uint64), distances))[:, :k]
    each_query = np.arange(len(rows))[:, None]
    return Nearest(distances[each_query, order], rows[each_query, order])


def merge_within(parts: Sequence[Within], order: Order) -> Within:
    """The union of answers to the same queries, over different rows that share one numbering."""
    queries = np.concatenate([np.repeat(np.arange(len(p.offsets) - 1), np.diff(p.offsets)) for p in parts])
    distances = np.concatenate([part.distances for part in parts])
    rows = np.concatenate([part.rows for part in parts])
    places = np.lexsort((rows, distances, queries) if order == "distance" else (rows, queries))
    return Within(distances[places], rows[places], np.sum([part.offsets for part in parts], axis=0))


def chain_within(parts: Sequence[Within]) -> Within:
    """The answers to consecutive runs of queries, as one."""
    if len(parts) == 1:
        return parts[0]
    counts = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
    return Within(
        np.concatenate([np.empty(0), *(part.distances for part in parts)]),
        np.concatenate([np.empty(0, np.int64), *(part.rows for part in parts)]),
        np.cumsum(counts, dtype=np.int64),
    )


def joined(early: Nearest, late: Nearest, first_late: int, k: int) -> Nearest:
    """The best k over two runs of rows. Those of the second are numbered from `first_late` in the answer."""
    shape = len(early.rows), k
    found = Nearest(np.empty(shape), np.empty(shape, np.int64))
    join(*early, *late, first_late, *found)
    return found
