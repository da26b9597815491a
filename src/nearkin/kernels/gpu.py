"""The Triton kernels: a screen in low precision, and the float64 distances of the rows that pass it."""

from typing import Any

import triton
import triton.language as tl

EUCLIDEAN, SQUARED, MANHATTAN, COSINE, INNER_PRODUCT = map(tl.constexpr, range(5))
TURN_BITS = tl.constexpr(127)  # the low bits of a score say which row of its group it belongs to
BLOCKED = tl.constexpr(2.0**124)  # the score of a row out of scope. Infinity has no low bits to spare.
COLUMNS = tl.constexpr(64)  # points are padded to a multiple of this

# As in `distance.py`, which needs Numba. The tests hold the two to the same bits.
_LANES, _SMALL, _LARGE = tl.constexpr(8), tl.constexpr(1e-140), tl.constexpr(1e140)


@triton.jit
def _is_allowed(row: tl.tensor, height: tl.tensor, allowed: tl.tensor) -> tl.tensor:
    is_allowed = row < height
    if allowed is not None:
        is_allowed &= tl.load(allowed + row, is_allowed, 0) != 0
    return is_allowed


@triton.jit
def _is_in_scope(row: tl.tensor, query: tl.tensor, scopes: tl.tensor) -> tl.tensor:
    start, stop = tl.load(scopes + 3 * query), tl.load(scopes + 3 * query + 1)
    return (row >= start) & (row < stop) & (row != tl.load(scopes + 3 * query + 2))


@triton.jit(do_not_specialize=["count", "height", "turns"])
def screen(
    queries: tl.tensor,
    reciprocals: tl.tensor,
    count: tl.tensor,
    points: tl.tensor,
    lengths: tl.tensor,
    heights: tl.tensor,
    height: tl.tensor,
    allowed: tl.tensor,
    scopes: tl.tensor,
    margin: tl.tensor,
    least: tl.tensor,
    second: tl.tensor,
    groups: tl.tensor,
    turns: tl.tensor,
    WIDTH: tl.constexpr,
    QUERIES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Keep the two least scores of each group of rows, for each query. Row r is in group r % groups.

    Neighbouring rows, which tend to be alike, are thus in different groups. `bounds.py` defines the scores.
    Without `lengths`, they are sums of absolute differences, and the points lie column by column.
    """
    own = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    group = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    query, columns = tl.minimum(own, count - 1), tl.arange(0, COLUMNS)
    lowest = tl.full((QUERIES, ROWS), BLOCKED, tl.float32)
    next_lowest = lowest
    for turn in tl.range(turns, flatten=lengths is not None):
        row = turn * groups + group
        stored = tl.minimum(row, height - 1)
        blocked = tl.where(_is_allowed(row, height, allowed), 0.0, BLOCKED)[None, :]
        scores = tl.zeros((QUERIES, ROWS), tl.float32)
        if lengths is None:
            for column in range(WIDTH):
                asked = tl.load(queries + column * count + query[:, None])
                scores += tl.abs(asked - tl.load(points + column * height + stored[None, :]))
            scores += blocked
        else:
            for first in range(0, WIDTH, COLUMNS):
                asked = tl.load(queries + query[:, None] * WIDTH + first + columns[None, :])
                held = tl.load(points + stored[None, :] * WIDTH + first + columns[:, None])
                scores = tl.dot(asked, held, scores)
            length = tl.load(lengths + stored)[None, :]
            scores = (blocked - margin * length) - scores * length
            scores += tl.load(reciprocals + query)[:, None] * tl.load(heights + stored)[None, :]
        if scopes is not None:
            scores = tl.where(_is_in_scope(row[None, :], query[:, None], scopes), scores, BLOCKED)
        scores = (scores.to(tl.int32, bitcast=True) & ~TURN_BITS | turn).to(tl.float32, bitcast=True)
        next_lowest = tl.minimum(next_lowest, tl.maximum(lowest, scores))
        lowest = tl.minimum(lowest, scores)
    places, is_real = own[:, None] * groups + group[None, :], own[:, None] < count
    tl.store(least + places, lowest, is_real)
    tl.store(second + places, next_lowest, is_real)


@triton.jit
def _lane_sum(lanes: tl.tensor, PAIRS: tl.constexpr) -> tl.tensor:
    """The upper half is added to the lower until one lane is left. A sum of two has only one order."""
    halves = tl.sum(tl.reshape(lanes, (PAIRS, 2, 4)), 1)
    return tl.sum(tl.sum(tl.reshape(halves, (PAIRS, 2, 2)), 1), 1)


@triton.jit
def _is_in_range(squares: tl.tensor, sizes: tl.tensor) -> tl.tensor:
    """Whether a sum of squares lost nothing to underflow or overflow. `sizes` is zero if all terms are."""
    small, large = tl.full((), _SMALL, tl.float64), tl.full((), _LARGE, tl.float64)
    return (sizes == 0) | ((small < squares) & (squares < large))


@triton.jit(do_not_specialize=["count", "height"])
def measure(
    queries: tl.tensor,
    rows: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    factors: tl.tensor,
    allowed: tl.tensor,
    scopes: tl.tensor,
    which_queries: tl.tensor,
    which_rows: tl.tensor,
    count: tl.tensor,
    out: tl.tensor,
    FORMULA: tl.constexpr,
    PAIRS: tl.constexpr,
) -> None:
    """The distance of each pair, to the bits of `distance.py`. Launch it with `EXACTLY`.

    A row out of scope gets infinity. NaN stands for a distance that the CPU would redo at another scale.
    """
    own = tl.program_id(0) * PAIRS + tl.arange(0, PAIRS)
    query, row = tl.load(which_queries + own, own < count, 0), tl.load(which_rows + own, own < count, 0)
    is_wanted = _is_allowed(row, height, allowed)
    if scopes is not None:
        is_wanted &= _is_in_scope(row, query, scopes)
    products = tl.zeros((PAIRS, _LANES), tl.float64)
    squares, sizes, query_squares, query_sizes = products, products, products, products
    for first in range(0, width, _LANES):
        column = first + tl.arange(0, _LANES)[None, :]
        is_read = is_wanted[:, None] & (column < width)
        factor = tl.load(factors + column, column < width, 0)
        x = tl.load(rows + row[:, None] * width + column, is_read, 0).to(tl.float64)
        q = tl.load(queries + query[:, None] * width + column, is_read, 0)
        if FORMULA >= COSINE:
            x, q = x * factor, q * factor
            products += x * q
            query_squares += q * q
            query_sizes += tl.abs(q)
        else:
            x = (x - q) * factor
        squares += x * x
        sizes += tl.abs(x)
    square, size = _lane_sum(squares, PAIRS), _lane_sum(sizes, PAIRS)
    is_sound = _is_in_range(square, size)
    if FORMULA >= COSINE:
        dot, query_square = _lane_sum(products, PAIRS), _lane_sum(query_squares, PAIRS)
        is_sound &= _is_in_range(query_square, _lane_sum(query_sizes, PAIRS))
        if FORMULA == COSINE:
            both = square * query_square
            distance = tl.minimum(tl.maximum(1.0 - dot / tl.sqrt(tl.where(both == 0, 1.0, both)), 0.0), 2.0)
        else:
            distance = 0.0 - dot
    else:
        distance = size if FORMULA == MANHATTAN else square if FORMULA == SQUARED else tl.sqrt(square)
    distance = tl.where(is_sound, distance, float("nan"))
    tl.store(out + own, tl.where(is_wanted, distance, float("inf")), own < count)


# A fused multiply-add rounds once where the CPU rounds twice.
EXACTLY: dict[str, Any] = {"PAIRS": 64, "num_warps": 4, "enable_fp_fusion": False}


def tile(count: int, on_tensor_cores: bool, is_restricted: bool) -> dict[str, int]:
    """How `screen` is launched for this many queries. Its three tiles of scores must fit in registers."""
    if count <= 16:
        return {"QUERIES": 16, "ROWS": 128, "num_warps": 4}
    return {"QUERIES": 128 if on_tensor_cores else 32, "ROWS": 64 if is_restricted else 128, "num_warps": 8}
