"""Collecting the rows that a screen cannot rule out, and measuring them. Every structure collects here.

A screen offers rows with a lower and an upper bound. The k-th lowest upper bound limits what can still be
wanted, so few rows are left to measure when the search ends.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np

from nearkin.kernels.compiling import callback, routine, step
from nearkin.kernels.job import MATCHES, MEASURED, Job, job_type
from nearkin.kernels.ordering import LANES, first_lanes, lowest_of_both, sort_neighbours, value_reaching
from nearkin.kernels.placing import place
from nearkin.kernels.ruler import fetch, measure
from nearkin.kernels.vector import (
    Reference,
    bit_count,
    call,
    compress,
    lane_min,
    load,
    local_array,
    lowest_bit,
    maximum,
    minimum,
    part,
    prefetch,
    row_of,
    select,
    splat,
    store,
)

_UNDERFLOW = 2.0**-100  # more than float32 sums can lose near zero
_INFINITY = np.float32(np.inf)
_ONE = np.uint64(1)


@step
def limit_for(gauge: Any, state: Any, total: float) -> Any:
    """The highest screened total of a row that is no farther than one whose total is at most `total`."""
    if state.slack and gauge.power == 2:
        total += (2 * math.sqrt(total) + state.slack) * state.slack
    elif state.slack:
        total = (
            total + state.slack
            if gauge.power == 1
            else (total ** (1 / gauge.power) + state.slack) ** gauge.power
        )
    total = total * gauge.growth + _UNDERFLOW
    return np.float32(total) if total < gauge.ceiling else _INFINITY


@step
def _total_at(gauge: Any, state: Any, distance: float) -> Any:
    total = max(gauge.base + state.gain * distance, 0.0)
    if gauge.affine or gauge.power == 1:
        return total
    return total * total if gauge.power == 2 else total**gauge.power


@routine
def begin(job: Job, slot: int, query: int, point: Any) -> None:
    """Start a query's shortlist, and write its working coordinates."""
    stored, asked, lists = job.stored, job.asked, job.lists
    gauge, state, source = stored.gauge, lists.states[slot], row_of(asked.sources, query)
    length = place(stored.placement, source, point)
    reach = stored.placement.length or length
    in_range = 0 < length < np.inf if stored.placement.length else length <= gauge.longest_query
    if gauge.gain_per_length:
        in_range = 1e-100 < length < 1e100
    for column in range(len(source) if gauge.binary else 0):
        in_range &= (source[column] == 0) | (source[column] == 1)
    state.slack = gauge.slack + gauge.slack_per_length * reach if in_range else np.inf
    state.gain = gauge.gain / length if gauge.gain_per_length else gauge.gain
    state.query, state.count, state.settled, state.effort = query, 0, 0, 0
    state.due = lists.room if lists.k <= LANES else lists.k + LANES // 2
    state.start, state.stop, state.excluded = 0, stored.ruler.height, -1
    if len(asked.scopes):
        state.start, state.stop, state.excluded = (
            asked.scopes[query, 0],
            asked.scopes[query, 1],
            asked.scopes[query, 2],
        )
    state.limit, state.cutoff = _INFINITY, np.inf
    if lists.k == 0:
        state.cutoff = asked.radii[query]
        state.limit = limit_for(gauge, state, _total_at(gauge, state, state.cutoff))
    store(lists.uppers, slot * lists.uppers.shape[1], splat(_INFINITY, LANES))


@step
def _is_admitted(job: Job, state: Any, row: int) -> Any:
    in_scope = state.start <= row < state.stop and row != state.excluded
    return in_scope and (len(job.stored.allowed) == 0 or job.stored.allowed[row])


@step
def first_admitted_copy(job: Job, state: Any, row: int) -> int:
    """This row or a later copy of it that the query may return, or -1."""
    while row >= 0 and not _is_admitted(job, state, row):
        row = job.stored.next_copy[row] if len(job.stored.next_copy) and row < state.stop else -1
    return row


@step
def _log_matches(job: Job, state: Any, distances: Any, rows: Any, count: int) -> None:
    """Matches past the end of the log are only counted, and the caller asks again with more room."""
    asked, tally, copies = job.asked, job.lists.tally, job.stored.next_copy
    logged = tally[MATCHES]
    for entry in range(count):
        row = rows[entry] + 0
        while row >= 0:
            if logged < len(asked.rows):
                asked.distances[logged], asked.rows[logged] = (
                    distances[entry],
                    np.int64(state.query) << 32 | row,
                )
            logged += 1
            row = first_admitted_copy(job, state, np.int64(copies[row])) if len(copies) else -1
    tally[MATCHES] = logged


@step
def _drop_above_limit(job: Job, slot: int) -> None:
    lists, state = job.lists, job.lists.states[slot]
    base, count, kept = slot * lists.rows.shape[1], np.int64(state.count), np.int64(state.settled)
    for first in range(kept, count, LANES):
        lowers = load(lists.lowers, base + first, LANES)
        wanted = (lowers <= state.limit) & first_lanes(count - first)
        store(lists.lowers, base + kept, compress(lowers, wanted))
        store(lists.rows, base + kept, compress(load(lists.rows, base + first, LANES), wanted))
        if lists.k > LANES:
            store(lists.uppers, base + kept, compress(load(lists.uppers, base + first, LANES), wanted))
        kept += bit_count(wanted)
    state.count = kept


@step
def _settle(job: Job, slot: int) -> None:
    """Measure the rows that are waiting, and keep the best k."""
    lists, gauge, state = job.lists, job.stored.gauge, job.lists.states[slot]
    rows, distances = row_of(lists.rows, slot), row_of(lists.distances, slot)
    kept, count, k = np.int64(state.settled), np.int64(state.count), lists.k
    query = row_of(job.asked.queries, np.int64(state.query))
    measure(job.stored.ruler, query, part(rows, kept, count - kept), part(distances, kept, count - kept))
    state.effort += count - kept
    cutoff, last_row = state.cutoff, rows[k - 1] if 0 < k == kept else state.stop
    for entry in range(kept, count):
        distance, row = distances[np.uint64(entry)], rows[np.uint64(entry)]
        distances[np.uint64(kept)], rows[np.uint64(kept)] = distance, row
        kept += (distance < cutoff) | ((distance == cutoff) & (row < last_row))
    if k == 0:
        _log_matches(job, state, distances, rows, kept)
    elif kept > state.settled:
        spare = len(lists.states)
        sort_neighbours(distances, rows, row_of(lists.distances, spare), row_of(lists.rows, spare), kept)
    state.count = state.settled = min(kept, k)
    if 0 < k <= kept:
        state.cutoff = distances[k - 1]
        state.limit = min(state.limit, limit_for(gauge, state, _total_at(gauge, state, state.cutoff)))


@step
def _tidy(job: Job, slot: int, finally_: int) -> None:
    """Lower the limit, drop what it rules out, and measure the rest if it is time to."""
    lists, gauge, state = job.lists, job.stored.gauge, job.lists.states[slot]
    k, uppers = lists.k, row_of(lists.uppers, slot)
    if LANES < k <= state.count:
        upper = value_reaching(uppers, np.int64(state.count), k, k >> 5)
        state.limit = min(state.limit, limit_for(gauge, state, np.float64(upper)))
    _drop_above_limit(job, slot)
    if finally_ or 4 * state.count > 3 * lists.room or state.limit == _INFINITY:
        _settle(job, slot)
        for entry in range(state.count if k > LANES and not finally_ else 0):
            uppers[entry] = _total_at(gauge, state, lists.distances[slot, entry])
    state.due = lists.room if k <= LANES else min(state.count + max(k >> 2, LANES), lists.room)


@routine
def _admitted(job: Job, slot: int, rows: Any, lanes: Any) -> Any:
    """Those of the lanes that are in scope. A row that is not gives its place to a copy that is."""
    remaining = lanes
    while remaining:
        lane = lowest_bit(remaining)
        remaining &= remaining - _ONE
        rows[lane] = first_admitted_copy(job, job.lists.states[slot], np.int64(rows[lane]))
        lanes ^= np.uint64(rows[lane] < 0) << np.uint64(lane)
    return lanes


@step
def is_open(job: Job, slot: int) -> bool:
    """Whether the query may return every row, or all but one."""
    state, stored = job.lists.states[slot], job.stored
    return len(stored.allowed) == 0 and state.start == 0 and state.stop == stored.ruler.height


@step
def can_presume(job: Job, slot: int) -> bool:
    """Whether the query has no limit yet, and any k + 1 rows would give it one."""
    state = job.lists.states[slot]
    is_short = 0 < job.lists.k <= LANES - (state.excluded >= 0)
    return state.limit == _INFINITY and is_short and is_open(job, slot) and job.stored.gauge.bounded_above


@step
def presume(job: Job, slot: int, uppers: Any) -> None:
    """Set the limit from the ordered upper bounds of different rows, all of which will be offered."""
    state, ordered = job.lists.states[slot], local_array(LANES, np.float32)
    store(ordered, 0, uppers)
    state.limit = limit_for(job.stored.gauge, state, np.float64(ordered[job.lists.k - (state.excluded < 0)]))


@step
def offer(job: Job, slot: int, rows: Any, lowers: Any, uppers: Any) -> None:
    """Consider a vector of rows. A lane whose lower bound is NaN is empty."""
    stored, asked, lists = job.stored, job.asked, job.lists
    state, base = lists.states[slot], slot * lists.rows.shape[1]
    lanes = lowers <= state.limit
    if len(stored.allowed) or (len(asked.scopes) and len(stored.next_copy)):
        numbers = local_array(LANES, np.int32)
        store(numbers, 0, rows)
        lanes = _admitted(job, slot, numbers, lanes)
        rows = load(numbers, 0, LANES)
    elif len(asked.scopes):
        lanes &= (rows >= state.start) & (rows < state.stop) & (rows != state.excluded)
    if not lanes:
        return
    uppers = maximum(uppers, 0) if stored.gauge.bounded_above else splat(_INFINITY, LANES)
    if lists.k > LANES:
        store(lists.uppers, base + state.count, compress(uppers, lanes))
    elif lists.k:
        best = load(lists.uppers, base, LANES)
        if lists.k == 1:
            best = minimum(best, lane_min(select(lanes, uppers, np.inf)))
        else:
            best = lowest_of_both(best, uppers, lanes)
        store(lists.uppers, base, best)
        upper = np.float64(lists.uppers[slot, lists.k - 1])
        state.limit = min(state.limit, limit_for(stored.gauge, state, upper))
        lanes &= lowers <= state.limit
    store(lists.rows, base + state.count, compress(rows, lanes))
    store(lists.lowers, base + state.count, compress(lowers, lanes))
    state.count += bit_count(lanes)
    if state.count >= state.due:
        call(stored.tend, (job, slot, 0))


@step
def _write_with_copies(job: Job, slot: int, distances: Any, rows: Any) -> int:
    """Each settled row stands for its copies. The k nearest rows are among those of the k nearest groups."""
    state, k, written = job.lists.states[slot], job.lists.k, 0
    for entry in range(state.count):
        distance, row = job.lists.distances[slot, entry], job.lists.rows[slot, entry] + 0
        while row >= 0 and (written < k or (distance == distances[k - 1] and row < rows[k - 1])):
            place_at = min(written, k - 1)
            while place_at and distances[place_at - 1] == distance and rows[place_at - 1] > row:
                distances[place_at], rows[place_at] = distance, rows[place_at - 1]
                place_at -= 1
            distances[place_at], rows[place_at], written = distance, row, min(written + 1, k)
            row = first_admitted_copy(job, state, np.int64(job.stored.next_copy[row]))
    return written


@step
def _write_answer(job: Job, slot: int) -> None:
    lists, state, k = job.lists, job.lists.states[slot], job.lists.k
    lists.tally[MEASURED] += state.effort
    distances, rows = part(job.asked.distances, state.query * k, k), part(job.asked.rows, state.query * k, k)
    written = np.int64(state.count)
    if len(job.stored.next_copy):
        written = _write_with_copies(job, slot, distances, rows)
    else:
        for entry in range(written):
            distances[entry], rows[entry] = lists.distances[slot, entry], lists.rows[slot, entry]
    for entry in range(written, k):
        distances[entry], rows[entry] = np.inf, -1


def _tend(job: Job, slot: int, finally_: int) -> None:
    _tidy(job, slot, finally_)
    if finally_:
        _write_answer(job, slot)


@cache
def tend() -> Any:
    """What happens to a shortlist when it fills or ends: much code, which all search kernels share."""
    return callback(_tend, Reference(job_type()), numba.int64, numba.int64)


@step
def fetch_shortlist(job: Job, slot: int) -> None:
    """Ask for the memory of the rows that `finish` will measure."""
    _drop_above_limit(job, slot)
    state, rows, ruler = job.lists.states[slot], row_of(job.lists.rows, slot), job.stored.ruler
    for entry in range(np.uint64(state.settled), np.uint64(min(state.count, state.settled + LANES))):
        fetch(ruler, rows[entry])
        prefetch(job.stored.next_copy, rows[entry] if len(job.stored.next_copy) else 0)


@step
def finish(job: Job, slot: int) -> None:
    """Measure what is left, and write the query's answer."""
    call(job.stored.tend, (job, slot, 1))
