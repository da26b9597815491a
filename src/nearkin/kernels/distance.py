"""The one float64 routine from which every reported distance comes.

Column j is summed in lane j mod 8, and the lanes in a fixed order, so the bits depend on nothing
but the two rows.
"""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import callback, routine, step
from nearkin.kernels.vector import (
    HALF,
    as_pointer,
    call,
    differs,
    lane_max,
    lane_sum,
    load,
    local_array,
    maximum,
    part,
    prefetch,
    splat,
    store,
    widen,
)

EUCLIDEAN, SQUARED, MANHATTAN, CHEBYSHEV, MINKOWSKI, HAMMING, COSINE, INNER, HAVERSINE, MAHALANOBIS = range(
    10
)
LANES = 8

# Sums outside this range may have lost digits to underflow or overflow, and are redone at another scale.
_SMALL, _LARGE = 1e-140, 1e140

RULER = np.dtype(
    [
        ("routine", np.int64),  # the address of `_measure`, compiled for the rows' dtype
        ("rows", np.int64),  # the address of the stored rows
        ("height", np.int64),
        ("width", np.int64),
        ("formula", np.int64),
        ("p", np.float64),
        ("factors", np.int64),  # the address of a factor per column (for Mahalanobis, a square matrix), or 0
    ]
)


def for_kernels(rows: NDArray[Any]) -> NDArray[Any]:
    """A read-only view of contiguous rows, in a dtype that `widen` reads."""
    view = rows.view({"b": np.uint8}.get(rows.dtype.kind, HALF if rows.dtype == np.float16 else rows.dtype))
    view.flags.writeable = False
    return view


def make_ruler(rows: NDArray[Any], formula: int, p: float, factors: NDArray[np.float64] | None) -> Any:
    """What `measure` needs to know. It points into `rows` and `factors`, which must outlive it."""
    element = numba.from_dtype(for_kernels(rows).dtype)
    pointers = [numba.types.CPointer(kind) for kind in (element, numba.float64, numba.int32, numba.float64)]
    compiled = callback(_measure, numba.from_dtype(RULER), *pointers, numba.int64)
    factors_at = 0 if factors is None else factors.ctypes.data
    return np.array([(compiled.address, rows.ctypes.data, *rows.shape, formula, p, factors_at)], RULER)[0]


@step
def measure(ruler: Any, query: Any, picks: Any, out: Any) -> None:
    """Write the distances from a float64 query to the stored rows `picks`."""
    call(ruler.routine, (ruler, ruler.rows, query, picks, out, len(picks)))


@step
def _weighted(values: Any, factors: Any, column: int, left: int) -> Any:
    return values * widen(factors, column, left, LANES) if len(factors) else values


@step
def _column_values(row: Any, factors: Any, column: int) -> Any:
    left = len(row) - column
    return _weighted(widen(row, column, left, LANES), factors, column, left)


@step
def _gaps(row: Any, query: Any, factors: Any, column: int) -> Any:
    left = len(row) - column
    return _weighted(
        widen(row, column, left, LANES) - widen(query, column, left, LANES), factors, column, left
    )


@step
def _power_of_two_below(size: float) -> float:
    return math.ldexp(0.5, math.frexp(size)[1])


@routine
def _chebyshev(row: Any, query: Any, factors: Any) -> Any:
    largest = splat(0.0, LANES)
    for column in range(0, len(row), LANES):
        largest = maximum(abs(_gaps(row, query, factors, column)), largest)
    return lane_max(largest)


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
def _sum_of_squares(row: Any, query: Any, factors: Any) -> Any:
    total = splat(0.0, LANES)
    for column in range(0, len(row), LANES):
        gaps = _gaps(row, query, factors, column)
        total += gaps * gaps
    return lane_sum(total)


@routine
def _rescaled_norm(row: Any, query: Any, factors: Any, p: float) -> Any:
    largest = _chebyshev(row, query, factors)
    if largest == 0 or largest == np.inf:
        return largest
    if p == 2:
        unit = _power_of_two_below(largest)
        return math.sqrt(_sum_of_powers(row, query, factors, p, unit)) * unit
    return _sum_of_powers(row, query, factors, p, largest) ** (1 / p) * largest


@step
def _products(row: Any, query: Any, factors: Any, units: tuple[float, float]) -> Any:
    both = rows = queries = splat(0.0, LANES)
    for column in range(0, len(row), LANES):
        x, q = _column_values(row, factors, column), _column_values(query, factors, column)
        if units[0]:
            x, q = x / units[0], q / units[1]
        both, rows, queries = both + x * q, rows + x * x, queries + q * q
    return lane_sum(both), lane_sum(rows), lane_sum(queries)


@routine
def unit_of(row: Any, factors: Any) -> Any:
    """A power of two near the row's largest value, by which it can be divided without loss."""
    largest = splat(0.0, LANES)
    for column in range(0, len(row), LANES):
        largest = maximum(abs(_column_values(row, factors, column)), largest)
    return _power_of_two_below(lane_max(largest))


@step
def _angular(formula: int, row: Any, query: Any, factors: Any) -> Any:
    units = (0.0, 0.0)
    while True:
        dot, row_square, query_square = _products(row, query, factors, units)
        if units[0] or (_SMALL < row_square < _LARGE and _SMALL < query_square < _LARGE):
            break
        units = unit_of(row, factors), unit_of(query, factors)
    if formula == INNER:
        exponent = math.frexp(units[0])[1] + math.frexp(units[1])[1] - 2 if units[0] else 0
        return 0.0 - math.ldexp(dot, exponent)
    if row_square == 0 or query_square == 0:
        return 1.0
    return min(max(1.0 - dot / math.sqrt(row_square * query_square), 0.0), 2.0)


@step
def _haversine(row: Any, query: Any) -> Any:
    point = local_array(LANES, np.float64)
    store(point, 0, widen(row, 0, 2, LANES))
    north, east = math.sin(0.5 * (point[0] - query[0])), math.sin(0.5 * (point[1] - query[1]))
    half_chord = north * north + math.cos(point[0]) * math.cos(query[0]) * east * east
    return 2 * math.asin(math.sqrt(min(max(half_chord, 0.0), 1.0)))


@step
def _distance(formula: int, p: float, row: Any, query: Any, factors: Any) -> Any:
    if formula <= SQUARED:
        squares = _sum_of_squares(row, query, factors)
        if formula == SQUARED:
            return squares
        return math.sqrt(squares) if _SMALL < squares < _LARGE else _rescaled_norm(row, query, factors, 2.0)
    if formula == CHEBYSHEV:
        return _chebyshev(row, query, factors)
    if formula == MINKOWSKI:
        powers = _sum_of_powers(row, query, factors, p, 1.0)
        return powers ** (1 / p) if _SMALL < powers < _LARGE else _rescaled_norm(row, query, factors, p)
    if formula in (COSINE, INNER):
        return _angular(formula, row, query, factors)
    if formula == HAVERSINE:
        return _haversine(row, query)
    width, squares = len(row), 0.0
    for axis in range(width if formula == MAHALANOBIS else 1):
        total, along = splat(0.0, LANES), part(factors, axis * width, min(width, len(factors)))
        for column in range(0, width, LANES):
            gaps = _gaps(row, query, along, column)
            total += abs(gaps) if formula == MANHATTAN else differs(gaps, 0.0) if formula == HAMMING else gaps
        if formula != MAHALANOBIS:
            return lane_sum(total) / width if formula == HAMMING else lane_sum(total)
        squares += lane_sum(total) * lane_sum(total)
    return math.sqrt(squares)


def _measure(ruler: Any, rows_at: Any, query_at: Any, picks: Any, out: Any, count: int) -> None:
    width, formula = ruler.width, ruler.formula
    rows, query = part(rows_at, 0, ruler.height * width), part(query_at, 0, width)
    factor_count = 0 if ruler.factors == 0 else width * width if formula == MAHALANOBIS else width
    factors = part(as_pointer(ruler.factors, np.float64), 0, factor_count)
    # Rows are fetched about a kilobyte ahead of their turn.
    ahead, line = 1 + 1024 // (width * rows.itemsize + 48), 64 // rows.itemsize
    for turn in range(-min(ahead, count), count):
        coming = turn + min(ahead, count)
        if coming < count:
            for column in range(0, min(width, 16 * line), line):
                prefetch(rows, picks[coming] * width + column)
        if turn >= 0:
            out[turn] = _distance(formula, ruler.p, part(rows, picks[turn] * width, width), query, factors)
