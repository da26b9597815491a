"""Searching with no structure and no screen."""

from typing import Any

import numpy as np

from nearkin.kernels.compiling import kernel, step
from nearkin.kernels.job import Job
from nearkin.kernels.ordering import LANES, first_lanes
from nearkin.kernels.ruler import measure
from nearkin.kernels.shortlist import begin, finish, offer
from nearkin.kernels.vector import (
    by_reference,
    lane_numbers,
    load,
    local_array,
    part,
    reinterpret,
    row_of,
    select,
    splat,
    store,
)

_BLOCK = 16 * LANES


@step
def _sweep(job: Job, first: int, count: int) -> None:
    """Offer a block of rows. Once there is a cutoff, those beyond it are kept off the shortlist."""
    rows, distances = local_array(_BLOCK, np.int32), local_array(_BLOCK, np.float64)
    state = job.lists.states[0]
    for lane in range(0, count, LANES):
        store(rows, lane, reinterpret(lane_numbers(LANES), np.int32) + (first + lane))
        store(distances, lane, splat(-np.inf, LANES))
    if state.cutoff < np.inf:
        query = row_of(job.asked.queries, np.int64(state.query))
        measure(job.stored.ruler, query, part(rows, 0, count), distances)
    for lane in range(0, count, LANES):
        lanes = (load(distances, lane, LANES) <= state.cutoff) & first_lanes(count - lane)
        if lanes:
            lowers = select(lanes, splat(np.float32(0), LANES), np.nan)
            offer(job, 0, load(rows, lane, LANES), lowers, splat(np.float32(np.inf), LANES))


@kernel
def measure_every_row(whole_job: Job, point: Any, start: int, stop: int) -> None:
    """Search the rows from `start` to `stop`."""
    job = by_reference(whole_job)
    for query in range(len(job.asked.queries)):
        begin(job, 0, query, point)
        state = job.lists.states[0]
        state.start, state.stop = max(state.start, start), min(state.stop, stop)
        for first in range(state.start, state.stop, _BLOCK):
            _sweep(job, first, min(_BLOCK, state.stop - first))
        finish(job, 0)
