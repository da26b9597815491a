"""Passing the rows that a cell's tiles did not rule out to the shortlists, in full vectors."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.cells.codings import Cells
from nearkin.kernels.compiling import routine, step
from nearkin.kernels.job import Job
from nearkin.kernels.ordering import LANES, lowest_of_both
from nearkin.kernels.shortlist import can_presume, offer, presume
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.kernels.vector import bit_count, compress, load, maximum, minimum, multiply_add, splat, store

MOST_CELL_ROWS = 4096
MOST_PANELS = MOST_CELL_ROWS // PANEL
TILE = GUESTS * PANEL
TERMS = 6 * GUESTS
GAINS, OFFSETS, WIDTHS, BIAS_SHARES, MARGINS, CEILINGS = range(0, TERMS, GUESTS)  # see `codings`
_ALL_LANES = np.uint64((1 << LANES) - 1)
_INFINITY = np.float32(np.inf)


class Crop(NamedTuple):
    """The panels of one visit to a cell in which some row may be wanted, and room to sift them."""

    panels: NDArray[np.int64]  # MOST_PANELS for each guest in turn
    scores: NDArray[np.float32]  # for each of those, its rows' lower bounds, less the guest's offset
    hits: NDArray[np.int64]  # (vectors, 2): where a promising vector lies in `scores`, and among the rows
    rows: NDArray[np.int32]
    lowers: NDArray[np.float32]
    uppers: NDArray[np.float32]


@step
def _uppers(cells: Cells, terms: Any, guest: int, lowers: Any, at: int) -> Any:
    uppers = multiply_add(
        load(cells.steps, at, LANES), terms[WIDTHS + guest], lowers + terms[MARGINS + guest]
    )
    return multiply_add(abs(load(cells.biases, at, LANES)), terms[BIAS_SHARES + guest], uppers)


@step
def _lowest_uppers(cells: Cells, crop: Crop, stop: int, terms: Any, guest: int) -> Any:
    """Upper bounds of different rows, in order and nearly the lowest, from minima over strided groups."""
    a = b = c = d = splat(_INFINITY, LANES)
    for entry in range(guest * MOST_PANELS, stop):
        for lane in range(0, PANEL, LANES):
            lowers = load(crop.scores, entry * PANEL + lane, LANES) + terms[OFFSETS + guest]
            uppers = _uppers(cells, terms, guest, lowers, crop.panels[np.uint64(entry)] * PANEL + lane)
            a, b, c, d = b, c, d, minimum(uppers, a)
    lowest = splat(_INFINITY, LANES)
    for minima in a, b, c, d:
        lowest = lowest_of_both(lowest, maximum(minima, 0), _ALL_LANES)
    return lowest


@step
def sift(cells: Cells, job: Job, crop: Crop, stop: int, terms: Any, guest: int, slot: int) -> int:
    """Gather a guest's promising rows, and say how many there are. Its part of the crop ends at `stop`."""
    if can_presume(job, slot):
        presume(job, slot, _lowest_uppers(cells, crop, stop, terms, guest))
    offset, hits, found, sifted = terms[OFFSETS + guest], crop.hits, 0, 0
    ceiling = job.lists.states[slot].limit - offset
    for entry in range(guest * MOST_PANELS, stop):
        first_row = crop.panels[np.uint64(entry)] * PANEL
        for lane in range(0, PANEL, LANES):
            at = entry * PANEL + lane
            hits[np.uint64(found), 0], hits[np.uint64(found), 1] = at, first_row + lane
            found += (load(crop.scores, at, LANES) <= ceiling) != 0
    for hit in range(np.uint64(found)):
        scores, at = load(crop.scores, hits[hit, 0], LANES), hits[hit, 1]
        lanes, lowers = scores <= ceiling, scores + offset
        store(crop.rows, sifted, compress(load(cells.rows, at, LANES), lanes))
        store(crop.lowers, sifted, compress(lowers, lanes))
        store(crop.uppers, sifted, compress(_uppers(cells, terms, guest, lowers, at), lanes))
        sifted += bit_count(lanes)
    store(crop.lowers, sifted, splat(np.float32(np.nan), LANES))
    return sifted


@step
def offer_sifted(job: Job, crop: Crop, sifted: int, slot: int) -> None:
    for first in range(0, sifted, LANES):
        rows, uppers = load(crop.rows, first, LANES), load(crop.uppers, first, LANES)
        offer(job, slot, rows, load(crop.lowers, first, LANES), uppers)


@routine
def harvest(cells: Cells, job: Job, crop: Crop, stop: int, terms: Any, guest: int, slot: int) -> None:
    offer_sifted(job, crop, sift(cells, job, crop, stop, terms, guest, slot), slot)
