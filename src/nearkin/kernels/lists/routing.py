"""Finding the centres nearest to each point, and the other steps of sorting points into lists."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.cells.codings import Cells, Coding
from nearkin.kernels.cells.harvesting import OFFSETS, TERMS, TILE
from nearkin.kernels.cells.tiles import tile_steps
from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.ordering import LANES, value_reaching
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.kernels.vector import (
    bit_count,
    by_reference,
    compress,
    lane_min,
    lane_sum,
    load,
    local_array,
    maximum,
    minimum,
    multiply_add,
    part,
    reinterpret,
    row_of,
    splat,
    spread,
    store,
    store_first,
    widen,
)

_FARTHEST = np.finfo(np.float32).max
_ZERO = np.float32(0)
_ALIGNMENT_COST = np.float32(2)


class Routes(NamedTuple):
    """The centres near some points, the nearest first, and the scratch for finding them.

    A point with many centres about as near as its nearest needs more of them. So it takes centres, `least`
    or more, until their number times (the last one's square / the first one's square) ** 4 reaches `quota`.
    """

    labels: NDArray[np.int32]  # (points, the most centres that one takes)
    squares: NDArray[np.float32]  # the squared distances to them, roughly
    counts: NDArray[np.int32]  # how many each point took
    least: int
    quota: float
    gaps: NDArray[np.float32]  # (panels of centres, GUESTS, PANEL)
    near: NDArray[np.float32]  # the gaps that may be taken, with a vector to spare ...
    picks: NDArray[np.int32]  # ... and their labels
    codes: NDArray[Any]  # (GUESTS * words)


@step
def _bounds(routes: Routes, guest: int) -> Any:
    """The least gap, and one that enough do not exceed. That is quicker found among minima of groups."""
    wanted, panels = routes.labels.shape[1], len(routes.gaps)
    groups, lowest = min((4 * wanted + PANEL - 1) // PANEL, panels), splat(_FARTHEST, PANEL)
    for group in range(groups):
        minima = splat(_FARTHEST, PANEL)
        for panel in range(group, panels, groups):
            minima = minimum(minima, load(routes.gaps, panel * TILE + guest * PANEL, PANEL))
        store(routes.near, group * PANEL, minima)
        lowest = minimum(lowest, minima)
    nearest = lane_min(lowest)
    return nearest, value_reaching(
        routes.near, groups * PANEL, wanted, wanted // 2
    ) if wanted > 1 else nearest


@step
def _gather(centres: Cells, routes: Routes, guest: int, ceiling: Any) -> int:
    found = 0
    for panel in range(len(routes.gaps)):
        at = panel * TILE + guest * PANEL
        if load(routes.gaps, at, PANEL) <= ceiling:
            for lane in range(0, PANEL, LANES):
                some = load(routes.gaps, at + lane, LANES)
                lanes = some <= ceiling
                store(routes.near, found, compress(some, lanes))
                store(routes.picks, found, compress(load(centres.rows, panel * PANEL + lane, LANES), lanes))
                found += bit_count(lanes)
    store(routes.near, found, splat(np.float32(np.nan), LANES))
    return found


@step
def _last_band(routes: Routes, found: int, nearest: Any, ceiling: Any) -> Any:
    """Two gaps, between which lies the last centre to take and none that is farther."""
    most, low, high = (
        routes.labels.shape[1],
        reinterpret(nearest, np.int32) + 0,
        reinterpret(ceiling, np.int32) + 0,
    )
    up_to_low, up_to_high = 0, found
    while high - low > 1 and up_to_high > max(up_to_low + 1, routes.least):
        middle = (low + high) >> 1
        trial, reached = reinterpret(np.int32(middle), np.float32), 0
        for first in range(0, found, LANES):
            reached += bit_count(load(routes.near, first, LANES) <= trial)
        contrast = (trial / nearest) * (trial / nearest)
        is_enough = (reached >= most) | (reached >= routes.least) & (
            reached * contrast * contrast >= routes.quota
        )
        low, up_to_low = (low, up_to_low) if is_enough else (middle, reached)
        high, up_to_high = (middle, reached) if is_enough else (high, up_to_high)
    return reinterpret(np.int32(low), np.float32), reinterpret(np.int32(high), np.float32)


@routine
def _choose(centres: Cells, routes: Routes, guest: int, point: int) -> None:
    nearest, ceiling = _bounds(routes, guest)
    found = _gather(centres, routes, guest, ceiling)
    low, high = _last_band(routes, found, nearest, ceiling)
    labels, squares, taken = row_of(routes.labels, point), row_of(routes.squares, point), 0
    # Ties go by place, so the empty lanes, which are last and farthest, are never taken.
    for above, up_to in (np.float32(-1), nearest), (nearest, low), (low, high):
        for first in range(0, found, LANES):
            some = load(routes.near, first, LANES)
            lanes = (above < some) & (some <= up_to)
            count = min(bit_count(lanes), len(labels) - taken)
            store_first(labels, taken, count, compress(load(routes.picks, first, LANES), lanes))
            store_first(squares, taken, count, compress(some, lanes))
            taken += count
    routes.counts[point] = taken


@cache
def router(coding: Coding) -> tuple[Any, Any]:
    """A routine that routes up to GUESTS points, and a kernel that routes all. The centres are one cell."""
    seat, score, _ = tile_steps(coding)

    @routine
    def route_some(centres: Cells, points: Any, place: int, count: int, routes: Routes, first: int) -> None:
        """The points start at `place`, and their routes at `first`."""
        slots, terms = local_array(GUESTS, np.int64), local_array(TERMS, np.float32)
        starts = local_array(GUESTS, np.int32)
        for guest in range(GUESTS):
            slots[guest], terms[OFFSETS + guest] = place + guest, 0
        seat(centres, 0, points, part(slots, 0, count), routes.codes, starts, terms)
        for panel in range(len(routes.gaps)):
            tile = score(centres, panel, routes.codes, starts, terms, 2.0) + spread(terms, OFFSETS, 1, PANEL)
            store(routes.gaps, panel * TILE, maximum(minimum(tile, _FARTHEST), 0))  # NaN becomes far
        for guest in range(count):
            _choose(centres, routes, guest, first + guest)

    @kernel
    def route(all_centres: Cells, points: Any, all_routes: Routes) -> None:
        centres, routes = by_reference(all_centres), by_reference(all_routes)
        for first in range(0, len(routes.labels), GUESTS):
            route_some(centres, points, first, min(GUESTS, len(routes.labels) - first), routes, first)

    return route_some, route


@kernel
def add_by_label(points: Any, labels: Any, sums: Any) -> None:
    """Add each point to the float64 sum that its label names."""
    for point in range(len(labels)):
        own, total = row_of(points, point), row_of(sums, labels[point])
        for column in range(0, len(own), LANES):
            store(total, column, load(total, column, LANES) + widen(own, column, LANES))


@kernel
def choose_second_lists(points: Any, centres: Any, labels: Any, seconds: Any, losses: Any) -> None:
    """For each point, the best of its other centres, and how poorly that would serve it next to the first.

    A query misses the first list when it lies far out along the point's residual. So the second should be
    near, but in another direction (SOAR: Sun, Simcha, Dopson, Guo and Kumar, 2023).
    """
    for point in range(len(labels)):
        own, home = row_of(points, point), row_of(centres, labels[point, 0])
        square, seconds[point], losses[point] = _ZERO, -1, np.inf
        for place in range(labels.shape[1]):
            other = row_of(centres, labels[point, place])
            squares = products = splat(_ZERO, LANES)
            for column in range(0, len(own), LANES):
                gaps = load(own, column, LANES) - load(other, column, LANES)
                squares = multiply_add(gaps, gaps, squares)
                products = multiply_add(gaps, load(own, column, LANES) - load(home, column, LANES), products)
            if place == 0:
                square = lane_sum(squares)
                continue
            alignment = lane_sum(products) / square
            loss = lane_sum(squares) / square + _ALIGNMENT_COST * alignment * alignment
            if loss < losses[point]:
                seconds[point], losses[point] = labels[point, place], loss


@kernel
def place_by_label(labels: Any, ends: Any, places: Any) -> None:
    """Give each label the next place of its list, which `ends` holds. A negative label has no list."""
    for entry in range(len(labels)):
        if labels[entry] >= 0:
            places[ends[np.uint64(labels[entry])]] = entry
            ends[np.uint64(labels[entry])] += 1
