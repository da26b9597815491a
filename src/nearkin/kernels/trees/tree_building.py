"""Building a tree whose nodes have up to 16 children, one level at a time."""

from typing import Any

import numpy as np

from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.ordering import LANES, first_lanes
from nearkin.kernels.vector import (
    bit_count,
    compress,
    lane_max,
    lane_min,
    load,
    load_first,
    local_array,
    maximum,
    minimum,
    part,
    splat,
    store,
    store_first,
)

FAN = LANES


@step
def _widest_column(points: Any, ids: Any, start: int, stop: int) -> Any:
    """The column along which a sample of the points is most spread out, and its spread."""
    width, stride = points.shape[1], max(1, (stop - start) // (12 if stop - start < 512 else 48))
    best, best_spread, spreads = 0, -1.0, local_array(LANES, points.dtype)
    for first in range(0, width, LANES):
        origin = load_first(points, ids[start] * width + first, width - first, LANES)
        low = high = origin
        for entry in range(start + stride // 2, stop, stride):
            values = load_first(points, ids[entry] * width + first, width - first, LANES)
            low, high = minimum(values, low), maximum(values, high)
        store(spreads, 0, high - low)
        for lane in range(min(LANES, width - first)):
            best, best_spread = (
                (first + lane, spreads[lane]) if spreads[lane] > best_spread else (best, best_spread)
            )
    return best, best_spread


@step
def _pivot(keys: Any, start: int, stop: int, rank: int) -> Any:
    """The key at about `rank` in sorted order, judged from one vector of samples."""
    size, samples = stop - start, local_array(LANES, np.float32)
    for lane in range(LANES):
        samples[lane] = keys[np.uint64(start + ((2 * lane + 1) * size >> 5))]
    wanted, others, pivot = (rank - start) * LANES // size, load(samples, 0, LANES), samples[0]
    for lane in range(LANES):
        fits = (bit_count(others < samples[lane]) <= wanted) & (bit_count(others <= samples[lane]) > wanted)
        pivot = samples[lane] if fits else pivot
    return pivot


@routine
def _partition(keys: Any, ids: Any, spare: Any, start: int, stop: int, pivot: Any, inclusive: bool) -> int:
    """Move the keys below `pivot`, with their ids, to the front; return where the others begin."""
    spare_keys, spare_ids = spare
    low = high = start
    for first in range(start, stop, LANES):
        some, own = load_first(keys, first, stop - first, LANES), load_first(ids, first, stop - first, LANES)
        present = first_lanes(stop - first)
        below = (some <= pivot if inclusive else some < pivot) & present
        lower, higher = bit_count(below), bit_count(below ^ present)
        store_first(keys, low, lower, compress(some, below))
        store_first(ids, low, lower, compress(own, below))
        store_first(spare_keys, high, higher, compress(some, below ^ present))
        store_first(spare_ids, high, higher, compress(own, below ^ present))
        low, high = low + lower, high + higher
    for first in range(0, stop - low, LANES):
        left = stop - low - first
        store_first(keys, low + first, left, load_first(spare_keys, start + first, left, LANES))
        store_first(ids, low + first, left, load_first(spare_ids, start + first, left, LANES))
    return low


@routine
def _halve(points: Any, ids: Any, keys: Any, spare: Any, start: int, stop: int, leaf: int) -> int:
    """Cut a run across its widest column: near the middle, or between whole leaves in a run of a few."""
    (column, spread), width, size = _widest_column(points, ids, start, stop), points.shape[1], stop - start
    flat, origin = part(points, 0, points.size), np.float64(points[ids[start], column])
    scale = 1 / spread if 1e-300 < spread < 1e300 else 1.0  # so that float32 keys tell the points apart
    for entry in range(np.uint64(start), np.uint64(stop)):
        keys[entry] = (flat[np.uint64(ids[entry] * width + column)] - origin) * scale
    few = size <= FAN * leaf
    rank = start + ((size + leaf - 1) // leaf // 2 * leaf if few else size // 2)
    tolerance, inclusive = 0 if few else size // 6, False
    while True:
        pivot = _pivot(keys, start, stop, rank)
        cut = _partition(keys, ids, spare, start, stop, pivot, inclusive)
        if cut == start:
            # The pivot is the least key, so take its equals with it.
            cut = _partition(keys, ids, spare, start, stop, pivot, not inclusive)
            if cut - rank > tolerance:
                return rank
        if abs(cut - rank) <= tolerance:
            return cut
        start, stop = (start, cut) if rank < cut else (cut, stop)


@kernel
def split_runs(
    points: Any, ids: Any, keys: Any, spare: Any, runs: Any, edges: Any, leaf: int, parts: int
) -> None:
    """Cut each run (start, stop) of `ids` into at most `parts`, whose FAN + 1 edges are written.

    A run that fits in one node is cut into leaves; a larger one into parts that are no smaller than need be.
    """
    for node in range(len(runs)):
        start, stop, own = runs[node, 0], runs[node, 1], part(edges, node * (FAN + 1), FAN + 1)
        for edge in range(FAN + 1):
            own[edge] = stop if edge else start
        enough = leaf if stop - start <= FAN * leaf else FAN * leaf
        for count in range(1, parts):
            largest = 0
            for child in range(count):
                if own[child + 1] - own[child] > own[largest + 1] - own[largest]:
                    largest = child
            if own[largest + 1] - own[largest] <= enough:
                break
            cut = _halve(points, ids, keys, spare, own[largest], own[largest + 1], leaf)
            for edge in range(count, largest, -1):
                own[edge + 1] = own[edge]
            own[largest + 1] = cut


@kernel
def fill_leaves(points: Any, ids: Any, edges: Any, leaves: Any, rows: Any, boxes: Any) -> None:
    """Lay out the ids between two edges as a column-major leaf padded with NaN, and write its box.

    `points` begins with that of the first edge.
    """
    width, size, flat = leaves.shape[1], leaves.shape[2], part(points, 0, points.size)
    for leaf in range(len(leaves)):
        start, count = edges[leaf], edges[leaf + 1] - edges[leaf]
        for lane in range(size):
            rows[leaf, lane] = ids[start + lane] if lane < count else -1
        for column in range(width):
            values, source = (
                part(leaves, (leaf * width + column) * size, size),
                (start - edges[0]) * width + column,
            )
            for lane in range(count):
                values[np.uint64(lane)] = flat[np.uint64(source + lane * width)]
            for lane in range(count, size):
                values[np.uint64(lane)] = np.nan
        for column in range(width):
            values = part(leaves, (leaf * width + column) * size, size)
            low = high = splat(values[0], LANES)
            for first in range(0, size, LANES):
                low, high = (
                    minimum(load(values, first, LANES), low),
                    maximum(load(values, first, LANES), high),
                )
            boxes[leaf, 0, column], boxes[leaf, 1, column] = lane_min(low), lane_max(high)


@kernel
def fill_boxes(children: Any, leaf_boxes: Any, boxes: Any) -> None:
    """Write the boxes (2, columns, FAN) of every node's children. A child comes after its parent."""
    width = boxes.shape[2]
    for node in range(len(children) - 1, -1, -1):
        for lane in range(FAN):
            child = children[node, lane]
            for column in range(width):
                low, high = boxes.dtype.type(np.inf), boxes.dtype.type(-np.inf)
                if child < 0:
                    low, high = leaf_boxes[~child, 0, column], leaf_boxes[~child, 1, column]
                elif child > 0:
                    low = lane_min(load(boxes, (child * 2 * width + column) * FAN, FAN))
                    high = lane_max(load(boxes, ((child * 2 + 1) * width + column) * FAN, FAN))
                boxes[node, 0, column, lane], boxes[node, 1, column, lane] = low, high
