"""Turning the log of a radius search into each query's matches, in order."""

from typing import Any

import numpy as np

from nearkin.kernels.compiling import kernel, step
from nearkin.kernels.ordering import sort_neighbours
from nearkin.kernels.vector import part, reinterpret


@step
def _trade_places(distances: Any, rows: Any, there: bool) -> None:
    """Make the rows the sorting keys, and carry the distances along as bits; or go back."""
    for entry in range(len(rows)):
        key, carried = distances[entry], rows[entry]
        distances[entry] = np.float64(carried) if there else reinterpret(carried, np.float64)
        rows[entry] = reinterpret(key, np.int64) if there else np.int64(key)


@kernel
def group_matches(
    log: Any, log_distances: Any, offsets: Any, rows: Any, distances: Any, by_row: bool
) -> None:
    """Turn a log of matches into each query's rows in order. The log is used up as scratch."""
    for entry in log:
        offsets[(entry >> 32) + 1] += 1
    start = 0
    for query in range(1, len(offsets)):
        start, offsets[query] = start + offsets[query], start
    for entry in range(len(log)):
        query = (log[entry] >> 32) + 1
        rows[offsets[query]], distances[offsets[query]] = log[entry] & 0xFFFFFFFF, log_distances[entry]
        offsets[query] += 1
    for query in range(1, len(offsets)):
        start, count = offsets[query - 1], offsets[query] - offsets[query - 1]
        own, own_rows = part(distances, start, count), part(rows, start, count)
        if by_row:
            _trade_places(own, own_rows, True)
        sort_neighbours(own, own_rows, part(log_distances, 0, count), part(log, 0, count), count)
        if by_row:
            _trade_places(own, own_rows, False)
