"""Inverted lists: rows are grouped by k-means, and a query scans only the lists with the nearest centres."""

import math
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import bound
from nearkin.kernels.job import Job
from nearkin.kernels.lists.list_scanning import Lists, code_list, copy_as_bytes, scan_lists
from nearkin.kernels.lists.probing import Probes, answer
from nearkin.kernels.lists.routing import choose_second_lists
from nearkin.kernels.ordering import LANES
from nearkin.kernels.ruler import for_kernels, make_ruler
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.locks import ProcessLock
from nearkin.memory import aligned
from nearkin.search.exact.cells import whole
from nearkin.search.lists.kmeans import Centres, points_of
from nearkin.search.lists.probing import ProbedLists, Progress, list_sizes, members
from nearkin.search.lists.saved_lists import saved_numbers
from nearkin.search.spaces import Space
from nearkin.threads import run_all, thread_count

_SECOND_CHOICES = 8
_LODGING_SHARE = 0.5  # of the rows; more cost more to scan than they save
_WORST_LOSS = 3.0  # that of a second centre in the same place as the first
_TRIAL_POINTS = 512
_FARTHEST_ANCHOR = 16  # in squared distance, next to that of a row's own centre


def _usual_lists(height: int) -> int:
    return max(1, min(round(2 * math.sqrt(height)), height // 160))


def _sort_rows(space: Space, centres: Centres, progress: Progress) -> tuple[Any, Any]:
    """Each row's list, and its second list or -1."""
    height = len(space.rows)
    homes, seconds, losses = (np.empty(height, kind) for kind in (np.int32, np.int32, np.float32))

    def sort_run(span: slice) -> None:
        points = points_of(space, span)
        labels = centres.nearest(points, min(_SECOND_CHOICES, len(centres))).labels
        homes[span] = labels[:, 0]
        choose_second_lists(points, centres.points, labels, seconds[span], losses[span])
        own: Any = losses[span]
        own[own >= _WORST_LOSS] = np.inf
        if space.kind == "inner":  # long rows, which are lifted least, are the likely answers
            own /= np.square(1 + 2**-10 - np.square(points[:, space.width - 1]))

    centres.in_runs(height, sort_run, progress and (lambda done: progress(0.3 + 0.55 * done)))
    place = int(_LODGING_SHARE * height)
    seconds[losses >= np.partition(losses, place)[place]] = -1
    return homes, seconds


def _can_share_anchor(centres: Centres, sample: NDArray[np.float32]) -> bool:
    """Whether codes from one point for all lists are fine enough. Queries then need coding only once."""
    some = np.ascontiguousarray(sample[:: whole(len(sample), _TRIAL_POINTS)])
    homes = centres.points[centres.nearest(some).labels[:, 0]]
    near, far = (np.square(some - to, dtype=np.float64).sum(axis=1) for to in (homes, centres.cell.centres))
    return bool(np.mean(far > _FARTHEST_ANCHOR * near) < 0.1)


class _ByteRows:
    """Pixels and many descriptors are bytes held as floats. A copy in bytes measures the same, and sooner."""

    def __init__(self, space: Space, has_copies: bool) -> None:
        rows, metric = space.rows, space.metric
        assert metric.tuned is not None
        self._rows = for_kernels(rows)
        self.is_exact = rows.itemsize > 1 and not has_copies and bool(np.isin(rows[0], np.arange(256)).all())
        if self.is_exact:
            self._bytes = aligned(rows.shape, np.uint8)
            self.ruler = make_ruler(self._bytes, metric.tuned.formula, metric.p, metric.factors)

    def copy(self, ids: NDArray[np.int32]) -> None:
        if self.is_exact and not copy_as_bytes(self._rows, ids, self._bytes):
            self.is_exact = False


class InvertedLists(ProbedLists):
    """Lists of rows coded in bytes. A row near the border of two lists is in both."""

    is_exact_at_most_effort = True

    def __init__(
        self, space: Space, seed: int = 0, lists: int | None = None, progress: Progress = None
    ) -> None:
        random = np.random.default_rng(seed)
        sample = self._learn_centres(space, _usual_lists(len(space.rows)) if lists is None else lists, random)
        shares_anchor = _can_share_anchor(self.centres, sample)
        del sample
        homes, seconds = _sort_rows(space, self.centres, progress)
        numbers = self._drop_unused(homes)
        self._arrange(numbers[homes], numbers[seconds], shares_anchor)
        self._code(np.arange(len(self.centres)))

    def _arrange(self, homes: NDArray[np.int32], seconds: NDArray[np.int32], shares_anchor: bool) -> None:
        count, centres = len(self.centres), self.centres
        seconds[homes < 0] = -1
        residents, lodging = list_sizes(homes, count), list_sizes(seconds, count)
        self._homes, self._seconds, self._sizes = homes, seconds, residents + lodging
        first_panels, first_lodgers = (
            np.r_[0, np.cumsum(sizes)] for sizes in (whole(self._sizes, PANEL), lodging)
        )
        panels, starts = first_panels[-1], first_panels[:-1] * PANEL
        rows, lodgers = np.zeros(panels * PANEL, np.int32), np.empty(first_lodgers[-1], np.int32)
        members(homes, starts, rows)
        members(seconds, first_lodgers, lodgers)
        numbers = np.arange(len(lodgers))
        rows[np.repeat(starts + residents - first_lodgers[:-1], lodging) + numbers] = ~numbers
        if shares_anchor:
            self.anchor = centres.cell.centres[0]
        self._lists = Lists(
            anchors=centres.cell.centres if shares_anchor else centres.points,
            first_panels=first_panels,
            resident_panels=whole(residents, PANEL),
            notes=np.zeros((count, 3), np.float32),
            words=aligned((panels, whole(self.space.width, 4), PANEL), np.int32),
            biases=aligned((panels, PANEL), np.float32),
            steps=aligned((panels, PANEL), np.float32),
            rows=rows.reshape(panels, PANEL),
            first_lodgers=first_lodgers,
            lodgers=np.column_stack([lodgers, homes[lodgers]]),
        )
        self._usual_size = float(np.square(self._sizes).sum() / self._sizes.sum()) + PANEL / 2
        self._uncoded: NDArray[np.bool_] | None = np.ones(count, np.bool_)
        self._lock, self._bytes = ProcessLock(), _ByteRows(self.space, len(self.next_copy) > 0)

    def _code_list(self, with_all_others: bool, cell: int) -> None:
        lists, size = self._lists, self._sizes[cell]
        ids = lists.rows[lists.first_panels[cell] : lists.first_panels[cell + 1]].ravel()[:size].copy()
        lodgers = lists.lodgers[lists.first_lodgers[cell] : lists.first_lodgers[cell + 1], 0]
        ids[size - len(lodgers) :] = lodgers
        points = points_of(self.space, ids)
        code_list(lists, cell, points, size, np.empty(points.shape[1] // 4, np.int32))
        self._bytes.copy(ids[: size - len(lodgers)] if with_all_others else ids)

    def _code(self, wanted: NDArray[Any]) -> None:
        """Codes suit one CPU, so they are not saved. After a load, a list is coded when first probed."""
        with self._lock.here:
            if self._uncoded is None:
                return
            which = wanted[self._uncoded[wanted]]
            code = partial(self._code_list, len(which) == len(self._uncoded))
            seconds = self._sizes[which].sum() * (self.space.width + 64) * 1e-9
            run_all(code, which.tolist(), thread_count(None, seconds))
            self._uncoded[which] = False
            self._uncoded = self._uncoded if self._uncoded.any() else None

    def finisher(self, job: Job, probes: Probes, effort: int) -> Callable[[], None]:
        codes = aligned((GUESTS, whole(self.space.width, 4 * LANES) * LANES), np.int32, 0)
        lists, scan = weakref.proxy(self), bound(scan_lists, self._lists, job, probes, codes)
        by_rows = by_bytes = bound(answer, job, probes.order)
        if self._bytes.is_exact:
            stored = job.stored._replace(ruler=self._bytes.ruler)
            by_bytes = bound(answer, job._replace(stored=stored), probes.order)

        def finish() -> None:
            if lists._uncoded is not None:
                lists._code(np.flatnonzero(np.diff(probes.ends[:-1])))
            scan()
            (by_bytes if lists._bytes.is_exact else by_rows)()

        return finish

    def seconds_per_query(self, k: int, effort: int, together: int) -> float:
        width, (probes, guests) = self.space.width, self._probes_and_guests(k, effort, together)
        rows = len(self.space.rows) if probes == len(self.centres) else probes * self._usual_size
        scanning = rows * (width + 32) * (5e-12 + 6e-11 / guests)
        return self._routing_seconds + scanning + (k + 4) * (1.5e-7 + 3e-10 * width)

    def state(self) -> Mapping[str, Any]:
        own = {"seconds": self._seconds, "shares_anchor": len(self.anchor) > 0}
        return {**self._shared_state(self._homes), **own}

    @classmethod
    def restore(cls, space: Space, state: Mapping[str, Any]) -> "InvertedLists":
        lists = object.__new__(cls)
        homes = lists._restore_shared(space, state)
        seconds = saved_numbers(state, "seconds", len(homes), len(lists.centres))
        lists._arrange(homes, seconds, bool(state["shares_anchor"]))
        return lists
