"""Scanning product-quantised lists, by looking codes up in tables that fit in a register."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.cells.harvesting import BIAS_SHARES, MARGINS, MOST_CELL_ROWS, OFFSETS, TERMS, WIDTHS
from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.job import SCREENED, Job
from nearkin.kernels.lists.list_harvesting import fetch_tails, harvest_list
from nearkin.kernels.lists.probing import Probes
from nearkin.kernels.lists.product_coding import BLOCK, Codebook, unpacked, write_residual
from nearkin.kernels.ordering import LANES
from nearkin.kernels.target import PANEL
from nearkin.kernels.vector import (
    by_reference,
    convert,
    keep_rolled,
    lane_max,
    load,
    local_array,
    look_up,
    maximum,
    multiply_add,
    prefetch,
    reinterpret,
    row_of,
    splat,
    store,
)

_HALF = BLOCK // 2
_MOST_BLOCKS = MOST_CELL_ROWS // BLOCK
_MIDDLE = 32  # table entries are this plus or minus 31, so that four add up within a byte ...
_MOST_BYTES = 512  # ... and those of so many bytes of codes within 16 bits
_STEPS_PER_MISS = 6  # where codes are so fine that the tables' rounding matters
_ZERO = np.float32(0)
_LEAST_RANGE = np.float32(2.0**-60)


class CodedLists(NamedTuple):
    """Like `Lists`, in blocks."""

    book: Codebook
    anchors: NDArray[np.float32]
    first_blocks: NDArray[np.int64]
    codes: NDArray[np.uint8]  # (blocks, subvectors / 2, BLOCK)
    steps: NDArray[np.float32]  # (blocks, BLOCK): the words of sizes, which a harvest reads as misses
    biases: NDArray[np.float32]  # the same array; a harvest takes no share of them
    rows: NDArray[np.int32]
    lodgers: NDArray[np.int32]  # none
    error: float  # typical, of a residual's product with a unit vector, in misses


class Tables(NamedTuple):
    """Scratch for one query and one list."""

    residual: NDArray[np.float32]
    products: NDArray[np.float32]  # (subvectors * 16), of the residual with each entry
    levels: NDArray[np.uint8]  # the same, rounded


@routine
def _fill(lists: CodedLists, tables: Tables, point: Any, cell: int) -> Any:
    """Returns the residual's square, and the product that one level stands for."""
    entries, bounds = lists.book.entries, lists.book.bounds
    residual, products, levels = tables.residual, tables.products, tables.levels
    square, largest = write_residual(point, row_of(lists.anchors, cell), residual), splat(_LEAST_RANGE, LANES)
    for subvector in range(len(bounds) - 1):
        total = splat(_ZERO, LANES)
        for column in range(bounds[subvector], bounds[np.uint64(subvector + 1)]):
            total = multiply_add(load(entries, column * LANES, LANES), residual[np.uint64(column)], total)
            keep_rolled()
        store(products, subvector * LANES, total)
        largest = maximum(abs(total), largest)
    level = lane_max(largest) / np.float32(_MIDDLE - 1)
    inverse = np.float32(1) / level
    for first in range(0, len(products), LANES):
        rounded = convert(multiply_add(load(products, first, LANES), inverse, _MIDDLE + 0.5), np.int32)
        store(levels, first, convert(rounded, np.uint8))
    return square, level


@step
def _both_halves(levels: Any, byte: int, codes: Any) -> Any:
    lower = look_up(load(levels, 2 * LANES * byte, LANES), codes & 15)
    return lower + look_up(load(levels, 2 * LANES * byte + LANES, LANES), codes >> 4)


@step
def _sum_levels(codes: Any, block: int, levels: Any) -> Any:
    """For the first half of a block's rows, and for the second."""
    width = codes.shape[1]
    firsts = seconds = splat(_ZERO, _HALF)
    for start in range(0, width, _MOST_BYTES):
        both = odd = splat(np.uint16(0), _HALF)
        for byte in range(start, min(start + _MOST_BYTES, width), 2):
            at = (block * width + byte) * BLOCK
            four = _both_halves(levels, byte, load(codes, at, BLOCK))
            four += _both_halves(levels, byte + 1, load(codes, at + BLOCK, BLOCK))
            both, odd = both + reinterpret(four, np.uint16), odd + (reinterpret(four, np.uint16) >> 8)
            keep_rolled()
        firsts, seconds = firsts + convert(both - (odd << 8), np.float32), seconds + convert(odd, np.float32)
    return firsts, seconds


@step
def _lowers(sizes: Any, at: int, products: Any, allowance: Any) -> Any:
    misses = load(sizes, at, _HALF)
    steps, lengths = unpacked(reinterpret(misses, np.uint32))
    return multiply_add(steps, products, multiply_add(misses, -allowance, lengths * lengths))


@routine
def _visit(
    lists: CodedLists, job: Job, probes: Probes, tables: Tables, cell: int, slot: int, doubt: float
) -> None:
    fetch_tails(job, probes, slot)
    square, level = _fill(lists, tables, row_of(probes.points, slot), cell)
    subvectors, terms, crop = 2 * lists.codes.shape[1], local_array(TERMS, np.float32), probes.crop
    rounding = (np.float64(level) * _STEPS_PER_MISS) ** 2 * subvectors / 12
    allowance = np.float32(2 * doubt * math.sqrt(square * lists.error**2 + rounding))
    terms[OFFSETS], terms[WIDTHS], terms[BIAS_SHARES], terms[MARGINS] = square, 2 * allowance, 0, 0
    gain, start = np.float32(-2 * level), np.float32(2 * level * _MIDDLE * subvectors)
    codes, levels, steps, stop = lists.codes, tables.levels, lists.steps, lists.first_blocks[cell + 1]
    for first in range(lists.first_blocks[cell], stop, _MOST_BLOCKS):
        kept, ceiling = 0, job.lists.states[slot].limit - square
        for block in range(first, min(first + _MOST_BLOCKS, stop)):
            firsts, seconds = _sum_levels(codes, block, levels)
            firsts = _lowers(steps, block * BLOCK, multiply_add(firsts, gain, start), allowance)
            seconds = _lowers(steps, block * BLOCK + _HALF, multiply_add(seconds, gain, start), allowance)
            store(crop.scores, kept * PANEL, firsts)
            store(crop.scores, kept * PANEL + _HALF, seconds)
            for panel in range(BLOCK // PANEL):
                crop.panels[np.uint64(kept + panel)] = block * (BLOCK // PANEL) + panel
            kept += BLOCK // PANEL * (((firsts <= ceiling) | (seconds <= ceiling)) != 0)
        if kept:
            harvest_list(lists, job, probes, kept, terms, 0, slot)
    job.lists.tally[SCREENED] += (stop - lists.first_blocks[cell]) * BLOCK


@kernel
def scan_codes(all_lists: CodedLists, whole_job: Job, scratch: Probes, room: Tables, doubt: float) -> None:
    """The bounds lie `doubt` typical errors either side of each estimate."""
    lists, job = by_reference(all_lists), by_reference(whole_job)
    probes, tables = by_reference(scratch), by_reference(room)
    stride = probes.points.shape[1]
    for cell in range(len(lists.anchors)):
        for entry in range(probes.ends[cell], probes.ends[cell + 1]):
            coming = probes.guests[min(entry + 1, probes.ends[-1] - 1)]
            prefetch(job.lists.states, coming)
            for column in range(0, min(stride, 8 * LANES), LANES):
                prefetch(probes.points, coming * stride + column)
            _visit(lists, job, probes, tables, cell, np.int64(probes.guests[entry]), doubt)
