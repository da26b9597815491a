"""Lists of rows coded in bytes. All the queries of a batch that probe a list scan it together."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.cells.codings import DOT_PRODUCTS, LONGEST_CODE, dot_terms, quantise
from nearkin.kernels.cells.harvesting import (
    BIAS_SHARES,
    CEILINGS,
    GAINS,
    MARGINS,
    MOST_PANELS,
    OFFSETS,
    TERMS,
    TILE,
    WIDTHS,
)
from nearkin.kernels.cells.tiles import tile_steps
from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.job import SCREENED, Job
from nearkin.kernels.lists.list_harvesting import fetch_tails, harvest_list
from nearkin.kernels.lists.probing import Probes
from nearkin.kernels.ordering import LANES
from nearkin.kernels.target import GUESTS, PANEL, TARGET
from nearkin.kernels.vector import (
    by_reference,
    convert,
    dot4,
    folded_min,
    keep_apart,
    keep_rolled,
    load,
    local_array,
    maximum,
    minimum,
    part,
    prefetch,
    prefetch_far,
    reinterpret,
    row_of,
    spread,
    store,
    store_first,
    widen,
)

_CODE_BIAS = TARGET.code_bias
_LIKELY_ERROR = np.float32(2.25 * 12**-0.5)  # standard deviations of a rounding error
_LINE = 16  # words in a cache line
_code_row = DOT_PRODUCTS.code_row


class Lists(NamedTuple):
    """Like `Cells`. A row on a border also lodges in a second list, where it is entered as ~lodger."""

    anchors: NDArray[np.float32]  # (lists, padded columns), from which rows are coded; or one for all
    first_panels: NDArray[np.int64]
    resident_panels: NDArray[np.int64]  # how many of a list's panels hold any row that is no lodger
    notes: NDArray[np.float32]
    words: NDArray[np.int32]
    biases: NDArray[np.float32]
    steps: NDArray[np.float32]
    rows: NDArray[np.int32]
    first_lodgers: NDArray[np.int64]  # (lists + 1)
    lodgers: NDArray[np.int32]  # (lodgers, 2): the row, and its first list


@kernel
def code_list(lists: Lists, cell: int, points: Any, count: int, codes: Any) -> None:
    """Code a list from the points of its `count` rows."""
    anchor, notes = row_of(lists.anchors, min(cell, len(lists.anchors) - 1)), row_of(lists.notes, cell)
    words, size, first = (
        part(lists.words, 0, lists.words.size),
        lists.words.shape[1],
        lists.first_panels[cell],
    )
    for entry in range((lists.first_panels[cell + 1] - first) * PANEL):
        panel, lane = first + entry // PANEL, entry % PANEL
        bias, size_of_step = np.float32(np.nan), np.float32(0)
        if entry < count:
            bias, size_of_step = _code_row(row_of(points, entry), anchor, notes, codes)
        lists.biases[panel, lane], lists.steps[panel, lane] = bias, size_of_step
        for word in range(size):
            words[np.uint64((panel * size + word) * PANEL + lane)] = codes[np.uint64(word)]


@kernel
def copy_as_bytes(rows: Any, ids: Any, out: Any) -> bool:
    """Copy some rows to the same places in an array of bytes, and say whether that lost nothing."""
    lost = np.uint64(0)
    for row in ids:
        own, copy = row_of(rows, row), row_of(out, row)
        for column in range(0, len(own), LANES):
            values = widen(own, column, LANES)
            whole = convert(minimum(maximum(values, 0), 255), np.int32)
            lost |= convert(whole, np.float64) != values
            store_first(copy, column, len(own) - column, convert(whole, np.uint8))
    return not lost


@step
def _is_exact(lists: Lists, probes: Probes) -> bool:
    """A search of every list uses rigorous bounds, and needs no lodgers."""
    return probes.routes.least == len(lists.notes)


@step
def _likely_terms(square: Any, size: Any, code_sum: int, notes: Any) -> Any:
    """Like `dot_terms`. But rounding errors mostly cancel, so these allow only for their likely sum."""
    lengths = notes[LONGEST_CODE] * notes[LONGEST_CODE] + square / size / size
    allowance = np.int32(_LIKELY_ERROR * math.sqrt(lengths)) + 1
    return allowance - _CODE_BIAS * code_sum, -2 * size, square, 4 * size * allowance, 0.0, 0.0


@step
def _code_guest(lists: Lists, probes: Probes, cell: int, slot: int, codes: Any) -> Any:
    notes, anchor = row_of(lists.notes, cell), row_of(lists.anchors, min(cell, len(lists.anchors) - 1))
    if len(probes.anchor):
        summary = row_of(probes.summaries, slot)
        square, size, total, error = summary[0], summary[1], reinterpret(summary[2], np.int32), summary[3]
        for word in range(0, len(codes), LANES):
            store(codes, word, load(row_of(probes.coded, slot), word, LANES))
    else:
        square, size, total, _, error = quantise(row_of(probes.points, slot), anchor, 127, 0, codes)
    if _is_exact(lists, probes):
        return dot_terms(square, size, total, error, notes, anchor)
    return _likely_terms(square, size, total, notes)


@step
def _seat(
    lists: Lists, job: Job, probes: Probes, cell: int, slots: Any, codes: Any, starts: Any, terms: Any
) -> None:
    for guest in range(GUESTS):
        starts[guest], terms[GAINS + guest], terms[CEILINGS + guest] = 0, 0, np.nan
    for guest in range(len(slots)):
        slot = np.int64(slots[guest])
        starts[guest], gain, offset, width, bias_share, margin = _code_guest(
            lists, probes, cell, slot, row_of(codes, guest)
        )
        terms[GAINS + guest], terms[OFFSETS + guest], terms[WIDTHS + guest] = gain, offset, width
        terms[BIAS_SHARES + guest], terms[MARGINS + guest] = bias_share, margin
        terms[CEILINGS + guest] = job.lists.states[np.uint64(slot)].limit - terms[OFFSETS + guest]
        if not _is_exact(lists, probes):
            fetch_tails(job, probes, slot)


@step
def _numbers(words: Any, panel: int, codes: Any, starts: Any, fetching: Any) -> Any:
    """The tile of dot products. Meanwhile, memory is fetched from an offset on, at a pace in words."""
    totals, count, (ahead, pace) = spread(starts, 0, 1, PANEL), words.shape[1], fetching
    for word in range(count):
        stored = load(words, (panel * count + word) * PANEL, PANEL)
        totals = dot4(totals, stored, spread(codes, word, codes.shape[1], PANEL))
        prefetch_far(words, ahead + word * 2 * pace)
        prefetch_far(words, ahead + word * 2 * pace + pace)
        keep_rolled()
    return convert(totals, np.float32)


_score = tile_steps(DOT_PRODUCTS._replace(numbers=_numbers)).score


@routine
def _score_panel(
    lists: Lists, panel: int, codes: Any, starts: Any, terms: Any, fetching: Any, tile: Any
) -> None:
    keep_apart()
    store(tile, 0, _score(lists, panel, codes, starts, terms, fetching))


@step
def _fetch_guests(job: Job, probes: Probes, first: int) -> None:
    for entry in range(first, min(first + GUESTS, probes.ends[-1])):
        slot = probes.guests[np.uint64(entry)]
        prefetch(job.lists.states, slot)
        prefetch(job.lists.uppers, slot * job.lists.uppers.shape[1])
        prefetch(probes.summaries, 4 * slot)
        for word in range(0, probes.coded.shape[1], _LINE):
            prefetch(probes.coded, slot * probes.coded.shape[1] + word)


@routine
def _visit(lists: Lists, job: Job, probes: Probes, codes: Any, cell: int, coming: int) -> None:
    """Pass a list's guests over it, a tile at a time, while the coming list is fetched."""
    starts, terms = local_array(GUESTS, np.int32), local_array(TERMS, np.float32)
    first_panel, last_panel = lists.first_panels[cell], lists.first_panels[cell + 1]
    if _is_exact(lists, probes):
        last_panel = first_panel + lists.resident_panels[cell]
    first_guest, last_guest, size = probes.ends[cell], probes.ends[cell + 1], lists.words.shape[1]
    turns = (last_panel - first_panel) * ((last_guest - first_guest + GUESTS - 1) // GUESTS)
    wanted = (lists.first_panels[coming + 1] - lists.first_panels[coming]) * PANEL
    pace, fetched = min((wanted + 2 * turns - 1) // (2 * turns), _LINE), 0
    first_row, first_lodger = lists.first_panels[coming] * PANEL, lists.first_lodgers[coming]
    crop, tile, kept = probes.crop, local_array(TILE, np.float32), local_array(GUESTS, np.int64)
    for first in range(first_guest, last_guest, GUESTS):
        slots = part(probes.guests, first, min(GUESTS, last_guest - first))
        _seat(lists, job, probes, cell, slots, codes, starts, terms)
        _fetch_guests(job, probes, first + len(slots))
        for start in range(first_panel, last_panel, MOST_PANELS):
            for guest in range(GUESTS):
                kept[guest] = guest * MOST_PANELS
            for panel in range(start, min(start + MOST_PANELS, last_panel)):
                for row in range(fetched, fetched + 2 * pace, _LINE):
                    prefetch_far(lists.biases, first_row + row)
                    prefetch_far(lists.steps, first_row + row)
                    prefetch_far(lists.rows, first_row + row)
                    prefetch_far(lists.lodgers, 2 * first_lodger + row)
                _score_panel(lists, panel, codes, starts, terms, ((first_row + fetched) * size, pace), tile)
                fetched += 2 * pace
                for guest in range(GUESTS):  # hits are too common here for a branch to be foreseen
                    scores, entry = load(tile, guest * PANEL, PANEL), kept[guest]
                    store(crop.scores, entry * PANEL, scores)
                    crop.panels[np.uint64(entry)] = panel
                    kept[guest] = entry + ((folded_min(scores, LANES) <= terms[CEILINGS + guest]) != 0)
            for guest in range(len(slots)):
                if kept[guest] > guest * MOST_PANELS:
                    harvest_list(lists, job, probes, kept[guest], terms, guest, np.int64(slots[guest]))
    job.lists.tally[SCREENED] += (last_panel - first_panel) * PANEL * (last_guest - first_guest)


@kernel
def scan_lists(all_lists: Lists, whole_job: Job, scratch: Probes, codes: Any) -> None:
    """`codes` is room for (GUESTS, words padded to whole vectors)."""
    lists, job, probes = by_reference(all_lists), by_reference(whole_job), by_reference(scratch)
    cell = -1
    for coming in range(len(lists.notes)):
        if probes.ends[coming + 1] > probes.ends[coming]:
            if cell >= 0:
                _visit(lists, job, probes, codes, cell, coming)
            cell = coming
    _visit(lists, job, probes, codes, cell, cell)
