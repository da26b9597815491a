"""Harvesting a list. A query meets its lists in no order, so now and then one is far better than the last."""

from typing import Any

import numpy as np

from nearkin.kernels.cells.harvesting import Crop, sift
from nearkin.kernels.compiling import routine, step
from nearkin.kernels.job import Job
from nearkin.kernels.lists.probing import Probes
from nearkin.kernels.ordering import LANES, value_reaching
from nearkin.kernels.shortlist import is_open, limit_for, offer
from nearkin.kernels.vector import (
    bit_count,
    call,
    compress,
    load,
    lowest_bit,
    prefetch,
    reinterpret,
    row_of,
    splat,
    store,
)

_NO_ROW = np.float32(np.nan)  # as a lower bound


@step
def fetch_tails(job: Job, probes: Probes, slot: int) -> None:
    """Ask for the memory that a harvest for this query would touch."""
    tail = slot * job.lists.rows.shape[1] + job.lists.states[slot].count
    prefetch(job.lists.rows, tail)
    prefetch(job.lists.lowers, tail)
    prefetch(job.lists.uppers, tail if job.lists.k > LANES else slot * job.lists.rows.shape[1])
    for byte in range(0, min(probes.visited.shape[1], 512), 64):
        prefetch(probes.visited, slot * probes.visited.shape[1] + byte)


@step
def _thin(job: Job, crop: Crop, sifted: int, slot: int) -> int:
    """Lower the limit by the sifted rows alone, and keep those that are still under it."""
    state, kept = job.lists.states[slot], 0
    upper = value_reaching(crop.uppers, sifted, job.lists.k + (state.excluded >= 0), 2 + job.lists.k // 8)
    limit = state.limit = min(state.limit, limit_for(job.stored.gauge, state, max(np.float64(upper), 0.0)))
    for first in range(0, sifted, LANES):
        lowers = load(crop.lowers, first, LANES)
        lanes = lowers <= limit
        store(crop.rows, kept, compress(load(crop.rows, first, LANES), lanes))
        store(crop.uppers, kept, compress(load(crop.uppers, first, LANES), lanes))
        store(crop.lowers, kept, compress(lowers, lanes))
        kept += bit_count(lanes)
    store(crop.lowers, kept, splat(_NO_ROW, LANES))
    return kept


@step
def _name_lodgers(lodgers: Any, crop: Crop, visited: Any, first: int, limit: Any) -> None:
    """In one vector. A lodger is offered only to a query that does not probe its first list."""
    lanes = (load(crop.rows, first, LANES) < 0) & (load(crop.lowers, first, LANES) <= limit)
    while lanes:
        entry = np.uint64(first + lowest_bit(lanes))
        lanes &= lanes - np.uint64(1)
        lodger = np.uint64(~crop.rows[entry])
        crop.rows[entry], home = lodgers[lodger, 0], lodgers[lodger, 1]
        is_met = np.int32(visited[np.uint64(home >> 3)] >> (home & 7) & 1)
        lower = reinterpret(crop.lowers[entry], np.int32)
        crop.lowers[entry] = reinterpret(np.int32(lower | -is_met), np.float32)  # all ones are a NaN


@routine
def harvest_list(lists: Any, job: Job, probes: Probes, stop: int, terms: Any, guest: int, slot: int) -> None:
    """Like `harvest`. The shortlist is tidied once at the end, if at all."""
    crop, state = probes.crop, job.lists.states[slot]
    sifted = sift(lists, job, crop, stop, terms, guest, slot)
    if sifted > 2 * LANES + job.lists.k * 5 // 4 and is_open(job, slot):
        sifted = _thin(job, crop, sifted, slot)
    due, state.due = state.due, job.lists.room
    for first in range(0, sifted, LANES):
        _name_lodgers(lists.lodgers, crop, row_of(probes.visited, slot), first, state.limit)
        rows, uppers = load(crop.rows, first, LANES), load(crop.uppers, first, LANES)
        offer(job, slot, rows, load(crop.lowers, first, LANES), uppers)
    state.due = due
    if state.count >= due:
        call(job.stored.tend, (job, slot, 0))
