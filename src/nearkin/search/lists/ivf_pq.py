"""Product-quantised lists, for rows beyond memory. Only codes are kept; rows are read to be measured."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import bound
from nearkin.kernels.job import Job
from nearkin.kernels.lists.probing import Probes, answer
from nearkin.kernels.lists.product_coding import BLOCK, NO_SIZE, Codebook, arrange_codes
from nearkin.kernels.lists.product_scanning import CodedLists, Tables, scan_codes
from nearkin.kernels.ordering import LANES
from nearkin.memory import aligned, read_only
from nearkin.search.exact.cells import whole
from nearkin.search.lists.codebooks import MOST_SAMPLES, Encoder, learn_codebook
from nearkin.search.lists.kmeans import Centres, points_of, sums_by_label
from nearkin.search.lists.probing import ProbedLists, Progress, list_sizes, members, padded
from nearkin.search.lists.saved_lists import saved
from nearkin.search.spaces import Space

_ROW_BYTES = 8  # besides its codes: its number, and the word of its sizes
_LIST_BYTES_PER_COLUMN = 9  # a centre in floats and in bytes, and an anchor
_LEAST_SUBVECTORS = 4
_LEAST_MOST_EFFORT = 1024  # with few lists, effort still widens the bounds


def _usual_lists(height: int) -> int:
    return max(1, min(round(1.5 * math.sqrt(height)), height // 256))


def _subvectors_within(memory: int | None, wanted: int | None, height: int, width: int, lists: int) -> int:
    """Those wanted, or else two bits for each column, or as many as fit."""
    if wanted is not None and not 1 <= wanted <= width:
        raise ValueError(f"subvectors must be from 1 to the number of columns, {width}, not {wanted}")
    usual = wanted or min(max(width // 8 * 4, 16), width)
    if memory is None:
        return usual
    places, fixed = (
        height + lists * BLOCK // 2,
        (lists * _LIST_BYTES_PER_COLUMN + 4 * LANES) * (width + LANES),
    )
    least = fixed + places * (_ROW_BYTES + 2 * whole(wanted or _LEAST_SUBVECTORS, 4))
    if memory < least:
        raise ValueError(
            f"memory leaves {memory:,} bytes for the codes of {height:,} rows, which need {least:,}"
        )
    return min(usual, ((memory - fixed) // places - _ROW_BYTES) // 2 * 4)


def _doubt(effort: int) -> float:
    """How many typical errors the bounds allow for. The more, the more rows are measured."""
    return float(0.8 * effort**0.2)


def _learn_encoder(
    centres: Centres, sample: Any, subvectors: int, random: np.random.Generator
) -> tuple[Encoder, float]:
    """The encoder and its typical error. Anchors are means, which centres on a sphere are not."""
    labels = centres.label(sample)
    sums, sizes = sums_by_label(sample, labels, len(centres))
    anchors = np.where(sizes[:, None] > 0, sums / np.maximum(sizes, 1)[:, None], centres.points).astype(
        np.float32
    )
    picks = random.choice(len(sample), min(len(sample), MOST_SAMPLES), replace=False)
    residuals = (sample[picks] - anchors[labels[picks]])[:, : centres.width]
    encoder = Encoder(learn_codebook(residuals, subvectors), anchors)
    picks = np.argsort(labels, kind="stable")[: MOST_SAMPLES // 2]  # whole lists
    return encoder, encoder.typical_error(sample[picks], labels[picks])


def _rows_in_blocks(labels: NDArray[np.int32], lists: int) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Each list's first block, and the row in each place or -1."""
    first_blocks = np.r_[0, np.cumsum(whole(list_sizes(labels, lists), BLOCK))]
    rows = np.full(first_blocks[-1] * BLOCK, -1, np.int32)
    members(labels, first_blocks * BLOCK, rows)
    return first_blocks, rows


class QuantisedLists(ProbedLists):
    """Lists of rows coded in half a byte for each subvector. Effort also raises how many are measured."""

    room_per_neighbour = 12

    def __init__(
        self,
        space: Space,
        seed: int = 0,
        lists: int | None = None,
        subvectors: int | None = None,
        memory: int | None = None,
        progress: Progress = None,
    ) -> None:
        random, (height, width) = np.random.default_rng(seed), space.rows.shape
        lists = _usual_lists(height) if lists is None else min(lists, height)
        subvectors = _subvectors_within(memory, subvectors, height, width, lists)
        sample = self._learn_centres(space, lists, random)
        centres = self.centres
        encoder, error = _learn_encoder(centres, sample, subvectors, random)
        del sample
        codes = aligned((height + BLOCK * len(centres), encoder.width), np.uint8)
        labels, sizes = np.empty(height, np.int32), np.empty(height, np.uint32)

        def code_run(span: slice) -> None:
            points = points_of(space, span)
            labels[span] = centres.nearest(points).labels[:, 0]
            encoder.encode(points, labels[span], codes[span], sizes[span])

        centres.in_runs(height, code_run, progress and (lambda done: progress(0.15 + 0.8 * done)))
        numbers = self._drop_unused(labels)
        first_blocks, rows = _rows_in_blocks(numbers[labels], len(self.centres))
        places = np.full(len(codes) + 1, -1, np.int32)  # the last takes the empty places
        places[rows] = np.arange(len(rows), dtype=np.int32)
        codes[height:] = 0  # these will fill the empty places, which are saved too
        arrange_codes(codes, places[:-1], len(rows), np.empty(BLOCK * encoder.width, np.uint8))
        codes = codes[: len(rows)]
        anchors = encoder.anchors[numbers[:-1] >= 0]
        self._keep(
            encoder.book,
            anchors,
            first_blocks,
            codes.reshape(-1, encoder.width, BLOCK),
            sizes[rows],
            rows,
            error,
        )

    def _keep(
        self, book: Codebook, anchors: Any, first_blocks: Any, codes: Any, sizes: Any, rows: Any, error: float
    ) -> None:
        sizes[rows < 0] = NO_SIZE
        steps, no_lodgers = sizes.view(np.float32).reshape(-1, BLOCK), np.empty((0, 2), np.int32)
        self._lists = CodedLists(
            book, anchors, first_blocks, read_only(codes), steps, steps, rows, no_lodgers, error
        )
        blocks = np.diff(first_blocks)
        self._usual_size = float(np.square(blocks).sum() / blocks.sum()) * BLOCK
        self.most_effort = max(len(anchors), _LEAST_MOST_EFFORT)

    def finisher(self, job: Job, probes: Probes, effort: int) -> Callable[[], None]:
        shape = (2 * self._lists.codes.shape[1] * LANES,)
        tables = Tables(np.empty_like(probes.points[0]), aligned(shape, np.float32), aligned(shape, np.uint8))
        scan = bound(scan_codes, self._lists, job, probes, tables, _doubt(effort))
        by_rows = bound(answer, job, probes.order)

        def finish() -> None:
            scan()
            by_rows()

        return finish

    def seconds_per_query(self, k: int, effort: int, together: int) -> float:
        code_bytes, width = self._lists.codes.shape[1], self.space.width
        probes, guests = self._probes_and_guests(k, effort, together)
        each_list = width * 2e-9 + self._usual_size * (code_bytes + 8) * (2e-11 + 8e-11 / guests)
        measured = min(
            (k + 4) * math.exp(min(_doubt(effort) * math.sqrt(width / (4 * code_bytes)), 20)),
            probes * self._usual_size,
        )
        return self._routing_seconds + probes * each_list + measured * (1.2e-7 + 3e-10 * width)

    def state(self) -> Mapping[str, Any]:
        lists = self._lists
        labels = np.full(len(self.space.rows) + 1, -1, np.int32)  # the last takes the empty places
        labels[lists.rows] = np.repeat(
            np.arange(len(lists.anchors), dtype=np.int32), np.diff(lists.first_blocks) * BLOCK
        )
        return {
            **self._shared_state(labels[:-1]),
            **lists.book._asdict(),
            "anchors": np.ascontiguousarray(lists.anchors[:, : self.space.width]),
            "codes": lists.codes,
            "sizes": lists.steps.view(np.uint32).ravel(),
            "error": lists.error,
        }

    @classmethod
    def restore(cls, space: Space, state: Mapping[str, Any]) -> "QuantisedLists":
        lists = object.__new__(cls)
        labels = lists._restore_shared(space, state)
        count, error = len(lists.centres), state["error"]
        first_blocks, rows = _rows_in_blocks(labels, count)
        bounds = saved(state, "bounds", np.int64, (None,)).copy()
        is_cut_well = len(bounds) % 4 == 1 and bounds[0] == 0 and bounds[-1] == space.width
        if not (
            is_cut_well and (bounds[:-1] <= bounds[1:]).all() and type(error) is float and 0 <= error < np.inf
        ):
            raise ValueError("the codebook of its lists is malformed")
        book = Codebook(saved(state, "entries", np.float32, (space.width, LANES)).copy(), bounds)
        anchors = padded(saved(state, "anchors", np.float32, (count, space.width)))
        codes = saved(state, "codes", np.uint8, (len(rows) // BLOCK, len(bounds) // 2, BLOCK))
        sizes = saved(state, "sizes", np.uint32, rows.shape).copy()
        lists._keep(book, anchors, first_blocks, codes, sizes, rows, error)
        return lists
