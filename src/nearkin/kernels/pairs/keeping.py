"""Keeping the nearest of rows whose true distances are already known. Screened searches use `shortlist`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.ordering import LANES, first_lanes, sort_neighbours
from nearkin.kernels.vector import load_first, lowest_bit, row_of

SLOT = np.dtype(
    [
        ("cutoff", np.float64),  # the radius, or the k-th distance so far ...
        ("last_row", np.int64),  # ... at which only rows before this one are wanted
        ("count", np.int64),
        ("query", np.int64),
        ("start", np.int64),
        ("stop", np.int64),
        ("excluded", np.int64),
        ("mask", np.int64),
    ]
)


class Keeper(NamedTuple):
    """Answers in the making: a slot for each, and usually one slot for each query."""

    k: int  # 0 in a radius search
    slots: NDArray[Any]
    masks: NDArray[np.bool_]  # each says which stored rows are allowed; there are none if all are
    # A list for each slot, and a spare. A radius search has one log instead, of slot << 32 | row.
    distances: NDArray[np.float64]
    rows: NDArray[np.int64]
    logged: NDArray[np.int64]  # one count, which may run past the log's end


@step
def admits(keeper: Keeper, slot: int, row: int) -> Any:
    state = keeper.slots[slot]
    in_scope = state.start <= row < state.stop and row != state.excluded
    return in_scope and (len(keeper.masks) == 0 or keeper.masks[state.mask, row])


@routine
def tidy(keeper: Keeper, slot: int) -> None:
    """Put a slot's list in order, cut it to k, and lower its cutoff."""
    state, k, spare = keeper.slots[slot], keeper.k, len(keeper.slots)
    if k:
        distances, rows = row_of(keeper.distances, slot), row_of(keeper.rows, slot)
        in_order = 1
        while in_order < state.count and distances[in_order - 1] < distances[in_order]:
            in_order += 1
        if in_order < state.count:
            sort_neighbours(
                distances, rows, row_of(keeper.distances, spare), row_of(keeper.rows, spare), state.count
            )
        if state.count >= k:
            state.count, state.cutoff, state.last_row = k, distances[k - 1], rows[k - 1]


@step
def keep(keeper: Keeper, slot: int, distance: float, row: int) -> None:
    state = keeper.slots[slot]
    is_nearer = distance < state.cutoff or (distance == state.cutoff and row < state.last_row)
    if not (is_nearer and admits(keeper, slot, row)):
        return
    if keeper.k:
        keeper.distances[slot, state.count], keeper.rows[slot, state.count] = distance, row
        state.count += 1
        if state.count == keeper.rows.shape[1]:
            tidy(keeper, slot)
    else:
        entry = keeper.logged[0]
        if entry < keeper.rows.shape[1]:
            keeper.distances[0, entry], keeper.rows[0, entry] = distance, slot << 32 | row
        keeper.logged[0] += 1


@step
def lowest_lane(lanes: Any) -> Any:
    """The first of some lanes, and the rest."""
    return lowest_bit(lanes), lanes & (lanes - np.uint64(1))


@routine
def keep_run(keeper: Keeper, slot: int, distances: Any, first_row: int, count: int) -> None:
    """Consider consecutive rows, which come after all that the slot has seen."""
    state = keeper.slots[slot]
    for first in range(max(state.start - first_row, 0), min(state.stop - first_row, count), LANES):
        some = load_first(distances, first, count - first, LANES)
        lanes = some < state.cutoff if state.last_row < first_row + first else some <= state.cutoff
        lanes &= first_lanes(count - first)
        while lanes:
            lane, lanes = lowest_lane(lanes)
            keep(keeper, slot, distances[first + lane], first_row + first + lane)


@kernel
def keep_block(keeper: Keeper, block: Any, first_row: int, count: int) -> None:
    """Consider the distances from each query to `count` consecutive rows."""
    for slot in range(len(keeper.slots)):
        keep_run(keeper, slot, row_of(block, keeper.slots[slot].query), first_row, count)


@kernel
def keep_links(keeper: Keeper, offsets: Any, rows: Any, distances: Any) -> None:
    """Consider the entries of a CSR graph."""
    for slot in range(len(keeper.slots)):
        for entry in range(offsets[slot], offsets[slot + 1]):
            keep(keeper, slot, distances[entry], np.int64(rows[entry]))


@kernel
def write_nearest(keeper: Keeper, distances: Any, rows: Any) -> None:
    for slot in range(len(keeper.slots)):
        tidy(keeper, slot)
        count = keeper.slots[slot].count
        for entry in range(keeper.k):
            distances[slot, entry] = keeper.distances[slot, entry] if entry < count else np.inf
            rows[slot, entry] = keeper.rows[slot, entry] if entry < count else -1
