"""Serving a narrow mask from a copy of just the rows that it allows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.metrics import Metric
from nearkin.search.cells import build_seconds
from nearkin.search.contract import EVERY_ROW, NO_ROW, Nearest, Order, Scope, Within
from nearkin.search.planner import Segment

_ALWAYS_WORTH_A_COPY = 1 / 32  # as shares of all the rows
_NEVER_WORTH_A_COPY = 0.55
_MOST_MASKS = 16


class Narrowed:
    """An exact search over some rows that answers in the numbering of them all."""

    def __init__(self, numbers: NDArray[np.int64], rows: Any, metric: Metric) -> None:
        self._numbers, self._segment = numbers, Segment(rows, metric, "auto")
        self._or_no_row = np.append(numbers, NO_ROW)

    def _local(self, scope: Scope) -> Scope:
        if all(part is None for part in scope[1:]):
            return EVERY_ROW
        start, stop, excluded = (
            None if part is None else self._numbers.searchsorted(part) for part in scope[1:]
        )
        if excluded is not None:
            excluded = np.where(self._or_no_row[excluded] == scope.excluded, excluded, NO_ROW)
        return Scope(None, start, stop, excluded)

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None) -> Nearest:
        found = self._segment.nearest(queries, k, self._local(scope), n_jobs)
        return Nearest(found.distances, self._or_no_row[found.rows])

    def within(self, queries: Any, radii: Any, scope: Scope, n_jobs: int | None, order: Order) -> Within:
        found = self._segment.within(queries, radii, self._local(scope), n_jobs, order)
        return found._replace(rows=self._numbers[found.rows])


class _Mask:
    def __init__(self, allowed: NDArray[np.bool_]) -> None:
        self.allowed, self.count = allowed, int(np.count_nonzero(allowed))
        self.seconds_spent = 0.0
        self.narrowed: Narrowed | None = None


class Narrower:
    """Decides when a mask earns a copy. A read-only mask is taken to be final, and is remembered."""

    def __init__(self, metric: Metric, width: int) -> None:
        self._metric, self._width = metric, width
        self._masks: dict[int, _Mask] = {}

    def narrowed(
        self, allowed: NDArray[np.bool_], k: int, seconds: float, take: Callable[[Any], Any]
    ) -> Narrowed | None:
        """The search to use instead of one over all rows that would take about `seconds`, if any."""
        mask = self._masks.get(id(allowed)) or _Mask(allowed)
        if not allowed.flags.writeable and allowed.flags.owndata and id(allowed) not in self._masks:
            others = list(self._masks.values())
            is_full = (
                len(others) >= _MOST_MASKS or sum(m.count for m in others if m.narrowed) > len(allowed) / 2
            )
            self._masks = {**({} if is_full else self._masks), id(allowed): mask}
        share = mask.count / len(allowed)
        if mask.count < k or share > _NEVER_WORTH_A_COPY or self._metric.name == "precomputed":
            return None
        mask.seconds_spent += seconds * (1 - share)
        is_due = share <= _ALWAYS_WORTH_A_COPY or mask.seconds_spent > 2 * build_seconds(
            mask.count, self._width
        )
        if mask.narrowed is None and is_due:
            numbers = np.flatnonzero(allowed)
            mask.narrowed = Narrowed(numbers, take(numbers), self._metric)
        return mask.narrowed
