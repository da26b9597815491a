"""What every search of inverted lists does first and last: inviting queries to lists, and answering."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.cells.codings import Cells, Coding, quantise
from nearkin.kernels.cells.harvesting import Crop
from nearkin.kernels.compiling import kernel, step
from nearkin.kernels.job import Job
from nearkin.kernels.lists.routing import Routes, router
from nearkin.kernels.shortlist import begin, fetch_shortlist, finish
from nearkin.kernels.target import GUESTS
from nearkin.kernels.vector import by_reference, part, reinterpret, row_of


class Probes(NamedTuple):
    """Scratch for a batch of queries, each of which has a slot."""

    points: NDArray[np.float32]  # of all the queries; if they are coded once, of GUESTS at a time
    anchor: NDArray[np.float32]  # from which the queries are coded once; empty if each list codes its own
    coded: NDArray[np.int32]  # (queries, words)
    summaries: NDArray[np.float32]  # (queries, 4): the square, step, sum and error of those codes
    routes: Routes
    ends: NDArray[np.int64]  # (lists + 2): list c is probed by `guests[ends[c]:ends[c + 1]]`
    guests: NDArray[np.int32]
    visited: NDArray[np.uint8]  # (queries, bytes): a bit for each list that a query probes
    order: NDArray[np.int32]  # the slots by nearest list, since such queries measure the same rows
    crop: Crop


@step
def _invert(probes: Probes, count: int) -> None:
    routes, ends, placed = probes.routes, probes.ends, 0
    for cell in range(len(ends)):
        ends[cell] = 0
    for slot in range(count):
        visited = row_of(probes.visited, slot)
        for byte in range(len(visited)):
            visited[byte] = 0
        for label in part(row_of(routes.labels, slot), 0, routes.counts[slot]):
            ends[np.uint64(label + 2)] += 1
            visited[np.uint64(label >> 3)] |= 1 << (label & 7)
    for cell in range(2, len(ends)):
        ends[cell] += ends[cell - 1]
    # A query is entered as ~slot in its nearest list, until the order has been read off.
    for slot in range(count):
        for place in range(routes.counts[slot]):
            end = np.uint64(routes.labels[slot, place] + 1)
            probes.guests[np.uint64(ends[end])] = slot if place else ~slot
            ends[end] += 1
    for entry in range(ends[-1]):
        slot = probes.guests[entry]
        probes.guests[entry] = probes.order[np.uint64(placed)] = max(slot, ~slot)
        placed += slot < 0


@cache
def inviter(coding: Coding) -> Any:
    """The kernel that starts each query's shortlist, and works out which queries probe each list."""
    route_some = router(coding)[0]

    @kernel
    def invite(all_centres: Cells, whole_job: Job, scratch: Probes) -> None:
        centres, job, probes = by_reference(all_centres), by_reference(whole_job), by_reference(scratch)
        count, summaries = len(job.asked.queries), probes.summaries
        for first in range(0, count, GUESTS):
            place, guests = 0 if len(probes.anchor) else first, min(GUESTS, count - first)
            for slot in range(first, first + guests):
                point = row_of(probes.points, place + slot - first)
                begin(job, slot, slot, point)
                if len(probes.anchor):
                    square, size, total, _, error = quantise(
                        point, probes.anchor, 127, 0, row_of(probes.coded, slot)
                    )
                    own = row_of(summaries, slot)
                    own[0], own[1], own[2], own[3] = (
                        square,
                        size,
                        reinterpret(np.int32(total), np.float32),
                        error,
                    )
            route_some(centres, probes.points, place, guests, probes.routes, first)
        _invert(probes, count)

    return invite


@kernel
def answer(whole_job: Job, order: Any) -> None:
    job = by_reference(whole_job)
    count = len(job.asked.queries)
    for turn in range(count):
        fetch_shortlist(job, np.int64(order[min(turn + 1, count - 1)]))
        finish(job, np.int64(order[turn]))
