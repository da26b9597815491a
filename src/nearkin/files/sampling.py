"""A uniform sample of a stream of rows whose length is not known."""

import numpy as np
from numpy.typing import NDArray


class Reservoir:
    """Decides which rows to keep, in at most `size` slots. The caller holds the rows themselves.

    The sample depends on the seed and the number of rows, and not on how they are cut into blocks.
    """

    def __init__(self, size: int, seed: int = 0) -> None:
        self.size, self.seen = size, 0
        self._random = np.random.default_rng(seed)

    def admit(self, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Of the next `count` rows, those to keep, and the distinct slots that they take.

        Slots fill up from 0, in order. After that, each row that is kept replaces another.
        """
        numbers = np.arange(self.seen, self.seen + count)
        self.seen += count
        drawn = (self._random.random(count) * (numbers + 1)).astype(np.int64)
        wanted = np.where(numbers < self.size, numbers, drawn)
        latest_first = np.flatnonzero(wanted < self.size)[::-1]
        slots, winners = np.unique(wanted[latest_first], return_index=True)
        return latest_first[winners], slots
