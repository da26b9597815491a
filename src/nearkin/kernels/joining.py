"""Merging the nearest rows of two runs of stored rows."""

from typing import Any

import numpy as np

from nearkin.kernels.compiling import kernel


@kernel
def join(
    early: Any, early_rows: Any, late: Any, late_rows: Any, first_late: int, distances: Any, rows: Any
) -> None:
    """Merge two answers into `distances` and `rows`. A late row's number counts from `first_late`.

    A tie goes to the early row. NaN comes after every distance, and a row of -1 after that.
    """
    for query in range(len(rows)):
        a = b = 0
        for place in range(rows.shape[1]):
            has_early = a < early.shape[1] and early_rows[query, a] >= 0
            has_late = b < late.shape[1] and late_rows[query, b] >= 0
            if has_early and (not has_late or early[query, a] <= late[query, b] or np.isnan(late[query, b])):
                distances[query, place], rows[query, place] = early[query, a], early_rows[query, a]
                a += 1
            elif has_late:
                distances[query, place], rows[query, place] = late[query, b], late_rows[query, b] + first_late
                b += 1
            else:
                distances[query, place], rows[query, place] = np.inf, -1
