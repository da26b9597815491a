"""An array that can be appended to while others read it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Growing:
    """An array that never changes, with spare room that the next longer one takes over."""

    __slots__ = "_room", "values"

    def __init__(self, values: NDArray[Any], room: NDArray[Any] | None = None) -> None:
        self.values = values
        self._room = [] if room is None else [room]

    def appended(self, more: NDArray[Any]) -> "Growing":
        filled, size = len(self.values), len(self.values) + len(more)
        dtype = np.promote_types(self.values.dtype, more.dtype)
        try:
            room = self._room.pop()  # so that a second longer one cannot overwrite the first
        except IndexError:
            room = self.values[:0]
        if size >= len(room) or dtype != room.dtype:
            room = np.empty((max(size, filled * 3 // 2), *self.values.shape[1:]), dtype)
            room[:filled] = self.values
        room[filled:size] = more
        return Growing(room[:size], room)

    def __reduce__(self) -> tuple[Any, ...]:
        return Growing, (self.values,)
