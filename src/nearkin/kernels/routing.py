"""Finding the centres nearest to each point, and moving centres to the means of their points."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.codings import Cells, Coding
from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.harvesting import OFFSETS, TERMS, TILE
from nearkin.kernels.ordering import LANES, first_lanes, value_reaching
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.kernels.tiles import tile_steps
from nearkin.kernels.vector import (
    bit_count,
    by_reference,
    compress,
    lane_min,
    load,
    local_array,
    maximum,
    minimum,
    part,
    row_of,
    splat,
    spread,
    store,
    widen,
)

_FARTHEST = np.finfo(np.float32).max


class Routes(NamedTuple):
    """The nearest centres of some points, in no order, and the scratch for finding them."""

    labels: NDArray[np.int32]  # (points, centres wanted)
    squares: NDArray[np.float32]  # the squared distances to them, roughly
    gaps: NDArray[np.float32]  # (GUESTS + 1, centres padded to panels + LANES)
    picks: NDArray[np.int32]  # (centres padded to panels + LANES)
    codes: NDArray[Any]  # (GUESTS * words)


@step
def _ceiling(gaps: Any, count: int, wanted: int, minima: Any) -> Any:
    """A value that `wanted` gaps do not exceed, and few more. It is quicker found among minima of groups."""
    groups = min((4 * wanted + PANEL - 1) // PANEL * PANEL, count)
    for group in range(0, groups, PANEL):
        least = splat(_FARTHEST, PANEL)
        for first in range(group, count, groups):
            least = minimum(least, load(gaps, first, PANEL))
        store(minima, group, least)
    if wanted == 1:
        return lane_min(load(minima, 0, PANEL))
    return value_reaching(minima, groups, wanted, wanted // 2)


@routine
def _choose(centres: Cells, routes: Routes, guest: int, point: int) -> None:
    gaps, near, picks = row_of(routes.gaps, guest), row_of(routes.gaps, GUESTS), routes.picks
    count, wanted = centres.rows.size, routes.labels.shape[1]
    ceiling, found = _ceiling(gaps, count, wanted, near), 0
    for first in range(0, count, LANES):
        some = load(gaps, first, LANES)
        lanes = some <= ceiling
        store(near, found, compress(some, lanes))
        store(picks, found, compress(load(centres.rows, first, LANES), lanes))
        found += bit_count(lanes)
    if found > wanted:
        ceiling = value_reaching(near, found, wanted, 0)
    ties = wanted
    for first in range(0, found, LANES):
        ties -= bit_count((load(near, first, LANES) < ceiling) & first_lanes(found - first))
    labels, squares, kept = row_of(routes.labels, point), row_of(routes.squares, point), 0
    for entry in range(np.uint64(found)):
        if kept == wanted:
            break
        labels[np.uint64(kept)], squares[np.uint64(kept)] = picks[entry], near[entry]
        is_tie = (near[entry] == ceiling) & (ties > 0)
        kept, ties = kept + ((near[entry] < ceiling) | is_tie), ties - is_tie


@cache
def router(coding: Coding) -> tuple[Any, Any]:
    """A routine that routes up to GUESTS points, and a kernel that routes all. The centres are one cell."""
    seat, score, _ = tile_steps(coding)

    @routine
    def route_some(centres: Cells, points: Any, first: int, count: int, routes: Routes) -> None:
        slots, terms = local_array(GUESTS, np.int64), local_array(TERMS, np.float32)
        starts, scores = local_array(GUESTS, np.int32), local_array(TILE, np.float32)
        for guest in range(GUESTS):
            slots[guest], terms[OFFSETS + guest] = first + guest, 0
        seat(centres, 0, points, part(slots, 0, count), routes.codes, starts, terms)
        gaps = routes.gaps
        for panel in range(len(centres.rows)):
            tile = score(centres, panel, routes.codes, starts, terms, 2.0) + spread(terms, OFFSETS, 1, PANEL)
            store(scores, 0, maximum(minimum(tile, _FARTHEST), 0))  # an empty lane is NaN, and becomes far
            for guest in range(GUESTS):
                store(gaps, guest * gaps.shape[1] + panel * PANEL, load(scores, guest * PANEL, PANEL))
        for guest in range(count):
            _choose(centres, routes, guest, first + guest)

    @kernel
    def route(all_centres: Cells, points: Any, all_routes: Routes) -> None:
        centres, routes = by_reference(all_centres), by_reference(all_routes)
        for first in range(0, len(routes.labels), GUESTS):
            route_some(centres, points, first, min(GUESTS, len(routes.labels) - first), routes)

    return route_some, route


@kernel
def add_by_label(points: Any, labels: Any, sums: Any) -> None:
    """Add each point to the float64 sum that its label names."""
    for point in range(len(labels)):
        own, total = row_of(points, point), row_of(sums, labels[point])
        for column in range(0, len(own), LANES):
            store(total, column, load(total, column, LANES) + widen(own, column, LANES))
