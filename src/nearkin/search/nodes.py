"""A graph's nodes: the rows that they stand for, their codes, and scratch for walking among them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.graph_walking import KEYS, Layers, Trail, locate
from nearkin.kernels.node_codes import Codes, Probe, code_nodes
from nearkin.kernels.ordering import LANES
from nearkin.memory import aligned
from nearkin.search.spaces import Space
from nearkin.threads import run_all, spans, thread_count

_CHUNK_VALUES = 1 << 17
_CENTRE_SAMPLE = 255
_VECTOR_BITS = 32 * LANES


class Nodes:
    """Room for the codes of some rows, at so many bits a column."""

    def __init__(self, space: Space, rows: NDArray[np.int32], bits: int) -> None:
        self.space, self.rows = space, rows
        # Under the cosine, the last coordinate only sets zero rows apart, which needs no code.
        self._coded_width = space.width - (space.kind == "cosine")
        words = -(-self._coded_width * bits // _VECTOR_BITS) * LANES
        self._columns = words * 32 // bits
        centre = aligned((self._columns,), np.float32, 0)
        if len(rows):
            sample = self.points(rows[:: -(-len(rows) // _CENTRE_SAMPLE)])
            centre[:] = np.median(sample[:, : self._columns], axis=0)
        self.codes = Codes(
            bits, centre, aligned((len(rows), words), np.int32), aligned((len(rows), 2), np.float32)
        )

    def points(self, rows: NDArray[np.int32]) -> NDArray[np.float32]:
        """Working coordinates. The first column after the coded ones holds what is left out of them."""
        points = np.empty((len(rows), self._columns + LANES), np.float32)
        points[:, self._coded_width :] = 0
        self.space.points(rows, points)
        if self._coded_width < self._columns:
            points[:, self._columns], points[:, self._coded_width] = points[:, self._coded_width], 0
        return points

    def _in_chunks(self, work: Any, count: int, seconds_each: float) -> None:
        threads = thread_count(None, count * seconds_each)
        run_all(work, spans(count, threads, _CHUNK_VALUES // self._columns), threads)

    def code(self, first: int, stop: int) -> "Nodes":
        def some(span: slice) -> None:
            spare = np.empty(self._columns // 4, np.int32)
            code_nodes(self.codes, self.points(self.rows[first:stop][span]), first + span.start, spare)

        self._in_chunks(some, stop - first, self._columns * 1e-9)
        return self

    def trail(self, count: int, beam: int) -> Trail:
        """Scratch for walks among the first `count` nodes, with room for so many keys."""
        probe = Probe(
            aligned((self._columns,), np.int32), aligned((LANES,), np.int32), np.empty(2, np.float32)
        )
        keys = aligned((beam + 2 * KEYS + 1,), np.uint64)
        keys[:KEYS] = 0
        point = aligned((self._columns + LANES,), np.float32, 0)
        return Trail(point, probe, np.zeros(count // 32 + 1, np.uint32), np.empty(count + 1, np.int32), keys)

    def nearest(self, layers: Layers, rows: NDArray[np.int32], count: int, effort: int) -> NDArray[np.int32]:
        """For each of some rows, the nodes that a walk ranks first."""
        found = np.empty((len(rows), count), np.int32)

        def some(span: slice) -> None:
            trail = self.trail(int(layers.sizes[-1]), effort)
            locate(layers, self.codes, trail, self.points(rows[span]), effort, found[span])

        self._in_chunks(some, len(rows), 5e-6)
        return found
