"""The norms by which rows are screened, in float32. A total is a distance raised to the norm's power."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.compiling import step
from nearkin.kernels.vector import (
    convert,
    differs,
    lane_max,
    lane_sum,
    maximum,
    minimum,
    multiply_add,
    nearest_integer,
    reinterpret,
    square_root,
)

HIGHEST_POWER = 8.0  # above it, float32 has too little range
POWER_ERROR = 5e-4  # a bound on the relative error of `raised`, with room to spare

_LN2 = math.log(2)
_ROOT_HALF_BITS = int(np.float32(0.5**0.5).view(np.uint32))


class Norm(NamedTuple):
    add: Any  # (total, gaps in one column, p) -> total
    root: Any  # (total, p) -> distance
    join: Any = lane_sum  # the totals of a vector of columns -> total


@step
def raised(sizes: Any, p: Any) -> Any:
    """sizes ** p for non-negative floats, by short series for log2 and exp2. NaN stays NaN."""
    shifted = reinterpret(sizes, np.uint32) + ((127 << 23) - _ROOT_HALF_BITS)
    exponent = convert(reinterpret(shifted >> 23, np.int32) - 127, np.float32)
    mantissa = reinterpret((shifted & 0x7FFFFF) + _ROOT_HALF_BITS, np.float32)
    z = (mantissa - 1) / (mantissa + 1)
    logarithm = multiply_add(
        z, multiply_add(z * z, multiply_add(z * z, 0.4, 2 / 3), 2) * (1 / _LN2), exponent
    )
    wanted = minimum(maximum(logarithm * p, -127), 127)
    whole = nearest_integer(wanted)
    x = (wanted - whole) * _LN2
    series = multiply_add(x, multiply_add(x, multiply_add(x, multiply_add(x, 1 / 24, 1 / 6), 0.5), 1), 1)
    return multiply_add(series, reinterpret((convert(whole, np.int32) + 127) << 23, np.float32), sizes * 0)


@step
def _add_square(total: Any, gaps: Any, _: Any) -> Any:
    return multiply_add(gaps, gaps, total)


@step
def _add_size(total: Any, gaps: Any, _: Any) -> Any:
    return total + abs(gaps)


@step
def _keep_largest(total: Any, gaps: Any, _: Any) -> Any:
    return maximum(total, abs(gaps))


@step
def _add_power(total: Any, gaps: Any, p: Any) -> Any:
    if p == 3:
        return multiply_add(gaps * gaps, abs(gaps), total)
    return total + raised(abs(gaps), p)


@step
def _add_mismatch(total: Any, gaps: Any, _: Any) -> Any:
    return total + differs(gaps, 0)


@step
def _square_root(total: Any, _: Any) -> Any:
    return square_root(total)


@step
def _as_it_is(total: Any, _: Any) -> Any:
    return total


@step
def _pth_root(total: Any, p: Any) -> Any:
    return raised(total, 1 / p)


SQUARES = Norm(_add_square, _square_root)
SIZES = Norm(_add_size, _as_it_is)
LARGEST = Norm(_keep_largest, _as_it_is, lane_max)
POWERS = Norm(_add_power, _pth_root)
MISMATCHES = Norm(_add_mismatch, _as_it_is)
