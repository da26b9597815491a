"""Keeping the promise of a recall with one approximate structure, for any k and any mask.

The effort is tuned for each k. Under a mask, all the rows are searched for more than k and the allowed ones
are kept: they are among neighbours whose recall has been measured, whatever the mask. A query that this
leaves short, or that is far more remote than any sample, is answered exactly. No answer depends on earlier
calls.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.sifting import sift
from nearkin.locks import ProcessLock
from nearkin.memory import read_only
from nearkin.search.approximate.tuning import CurvePoint, Examiner, Setting, remoteness
from nearkin.search.contract import EVERY_ROW, NO_ROW, Approximate, Nearest, Scope
from nearkin.search.exact.narrowing import ExactSegment, no_rows

_ROWS_PER_NEIGHBOUR = 4  # with fewer, exact search is the better way
_DEEPEST_LOOK = 2048
_CARE = 6  # times the effort, for a query that may lie where rows were removed
_MOST_ROUTES = 256
_VALUES_AT_ONCE = 1 << 22


class Look(NamedTuple):
    """A search for `depth` neighbours among all the rows, of which the first `trusted` may be kept."""

    depth: int
    trusted: int


def depth_for(k: int, share: float) -> int:
    """How many rows probably hold k allowed ones. There are few values, since each has to be tuned."""
    if k * (1 - share) < 0.05:
        return k
    wanted = (k + 2 * math.sqrt(k * (1 - share))) / share
    return math.ceil(2 ** (math.ceil(2 * math.log2(wanted)) / 2))


class Terms(NamedTuple):
    recall: float
    effort_is_rows: bool  # so that it is at least k
    may_yield: bool  # to exact search, wherever that is as fast
    has_gaps: bool  # where rows were removed, in which a query needs more effort than the samples


class Promise:
    """A structure with its tuned efforts."""

    def __init__(self, structure: Approximate, examiner: Examiner, exact: ExactSegment, terms: Terms) -> None:
        self._structure, self._examiner, self._exact, self._terms = structure, examiner, exact, terms
        self._height = len(exact.rows)
        self._settings: dict[int, Setting | None] = {}  # by k
        self._routes: dict[tuple[int, int, int], list[Look]] = {}
        self._lock = ProcessLock()

    def state(self) -> dict[str, Any]:
        with self._lock.here:
            return {
                "structure": self._structure.state(),
                "samples": self._examiner.state(),
                "settings": sorted(self._settings.items()),
            }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._examiner.restore(state["samples"])
        for k, saved in state["settings"]:
            effort, *measured = saved or [1]
            if {type(k), type(effort)} != {int} or not 0 < effort <= max(k, self._structure.most_effort):
                raise ValueError("its efforts are malformed")
            self._settings[k] = Setting(effort, *map(float, measured)) if saved else None

    def _least_effort(self, k: int) -> int:
        return k if self._terms.effort_is_rows else 1

    def setting(self, k: int) -> Setting | None:
        """None if only exact search keeps the promise."""
        if k not in self._settings:
            if self._terms.recall == 1 or k * _ROWS_PER_NEIGHBOUR > self._height:
                return None
            with self._lock.here:
                if k not in self._settings:
                    least = self._least_effort(k)
                    self._settings[k] = self._examiner.setting(self._structure, k, least, self._terms.recall)
        return self._settings[k]

    def curve(self, k: int) -> list[CurvePoint]:
        setting, least = self.setting(k), self._least_effort(k)
        return self._examiner.curve(self._structure, k, least, setting.effort if setting else 8 * least)

    def route(self, k: int, together: int, matches: int) -> list[Look]:
        """The looks for `together` queries when `matches` rows are allowed; none, for exact search."""
        if k * _ROWS_PER_NEIGHBOUR > matches or (setting := self.setting(k)) is None:
            return []
        share, exactly = matches / self._height, self._examiner.exact_seconds(together)
        if self._exact.can_copy(matches):
            exactly *= share
        elif not self._terms.may_yield:
            exactly = math.inf

        def pays(depth: int) -> bool:
            effort = min(round(setting.effort * math.sqrt(depth / k)), self._structure.most_effort)
            seconds = self._structure.seconds_per_query(
                depth, max(effort, self._least_effort(depth)), together
            )
            return depth <= max(_DEEPEST_LOOK, 4 * k) and seconds < exactly

        depth = depth_for(k, share)
        if not pays(depth) or self.setting(depth) is None:
            return []
        # The last neighbours are the worst found, and queries that need a second look would depend on them.
        return [Look(depth, depth), Look(4 * depth, 2 * depth)][: 1 + pays(4 * depth)]

    def _looks(self, k: int, count: int, allowed: NDArray[np.bool_] | None) -> list[Look]:
        matches = self._height if allowed is None else self._exact.count_allowed(allowed)
        case = k, 1 << count.bit_length() - 1, matches
        if (looks := self._routes.get(case)) is None:
            if len(self._routes) >= _MOST_ROUTES:
                self._routes = {}
            looks = self._routes[case] = self.route(*case)
        return looks

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None, effort: int | None) -> Nearest:
        """With an `effort`, nothing is promised but k rows, and a mask is applied inside the structure."""
        allowed, start, stop, _ = scope
        if start is not None or stop is not None:
            return self._exact.nearest(queries, k, scope, n_jobs)
        if effort is not None and (allowed is None or self._looks(k, len(queries), allowed)):
            effort = min(effort, self._structure.most_effort)
            found = self._structure.nearest(queries, k, scope, n_jobs, effort)
            return self._redone(found, math.inf, queries, scope, n_jobs)
        if not (looks := self._looks(k, len(queries), allowed)):
            return self._exact.nearest(queries, k, scope, n_jobs)
        setting: Any = self._settings[looks[0].depth]
        if allowed is None:
            found = self._structure.nearest(queries, k, scope, n_jobs, setting.effort)
        else:
            found = self._sifted(queries, k, scope, n_jobs, *looks)
        if self._terms.has_gaps:
            more = min(_CARE * setting.effort, self._structure.most_effort)
            self._redone(found, setting.rare, queries, scope, n_jobs, more)
        return self._redone(found, setting.far, queries, scope, n_jobs)

    def _redone(
        self, found: Nearest, limit: float, queries: Any, scope: Scope, n_jobs: int | None, effort: int = 0
    ) -> Nearest:
        """Search again, with an effort or else exactly, for the queries whose remoteness reaches a limit."""
        by_length = self._examiner.by_length
        if len(queries) == 1 and not by_length and found.distances.item(-1) < limit:
            return found
        edges = remoteness(found.distances[:, -1], queries, by_length)
        # A short answer ends at an infinite distance. Only exact search is sure to fill it.
        is_due = (limit <= edges) & (edges < np.inf) if effort else ~(edges < limit)
        if len(again := is_due.nonzero()[0]):
            request = queries[again], found.rows.shape[1], scope.of_queries(again), n_jobs
            better = self._structure.nearest(*request, effort) if effort else self._exact.nearest(*request)
            found.distances[again], found.rows[again] = better
        return found

    def _sifted(
        self, queries: Any, k: int, scope: Scope, n_jobs: int | None, look: Look, *later: Look
    ) -> Nearest:
        count = len(queries)
        if (setting := self.setting(look.depth)) is None:
            return no_rows(count, k)
        distances, rows = found = Nearest(np.empty((count, k)), np.empty((count, k), np.int64))
        step, allowed = max(1, _VALUES_AT_ONCE // look.depth), read_only(np.asarray(scope.allowed))
        for first in range(0, count, step):
            some = slice(first, first + step)
            unmasked = EVERY_ROW if scope.excluded is None else Scope(excluded=scope.excluded[some])
            deep = self._structure.nearest(queries[some], look.depth, unmasked, n_jobs, setting.effort)
            sift(*deep, look.trusted, allowed, distances[some], rows[some])
        if later and len(short := (rows[:, -1] == NO_ROW).nonzero()[0]):
            distances[short], rows[short] = self._sifted(
                queries[short], k, scope.of_queries(short), n_jobs, *later
            )
        return found
