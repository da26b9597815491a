"""What the searches without a dense screen share: running queries in spans, and collecting their answers."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.matches import group_matches
from nearkin.kernels.pairs.keeping import SLOT, Keeper, write_nearest
from nearkin.search.contract import NO_ROW, Nearest, Order, Scope, Within
from nearkin.search.merging import chain_within
from nearkin.threads import run_all, spans, thread_count

_SPAN_SECONDS = 0.02  # Python sees Ctrl-C between spans
_LEAST_SPAN = 16  # queries that share one pass over the stored rows
_SPAN_VALUES = 1 << 19  # of queries, and again of their lists
_LOG_ROOM = 1 << 22  # pages that are never written cost nothing
_NO_MASKS = np.empty((0, 0), np.bool_)


class Exhaustive(ABC):
    """A structure that hands true distances to a `Keeper`. Subclasses supply `_scan`."""

    holds_the_gil = False

    def __init__(self, height: int, values_per_query: int, seconds_per_query: float) -> None:
        self._height, self._values, self._seconds = height, values_per_query, seconds_per_query

    @abstractmethod
    def _scan(self, queries: Any, keeper: Keeper) -> None: ...

    def _some(self, queries: Any, span: slice) -> Any:
        """Slicing a sparse matrix is slow enough to matter to one query."""
        return queries if span.stop - span.start == queries.shape[0] else queries[span]

    def _spans(self, count: int, room: int, n_jobs: int | None) -> tuple[list[slice], int]:
        threads = 1 if self.holds_the_gil else thread_count(n_jobs, count * self._seconds)
        most = max(int(_SPAN_SECONDS / self._seconds), _LEAST_SPAN)
        return spans(count, threads, min(most, _SPAN_VALUES // max(self._values, room))), threads

    def _slots(self, count: int, scope: Scope) -> NDArray[Any]:
        slots = np.full(count, np.array((np.inf, self._height, 0, 0, 0, self._height, NO_ROW, 0), SLOT))
        slots["query"] = np.arange(count)
        for name, bound in ("start", scope.start), ("stop", scope.stop):
            if bound is not None:
                slots[name] = bound.clip(0, self._height)
        if scope.excluded is not None:
            slots["excluded"] = scope.excluded
        return slots

    def _fill(self, queries: Any, slots: Any, masks: Any, distances: Any, rows: Any) -> None:
        k = rows.shape[1]
        shape = len(slots) + 1, _room_for(k)
        keeper = Keeper(k, slots, masks, np.empty(shape), np.empty(shape, np.int64), np.zeros(1, np.int64))
        self._scan(queries, keeper)
        write_nearest(keeper, distances, rows)

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None) -> Nearest:
        count, masks = queries.shape[0], _masks(scope)
        found = Nearest(np.empty((count, k)), np.empty((count, k), np.int64))

        def search(span: slice) -> None:
            slots = self._slots(span.stop - span.start, scope.of_queries(span))
            self._fill(self._some(queries, span), slots, masks, found.distances[span], found.rows[span])

        run_all(search, *self._spans(count, _room_for(k), n_jobs))
        return found

    def within(
        self, queries: Any, radii: NDArray[np.float64], scope: Scope, n_jobs: int | None, order: Order
    ) -> Within:
        masks = _masks(scope)

        def search(span: slice, room: int = 0) -> Within:
            slots = self._slots(span.stop - span.start, scope.of_queries(span))
            slots["cutoff"] = radii[span]
            shape = 1, room or min(len(slots) * self._height, _LOG_ROOM)
            keeper = Keeper(
                0, slots, masks, np.empty(shape), np.empty(shape, np.int64), np.zeros(1, np.int64)
            )
            self._scan(self._some(queries, span), keeper)
            matches = int(keeper.logged[0])
            if matches > shape[1]:
                return search(span, matches)
            found = Within(np.empty(matches), np.empty(matches, np.int64), np.zeros(len(slots) + 1, np.int64))
            log = keeper.rows[0, :matches], keeper.distances[0, :matches]
            group_matches(*log, found.offsets, found.rows, found.distances, order == "row")
            return found

        return chain_within(run_all(search, *self._spans(queries.shape[0], 1, n_jobs)))


def _room_for(k: int) -> int:
    return k + max(k, 8)


def _masks(scope: Scope) -> NDArray[np.bool_]:
    return _NO_MASKS if scope.allowed is None else np.require(scope.allowed, None, ["C", "W"])[None]
