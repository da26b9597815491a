"""An array that can be appended to while others read it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Growing(NamedTuple):
    """The filled start of a larger array. Appending writes only past that start, so readers see no change.

    Of two arrays appended to the same one, only the later is valid.
    """

    values: NDArray[Any]
    room: NDArray[Any]

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Growing":
        return cls(values, values)

    def forked(self) -> "Growing":
        """With no room to spare, so that appending to it writes elsewhere."""
        return Growing.of(self.values)

    def appended(self, more: NDArray[Any]) -> "Growing":
        filled, room = len(self.values), self.room
        size = filled + len(more)
        dtype = np.promote_types(room.dtype, more.dtype)
        if size > len(room) or dtype != room.dtype:
            room = np.empty(max(size, filled * 3 // 2), dtype)
            room[:filled] = self.values
        room[filled:size] = more
        return Growing(room[:size], room)
