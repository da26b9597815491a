"""Sorting and selecting without branches that depend on the data."""

from typing import Any

import numpy as np

from nearkin.kernels.compiling import routine, step
from nearkin.kernels.vector import (
    bit_count,
    lane_max,
    lane_min,
    lane_numbers,
    load,
    load_first,
    local_array,
    lowest_bit,
    maximum,
    minimum,
    reinterpret,
    select,
    shift_in,
    splat,
    store,
    store_first,
    swap_lanes,
)

LANES = 16
_RUN = 64
_MOST_BUCKETS = 2048


@step
def first_lanes(count: int) -> Any:
    """The bits of the first `count` lanes of a vector."""
    return np.uint64((1 << min(count, LANES)) - 1)


@step
def _exchanged(values: Any, partners: Any, higher: int) -> Any:
    """A stage of a sorting network: of each pair, the lane numbered with the bit `higher` gets the larger."""
    is_higher = (lane_numbers(LANES) & higher) != 0
    return select(is_higher, maximum(values, partners), minimum(values, partners))


@step
def _ordered_in_fours(values: Any) -> Any:
    values = _exchanged(values, swap_lanes(values, 2), 2)
    return _exchanged(values, swap_lanes(values, 1), 1)


@step
def lowest_of_both(ordered: Any, values: Any, lanes: Any) -> Any:
    """The lowest vector, in order, of the non-negative floats `ordered` and some lanes of `values`."""
    if bit_count(lanes) <= 3:
        offered = local_array(LANES, np.float32)
        store(offered, 0, values)
        while lanes:
            ordered = minimum(ordered, maximum(shift_in(ordered), offered[np.uint64(lowest_bit(lanes))]))
            lanes &= lanes - np.uint64(1)
        return ordered
    # Batcher's bitonic network sorts the values, and then merges the two.
    values = select(lanes, values, np.inf)
    values = _exchanged(values, swap_lanes(values, 1), 1)
    values = _exchanged(values, swap_lanes(values, 3), 2)
    values = _exchanged(values, swap_lanes(values, 1), 1)
    values = _ordered_in_fours(_exchanged(values, swap_lanes(values, 7), 4))
    values = _exchanged(values, swap_lanes(values, 15), 8)
    values = _ordered_in_fours(_exchanged(values, swap_lanes(values, 4), 4))
    values = minimum(ordered, swap_lanes(values, 15))
    values = _exchanged(values, swap_lanes(values, 8), 8)
    return _ordered_in_fours(_exchanged(values, swap_lanes(values, 4), 4))


@step
def _rank_run(distances: Any, rows: Any, out_distances: Any, out_rows: Any, start: int, stop: int) -> None:
    """Sort a short run by counting, for each entry, those that come before it."""
    places = local_array(LANES, np.int32)
    for first in range(start, stop, LANES):
        own, own_rows = (
            load_first(distances, first, stop - first, LANES),
            load_first(rows, first, stop - first, LANES),
        )
        ranks = splat(np.int32(start), LANES)
        for other in range(np.uint64(start), np.uint64(stop)):
            later = (distances[other] < own) | ((distances[other] == own) & (rows[other] < own_rows))
            ranks = select(later, ranks + 1, ranks)
        store(places, 0, ranks)
        for lane in range(np.uint64(min(LANES, stop - first))):
            entry, place = np.uint64(first) + lane, np.uint64(places[lane])
            out_distances[place], out_rows[place] = distances[entry], rows[entry]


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


@step
def _copy(distances: Any, rows: Any, out_distances: Any, out_rows: Any, start: int, stop: int) -> None:
    for first in range(start, stop, LANES):
        store_first(out_distances, first, stop - first, load_first(distances, first, stop - first, LANES))
        store_first(out_rows, first, stop - first, load_first(rows, first, stop - first, LANES))


@routine
def _merge_sort(distances: Any, rows: Any, out_distances: Any, out_rows: Any, start: int, stop: int) -> None:
    """Sort a run into the other two arrays, using it up."""
    for first in range(start, stop, _RUN):
        _rank_run(distances, rows, out_distances, out_rows, first, min(first + _RUN, stop))
    run = _RUN
    while run < stop - start:
        _copy(out_distances, out_rows, distances, rows, start, stop)
        for first in range(start, stop, 2 * run):
            _merge(distances, rows, out_distances, out_rows, first, run, stop)
        run *= 2


@routine
def sort_neighbours(distances: Any, rows: Any, spare_distances: Any, spare_rows: Any, count: int) -> None:
    """Put the first `count` entries in (distance, row) order. No two may be alike, and no distance NaN."""
    if count < 2:
        return
    ends, buckets = local_array(_MOST_BUCKETS, np.int32), min(count // 2, _MOST_BUCKETS - 2)
    low = high = distances[0]
    for entry in range(np.uint64(count if count > _RUN // 2 else 0)):
        low, high = min(low, distances[entry]), max(high, distances[entry])
    scale = buckets / (high - low)
    if not 0 < scale < np.inf:
        _copy(distances, rows, spare_distances, spare_rows, 0, count)
        _merge_sort(spare_distances, spare_rows, distances, rows, 0, count)
        return
    # Dealt into buckets of equal width, the entries need sorting only within a few buckets at a time.
    for bucket in range(buckets + 2):
        ends[bucket] = 0
    for entry in range(np.uint64(count)):
        ends[np.uint64(np.int64((distances[entry] - low) * scale) + 1)] += 1
    for bucket in range(buckets):
        ends[bucket + 1] += ends[bucket]
    for entry in range(np.uint64(count)):
        own = np.uint64(np.int64((distances[entry] - low) * scale))
        place, ends[own] = np.uint64(ends[own]), ends[own] + 1
        spare_distances[place], spare_rows[place] = distances[entry], rows[entry]
    start = 0
    for bucket in range(buckets + 1):
        if bucket == buckets or ends[bucket + 1] - start > LANES:
            _merge_sort(spare_distances, spare_rows, distances, rows, start, np.int64(ends[bucket]))
            start = ends[bucket]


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
