"""The door to the engine: checks input, and keeps appended rows in a few segments."""

import operator
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.metrics import Metric
from nearkin.rows import MOST_ROWS, as_rows, check_finite, is_sparse, own_rows
from nearkin.search.contract import EVERY_ROW, Nearest, Order, Scope, Within
from nearkin.search.merging import chain_within, merge_nearest, merge_within, renumbered
from nearkin.search.narrowing import Narrowed, Narrower
from nearkin.search.planner import ALGORITHMS, Plan, Segment

# A segment joins the one before unless that is this much larger: there are few, and a row moves rarely.
_SEGMENT_RATIO = 8
_SMALL_SEGMENT_VALUES = 1 << 13


def _stacked(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if any(map(is_sparse, parts)):
        from scipy.sparse import csr_array, vstack

        return vstack([csr_array(part) for part in parts], format="csr")
    rows = np.concatenate(parts)
    rows.flags.writeable = False
    return rows


class Searcher:
    """Exact search over a fixed set of rows. Its answers never change, so threads can share it."""

    def __init__(self, rows: Any, metric: Metric, algorithm: str = "auto") -> None:
        if algorithm not in ALGORITHMS:
            raise ValueError(f"unknown algorithm {algorithm!r}; choose from {', '.join(ALGORITHMS)}")
        rows = own_rows(rows, metric.allows_nan)
        metric.check_width(rows.shape[1])
        self._settle(metric, algorithm, [Segment(rows, metric, algorithm)])

    def _settle(self, metric: Metric, algorithm: str, segments: list[Segment]) -> None:
        self.metric, self.algorithm, self._segments = metric, algorithm, segments
        self.width: int = segments[0].rows.shape[1]
        self._narrower = Narrower(metric, self.width)
        self._starts = [0, *accumulate(segment.rows.shape[0] for segment in segments)]

    def __reduce__(self) -> tuple[Any, ...]:
        # Structures hold addresses and codes for this CPU, so only the rows travel.
        return Searcher, (self.rows, self.metric, self.algorithm)

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def plan(self) -> Plan:
        """The algorithm in use for the bulk of the rows, and why."""
        return self._segments[0].plan

    @property
    def rows(self) -> Any:
        """Every stored row, read-only. After `extended` this makes a copy; `take` does not."""
        return _stacked([segment.rows for segment in self._segments])

    @cached_property
    def _is_sparse(self) -> bool:
        return any(is_sparse(segment.rows) for segment in self._segments)

    def take(self, row_numbers: Any) -> Any:
        """A copy of some of the stored rows."""
        if len(self._segments) == 1 or self._is_sparse:
            return self.rows[row_numbers]
        wanted = np.asarray(row_numbers, dtype=np.int64)
        homes = np.searchsorted(self._starts[1:-1], wanted, side="right")
        taken = np.empty((len(wanted), self.width), np.result_type(*(part.rows for part in self._segments)))
        for home, segment in enumerate(self._segments):
            taken[homes == home] = segment.rows[wanted[homes == home] - self._starts[home]]
        return taken

    def extended(self, more: Any) -> "Searcher":
        """A searcher over these rows and `more`, at an amortised cost in proportion to `more`."""
        if self.metric.name == "precomputed":
            raise ValueError("rows cannot be added to a precomputed matrix of distances")
        parts = [own_rows(more, self.metric.allows_nan)]
        count, width = parts[0].shape
        if width != self.width:
            raise ValueError(f"the new rows have {width} columns, but the stored rows have {self.width}")
        if len(self) + count > MOST_ROWS:
            raise ValueError(f"that would make {len(self) + count:,} rows, and the limit is {MOST_ROWS:,}")
        if count == 0:
            return self
        segments = [segment for segment in self._segments if segment.rows.shape[0]]
        while segments and segments[-1].rows.shape[0] < max(
            count * _SEGMENT_RATIO, _SMALL_SEGMENT_VALUES // width
        ):
            parts.insert(0, segments.pop().rows)
            count += parts[0].shape[0]
        extended = object.__new__(Searcher)
        newest = Segment(_stacked(parts), self.metric, self.algorithm, eager=False)
        extended._settle(self.metric, self.algorithm, [*segments, newest])
        return extended

    def _checked(self, queries: Any, scope: Scope) -> tuple[Any, Scope]:
        queries = as_rows(queries, "the queries")
        count, width = queries.shape
        if width != self.width:
            raise ValueError(f"the queries have {width} columns, but the stored rows have {self.width}")
        check_finite(queries, "the queries", self.metric.allows_nan)
        if scope is EVERY_ROW:
            return queries, scope
        shapes = [((len(self),), np.bool_)] + [((count,), np.int64)] * 3
        parts: list[Any] = []
        for name, part, (shape, dtype) in zip(Scope._fields, scope, shapes, strict=True):
            parts.append(None if part is None else np.ascontiguousarray(part, dtype))
            if part is not None and parts[-1].shape != shape:
                raise ValueError(f"the scope's {name} must have the shape {shape}, not {parts[-1].shape}")
        return queries, Scope(*parts)

    def _only_part(self, count: int, k: int, scope: Scope) -> Segment | Narrowed | None:
        """One search that covers the whole scope, if there is one."""
        if scope.allowed is not None:
            seconds = count * self._segments[0].seconds_per_query(k)
            if narrowed := self._narrower.narrowed(scope.allowed, k, seconds, self.take):
                return narrowed
        return self._segments[0] if len(self._segments) == 1 else None

    def _each_segment(self, scope: Scope) -> list[tuple[Segment, int, int, Scope]]:
        spans = zip(self._segments, self._starts, self._starts[1:], strict=False)
        return [(segment, first, stop - first, scope.of_rows(first, stop)) for segment, first, stop in spans]

    def nearest(self, queries: Any, k: int, scope: Scope = EVERY_ROW, n_jobs: int | None = None) -> Nearest:
        """The k nearest rows of each query, among those in its scope."""
        k = operator.index(k)
        if not 0 < k <= self._starts[-1]:
            raise ValueError(f"k must be between 1 and the {len(self)} stored rows, not {k}")
        queries, scope = self._checked(queries, scope)
        if queries.shape[0] == 0:
            return Nearest(np.empty((0, k)), np.empty((0, k), np.int64))
        if only := self._only_part(queries.shape[0], k, scope):
            return only.nearest(queries, k, scope, n_jobs)
        parts = [
            renumbered(segment.nearest(queries, min(k, count), local, n_jobs), first)
            for segment, first, count, local in self._each_segment(scope)
        ]
        return merge_nearest(parts, k)

    def within(
        self,
        queries: Any,
        radius: Any,
        scope: Scope = EVERY_ROW,
        n_jobs: int | None = None,
        order: Order = "distance",
    ) -> Within:
        """The rows in scope at most `radius` from each query; one radius, or one per query."""
        queries, scope = self._checked(queries, scope)
        count = queries.shape[0]
        given = np.asarray(radius, dtype=np.float64)
        if given.shape not in ((), (1,), (count,)) or np.isnan(given).any():
            raise ValueError("the radius must be a number, or one number per query")
        radii: NDArray[np.float64] = np.full(count, given)
        if count == 0 or len(self) == 0:
            return chain_within([])._replace(offsets=np.zeros(count + 1, np.int64))
        if only := self._only_part(count, 1, scope):
            return only.within(queries, radii, scope, n_jobs, order)
        parts = []
        for segment, first, _, local in self._each_segment(scope):
            found = segment.within(queries, radii, local, n_jobs, order)
            parts.append(found._replace(rows=found.rows + first))
        return merge_within(parts, order)
