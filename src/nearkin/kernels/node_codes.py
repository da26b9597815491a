"""The compressed vectors on which a graph is walked: 4 or 8 bits a column with a step per node, or floats.

A total here is an estimate of a squared working distance. Unlike a cell's, it proves nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.codings import quantise
from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.ordering import LANES
from nearkin.kernels.target import TARGET
from nearkin.kernels.vector import (
    convert,
    dot4,
    lane_sum,
    load,
    multiply_add,
    part,
    prefetch,
    reinterpret,
    row_of,
    splat,
    store,
)

NIBBLES, BYTES, FLOATS = 4, 8, 32
_CODE_LIMIT, _CODE_BIAS = TARGET.code_limit, TARGET.code_bias
_NIBBLE_LIMIT, _NIBBLE_BIAS = 7, 8
_EACH_BYTE = 0x01010101
_LOW_NIBBLES = 15 * _EACH_BYTE
_ZERO, _TWO = np.float32(0), np.float32(2)
_SQUARE, _STEP = range(2)


class Codes(NamedTuple):
    bits: int  # per column
    centre: NDArray[np.float32]  # of the coded columns, padded with zeros to fill a node's words
    words: NDArray[np.int32]  # (nodes, whole vectors); of nibbles, a vector holds two vectors of bytes
    terms: NDArray[np.float32]  # (nodes, 2): the square of what the code stands for, and its step


class Probe(NamedTuple):
    """The point from which totals are taken."""

    words: NDArray[np.int32]  # signed bytes, or floats
    starts: NDArray[np.int32]  # a vector that cancels the bias of the stored codes
    terms: NDArray[np.float32]


@step
def _code(codes: Codes, point: Any, limit: int, bias: int, words: Any) -> Any:
    """Write a point's bytes. Returns its square, its step and its squared error.

    A point may have one more vector than is coded, which counts as a direction all of its own.
    """
    columns = len(codes.centre)
    _, size, _, square, error = quantise(part(point, 0, columns), codes.centre, limit, bias, words)
    return square * size * size + point[columns] * point[columns], size, error * size * size


@step
def _copy_floats(point: Any, words: Any, count: int) -> None:
    for column in range(0, count, LANES):
        store(words, column, load(point, column, LANES))


@kernel
def code_nodes(codes: Codes, points: Any, first: int, spare: Any) -> None:
    """Code the nodes from `first` on. Each point is a vector longer than the centre."""
    for turn in range(len(points)):
        point, words, terms = (
            row_of(points, turn),
            row_of(codes.words, first + turn),
            row_of(codes.terms, first + turn),
        )
        if codes.bits == FLOATS:
            _copy_floats(point, words, len(words))
            terms[_SQUARE], terms[_STEP] = point[len(words)] ** 2, 0
        elif codes.bits == BYTES:
            terms[_SQUARE], terms[_STEP], _ = _code(codes, point, _CODE_LIMIT, _CODE_BIAS, words)
        else:
            square, terms[_STEP], error = _code(codes, point, _NIBBLE_LIMIT, _NIBBLE_BIAS, spare)
            terms[_SQUARE] = square - error  # on average, the error adds its square to each total
            for word in range(0, len(words), LANES):
                store(words, word, load(spare, 2 * word, LANES) | load(spare, 2 * word + LANES, LANES) << 4)


@step
def _cancel_bias(codes: Codes, probe: Probe) -> None:
    bias = _NIBBLE_BIAS if codes.bits == NIBBLES else _CODE_BIAS
    sums, ones = splat(np.int32(0), LANES), splat(np.int32(_EACH_BYTE), LANES)
    for word in range(0, len(codes.centre) // 4, LANES):
        sums = dot4(sums, ones, load(probe.words, word, LANES))
    store(probe.starts, 0, sums * -bias)


@routine
def probe_point(codes: Codes, point: Any, probe: Probe) -> None:
    if codes.bits == FLOATS:
        _copy_floats(point, probe.words, len(codes.centre))
        probe.terms[_SQUARE], probe.terms[_STEP] = point[len(codes.centre)] ** 2, 0
    else:
        probe.terms[_SQUARE], probe.terms[_STEP], _ = _code(codes, point, 127, 0, probe.words)
        _cancel_bias(codes, probe)


@step
def probe_node(codes: Codes, node: int, probe: Probe) -> None:
    """Take totals from a node, which is coded in bytes or floats."""
    words, bias = row_of(codes.words, node), 0 if codes.bits == FLOATS else _CODE_BIAS
    for word in range(0, len(words), LANES):
        store(probe.words, word, reinterpret(load(words, word, LANES), np.int8) - bias)
    probe.terms[_SQUARE], probe.terms[_STEP] = codes.terms[node, _SQUARE], codes.terms[node, _STEP]
    if codes.bits != FLOATS:
        _cancel_bias(codes, probe)


@step
def fetch_node(codes: Codes, node: int) -> None:
    size = codes.words.shape[1]
    prefetch(codes.terms, 2 * node)
    for word in range(0, size, LANES):
        prefetch(codes.words, node * size + word)


@step
def total_to(codes: Codes, probe: Probe, node: int) -> Any:
    words, own, terms = row_of(codes.words, node), probe.words, part(codes.terms, 2 * node, 2)
    squares = terms[_SQUARE] + probe.terms[_SQUARE]
    if codes.bits == FLOATS:
        totals = splat(_ZERO, LANES)
        for word in range(0, len(words), LANES):
            gaps = reinterpret(load(words, word, LANES), np.float32) - reinterpret(
                load(own, word, LANES), np.float32
            )
            totals = multiply_add(gaps, gaps, totals)
        return lane_sum(totals) + squares
    dots = load(probe.starts, 0, LANES)
    if codes.bits == BYTES:
        for word in range(0, len(words), LANES):
            dots = dot4(dots, load(words, word, LANES), load(own, word, LANES))
    else:
        more = splat(np.int32(0), LANES)
        for word in range(0, len(words), LANES):
            both = load(words, word, LANES)
            dots = dot4(dots, both & _LOW_NIBBLES, load(own, 2 * word, LANES))
            more = dot4(more, both >> 4 & _LOW_NIBBLES, load(own, 2 * word + LANES, LANES))
        dots += more
    product = lane_sum(convert(dots, np.float32)) * terms[_STEP] * probe.terms[_STEP]
    return max(squares - _TWO * product, _ZERO)


@step
def doubt_of(codes: Codes, probe: Probe, node: int, total: Any) -> Any:
    """The usual size of a total's error, if each column's rounding is even and independent."""
    variance = (codes.terms[node, _STEP] ** 2 + probe.terms[_STEP] ** 2) / 12
    return math.sqrt(variance) * math.sqrt(4 * total + 4 * len(codes.centre) * variance)
