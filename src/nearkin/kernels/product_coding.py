"""Product quantisation: a residual's direction is cut into subvectors, and each is coded in half a byte.

A row's residual r is about `step` times the entries that its codes name. The step makes that estimate's
product with r exactly |r|^2, so that near rows are not thought farther than they are.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import kernel, step
from nearkin.kernels.ordering import LANES
from nearkin.kernels.vector import (
    keep_rolled,
    lane_min,
    lane_numbers,
    lane_sum,
    load,
    multiply_add,
    part,
    reinterpret,
    row_of,
    splat,
    store,
)

BLOCK = 64  # rows whose codes lie side by side, on every CPU
NO_SIZE = np.uint32(0x7FC07FC0)  # two NaNs
_ZERO = np.float32(0)
_LEAST_AGREEMENT = np.float32(1 / 16)


class Codebook(NamedTuple):
    entries: NDArray[np.float32]  # (columns, 16)
    bounds: NDArray[np.int64]  # subvector s has the columns `bounds[s]:bounds[s + 1]`; they come in fours


@step
def write_residual(point: Any, anchor: Any, residual: Any) -> Any:
    """Returns its square."""
    squares = splat(_ZERO, LANES)
    for column in range(0, len(point), LANES):
        gaps = load(point, column, LANES) - load(anchor, column, LANES)
        store(residual, column, gaps)
        squares = multiply_add(gaps, gaps, squares)
    return lane_sum(squares)


@step
def _upper_half(value: Any) -> Any:
    return (reinterpret(np.float32(value), np.int32) + 0x8000) >> 16


@kernel
def encode(
    book: Codebook, lengths: Any, points: Any, anchors: Any, labels: Any, codes: Any, sizes: Any
) -> None:
    """Write each point's codes, and its step and square as the two bfloat16 of one word. This uses it up.

    `lengths` is (subvectors, 16): the squares of the entries.
    """
    entries, bounds = book
    for row in range(len(labels)):
        point, own = row_of(points, row), row_of(codes, row)
        square = write_residual(point, row_of(anchors, labels[row]), point)
        inverse, agreement = np.float32(1 / math.sqrt(square)) if square else _ZERO, np.float32(1)
        for column in range(0, len(point), LANES):
            store(point, column, load(point, column, LANES) * inverse)
        byte = 0
        for subvector in range(np.uint64(len(bounds) - 1)):
            errors = splat(_ZERO, LANES)
            for column in range(bounds[subvector], bounds[subvector + np.uint64(1)]):
                gaps = load(entries, column * LANES, LANES) - point[np.uint64(column)]
                errors = multiply_add(gaps, gaps, errors)
                keep_rolled()
            best = lane_min((reinterpret(errors, np.uint32) >> 4 << 4) | lane_numbers(LANES))
            code = np.int64(best) & 15
            agreement += lengths[subvector, np.uint64(code)] - reinterpret(best, np.float32)
            byte = own[subvector >> np.uint64(1)] = byte >> 4 | code << 4
        size = math.sqrt(square) / max(agreement / 2, _LEAST_AGREEMENT)
        sizes[row] = _upper_half(size) << 16 | _upper_half(square)


@kernel
def arrange_codes(codes: Any, places: Any, spare: Any) -> None:
    """Move each row of codes to its place, or anywhere if that is -1, and turn each block on its side.

    Row r of a block goes to lane 2 r, or 2 r + 1 - BLOCK, because the scan sums even and odd bytes apart.
    """
    width = codes.shape[1]
    for row in range(len(places)):
        own = row_of(codes, row)
        while places[row] != row and places[row] >= 0:
            place = places[row]
            other = row_of(codes, place)
            for byte in range(width):
                own[byte], other[byte] = other[byte], own[byte]
            places[row], places[place] = places[place], place
    for first in range(0, len(codes), BLOCK):
        block = part(codes, first * width, BLOCK * width)
        for byte in range(0, len(block), BLOCK):
            store(spare, byte, load(block, byte, BLOCK))
        for lane in range(BLOCK):
            own = part(spare, (lane // 2 + lane % 2 * (BLOCK // 2)) * width, width)
            for byte in range(width):
                block[np.uint64(byte * BLOCK + lane)] = own[byte]
