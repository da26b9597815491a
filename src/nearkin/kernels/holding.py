"""Unpacking a kernel's arguments once for many calls. Each array in them costs Numba about 70 ns a call."""

from typing import Any

import numpy as np

from nearkin.kernels.compiling import kernel
from nearkin.kernels.vector.held import HELD_BYTES, Held, laid_out


@kernel
def _lay_out(value: Any, memory: Any) -> Any:
    return laid_out(value, memory)


def hold(value: tuple[Any, ...]) -> Held:
    """A named tuple, as a kernel would have it from `by_reference`. Its arrays are shared, not copied."""
    memory = np.empty(HELD_BYTES // 8, np.int64)
    held: Held = _lay_out(value, memory)
    held.owners = value, memory
    return held
