"""The axes along which a graph's nodes get four bits each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from nearkin.kernels.graph.node_codes import BYTE_BIAS, BYTE_LIMIT, LINE_BYTES
from nearkin.locks import ProcessLock
from nearkin.memory import aligned

AXES_PER_LINE = 2 * LINE_BYTES
_TERM_AXES = np.r_[-LINE_BYTES - 4 : -LINE_BYTES, -4:0]  # whose nibbles make room for a node's terms
# LAPACK rounds differently on more threads, and its limit is one setting for the whole process.
_one_at_a_time = ProcessLock()


class Axes(NamedTuple):
    """As in `Codes`."""

    axis_step: float
    spill: float
    centre: NDArray[np.float32]
    axes: NDArray[np.int32]


class Spectrum:
    """The principal directions of some points, which no outlier sways."""

    def __init__(self, points: NDArray[np.float32], random: np.random.Generator) -> None:
        middle = np.median(points[:255], axis=0)
        offsets = points - middle
        lengths = np.sqrt(np.einsum("ij,ij->i", offsets, offsets, dtype=np.float64))
        usual = 2 * np.quantile(lengths, 0.9) or 1.0
        offsets /= np.maximum(lengths, usual).astype(np.float32)[:, None]
        mean = offsets.mean(axis=0)
        offsets -= mean
        self._centre, self._random = (middle + usual * mean).astype(np.float32), random
        with _one_at_a_time.here, threadpool_limits(1):
            self._variances, self._directions = np.linalg.eigh(offsets.T @ offsets)

    def axes(self, lines: int) -> Axes:
        """The leading directions, mixed at random so that a row is about as long on each axis as on any."""
        count, columns = lines * AXES_PER_LINE - len(_TERM_AXES), len(self._centre)
        kept = min(count, columns)
        with _one_at_a_time.here, threadpool_limits(1):
            mixing = np.linalg.qr(self._random.standard_normal((count, kept), np.float32))[0]
            mixed = mixing @ self._directions[:, -kept:].T
        step = float(np.abs(mixed).max()) / BYTE_LIMIT
        codes = np.full((lines * AXES_PER_LINE, columns), BYTE_BIAS, np.uint8)
        codes[np.delete(np.arange(len(codes)), _TERM_AXES)] = np.rint(mixed / step) + BYTE_BIAS
        axes: Any = aligned((2 * lines, columns // 4, LINE_BYTES), np.int32)
        axes[:] = codes.view(np.int32).reshape(2 * lines, LINE_BYTES, -1).transpose(0, 2, 1)
        lost = self._variances[: columns - kept].clip(0).astype(np.float64)
        return Axes(step, float(4 * np.square(lost).sum() / (lost.sum() ** 2 or 1)), self._centre, axes)
