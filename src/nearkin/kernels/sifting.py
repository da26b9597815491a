"""Keeping the neighbours that a mask allows."""

from typing import Any

import numpy as np

from nearkin.kernels.compiling import kernel


@kernel
def sift(distances: Any, rows: Any, trusted: int, allowed: Any, kept_distances: Any, kept_rows: Any) -> None:
    """Fill each query's kept arrays from its first `trusted` neighbours. What is left over names no row."""
    k = kept_rows.shape[1]
    for query in range(len(rows)):
        filled = 0
        for place in range(trusted):
            row = rows[query, place]
            if filled < k and row >= 0 and allowed[row]:
                kept_distances[query, filled], kept_rows[query, filled] = distances[query, place], row
                filled += 1
        for place in range(filled, k):
            kept_distances[query, place], kept_rows[query, place] = np.inf, -1
