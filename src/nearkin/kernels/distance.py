"""The float64 formulas from which every reported distance comes.

Column j is summed in lane j mod 8, and the lanes in a fixed order, so the bits depend on nothing but
the two rows. Each formula takes a stored row, a query, a factor per column (or none) and Minkowski's p.
"""

import math
from typing import Any

import numpy as np

from nearkin.kernels.compiling import routine, step
from nearkin.kernels.vector import (
    differs,
    lane_max,
    lane_sum,
    load,
    local_array,
    maximum,
    part,
    splat,
    store,
    widen,
)

LANES = 8

# Sums outside this range may have lost digits to underflow or overflow, and are redone at another scale.
SMALL, LARGE = 1e-140, 1e140


@step
def _weighted(values: Any, factors: Any, column: int) -> Any:
    return values * widen(factors, column, LANES) if len(factors) else values


@step
def _gaps(row: Any, query: Any, factors: Any, column: int) -> Any:
    return _weighted(widen(row, column, LANES) - widen(query, column, LANES), factors, column)


@step
def power_of_two_below(size: float) -> float:
    return math.ldexp(0.5, math.frexp(size)[1])


@routine
def _largest_gap(row: Any, query: Any, factors: Any) -> Any:
    largest = splat(0.0, LANES)
    for column in range(0, len(row), LANES):
        largest = maximum(abs(_gaps(row, query, factors, column)), largest)
    return lane_max(largest)


@step
def _sum_of_squares(row: Any, query: Any, factors: Any, unit: float) -> Any:
    total = splat(0.0, LANES)
    for column in range(0, len(row), LANES):
        gaps = _gaps(row, query, factors, column) / unit
        total += gaps * gaps
    return lane_sum(total)


@step
def squared_euclidean(row: Any, query: Any, factors: Any, _: float) -> Any:
    return _sum_of_squares(row, query, factors, 1.0)


@step
def euclidean(row: Any, query: Any, factors: Any, _: float) -> Any:
    squares = _sum_of_squares(row, query, factors, 1.0)
    if SMALL < squares < LARGE:
        return math.sqrt(squares)
    largest = _largest_gap(row, query, factors)
    if largest == 0 or largest == np.inf:
        return largest
    unit = power_of_two_below(largest)
    return math.sqrt(_sum_of_squares(row, query, factors, unit)) * unit


@step
def manhattan(row: Any, query: Any, factors: Any, _: float) -> Any:
    total = splat(0.0, LANES)
    for column in range(0, len(row), LANES):
        total += abs(_gaps(row, query, factors, column))
    return lane_sum(total)


@step
def chebyshev(row: Any, query: Any, factors: Any, _: float) -> Any:
    return _largest_gap(row, query, factors)


@routine
def _sum_of_powers(row: Any, query: Any, factors: Any, p: float, unit: float) -> Any:
    total, sizes = splat(0.0, LANES), local_array(LANES, np.float64)
    for column in range(0, len(row), LANES):
        gaps = abs(_gaps(row, query, factors, column)) / unit
        powers = gaps
        if p <= 8 and p == int(p):
            for _ in range(1, int(p)):
                powers *= gaps
        else:
            store(sizes, 0, gaps)
            for lane in range(min(LANES, len(row) - column)):
                sizes[lane] **= p
            powers = load(sizes, 0, LANES)
        total += powers
    return lane_sum(total)


@step
def minkowski(row: Any, query: Any, factors: Any, p: float) -> Any:
    powers = _sum_of_powers(row, query, factors, p, 1.0)
    if SMALL < powers < LARGE:
        return powers ** (1 / p)
    largest = _largest_gap(row, query, factors)
    if largest == 0 or largest == np.inf:
        return largest
    return _sum_of_powers(row, query, factors, p, largest) ** (1 / p) * largest


@step
def hamming(row: Any, query: Any, factors: Any, _: float) -> Any:
    total = splat(0.0, LANES)
    for column in range(0, len(row), LANES):
        total += differs(_gaps(row, query, factors, column), 0.0)
    return lane_sum(total) / len(row)


@routine
def _unit_of(row: Any, factors: Any) -> Any:
    return power_of_two_below(_largest_gap(row, part(factors, 0, 0), factors))


@step
def _products(row: Any, query: Any, factors: Any, row_unit: float, query_unit: float) -> Any:
    both = rows = queries = splat(0.0, LANES)
    for column in range(0, len(row), LANES):
        x = _weighted(widen(row, column, LANES), factors, column) / row_unit
        q = _weighted(widen(query, column, LANES), factors, column) / query_unit
        both, rows, queries = both + x * q, rows + x * x, queries + q * q
    return lane_sum(both), lane_sum(rows), lane_sum(queries)


@step
def _products_in_range(row: Any, query: Any, factors: Any) -> Any:
    """The dot product and both squared lengths, over a power of two whose exponent comes last."""
    dot, row_square, query_square = _products(row, query, factors, 1.0, 1.0)
    if SMALL < row_square < LARGE and SMALL < query_square < LARGE:
        return dot, row_square, query_square, 0
    row_unit, query_unit = _unit_of(row, factors), _unit_of(query, factors)
    dot, row_square, query_square = _products(row, query, factors, row_unit, query_unit)
    return dot, row_square, query_square, math.frexp(row_unit)[1] + math.frexp(query_unit)[1] - 2


@step
def cosine(row: Any, query: Any, factors: Any, _: float) -> Any:
    dot, row_square, query_square, _exponent = _products_in_range(row, query, factors)
    if row_square == 0 or query_square == 0:
        return 1.0
    return min(max(1.0 - dot / math.sqrt(row_square * query_square), 0.0), 2.0)


@step
def inner_product(row: Any, query: Any, factors: Any, _: float) -> Any:
    dot, _row_square, _query_square, exponent = _products_in_range(row, query, factors)
    return 0.0 - (math.ldexp(dot, exponent) if exponent else dot)


@step
def haversine(row: Any, query: Any, _factors: Any, _: float) -> Any:
    point = local_array(LANES, np.float64)
    store(point, 0, widen(row, 0, LANES))
    north, east = math.sin(0.5 * (point[0] - query[0])), math.sin(0.5 * (point[1] - query[1]))
    half_chord = north * north + math.cos(point[0]) * math.cos(query[0]) * east * east
    return 2 * math.asin(math.sqrt(min(max(half_chord, 0.0), 1.0)))


@step
def mahalanobis(row: Any, query: Any, whitening: Any, _: float) -> Any:
    width, squares = len(row), 0.0
    for axis in range(width):
        total = splat(0.0, LANES)
        for column in range(0, width, LANES):
            total += _gaps(row, query, part(whitening, axis * width, width), column)
        squares += lane_sum(total) * lane_sum(total)
    return math.sqrt(squares)
