"""Choosing and building the structure that searches a run of rows."""

from typing import Any, NamedTuple

from nearkin.metrics import Metric
from nearkin.rows import is_sparse
from nearkin.search.cells import CellScan
from nearkin.search.contract import Nearest, Scope, Within
from nearkin.search.copies import distinct_rows
from nearkin.search.pairwise import untuned_structure
from nearkin.search.screened import Unscreened
from nearkin.search.spaces import Space
from nearkin.search.tree import Tree

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")


class Plan(NamedTuple):
    algorithm: str
    reason: str


class Segment:
    def __init__(self, rows: Any, metric: Metric, algorithm: str, eager: bool = True) -> None:
        self.rows = rows
        self.plan = Plan("brute", "this metric is measured pair by pair")
        if metric.tuned is None or is_sparse(rows) or not len(rows):
            self._structure = untuned_structure(rows, metric)
            return
        space = Space(rows, metric)
        if algorithm == "auto":
            self._structure = Unscreened(space)
        elif algorithm == "brute":
            self._structure = CellScan(space, *distinct_rows(rows))
        else:
            self._structure = Tree(space, *distinct_rows(rows), algorithm == "ball_tree")

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None) -> Nearest:
        return self._structure.nearest(queries, k, scope, n_jobs)

    def within(self, queries: Any, radii: Any, scope: Scope, n_jobs: int | None) -> Within:
        return self._structure.within(queries, radii, scope, n_jobs)
