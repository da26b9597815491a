"""The k-d tree and the ball tree: the same splits and the same walk, with different bounds on a node."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import bound
from nearkin.kernels.holding import hold
from nearkin.kernels.job import Job
from nearkin.kernels.ruler import for_kernels
from nearkin.kernels.trees.tree_building import FAN, fill_boxes, fill_leaves, split_runs
from nearkin.kernels.trees.tree_walking import (
    TOGETHER,
    Nodes,
    Trails,
    Walk,
    ball_fitter,
    to_balls,
    to_boxes,
    walker,
)
from nearkin.memory import aligned
from nearkin.search.exact.screened import Screened
from nearkin.search.spaces import Space
from nearkin.threads import run_all, spans, thread_count

LEAF = 32
_CHUNK_VALUES = 1 << 16


def build_seconds(count: int, width: int) -> float:
    return 1e-4 + count * (2.5e-9 * count.bit_length() + 6e-9 * width)


def query_seconds(rows_visited: float, width: int, k: int) -> float:
    return 1.5e-7 + 3e-8 * k + rows_visited * (width + 24) * 4e-11


def _split(points: Any, ids: NDArray[np.int32], threads: int) -> tuple[Any, Any, int]:
    """Rearrange `ids` into a tree. Returns each node's children, their runs (start, stop), and the depth."""
    scratch = aligned((3, len(ids)), np.float32)
    keys, spare = scratch[0], (scratch[1], scratch[2].view(np.int32))

    def cut(runs: NDArray[np.int64], parts: int) -> NDArray[np.int64]:
        edges = np.empty((len(runs), FAN + 1), np.int64)
        pieces = spans(len(runs), threads, max(1, len(runs) // 8) if threads > 1 else len(runs))
        run_all(
            lambda s: split_runs(points, ids, keys, spare, runs[s], edges[s], LEAF, parts), pieces, threads
        )
        return np.stack([edges[:, :-1], edges[:, 1:]], axis=-1)

    whole = np.array([[0, len(ids)]])
    if threads > 1 and len(ids) > 64 * FAN * LEAF:
        # The root is cut in two stages, so that the second can use the threads.
        root = cut(cut(whole, 2)[0, :2].copy(), FAN // 2)[:, : FAN // 2].reshape(1, FAN, 2)
    else:
        root = cut(whole, FAN)
    levels = [root]
    while len(larger := levels[-1][levels[-1][..., 1] - levels[-1][..., 0] > LEAF]):
        levels.append(cut(larger, FAN))
    runs = np.concatenate(levels)
    sizes = runs[..., 1] - runs[..., 0]
    children = np.zeros(sizes.shape, np.int32)
    children[sizes > LEAF] = np.arange(1, len(runs))
    return children, runs, len(levels)


def _leaves(
    space: Space, ids: NDArray[np.int32], edges: Any, dtype: Any, threads: int
) -> tuple[Any, Any, Any]:
    """The leaves whose ids lie between the edges, their rows, and their boxes."""
    count, width = len(edges) - 1, space.width
    leaves, rows = aligned((count, width, LEAF), dtype), aligned((count, LEAF), np.int32)
    boxes = np.empty((count, 2, width), dtype)

    def fill(span: slice) -> None:
        own = ids[edges[span.start] : edges[span.stop]]
        points = space.points(own, np.empty((len(own), width), dtype))
        fill_leaves(points, ids, edges[span.start : span.stop + 1], leaves[span], rows[span], boxes[span])

    run_all(fill, spans(count, threads, _CHUNK_VALUES // (LEAF * width)), threads)
    return leaves, rows, boxes


def _are_blurred(boxes: NDArray[np.float32]) -> bool:
    """Whether many leaves are so small, for where they lie, that float32 cannot tell their rows apart."""
    some = boxes[:: 1 + len(boxes) // 512]
    is_blurred = (some[:, 1] - some[:, 0]).max(axis=1) < 1e-5 * np.abs(some[:, 0]).max(axis=1)
    return int(np.count_nonzero(is_blurred)) > len(some) // 50


class Tree(Screened):
    batch = TOGETHER
    least_job = 16

    def __init__(
        self, space: Space, ids: NDArray[np.int32], next_copy: NDArray[np.int32], balls: bool = False
    ) -> None:
        self._walk = walker(space.norm, to_balls if balls else to_boxes)
        width, threads = space.width, thread_count(None, build_seconds(len(ids), space.width) / 2)
        exact_type = np.float32 if space.is_lossless or space.is_binary else np.float64
        if space.is_plain and space.rows.dtype == exact_type:
            children, runs, self._levels = _split(for_kernels(space.rows), ids, threads)
        else:
            points = space.points(ids, np.empty((len(ids), width), exact_type))
            order = np.arange(len(ids), dtype=np.int32)
            children, runs, self._levels = _split(for_kernels(points), order, threads)
            ids = ids[order]
            del points

        is_leaf = (children == 0) & (runs[..., 1] > runs[..., 0])
        leaf_starts = runs[is_leaf, 0]
        edges = np.sort(np.append(leaf_starts, len(ids)))
        children[is_leaf] = ~edges.searchsorted(leaf_starts)
        leaves, rows, boxes = _leaves(space, ids, edges, np.float32, threads)
        if exact_type is np.float64 and _are_blurred(boxes):
            del leaves
            leaves, rows, boxes = _leaves(space, ids, edges, np.float64, threads)
        self._dtype = dtype = leaves.dtype.type
        super().__init__(space, next_copy, dtype)
        self._nodes = Nodes(children, aligned((len(children), 2, width, FAN), dtype), leaves, rows)
        fill_boxes(children, boxes, self._nodes.shapes)
        if balls:
            ball_fitter(space.norm)(
                self._nodes, edges.searchsorted(runs), np.empty(width, dtype), space.power
            )
        # Until it is measured, assume that the rows fill their space.
        self.rows_per_query = min(len(ids), LEAF * 2.0 ** min(0.8 * width, 40))

    def seconds_per_query(self, k: int) -> float:
        return query_seconds(self.rows_per_query, self.space.width, k)

    def _scratch(self, slots: int) -> Any:
        points, paths = (
            np.zeros((slots, self.space.width), self._dtype),
            np.empty((slots, self._levels), np.int64),
        )
        return Trails(points, np.empty(slots, np.int64), paths, aligned((*paths.shape, FAN), np.uint32))

    def _call(self, job: Job, scratch: Any, share: int, shares: int) -> Callable[[], None]:
        return bound(self._walk, hold(Walk(self._nodes, job, scratch)))
