"""One walk for the k-d tree and the ball tree, for the k nearest and for a radius."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import kernel, step
from nearkin.kernels.job import NODES, SCREENED, Job
from nearkin.kernels.norms import Norm
from nearkin.kernels.ordering import LANES
from nearkin.kernels.ruler import fetch_bytes
from nearkin.kernels.shortlist import begin, fetch_shortlist, finish, offer
from nearkin.kernels.trees.tree_building import FAN
from nearkin.kernels.vector import (
    convert,
    lane_max,
    lane_min,
    lane_numbers,
    load,
    local_array,
    maximum,
    prefetch,
    reinterpret,
    row_of,
    select,
    splat,
    store,
)

TOGETHER = 32  # queries in progress
_FETCHED_BYTES = 1024  # of a child; the hardware follows on from there
_LANE_BITS = FAN - 1
_NOTHING = np.uint32(0xFFFFFFFF)
_ZERO = np.float32(0)


class Nodes(NamedTuple):
    children: NDArray[np.int32]  # (nodes, FAN): a node, ~leaf, or 0 for none
    # (nodes, 2, columns, FAN): the corners of the children's boxes, or their centres and then their radii
    shapes: NDArray[Any]
    leaves: NDArray[Any]  # (leaves, columns, rows)
    rows: NDArray[np.int32]  # (leaves, rows)


class Trails(NamedTuple):
    """Where each query in progress stands in the tree."""

    points: NDArray[Any]
    depths: NDArray[np.int64]
    paths: NDArray[np.int64]  # (queries, levels): the nodes from the root down
    keys: NDArray[np.uint32]  # (queries, levels, FAN): their children that still wait


class Walk(NamedTuple):
    nodes: Nodes
    job: Job
    trails: Trails


@step
def _totals(add: Any, columns: Any, offset: int, stride: int, point: Any, p: Any) -> Any:
    totals = splat(_ZERO, LANES)
    for column in range(len(point)):
        gaps = load(columns, offset + column * stride, LANES) - point[np.uint64(column)]
        totals = add(totals, convert(gaps, np.float32), p)
    return totals


@step
def to_boxes(add: Any, _root: Any, shapes: Any, node: int, point: Any, gauge: Any) -> Any:
    totals, width = splat(_ZERO, FAN), len(point)
    for column in range(width):
        below = load(shapes, (2 * node * width + column) * FAN, FAN) - point[np.uint64(column)]
        above = point[np.uint64(column)] - load(shapes, ((2 * node + 1) * width + column) * FAN, FAN)
        totals = add(totals, convert(maximum(maximum(below, above), 0), np.float32), gauge.power)
    return totals


@step
def to_balls(add: Any, root: Any, shapes: Any, node: int, point: Any, gauge: Any) -> Any:
    size = len(point) * FAN
    to_centres = root(_totals(add, shapes, 2 * node * size, FAN, point, gauge.power), gauge.power)
    radii = convert(load(shapes, (2 * node + 1) * size, FAN), np.float32)
    gaps = maximum(to_centres * (1 / gauge.growth) - radii * gauge.growth, 0)
    # Among balls that hold the point, the nearest centre goes first, by a bound too small to rule any out.
    nudges = reinterpret(reinterpret(to_centres, np.uint32) >> 4, np.float32)
    return maximum(add(splat(_ZERO, FAN), gaps, gauge.power), nudges)


@step
def _fetch(nodes: Nodes, child: int) -> None:
    """Ask for a child's memory, which arrives while the other queries take their turns."""
    if child < 0:
        size = nodes.leaves.strides[0]
        fetch_bytes(np.int64(nodes.leaves.ctypes.data) + ~child * size, min(size, _FETCHED_BYTES))
        fetch_bytes(np.int64(nodes.rows.ctypes.data) + ~child * nodes.rows.strides[0], nodes.rows.strides[0])
    elif child > FAN:
        size = nodes.shapes.strides[0]
        fetch_bytes(np.int64(nodes.shapes.ctypes.data) + child * size, min(size, _FETCHED_BYTES))
        prefetch(nodes.children, child * FAN)


@step
def _next_child(nodes: Nodes, trails: Trails, slot: int, limit: Any) -> int:
    """The nearest waiting child that could hold a wanted row, of the deepest node that has one; or 0."""
    depth, base = trails.depths[slot], slot * trails.paths.shape[1]
    reach = reinterpret(limit, np.uint32) | _LANE_BITS
    while depth >= 0:
        waiting = load(trails.keys, (base + depth) * FAN, FAN)
        if waiting <= reach:
            nearest = lane_min(waiting)
            store(trails.keys, (base + depth) * FAN, select(waiting != nearest, waiting, _NOTHING))
            trails.depths[slot] = depth
            return row_of(nodes.children, row_of(trails.paths, slot)[np.uint64(depth)])[nearest & _LANE_BITS]
        depth -= 1
    return 0


@cache
def walker(norm: Norm, bound: Any) -> Any:
    """The search kernel for a norm, with `to_boxes` or `to_balls` as the bound on a node's children."""
    add, root, _ = norm

    @step
    def visit(nodes: Nodes, job: Job, trails: Trails, slot: int, child: int) -> None:
        point, gauge = row_of(trails.points, slot), job.stored.gauge
        if child >= 0:
            depth = trails.depths[slot] = trails.depths[slot] + 1
            bounds = reinterpret(bound(add, root, nodes.shapes, child, point, gauge), np.uint32)
            # A key is a child's bound with its lane in the last bits, so the least key names the nearest.
            keys = (bounds & (_NOTHING - _LANE_BITS)) | lane_numbers(FAN)
            present = load(nodes.children, child * FAN, FAN) != 0
            store(trails.keys, (slot * trails.paths.shape[1] + depth) * FAN, select(present, keys, _NOTHING))
            row_of(trails.paths, slot)[np.uint64(depth)] = child
            job.lists.tally[NODES] += 1
            return
        size = nodes.leaves.shape[2]
        job.lists.tally[SCREENED] += size
        for lane in range(0, size, LANES):
            totals = _totals(add, nodes.leaves, ~child * len(point) * size + lane, size, point, gauge.power)
            if totals <= job.lists.states[slot].limit:
                offer(job, slot, load(nodes.rows, ~child * size + lane, LANES), totals, totals)

    @kernel
    def walk(held: Walk) -> None:
        """A few queries take turns, one node or leaf each, so that none waits for memory."""
        nodes, job, trails = held.nodes, held.job, held.trails
        slots, children = local_array(TOGETHER, np.uint32), local_array(TOGETHER, np.int32)
        for first in range(0, len(job.asked.queries), len(job.lists.states)):
            count = walking = min(len(job.lists.states), len(job.asked.queries) - first)
            for slot in range(count):
                begin(job, slot, first + slot, row_of(trails.points, slot))
                slots[slot], children[slot], trails.depths[slot] = slot, 0, -1
            while walking:
                turns, walking = walking, 0
                for turn in range(np.uint64(turns)):
                    visit(nodes, job, trails, slots[turn], np.int64(children[turn]))
                for turn in range(np.uint64(turns)):
                    own = slots[turn]
                    child = _next_child(nodes, trails, own, job.lists.states[own].limit)
                    if child:
                        _fetch(nodes, child)
                        slots[np.uint64(walking)], children[np.uint64(walking)], walking = (
                            own,
                            child,
                            walking + 1,
                        )
                    else:
                        fetch_shortlist(job, own)
            for slot in range(count):
                finish(job, slot)

    return walk


@cache
def ball_fitter(norm: Norm) -> Any:
    """A kernel that turns every box into the ball about its middle that holds the same points."""
    add, root, _ = norm

    @kernel
    def fit_balls(nodes: Nodes, leaf_spans: Any, centre: Any, p: float) -> None:
        width, size, shapes = nodes.leaves.shape[1], nodes.leaves.shape[2], nodes.shapes
        for node in range(len(shapes)):
            for lane in range(FAN):
                for column in range(width):
                    middle = 0.5 * shapes[node, 0, column, lane] + 0.5 * shapes[node, 1, column, lane]
                    centre[column] = shapes[node, 0, column, lane] = middle
                farthest = splat(_ZERO, LANES)
                for leaf in range(leaf_spans[node, lane, 0], leaf_spans[node, lane, 1]):
                    for first in range(0, size, LANES):
                        totals = _totals(add, nodes.leaves, leaf * width * size + first, size, centre, p)
                        farthest = maximum(totals, farthest)
                shapes[node, 1, 0, lane] = lane_max(root(farthest, p))

    return fit_balls
