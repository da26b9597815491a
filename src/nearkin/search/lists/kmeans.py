"""K-means on the register tile. The same seed gives the same centres on any number of threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels import norms
from nearkin.kernels.cells import codings
from nearkin.kernels.cells.codings import Cells
from nearkin.kernels.lists.routing import Routes, add_by_label, router
from nearkin.kernels.ordering import LANES
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.memory import aligned
from nearkin.search.exact.cells import code_run, empty_cells, padded_points, whole
from nearkin.search.spaces import Space
from nearkin.threads import run_all, spans, thread_count

_CHUNK_VALUES = 1 << 18
_TRIAL_POINTS = 192
_BEARABLE_DETOUR = 1.02  # in squared distance to the chosen centre
_WIDTH_BONUS = np.float32(3)
_STARVED = 1 / 8  # of the mean size of a cluster
# Each round learns from this share of the sample. The early ones need only find the rough shape.
_SHARES = (0.25, 0.25, 0.5, 0.5, 1, 1)


class Centres:
    """Some points, padded with zeros to whole vectors, and coded so that the nearest are quickly found."""

    def __init__(self, points: NDArray[np.float32], width: int, in_bytes: bool = True) -> None:
        self.points, self.width, self.in_bytes = points, width, in_bytes
        stored = codings.DOT_PRODUCTS if in_bytes else codings.floats(norms.SQUARES)
        self.coding = codings.ESTIMATED_DOT_PRODUCTS if in_bytes else stored
        edges = np.array([0, len(points)])
        self.cell = empty_cells(edges, width, stored)
        code_run(self.cell, stored, edges, (0, 1), np.arange(len(points), dtype=np.int32), points, 2.0)

    def __len__(self) -> int:
        return len(self.points)

    def empty_routes(self, count: int, least: int, most: int, quota: float = 0.0) -> Routes:
        panels, words = len(self.cell.rows), whole(self.points.shape[1], self.coding.columns_per_word)
        return Routes(
            labels=np.empty((count, most), np.int32),
            squares=np.empty((count, most), np.float32),
            counts=np.empty(count, np.int32),
            least=least,
            quota=quota,
            gaps=aligned((panels, GUESTS, PANEL), np.float32),
            near=np.empty(panels * PANEL + LANES, np.float32),
            picks=np.empty(panels * PANEL + LANES, np.int32),
            codes=aligned((GUESTS * words,), self.coding.word, 0),
        )

    def nearest(self, points: NDArray[np.float32], wanted: int = 1) -> Routes:
        """The `labels` and `squares` of each padded point's nearest centres, found on this thread."""
        routes = self.empty_routes(len(points), wanted, wanted)
        router(self.coding)[1](self.cell, points, routes)
        return routes

    def in_runs(self, count: int, work: Callable[[slice], Any], progress: Any = None) -> None:
        """Share out work that routes `count` points, in runs that fit the cache."""
        threads = thread_count(None, count * (self.points.size * 4e-12 + 1e-7))
        runs = spans(count, threads, _CHUNK_VALUES // self.points.shape[1])
        stage = 32 * threads if progress else len(runs)
        for first in range(0, len(runs), stage):
            run_all(work, runs[first : first + stage], threads)
            if progress:
                progress(min(first + stage, len(runs)) / len(runs))

    def label(self, points: NDArray[np.float32]) -> NDArray[np.int32]:
        """The nearest centre of each padded point."""
        labels = np.empty(len(points), np.int32)

        def label_run(span: slice) -> None:
            labels[span] = self.nearest(points[span]).labels[:, 0]

        self.in_runs(len(points), label_run)
        return labels

    def favouring_wide_clusters(self) -> Cells:
        """The coded centres for the inner product, whose best rows lie far out in their clusters.

        Rows lie on a sphere, so the wider a cluster, the shorter its centre.
        """
        squares = np.square(self.points).sum(axis=1)[self.cell.rows]
        return self.cell._replace(biases=self.cell.biases + _WIDTH_BONUS * squares)

    def sharp_enough_for(self, points: NDArray[np.float32]) -> "Centres":
        """These centres, in floats if bytes cannot tell them apart, as in tight clusters far apart."""
        some = np.ascontiguousarray(points[:: whole(len(points), _TRIAL_POINTS)])
        labels = self.nearest(some, min(4, len(self))).labels
        squares = np.square(self.points[labels] - some[:, None], dtype=np.float64).sum(axis=2)
        is_blunt = np.mean(squares[:, 0] > _BEARABLE_DETOUR * squares.min(axis=1)) > 0.05
        return Centres(self.points, self.width, in_bytes=False) if is_blunt else self


def points_of(space: Space, ids: Any) -> NDArray[np.float32]:
    """The padded points of some rows, given as numbers or as a slice."""
    ids = np.arange(ids.start, ids.stop) if isinstance(ids, slice) else ids
    return padded_points(space, ids.astype(np.int32, copy=False))[: len(ids)]


def sample_points(
    space: Space, ids: NDArray[np.int32], count: int, random: np.random.Generator
) -> NDArray[np.float32]:
    """The points of `count` of some rows, or of all. Each quarter is a sample, read in the stored order."""
    ids = random.choice(ids, min(count, len(ids)), replace=False)
    return points_of(space, np.concatenate([np.sort(quarter) for quarter in np.array_split(ids, 4)]))


def sums_by_label(points: NDArray[np.float32], labels: NDArray[np.int32], count: int) -> tuple[Any, Any]:
    """The sum of the points with each of `count` labels, and their number."""
    sums = np.zeros((count, points.shape[1]))
    add_by_label(points, labels, sums)
    return sums, np.bincount(labels, minlength=count)


def kmeans(
    points: NDArray[np.float32], width: int, count: int, random: np.random.Generator, on_sphere: bool = False
) -> Centres:
    """`count` centres for some padded points, of which there are at least as many."""
    centres = Centres(points[random.choice(len(points), count, replace=False)], width)
    for turn, share in enumerate(_SHARES):
        some = points[: max(int(share * len(points)), 8 * count)]
        if turn in (0, 2) and centres.in_bytes:
            centres = centres.sharp_enough_for(points)
        sums, sizes = sums_by_label(some, centres.label(some), count)
        divisors = np.sqrt(np.einsum("ij,ij->i", sums, sums)) if on_sphere else sizes
        means = (sums / np.where(divisors > 0, divisors, 1)[:, None]).astype(np.float32)
        # A centre that few chose starts again at some point, which is likely to be in a crowded cluster.
        is_starved = sizes <= (_STARVED * len(some) / count if turn < len(_SHARES) - 2 else 0)
        means[is_starved] = points[random.integers(len(points), size=np.count_nonzero(is_starved))]
        centres = Centres(means, width, centres.in_bytes)
    return centres
