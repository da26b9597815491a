"""Brute force over cells of nearby rows, coded in bytes or bits where the metric allows."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels import norms
from nearkin.kernels.cells import codings
from nearkin.kernels.cells.cell_building import MOST_CLUSTERS, cell_coder, cluster
from nearkin.kernels.cells.cell_scanning import Visits, scanner
from nearkin.kernels.cells.codings import Cells, Coding
from nearkin.kernels.cells.harvesting import MOST_CELL_ROWS, MOST_PANELS, Crop
from nearkin.kernels.compiling import bound
from nearkin.kernels.job import MEASURED, SCREENED, Job
from nearkin.kernels.ordering import LANES
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.memory import aligned
from nearkin.search.exact.screened import Screened
from nearkin.search.spaces import Space
from nearkin.threads import run_all, spans, thread_count

_CELL_ROWS = 512  # the size aimed at, where the rows cluster
_SAMPLE_PER_CLUSTER = 32
_WORTH_SPLITTING = 0.85  # the share of the variance that may be left
_CHUNK_VALUES = 1 << 17
_MOST_CELL_VALUES = 1 << 19
_GOLDEN_RATIO = (5**0.5 + 1) / 2
_GAPS_BYTES = 1 << 23


def build_seconds(count: int, width: int) -> float:
    return 1.5e-4 + count * (1.2e-7 + 2.5e-9 * width)


def query_seconds(rows_screened: float, width: int, coding: Coding, k: int, together: int) -> float:
    """The time for one query of `together` in a call; a tile takes as long for one as for GUESTS."""
    steps = width / coding.columns_per_word * {np.int32: 1, np.float32: 1.5, np.uint64: 3}[coding.word]
    scanning = rows_screened * (steps + 12) * 1e-11 * GUESTS / min(together, GUESTS)
    return 5e-7 + (6e-8 + 5e-10 * width) * k + scanning


def tuned_coding(space: Space) -> Coding:
    if space.is_binary:
        return codings.BITS
    by_norm = {norms.SQUARES: codings.DOT_PRODUCTS, norms.SIZES: codings.BYTE_LEVELS}
    return by_norm.get(space.norm) or codings.floats(space.norm)


def whole(count: Any, unit: int) -> Any:
    """How many units hold `count`."""
    return -(-count // unit)


def padded_points(space: Space, ids: NDArray[np.int32]) -> NDArray[np.float32]:
    """Working coordinates, padded to whole vectors and followed by spare rows for the tile."""
    stride = whole(space.width, LANES) * LANES
    points = np.empty((len(ids) + GUESTS, stride), np.float32)
    points[:, stride - LANES :], points[len(ids) :] = 0, 0
    return space.points(ids, points)


def _split(space: Space, threads: int, ids: NDArray[np.int32]) -> NDArray[np.int64] | None:
    """Rearrange `ids` into clusters and return their sizes, unless they would be hardly tighter."""
    clusters = min(MOST_CLUSTERS, round(len(ids) / _CELL_ROWS))
    picks = np.random.default_rng(len(ids)).integers(len(ids), size=clusters * _SAMPLE_PER_CLUSTER)
    sample, count = padded_points(space, ids[picks]), len(picks)
    centres, sums = (
        np.full((space.width, MOST_CLUSTERS), np.inf, np.float32),
        np.empty_like(sample[:MOST_CLUSTERS]),
    )
    labels = np.empty(max(len(ids), count), np.uint8)
    centres[:, 0] = sample[0, : space.width]
    spread = cluster(sample, count, centres, sums, labels, 1)
    centres[:, :clusters] = sample[:clusters, : space.width].T
    if cluster(sample, count, centres, sums, labels, 3) >= _WORTH_SPLITTING * spread:
        return None

    def label(span: slice) -> None:
        cluster(padded_points(space, ids[span]), span.stop - span.start, centres, sums, labels[span], 0)

    run_all(label, spans(len(ids), threads, _CHUNK_VALUES // space.width), threads)
    sizes = np.bincount(labels[: len(ids)])
    if sizes.max() > 0.95 * len(ids):
        return None
    ids[:] = ids[np.argsort(labels[: len(ids)], kind="stable")]
    return sizes[sizes > 0]


def _cell_edges(space: Space, ids: NDArray[np.int32], threads: int) -> NDArray[np.int64]:
    """Rearrange `ids` into cells, by splitting each run until it is small or has no clusters."""
    largest = min(MOST_CELL_ROWS, max(2 * _CELL_ROWS, _MOST_CELL_VALUES // space.width // PANEL * PANEL))
    if len(ids) <= MOST_CELL_ROWS:  # so few are scanned sooner than clustered
        return np.array([*range(0, len(ids), largest), len(ids)])
    edges, waiting = [len(ids)], [(0, len(ids))]
    while waiting:
        edges += [start for start, _ in waiting]
        runs, waiting = [(start, stop) for start, stop in waiting if stop - start > 2 * _CELL_ROWS], []
        split = partial(_split, space, threads if len(runs) == 1 else 1)
        for (start, stop), sizes in zip(
            runs, run_all(split, [ids[a:b] for a, b in runs], threads), strict=True
        ):
            if sizes is None:
                edges += range(start, stop, largest)
            else:
                waiting += pairwise((start + np.cumsum([0, *sizes])).tolist())
    return np.unique(edges)


def empty_cells(edges: NDArray[np.int64], width: int, coding: Coding) -> Cells:
    """Room for cells that hold the rows `edges[c]:edges[c + 1]`. Its pages are touched as they are coded."""
    count = len(edges) - 1
    first_panels = np.concatenate([[0], np.cumsum(whole(edges[1:] - edges[:-1], PANEL))])
    panels = first_panels[-1]
    return Cells(
        centres=aligned((count, whole(width, LANES) * LANES), np.float32),
        centre_panels=aligned((whole(count, PANEL), width, PANEL), np.float32),
        order=np.argsort(np.arange(count) * _GOLDEN_RATIO % 1),
        first_panels=first_panels,
        notes=np.zeros((count, 3), np.float32),
        radii=np.empty(panels, np.float32),
        words=aligned((panels, whole(width, coding.columns_per_word), PANEL), coding.word),
        biases=aligned((panels, PANEL), np.float32),
        steps=aligned((panels, PANEL), np.float32),
        rows=aligned((panels, PANEL), np.int32),
    )


def code_run(
    cells: Cells, coding: Coding, edges: Any, run: tuple[int, int], ids: Any, points: Any, power: float
) -> None:
    """Code a run of cells, none of them empty, from the points of their rows."""
    last_panels = cells.first_panels[run[0] + 1 : run[1] + 1] - 1  # these may have lanes to spare
    cells.words[last_panels] = cells.steps[last_panels] = cells.rows[last_panels] = 0
    cells.biases[last_panels] = np.nan
    count = edges[run[1]] - edges[run[0]]
    codes = np.empty(whole(points.shape[1], coding.columns_per_word), coding.word)
    scratch = np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count, np.int32), codes
    cell_coder(coding)(cells, edges, *run, ids, points, scratch, power)


def code_cells(cells: Cells, coding: Coding, space: Space, ids: Any, edges: Any, threads: int) -> None:
    """Code the cells, a few neighbouring ones at a time."""

    def code(run: tuple[int, int]) -> None:
        points = padded_points(space, ids[edges[run[0]] : edges[run[1]]])
        code_run(cells, coding, edges, run, ids, points, space.power)

    chunks = edges[:-1] // max(1, _CHUNK_VALUES // cells.centres.shape[1])
    run_all(
        code,
        list(pairwise([0, *(np.flatnonzero(chunks[1:] > chunks[:-1]) + 1).tolist(), len(chunks)])),
        threads,
    )


def empty_crop() -> Crop:
    return Crop(
        np.empty(GUESTS * MOST_PANELS, np.int64),
        aligned((GUESTS * MOST_PANELS, PANEL), np.float32),
        np.empty((MOST_CELL_ROWS // LANES + 1, 2), np.int64),
        np.empty(MOST_CELL_ROWS + LANES, np.int32),
        *(np.empty(MOST_CELL_ROWS + LANES, np.float32) for _ in range(2)),
    )


class CellScan(Screened):
    least_job = 8 * GUESTS

    def __init__(
        self, space: Space, ids: NDArray[np.int32], next_copy: NDArray[np.int32], coding: Coding | None = None
    ) -> None:
        super().__init__(space, next_copy, np.float32)
        self.coding = coding or tuned_coding(space)
        self._scan = scanner(self.coding)
        threads = thread_count(None, build_seconds(len(ids), space.width) / 2)
        self._cells = self._coded(ids, _cell_edges(space, ids, threads), threads)
        self.batch = max(GUESTS, min(1024, _GAPS_BYTES // (4 * len(self._cells.centres))))
        self.can_split_rows = self.seconds_per_query(1) * GUESTS > 4e-4

    def _coded(self, ids: NDArray[np.int32], edges: NDArray[np.int64], threads: int) -> Cells:
        cells = empty_cells(edges, self.space.width, self.coding)
        code_cells(cells, self.coding, self.space, ids, edges, threads)
        by_panel = cells.centre_panels.transpose(0, 2, 1)
        by_panel[-1] = 0
        by_panel[np.divmod(np.arange(len(cells.centres)), PANEL)] = cells.centres[:, : self.space.width]
        return cells

    def seconds_per_query(self, k: int) -> float:
        return query_seconds(self.rows_per_query, self.space.width, self.coding, k, GUESTS)

    def coding_pays(self, queries: Any, k: int) -> bool:
        """Whether the codes save more than is lost in measuring the rows that they fail to rule out."""
        if self.coding.word is np.float32:
            return True
        tally, width = self.try_out(queries, k), self.space.width
        lost = (tally[MEASURED] - 2 * k) * (1.5e-8 + 2e-10 * width)
        by_floats = query_seconds(tally[SCREENED], width, codings.floats(self.space.norm), k, GUESTS)
        return bool(self.seconds_per_query(k) + lost < by_floats * 1.25)

    def _scratch(self, slots: int) -> Visits:
        cells, coding = self._cells, self.coding
        stride = cells.centres.shape[1]
        return Visits(
            points=aligned((slots + GUESTS, stride), np.float32, 0),
            gaps=np.empty((len(cells.centres), slots + LANES), np.float32),
            tile_gaps=np.empty((GUESTS, len(cells.centre_panels) * PANEL + LANES), np.float32),
            bands=np.empty((4, slots + LANES), np.float32),
            reaches=np.empty(slots + LANES, np.float32),
            guests=np.empty((3, slots + LANES), np.int32),
            codes=aligned((GUESTS, whole(stride, coding.columns_per_word)), coding.word, 0),
            crop=empty_crop(),
        )

    def _call(self, job: Job, scratch: Visits, share: int, shares: int) -> Callable[[], None]:
        return bound(self._scan, self._cells, job, scratch, share, shares)
