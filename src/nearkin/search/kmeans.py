"""K-means on the register tile. The same seed gives the same centres on any number of threads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels import codings, norms
from nearkin.kernels.codings import Coding
from nearkin.kernels.ordering import LANES
from nearkin.kernels.routing import Routes, add_by_label, router
from nearkin.kernels.target import GUESTS
from nearkin.memory import aligned
from nearkin.search.cells import code_run, empty_cells, padded_points, whole
from nearkin.search.spaces import Space
from nearkin.threads import run_all, spans, thread_count

_CHUNK_VALUES = 1 << 18
_MOST_SAMPLE_VALUES = 1 << 26
_TRIAL_POINTS = 192
_BEARABLE_DETOUR = 1.02  # in squared distance to the chosen centre

Labels = tuple[NDArray[np.int32], NDArray[np.float32]]


class Centres:
    """Some points, padded with zeros to whole vectors, and coded so that the nearest are quickly found."""

    def __init__(self, points: NDArray[np.float32], width: int, in_bytes: bool = True) -> None:
        self.points, self.width, self.in_bytes = points, width, in_bytes
        self.coding: Coding = codings.ESTIMATED_DOT_PRODUCTS if in_bytes else codings.floats(norms.SQUARES)
        edges = np.array([0, len(points)])
        self.cell = empty_cells(edges, width, self.coding)
        code_run(self.cell, self.coding, edges, (0, 1), np.arange(len(points), dtype=np.int32), points, 2.0)

    def __len__(self) -> int:
        return len(self.points)

    def routes(self, labels: NDArray[np.int32], squares: NDArray[np.float32]) -> Routes:
        """What the kernel needs to fill these two arrays."""
        size, words = self.cell.rows.size + LANES, whole(self.points.shape[1], self.coding.columns_per_word)
        gaps, codes = aligned((GUESTS + 1, size), np.float32), aligned((GUESTS * words,), self.coding.word, 0)
        return Routes(labels, squares, gaps, np.empty(size, np.int32), codes)

    def _nearest(self, count: int, points_of: Any, wanted: int) -> Labels:
        labels, squares = np.empty((count, wanted), np.int32), np.empty((count, wanted), np.float32)

        def route(span: slice) -> None:
            router(self.coding)[1](self.cell, points_of(span), self.routes(labels[span], squares[span]))

        threads = thread_count(None, count * self.points.size * 3e-12)
        run_all(route, spans(count, threads, _CHUNK_VALUES // self.points.shape[1]), threads)
        return labels, squares

    def nearest(self, points: NDArray[np.float32], wanted: int = 1) -> Labels:
        """For each padded point, its nearest centres in no order, and roughly their squared distances."""
        return self._nearest(len(points), points.__getitem__, wanted)

    def nearest_to_rows(self, space: Space, ids: NDArray[np.int32], wanted: int = 1) -> Labels:
        """The same for stored rows, whose points are made a few at a time."""
        return self._nearest(len(ids), lambda span: padded_points(space, ids[span]), wanted)

    def sharp_enough_for(self, points: NDArray[np.float32]) -> "Centres":
        """These centres, in floats if bytes cannot tell them apart, as in tight clusters far apart."""
        some = np.ascontiguousarray(points[:: whole(len(points), _TRIAL_POINTS)])
        labels = self.nearest(some, min(4, len(self)))[0]
        best, chosen = (
            np.square(self.points[near] - some[:, None], dtype=np.float64).sum(axis=2).min(axis=1)
            for near in (labels, self.nearest(some)[0])
        )
        is_blunt = np.mean(chosen > _BEARABLE_DETOUR * best) > 0.05
        return Centres(self.points, self.width, in_bytes=False) if is_blunt else self


def sample_points(space: Space, count: int, random: np.random.Generator) -> NDArray[np.float32]:
    """The padded points of `count` different rows, or of all, read in the order in which they are stored."""
    ids = np.sort(random.choice(len(space.rows), min(count, len(space.rows)), replace=False, shuffle=False))
    return padded_points(space, ids.astype(np.int32))[: len(ids)]


def cluster_points(
    points: NDArray[np.float32],
    width: int,
    count: int,
    random: np.random.Generator,
    rounds: int,
    on_sphere: bool = False,
) -> Centres:
    """`count` centres for some padded points, of which there are at least as many."""
    centres = Centres(points[random.choice(len(points), count, replace=False)], width)
    for turn in range(rounds):
        if turn < 2 and centres.in_bytes:
            centres = centres.sharp_enough_for(points)
        labels, sums = centres.nearest(points)[0][:, 0], np.zeros(centres.points.shape)
        add_by_label(points, labels, sums)
        sizes = np.bincount(labels, minlength=count)
        divisors = np.linalg.norm(sums, axis=1) if on_sphere else sizes
        means = (sums / np.where(divisors > 0, divisors, 1)[:, None]).astype(np.float32)
        # A centre that nobody chose starts again at some point, which is likely to be in a crowded cluster.
        means[sizes == 0] = points[random.integers(len(points), size=np.count_nonzero(sizes == 0))]
        centres = Centres(means, width, centres.in_bytes)
    return centres


def kmeans(space: Space, count: int, seed: int = 0, rounds: int = 8, sample_per_centre: int = 64) -> Centres:
    """At most `count` centres for a space's rows, learned from a sample."""
    random, count = np.random.default_rng(seed), min(count, len(space.rows))
    size = max(count, min(count * sample_per_centre, _MOST_SAMPLE_VALUES // space.width))
    points = sample_points(space, size, random)
    return cluster_points(points, space.width, count, random, rounds, space.kind == "cosine")
