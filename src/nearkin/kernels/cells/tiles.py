"""Passing a tile of queries, or guests, over the panels of one cell."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.cells.codings import Cells, Coding
from nearkin.kernels.cells.harvesting import (
    BIAS_SHARES,
    CEILINGS,
    GAINS,
    MARGINS,
    MOST_PANELS,
    OFFSETS,
    TERMS,
    TILE,
    WIDTHS,
    harvest,
)
from nearkin.kernels.compiling import step
from nearkin.kernels.job import Job
from nearkin.kernels.ordering import LANES
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.kernels.vector import folded_min, load, local_array, multiply_add, part, spread, store


class TileSteps(NamedTuple):
    seat: Callable[..., Any]  # codes up to GUESTS points for a cell
    score: Callable[..., Any]  # a panel's lower bounds, less each guest's offset
    screen: Callable[..., Any]  # both; offers the rows that are not ruled out, and says if there were any


@cache
def tile_steps(coding: Coding) -> TileSteps:
    code_guest, numbers = coding.code_guest, coding.numbers

    @step
    def seat(cells: Cells, cell: int, points: Any, slots: Any, codes: Any, starts: Any, terms: Any) -> None:
        stride, size = points.shape[1], len(codes) // GUESTS
        centre, notes = part(cells.centres, cell * stride, stride), part(cells.notes, 3 * cell, 3)
        for guest in range(GUESTS):
            starts[guest], terms[GAINS + guest], terms[CEILINGS + guest] = 0, 0, np.nan
        for guest in range(len(slots)):
            point, own = part(points, slots[guest] * stride, stride), part(codes, guest * size, size)
            starts[guest], gain, offset, width, bias_share, margin = code_guest(point, centre, notes, own)
            terms[GAINS + guest], terms[OFFSETS + guest], terms[WIDTHS + guest] = gain, offset, width
            terms[BIAS_SHARES + guest], terms[MARGINS + guest] = bias_share, margin

    @step
    def score(cells: Cells, panel: int, codes: Any, starts: Any, terms: Any, power: float) -> Any:
        scaled = numbers(cells.words, panel, codes, starts, power) * load(cells.steps, panel * PANEL, PANEL)
        return multiply_add(scaled, spread(terms, GAINS, 1, PANEL), load(cells.biases, panel * PANEL, PANEL))

    @step
    def screen(cells: Cells, job: Job, scratch: Any, cell: int, slots: Any, first: int, stop: int) -> bool:
        """`scratch` has the guests' `points`, and room for their `codes` and for a `crop`."""
        starts, terms = local_array(GUESTS, np.int32), local_array(TERMS, np.float32)
        codes = part(scratch.codes, 0, scratch.codes.size)
        seat(cells, cell, scratch.points, slots, codes, starts, terms)
        for guest in range(len(slots)):
            terms[CEILINGS + guest] = job.lists.states[slots[guest]].limit - terms[OFFSETS + guest]
        crop, tile, kept = scratch.crop, local_array(TILE, np.float32), local_array(GUESTS, np.int64)
        for guest in range(GUESTS):
            kept[guest] = guest * MOST_PANELS
        for panel in range(first, stop):
            store(tile, 0, score(cells, panel, codes, starts, terms, job.stored.gauge.power))
            for guest in range(GUESTS):
                scores = load(tile, guest * PANEL, PANEL)
                if folded_min(scores, LANES) <= terms[CEILINGS + guest]:
                    store(crop.scores, kept[guest] * PANEL, scores)
                    crop.panels[np.uint64(kept[guest])] = panel
                    kept[guest] += 1
        has_offered = False
        for guest in range(len(slots)):
            if kept[guest] > guest * MOST_PANELS:
                harvest(cells, job, crop, kept[guest], terms, guest, slots[guest])
                has_offered = True
        return has_offered

    return TileSteps(seat, score, screen)
