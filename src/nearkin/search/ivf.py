"""Inverted lists: rows are grouped by k-means, and a query scans only the lists with the nearest centres."""

import math
import os
import threading
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.codings import LIKELY_DOT_PRODUCTS
from nearkin.kernels.compiling import bound
from nearkin.kernels.job import Job
from nearkin.kernels.list_scanning import Probes, inviter, scan_lists
from nearkin.kernels.ordering import LANES
from nearkin.kernels.target import GUESTS
from nearkin.memory import aligned
from nearkin.search.cells import code_cells, empty_cells, empty_crop, whole
from nearkin.search.contract import Nearest, Scope
from nearkin.search.kmeans import Centres, kmeans
from nearkin.search.screened import NO_COPIES, Screened
from nearkin.search.spaces import Space
from nearkin.threads import spans, thread_count


class _Probing(Screened):
    """The search of some lists at one effort."""

    batch, least_job, job_bytes = 1 << 14, 8 * GUESTS, 1 << 25

    def __init__(self, lists: "InvertedLists", effort: int) -> None:
        super().__init__(lists.space, NO_COPIES, np.float32)
        self._lists, self._effort = lists, effort

    def seconds_per_query(self, k: int) -> float:
        return self._lists.seconds_per_query(k, self._effort, self.batch)

    def _spans(self, queries: Any, k: int, n_jobs: int | None) -> tuple[list[slice], int]:
        """Jobs are as large as memory allows, since each reads the lists anew. All is in progress at once."""
        count = queries.shape[0]
        threads = thread_count(n_jobs, count * self._lists.seconds_per_query(k, self._effort, count))
        each = max(8 * queries.shape[1], 20 * (4 * k + 64 + 3 * LANES), 16 * self._effort)
        return spans(count, threads, min(self.batch, self.job_bytes // each)), threads

    def _scratch(self, slots: int) -> Probes:
        centres, shape = self._lists.centres, (slots, self._effort)
        stride = centres.points.shape[1]
        return Probes(
            points=aligned((slots, stride), np.float32, 0),
            routes=centres.routes(np.empty(shape, np.int32), np.empty(shape, np.float32)),
            ends=np.empty(len(centres) + 2, np.int64),
            guests=np.empty(slots * self._effort, np.int64),
            codes=aligned((GUESTS * stride // 4,), np.int32, 0),
            crop=empty_crop(),
        )

    def _call(self, job: Job, scratch: Probes, share: int, shares: int) -> Callable[[], None]:
        centres = self._lists.centres
        invite, scan = (
            bound(inviter(centres.coding), centres.cell, job, scratch),
            self._lists.scan(job, scratch),
        )

        def search() -> None:
            invite()
            scan()

        return search


class InvertedLists:
    """Lists of rows coded in bytes. The effort is the number of lists that a query probes."""

    def __init__(self, space: Space, seed: int = 0, lists: int | None = None) -> None:
        height = len(space.rows)
        if lists is not None and lists < 1:
            raise ValueError(f"lists must be at least 1, not {lists}")
        centres = kmeans(space, lists or max(1, min(round(2 * math.sqrt(height)), height // 192)), seed)
        labels = centres.nearest_to_rows(space, np.arange(height, dtype=np.int32))[0][:, 0]
        sizes = np.bincount(labels, minlength=len(centres))
        centres = Centres(centres.points[sizes > 0], space.width, centres.in_bytes)
        self._arrange(space, centres, sizes[sizes > 0], np.argsort(labels, kind="stable").astype(np.int32))
        self._code(np.arange(len(centres)))

    def _arrange(self, space: Space, centres: Centres, sizes: Any, ids: NDArray[np.int32]) -> None:
        self.space, self.centres, self._ids, self.most_effort = space, centres, ids, len(centres)
        self._edges = np.concatenate([[0], np.cumsum(sizes)])
        self._cells = empty_cells(self._edges, space.width, LIKELY_DOT_PRODUCTS)
        self._uncoded: NDArray[np.bool_] | None = np.ones(len(centres), np.bool_)
        self._locks: dict[int, threading.Lock] = {}  # by process: a lock held during `fork` is never released
        self._probing = lru_cache(4)(partial(_Probing, self))

    def _code(self, wanted: NDArray[Any]) -> None:
        """Codes suit one CPU, so they are not saved. After a load, a list is coded when first probed."""
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._uncoded is None or not len(which := np.unique(wanted[self._uncoded[wanted]])):
                return
            threads = thread_count(None, len(which) * 1e-4)
            code_cells(self._cells, LIKELY_DOT_PRODUCTS, self.space, self._ids, self._edges, which, threads)
            self._uncoded[which] = False
            self._uncoded = self._uncoded if self._uncoded.any() else None

    def scan(self, job: Job, probes: Probes) -> Callable[[], None]:
        compiled = bound(scan_lists, self._cells, job, probes)

        def scan() -> None:
            if self._uncoded is not None:
                self._code(probes.routes.labels)
            compiled()

        return scan

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None, effort: int) -> Nearest:
        return self._probing(min(max(effort, 1), self.most_effort)).nearest(queries, k, scope, n_jobs)

    def seconds_per_query(self, k: int, effort: int, together: int) -> float:
        lists, width = len(self.centres), self.space.width
        effort = min(effort, lists)
        rows, guests = effort * len(self._ids) / lists, 1 + (together - 1) * effort / lists
        per_row = (width + 32) * (2.5e-12 + 5e-11 / guests)
        return 2e-6 + lists * (width + 64) * 3e-12 + rows * per_row + (k + 4) * (1.5e-7 + 3e-10 * width)

    def state(self) -> Mapping[str, Any]:
        centres = self.centres
        return {
            "centres": np.ascontiguousarray(centres.points[:, : centres.width]),
            "in_bytes": centres.in_bytes,
            "sizes": np.diff(self._edges),
            "ids": self._ids,
        }

    @classmethod
    def restore(cls, space: Space, state: Mapping[str, Any]) -> "InvertedLists":
        points, sizes, ids = state["centres"], state["sizes"], np.array(state["ids"], np.int32)
        if not (
            points.shape == (len(sizes), space.width)
            and np.isfinite(points).all()
            and 0 < sizes.min() <= sizes.max() <= len(ids) == sizes.sum()
            and 0 <= ids.min() <= ids.max() < len(space.rows)
        ):
            raise ValueError("the saved lists do not fit the saved rows")
        padded = np.zeros((len(points), whole(space.width, LANES) * LANES), np.float32)
        padded[:, : space.width] = points
        lists = object.__new__(cls)
        lists._arrange(space, Centres(padded, space.width, bool(state["in_bytes"])), sizes, ids)
        return lists
