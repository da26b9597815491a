"""Allocating arrays that kernels stream through."""

import math
from ctypes import addressof, c_char
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_CACHE_LINE = 64
_HUGE_PAGE = 1 << 21

# Until it has seen a large block freed, glibc hands a search's scratch back to the system after every call
# (see M_MMAP_THRESHOLD in mallopt(3)), and touching it anew can take longer than the search.
np.empty(15 * _HUGE_PAGE, np.uint8)


def aligned(shape: tuple[int, ...], dtype: DTypeLike, fill: float | None = None) -> NDArray[Any]:
    """An array that starts on a cache line, so that no vector straddles two; a large one, on a huge page."""
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    boundary = _CACHE_LINE if size < _HUGE_PAGE // 3 else _HUGE_PAGE
    # NumPy asks Linux for huge pages from twice their size, and they are far quicker to touch and to reach.
    memory: Any = np.empty((-(-size // boundary) + 1) * boundary, np.uint8)
    array: NDArray[Any] = np.ndarray(shape, dtype, memory, -addressof(c_char.from_buffer(memory)) % boundary)
    if fill is not None:
        array.fill(fill)
    return array


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A view that cannot be written to. Numba compiles a kernel anew if an argument differs in this."""
    view = array.view()
    view.flags.writeable = False
    return view
