"""A graph's nodes: the rows that they stand for, their codes, and scratch for walking among them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.graph.graph_walking import KEYS, SPARE_KEYS, Layers, Trail, locate
from nearkin.kernels.graph.node_codes import BYTES, LINE_BYTES, NIBBLES, Codes, Probe, code_nodes
from nearkin.kernels.ordering import LANES
from nearkin.memory import aligned, read_only
from nearkin.search.graph.axes import Axes
from nearkin.search.spaces import Space
from nearkin.threads import run_all, spans, thread_count

_CHUNK_VALUES = 1 << 17
_CENTRE_SAMPLE = 255


def _coded_width(space: Space) -> int:
    """No query has a lifted coordinate, so only its square matters."""
    return space.width - space.placement.lifted


def column_count(space: Space, bits: int) -> int:
    unit = LINE_BYTES if bits == BYTES else LANES
    return -(-_coded_width(space) // unit) * unit


def points_of(space: Space, rows: NDArray[np.int32], columns: int) -> NDArray[np.float32]:
    """Working coordinates. The first column after `columns` holds what is left out of the codes."""
    points, width = np.empty((len(rows), columns + LANES), np.float32), _coded_width(space)
    points[:, width:] = 0
    space.points(rows, points)
    if width < columns:
        points[:, columns], points[:, width] = points[:, width], 0
    return points


class Nodes:
    """Some rows of a space, and their codes."""

    def __init__(self, space: Space, rows: NDArray[np.int32], codes: Codes) -> None:
        self.space, self.rows, self._room, self._columns = space, rows, codes, len(codes.centre)
        self.codes = codes._replace(words=read_only(codes.words), terms=read_only(codes.terms))

    @classmethod
    def in_columns(cls, space: Space, rows: NDArray[np.int32], bits: int) -> "Nodes":
        """With room for bytes or floats."""
        columns = column_count(space, bits)
        centre, no_axes = aligned((columns,), np.float32, 0), np.empty((0, 0, 0), np.int32)
        if len(rows):
            sample = points_of(space, rows[:: -(-len(rows) // _CENTRE_SAMPLE)], columns)
            centre[:] = np.median(sample[:, :columns], axis=0)
        words = aligned((len(rows), columns * bits // 32), np.int32)
        return cls(
            space, rows, Codes(bits, 0.0, 0.0, centre, no_axes, words, aligned((len(rows), 2), np.float32))
        )

    @classmethod
    def along(cls, space: Space, rows: NDArray[np.int32], axes: Axes) -> "Nodes":
        """With room for nibbles."""
        words = aligned((len(rows), len(axes.axes) // 2 * LANES), np.int32)
        return cls(space, rows, Codes(NIBBLES, *axes, words, np.empty((0, 2), np.float32)))

    def points(self, rows: NDArray[np.int32]) -> NDArray[np.float32]:
        return points_of(self.space, rows, self._columns)

    def _in_chunks(self, work: Callable[[slice], Any], count: int, seconds_each: float) -> None:
        threads = thread_count(None, count * seconds_each)
        run_all(work, spans(count, threads, _CHUNK_VALUES // self._columns), threads)

    def code(self, first: int = 0, stop: int | None = None) -> "Nodes":
        rows = self.rows[first:stop]

        def some(span: slice) -> None:
            code_nodes(self._room, self.points(rows[span]), first + span.start, self.probe())

        self._in_chunks(some, len(rows), self._columns * 1e-9)
        return self

    def probe(self) -> Probe:
        axes = len(self.codes.axes) * LINE_BYTES
        turned, sums = aligned((2, axes), np.float32, 0), aligned((LANES + 2, LANES), np.float32, 0)
        return Probe(aligned((max(self._columns, axes),), np.int32), turned, np.empty(4, np.float32), sums)

    def trail(self, count: int, beam: int) -> Trail:
        """Scratch for walks among the first `count` nodes, with room for so many keys."""
        keys = aligned((KEYS + beam + SPARE_KEYS,), np.uint64)
        keys[:KEYS] = 0
        point = aligned((self._columns + LANES,), np.float32, 0)
        marks, queue = np.zeros(count // 64 + 1, np.uint64), np.empty(count + LANES, np.int32)
        return Trail(point, self.probe(), marks, queue, keys)

    def nearest(
        self, layers: Layers, points: Callable[[slice], Any], shape: tuple[int, int], effort: int
    ) -> NDArray[np.int32]:
        """A row of the nodes that a walk ranks first for each point. Points are made a span at a time."""
        found = np.empty(shape, np.int32)

        def some(span: slice) -> None:
            locate(
                layers,
                self.codes,
                self.trail(int(layers.sizes[-1]), effort),
                points(span),
                effort,
                found[span],
            )

        self._in_chunks(some, len(found), 5e-6)
        return found
