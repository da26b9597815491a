"""The `hnsw` algorithm: a navigable graph under coarser entry layers, walked on compressed vectors."""

import operator
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import bound
from nearkin.kernels.graph.graph_walking import Layers, Request, Trail, search
from nearkin.kernels.graph.node_codes import BYTES, FLOATS
from nearkin.kernels.holding import hold
from nearkin.kernels.job import Job
from nearkin.kernels.ordering import LANES
from nearkin.search.contract import Nearest, Scope
from nearkin.search.copies import distinct_rows
from nearkin.search.exact.screened import Screened
from nearkin.search.graph.checks import checked_codes, checked_copies, checked_layers
from nearkin.search.graph.linking import MOST_DEGREE, InsideOut, link
from nearkin.search.graph.nodes import Nodes
from nearkin.search.graph.shrinking import TRIAL_NODES, Trial
from nearkin.search.spaces import Space

DEGREE = 32
_MOST_EFFORT = 4096
# A walk that meets more rows out of scope gives up, since an exact scan of the scope is quicker.
_BARRED_PER_ADMITTED, _MOST_BARRED = 128, 16384
_KEPT_EFFORTS = 16


def _built(
    space: Space, rows: NDArray[np.int32], seed: int, degree: int, progress: Callable[[float], None]
) -> tuple[Nodes, Layers]:
    """Link on bytes or, if those prove too coarse, again on floats. Walk on the least codes that will do."""
    random, linked = np.random.default_rng(seed), InsideOut(space) if space.kind == "inner" else space
    if space.width > LANES and len(rows) > TRIAL_NODES:
        nodes = Nodes.in_columns(linked, random.permutation(rows), BYTES)
        layers = link(nodes, degree, progress)
        if (trial := Trial(nodes, layers)).is_passed():
            if linked is not space:
                nodes = Nodes.in_columns(space, nodes.rows, BYTES).code()
                trial = Trial(nodes, layers)
            if axes := trial.fewest_axes(random):
                return Nodes.along(space, nodes.rows, axes).code(), layers
            return nodes if trial.is_passed() else Nodes.in_columns(space, nodes.rows, FLOATS).code(), layers
    nodes = Nodes.in_columns(linked, random.permutation(rows), FLOATS)
    layers = link(nodes, degree, progress)
    return nodes if linked is space else Nodes.in_columns(space, nodes.rows, FLOATS).code(), layers


def _walk_seconds(nodes: Nodes, degree: int, k: int, effort: int) -> float:
    codes, effort = nodes.codes, max(effort, k)
    tried, measured = min(len(nodes.rows), 200 + 0.55 * degree * effort), 1.4 * k + effort / 8
    lines = codes.words.shape[1] / LANES + (len(codes.terms) > 0)
    turning, measuring = 1.2e-11 * codes.axes.nbytes, measured * (6e-8 + 5e-10 * nodes.space.width)
    return float(1.5e-6 + turning + tried * (12e-9 + 5.5e-9 * lines) + measuring)


class _Walk(Screened):
    """A graph searched with one effort."""

    def __init__(self, nodes: Nodes, layers: Layers, next_copy: NDArray[np.int32], effort: int) -> None:
        super().__init__(nodes.space, next_copy, np.float32)
        self._nodes, self._layers, self._effort = nodes, layers, effort
        self._trails = threading.local()

    def seconds_per_query(self, k: int) -> float:
        return _walk_seconds(self._nodes, self._layers.links.shape[1], k, self._effort)

    def _scratch(self, slots: int) -> Trail:
        if (trail := getattr(self._trails, "trail", None)) is None:
            count = len(self._nodes.rows)
            beam = min(count, self._effort + min(self._effort * _BARRED_PER_ADMITTED, _MOST_BARRED))
            trail = self._trails.trail = self._nodes.trail(count, beam)
        return trail

    def _call(self, job: Job, scratch: Trail, share: int, shares: int) -> Callable[[], None]:
        return bound(search, hold(Request(self._layers, self._nodes.codes, job, scratch, self._effort)))


class Graph:
    """An `Approximate` structure whose effort is the width of its beam, counted in rows that are in scope."""

    def __init__(
        self,
        space: Space,
        seed: int = 0,
        degree: int = DEGREE,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        if not 2 <= operator.index(degree) <= MOST_DEGREE:
            raise ValueError(f"degree must be between 2 and {MOST_DEGREE}, not {degree}")
        rows, next_copy = distinct_rows(space.rows)
        self._settle(*_built(space, rows, seed, degree, progress or (lambda _: None)), next_copy)

    def _settle(self, nodes: Nodes, layers: Layers, next_copy: NDArray[np.int32]) -> None:
        self._nodes, self._layers, self._next_copy = nodes, layers, next_copy
        self._walks: dict[int, _Walk] = {}
        self.degree: int = layers.links.shape[1]
        self.most_effort = min(len(nodes.rows), _MOST_EFFORT)

    @classmethod
    def restore(cls, space: Space, state: Mapping[str, Any]) -> "Graph":
        layers, graph = checked_layers(state, len(space.rows)), object.__new__(cls)
        nodes = Nodes(space, layers.rows, checked_codes(state, space, len(layers.rows)))
        graph._settle(nodes, layers, checked_copies(state, space, layers.rows))
        return graph

    def state(self) -> Mapping[str, Any]:
        return {**self._layers._asdict(), **self._nodes.codes._asdict(), "copies": self._next_copy}

    def seconds_per_query(self, k: int, effort: int, together: int) -> float:
        return _walk_seconds(self._nodes, self.degree, k, effort)

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None, effort: int) -> Nearest:
        effort = max(effort, k)
        if (walk := self._walks.get(effort)) is None:
            if len(self._walks) >= _KEPT_EFFORTS:
                self._walks.clear()
            width = int(min(effort, len(self._nodes.space.rows)))
            walk = self._walks[effort] = _Walk(self._nodes, self._layers, self._next_copy, width)
        return walk.nearest(queries, k, scope, n_jobs)
