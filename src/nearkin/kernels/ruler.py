"""Measuring stored rows by address, so that a search kernel is compiled once for all metrics and dtypes."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import callback, step
from nearkin.kernels.vector import HALF, as_pointer, call, part, prefetch_far
from nearkin.memory import read_only

NARROW = 8
RULER = np.dtype(
    [
        ("routine", np.int64),  # the address of the compiled formula
        ("rows", np.int64),  # the address of the stored rows
        ("height", np.int64),
        ("width", np.int64),
        ("row_bytes", np.int64),
        ("p", np.float64),
        ("factors", np.int64),  # the address of the formula's factors
        ("factor_count", np.int64),
    ]
)


def for_kernels(rows: NDArray[Any]) -> NDArray[Any]:
    """A read-only view of contiguous rows, in a dtype that `widen` reads."""
    stand_in = np.uint8 if rows.dtype == np.bool_ else HALF if rows.dtype == np.float16 else rows.dtype
    return read_only(rows.view(stand_in))


@step
def fetch_bytes(address: int, count: int) -> None:
    memory = part(as_pointer(address, np.uint8), 0, 0)
    prefetch_far(memory, 0)
    prefetch_far(memory, count - 1)
    for line in range(1, (count + 62) >> 6):
        prefetch_far(memory, line << 6)


@cache
def _compiled(formula: Any, dtype: np.dtype[Any]) -> Any:
    def measure_rows(ruler: Any, rows_at: Any, query_at: Any, picks: Any, out: Any, count: int) -> None:
        width = ruler.width
        rows, query = part(rows_at, 0, ruler.height * width), part(query_at, 0, width)
        factors = part(as_pointer(ruler.factors, np.float64), 0, ruler.factor_count)
        # Rows are fetched a few kilobytes ahead of their turn. Narrow ones are quick enough to overlap.
        ahead = 0 if width <= NARROW else min(count, 2 + 4096 // (ruler.row_bytes + 64))
        for turn in range(ahead):
            fetch(ruler, picks[turn])
        for turn in range(count):
            if 0 < ahead < count - turn:
                fetch(ruler, picks[turn + ahead])
            out[turn] = formula(part(rows, picks[turn] * width, width), query, factors, ruler.p)

    elements = numba.from_dtype(dtype), numba.float64, numba.int32, numba.float64
    return callback(measure_rows, numba.from_dtype(RULER), *map(numba.types.CPointer, elements), numba.int64)


def make_ruler(rows: NDArray[Any], formula: Any, p: float, factors: NDArray[np.float64] | None) -> Any:
    """What `measure` needs to know. It points into `rows` and `factors`, which must outlive it."""
    routine = _compiled(formula, for_kernels(rows).dtype).address
    factors_at = (0, 0) if factors is None else (factors.ctypes.data, factors.size)
    return np.array(
        [(routine, rows.ctypes.data, *rows.shape, rows.shape[1] * rows.itemsize, p, *factors_at)], RULER
    )[0]


@step
def fetch(ruler: Any, row: int) -> None:
    """Ask for a stored row's memory; of a very long one, the start, from which the hardware follows on."""
    fetch_bytes(ruler.rows + row * ruler.row_bytes, min(max(ruler.row_bytes, 32), 8192))


@step
def measure(ruler: Any, query: Any, picks: Any, out: Any) -> None:
    """Write the distances from a float64 query to the stored rows `picks`, which are int32."""
    call(ruler.routine, (ruler, ruler.rows, query, picks, out, len(picks)))
