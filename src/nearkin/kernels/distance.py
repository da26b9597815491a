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
def _summed(add: Any, total: Any, row: Any, query: Any, factors: Any, units: Any) -> Any:
    """Whole vectors of unweighted columns come first, in a loop that has nothing to check."""
    plain = 0 if len(factors) else len(row) & -LANES
    for column in range(0, plain, LANES):
        total = add(
            total, part(row, column, LANES), part(query, column, LANES), part(factors, 0, 0), 0, units
        )
    for column in range(plain, len(row), LANES):
        total = add(total, row, query, factors, column, units)
    return total


@step
def _add_squares(total: Any, row: Any, query: Any, factors: Any, column: int, unit: float) -> Any:
    gaps = _gaps(row, query, factors, column) / unit
    return total + gaps * gaps


@step
def _sum_of_squares(row: Any, query: Any, factors: Any, unit: float) -> Any:
    return lane_sum(_summed(_add_squares, splat(0.0, LANES), row, query, factors, unit))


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
def _add_sizes(total: Any, row: Any, query: Any, factors: Any, column: int, _: float) -> Any:
    return total + abs(_gaps(row, query, factors, column))


@step
def manhattan(row: Any, query: Any, factors: Any, _: float) -> Any:
    return lane_sum(_summed(_add_sizes, splat(0.0, LANES), row, query, factors, 1.0))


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
def _add_products(totals: Any, row: Any, query: Any, factors: Any, column: int, units: Any) -> Any:
    x = _weighted(widen(row, column, LANES), factors, column) / units[0]
    q = _weighted(widen(query, column, LANES), factors, column) / units[1]
    return totals[0] + x * q, totals[1] + x * x, totals[2] + q * q


@step
def _products(row: Any, query: Any, factors: Any, row_unit: float, query_unit: float) -> Any:
    zero = splat(0.0, LANES)
    both, rows, queries = _summed(
        _add_products, (zero, zero, zero), row, query, factors, (row_unit, query_unit)
    )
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
