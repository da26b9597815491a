"""Learning a product quantiser's codebook from sample residuals, and coding points with it."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.cells.cell_building import cluster
from nearkin.kernels.lists.product_coding import Codebook, encode
from nearkin.kernels.ordering import LANES
from nearkin.kernels.target import GUESTS
from nearkin.memory import aligned
from nearkin.search.exact.cells import whole
from nearkin.threads import run_all, thread_count

MOST_SAMPLES = 4096
_ROUNDS = 12
_STARTS = 128  # of the samples, from which the first entries are picked


def _bounds(directions: NDArray[np.float32], subvectors: int) -> NDArray[np.int64]:
    """Subvectors with equal shares of the spread and a column or more, then empty ones to make up fours."""
    width, spreads = directions.shape[1], np.cumsum(directions.std(axis=0, dtype=np.float64) + 1e-12)
    middles = spreads - np.diff(spreads, prepend=0) / 2
    numbers = np.arange(subvectors)
    starts = np.searchsorted(middles, numbers * spreads[-1] / subvectors)
    starts = np.minimum(np.maximum.accumulate(starts - numbers), width - subvectors) + numbers
    return np.r_[starts, np.full(1 + -subvectors % 4, width)]


def _entries(columns: NDArray[np.float32]) -> NDArray[np.float32]:
    """Sixteen centres for one subvector, as (columns, 16)."""
    count, width = columns.shape
    points = np.zeros((count + GUESTS, whole(width, LANES) * LANES), np.float32)
    points[:count, :width] = columns
    distinct = np.sort(np.unique(columns[:_STARTS], axis=0, return_index=True)[1])
    centres = np.ascontiguousarray(columns[np.resize(distinct, LANES)].T)
    cluster(
        points,
        count,
        centres,
        np.empty((LANES, points.shape[1]), np.float32),
        np.empty(count, np.uint8),
        _ROUNDS,
    )
    return centres


def learn_codebook(residuals: NDArray[np.float32], subvectors: int) -> Codebook:
    """From unpadded residuals in random order, with no more subvectors than columns."""
    lengths = np.sqrt(np.square(residuals, dtype=np.float64).sum(axis=1, keepdims=True))
    directions = (residuals / np.where(lengths > 0, lengths, 1)).astype(np.float32)
    bounds = _bounds(directions, subvectors)
    parts = [directions[:, start:stop] for start, stop in pairwise(bounds[: subvectors + 1])]
    entries = aligned((residuals.shape[1], LANES), np.float32)
    entries[:] = np.concatenate(run_all(_entries, parts, thread_count(None, residuals.size * 5e-8)))
    return Codebook(entries, bounds)


class Encoder:
    """Codes points as their residuals from the anchors that their labels name."""

    def __init__(self, book: Codebook, anchors: NDArray[np.float32]) -> None:
        self.book, self.anchors, self.width = book, anchors, len(book.bounds) // 2
        squares = np.cumsum(np.pad(np.square(book.entries, dtype=np.float64), ((1, 0), (0, 0))), axis=0)
        self._lengths = np.diff(squares[book.bounds], axis=0).astype(np.float32)

    def encode(self, points: NDArray[np.float32], labels: NDArray[np.int32], codes: Any, sizes: Any) -> None:
        """Fill in `codes`, which is (points, width), and `sizes`. The padded points are used up."""
        encode(self.book, self._lengths, points, self.anchors, labels, codes, sizes)

    def typical_error(self, points: NDArray[np.float32], labels: NDArray[np.int32]) -> float:
        """In misses, of a coded residual's product with the direction of the one before, which is near."""
        entries, bounds = self.book
        residuals = (points - self.anchors[labels])[:, : len(entries)].astype(np.float64)
        codes, sizes = np.empty((len(points), self.width), np.uint8), np.empty(len(points), np.uint32)
        self.encode(points, labels, codes, sizes)
        halves = np.stack([codes & 15, codes >> 4], axis=2).reshape(len(points), -1)
        decoded = entries[np.arange(len(entries)), np.repeat(halves, np.diff(bounds), axis=1)]
        steps = np.einsum("ij,ij->i", residuals, residuals)
        steps /= np.maximum(np.einsum("ij,ij->i", decoded, residuals), np.sqrt(steps) / 16 + 1e-300)
        others = np.roll(residuals, 1, axis=0)
        errors = np.einsum("ij,ij->i", decoded * steps[:, None] - residuals, others)
        scales = (steps > 0) * sizes.view(np.float32) * np.linalg.norm(others, axis=1)
        return (
            float(np.sqrt(np.mean(np.square(errors[scales > 0] / scales[scales > 0]))))
            if scales.any()
            else 1.0
        )
