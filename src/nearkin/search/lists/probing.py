"""What the two kinds of inverted lists share: the centres, and sending each query to the lists near it."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import bound
from nearkin.kernels.job import Job
from nearkin.kernels.lists.probing import Probes, inviter
from nearkin.kernels.lists.routing import place_by_label
from nearkin.kernels.ordering import LANES
from nearkin.kernels.target import GUESTS
from nearkin.memory import aligned, read_only
from nearkin.search.contract import Nearest, Scope
from nearkin.search.copies import distinct_rows
from nearkin.search.exact.cells import empty_crop, whole
from nearkin.search.exact.screened import Screened
from nearkin.search.lists.kmeans import Centres, kmeans, sample_points
from nearkin.search.lists.saved_lists import saved, saved_copies, saved_numbers
from nearkin.search.spaces import Space
from nearkin.threads import spans, thread_count

Progress = Callable[[float], None] | None

_SAMPLE_PER_LIST = 40
_MOST_SAMPLE_VALUES = 1 << 26
_QUOTA_POINTS = 128
_LEEWAY = 3  # a query may probe this many times more lists than the effort, or fewer
_JOB_SECONDS = 0.5
_KEPT_SEARCHES = 4


def _measure_quotas(centres: Centres, points: NDArray[np.float32]) -> NDArray[np.float64]:
    """The quotas (see `Routes`) under which points like these would probe 1, 2, 3, ... lists on average."""
    squares = np.sort(centres.nearest(points, len(centres)).squares).astype(np.float64) + 1e-30
    spent = np.arange(1, len(centres) + 1) * (squares / squares[:, :1]) ** 4
    # The list that exhausts a quota is still probed, so the first costs nothing.
    return np.sort(np.r_[np.zeros(len(points)), spent[:, :-1].ravel()])[len(points) - 1 :: len(points)]


def list_sizes(labels: NDArray[np.int32], lists: int) -> NDArray[np.int64]:
    """Rows labelled -1 are in none."""
    return np.bincount(labels + 1, minlength=lists + 1)[1:]


def members(labels: NDArray[np.int32], starts: NDArray[np.int64], places: NDArray[np.int32]) -> None:
    """Write the numbers of the rows with each label into `places`, from that label's start on."""
    place_by_label(read_only(labels), starts.copy(), places)


def padded(points: NDArray[Any]) -> NDArray[np.float32]:
    return np.pad(points, ((0, 0), (0, -points.shape[1] % LANES)))


class ProbedLists(ABC):
    """Rows grouped by their nearest centre. The effort is the mean number of lists that a query probes."""

    anchor = np.empty(0, np.float32)  # see `Probes`
    room_per_neighbour = 4

    def _learn_centres(self, space: Space, lists: int, random: np.random.Generator) -> NDArray[np.float32]:
        """Find at most so many centres, and return the sample of points that they were learned from."""
        if lists < 1:
            raise ValueError(f"lists must be at least 1, not {lists}")
        ids, self.next_copy = distinct_rows(space.rows)
        size = min(max(_SAMPLE_PER_LIST * lists, 4096), _MOST_SAMPLE_VALUES // space.width)
        sample = sample_points(space, ids, max(size, lists), random)
        self.space, self._unseen = space, sample_points(space, ids, _QUOTA_POINTS, random)
        self.centres = kmeans(sample, space.width, min(lists, len(sample)), random, space.kind == "cosine")
        return sample

    def _drop_unused(self, labels: NDArray[np.int32]) -> NDArray[np.int32]:
        """Unlabel copies, and drop the centres that have no rows. Returns their new numbers, then -1."""
        labels[self.next_copy[self.next_copy >= 0]] = -1
        is_used = list_sizes(labels, len(self.centres)) > 0
        centres = Centres(self.centres.points[is_used], self.space.width, self.centres.in_bytes)
        self._route_by(centres, _measure_quotas(centres, self._unseen))
        return np.r_[np.where(is_used, np.cumsum(is_used) - 1, -1), -1].astype(np.int32)

    def _route_by(self, centres: Centres, quotas: NDArray[np.float64]) -> None:
        self.centres, self.quotas, self.most_effort = centres, quotas, len(centres)
        self.router = centres.favouring_wide_clusters() if self.space.kind == "inner" else centres.cell
        self._searches: dict[int, _Search] = {}
        width = self.space.width
        self._routing_seconds = 1e-6 + 3e-9 * width + len(centres) * (width + 64) * 6e-12

    def _shared_state(self, labels: NDArray[np.int32]) -> dict[str, Any]:
        return {
            "centres": np.ascontiguousarray(self.centres.points[:, : self.space.width]),
            "in_bytes": self.centres.in_bytes,
            "quotas": self.quotas,
            "labels": labels,
            "copies": self.next_copy if len(self.next_copy) else None,
        }

    def _restore_shared(self, space: Space, state: Mapping[str, Any]) -> NDArray[np.int32]:
        """Returns the labels."""
        height, points = len(space.rows), saved(state, "centres", np.float32, (None, space.width))
        labels = saved_numbers(state, "labels", height, len(points))
        self.space, self.next_copy = space, saved_copies(state, labels)
        if not list_sizes(labels, len(points)).all():
            raise ValueError("one of its lists is empty")
        quotas = saved(state, "quotas", np.float64, (len(points),))
        self._route_by(Centres(padded(points), space.width, bool(state["in_bytes"])), quotas)
        return labels

    @abstractmethod
    def finisher(self, job: Job, probes: Probes, effort: int) -> Callable[[], None]:
        """What offers each list's rows to the queries that probe it, and then answers them."""

    @abstractmethod
    def seconds_per_query(self, k: int, effort: int, together: int) -> float:
        """A rough cost on one thread, when a call has `together` queries."""

    def probes_for(self, k: int, effort: int) -> tuple[int, int]:
        """The fewest and the most lists that one query probes."""
        lists = len(self.centres)
        # Under the inner product, how near a centre is says little about how easy the query is.
        leeway = 1 if self.space.kind == "inner" or effort >= lists else _LEEWAY
        least = min(max(whole(effort, leeway), whole(2 * k * lists, len(self.space.rows))), lists)
        return least, min(max(effort * leeway, least), lists)

    def _probes_and_guests(self, k: int, effort: int, together: int) -> tuple[int, float]:
        """Roughly how many lists a query probes, and how many queries share each reading of one."""
        probes = min(max(effort, self.probes_for(k, effort)[0]), len(self.centres))
        return probes, 1 + (min(together, 5000) - 1) * probes / len(self.centres)

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None, effort: int) -> Nearest:
        if (search := self._searches.get(effort)) is None:
            search = _Search(self, min(max(effort, 1), self.most_effort))
            self._searches = {
                **(self._searches if len(self._searches) < _KEPT_SEARCHES else {}),
                effort: search,
            }
        return search.nearest(queries, k, scope, n_jobs)


class _Search(Screened):
    """The search of some lists at one effort. All the queries of a job are in progress at once."""

    batch, least_job, job_bytes = 1 << 14, 8 * GUESTS, 1 << 25

    def __init__(self, lists: ProbedLists, effort: int) -> None:
        super().__init__(lists.space, lists.next_copy, np.float32)
        self._lists: ProbedLists = weakref.proxy(lists)
        self._effort = effort

    def seconds_per_query(self, k: int) -> float:
        return self._lists.seconds_per_query(k, self._effort, self.batch)

    def _room(self, k: int) -> int:
        return self._lists.room_per_neighbour * (k + LANES)

    def _spans(self, queries: Any, k: int, n_jobs: int | None) -> tuple[list[slice], int]:
        """Jobs are as large as memory and Ctrl-C allow, since each reads the lists anew."""
        lists, count = self._lists, queries.shape[0]
        threads = thread_count(n_jobs, count * lists.seconds_per_query(k, self._effort, count))
        routing = 12 * lists.probes_for(k, self._effort)[1] + len(lists.centres) // 8
        each = max(8 * queries.shape[1], 20 * (self._room(k) + 3 * LANES), routing)
        brief = max(int(_JOB_SECONDS / self.seconds_per_query(k)), self.least_job)
        return spans(count, threads, min(self.batch, self.job_bytes // each, brief)), threads

    def _scratch(self, slots: int) -> int:
        return slots  # the rest depends on k, which only the job tells

    def _probes(self, slots: int, k: int) -> Probes:
        centres, anchor = self._lists.centres, self._lists.anchor
        least, most = self._lists.probes_for(k, self._effort)
        quota = float(self._lists.quotas[min(self._effort, len(centres)) - 1])
        return Probes(
            points=aligned((GUESTS if len(anchor) else slots, centres.points.shape[1]), np.float32, 0),
            anchor=anchor,
            coded=aligned((slots, whole(len(anchor), 4 * LANES) * LANES), np.int32),
            summaries=np.empty((slots, 4), np.float32),
            routes=centres.empty_routes(slots, least, most, quota),
            ends=np.empty(len(centres) + 2, np.int64),
            guests=np.empty(slots * most, np.int32),
            visited=np.empty((slots, whole(len(centres), 8)), np.uint8),
            order=np.empty(slots + 1, np.int32),
            crop=empty_crop(),
        )

    def _call(self, job: Job, scratch: int, share: int, shares: int) -> Callable[[], None]:
        centres, probes = self._lists.centres, self._probes(scratch, job.lists.k)
        invite = bound(inviter(centres.coding), self._lists.router, job, probes)
        finish = self._lists.finisher(job, probes, self._effort)

        def search() -> None:
            invite()
            finish()

        return search
