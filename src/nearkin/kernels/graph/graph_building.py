"""Linking a layer of a graph: candidates from all pairs in small groups, pruned to point all ways."""

from functools import cache
from typing import Any

import numpy as np

from nearkin.kernels.cells.codings import Coding
from nearkin.kernels.compiling import kernel, step
from nearkin.kernels.graph.graph_walking import Trail, clear_marks, enqueue
from nearkin.kernels.graph.node_codes import (
    FLOATS,
    Codes,
    fetch_nodes,
    probe_node,
    square_and_step,
    totals_to,
    write_signed,
)
from nearkin.kernels.ordering import LANES, first_lanes, lowest_of_both
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.kernels.vector import (
    bit_count,
    by_reference,
    compress,
    lane_min,
    lane_numbers,
    load,
    local_array,
    maximum,
    minimum,
    multiply_add,
    part,
    prefetch,
    reinterpret,
    row_of,
    select,
    splat,
    spread,
    store,
)

_PLACE_BITS = 11
MOST_GROUP_ROWS = 1 << _PLACE_BITS
_ROOM = MOST_GROUP_ROWS + LANES
_INFINITY, _NONE = np.float32(np.inf), np.uint32(2**32 - 1)
_BINS = 64
_AHEAD = 8
_BIN_TILE, _TILE, _TERMS = _BINS * GUESTS, PANEL * GUESTS, 2 * GUESTS
_FARTHEST = np.finfo(np.float32).max
_LEAST = np.float32(2.0**-100)  # leaves room below for a row's place, and is no slow subnormal


@step
def _with_places(totals: Any, places: Any) -> Any:
    """Keys that are ordered as the totals are, to a part in some thousands, and end in their places."""
    return reinterpret(totals, np.uint32) >> _PLACE_BITS << _PLACE_BITS | places


@step
def _pack(codes: Codes, nodes: Any, panels: Any) -> None:
    words, squares, steps = panels
    stored, size = codes.words, words.shape[1]
    for row in range(len(nodes)):
        fetch_nodes(codes, part(nodes, min(row + _AHEAD, len(nodes) - 1), 1))
        node, first = np.int64(nodes[row]), row // PANEL * size * PANEL + row % PANEL
        squares[row], steps[row] = square_and_step(codes, node)
        for word in range(size):
            store(words, first + word * PANEL, load(stored, node * stored.shape[1] + word, 1))
    for row in range(len(nodes), -(-len(nodes) // PANEL) * PANEL):
        squares[row], steps[row] = np.nan, 0


@cache
def pairer(coding: Coding) -> Any:
    """A kernel that finds near nodes for each node of a group, by the register tile."""
    numbers = coding.numbers

    @kernel
    def pair(all_codes: Codes, nodes: Any, panels: Any, guests: Any, slots: Any, out: Any) -> None:
        """Write near nodes of each of `nodes` to its row of `out`, which `slots` gives.

        Each node falls in a bin, and only the nearest in a bin counts: that is quick, and loses little.
        """
        codes, (words, squares, steps) = by_reference(all_codes), panels
        count, size = len(nodes), len(guests) // GUESTS
        starts, terms = local_array(GUESTS, np.int32), local_array(_TERMS, np.float32)
        tile, bins = local_array(_TILE, np.float32), local_array(_BIN_TILE, np.float32)
        places = local_array(LANES, np.uint32)
        _pack(codes, nodes, panels)
        for first in range(0, count, GUESTS):
            for guest in range(GUESTS):
                row = min(first + guest, count - 1)
                starts[guest] = -write_signed(codes, nodes[row], part(guests, guest * size, size))
                terms[guest] = 1 if codes.bits == FLOATS else -2 * steps[row]
                terms[GUESTS + guest] = squares[row]
                store(bins, guest * _BINS, splat(_FARTHEST, _BINS))
                prefetch(out, slots[row] * out.shape[1])
            for panel in range(-(-count // PANEL)):
                at = panel * PANEL
                scaled = numbers(words, panel, guests, starts, 2.0) * load(steps, at, PANEL)
                totals = multiply_add(scaled, spread(terms, 0, 1, PANEL), load(squares, at, PANEL))
                totals = maximum(_LEAST, totals + spread(terms, GUESTS, 1, PANEL))
                store(tile, 0, _with_places(totals, lane_numbers(PANEL) + at))
                for guest in range(GUESTS):
                    bin_at = guest * _BINS + at % _BINS
                    store(bins, bin_at, minimum(load(tile, guest * PANEL, PANEL), load(bins, bin_at, PANEL)))
            for guest in range(min(GUESTS, count - first)):
                best = splat(_FARTHEST, LANES)
                for at in range(guest * _BINS, (guest + 1) * _BINS, LANES):
                    best = lowest_of_both(best, load(bins, at, LANES), first_lanes(LANES))
                store(places, 0, reinterpret(best, np.uint32) & (MOST_GROUP_ROWS - 1))
                near = row_of(out, slots[first + guest])
                for rank in range(len(near)):
                    near[rank] = nodes[min(np.int64(places[rank]), count - 1)]

    return pair


@kernel
def invert(table: Any, skips_own: bool, edges: Any, places: Any) -> None:
    """List the flat places in a table that hold each value: those of v are `places[edges[v]:edges[v + 1]]`.

    `edges` starts as zeros, and has two more entries than there are values.
    """
    for row in range(len(table)):
        for value in row_of(table, row):
            edges[value + 2] += not (skips_own and value == row)
    for value in range(2, len(edges)):
        edges[value] += edges[value - 1]
    for row in range(len(table)):
        for column in range(table.shape[1]):
            value = table[row, column]
            if not (skips_own and value == row):
                places[edges[value + 1]] = row * table.shape[1] + column
                edges[value + 1] += 1


@step
def _nearest_clear(totals: Any, gaps: Any, count: int, factor: float) -> Any:
    """The place of the lowest total that is below `factor` times its gap, or -1."""
    lowest = splat(_NONE, LANES)
    for first in range(0, count, LANES):
        total = load(totals, first, LANES)
        lanes = (total < load(gaps, first, LANES) * factor) & first_lanes(count - first)
        lowest = select(lanes, minimum(_with_places(total, lane_numbers(LANES) + first), lowest), lowest)
    key = lane_min(lowest)
    return -1 if key == _NONE else np.int64(key) & (MOST_GROUP_ROWS - 1)


@step
def _choose(codes: Codes, trail: Trail, queued: int, leeway: float, links: Any) -> int:
    """Of the queued nodes, link the first to each other that no link is nearer to, nearest first.

    Then, while there is room, take those that a link is nearer to by less than the leeway.
    """
    nodes, totals, gaps = (
        local_array(_ROOM, np.int32),
        local_array(_ROOM, np.float32),
        local_array(_ROOM, np.float32),
    )
    count, linked = min(queued - 1, MOST_GROUP_ROWS), 0
    probe_node(codes, trail.queue[0], trail.probe)
    for first in range(0, count, LANES):
        some = part(trail.queue, 1 + first, min(count - first, LANES))
        store(nodes, first, load(trail.queue, 1 + first, LANES))
        store(totals, first, totals_to(codes, trail.probe, some))
        store(gaps, first, splat(_INFINITY, LANES))  # from each candidate to its nearest link
    for factor in np.float32(1), leeway:
        while linked < len(links):
            best = _nearest_clear(totals, gaps, count, factor)
            if best < 0:
                break
            links[linked], gaps[best], linked, kept = nodes[best], 0, linked + 1, 0
            probe_node(codes, nodes[best], trail.probe)
            for first in range(0, count, LANES):
                some = part(nodes, first, min(count - first, LANES))
                gap = minimum(totals_to(codes, trail.probe, some), load(gaps, first, LANES))
                total = load(totals, first, LANES)
                lanes = (total < gap * leeway) & first_lanes(len(some))
                store(nodes, kept, compress(load(nodes, first, LANES), lanes))
                store(totals, kept, compress(total, lanes))
                store(gaps, kept, compress(gap, lanes))
                kept += bit_count(lanes)
            count = kept
    return linked


@kernel
def prune(
    all_codes: Codes, scratch: Trail, offers: Any, first: int, stop: int, leeway: float, links: Any
) -> None:
    """Link some nodes. The candidates are a node's row of a table, and its run of a list with edges."""
    codes, trail = by_reference(all_codes), by_reference(scratch)
    table, edges, listed = offers
    for node in range(first, stop):
        trail.queue[0], own = node, row_of(links, node)
        queued = enqueue(trail, enqueue(trail, 0, part(trail.queue, 0, 1)), row_of(table, node))
        queued = enqueue(trail, queued, part(listed, edges[node], edges[node + 1] - edges[node]))
        clear_marks(trail, queued)
        fetch_nodes(codes, part(trail.queue, 0, min(queued, MOST_GROUP_ROWS)))
        for place in range(_choose(codes, trail, queued, np.float32(leeway), own), len(own)):
            own[place] = node


@step
def _spare_place(links: Any, parents: Any, host: int) -> int:
    """The first empty place among a node's links; or else the last whose node is reached without it."""
    spare = -1
    for place in range(links.shape[1]):
        if links[host, place] == host:
            return place
        spare = place if parents[links[host, place]] != host else spare
    return spare


@kernel
def connect(links: Any, roots: int, leaders: Any, parents: Any, stack: Any) -> None:
    """Make every node reachable from the first `roots`, each from as near as may be. `parents` is all -1."""
    for node in range(roots):
        parents[node], stack[node] = node, node
    height = roots
    for node in range(len(links)):
        if parents[node] < 0:
            host = leaders[node] if leaders[node] < node else node - 1
            for place in range(links.shape[1] - 1, -1, -1):
                host = links[node, place] if parents[links[node, place]] >= 0 else host
            while _spare_place(links, parents, host) < 0:
                host = links[host, node % links.shape[1]]
            links[host, _spare_place(links, parents, host)] = node
            parents[node], stack[0], height = host, node, 1
        while height:
            height -= 1
            reached = stack[height]
            for link in row_of(links, reached):
                if parents[link] < 0:
                    parents[link], stack[height], height = reached, link, height + 1
                    prefetch(links, link * links.shape[1])
