"""Linking a layer of a graph: candidates from all pairs in small groups, pruned to point all ways."""

from functools import cache
from typing import Any

import numpy as np

from nearkin.kernels.cell_building import find_centre
from nearkin.kernels.codings import Coding
from nearkin.kernels.compiling import kernel, step
from nearkin.kernels.graph_walking import (
    KEYS,
    Trail,
    clear_marks,
    enqueue,
    insert,
    key_of,
    node_of,
    total_of,
)
from nearkin.kernels.node_codes import Codes, fetch_node, probe_node, total_to
from nearkin.kernels.ordering import LANES, first_lanes, lowest_of_both
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.kernels.vector import (
    by_reference,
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
    splat,
    spread,
    store,
)

_PLACE_BITS = 11
MOST_GROUP_ROWS = 1 << _PLACE_BITS
MOST_CANDIDATES = 512
_BINS = 64
_BIN_TILE, _TILE, _TERMS = _BINS * GUESTS, PANEL * GUESTS, 2 * GUESTS
_FARTHEST = np.finfo(np.float32).max
_LEAST = np.float32(2.0**-100)  # leaves room below for a row's place, and is no slow subnormal


@cache
def pairer(coding: Coding) -> Any:
    """A kernel that finds near rows for each row of a group, by the register tile."""
    code_row, code_guest, numbers = coding.code_row, coding.code_guest, coding.numbers

    @step
    def pack(points: Any, centre: Any, panels: Any, codes: Any) -> None:
        words, biases, steps = panels
        notes, word_count = local_array(LANES, np.float32), words.shape[1]
        for row in range(len(points)):
            biases[row], steps[row] = code_row(row_of(points, row), centre, notes, codes)
            own = part(words, row // PANEL * word_count * PANEL + row % PANEL, (word_count - 1) * PANEL + 1)
            for word in range(word_count):
                own[np.uint64(word * PANEL)] = codes[np.uint64(word)]
        for row in range(len(points), -(-len(points) // PANEL) * PANEL):
            biases[row], steps[row] = np.nan, 0

    @kernel
    def pair(points: Any, nodes: Any, centre: Any, panels: Any, codes: Any, slots: Any, out: Any) -> None:
        """Write near nodes of each of `nodes` to its row of `out`, which `slots` gives.

        Each row falls in a bin, and only the nearest in a bin counts: that is quick, and loses little.
        """
        words, biases, steps = panels
        count, size = len(points), len(codes) // GUESTS
        starts, terms = local_array(GUESTS, np.int32), local_array(_TERMS, np.float32)
        tile, bins = local_array(_TILE, np.float32), local_array(_BIN_TILE, np.float32)
        no_doubt, places = local_array(LANES, np.float32), local_array(LANES, np.uint32)
        store(no_doubt, 0, splat(np.float32(0), LANES))
        find_centre(points, 0, count, centre)
        pack(points, centre, panels, codes)
        for first in range(0, count, GUESTS):
            for guest in range(GUESTS):
                row, own = min(first + guest, count - 1), part(codes, guest * size, size)
                starts[guest], terms[guest], terms[GUESTS + guest], _, _, _ = code_guest(
                    row_of(points, row), centre, no_doubt, own
                )
                store(bins, guest * _BINS, splat(_FARTHEST, _BINS))
                prefetch(out, slots[row] * out.shape[1])
            for panel in range(-(-count // PANEL)):
                at = panel * PANEL
                scaled = numbers(words, panel, codes, starts, 2.0) * load(steps, at, PANEL)
                totals = multiply_add(scaled, spread(terms, 0, 1, PANEL), load(biases, at, PANEL))
                totals = maximum(_LEAST, totals + spread(terms, GUESTS, 1, PANEL))
                keys = reinterpret(totals, np.uint32) >> _PLACE_BITS << _PLACE_BITS
                store(tile, 0, keys | (lane_numbers(PANEL) + at))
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
def _rank(codes: Codes, trail: Trail, node: int, queued: int) -> int:
    """Put the nearest queued nodes but the first in the beam, and return its end."""
    end = KEYS
    probe_node(codes, node, trail.probe)
    for turn in range(1, min(queued, LANES)):
        fetch_node(codes, trail.queue[turn])
    for turn in range(1, queued):
        if turn + LANES <= queued:
            fetch_node(codes, trail.queue[turn + LANES - 1])
        other = trail.queue[turn]
        insert(trail.beam, end, key_of(total_to(codes, trail.probe, other), other))
        end = min(end + 1, KEYS + MOST_CANDIDATES)
    return end


@step
def _choose(codes: Codes, trail: Trail, end: int, leeway: float, links: Any) -> int:
    """Link to each candidate that no link is nearer to; then, while there is room, with some leeway."""
    beam, gaps, count = trail.beam, local_array(MOST_CANDIDATES, np.float32), 0
    for at in range(end - KEYS):
        gaps[at] = np.inf  # the total from the candidate to its nearest link
    for factor in 1.0, leeway:
        at = KEYS
        while at < end and count < len(links):
            if gaps[at - KEYS] * factor > total_of(beam[at]):
                links[count], gaps[at - KEYS], count = node_of(beam[at]), 0, count + 1
                probe_node(codes, node_of(beam[at]), trail.probe)
                kept = at + 1
                for later in range(np.uint64(at + 1), np.uint64(end)):
                    key = beam[later]
                    gap = min(gaps[later - np.uint64(KEYS)], total_to(codes, trail.probe, node_of(key)))
                    beam[np.uint64(kept)], gaps[np.uint64(kept - KEYS)] = key, gap
                    kept += gap * leeway > total_of(key)
                end = kept
            at += 1
    return count


@kernel
def prune(
    all_codes: Codes, scratch: Trail, offers: Any, first: int, stop: int, leeway: float, links: Any
) -> None:
    """Link some nodes. The candidates are a node's row of a table, and its run of a list with edges."""
    codes, trail = by_reference(all_codes), by_reference(scratch)
    table, edges, listed = offers
    for node in range(first, stop):
        queued, own = enqueue(trail, 0, node), row_of(links, node)
        for other in row_of(table, node):
            queued = enqueue(trail, queued, other)
        for at in range(edges[node], edges[node + 1]):
            queued = enqueue(trail, queued, listed[at])
        clear_marks(trail, queued)
        for place in range(_choose(codes, trail, _rank(codes, trail, node, queued), leeway, own), len(own)):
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
