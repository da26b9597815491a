"""Sorting and selecting without branches that depend on the data."""

from typing import Any

import numpy as np

from nearkin.kernels.compiling import routine, step
from nearkin.kernels.vector import (
    bit_count,
    lane_max,
    lane_min,
    load,
    load_first,
    maximum,
    minimum,
    reinterpret,
    splat,
    store_first,
)

LANES = 16
_RUN = 64


@step
def first_lanes(count: int) -> Any:
    """The bits of the first `count` lanes of a vector."""
    return np.uint64((1 << min(count, LANES)) - 1)


@step
def _rank_run(distances: Any, rows: Any, out_distances: Any, out_rows: Any, start: int, stop: int) -> None:
    """Sort a short run by counting, for each entry, those that come before it."""
    for entry in range(start, stop):
        distance, row, rank = distances[np.uint64(entry)], rows[np.uint64(entry)], start
        for first in range(start, stop, LANES):
            others = load_first(distances, first, stop - first, LANES)
            earlier = (others == distance) & (load_first(rows, first, stop - first, LANES) < row)
            rank += bit_count(((others < distance) | earlier) & first_lanes(stop - first))
        out_distances[np.uint64(rank)], out_rows[np.uint64(rank)] = distance, row


@step
def _merge(
    distances: Any, rows: Any, out_distances: Any, out_rows: Any, start: int, run: int, count: int
) -> None:
    middle, stop = min(start + run, count), min(start + 2 * run, count)
    left, right = start, middle
    for place in range(start, stop):
        a, b = np.uint64(min(left, stop - 1)), np.uint64(min(right, stop - 1))
        earlier = (distances[a] < distances[b]) | ((distances[a] == distances[b]) & (rows[a] < rows[b]))
        takes_left = (left < middle) & (earlier | (right == stop))
        source = np.uint64(right + (left - right) * takes_left)
        out_distances[np.uint64(place)], out_rows[np.uint64(place)] = distances[source], rows[source]
        left, right = left + takes_left, right + 1 - takes_left


@routine
def sort_neighbours(distances: Any, rows: Any, spare_distances: Any, spare_rows: Any, count: int) -> None:
    """Put the first `count` entries in (distance, row) order. Rows must differ, and no distance be NaN."""
    if count < 2:
        return
    for start in range(0, count, _RUN):
        _rank_run(distances, rows, spare_distances, spare_rows, start, min(start + _RUN, count))
    source, target, run = (spare_distances, spare_rows), (distances, rows), _RUN
    while run < count:
        for start in range(0, count, 2 * run):
            _merge(source[0], source[1], target[0], target[1], start, run, count)
        source, target, run = target, source, 2 * run
    for first in range(0, count, LANES):
        store_first(distances, first, count - first, load_first(source[0], first, count - first, LANES))
        store_first(rows, first, count - first, load_first(source[1], first, count - first, LANES))


@routine
def value_reaching(values: Any, count: int, wanted: int, surplus: int) -> Any:
    """A float32 that at least `wanted` of the first `count` values do not exceed; ties aside, `surplus` more.

    The values are not negative, and their array has a spare vector at its end.
    """
    lows, highs = splat(values[0], LANES), splat(values[0], LANES)
    for first in range(0, count, LANES):
        some = load(values, max(min(first, count - LANES), 0), LANES) if count >= LANES else highs
        lows, highs = minimum(some, lows), maximum(some, highs)
    low, high = reinterpret(lane_min(lows), np.int32) - 1, reinterpret(lane_max(highs), np.int32) + 0
    if count < LANES:
        low, high = -1, reinterpret(np.float32(np.inf), np.int32) + 0
    # Such floats are ordered as their bits are, so halving the bits ends within 31 rounds.
    while high - low > 1:
        middle = (low + high) >> 1
        trial, reached = reinterpret(np.int32(middle), np.float32), 0
        for first in range(0, count, LANES):
            reached += bit_count((load(values, first, LANES) <= trial) & first_lanes(count - first))
        low, high = (low, middle) if reached >= wanted else (middle, high)
        if wanted <= reached <= wanted + surplus:
            break
    return reinterpret(np.int32(high), np.float32)
