"""Building a graph in bulk, a layer at a time from the smallest.

The nodes of the layer before lead overlapping groups, and each node joins those of its nearest leaders.
All pairs in a group go through the exact engine's tile, and the nearest are the candidates for links.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels import norms
from nearkin.kernels.cells import codings
from nearkin.kernels.graph.graph_building import MOST_GROUP_ROWS, connect, invert, pairer, prune
from nearkin.kernels.graph.graph_walking import Layers
from nearkin.kernels.graph.node_codes import FLOATS
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.memory import aligned, read_only
from nearkin.search.graph.nodes import Nodes
from nearkin.search.spaces import Space
from nearkin.threads import run_all, spans, thread_count

MOST_DEGREE = 256
_LAYER_RATIO = 48
_LEADERS = 8  # of each node
_SPARE_EFFORT = 4  # in finding them
_FAR_LEADERS, _SCATTERED = 64, 128
_NEAR = 12  # candidates from each group, counting the node itself and the leader
_LEEWAY = 1.2  # of totals, in pruning
_BACK_LEEWAY = 1.2
_TASK_ROWS = 1 << 14
_NUDGE = 2.0**-40  # gives a zero row a direction


class InsideOut(Space):
    """Rows under the inner product, each at the inverse of its length.

    Long rows have the largest products. Here they are the nearest, so links lead towards them.
    """

    def __init__(self, space: Space) -> None:
        vars(self).update(vars(space))
        self.kind, self.width = "norm", space.width - 1
        self.placement = space.placement._replace(lifted=False)

    def points(self, picks: NDArray[np.int32], out: NDArray[Any]) -> NDArray[Any]:
        points = super().points(picks, out)[: len(picks), : self.width]
        points[:, 0] += _NUDGE
        points /= np.einsum("ij,ij->i", points, points).clip(_NUDGE**2)[:, None]
        return out


def layer_sizes(count: int) -> NDArray[np.int64]:
    sizes = [count]
    while sizes[0] > 4 * _LEADERS:
        sizes.insert(0, max(sizes[0] // _LAYER_RATIO, _LEADERS))
    return np.array(sizes, np.int64)


def _inverted(table: NDArray[np.int32], values: int, skips_own: bool) -> tuple[Any, Any]:
    edges, places = np.zeros(values + 2, np.int64), np.empty(table.size, np.int64)
    invert(table, skips_own, edges, places)
    return edges[:-1], places[: edges[-1]]


def _near_in_groups(nodes: Nodes, leaders: NDArray[np.int32], groups: int, threads: int) -> NDArray[np.int32]:
    """Each node's leaders and, for each of those, some near nodes in its group."""
    coding = codings.floats(norms.SQUARES) if nodes.codes.bits == FLOATS else codings.DOT_PRODUCTS
    edges, slots = _inverted(leaders, groups, False)
    size = nodes.codes.words.shape[1]
    used = min(size, -(-nodes.space.width // coding.columns_per_word))
    near = aligned((leaders.size, _NEAR), np.int32)
    # A popular leader's group is cut up. Nodes are numbered by place, so the pieces still hold near ones.
    pieces = [
        slots[edges[group] : edges[group + 1]][span]
        for group in np.flatnonzero(np.diff(edges))
        for span in spans(int(edges[group + 1] - edges[group]), 1, MOST_GROUP_ROWS)
    ]

    def pair_up(span: slice) -> None:
        most = -(-max(map(len, pieces[span])) // PANEL) * PANEL
        panels = aligned((most // PANEL, used, PANEL), coding.word, 0), *aligned((2, most), np.float32)
        guests = aligned((GUESTS * size,), coding.word)
        for own in pieces[span]:
            pairer(coding)(nodes.codes, (own // _LEADERS).astype(np.int32), panels, guests, own, near)

    run_all(pair_up, spans(len(pieces), threads, 4 * _TASK_ROWS // (_LAYER_RATIO * _LEADERS)), threads)
    near[:, -1] = leaders.ravel()  # these links join a cluster that has no leader to the rest
    return near.reshape(len(leaders), -1)


def _prune_all(nodes: Nodes, offers: tuple[Any, ...], leeway: float, links: Any, threads: int) -> None:
    def some(span: slice) -> None:
        trail = nodes.trail(len(links), 0)
        prune(nodes.codes, trail, offers, span.start, span.stop, leeway, links)

    run_all(some, spans(len(links), threads, _TASK_ROWS), threads)


def _far_and_wide(nodes: Nodes, above: Layers, count: int) -> NDArray[np.int32]:
    """More candidates for an entry layer, whose links must also lead from one cluster to the next."""
    if count <= MOST_GROUP_ROWS // 2:
        return np.tile(np.arange(count, dtype=np.int32), (count, 1))
    scattered = (np.arange(_SCATTERED) * count // _SCATTERED + 7919 * np.arange(count)[:, None]) % count
    return np.hstack([_leaders(nodes, above, count, _FAR_LEADERS), scattered], dtype=np.int32)


def _leaders(nodes: Nodes, above: Layers, count: int, each: int) -> NDArray[np.int32]:
    return nodes.nearest(
        above, lambda span: nodes.points(nodes.rows[span]), (count, each), each + _SPARE_EFFORT
    )


def _link_layer(
    nodes: Nodes, above: Layers, links: NDArray[np.int32], progress: Callable[[float], None]
) -> None:
    count, old = len(links), int(above.sizes[-1])
    threads, leaders = thread_count(None, count * 1e-5), _leaders(nodes, above, count, _LEADERS)
    # Nodes with the same leader get numbers in a run, so a walk stays within few pages of memory.
    order = old + np.argsort(leaders[old:, 0].astype(np.int64) * old + leaders[old:, 1], kind="stable")
    nodes.rows[old:count], leaders[old:] = nodes.rows[order], leaders[order]
    nodes.code(old, count)
    progress(0.25)
    near = _near_in_groups(nodes, leaders, old, threads)
    if count < len(nodes.rows):
        near = np.hstack([near, _far_and_wide(nodes, above, count)])
    progress(0.5)
    _prune_all(nodes, (near, np.zeros(count + 1, np.int64), np.empty(0, np.int32)), _LEEWAY, links, threads)
    del near
    progress(0.7)
    edges, places = _inverted(links, count, True)
    places //= links.shape[1]
    _prune_all(nodes, (links, edges, places.astype(np.int32)), _BACK_LEEWAY, links, threads)
    progress(0.9)
    parents = np.full(count, -1, np.int32)
    connect(links, int(above.sizes[0]), leaders[:, 0].copy(), parents, np.empty_like(parents))


def link(nodes: Nodes, degree: int, progress: Callable[[float], None]) -> Layers:
    """Renumber, code and link nodes that are in random order."""
    sizes = layer_sizes(len(nodes.rows))
    links, first = aligned((int(sizes[1:].sum()), degree), np.int32), 0
    layers = Layers(sizes, read_only(links), nodes.rows)
    nodes.code(0, int(sizes[0]))
    for layer, size in enumerate(sizes[1:], 1):
        report = progress if size == sizes[-1] else lambda _: None
        _link_layer(nodes, layers._replace(sizes=sizes[:layer]), links[first : first + size], report)
        first += size
    return layers
