"""Collapsing identical rows, where there are enough of them to slow a search."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.copies import hash_rows, identical_pairs, link_copies
from nearkin.kernels.ruler import for_kernels
from nearkin.search.exact.screened import NO_COPIES
from nearkin.threads import run_all, spans, thread_count

_TOLERABLE_COPIES = 4  # of a typical row


def _copies_of_a_typical_row(rows: NDArray[Any]) -> float:
    """Judged from the pairs that collide in a sample, which needs only some square roots of the rows."""
    samples = min(4 * math.isqrt(len(rows)), len(rows))
    table = np.full((2 << samples.bit_length(), 2), -1, np.int64)
    return float(2 * identical_pairs(rows, samples, table) * len(rows) / samples**2)


def distinct_rows(rows: NDArray[Any]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The rows that a structure should hold, and for every row its next copy, if copies were collapsed."""
    rows, everything = for_kernels(rows), np.arange(len(rows), dtype=np.int32)
    if _copies_of_a_typical_row(rows) <= _TOLERABLE_COPIES:
        return everything, NO_COPIES
    hashes, threads = np.empty(len(rows), np.uint32), thread_count(None, rows.size * 2e-10 + len(rows) * 1e-9)
    run_all(lambda s: hash_rows(rows[s], hashes[s]), spans(len(rows), threads, len(rows)), threads)
    next_copy, is_first = np.empty_like(everything), np.empty(len(rows), np.bool_)
    link_copies(
        rows, hashes, np.full(1 << (len(rows) * 5 // 4).bit_length(), -1, np.int32), next_copy, is_first
    )
    return everything[is_first], next_copy
