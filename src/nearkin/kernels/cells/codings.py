"""The ways a cell's rows are coded for the register tile, each with a rigorous bound on what coding loses.

A tile gives one number for each pair of a stored row and a query, or guest. With the row's `bias` and `step`
and the guest's terms, the pair's true total lies between

    lower = bias + step * number * gain + offset
    upper = lower + step * width + |bias| * bias_share + margin
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import step
from nearkin.kernels.norms import SIZES, SQUARES, Norm
from nearkin.kernels.ordering import LANES
from nearkin.kernels.target import GUESTS, PANEL, TARGET
from nearkin.kernels.vector import (
    absolute_differences,
    bit_count,
    convert,
    dot4,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    multiply_add,
    nearest_integer,
    reinterpret,
    splat,
    spread,
    store,
    tile_of,
)

HALF_PANEL = PANEL // 2
_CODE_LIMIT, _CODE_BIAS = TARGET.code_limit, TARGET.code_bias
_ZERO, _ONE = np.float32(0), np.float32(1)
_LEAST_STEP = np.float32(2.0**-60)


class Cells(NamedTuple):
    """Groups of nearby rows. A cell is a run of panels, whose rows are ever farther from its centre."""

    centres: NDArray[np.float32]  # (cells, columns padded with zeros to whole vectors)
    centre_panels: NDArray[np.float32]  # the same as (panels, columns, PANEL)
    order: NDArray[np.int64]  # of visits: scattered, in case the rows were sorted from far to near
    first_panels: NDArray[np.int64]  # (cells + 1)
    notes: NDArray[np.float32]  # (cells, 3), by the indexes below
    radii: NDArray[np.float32]  # per panel, the distance of its last row from the centre
    words: NDArray[Any]  # (panels, words per row, PANEL)
    biases: NDArray[np.float32]  # (panels, PANEL); NaN where there is no row
    steps: NDArray[np.float32]
    rows: NDArray[np.int32]


class Coding(NamedTuple):
    norm: Norm
    word: Any  # the dtype in which codes are packed
    columns_per_word: int
    code_row: Callable[..., Any]  # (point, centre, notes, codes) -> bias, step
    code_guest: Callable[
        ..., Any
    ]  # (point, centre, notes, codes) -> start, gain, offset, width, bias_share, margin
    numbers: Callable[..., Any]  # (words, panel, guests' codes, starts, p) -> a float32 tile


# A cell's notes: the largest residual in all but its outermost rows, and two maxima over its codes.
SPAN, WORST_ERROR, LONGEST_CODE = range(3)


@step
def _rounding(point: Any) -> Any:
    """A bound on the relative error of float32 sums over a point, taken a vector at a time."""
    return np.float32((len(point) // LANES + 32) * 2.0**-23)


@step
def _residuals(point: Any, centre: Any, column: int) -> Any:
    return load(point, column, LANES) - load(centre, column, LANES)


@step
def quantise(point: Any, centre: Any, limit: int, bias: int, codes: Any) -> Any:
    """Write the residual as step * code. Returns its square, the step, and three sums over the codes."""
    squares = largest = code_squares = errors = splat(_ZERO, LANES)
    for column in range(0, len(point), LANES):
        residuals = _residuals(point, centre, column)
        squares, largest = multiply_add(residuals, residuals, squares), maximum(abs(residuals), largest)
    size = max(lane_max(largest), _LEAST_STEP)
    inverse, total = np.float32(limit) / size, splat(np.int32(0), LANES)
    for column in range(0, len(point), LANES):
        scaled = _residuals(point, centre, column) * inverse
        rounded = nearest_integer(scaled)
        errors = multiply_add(scaled - rounded, scaled - rounded, errors)
        code_squares, total = multiply_add(rounded, rounded, code_squares), total + convert(rounded, np.int32)
        store(codes, column // 4, convert(convert(rounded, np.int32) + bias, np.int8))
    return (
        lane_sum(squares),
        size * np.float32(1 / limit),
        lane_sum(total),
        lane_sum(code_squares),
        lane_sum(errors),
    )


@step
def _dot_row(point: Any, centre: Any, notes: Any, codes: Any) -> Any:
    limit = min(_CODE_LIMIT, 2**23 // len(point))  # so that no dot product overflows
    square, size, _, code_square, error = quantise(point, centre, limit, _CODE_BIAS, codes)
    notes[WORST_ERROR] = max(notes[WORST_ERROR], math.sqrt(error))
    notes[LONGEST_CODE] = max(notes[LONGEST_CODE], math.sqrt(code_square))
    return square * (_ONE - _rounding(point)), size


@step
def dot_terms(square: Any, size: Any, code_sum: int, error: Any, notes: Any, point: Any) -> Any:
    """With r = s (a + e) and u = t (b + f), r.u differs from s t a.b by at most s (|e| |u| + t |a| |f|)."""
    doubt = notes[WORST_ERROR] * math.sqrt(square) / size + notes[LONGEST_CODE] * math.sqrt(error)
    allowance, rounding = np.int32(doubt * (_ONE + _rounding(point))) + 1, _rounding(point)
    start = allowance - _CODE_BIAS * code_sum
    return (
        start,
        -2 * size,
        square * (1 - rounding),
        4 * size * allowance,
        3 * rounding,
        3 * rounding * square,
    )


@step
def _dot_guest(point: Any, centre: Any, notes: Any, codes: Any) -> Any:
    square, size, code_sum, _, error = quantise(point, centre, 127, 0, codes)
    return dot_terms(square, size, code_sum, error, notes, point)


@step
def _plain_dot_guest(point: Any, centre: Any, _notes: Any, codes: Any) -> Any:
    """Both bounds are the best estimate."""
    square, size, code_sum, _, _ = quantise(point, centre, 127, 0, codes)
    return -_CODE_BIAS * code_sum, -2 * size, square, 0.0, 0.0, 0.0


@step
def _dot_numbers(words: Any, panel: int, codes: Any, starts: Any, _: Any) -> Any:
    totals, count = spread(starts, 0, 1, PANEL), words.shape[1]
    for word in range(count):
        stored = load(words, (panel * count + word) * PANEL, PANEL)
        totals = dot4(totals, stored, spread(codes, word, len(codes) // GUESTS, PANEL))
    return convert(totals, np.float32)


@step
def _level(point: Any, centre: Any, notes: Any, codes: Any) -> Any:
    """Write the residual on the cell's grid. Returns its step, and what rounding and clamping lost."""
    size = max(notes[SPAN], _LEAST_STEP) * np.float32(1 / 127)
    inverse, rounded_off, clamped_off = _ONE / size, splat(_ZERO, LANES), splat(_ZERO, LANES)
    for column in range(0, len(point), LANES):
        residuals = _residuals(point, centre, column)
        clamped = maximum(minimum(residuals, 127 * size), -127 * size)
        rounded = nearest_integer(clamped * inverse)
        rounded_off, clamped_off = (
            rounded_off + abs(clamped - rounded * size),
            clamped_off + abs(residuals - clamped),
        )
        store(codes, column // 8, convert(convert(rounded, np.int32) + 128, np.int8))
    drift = (lane_sum(clamped_off) + 127 * size * len(point)) * _rounding(point)
    return size, lane_sum(rounded_off) + drift, lane_sum(clamped_off)


@step
def _level_row(point: Any, centre: Any, notes: Any, codes: Any) -> Any:
    _, rounded_off, clamped_off = _level(point, centre, notes, codes)
    return -(rounded_off + clamped_off), _ONE


@step
def _level_guest(point: Any, centre: Any, notes: Any, codes: Any) -> Any:
    """Every coded row lies inside the grid, so what clamping takes from a query adds to each distance."""
    size, rounded_off, clamped_off = _level(point, centre, notes, codes)
    return 0, size, clamped_off - rounded_off, 0.0, 2.0, 2 * rounded_off


@cache
def _lossless(write: Any) -> tuple[Any, Any]:
    """The `code_row` and `code_guest` of a coding whose numbers are the totals themselves."""

    @step
    def code_row(point: Any, _centre: Any, _notes: Any, codes: Any) -> Any:
        write(point, codes)
        return _ZERO, _ONE

    @step
    def code_guest(point: Any, _centre: Any, _notes: Any, codes: Any) -> Any:
        write(point, codes)
        return 0, 1.0, 0.0, 0.0, 0.0, 0.0

    return code_row, code_guest


@step
def _pack_bits(point: Any, codes: Any) -> None:
    for word in range(len(codes)):
        bits = np.uint64(0)
        for column in range(64 * word, min(64 * word + 64, len(point)), LANES):
            bits |= (load(point, column, LANES) != 0) << np.uint64(column & 63)
        codes[word] = bits


@step
def _differing_bits(stored: Any, guests: Any) -> Any:
    return bit_count(stored ^ guests)


def _in_two_halves(difference: Any) -> Any:
    """Sum 64-bit differences over the even rows of a panel, then the odd ones, and interleave the two."""

    @step
    def half(words: Any, offset: int, codes: Any) -> Any:
        totals = tile_of(splat(np.uint64(0), HALF_PANEL))
        for word in range(words.shape[1]):
            stored = load(words, offset + word * PANEL, HALF_PANEL)
            totals += difference(stored, spread(codes, word, len(codes) // GUESTS, HALF_PANEL))
        return totals

    @step
    def numbers(words: Any, panel: int, codes: Any, _starts: Any, _: Any) -> Any:
        offset = panel * words.shape[1] * PANEL
        both = half(words, offset, codes) | half(words, offset + HALF_PANEL, codes) << 32
        return convert(reinterpret(both, np.int32), np.float32)

    return numbers


@step
def _copy(point: Any, codes: Any) -> None:
    for column in range(0, len(point), LANES):
        store(codes, column, load(point, column, LANES))


@cache
def floats(norm: Norm) -> Coding:
    """No coding at all: the norm of direct float32 differences."""
    add = norm.add

    @step
    def numbers(words: Any, panel: int, points: Any, _starts: Any, p: Any) -> Any:
        totals, count = tile_of(splat(_ZERO, PANEL)), words.shape[1]
        for column in range(count):
            stored = load(words, (panel * count + column) * PANEL, PANEL)
            totals = add(totals, stored - spread(points, column, len(points) // GUESTS, PANEL), p)
        return totals

    return Coding(norm, np.float32, 1, *_lossless(_copy), numbers)


DOT_PRODUCTS = Coding(SQUARES, np.int32, 4, _dot_row, _dot_guest, _dot_numbers)
ESTIMATED_DOT_PRODUCTS = DOT_PRODUCTS._replace(code_guest=_plain_dot_guest)
BYTE_LEVELS = Coding(SIZES, np.uint64, 8, _level_row, _level_guest, _in_two_halves(absolute_differences))
BITS = Coding(SQUARES, np.uint64, 64, *_lossless(_pack_bits), _in_two_halves(_differing_bits))
