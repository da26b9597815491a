"""Finding by trial the smallest codes that can tell a graph's near rows apart."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.graph.graph_walking import Layers
from nearkin.kernels.graph.node_codes import NIBBLES, estimate
from nearkin.kernels.ordering import LANES
from nearkin.kernels.placing import place_rows
from nearkin.kernels.ruler import for_kernels
from nearkin.search.graph.axes import AXES_PER_LINE, Axes, Spectrum
from nearkin.search.graph.nodes import Nodes, column_count, points_of

TRIAL_NODES = 2 * LANES
_TRIAL_QUERIES, _TRIAL_BEST = 384, 10
_LEAST_MEAN, _POOR, _MOST_POOR = 0.78, 0.4, 0.02
_SPECTRUM_ROWS = 4096
_MOST_TURNED_COLUMNS, _LEAST_ROWS_PER_COLUMN = 4096, 8  # or finding the axes would outlast the build


def _line_counts(columns: int, byte_lines: int) -> Iterator[int]:
    """Up to the first that has an axis for every column."""
    lines, enough = 1, columns // AXES_PER_LINE + 1
    while lines < enough:
        yield lines
        lines += 1 + lines // 4
    if enough <= byte_lines:
        yield enough


class Trial:
    """Some rows as queries, and the nodes that a walk finds for each."""

    def __init__(self, nodes: Nodes, layers: Layers) -> None:
        self._space, self._nodes = nodes.space, nodes
        self._picks = nodes.rows[:: -(-len(nodes.rows) // _TRIAL_QUERIES)].copy()
        queries = self._queries(len(nodes.codes.centre))
        found = nodes.nearest(layers, queries.__getitem__, (len(queries), TRIAL_NODES), TRIAL_NODES)
        self._found = found[:, ::-1].copy()  # or codes whose totals all tie would get the walk's ranking free
        self._rows = nodes.rows[self._found]
        self._totals = np.array(
            [
                np.square(nodes.points(own) - query).sum(axis=1, dtype=np.float64)
                for own, query in zip(self._rows, queries, strict=True)
            ]
        )

    def _queries(self, columns: int) -> NDArray[np.float32]:
        if self._space.kind != "inner":
            return points_of(self._space, self._picks, columns)
        queries = np.zeros((len(self._picks), columns + LANES), np.float32)
        place_rows(self._space.query_placement, for_kernels(self._space.rows), self._picks, queries)
        return queries

    def _is_passed_by(self, nodes: Nodes, found: NDArray[np.int32]) -> bool:
        """Whether most of the nodes that the codes rank best are truly the best."""
        estimates = np.empty(found.shape, np.float32)
        estimate(nodes.codes, self._queries(len(nodes.codes.centre)), found, nodes.probe(), estimates)
        best = np.take_along_axis(self._totals, np.argsort(estimates, kind="stable")[:, :_TRIAL_BEST], 1)
        shares = np.mean(best <= np.sort(self._totals)[:, _TRIAL_BEST - 1, None], axis=1)
        # Each mistake means more rows to measure, which matters more the larger they are than their codes.
        strictness = 0.05 * min(1, self._space.width / nodes.codes.words.shape[1] / 32)
        return bool(shares.mean() >= _LEAST_MEAN + strictness and np.mean(shares <= _POOR) <= _MOST_POOR)

    def is_passed(self) -> bool:
        """By the codes that were walked on."""
        return self._is_passed_by(self._nodes, self._found)

    def fewest_axes(self, random: np.random.Generator) -> Axes | None:
        """Along which nibbles pass, if they do in no more lines than the codes that were walked on."""
        space, rows, columns = self._space, self._nodes.rows, column_count(self._space, NIBBLES)
        if columns > min(_MOST_TURNED_COLUMNS, len(rows) // _LEAST_ROWS_PER_COLUMN):
            return None
        picks = random.choice(rows, min(len(rows), max(_SPECTRUM_ROWS, 6 * columns)), replace=False)
        spectrum = Spectrum(points_of(space, picks, columns)[:, :columns], random)
        in_turn = np.arange(self._rows.size, dtype=np.int32).reshape(self._rows.shape)
        for lines in _line_counts(columns, self._nodes.codes.words.shape[1] // LANES):
            axes = spectrum.axes(lines)
            if self._is_passed_by(Nodes.along(space, self._rows.ravel(), axes).code(), in_turn):
                return axes
        return None
