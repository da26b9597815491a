"""Finding identical rows, so that a structure holds one of each."""

from typing import Any

import numpy as np

from nearkin.kernels.compiling import kernel, step
from nearkin.kernels.distance import LANES
from nearkin.kernels.vector import convert, lane_numbers, lane_sum, part, prefetch, reinterpret, row_of, widen

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_AHEAD = 16


@step
def _hash(row: Any) -> Any:
    mixed = convert(lane_numbers(LANES), np.uint64) * _MIXER
    for column in range(0, len(row), LANES):
        mixed ^= reinterpret(widen(row, column, LANES), np.uint64)
        mixed = (mixed ^ (mixed >> 32)) * _MIXER
    return np.int64((lane_sum(mixed ^ (mixed >> 29)) * _MIXER) >> np.uint64(32))


@kernel
def hash_rows(rows: Any, hashes: Any) -> None:
    for row in range(len(rows)):
        hashes[row] = _hash(row_of(rows, row))


@kernel
def identical_pairs(rows: Any, samples: int, table: Any) -> int:
    """Count the pairs with one hash among some rows. The table of (hash, count) is all -1, and roomy."""
    mask, pairs, row = len(table) - 1, 0, -1
    for sample in range(samples):
        # Steps are of random length, and so sometimes fall on copies that lie side by side.
        spare, left = len(rows) - row - 1 - (samples - sample), samples - sample
        chance: Any = np.int64((np.uint64(sample * sample + 1) * _MIXER) >> np.uint64(33))
        row += 1 + chance % (min(2 * spare // left, spare) + 1)
        hashed = _hash(row_of(rows, row))
        at = hashed & mask
        while table[at, 0] not in (-1, hashed):
            at = (at + 1) & mask
        table[at, 0], table[at, 1] = hashed, table[at, 1] + 1
        pairs += table[at, 1]
    return pairs


@step
def _identical(rows: Any, first: int, second: int) -> bool:
    width = rows.shape[1]
    one, other = part(rows, first * width, width), part(rows, second * width, width)
    unequal = np.uint64(0)
    for column in range(0, width, LANES):
        unequal |= widen(one, column, LANES) != widen(other, column, LANES)
    return not unequal


@kernel
def link_copies(rows: Any, hashes: Any, table: Any, next_copy: Any, is_first: Any) -> None:
    """Chain identical rows in order. The table is all -1; its size is a power of two above the row count."""
    mask = len(table) - 1
    for row in range(len(rows) - 1, -1, -1):
        prefetch(table, hashes[max(row - _AHEAD, 0)] & mask)
        at = hashes[row] & mask
        while table[at] >= 0 and not (hashes[table[at]] == hashes[row] and _identical(rows, table[at], row)):
            at = (at + 1) & mask
        next_copy[row], is_first[row] = table[at], True
        if table[at] >= 0:
            is_first[table[at]] = False
        table[at] = row
