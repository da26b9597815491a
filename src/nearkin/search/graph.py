"""The `hnsw` algorithm: a navigable graph under coarser entry layers, walked on compressed vectors."""

import operator
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import bound
from nearkin.kernels.graph_walking import Layers, Trail, search
from nearkin.kernels.job import Job
from nearkin.kernels.node_codes import BYTES, FLOATS, NIBBLES
from nearkin.kernels.ordering import LANES
from nearkin.memory import aligned
from nearkin.search.contract import Nearest, Scope
from nearkin.search.copies import distinct_rows
from nearkin.search.linking import link
from nearkin.search.nodes import Nodes
from nearkin.search.screened import Screened
from nearkin.search.spaces import Space

DEGREE = 32
MOST_DEGREE = 256
_MOST_EFFORT = 4096
_MOST_LAYERS = 32
_BARRED_PER_ADMITTED = 128  # a walk that meets more gives up, since an exact scan of its scope is quicker
_KEPT_EFFORTS = 16
_TRIAL_ROWS, _TRIAL_NODES, _TRIAL_BEST = 256, 32, 10


def _agreement(nodes: Nodes, layers: Layers) -> NDArray[np.float64]:
    """For some rows, the share of the nodes that a walk ranks best which are truly the best of its beam."""
    picks = nodes.rows[:: -(-len(nodes.rows) // _TRIAL_ROWS)]
    shares = np.empty(len(picks))
    for turn, found in enumerate(nodes.nearest(layers, picks, _TRIAL_NODES, _TRIAL_NODES)):
        points = nodes.points(np.append(picks[turn], nodes.rows[found]))
        totals = np.square(points[1:] - points[0]).sum(axis=1)
        shares[turn] = np.mean(totals[:_TRIAL_BEST] <= np.sort(totals)[_TRIAL_BEST - 1])
    return shares


def _is_fine_enough(nodes: Nodes, layers: Layers) -> bool:
    shares = _agreement(nodes, layers)
    return bool(shares.mean() >= 0.88 and np.mean(shares <= 0.5) <= 0.01)


def _built(space: Space, rows: NDArray[np.int32], degree: int) -> tuple[Nodes, Layers]:
    """The graph with the smallest codes that can tell near rows apart."""
    if space.width > LANES and len(rows) > _TRIAL_NODES:
        nodes = Nodes(space, rows.copy(), BYTES)
        layers = link(nodes, degree)
        smaller = Nodes(space, nodes.rows, NIBBLES)
        # Under the inner product queries lie far from every row, where coarse codes mislead.
        may_shrink = space.kind != "inner" and smaller.codes.words.size < nodes.codes.words.size
        if may_shrink and _is_fine_enough(smaller.code(0, len(rows)), layers):
            return smaller, layers
        if _is_fine_enough(nodes, layers):
            return nodes, layers
    nodes = Nodes(space, rows, FLOATS)
    return nodes, link(nodes, degree)


def _integers(state: Mapping[str, Any], name: str, dimensions: int, low: int, stop: int) -> NDArray[Any]:
    array = state[name]
    if not isinstance(array, np.ndarray) or array.dtype.kind != "i" or array.ndim != dimensions:
        raise ValueError(f"the graph's {name} have the wrong type or shape")
    if array.size and not low <= array.min() <= array.max() < stop:
        raise ValueError(f"the graph's {name} are out of range")
    return array


def _check_copies(space: Space, rows: NDArray[np.int32], next_copy: NDArray[np.int32]) -> None:
    """Every row must be a node, or follow one equal row."""
    height, earlier = len(space.rows), np.flatnonzero(next_copy >= 0)
    later, is_held = next_copy[earlier], np.zeros(height, np.bool_)
    is_held[rows] = is_held[later] = True
    if len(next_copy) not in (0, height) or len(rows) + len(later) != height or not is_held.all():
        raise ValueError("the graph does not hold each row once")
    for some in np.array_split(earlier, 1 + len(earlier) * space.width // 2**20):
        if (next_copy[some] <= some).any() or (space.rows[some] != space.rows[next_copy[some]]).any():
            raise ValueError("the graph takes different rows for copies")


def _checked_layers(state: Mapping[str, Any], height: int) -> Layers:
    rows = _integers(state, "rows", 1, 0, height).astype(np.int32)
    sizes = _integers(state, "sizes", 1, min(1, len(rows)), len(rows) + 1).astype(np.int64)
    saved = _integers(state, "links", 2, 0, len(rows))
    if not (
        0 < len(sizes) <= _MOST_LAYERS
        and sizes[-1] == len(rows)
        and (np.diff(sizes) > 0).all()
        and len(saved) == sizes[1:].sum()
        and 0 < saved.shape[1] <= MOST_DEGREE
    ):
        raise ValueError("the graph's layers do not fit together")
    links = aligned(saved.shape, np.int32)
    links[:] = saved
    for size, stop in zip(sizes[1:-1], np.cumsum(sizes[1:-1]), strict=True):
        if links[stop - size : stop].max() >= size:
            raise ValueError("the graph's links leave their layer")
    return Layers(sizes, links, rows)


def _walk_seconds(nodes: Nodes, degree: int, k: int, effort: int) -> float:
    tried = min(len(nodes.rows), 150 + 0.5 * degree * max(effort, k))
    return 1e-6 + tried * (8e-9 + 2e-10 * nodes.codes.words.shape[1]) + k * (6e-8 + 3e-10 * nodes.space.width)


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
            beam = min(count, self._effort * _BARRED_PER_ADMITTED)
            trail = self._trails.trail = self._nodes.trail(count, beam)
        return trail

    def _call(self, job: Job, scratch: Trail, share: int, shares: int) -> Callable[[], None]:
        return bound(search, self._layers, self._nodes.codes, job, scratch, self._effort)


class Graph:
    """An `Approximate` structure whose effort is the width of its beam, counted in rows that are in scope."""

    def __init__(self, space: Space, seed: int = 0, degree: int = DEGREE) -> None:
        if not 2 <= operator.index(degree) <= MOST_DEGREE:
            raise ValueError(f"degree must be between 2 and {MOST_DEGREE}, not {degree}")
        rows, next_copy = distinct_rows(space.rows)
        self._settle(*_built(space, np.random.default_rng(seed).permutation(rows), degree), next_copy)

    def _settle(self, nodes: Nodes, layers: Layers, next_copy: NDArray[np.int32]) -> None:
        self._nodes, self._layers, self._next_copy = nodes, layers, next_copy
        self._walks: dict[int, _Walk] = {}
        self.degree: int = layers.links.shape[1]
        self.most_effort = min(len(nodes.rows), _MOST_EFFORT)

    @classmethod
    def restore(cls, space: Space, state: Mapping[str, Any]) -> "Graph":
        height, bits = len(space.rows), state["bits"]
        if bits not in (NIBBLES, BYTES, FLOATS):
            raise ValueError("the graph's codes are of an unknown size")
        layers = _checked_layers(state, height)
        next_copy = _integers(state, "copies", 1, -1, height).astype(np.int32)
        _check_copies(space, layers.rows, next_copy)
        graph = object.__new__(cls)
        graph._settle(Nodes(space, layers.rows, int(bits)).code(0, len(layers.rows)), layers, next_copy)
        return graph

    def state(self) -> Mapping[str, Any]:
        """Codes differ between CPUs, and are about as quick to make as to verify, so they are left out."""
        return {**self._layers._asdict(), "copies": self._next_copy, "bits": self._nodes.codes.bits}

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
