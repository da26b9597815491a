"""Measuring stored rows by address, so that a search kernel is compiled once for all metrics and dtypes."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import callback, step
from nearkin.kernels.vector import HALF, as_pointer, call, part, prefetch

RULER = np.dtype(
    [
        ("routine", np.int64),  # the address of the compiled formula
        ("rows", np.int64),  # the address of the stored rows
        ("height", np.int64),
        ("width", np.int64),
        ("p", np.float64),
        ("factors", np.int64),  # the address of the formula's factors
        ("factor_count", np.int64),
    ]
)


def for_kernels(rows: NDArray[Any]) -> NDArray[Any]:
    """A read-only view of contiguous rows, in a dtype that `widen` reads."""
    view = rows.view(np.uint8 if rows.dtype == np.bool_ else HALF if rows.dtype == np.float16 else rows.dtype)
    view.flags.writeable = False
    return view


@cache
def _compiled(formula: Any, dtype: np.dtype[Any]) -> Any:
    def measure_rows(ruler: Any, rows_at: Any, query_at: Any, picks: Any, out: Any, count: int) -> None:
        width = ruler.width
        rows, query = part(rows_at, 0, ruler.height * width), part(query_at, 0, width)
        factors = part(as_pointer(ruler.factors, np.float64), 0, ruler.factor_count)
        # Rows are fetched about two kilobytes ahead of their turn.
        ahead, line = min(count, 1 + 2048 // (width * rows.itemsize + 64)), 64 // rows.itemsize
        for turn in range(-ahead, count):
            if turn + ahead < count:
                for column in range(0, min(width + line // 2, 24 * line), line):
                    prefetch(rows, picks[turn + ahead] * width + column)
            if turn >= 0:
                out[turn] = formula(part(rows, picks[turn] * width, width), query, factors, ruler.p)

    elements = numba.from_dtype(dtype), numba.float64, numba.int32, numba.float64
    return callback(measure_rows, numba.from_dtype(RULER), *map(numba.types.CPointer, elements), numba.int64)


def make_ruler(rows: NDArray[Any], formula: Any, p: float, factors: NDArray[np.float64] | None) -> Any:
    """What `measure` needs to know. It points into `rows` and `factors`, which must outlive it."""
    routine = _compiled(formula, for_kernels(rows).dtype).address
    factors_at = (0, 0) if factors is None else (factors.ctypes.data, factors.size)
    return np.array([(routine, rows.ctypes.data, *rows.shape, p, *factors_at)], RULER)[0]


@step
def measure(ruler: Any, query: Any, picks: Any, out: Any) -> None:
    """Write the distances from a float64 query to the stored rows `picks`, which are int32."""
    call(ruler.routine, (ruler, ruler.rows, query, picks, out, len(picks)))
