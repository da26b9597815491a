"""Product quantisation: a residual's direction is cut into subvectors, and each is coded in half a byte.

A row's residual r is about `step` times the entries that its codes name. The step makes that estimate's
product with r exactly |r|^2, so that near rows are not thought farther than they are. Its `miss`
is the size of what the estimate gets wrong. Both share one word with |r|: read as a float32 the word is the
miss, and its last twenty bits are two fields that say how far the bits of the other two lie from it.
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
NO_SIZE = np.uint32(0x7FC00000)  # a NaN
_MISS_BITS, _FIELD_BITS, _FIELD_ZERO = (
    0xFFF00000,
    1023 << 16,
    3 << 23,
)  # a field spans 1/8 to 32 times the miss
_ZERO = np.float32(0)
_LEAST_LENGTH = 2.0**-50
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
def _packed(size: float, length: float, miss: float) -> int:
    miss = min(max(miss, max(size, length) / 28), 7 * min(size, length))
    word = reinterpret(np.float32(miss), np.int32) & _MISS_BITS
    origin = word - _FIELD_ZERO - (1 << 15)
    size_field, length_field = (
        (reinterpret(np.float32(size), np.int32) - origin) >> 16,
        (reinterpret(np.float32(length), np.int32) - origin) >> 16,
    )
    return word | size_field << 10 | length_field


@step
def unpacked(words: Any) -> Any:
    """The steps and the lengths in a vector of words."""
    origins = (words & _MISS_BITS) - _FIELD_ZERO
    steps, lengths = origins + (words << 6 & _FIELD_BITS), origins + (words << 16 & _FIELD_BITS)
    return reinterpret(steps, np.float32), reinterpret(lengths, np.float32)


@kernel
def encode(
    book: Codebook, lengths: Any, points: Any, anchors: Any, labels: Any, codes: Any, sizes: Any
) -> None:
    """Write each point's codes, and the word of its sizes. The points are used up.

    `lengths` is (subvectors, 16): the squares of the entries.
    """
    entries, bounds = book
    for row in range(len(labels)):
        point, own = row_of(points, row), row_of(codes, row)
        square = write_residual(point, row_of(anchors, labels[row]), point)
        length, error = max(math.sqrt(square), _LEAST_LENGTH), _ZERO
        inverse = np.float32(1 / length)
        for column in range(0, len(point), LANES):
            store(point, column, load(point, column, LANES) * inverse)
        byte: Any = 0
        decoded = _ZERO
        for subvector in range(np.uint64(len(bounds) - 1)):
            errors = splat(_ZERO, LANES)
            for column in range(bounds[subvector], bounds[subvector + np.uint64(1)]):
                gaps = load(entries, column * LANES, LANES) - point[np.uint64(column)]
                errors = multiply_add(gaps, gaps, errors)
                keep_rolled()
            best = lane_min((reinterpret(errors, np.uint32) >> 4 << 4) | lane_numbers(LANES))
            code = np.int64(best) & 15
            decoded += lengths[subvector, np.uint64(code)]
            error += reinterpret(best, np.float32)
            byte = own[subvector >> np.uint64(1)] = byte >> 4 | code << 4
        agreement: Any = min(max((1 + decoded - error) / 2, _LEAST_AGREEMENT), 2)
        tangent = math.sqrt(max(decoded / agreement**2 - 1, error))
        # What a poor code gets wrong is less like noise, so it counts for more.
        sizes[row] = _packed(length / agreement, length, length * tangent / agreement)


@kernel
def arrange_codes(codes: Any, places: Any, count: int, spare: Any) -> None:
    """Move each row of codes to its place, or anywhere if that is -1, then turn the used blocks sideways.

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
    for first in range(0, count, BLOCK):
        block = part(codes, first * width, BLOCK * width)
        for byte in range(0, len(block), BLOCK):
            store(spare, byte, load(block, byte, BLOCK))
        for lane in range(BLOCK):
            own = part(spare, (lane // 2 + lane % 2 * (BLOCK // 2)) * width, width)
            for byte in range(width):
                block[np.uint64(byte * BLOCK + lane)] = own[byte]
