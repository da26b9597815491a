"""The compressed vectors on which a graph is walked. Each means the same on every CPU.

A walk's time goes on the cache lines that it fetches, so the smallest code has all of a node in a line or
a few: four bits for each of some axes, then one word of terms. Rows that need more get a byte for each
column, or floats. A total here estimates a squared working distance. Unlike a cell's, it proves nothing.
"""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.cells.codings import quantise
from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.ordering import LANES
from nearkin.kernels.vector import (
    convert,
    dot4,
    lane_numbers,
    lane_sum,
    load,
    maximum,
    minimum,
    multiply_add,
    nearest_integer,
    part,
    prefetch_far,
    reinterpret,
    row_of,
    select,
    splat,
    store,
    swap_lanes,
)

NIBBLES, BYTES, FLOATS = 4, 8, 32
BYTE_LIMIT, BYTE_BIAS = 63, 64  # every CPU's byte multiply takes 0 to 127
LINE_BYTES = 4 * LANES
_EACH_BYTE = 0x01010101
_LOW_NIBBLES = 15 * _EACH_BYTE
_ZERO, _TWO = np.float32(0), np.float32(2)
_MIDDLE_NIBBLE = np.float32(7.5)
_NIBBLE_STEP = np.float32(0.335)  # in standard deviations, the best for 16 even levels of a normal variable
_LEAST_STEP = np.float32(2.0**-60)
# A word of terms is the square as a float, except that its last bits are the first of the step.
_STEP_MASK, _STEP_SHIFT = 0xFFF, 19
_SQUARE, _STEP, _BIAS, _SPILL = range(4)
_SQUARES, _STEPS = LANES * LANES, (LANES + 1) * LANES


class Codes(NamedTuple):
    bits: int
    axis_step: float
    spill: float  # the variance of a total, per product of two squares that lie off the axes
    centre: NDArray[np.float32]  # of the coded columns, padded with zeros to whole vectors of their codes
    axes: NDArray[np.int32]  # for nibbles: bytes, as (runs of axes, fours of columns, LINE_BYTES axes)
    words: NDArray[np.int32]  # (nodes, whole lines); a line of nibbles holds two runs of axes
    terms: NDArray[np.float32]  # for bytes and floats: (nodes, 2), a square and a step


class Probe(NamedTuple):
    """The point from which totals are taken."""

    words: NDArray[np.int32]  # signed bytes, or floats
    turned: NDArray[np.float32]  # two rows: the point along the axes, and zeros
    terms: NDArray[np.float32]
    sums: NDArray[np.float32]  # (LANES + 2, LANES): a vector for each of some nodes, their squares and steps


@step
def _code(codes: Codes, point: Any, limit: int, bias: int, words: Any) -> Any:
    """Write a point's bytes. Returns its square, its step and the sum of the bytes, without their bias.

    A point has one more vector than is coded, whose first lane counts as a direction all of its own.
    """
    columns = len(codes.centre)
    _, size, total, square, _ = quantise(part(point, 0, columns), codes.centre, limit, bias, words)
    return square * size * size + point[columns] * point[columns], size, total


@step
def _turn(codes: Codes, point: Any, probe: Probe) -> Any:
    """Write the point along the axes. Returns its whole square."""
    square, size, total = _code(codes, point, 127, 0, probe.words)
    axes, words = codes.axes, probe.words
    for run in range(len(axes)):
        dots = splat(np.int32(-BYTE_BIAS * total), LINE_BYTES)
        for word in range(axes.shape[1]):
            stored = load(axes, (run * axes.shape[1] + word) * LINE_BYTES, LINE_BYTES)
            dots = dot4(dots, stored, splat(words[np.uint64(word)], LINE_BYTES))
        store(probe.turned, run * LINE_BYTES, convert(dots, np.float32) * (size * codes.axis_step))
    return square


@step
def _step_in(word: Any) -> Any:
    return reinterpret(np.int32((word & _STEP_MASK) << _STEP_SHIFT), np.float32)


@step
def _pack_nibbles(turned: Any, square: Any, words: Any) -> None:
    """The square is adjusted so that the total from the node's own point is right."""
    squares = products = splat(_ZERO, LINE_BYTES)
    for axis in range(0, len(turned), LINE_BYTES):
        squares += load(turned, axis, LINE_BYTES) * load(turned, axis, LINE_BYTES)
    wanted = max(_NIBBLE_STEP * math.sqrt(lane_sum(squares) / np.float32(len(turned))), _LEAST_STEP)
    step_bits = reinterpret(np.float32(wanted), np.int32) >> _STEP_SHIFT
    size, both = _step_in(step_bits), splat(np.int32(0), LANES)
    for run in range(len(turned) // LINE_BYTES):
        values = load(turned, run * LINE_BYTES, LINE_BYTES)
        levels = nearest_integer(minimum(maximum(values / size + _MIDDLE_NIBBLE, 0), 15))
        products = multiply_add((levels - _MIDDLE_NIBBLE) * size, values, products)
        nibbles = reinterpret(convert(convert(levels, np.int32), np.int8), np.int32)
        both = both | nibbles << 4 if run & 1 else nibbles
        store(words, run // 2 * LANES, both)
    square += _TWO * (lane_sum(products) - lane_sum(squares))
    words[len(words) - 1] = reinterpret(square, np.int32) & ~_STEP_MASK | step_bits


@step
def _copy_floats(point: Any, words: Any, terms: Any, count: int) -> None:
    for column in range(0, count, LANES):
        store(words, column, load(point, column, LANES))
    terms[_SQUARE], terms[_STEP] = point[count] ** 2, 1


@kernel
def code_nodes(codes: Codes, points: Any, first: int, probe: Probe) -> None:
    """Code the nodes from `first` on."""
    for turn in range(len(points)):
        point, words = row_of(points, turn), row_of(codes.words, first + turn)
        if codes.bits == NIBBLES:
            _pack_nibbles(row_of(probe.turned, 0), _turn(codes, point, probe), words)
            continue
        terms = row_of(codes.terms, first + turn)
        if codes.bits == FLOATS:
            _copy_floats(point, words, terms, len(words))
        else:
            terms[_SQUARE], terms[_STEP], _ = _code(codes, point, BYTE_LIMIT, BYTE_BIAS, words)


@routine
def probe_point(codes: Codes, point: Any, probe: Probe) -> None:
    terms = probe.terms
    terms[_SPILL] = 0
    if codes.bits == FLOATS:
        _copy_floats(point, probe.words, terms, len(codes.centre))
    elif codes.bits == BYTES:
        terms[_SQUARE], terms[_STEP], total = _code(codes, point, 127, 0, probe.words)
        terms[_BIAS] = BYTE_BIAS * total
    else:
        square = _turn(codes, point, probe)
        turned, origin = row_of(probe.turned, 0), row_of(probe.turned, 1)
        kept, terms[_STEP], total, _, _ = quantise(turned, origin, 127, 0, probe.words)
        terms[_SQUARE], terms[_BIAS] = square, _MIDDLE_NIBBLE * total
        if square > kept:
            terms[_SPILL] = codes.spill * (square - kept) / square * (square - kept)


@step
def square_and_step(codes: Codes, node: int) -> Any:
    """Of a node in bytes or floats, like the next two."""
    return codes.terms[node, _SQUARE], codes.terms[node, _STEP]


@step
def write_signed(codes: Codes, node: int, out: Any) -> int:
    """Write a node's code without its bias. Returns what the bias of another adds to their product."""
    words, bias = row_of(codes.words, node), 0 if codes.bits == FLOATS else BYTE_BIAS
    sums = splat(np.int32(0), LANES)
    for word in range(0, len(words), LANES):
        signed = reinterpret(reinterpret(load(words, word, LANES), np.int8) - bias, np.int32)
        store(out, word, signed)
        sums = dot4(sums, splat(np.int32(_EACH_BYTE), LANES), signed)
    return bias * lane_sum(sums)


@step
def probe_node(codes: Codes, node: int, probe: Probe) -> None:
    probe.terms[_BIAS] = write_signed(codes, node, probe.words)
    probe.terms[_SQUARE], probe.terms[_STEP] = square_and_step(codes, node)


@step
def _fetch(words: Any, size: int, nodes: Any) -> None:
    for node in nodes:
        for word in range(0, size, LANES):
            prefetch_far(words, node * size + word)


@step
def fetch_nodes(codes: Codes, nodes: Any) -> None:
    words, terms = codes.words, codes.terms
    for node in part(nodes, 0, len(nodes) if len(terms) else 0):
        prefetch_far(terms, 2 * node)
    # Given as a constant, a small size leaves no inner loop.
    if words.shape[1] == LANES:
        _fetch(words, LANES, nodes)
    elif words.shape[1] == 2 * LANES:
        _fetch(words, 2 * LANES, nodes)
    else:
        _fetch(words, words.shape[1], nodes)


@step
def _nibble_sums(words: Any, size: int, own: Any, nodes: Any, sums: Any) -> None:
    for lane in range(len(nodes)):
        first, low, high = nodes[lane] * size, splat(np.int32(0), LANES), splat(np.int32(0), LANES)
        for word in range(0, size, LANES):
            both = load(words, first + word, LANES)
            low = dot4(low, both & _LOW_NIBBLES, load(own, 2 * word, LANES))
            high = dot4(high, both >> 4 & _LOW_NIBBLES, load(own, 2 * word + LANES, LANES))
        store(sums, lane * LANES, convert(low + high, np.float32))
        store(sums, _SQUARES + lane, load(words, first + size - 1, 1))


@step
def _fine_sums(codes: Codes, own: Any, nodes: Any, sums: Any) -> None:
    words, terms, size, is_float = codes.words, codes.terms, codes.words.shape[1], codes.bits == FLOATS
    for lane in range(len(nodes)):
        node, squares, dots = np.int64(nodes[lane]), splat(_ZERO, LANES), splat(np.int32(0), LANES)
        if is_float:
            for word in range(0, size, LANES):
                stored = reinterpret(load(words, node * size + word, LANES), np.float32)
                gaps = stored - reinterpret(load(own, word, LANES), np.float32)
                squares = multiply_add(gaps, gaps, squares)
        else:
            for word in range(0, size, LANES):
                dots = dot4(dots, load(words, node * size + word, LANES), load(own, word, LANES))
            squares = convert(dots, np.float32)
        store(sums, lane * LANES, squares)
        store(sums, _SQUARES + lane, load(terms, 2 * node + _SQUARE, 1))
        store(sums, _STEPS + lane, load(terms, 2 * node + _STEP, 1))


@step
def _vector_at(sums: Any, first: int) -> Any:
    return load(sums, first * LANES, LANES)


def _folded(vector_at: Any, bit: int) -> Any:
    @step
    def fold(sums: Any, first: int) -> Any:
        """Halve two vectors by adding lanes, and lay the halves side by side."""
        low, high, is_high = (
            vector_at(sums, first),
            vector_at(sums, first + bit),
            (lane_numbers(LANES) & bit) != 0,
        )
        return select(is_high, high, low) + swap_lanes(select(is_high, low, high), bit)

    return fold


_sum_of_each = reduce(_folded, (8, 4, 2, 1), _vector_at)


@step
def totals_to(codes: Codes, probe: Probe, nodes: Any) -> Any:
    """A vector of the totals to at most LANES nodes. Its other lanes hold anything."""
    words, own, sums = codes.words, probe.words, probe.sums
    if codes.bits != NIBBLES:
        _fine_sums(codes, own, nodes, sums)
    elif words.shape[1] == LANES:
        _nibble_sums(words, LANES, own, nodes, sums)
    elif words.shape[1] == 2 * LANES:
        _nibble_sums(words, 2 * LANES, own, nodes, sums)
    else:
        _nibble_sums(words, words.shape[1], own, nodes, sums)
    each, squares, sizes = _sum_of_each(sums, 0), load(sums, _SQUARES, LANES), load(sums, _STEPS, LANES)
    if codes.bits == NIBBLES:
        sizes = reinterpret((reinterpret(squares, np.int32) & _STEP_MASK) << _STEP_SHIFT, np.float32)
    if codes.bits != FLOATS:
        each = (probe.terms[_BIAS] - each) * sizes * (_TWO * probe.terms[_STEP])
    return maximum(each + (squares + probe.terms[_SQUARE]), 0)


@kernel
def estimate(codes: Codes, points: Any, nodes: Any, probe: Probe, totals: Any) -> None:
    """Write the totals from each point to its row of nodes, which fills whole vectors."""
    for turn in range(len(points)):
        probe_point(codes, row_of(points, turn), probe)
        for first in range(turn * nodes.shape[1], (turn + 1) * nodes.shape[1], LANES):
            store(totals, first, totals_to(codes, probe, part(nodes, first, LANES)))


@step
def doubt_of(codes: Codes, probe: Probe, node: int, total: Any) -> Any:
    """The usual size of a total's error, if the roundings are even and independent."""
    if codes.bits == NIBBLES:
        terms = codes.words[node, codes.words.shape[1] - 1]
        size, spilt = _step_in(terms), probe.terms[_SPILL] * np.float64(reinterpret(terms, np.float32))
        return math.sqrt(np.float64(size) ** 2 * total / 3 + max(spilt, 0.0))
    if codes.bits == FLOATS:
        return 0.0
    variance = np.float64(codes.terms[node, _STEP] ** 2 + probe.terms[_STEP] ** 2) / 12
    return math.sqrt(4 * variance * (total + len(codes.centre) * variance))
