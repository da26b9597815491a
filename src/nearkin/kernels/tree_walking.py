"""One walk for the k-d tree and the ball tree, for the k nearest and for a radius."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import kernel, step
from nearkin.kernels.job import NODES, SCREENED, Job
from nearkin.kernels.norms import Norm
from nearkin.kernels.ordering import LANES
from nearkin.kernels.shortlist import begin, finish, offer
from nearkin.kernels.tree_building import FAN
from nearkin.kernels.vector import (
    by_reference,
    convert,
    lane_max,
    lane_min,
    lane_numbers,
    load,
    local_array,
    maximum,
    part,
    prefetch,
    reinterpret,
    select,
    splat,
    store,
)

DEEPEST = 64  # a level at least halves the largest run
_KEYS = DEEPEST * FAN
_LANE_BITS = FAN - 1
_NOTHING = np.uint32(0xFFFFFFFF)
_ZERO = np.float32(0)


class Nodes(NamedTuple):
    children: NDArray[np.int32]  # (nodes, FAN): a node, ~leaf, or 0 for none
    # (nodes, 2, columns, FAN): the corners of the children's boxes, or their centres and then their radii
    shapes: NDArray[Any]
    leaves: NDArray[Any]  # (leaves, columns, rows)
    rows: NDArray[np.int32]  # (leaves, rows)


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


@cache
def walker(norm: Norm, bound: Any) -> Any:
    """The search kernel for a norm, with `to_boxes` or `to_balls` as the bound on a node's children."""
    add, root, _ = norm

    @kernel
    def walk(nodes: Nodes, whole_job: Job, points: Any) -> None:
        job = by_reference(whole_job)
        gauge, states, tally = job.stored.gauge, job.lists.states, job.lists.tally
        width, size, count = nodes.leaves.shape[1], nodes.leaves.shape[2], len(job.asked.queries)
        path, keys = local_array(DEEPEST, np.int64), local_array(_KEYS, np.uint32)
        visited = screened = 0
        # A few queries are finished together, so that their rows arrive from memory meanwhile.
        for first in range(0, count, len(states)):
            for slot in range(min(len(states), count - first)):
                begin(job, slot, first + slot, part(points, slot * width, width))
            for slot in range(min(len(states), count - first)):
                point, state, depth, child = part(points, slot * width, width), states[slot], -1, 0
                while True:
                    if child >= 0:
                        # A key is a child's bound with its lane in the last bits: the least is the nearest.
                        depth, visited = depth + 1, visited + 1
                        bounds = reinterpret(bound(add, root, nodes.shapes, child, point, gauge), np.uint32)
                        present = load(nodes.children, child * FAN, FAN) != 0
                        waiting = select(
                            present, (bounds | _LANE_BITS) - _LANE_BITS + lane_numbers(FAN), _NOTHING
                        )
                        path[depth] = child
                    else:
                        screened += size
                        for lane in range(0, size, LANES):
                            offset = ~child * width * size + lane
                            totals = _totals(add, nodes.leaves, offset, size, point, gauge.power)
                            if totals <= state.limit:
                                offer(
                                    job, slot, load(nodes.rows, ~child * size + lane, LANES), totals, totals
                                )
                    reach = reinterpret(state.limit, np.uint32) | _LANE_BITS
                    while depth >= 0 and not waiting <= reach:
                        depth -= 1
                        waiting = load(keys, max(depth, 0) * FAN, FAN)
                    if depth < 0:
                        break
                    nearest = lane_min(waiting)
                    waiting = select(waiting != nearest, waiting, _NOTHING)
                    store(keys, depth * FAN, waiting)
                    child = nodes.children[path[depth], nearest & _LANE_BITS]
                    prefetch(nodes.rows, ~child * size)
            for slot in range(min(len(states), count - first)):
                finish(job, slot)
        tally[NODES] += visited
        tally[SCREENED] += screened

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
