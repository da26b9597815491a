"""Exact search of a run of rows. A narrow mask is served from a copy of just the rows that it allows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.metrics import Metric
from nearkin.search.contract import EVERY_ROW, NO_ROW, Nearest, Order, Scope, Within
from nearkin.search.exact.cells import build_seconds
from nearkin.search.exact.planner import Plan, Segment

_ALWAYS_WORTH_A_COPY = 1 / 32  # as shares of all the rows
_NEVER_WORTH_A_COPY = 0.55
_MOST_MASKS = 16


def no_rows(count: int, k: int) -> Nearest:
    return Nearest(np.full((count, k), np.inf), np.full((count, k), NO_ROW))


class _Copy:
    """An exact search over some rows that answers in the numbering of them all."""

    def __init__(self, rows: Any, numbers: NDArray[np.int64], metric: Metric) -> None:
        self._numbers, self._segment = numbers, Segment(rows[numbers], metric, "auto")
        self._or_no_row = np.append(numbers, NO_ROW)

    def _local(self, scope: Scope) -> Scope:
        if scope.start is None and scope.stop is None and scope.excluded is None:
            return EVERY_ROW
        start, stop, excluded = (
            None if part is None else self._numbers.searchsorted(part) for part in scope[1:]
        )
        if excluded is not None:
            excluded = np.where(self._or_no_row[excluded] == scope.excluded, excluded, NO_ROW)
        return Scope(None, start, stop, excluded)

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None) -> Nearest:
        if (held := len(self._numbers)) < k:
            found = no_rows(queries.shape[0], k)
            if held:
                found.distances[:, :held], found.rows[:, :held] = self.nearest(queries, held, scope, n_jobs)
            return found
        found = self._segment.nearest(queries, k, self._local(scope), n_jobs)
        return Nearest(found.distances, self._or_no_row[found.rows])

    def within(self, queries: Any, radii: Any, scope: Scope, n_jobs: int | None, order: Order) -> Within:
        if not len(self._numbers):
            return Within(np.empty(0), self._numbers, np.zeros(len(radii) + 1, np.int64))
        found = self._segment.within(queries, radii, self._local(scope), n_jobs, order)
        return found._replace(rows=self._numbers[found.rows])


class _Mask:
    def __init__(self, allowed: NDArray[np.bool_]) -> None:
        self.allowed = allowed  # held, so that no other mask comes to have its address
        self.count = int(np.count_nonzero(allowed))
        self.seconds_wasted = 0.0  # on rows that it does not allow
        self.copy: _Copy | None = None


class ExactSegment:
    """Searches with `whole`, a `Segment` or its like, or with a copy of at most `most_copied` rows."""

    def __init__(self, whole: Any, metric: Metric, most_copied: float = np.inf) -> None:
        self.rows, self._whole, self._metric = whole.rows, whole, metric
        self._most_copied = min(most_copied, _NEVER_WORTH_A_COPY * self.rows.shape[0])
        self._masks: dict[int, _Mask] = {}

    @property
    def plan(self) -> Plan:
        return self._whole.plan

    def _mask(self, allowed: NDArray[np.bool_]) -> _Mask:
        """A read-only mask is taken to be final, and is remembered. Each call may bring a new slice of it."""
        owner = allowed if allowed.base is None else allowed.base
        if not isinstance(owner, np.ndarray) or owner.flags.writeable:
            return _Mask(allowed)
        key = id(allowed) if owner is allowed else allowed.__array_interface__["data"][0]
        if (mask := self._masks.get(key)) is None:
            mask, others = _Mask(allowed), dict(self._masks)
            copied = sum(other.count for other in others.values() if other.copy)
            is_full = len(others) >= _MOST_MASKS or copied > self._most_copied
            self._masks = {**({} if is_full else others), key: mask}
        return mask

    def count_allowed(self, allowed: NDArray[np.bool_]) -> int:
        return self._mask(allowed).count

    def can_copy(self, count: int) -> bool:
        return count <= self._most_copied and self._metric.name != "precomputed"

    def _under(self, allowed: NDArray[np.bool_], queries: int, k: int) -> Any:
        """A copy is made once searching all the rows has wasted more time than that takes."""
        mask = self._mask(allowed)
        if mask.copy is None and self.can_copy(mask.count):
            share = mask.count / len(allowed)
            mask.seconds_wasted += queries * self._whole.seconds_per_query(k) * (1 - share)
            copying = 2 * build_seconds(mask.count, self.rows.shape[1])
            if share <= _ALWAYS_WORTH_A_COPY or mask.seconds_wasted > copying:
                mask.copy = _Copy(self.rows, np.flatnonzero(allowed), self._metric)
        return mask.copy or self._whole

    def nearest(
        self, queries: Any, k: int, scope: Scope, n_jobs: int | None, effort: int | None = None
    ) -> Nearest:
        part = self._whole if scope.allowed is None else self._under(scope.allowed, queries.shape[0], k)
        return part.nearest(queries, k, scope, n_jobs)

    def within(self, queries: Any, radii: Any, scope: Scope, n_jobs: int | None, order: Order) -> Within:
        part = self._whole if scope.allowed is None else self._under(scope.allowed, queries.shape[0], 1)
        return part.within(queries, radii, scope, n_jobs, order)
