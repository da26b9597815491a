"""Putting rows and queries into the working coordinates in which they are screened."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.distance import LANES, LARGE, SMALL, power_of_two_below
from nearkin.kernels.vector import (
    convert,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    prefetch_far,
    row_of,
    splat,
    store_first,
    widen,
)


class Placement(NamedTuple):
    """A point is (row - centre) * factors, then stretched, lifted and clamped."""

    centre: NDArray[np.float64]  # both padded with zeros to whole vectors
    factors: NDArray[np.float64]
    length: float  # if not 0, points are stretched to this length
    lifted: bool  # one more coordinate brings each point onto the unit sphere
    clamp: float


@step
def _moved(placement: Placement, row: Any, column: int) -> Any:
    offsets = widen(row, column, LANES) - load(placement.centre, column, LANES)
    return offsets * load(placement.factors, column, LANES)


@routine
def _length_in_units(placement: Placement, row: Any) -> Any:
    """The moved row's length, and the power of two in which that is counted."""
    unit = 1.0
    while True:
        squares = largest = splat(0.0, LANES)
        for column in range(0, len(row), LANES):
            values = _moved(placement, row, column)
            largest = maximum(abs(values), largest)
            values = values if unit == 1 else values / unit
            squares += values * values
        if SMALL < lane_sum(squares) < LARGE or unit == power_of_two_below(lane_max(largest)):
            return math.sqrt(lane_sum(squares)), unit
        unit = power_of_two_below(lane_max(largest))


@step
def place(placement: Placement, row: Any, point: Any) -> Any:
    """Write a row's point, and return its length before any stretching."""
    length, unit, stretch = 0.0, 1.0, 1.0
    if placement.length:
        length, unit = _length_in_units(placement, row)
        stretch = placement.length / length if length else 0.0
    squares = splat(0.0, LANES)
    for column in range(0, len(row), LANES):
        values = _moved(placement, row, column)
        values = (values if unit == 1 else values / unit) * stretch
        squares += values * values
        values = maximum(minimum(values, placement.clamp), -placement.clamp)
        store_first(point, column, len(row) - column, convert(values, point.dtype))
    if placement.lifted:
        point[len(row)] = math.sqrt(max(1 - lane_sum(squares), 0.0))
    return length * unit if placement.length else math.sqrt(lane_sum(squares))


@kernel
def place_rows(placement: Placement, rows: Any, picks: Any, points: Any) -> None:
    width = rows.shape[1]
    ahead = 1 + 2048 // (width * rows.itemsize + 64)
    for turn in range(len(picks)):
        coming = picks[min(turn + ahead, len(picks) - 1)] * width
        for column in range(0, min(width, 2048 // rows.itemsize), 64 // rows.itemsize):
            prefetch_far(rows, coming + column)
        place(placement, row_of(rows, picks[turn]), row_of(points, turn))


@kernel
def longest_row(placement: Placement, rows: Any) -> Any:
    longest = 0.0
    for row in range(len(rows)):
        length, unit = _length_in_units(placement, row_of(rows, row))
        longest = max(longest, length * unit)
    return longest
