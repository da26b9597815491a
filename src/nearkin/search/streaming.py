"""Working on rows that may be larger than memory, a run at a time."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nearkin.memory import aligned, read_only
from nearkin.metrics import Metric
from nearkin.rows import check_finite
from nearkin.search.contract import EVERY_ROW, Nearest, Order, Scope, Within
from nearkin.search.exact.narrowing import ExactSegment, no_rows
from nearkin.search.exact.planner import Segment
from nearkin.search.exact.screened import unscreened_seconds
from nearkin.search.merging import joined, merge_within

RUN_VALUES = 1 << 22
_WORTH_A_FILE_BYTES = 1 << 24


def runs_of(rows: Any, width: int) -> Iterator[Any]:
    """Slices of some rows, or of their numbers, that are small enough to copy."""
    step = max(1, RUN_VALUES // width)
    return (rows[first : first + step] for first in range(0, len(rows), step))


def collected(runs: Iterable[Any], shape: tuple[int, int], dtype: DTypeLike, on_disk: bool) -> NDArray[Any]:
    """Runs of rows as one read-only array. If large and `on_disk`, it maps a file that has no name."""
    if on_disk and shape[0] * shape[1] * np.dtype(dtype).itemsize > _WORTH_A_FILE_BYTES:
        with tempfile.TemporaryFile() as file:
            for run in runs:
                file.write(np.ascontiguousarray(run, dtype).data)
            file.flush()
            return np.asarray(np.memmap(file, dtype, "r", shape=shape))
    rows, filled = aligned(shape, dtype), 0
    for run in runs:
        rows[filled : filled + len(run)] = run
        filled += len(run)
    return read_only(rows)


class Streamed:
    """Exact search that keeps nothing between calls, and a structure for only `step` rows during one."""

    def __init__(self, rows: NDArray[Any], metric: Metric, step: int) -> None:
        self.rows, self.metric, self._step = rows, metric, max(step, 1)

    def _runs(self, scope: Scope) -> Iterator[tuple[int, Segment, Scope]]:
        for first in range(0, len(self.rows), self._step):
            rows = self.rows[first : first + self._step]
            if len(rows) < len(self.rows):  # those of a large file may not have been read since it was loaded
                check_finite(rows, "the rows", first_row=first)
            local = scope if scope is EVERY_ROW else scope.of_rows(first, first + len(rows))
            yield first, Segment(rows, self.metric, "auto"), local

    def nearest_with_cost(
        self, queries: Any, k: int, scope: Scope, n_jobs: int | None
    ) -> tuple[Nearest, float]:
        """The answer, and the rough cost of each query on one thread if the structures had been kept."""
        best, seconds = no_rows(len(queries), 0), 0.0
        for first, run, local in self._runs(scope):
            found = ExactSegment(run, self.metric).nearest(queries, min(k, len(run.rows)), local, n_jobs)
            best = joined(best, found, first, k)
            seconds += run.seconds_per_query(1)
        return best, seconds

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None) -> Nearest:
        return self.nearest_with_cost(queries, k, scope, n_jobs)[0]

    def within(self, queries: Any, radii: Any, scope: Scope, n_jobs: int | None, order: Order) -> Within:
        parts = []
        for first, run, local in self._runs(scope):
            found = ExactSegment(run, self.metric).within(queries, radii, local, n_jobs, order)
            parts.append(found._replace(rows=found.rows + first))
        return merge_within(parts, order)

    def seconds_per_query(self, k: int) -> float:
        return unscreened_seconds(*self.rows.shape)
