"""Searching inverted lists: all the queries of a batch that probe a list scan it together."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.codings import LIKELY_DOT_PRODUCTS, Cells, Coding
from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.harvesting import MOST_PANELS, Crop
from nearkin.kernels.job import Job
from nearkin.kernels.routing import Routes, router
from nearkin.kernels.shortlist import begin, fetch_shortlist, finish
from nearkin.kernels.target import GUESTS
from nearkin.kernels.tiles import tile_steps
from nearkin.kernels.vector import by_reference, part, row_of


class Probes(NamedTuple):
    """Scratch for a batch of queries."""

    points: NDArray[np.float32]
    routes: Routes
    ends: NDArray[np.int64]  # (lists + 2): list c is probed by `guests[ends[c]:ends[c + 1]]`
    guests: NDArray[np.int64]
    codes: NDArray[np.int32]  # (GUESTS * words)
    crop: Crop


@step
def _invert(labels: Any, ends: Any, guests: Any) -> None:
    for cell in range(len(ends)):
        ends[cell] = 0
    for label in part(labels, 0, labels.size):
        ends[np.uint64(label + 2)] += 1
    for cell in range(2, len(ends)):
        ends[cell] += ends[cell - 1]
    for slot in range(len(labels)):
        for label in row_of(labels, slot):
            guests[np.uint64(ends[np.uint64(label + 1)])] = slot
            ends[np.uint64(label + 1)] += 1


@cache
def inviter(coding: Coding) -> Any:
    """The kernel that starts each query's shortlist, and works out which queries probe each list."""
    route_some = router(coding)[0]

    @kernel
    def invite(all_centres: Cells, whole_job: Job, scratch: Probes) -> None:
        centres, job, probes = by_reference(all_centres), by_reference(whole_job), by_reference(scratch)
        count = len(job.asked.queries)
        for first in range(0, count, GUESTS):
            for slot in range(first, min(first + GUESTS, count)):
                begin(job, slot, slot, row_of(probes.points, slot))
            route_some(centres, probes.points, first, min(GUESTS, count - first), probes.routes)
        _invert(probes.routes.labels, probes.ends, probes.guests)

    return invite


_screen = tile_steps(LIKELY_DOT_PRODUCTS).screen


@routine
def _visit(cells: Cells, job: Job, probes: Probes, cell: int, slots: Any) -> None:
    """Pass one tile of guests over a list."""
    stop = cells.first_panels[cell + 1]
    for first in range(cells.first_panels[cell], stop, MOST_PANELS):
        _screen(cells, job, probes, cell, slots, first, min(first + MOST_PANELS, stop))


@kernel
def scan_lists(all_cells: Cells, whole_job: Job, scratch: Probes) -> None:
    cells, job, probes = by_reference(all_cells), by_reference(whole_job), by_reference(scratch)
    for cell in range(len(cells.centres)):
        stop = probes.ends[cell + 1]
        for first in range(probes.ends[cell], stop, GUESTS):
            _visit(cells, job, probes, cell, part(probes.guests, first, min(GUESTS, stop - first)))
    count = len(job.asked.queries)
    for slot in range(count):
        fetch_shortlist(job, min(slot + 1, count - 1))
        finish(job, slot)
