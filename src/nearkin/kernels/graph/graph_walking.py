"""The walk down a graph's layers, towards a point."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.graph.node_codes import Codes, Probe, doubt_of, fetch_nodes, probe_point, totals_to
from nearkin.kernels.job import SCREENED, Job
from nearkin.kernels.ordering import LANES, first_lanes
from nearkin.kernels.shortlist import begin, finish, first_admitted_copy, offer
from nearkin.kernels.vector import (
    by_reference,
    load,
    local_array,
    lowest_bit,
    maximum,
    minimum,
    part,
    prefetch_far,
    reinterpret,
    row_of,
    store,
)

# A beam is an ordered array of keys: a total's bits, then a node, then two flags. Zeros lead up to its
# first key, at KEYS. Its tip is a place before which all keys are expanded, its end, how many of its keys
# are not barred, and the limit on new ones.
KEYS = 8
SPARE_KEYS = LANES + KEYS  # at its end
_EFFORT_PER_ENTRY = 64
_EXPANDED, _BARRED = np.uint64(1), np.uint64(2)
_NODE_SHIFT, _TOTAL_SHIFT = np.uint64(2), np.uint64(33)
_NO_KEY = np.uint64(2**64 - 1)
_IN_SCOPE, _OUT_OF_SCOPE, _SHUNNED = range(3)
_SOON = 3  # a key that lands within so many places of the next to be expanded has its links fetched


class Layers(NamedTuple):
    """A layer is the first so many nodes. Those of the smallest are all tried, so it has no links."""

    sizes: NDArray[np.int64]  # rising
    links: NDArray[np.int32]  # (nodes of each layer in turn, degree); a node's own number ends its links
    rows: NDArray[np.int32]  # per node


class Trail(NamedTuple):
    """Scratch for one walk at a time."""

    point: NDArray[np.float32]
    probe: Probe
    marks: NDArray[np.uint64]  # a bit per node, all clear between walks
    queue: NDArray[np.int32]  # the marked nodes, and a spare vector
    beam: NDArray[np.uint64]


class Request(NamedTuple):
    layers: Layers
    codes: Codes
    job: Job
    trail: Trail
    effort: int


@step
def _key_of(total: Any, node: int) -> Any:
    return np.uint64(reinterpret(total, np.uint32)) << _TOTAL_SHIFT | np.uint64(node) << _NODE_SHIFT


@step
def _node_of(key: Any) -> Any:
    return np.int64(key >> _NODE_SHIFT) & 0x7FFFFFFF


@step
def _total_of(key: Any) -> Any:
    return reinterpret(np.uint32(key >> _TOTAL_SHIFT), np.float32)


@step
def _insert(beam: Any, end: int, key: Any) -> int:
    """Add a key to those before `end`. Returns a place at or shortly before its own."""
    beam[np.uint64(end)], at = _NO_KEY, end & -KEYS
    while True:
        store(beam, at, minimum(load(beam, at, KEYS), maximum(load(beam, at - 1, KEYS), key)))
        if beam[np.uint64(at - 1)] <= key:
            return at
        at -= KEYS


@step
def enqueue(trail: Trail, queued: int, nodes: Any) -> Any:
    """Queue and mark the nodes that are not marked. Returns the queue's length."""
    marks, queue, length = trail.marks, trail.queue, np.uint64(queued)
    for node in nodes:
        word, bit = np.uint64(np.uint32(node) >> 6), np.uint64(1) << np.uint64(node & 63)
        marked = marks[word]
        marks[word], queue[length] = marked | bit, node
        length += np.uint64(marked & bit == 0)
    return np.int64(length)


@step
def clear_marks(trail: Trail, queued: int) -> None:
    marks = trail.marks
    for node in part(trail.queue, 0, queued):
        marks[np.uint64(np.uint32(node) >> 6)] = 0


@step
def _next_unexpanded(beam: Any, at: int, end: int) -> int:
    while at < end:
        lanes = (load(beam, at, KEYS) & _EXPANDED) == 0
        if lanes:
            return min(at + lowest_bit(lanes), end)
        at += KEYS
    return end


@step
def _fetch_links(links: Any, row: int) -> None:
    prefetch_far(links, row * links.shape[1])
    prefetch_far(links, (row + 1) * links.shape[1] - 1)


@step
def _expand(links: Any, first_link: int, trail: Trail, cursor: int, end: int, queued: int) -> Any:
    """Queue the links of the key at the cursor. Returns the next cursor and the queue's length."""
    beam = trail.beam
    node = _node_of(beam[np.uint64(cursor)])
    beam[np.uint64(cursor)] |= _EXPANDED
    cursor = _next_unexpanded(beam, cursor + 1, end)
    if cursor < end:
        _fetch_links(links, first_link + _node_of(beam[np.uint64(cursor)]))
    own = row_of(links, first_link + node)
    is_short = len(own) > LANES and own[LANES] == node
    return cursor, enqueue(trail, queued, part(own, 0, LANES if is_short else len(own)))


@step
def _trim(beam: Any, end: int, surplus: int) -> int:
    """Drop a surplus key, and then the barred ones from the end. Returns the new end."""
    end -= surplus
    while beam[np.uint64(end - 1)] & _BARRED:
        end -= 1
    return end


def _walker(standing_of: Any) -> Any:
    @step
    def admit(layers: Layers, codes: Codes, trail: Trail, job: Any, nodes: Any, effort: int, tip: Any) -> Any:
        """Put those of a few nodes that belong there in the beam, and return its new tip."""
        cursor, end, admitted, limit = tip
        beam, totals = trail.beam, local_array(LANES, np.float32)
        some = totals_to(codes, trail.probe, nodes)
        store(totals, 0, some)
        lanes = (reinterpret(some, np.uint32) <= limit >> _TOTAL_SHIFT) & first_lanes(len(nodes))
        soon = beam[np.uint64(min(cursor + _SOON, end - 1))] if cursor < end else _NO_KEY
        last_links = len(layers.links) - len(layers.rows)
        while lanes:
            lane = np.uint64(lowest_bit(lanes))
            lanes &= lanes - np.uint64(1)
            node = np.int64(nodes[lane])
            key = _key_of(totals[lane], node)
            _fetch_links(layers.links, last_links + node if key < soon else 0)
            standing = standing_of(layers, job, node) if key < limit else _SHUNNED
            if standing != _SHUNNED:
                cursor = min(cursor, _insert(beam, end, key if standing == _IN_SCOPE else key | _BARRED))
                end, admitted = end + 1, admitted + (standing == _IN_SCOPE)
                if admitted >= effort:
                    end, admitted = _trim(beam, end, admitted - effort), effort
                    limit = beam[np.uint64(end - 1)]
        return cursor, end, admitted, limit

    @routine
    def walk(layers: Layers, codes: Codes, trail: Trail, effort: int, job: Any) -> Any:
        """Fill the beam with the nearest `effort` nodes that are not barred, and the barred among them.

        Returns the beam's end and how many nodes were tried. A beam that overflows is emptied.
        """
        beam, queue = trail.beam, trail.queue
        queued = scored = admitted = first_link = 0
        end, limit = KEYS, _NO_KEY
        for node in range(layers.sizes[0]):
            queue[queued] = node
            queued = enqueue(trail, queued, part(queue, queued, 1))
        for layer in range(len(layers.sizes)):
            # An entry layer is left once its best few nodes are expanded.
            cursor, is_last = KEYS, layer == len(layers.sizes) - 1
            reach = KEYS if layer == 0 else len(beam) if is_last else KEYS + 1 + effort // _EFFORT_PER_ENTRY
            for at in range(KEYS, end, KEYS):
                store(beam, at, load(beam, at, KEYS) & ~_EXPANDED)
            while True:
                waiting, cursor = queued, _next_unexpanded(beam, cursor, end)
                while cursor < min(end, reach) and queued - waiting < (LANES if is_last else 1):
                    cursor, queued = _expand(layers.links, first_link, trail, cursor, end, queued)
                fetch_nodes(codes, part(queue, waiting, queued - waiting))
                if scored == queued:
                    break
                # In the last layer, the nodes that were waiting are scored while these come from memory.
                due = waiting if is_last else queued
                for first in range(scored, due, LANES):
                    if end + SPARE_KEYS > len(beam):
                        clear_marks(trail, queued)
                        return KEYS, queued
                    nodes, tip = part(queue, first, min(due - first, LANES)), (cursor, end, admitted, limit)
                    cursor, end, admitted, limit = admit(layers, codes, trail, job, nodes, effort, tip)
                scored = due
            first_link += layers.sizes[layer] if layer else 0
        clear_marks(trail, queued)
        return end, queued

    return walk


@step
def _unrestricted(_layers: Layers, _job: Any, _node: int) -> int:
    return _IN_SCOPE


@step
def _by_scope(layers: Layers, job: Job, node: int) -> int:
    """A row that is left out is not even passed through: its links would give its neighbours away."""
    if len(job.stored.allowed) == 0 and len(job.asked.scopes) == 0:
        return _IN_SCOPE
    state, row = job.lists.states[0], np.int64(layers.rows[node])
    if first_admitted_copy(job, state, row) >= 0:
        return _IN_SCOPE
    return _SHUNNED if row == state.excluded else _OUT_OF_SCOPE


_walk_freely, _walk_in_scope = _walker(_unrestricted), _walker(_by_scope)


@kernel
def locate(all_layers: Layers, all_codes: Codes, scratch: Trail, points: Any, effort: int, out: Any) -> None:
    """Write the nearest nodes to each point, in order. The last is repeated if there are too few."""
    layers, codes, trail = by_reference(all_layers), by_reference(all_codes), by_reference(scratch)
    for turn in range(len(points)):
        probe_point(codes, row_of(points, turn), trail.probe)
        end, _ = _walk_freely(layers, codes, trail, effort, 0)
        for place in range(out.shape[1]):
            out[turn, place] = _node_of(trail.beam[min(KEYS + place, end - 1)])


@kernel
def search(request: Request) -> None:
    """Do a job. The request comes from `hold`."""
    layers, codes, job = request.layers, request.codes, request.job
    trail, effort = request.trail, request.effort
    rows = local_array(LANES, np.int32)
    lowers, uppers = local_array(LANES, np.float32), local_array(LANES, np.float32)
    # The more effort is spent on the walk, the less a finalist is ruled out on its code's word.
    surplus = effort / job.lists.k
    caution = 1 + 0.2 * math.log2(surplus) + (surplus / 40) ** 2
    for query in range(len(job.asked.queries)):
        begin(job, 0, query, trail.point)
        probe_point(codes, trail.point, trail.probe)
        end, tried = _walk_in_scope(layers, codes, trail, effort, job)
        job.lists.tally[SCREENED] += tried
        for first in range(KEYS, end, LANES):
            for lane in range(LANES):
                key = trail.beam[min(first + lane, end - 1)]
                total, node = _total_of(key), _node_of(key)
                margin = caution * doubt_of(codes, trail.probe, node, total)
                lowers[lane] = total - margin if first + lane < end and not key & _BARRED else np.nan
                uppers[lane] = total + margin
                rows[lane] = layers.rows[node] if lowers[lane] <= job.lists.states[0].limit else 0
            offer(job, 0, load(rows, 0, LANES), load(lowers, 0, LANES), load(uppers, 0, LANES))
        finish(job, 0)
