"""The door to the engine: checks input, and keeps appended rows in a few segments."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.metrics import Metric
from nearkin.rows import MOST_ROWS, as_rows, check_finite, is_sparse, is_usable_in_place, own_rows
from nearkin.search.approximate.segment import (
    USUAL_K,
    ApproximateSegment,
    chosen_kind,
    is_worth_approximating,
)
from nearkin.search.approximate.tuning import CurvePoint
from nearkin.search.contract import EVERY_ROW, Nearest, Order, Scope, Within
from nearkin.search.exact.narrowing import ExactSegment
from nearkin.search.exact.planner import Plan, Segment
from nearkin.search.merging import chain_within, joined, merge_within
from nearkin.search.options import KINDS, NO_OPTIONS, Options, Progress, unsupported
from nearkin.search.streaming import collected, runs_of

# A segment joins the one before unless that is this much larger: there are few, and a row moves rarely.
_SEGMENT_RATIO = 8
_SMALL_SEGMENT_VALUES = 1 << 13

Part = ExactSegment | ApproximateSegment


def _stacked(parts: list[Any], on_disk: bool = False) -> Any:
    if len(parts) == 1:
        return parts[0]
    if any(map(is_sparse, parts)):
        from scipy.sparse import csr_array, vstack

        return vstack([csr_array(part) for part in parts], format="csr")
    width = parts[0].shape[1]
    runs = (run for part in parts for run in runs_of(part, width))
    return collected(runs, (sum(map(len, parts)), width), np.result_type(*parts), on_disk)


def _is_mask(allowed: Any, count: int) -> bool:
    is_boolean = type(allowed) is np.ndarray and allowed.dtype == np.bool_
    return is_boolean and allowed.shape == (count,) and allowed.flags.c_contiguous


class Searcher:
    """Search over a fixed set of rows, which threads can share.

    It is exact unless `algorithm` or `options` say otherwise. `layout` is that of an earlier searcher of the
    same rows, which spares building and tuning again.
    """

    device = "cpu"

    def __init__(
        self,
        rows: Any,
        metric: Metric,
        algorithm: str = "auto",
        options: Options = NO_OPTIONS,
        layout: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        rows = as_rows(rows, "the rows")
        self.metric, self.algorithm = metric, algorithm
        self.options = options.settled(algorithm, metric, rows)
        self.width: int = rows.shape[1]
        metric.check_width(self.width)
        if layout:
            self._settle(self._restored(rows, layout))
        else:
            self._settle([self._segment(self._owned(rows), rows.shape[0], eager=True)])

    def _choice(self, total: int, dtype: np.dtype[Any]) -> tuple[str, str]:
        return chosen_kind(self.algorithm, self.options, (total, self.width), dtype.itemsize)

    def _is_frugal(self, total: int, dtype: np.dtype[Any]) -> bool:
        return self.options.recall is not None and KINDS[self._choice(total, dtype)[0]].is_frugal

    def _owned(self, rows: Any) -> Any:
        if self.metric.name == "precomputed" and is_sparse(rows):
            return rows.copy()  # only ever read as queries, whose entries need no order
        if not is_sparse(rows) and self._is_frugal(len(rows), rows.dtype) and not is_usable_in_place(rows):
            rows = collected(runs_of(rows, self.width), rows.shape, rows.dtype, on_disk=True)
        return own_rows(rows, self.metric.allows_nan)

    def _segment(self, rows: Any, total: int, eager: bool = False, kind: str | None = None) -> Part:
        """What searches some of `total` rows. A saved `kind` takes the place of the one to be chosen."""
        options, is_bulk = self.options, 2 * rows.shape[0] > total
        is_demanded = is_bulk and (
            self.algorithm in KINDS or options.reduction is not None or self._is_frugal(total, rows.dtype)
        )
        if kind is None and not is_worth_approximating(rows, self.metric, options, is_demanded):
            algorithm = "auto" if self.algorithm in KINDS else self.algorithm
            return ExactSegment(Segment(rows, self.metric, algorithm, eager), self.metric)
        name, reason = self._choice(total, rows.dtype)
        # A number of lists was chosen with the bulk of the rows in mind.
        options = options if is_bulk else replace(options, lists=None)
        return ApproximateSegment(rows, self.metric, options, (kind or name, reason), is_demanded)

    def _settle(self, segments: list[Part]) -> None:
        self._segments = segments
        self._starts = [0, *accumulate(segment.rows.shape[0] for segment in segments)]

    @classmethod
    def sharing(cls, like: "Searcher", segments: list[Part] | None = None) -> "Searcher":
        """A searcher with the settings of another and, unless others are given, its segments."""
        other = object.__new__(cls)
        other.metric, other.algorithm, other.options = like.metric, like.algorithm, like.options
        other.width = like.width
        other._settle(segments or like._segments)
        return other

    def _with(self, shared: list[Part], rows: Any) -> "Searcher":
        """A searcher like this one, over some of its segments and then `rows`."""
        total = self._starts[len(shared)] + rows.shape[0]
        other = self.sharing(
            self, [*shared, self._segment(rows, total)] if rows.shape[0] or not shared else shared
        )
        # While this one is in use, searches must not wait for a build. Otherwise more edits may come first.
        if isinstance(bulk := self._segments[0], ApproximateSegment) and bulk.last_k:
            other.prepare(bulk.last_k)
        return other

    def layout(self) -> list[dict[str, Any]] | None:
        """The approximate structures and their tuning, as arrays and JSON values. Exact ones are not kept."""
        if self.options.recall is None:
            return None
        return [
            {"rows": part.rows.shape[0], **(part.state() if isinstance(part, ApproximateSegment) else {})}
            for part in self._segments
        ]

    def _restored(self, rows: Any, layout: Sequence[Mapping[str, Any]]) -> list[Part]:
        counts, total = [operator.index(part["rows"]) for part in layout], rows.shape[0]
        if self.options.recall is None or min(counts) < min(total, 1) or sum(counts) != total:
            raise ValueError("its structures do not match its rows")
        segments = []
        for saved, count, stop in zip(layout, counts, accumulate(counts), strict=True):
            some, kind = rows[stop - count : stop], saved.get("algorithm")
            # Rows that stay on disk were checked when their structure was built, and are not all read again.
            if not (kind and KINDS[kind].is_frugal and is_usable_in_place(some)):
                some = self._owned(some)
            segments.append(part := self._segment(some, total, kind=kind))
            if kind and isinstance(part, ApproximateSegment):
                part.restore(saved)
        return segments

    def __reduce__(self) -> tuple[Any, ...]:
        tidy = self if self.options.recall is None else self.only(np.arange(len(self)))
        return Searcher, (tidy.rows, self.metric, self.algorithm, self.options, tidy.layout())

    def __len__(self) -> int:
        return self._starts[-1]

    def prepare(self, k: int = USUAL_K, progress: Progress | None = None) -> None:
        """Build the approximate structures and tune them for k now, and not in the first search."""
        for segment in self._segments:
            if isinstance(segment, ApproximateSegment):
                segment.prepare(k, progress)

    @property
    def plan(self) -> Plan:
        """The algorithm in use for the bulk of the rows, and why."""
        bulk = self._segments[0]
        if self.options.recall is None or isinstance(bulk, ApproximateSegment):
            return bulk.plan
        reason = unsupported(self.metric, bulk.rows) or "would be no faster on so few rows or columns"
        return bulk.plan._replace(reason=f"approximate search {reason}")

    def recall_curve(self, k: int) -> list[CurvePoint]:
        """What a range of efforts gives on the bulk of the rows. It is empty where effort means nothing."""
        bulk = self._segments[0]
        return bulk.curve(k) if isinstance(bulk, ApproximateSegment) else []

    @property
    def rows(self) -> Any:
        """Every stored row, read-only. After `extended` this makes a copy; `take` does not."""
        return _stacked([segment.rows for segment in self._segments])

    @cached_property
    def _is_sparse(self) -> bool:
        return any(is_sparse(segment.rows) for segment in self._segments)

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.result_type(*(segment.rows.dtype for segment in self._segments))

    def take(self, row_numbers: Any) -> Any:
        """A copy of some of the stored rows."""
        if len(self._segments) == 1 or self._is_sparse:
            return self.rows[row_numbers]
        wanted = np.asarray(row_numbers, dtype=np.int64)
        homes = np.searchsorted(self._starts[1:-1], wanted, side="right")
        taken = np.empty((len(wanted), self.width), self._dtype)
        for home, segment in enumerate(self._segments):
            taken[homes == home] = segment.rows[wanted[homes == home] - self._starts[home]]
        return taken

    def extended(self, more: Any) -> "Searcher":
        """A searcher over these rows and `more`, at an amortised cost in proportion to `more`."""
        if self.metric.name == "precomputed":
            raise ValueError("rows cannot be added to a precomputed matrix of distances")
        more = as_rows(more, "the rows")
        count, width = more.shape
        if width != self.width:
            raise ValueError(f"the new rows have {width} columns, but the stored rows have {self.width}")
        if (total := len(self) + count) > MOST_ROWS:
            raise ValueError(f"that would make {total:,} rows, and the limit is {MOST_ROWS:,}")
        if count == 0:
            return self
        if self.options.recall is not None and is_sparse(more) and not self._is_sparse:
            more = more.toarray()
        parts = [self._owned(more)]
        segments = [segment for segment in self._segments if segment.rows.shape[0]]
        while segments and segments[-1].rows.shape[0] < max(
            count * _SEGMENT_RATIO, _SMALL_SEGMENT_VALUES // width
        ):
            parts.insert(0, segments.pop().rows)
            count += parts[0].shape[0]
        return self._with(segments, _stacked(parts, self._is_frugal(total, parts[0].dtype)))

    def only(self, kept: NDArray[np.int64]) -> "Searcher":
        """A searcher over the rows with these ascending numbers, all in one dtype, as a file holds them.

        Leading segments that this does not change are shared.
        """
        options = self.options
        if options.recall is not None and len(kept) < len(self) and not options.has_gaps:
            marked = self.sharing(self)
            marked.options = replace(options, has_gaps=True)
            return marked._rebuilt([], kept)
        shared = []
        for part, stop in zip(self._segments, self._starts[1:], strict=True):
            if not 0 < stop <= len(kept) or kept[stop - 1] != stop - 1 or part.rows.dtype != self._dtype:
                break
            shared.append(part)
        return self if len(shared) == len(self._segments) else self._rebuilt(shared, kept)

    def _rebuilt(self, shared: list[Part], kept: NDArray[np.int64]) -> "Searcher":
        rest, dtype = kept[self._starts[len(shared)] :], self._dtype
        if self._is_sparse:
            return self._with(shared, self.take(rest))
        runs, on_disk = map(self.take, runs_of(rest, self.width)), self._is_frugal(len(kept), dtype)
        return self._with(shared, collected(runs, (len(rest), self.width), dtype, on_disk))

    def _checked(self, queries: Any, scope: Scope) -> tuple[Any, Scope]:
        queries = as_rows(queries, "the queries")
        count, width = queries.shape
        if width != self.width:
            raise ValueError(f"the queries have {width} columns, but the stored rows have {self.width}")
        check_finite(queries, "the queries", self.metric.allows_nan)
        if type(queries) is not np.ndarray and self.options.recall is not None and not self._is_sparse:
            queries = queries.toarray()
        if scope is EVERY_ROW:
            return queries, scope
        if scope.start is scope.stop is scope.excluded is None and _is_mask(scope.allowed, self._starts[-1]):
            return queries, scope
        shapes = [((len(self),), np.bool_)] + [((count,), np.int64)] * 3
        parts: list[Any] = []
        for name, part, (shape, dtype) in zip(Scope._fields, scope, shapes, strict=True):
            parts.append(None if part is None else np.ascontiguousarray(part, dtype))
            if part is not None and parts[-1].shape != shape:
                raise ValueError(f"the scope's {name} must have the shape {shape}, not {parts[-1].shape}")
        return queries, Scope(*parts)

    def _scope_in(self, scope: Scope, number: int) -> Scope:
        return scope if scope is EVERY_ROW else scope.of_rows(*self._starts[number : number + 2])

    def nearest(
        self,
        queries: Any,
        k: int,
        scope: Scope = EVERY_ROW,
        n_jobs: int | None = None,
        effort: int | None = None,
    ) -> Nearest:
        """The k nearest rows of each query, among those in its scope. An `effort` overrides the tuned one."""
        k = operator.index(k)
        if not 0 < k <= self._starts[-1]:
            raise ValueError(f"k must be between 1 and the {len(self)} stored rows, not {k}")
        queries, scope = self._checked(queries, scope)
        if queries.shape[0] == 0:
            return Nearest(np.empty((0, k)), np.empty((0, k), np.int64))
        segments, starts = self._segments, self._starts
        if len(segments) == 1:
            return segments[0].nearest(queries, k, scope, n_jobs, effort)
        best = segments[0].nearest(queries, min(k, starts[1]), self._scope_in(scope, 0), n_jobs, effort)
        for number in range(1, len(segments)):
            wanted, local = min(k, starts[number + 1] - starts[number]), self._scope_in(scope, number)
            found = segments[number].nearest(queries, wanted, local, n_jobs, effort)
            best = joined(best, found, starts[number], k)
        return best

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
        if len(self._segments) == 1:
            return self._segments[0].within(queries, radii, scope, n_jobs, order)
        parts = []
        for number, segment in enumerate(self._segments):
            found = segment.within(queries, radii, self._scope_in(scope, number), n_jobs, order)
            parts.append(found._replace(rows=found.rows + self._starts[number]))
        return merge_within(parts, order)
