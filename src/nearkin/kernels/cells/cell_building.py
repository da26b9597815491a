"""Grouping rows into cells by k-means, and coding each cell's rows into panels."""

from functools import cache
from typing import Any

import numpy as np

from nearkin.kernels.cells.codings import HALF_PANEL, SPAN, Cells, Coding
from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.ordering import LANES
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.kernels.vector import (
    lane_max,
    lane_min,
    lane_numbers,
    load,
    local_array,
    maximum,
    minimum,
    multiply_add,
    part,
    reinterpret,
    splat,
    spread,
    store,
    tile_of,
)

MOST_CLUSTERS = LANES
_TILE = GUESTS * LANES
_ZERO = np.float32(0)
_CENTRE_SAMPLE = 192
_BUCKETS = 256


@routine
def _label(points: Any, count: int, centres: Any, labels: Any) -> Any:
    """Label points by their nearest centre, given as (columns, MOST_CLUSTERS). Returns the squared error."""
    stride, squares, error = points.shape[1], local_array(_TILE, np.uint32), 0.0
    for first in range(0, count, GUESTS):
        totals = tile_of(splat(_ZERO, LANES))
        for column in range(len(centres)):
            gaps = load(centres, column * LANES, LANES) - spread(
                points, first * stride + column, stride, LANES
            )
            totals = multiply_add(gaps, gaps, totals)
        store(squares, 0, (reinterpret(totals, np.uint32) >> 4 << 4) | lane_numbers(LANES))
        for guest in range(min(GUESTS, count - first)):
            least = lane_min(load(squares, guest * LANES, LANES))
            labels[first + guest] = least & 15
            error += reinterpret(least, np.float32)
    return error


@kernel
def cluster(points: Any, count: int, centres: Any, sums: Any, labels: Any, rounds: int) -> Any:
    """Improve the centres by rounds of k-means, then label the points. Unused centres are infinite.

    `points` has GUESTS spare rows after the first `count`.
    """
    stride, sizes = points.shape[1], local_array(MOST_CLUSTERS, np.int64)
    for _ in range(rounds):
        _label(points, count, centres, labels)
        for entry in range(0, sums.size, LANES):
            store(sums, entry, splat(_ZERO, LANES))
        store(sizes, 0, splat(0, MOST_CLUSTERS))
        for point in range(count):
            sizes[labels[point]] += 1
            for column in range(0, stride, LANES):
                at = labels[point] * stride + column
                store(sums, at, load(sums, at, LANES) + load(points, point * stride + column, LANES))
        for centre in range(MOST_CLUSTERS):
            for column in range(len(centres) if sizes[centre] else 0):
                centres[column, centre] = sums[centre, column] / np.float32(sizes[centre])
    return _label(points, count, centres, labels)


@step
def find_centre(points: Any, start: int, count: int, centre: Any) -> None:
    """The median of the means of three samples, which one outlier cannot move."""
    stride, each = points.shape[1], (min(count, _CENTRE_SAMPLE) + 2) // 3
    for column in range(0, stride, LANES):
        a = b = c = splat(_ZERO, LANES)
        for turn in range(each):
            at = (start + turn * (count // each)) * stride + column
            last = (start + count - 1) * stride + column
            a, b = a + load(points, at, LANES), b + load(points, min(at + stride, last), LANES)
            c += load(points, min(at + 2 * stride, last), LANES)
        store(centre, column, maximum(minimum(a, b), minimum(maximum(a, b), c)) * (1 / each))


@step
def _order_by_size(sizes: Any, count: int, order: Any) -> None:
    """Order by a counting sort on the floats' bits, which is near enough, and spreads outliers out too."""
    starts = local_array(_BUCKETS, np.int64)
    low = high = sizes[0]
    for entry in range(count):
        low, high = min(low, sizes[entry]), max(high, sizes[entry])
    first = reinterpret(max(low, high * np.float32(2.0**-24)), np.int32)
    scale = (_BUCKETS - 2) / max(reinterpret(high, np.int32) - first, 1)
    for bucket in range(_BUCKETS):
        starts[bucket] = 0
    for entry in range(count):
        starts[int(max(reinterpret(sizes[entry], np.int32) - first, 0) * scale) + 1] += 1
    for bucket in range(1, _BUCKETS):
        starts[bucket] += starts[bucket - 1]
    for entry in range(count):
        bucket = int(max(reinterpret(sizes[entry], np.int32) - first, 0) * scale)
        order[starts[bucket]] = entry
        starts[bucket] += 1


@cache
def cell_coder(coding: Coding) -> Any:
    """A kernel that codes a run of cells from their points. Cell c has the ids `edges[c]:edges[c + 1]`."""
    add, root, join = coding.norm
    code_row, in_halves = coding.code_row, coding.word is np.uint64

    @kernel
    def code_cells(
        cells: Cells, edges: Any, first: int, stop: int, ids: Any, points: Any, scratch: Any, p: float
    ) -> None:
        sizes, spans, order, codes = scratch
        stride, word_count = points.shape[1], cells.words.shape[1]
        words = part(cells.words, 0, cells.words.size)
        for cell in range(first, stop):
            start, count = edges[cell] - edges[first], edges[cell + 1] - edges[cell]
            centre, notes = part(cells.centres, cell * stride, stride), part(cells.notes, 3 * cell, 3)
            find_centre(points, start, count, centre)
            for entry in range(count):
                totals = largest = splat(_ZERO, LANES)
                for column in range(0, stride, LANES):
                    gaps = load(points, (start + entry) * stride + column, LANES) - load(
                        centre, column, LANES
                    )
                    totals, largest = add(totals, gaps, p), maximum(abs(gaps), largest)
                sizes[entry], spans[entry] = lane_max(root(splat(join(totals), LANES), p)), lane_max(largest)
            _order_by_size(sizes, count, order)
            for entry in range(count - count // 128):
                notes[SPAN] = max(notes[SPAN], spans[order[entry]])
            radius = _ZERO
            for entry in range(count):
                panel, lane, own = cells.first_panels[cell] + entry // PANEL, entry % PANEL, order[entry]
                point = part(points, (start + own) * stride, stride)
                cells.biases[panel, lane], cells.steps[panel, lane] = code_row(point, centre, notes, codes)
                cells.rows[panel, lane], radius = ids[edges[cell] + own], max(radius, sizes[own])
                cells.radii[panel] = radius
                at = panel * word_count * PANEL + (lane // 2 + lane % 2 * HALF_PANEL if in_halves else lane)
                for word in range(word_count):
                    words[np.uint64(at + word * PANEL)] = codes[np.uint64(word)]

    return code_cells
