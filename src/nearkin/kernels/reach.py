"""The averages over neighbours behind the local outlier factor."""

from typing import Any

from nearkin.kernels.compiling import kernel


@kernel
def neighbour_means(per_row: Any, rows: Any, floors: Any, out: Any) -> None:
    """The mean of each query's neighbours' values, each raised to its floor unless `floors` is empty."""
    for query in range(len(rows)):
        total = 0.0
        for place in range(rows.shape[1]):
            value = per_row[rows[query, place]]
            total += max(value, floors[query, place]) if len(floors) else value
        out[query] = total / rows.shape[1]
