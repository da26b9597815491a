"""A run of rows that is searched approximately: whether it should be, by what, and building that."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from numpy.typing import NDArray

from nearkin.locks import ProcessLock
from nearkin.metrics import Metric
from nearkin.search.approximate.promise import Promise, Terms
from nearkin.search.approximate.reduction import Projected, Reduced
from nearkin.search.approximate.tuning import AtMostEffort, CurvePoint, Examiner
from nearkin.search.contract import Approximate, Nearest, Order, Scope, Within
from nearkin.search.exact.narrowing import ExactSegment
from nearkin.search.exact.planner import Plan, Segment
from nearkin.search.options import (
    FRUGAL_KIND,
    KINDS,
    MOST_SAMPLES,
    USUAL_KIND,
    Options,
    Progress,
    unsupported,
)
from nearkin.search.spaces import Space
from nearkin.search.streaming import Streamed

USUAL_K = 10
_LEAST_ROWS = 64  # for an algorithm that was demanded
_LEAST_PAYING_ROWS = 4096
_TREE_COLUMNS = 6  # up to this, an exact tree is as fast
_WORKING_BYTES = 1 << 28  # that exact search may use, where the rows stay on disk and there is no budget
_BUILDING_SHARE = 0.85  # of the time that building and tuning take


def chosen_kind(algorithm: str, options: Options, shape: tuple[int, int], itemsize: int) -> tuple[str, str]:
    """The approximate algorithm for rows of this shape, and the reason."""
    if algorithm in KINDS:
        return algorithm, "it was asked for"
    # Beside the rows there are ids, and codes for both approximate and exact search.
    if options.memory is not None and shape[0] * (shape[1] * (itemsize + 2) + 32) > options.memory:
        return FRUGAL_KIND, "the vectors do not fit the memory budget"
    return USUAL_KIND, "lists are quick to build, and the quickest for batches"


def is_worth_approximating(rows: Any, metric: Metric, options: Options, is_demanded: bool) -> bool:
    if options.recall is None or unsupported(metric, rows):
        return False
    if is_demanded:
        return len(rows) >= _LEAST_ROWS
    return len(rows) >= _LEAST_PAYING_ROWS and rows.shape[1] > _TREE_COLUMNS


def _quiet(stage: str, fraction: float) -> None:
    pass


class ApproximateSegment:
    """Like `ExactSegment`, but promising a recall. Nothing is built until it is needed.

    `choice` is the algorithm and the reason. Unless it `is_demanded`, exact search is used where as fast.
    """

    def __init__(
        self, rows: NDArray[Any], metric: Metric, options: Options, choice: tuple[str, str], is_demanded: bool
    ) -> None:
        self.rows, self._metric, self._options = rows, metric, options
        self._name, self._reason = choice
        self._kind = KINDS[self._name]
        self._may_yield = not (is_demanded or self._kind.is_frugal)
        if self._kind.is_frugal:
            step = min((options.memory or 1 << 60) // 4, _WORKING_BYTES) // rows[0].nbytes
            self._streamed = Streamed(rows, metric, step)
            self._exact = ExactSegment(self._streamed, metric, most_copied=step)
        else:
            self._streamed = Streamed(rows, metric, len(rows))
            self._exact = ExactSegment(Segment(rows, metric, "auto"), metric)
        self.last_k: int | None = None  # that a search asked for
        self._promise: Promise | None = None
        self._lock = ProcessLock()

    def _promised(self, structure: Approximate) -> Promise:
        options = self._options
        assert options.recall is not None
        # Whether exact search is as fast can be learned only from exact search itself.
        is_own_judge = getattr(structure, "is_exact_at_most_effort", False) and not self._may_yield
        exact = AtMostEffort(structure, self.rows, self._metric) if is_own_judge else self._streamed
        examiner = Examiner(exact, options.sample_queries, options.seed)
        terms = Terms(options.recall, self._kind.effort_is_rows, self._may_yield, options.has_gaps)
        return Promise(structure, examiner, self._exact, terms)

    def _new_structure(self, progress: Progress) -> Approximate:
        options, kind, space = self._options, self._kind, Space(self.rows, self._metric)
        own = {name: value for name in kind.options if (value := getattr(options, name)) is not None}
        if "lists" in own:
            own["lists"] = min(own["lists"], len(self.rows))

        def report(fraction: float) -> None:
            progress(f"Building {self._name}", _BUILDING_SHARE * fraction)

        report(0.0)
        make = partial(kind.structure, seed=options.seed, progress=report, **own)
        if options.reduction is None:
            return make(space)
        projected = Projected.of(
            space, options.reduction, options.reduced_width, options.seed, kind.is_frugal
        )
        return Reduced(space, projected, make(projected.space()), kind.effort_is_rows)

    def _built(self, progress: Progress = _quiet) -> Promise:
        with self._lock.here:
            if self._promise is None:
                self._promise = self._promised(self._new_structure(progress))
            return self._promise

    def prepare(self, k: int, progress: Progress | None = None) -> None:
        """Build now, and tune for k."""
        progress = progress or _quiet
        promise = self._built(progress)
        progress("Measuring recall", _BUILDING_SHARE)
        promise.setting(k)
        progress("Measuring recall", 1.0)

    def state(self) -> dict[str, Any]:
        self.prepare(USUAL_K)
        return {"algorithm": self._name, **self._built().state()}

    def restore(self, state: Mapping[str, Any]) -> None:
        kind, space, saved = self._kind, Space(self.rows, self._metric), state["structure"]
        if self._options.reduction is None:
            structure = kind.structure.restore(space, saved)
        else:
            projected = Projected.restore(space, self._options.reduction, saved)
            inner = kind.structure.restore(projected.space(), saved["inner"])
            structure = Reduced(space, projected, inner, kind.effort_is_rows)
        self._promise = self._promised(structure)
        self._promise.restore(state)

    @property
    def plan(self) -> Plan:
        """For batches at the usual k."""
        promise = self._built()
        if (setting := promise.setting(USUAL_K)) is None:
            return Plan("brute", f"{self._name} cannot be shown to reach that recall")
        if not promise.route(USUAL_K, MOST_SAMPLES, len(self.rows)):
            return Plan("brute", f"for batches, exact search is as fast as {self._name} at that recall")
        return Plan(self._name, self._reason, USUAL_K, setting.effort, setting.recall)

    def curve(self, k: int) -> list[CurvePoint]:
        return self._built().curve(min(k, len(self.rows) - 1))

    def nearest(
        self, queries: Any, k: int, scope: Scope, n_jobs: int | None, effort: int | None = None
    ) -> Nearest:
        self.last_k = k
        return (self._promise or self._built()).nearest(queries, k, scope, n_jobs, effort)

    def within(self, queries: Any, radii: Any, scope: Scope, n_jobs: int | None, order: Order) -> Within:
        return self._exact.within(queries, radii, scope, n_jobs, order)
