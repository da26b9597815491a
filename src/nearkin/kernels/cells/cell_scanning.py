"""Brute force, cell by cell: the queries that a cell could serve share each pass of the register tile."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.cells.codings import Cells, Coding, floats
from nearkin.kernels.cells.harvesting import MOST_PANELS, TILE, Crop
from nearkin.kernels.cells.tiles import tile_steps
from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.job import NODES, SCREENED, Job
from nearkin.kernels.ordering import LANES, first_lanes, value_reaching
from nearkin.kernels.shortlist import begin, finish
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.kernels.vector import (
    bit_count,
    by_reference,
    compress,
    lane_max,
    lane_numbers,
    load,
    load_first,
    local_array,
    part,
    reinterpret,
    row_of,
    splat,
    store,
)

_PANEL_EDGES = MOST_PANELS + 2
_FARTHEST = np.finfo(np.float32).max


class Visits(NamedTuple):
    """Scratch for a batch of queries. Each array has room for a tile, or a vector, of spare ones."""

    points: NDArray[np.float32]
    gaps: NDArray[np.float32]  # (cells, queries): distances to the centres
    tile_gaps: NDArray[np.float32]  # (GUESTS, cells padded to panels): the same, as the tile gives them
    bands: NDArray[np.float32]  # (4, queries): each round visits the cells whose gap lies in the next band
    reaches: NDArray[np.float32]  # how far from each query a wanted row can be
    guests: NDArray[np.int32]  # (3, queries): those that visit a cell, their first panels, and both in order
    codes: NDArray[Any]  # (GUESTS, words)
    crop: Crop


@step
def _order_guests(guests: Any, count: int, panels: int) -> None:
    """Guests that need the same panels should share a tile."""
    starts = local_array(_PANEL_EDGES, np.int32)
    for panel in range(panels + 1):
        starts[panel] = 0
    for guest in range(count):
        starts[guests[1, guest] + 1] += 1
    for panel in range(panels):
        starts[panel + 1] += starts[panel]
    for guest in range(count):
        guests[2, starts[guests[1, guest]]] = guest
        starts[guests[1, guest]] += 1


@step
def _invite(cells: Cells, visits: Visits, cell: int, count: int, turn: int, growth: Any) -> int:
    """List the queries that visit a cell in this round. Rows within gap - reach of its centre are too far."""
    first, stop = cells.first_panels[cell], cells.first_panels[cell + 1]
    outermost, invited = cells.radii[stop - 1] * growth, 0
    gaps, after, until = row_of(visits.gaps, cell), row_of(visits.bands, turn), row_of(visits.bands, turn + 1)
    for slot in range(0, count, LANES):
        some, reaches = load(gaps, slot, LANES), load(visits.reaches, slot, LANES)
        lanes = (load(after, slot, LANES) < some) & (some <= load(until, slot, LANES))
        lanes &= (some <= (reaches + outermost) * growth) & first_lanes(count - slot)
        store(visits.guests, invited, compress(reinterpret(lane_numbers(LANES), np.int32) + slot, lanes))
        invited += bit_count(lanes)
    for guest in range(invited):
        slot, skipped = visits.guests[0, guest], 0
        for panel in range(first, stop - 1, LANES):
            radii = load_first(cells.radii, panel, stop - 1 - panel, LANES)
            too_near = (radii * growth + visits.reaches[slot]) * growth < gaps[slot]
            skipped += bit_count(too_near & first_lanes(stop - 1 - panel))
        visits.guests[1, guest] = skipped
    if invited:
        _order_guests(visits.guests, invited, stop - first)
    return invited


@step
def _set_bands(cells: Cells, job: Job, visits: Visits, slot: int, gaps: Any, share: int, shares: int) -> None:
    """The nearest cell comes first, then a few more, so that the query's limit is soon tight."""
    count, k = len(cells.centres), job.lists.k
    for cell in range(count if shares > 1 else 0):
        gaps[cell] = gaps[cell] if cell % shares == share else np.inf
    for cell in range(count):
        visits.gaps[np.uint64(cell), np.uint64(slot)] = gaps[np.uint64(cell)]
    near = min(4 + 8 * k * count // cells.rows.size, (count - share - 1) // shares + 1)
    visits.bands[0, slot], visits.bands[3, slot] = -1, _FARTHEST
    for band, wanted in (1, 1), (2, near):
        gap = value_reaching(gaps, count, wanted, wanted // 2) if k else -1
        visits.bands[band, slot] = max(visits.bands[band - 1, slot], min(gap, _FARTHEST))


@cache
def scanner(coding: Coding) -> Any:
    """The search kernel for a coding. It scans every `shares`-th cell, so that threads can split the rows."""
    root, screen = coding.norm.root, tile_steps(coding).screen
    totals_to_centres = floats(coding.norm).numbers

    @step
    def reach(job: Job, slot: int) -> Any:
        limit = job.lists.states[slot].limit
        return lane_max(root(splat(limit, LANES), job.stored.gauge.power)) if limit < np.inf else limit

    @routine
    def plan(cells: Cells, job: Job, visits: Visits, count: int, share: int, shares: int) -> None:
        """Measure the gaps from each query to the centres, a tile of queries at a time."""
        stride, power, tile = visits.points.shape[1], job.stored.gauge.power, local_array(TILE, np.float32)
        for first in range(0, count, GUESTS):
            points = part(visits.points, first * stride, GUESTS * stride)
            for panel in range(len(cells.centre_panels)):
                totals = totals_to_centres(cells.centre_panels, panel, points, tile, power)
                store(tile, 0, root(totals, power))
                for guest in range(GUESTS):
                    store(row_of(visits.tile_gaps, guest), panel * PANEL, load(tile, guest * PANEL, PANEL))
            for slot in range(first, min(first + GUESTS, count)):
                _set_bands(cells, job, visits, slot, row_of(visits.tile_gaps, slot - first), share, shares)
                visits.reaches[slot] = reach(job, slot)

    @step
    def visit(cells: Cells, job: Job, visits: Visits, cell: int, first_guest: int, count: int) -> int:
        """Pass one tile of guests over a cell's panels."""
        slots = local_array(GUESTS, np.int64)
        for guest in range(count):
            slots[guest] = visits.guests[0, visits.guests[2, first_guest + guest]]
        first = cells.first_panels[cell] + visits.guests[1, visits.guests[2, first_guest]]
        stop = cells.first_panels[cell + 1]
        has_offered = screen(cells, job, visits, cell, part(slots, 0, count), first, stop)
        for guest in range(count if has_offered else 0):
            visits.reaches[slots[guest]] = reach(job, slots[guest])
        return (stop - first) * PANEL * count

    @kernel
    def scan(all_cells: Cells, whole_job: Job, scratch: Visits, share: int, shares: int) -> None:
        cells, job, visits = by_reference(all_cells), by_reference(whole_job), by_reference(scratch)
        stride, batch, tally = visits.points.shape[1], len(job.lists.states), job.lists.tally
        for first in range(0, len(job.asked.queries), batch):
            count = min(batch, len(job.asked.queries) - first)
            for slot in range(count):
                begin(job, slot, first + slot, part(visits.points, slot * stride, stride))
            plan(cells, job, visits, count, share, shares)
            for turn in range(0 if job.lists.k else 2, 3):
                for cell in cells.order:
                    if shares > 1 and cell % shares != share:
                        continue
                    invited = _invite(cells, visits, cell, count, turn, np.float32(job.stored.gauge.growth))
                    tally[NODES] += invited
                    for guest in range(0, invited, GUESTS):
                        tally[SCREENED] += visit(
                            cells, job, visits, cell, guest, min(GUESTS, invited - guest)
                        )
            for slot in range(count):
                finish(job, slot)

    return scan
