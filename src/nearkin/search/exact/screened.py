"""What the compiled structures share: cutting a search into jobs, and running those on threads."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import bound
from nearkin.kernels.job import MATCHES, SCREENED, STATE, Asked, Job, Shortlists, Stored
from nearkin.kernels.matches import group_matches
from nearkin.kernels.ordering import LANES
from nearkin.kernels.shortlist import tend
from nearkin.kernels.sweeping import measure_every_row
from nearkin.memory import read_only
from nearkin.metrics import Metric
from nearkin.search.contract import EVERY_ROW, Nearest, Order, Scope, Within
from nearkin.search.merging import chain_within, merge_nearest
from nearkin.search.spaces import Space
from nearkin.threads import run_all, spans, thread_count

NO_COPIES = np.empty(0, np.int32)
_ALL_ALLOWED, _NO_SCOPES, _NO_RADII = (
    read_only(np.empty(0, np.bool_)),
    np.empty((0, 3), np.int32),
    np.empty(0),
)
_JOB_SECONDS = 0.1  # Python sees Ctrl-C between jobs
_MOST_KEPT_K = 4096
_RADIUS_ROOM = 240
_LEAST_LOG = 1 << 17  # matches
_TRIAL_QUERIES = 12


def _dense(queries: Any) -> Any:
    return queries if isinstance(queries, np.ndarray) else queries.toarray()


class Screened(ABC):
    """A structure whose kernel screens rows onto shortlists. Subclasses supply the kernel and its costs."""

    batch = 1  # how many queries the kernel likes to have in progress
    least_job = 1  # in queries; fewer would waste the kernel's time
    can_split_rows = False
    job_bytes = 1 << 23  # of queries, and again of shortlists

    def __init__(self, space: Space, next_copy: NDArray[np.int32], dtype: type) -> None:
        self.space, self._height = space, len(space.rows)
        self.rows_per_query = float(self._height)
        gauge = self._gauge(dtype, False)
        stored = Stored(tend().address, space.ruler, gauge, space.query_placement, next_copy, _ALL_ALLOWED)
        exact = stored._replace(gauge=self._gauge(dtype, True)) if space.is_lossless else stored
        self._stored = {False: stored, True: exact}
        self._kept = threading.local()

    def _gauge(self, dtype: type, exact_queries: bool) -> Any:
        return self.space.gauge(dtype, exact_queries)

    @abstractmethod
    def seconds_per_query(self, k: int) -> float:
        """A rough cost on one thread."""

    @abstractmethod
    def _scratch(self, slots: int) -> Any:
        """What the kernel needs besides shortlists."""

    @abstractmethod
    def _call(self, job: Job, scratch: Any, share: int, shares: int) -> Callable[[], None]:
        """The kernel, bound to a job over one of several shares of the rows."""

    def _room(self, k: int) -> int:
        """How long a shortlist may grow before it is measured."""
        if k and not self._stored[False].gauge["bounded_above"]:
            return k + max(k // 2, LANES)  # only measuring can lower the limit
        return _RADIUS_ROOM if k == 0 else 4 * k + 64

    def _workspace(self, count: int, k: int) -> tuple[Shortlists, Any]:
        room = self._room(k)
        size = -(-room // LANES) * LANES + 2 * LANES
        slots = max(1, min(count, self.batch, self.job_bytes // (20 * size)))
        lists = Shortlists(
            k,
            room,
            np.empty(slots, STATE),
            np.empty((slots + 1, size), np.int32),
            np.empty((slots, size), np.float32),
            np.empty((slots, size), np.float32),
            np.empty((slots + 1, size)),
            np.zeros(4, np.int64),
        )
        return lists, self._scratch(slots)

    def _nearest_to_one(self, query: Any, k: int) -> Nearest:
        """Each thread keeps its last job, since making one would take longer than a tree takes to do it."""
        kept: dict[Any, Any] = self._kept.__dict__
        if (ready := kept.get((k, query.dtype))) is None:
            queries, found = np.empty(query.shape), Nearest(np.empty((1, k)), np.empty((1, k), np.int64))
            asked = Asked(queries, queries, _NO_SCOPES, _NO_RADII, found.distances[0], found.rows[0])
            lists, scratch = self._workspace(1, k)
            kept.clear()
            ready = queries, self._call(Job(self._stored_for(query), asked, lists), scratch, 0, 1), *found
            if k <= _MOST_KEPT_K:
                kept[k, query.dtype] = ready
        queries, search, distances, rows = ready
        queries[...] = _dense(query)
        search()
        return Nearest(distances.copy(), rows.copy())

    def _stored_for(self, queries: Any) -> Stored:
        return self._stored[queries.dtype.itemsize <= 2 or queries.dtype == np.float32]

    def run(
        self, queries: Any, k: int, scope: Scope, radii: Any, out: Any, share: int = 0, shares: int = 1
    ) -> NDArray[np.int64]:
        """Do one job on this thread, and return its tally. `out` is the flat distances and rows."""
        stored, scopes = self._stored_for(queries), _NO_SCOPES
        queries = np.array(_dense(queries), np.float64, order="C")
        if scope is not EVERY_ROW:
            stored, scopes = self._restricted(stored, scope, len(queries))
        sources = queries if self.space.embed is None else self.space.embed(queries)
        lists, scratch = self._workspace(len(queries), k)
        self._call(Job(stored, Asked(queries, sources, scopes, radii, *out), lists), scratch, share, shares)()
        return lists.tally

    def try_out(self, queries: Any, k: int) -> NDArray[np.float64]:
        """Search for a few of the queries, learn how many rows they screen, and return the mean tally."""
        some = queries[:: -(-queries.shape[0] // _TRIAL_QUERIES)]
        size = some.shape[0] * k
        tally = (
            self.run(some, k, EVERY_ROW, _NO_RADII, (np.empty(size), np.empty(size, np.int64)))
            / some.shape[0]
        )
        self.rows_per_query = float(tally[SCREENED])
        return tally

    def _restricted(self, stored: Stored, scope: Scope, count: int) -> tuple[Stored, NDArray[np.int32]]:
        if scope.allowed is not None:
            stored = stored._replace(allowed=read_only(scope.allowed))
        if all(part is None for part in scope[1:]):
            return stored, _NO_SCOPES
        scopes = np.empty((count, 3), np.int32)
        for column, (part, default) in enumerate(zip(scope[1:], (0, self._height, -1), strict=True)):
            scopes[:, column] = default if part is None else np.clip(part, -(column == 2), self._height)
        return stored, scopes

    def _spans(self, queries: Any, k: int, n_jobs: int | None) -> tuple[list[slice], int]:
        seconds = self.seconds_per_query(k)
        threads = thread_count(n_jobs, seconds * max(queries.shape[0], self.least_job // 8))
        most = min(
            max(int(_JOB_SECONDS / seconds), self.least_job), self.job_bytes // (8 * queries.shape[1]), 16384
        )
        return spans(queries.shape[0], threads, most), threads

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None) -> Nearest:
        count = queries.shape[0]
        if count == 1 and not self.can_split_rows and scope is EVERY_ROW and self.space.embed is None:
            return self._nearest_to_one(queries, k)
        found = Nearest(np.empty((count, k)), np.empty((count, k), np.int64))
        parts, threads = self._spans(queries, k, n_jobs)
        if self.can_split_rows and 1 < threads > count // self.least_job * 8:

            def over_some_rows(share: int) -> Nearest:
                own = Nearest(np.empty_like(found.distances), np.empty_like(found.rows))
                self.run(queries, k, scope, _NO_RADII, [part.ravel() for part in own], share, threads)
                return own

            return merge_nearest(run_all(over_some_rows, range(threads), threads), k)

        def for_some_queries(span: slice) -> None:
            local = scope if scope is EVERY_ROW else scope.of_queries(span)
            self.run(queries[span], k, local, _NO_RADII, [part[span].ravel() for part in found])

        run_all(for_some_queries, parts, threads)
        return found

    def within(
        self,
        queries: Any,
        radii: NDArray[np.float64],
        scope: Scope,
        n_jobs: int | None,
        order: Order = "distance",
    ) -> Within:
        def search(span: slice, room: int) -> Within:
            log = np.empty(room), np.empty(room, np.int64)
            matches = int(self.run(queries[span], 0, scope.of_queries(span), radii[span], log)[MATCHES])
            if matches > room:
                return search(span, matches)
            offsets = np.zeros(span.stop - span.start + 1, np.int64)
            found = Within(np.empty(matches), np.empty(matches, np.int64), offsets)
            group_matches(
                log[1][:matches], log[0][:matches], offsets, found.rows, found.distances, order == "row"
            )
            return found

        each = 3 * self._usual_matches(queries, radii, scope)

        def with_room_to_spare(span: slice) -> Within:
            count = span.stop - span.start
            return search(span, min(count * self._height, _LEAST_LOG + count * each))

        return chain_within(run_all(with_room_to_spare, *self._spans(queries, 4 * LANES, n_jobs)))

    def _usual_matches(self, queries: Any, radii: NDArray[np.float64], scope: Scope) -> int:
        """Of one query, counted on a few where there are many. A needlessly large log is slow to map."""
        count = queries.shape[0]
        if count * self._height <= _LEAST_LOG or count < 8 * _TRIAL_QUERIES:
            return _LEAST_LOG // count
        some, no_log = np.arange(0, count, count // _TRIAL_QUERIES), (np.empty(0), np.empty(0, np.int64))
        tally = self.run(queries[some], 0, scope.of_queries(some), radii[some], no_log)
        return int(tally[MATCHES]) // len(some)


def unscreened_seconds(count: int, width: int) -> float:
    return 1e-7 + count * (width + 60) * 2e-10


class Unscreened(Screened):
    """No structure: every row is measured. It suits a few queries, or a few rows."""

    def __init__(self, rows: NDArray[Any], metric: Metric) -> None:
        super().__init__(Space(rows, metric, blind=True), NO_COPIES, np.float64)
        self.least_job = 8
        self.can_split_rows = self.seconds_per_query(1) > 1e-3

    def seconds_per_query(self, k: int) -> float:
        return unscreened_seconds(*self.space.rows.shape) + 1e-7 * k

    def _scratch(self, slots: int) -> Any:
        return np.zeros(self.space.width)

    def _call(self, job: Job, scratch: Any, share: int, shares: int) -> Callable[[], None]:
        return bound(
            measure_every_row, job, scratch, *(self._height * end // shares for end in (share, share + 1))
        )
