"""Choosing the structure that searches a run of rows, and building it when it will pay.

Choices rest on counts of work and fixed unit costs, never on a clock, so they are repeatable.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.cells import codings
from nearkin.locks import ProcessLock
from nearkin.metrics import Metric
from nearkin.rows import is_sparse
from nearkin.search.contract import Nearest, Order, Scope, Structure, Within
from nearkin.search.copies import distinct_rows
from nearkin.search.exact import cells, tree
from nearkin.search.exact.screened import Screened, Unscreened, unscreened_seconds
from nearkin.search.pairs.pairwise import untuned_structure
from nearkin.search.spaces import Space

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")

_SURELY_TREE_COLUMNS = 4
_SURELY_BRUTE_COLUMNS = 20
_LIKELY_TREE_COLUMNS = 6
_MOST_TREE_COLUMNS = 128
_TRIAL_TREE_ROWS = 4096
_QUERIES_BEFORE_REVIEW, _SECONDS_BEFORE_REVIEW = 100, 5e-3  # the time is that of measuring every row
_RADIUS_AS_K = 32
_PLANNING_SECONDS = 2e-4


class Plan(NamedTuple):
    """The algorithm in use, and why. If it is approximate, the recall measured at some k and effort."""

    algorithm: str
    reason: str
    k: int | None = None
    effort: int | None = None
    recall: float | None = None


def _dimensions(space: Space) -> tuple[float, float]:
    """How many equal, independent columns a sample is like: by its variances, and by its covariance."""
    picks = np.arange(0, len(space.rows), len(space.rows) // 48, dtype=np.int32)
    points = space.points(picks, np.empty((len(picks), space.width)))
    ordered = np.sort(points, axis=0)
    points = np.minimum(np.maximum(points, ordered[2]), ordered[-3])  # without its outliers
    points -= points.sum(axis=0) / len(picks)
    variances = np.einsum("ij,ij->j", points, points)
    if not (total := variances.sum()):
        return space.width, space.width
    # The products of rows have the same norm as those of columns. BLAS would leave threads spinning.
    fewer = points if len(points) < space.width else points.T
    products = np.einsum("ij,kj->ik", fewer, fewer)
    return total * total / np.square(variances).sum(), total * total / np.square(products).sum()


def _at_a_glance(space: Space, count: int, trial_pays: bool) -> Plan | None:
    """The choice, where the spread of the columns settles it."""
    if space.width <= _SURELY_TREE_COLUMNS or count <= (4 if space.width < 32 else 1) * tree.LEAF:
        return Plan("kd_tree", f"there are only {count:,} distinct rows of {space.width} columns")
    if space.is_binary or space.width > _MOST_TREE_COLUMNS:
        return Plan("brute", f"a tree cannot divide {space.width} such columns")
    columns, directions = _dimensions(space)
    reason = f"the rows spread over about {columns:.0f} of their {space.width} columns"
    if columns > _SURELY_BRUTE_COLUMNS:
        return Plan("brute", reason)
    if trial_pays:
        return None
    # A tree cuts along columns, but gains something from those that go together.
    is_likely = math.sqrt(columns * directions) < _LIKELY_TREE_COLUMNS and space.width <= 64
    return Plan("kd_tree" if is_likely else "brute", reason)


def _rows_a_tree_would_visit(trial: tree.Tree, count: int, stride: int) -> float:
    """The more of a small tree a query visits, the faster its visits grow with the tree."""
    growth = math.log(max(trial.rows_per_query / tree.LEAF, 1), max(count / stride / tree.LEAF, 2)) ** 4
    return float(trial.rows_per_query * stride**growth)


def _choose(space: Space, queries: Any, k: int, expected: int) -> tuple[Screened, Plan]:
    """The structure that should be quickest to build and then answer `expected` queries like these."""
    ids, next_copy = distinct_rows(space.rows)
    count, width, stride = len(ids), space.width, max(1, min(len(ids) // _TRIAL_TREE_ROWS, 32))

    def by_cells(screened: float) -> float:
        each = cells.query_seconds(
            min(count, screened), width, cells.tuned_coding(space), k, queries.shape[0]
        )
        return cells.build_seconds(count, width) + expected * each

    if plan := _at_a_glance(space, count, 8 * tree.build_seconds(count // stride, width) < by_cells(count)):
        return (tree.Tree if plan.algorithm == "kd_tree" else cells.CellScan)(space, ids, next_copy), plan
    trial = tree.Tree(space, ids[::stride].copy(), next_copy)
    trial.try_out(queries, k if stride == 1 else max(k // 2, 1))
    visited = _rows_a_tree_would_visit(trial, count, stride)
    building = 0 if stride == 1 else tree.build_seconds(count, width)
    reason = f"a tree would visit about {min(visited / count, 1):.2%} of the rows"
    # Cells rule out whole runs of rows too, though more coarsely.
    if by_cells(6 * visited + 1000) < building + expected * tree.query_seconds(visited, width, k):
        return cells.CellScan(space, ids, next_copy), Plan("brute", reason)
    chosen = trial if stride == 1 else tree.Tree(space, ids, next_copy)
    chosen.rows_per_query = visited
    return chosen, Plan("kd_tree", reason)


class Segment:
    """A run of rows with whatever searches them. A named algorithm is built at once if `eager`."""

    def __init__(self, rows: Any, metric: Metric, algorithm: str, eager: bool = True) -> None:
        self.rows, self._metric, self._algorithm = rows, metric, algorithm
        self.plan = Plan("brute", "too few queries so far to pay for a structure")
        self._structure: Structure | None = None
        self._queries_seen, self._is_settled = 0, False
        self._lock = ProcessLock()
        if metric.tuned is None or is_sparse(rows):
            self._structure, self._is_settled = untuned_structure(rows, metric, algorithm), True
            self.plan = Plan(
                "brute", "no tree serves sparse rows" if metric.tuned else "no tree serves this metric"
            )
        elif algorithm != "auto" and eager and len(rows):
            self._build_as_named()

    def _build_as_named(self) -> None:
        parts = Space(self.rows, self._metric), *distinct_rows(self.rows)
        if self._algorithm == "brute":
            self._structure = cells.CellScan(*parts)
        else:
            self._structure = tree.Tree(*parts, balls=self._algorithm == "ball_tree")
        self.plan = Plan(self._algorithm, "it was asked for")

    def _build_if_it_pays(self, queries: Any, k: int) -> None:
        """It does once measuring every row has cost, or is about to cost, as much as building would."""
        count, width = self.rows.shape
        building = min(tree.build_seconds(count, width), cells.build_seconds(count, width))
        if self._queries_seen * unscreened_seconds(count, width) < building + _PLANNING_SECONDS:
            self._structure = self._structure or Unscreened(self.rows, self._metric)
        elif self._algorithm != "auto":
            self._build_as_named()
        else:
            # Those who have asked in several calls will probably ask many more times.
            asked = queries.shape[0]
            expected = asked if self._queries_seen == asked else max(100 * self._queries_seen, count)
            self._structure, self.plan = _choose(Space(self.rows, self._metric), queries, k, expected)

    def _reconsider(self, queries: Any, k: int) -> None:
        self._queries_seen += queries.shape[0]
        if self._structure is None or isinstance(self._structure, Unscreened):
            self._build_if_it_pays(queries, k)
        if not isinstance(self._structure, cells.CellScan):
            self._is_settled = not isinstance(self._structure, Unscreened)
        elif self._queries_seen >= max(
            _QUERIES_BEFORE_REVIEW, _SECONDS_BEFORE_REVIEW / unscreened_seconds(*self.rows.shape)
        ):
            if not self._structure.coding_pays(queries, k):
                space, self._structure = self._structure.space, None  # free the codes before making new ones
                self._structure = cells.CellScan(space, *distinct_rows(self.rows), codings.floats(space.norm))
            self._is_settled = True

    def _structure_for(self, queries: Any, k: int) -> Any:
        if not self._is_settled:
            with self._lock.here:
                if not self._is_settled:
                    self._reconsider(queries, k)
                return self._structure
        return self._structure

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None) -> Nearest:
        return self._structure_for(queries, k).nearest(queries, k, scope, n_jobs)

    def within(self, queries: Any, radii: Any, scope: Scope, n_jobs: int | None, order: Order) -> Within:
        structure = self._structure_for(queries, min(_RADIUS_AS_K, self.rows.shape[0]))
        return structure.within(queries, radii, scope, n_jobs, order)

    def seconds_per_query(self, k: int) -> float:
        """A rough cost on one thread."""
        if isinstance(structure := self._structure, Screened):
            return structure.seconds_per_query(k)
        return unscreened_seconds(*self.rows.shape)
