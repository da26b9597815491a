"""Sparse search: an inverted index screens in float32, and the dense formulas measure the survivors.

The screen sums an overlap over the columns that a row and a query share. With the two bases, which each
depend on one of them, `query base + row base - overlap` is the distance, or half of it or of its square.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.distance import LANES as SUM_LANES
from nearkin.kernels.ordering import first_lanes
from nearkin.kernels.pairs.keeping import Keeper, admits, keep, keep_run, lowest_lane, tidy
from nearkin.kernels.ruler import measure
from nearkin.kernels.vector import (
    convert,
    load,
    local_array,
    maximum,
    minimum,
    part,
    reinterpret,
    row_of,
    splat,
    store,
)

COSINE, INNER, SQUARED, EUCLIDEAN, MANHATTAN, UNSCREENED, HAMMING = range(7)
RUN = 64  # rows
BATCH = 16  # queries
_LANES = 16
# Screened values are held between these sizes, so that no product of two overflows or vanishes.
_SMALLEST, _LARGEST = 1e-18, 1e15
_LENGTH_FLOOR = 1e-9  # makes the margin cover what raising a value to the smallest size adds


class Rows(NamedTuple):
    """Sparse rows with ascending columns, and how the screen sees them."""

    offsets: NDArray[np.int64]
    columns: NDArray[Any]
    values: NDArray[np.float64]
    screened: NDArray[np.float32]  # per value
    bases: NDArray[np.float64]  # per row; minus infinity for one that the screen cannot judge
    lengths: NDArray[np.float64]


class Postings(NamedTuple):
    """For each term (a column in use), the rows that have it. Common terms are dense instead."""

    offsets: NDArray[np.int64]
    rows: NDArray[np.uint32]
    values: NDArray[np.float32]
    dense_at: NDArray[np.int32]  # per term, its place in `dense`, or -1
    dense: NDArray[np.float32]  # (runs of rows, common terms * RUN)
    bases: NDArray[np.float32]
    lengths: NDArray[np.float32]
    from_origin: NDArray[np.float64]  # each row's distance from an empty query, or NaN until it is needed


class Gauge(NamedTuple):
    """The metric, and room to measure one pair under it."""

    kind: int
    width: int
    factors: NDArray[np.float64]  # per column, or none
    ruler: Any  # reads `packed`
    packed: NDArray[np.float64]  # a row, a query and their factors, without the columns that both lack


@kernel
def prepare(kind: int, factors: Any, rows: Rows) -> None:
    """Fill in the screen's view of some rows."""
    for row in range(len(rows.bases)):
        entries, largest, total = range(rows.offsets[row], rows.offsets[row + 1]), 0.0, 0.0
        for entry in entries:
            largest = max(largest, abs(_weighted(rows, factors, entry)))
        largest = max(largest, 1e-300) if largest else 0.0
        shrink = 1 / largest if largest else 0.0
        for entry in entries:
            value = _weighted(rows, factors, entry) * shrink
            total += abs(value) if kind == MANHATTAN else value * value
        length, scale = largest * (total if kind == MANHATTAN else math.sqrt(total)), 1.0
        if kind == COSINE and 1e-300 < length < np.inf:
            length, scale, largest = 1.0, 1 / length, 1.0
        for entry in entries:
            value = _weighted(rows, factors, entry) * scale
            rows.screened[entry] = math.copysign(min(max(abs(value), _SMALLEST), _LARGEST), value)
        base = 0.0 if kind <= INNER else length / 2 if kind == MANHATTAN else length * length / 2
        is_judged = (
            kind < UNSCREENED and largest <= _LARGEST and (kind != COSINE or length == 1 or largest == 0)
        )
        rows.bases[row] = base * (1 - 2.0**-20) if is_judged else -np.inf
        rows.lengths[row] = length + _LENGTH_FLOOR if is_judged else 1.0


@kernel
def count_terms(terms: Any, counts: Any) -> None:
    for term in terms:
        counts[np.uint64(term)] += 1


@kernel
def invert(rows: Rows, terms: Any, index: Postings, ends: Any) -> None:
    """Fill the postings and the dense terms. `ends` begins as each term's offset."""
    for row in range(len(rows.bases)):
        run = row_of(index.dense, row // RUN)
        for entry in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
            term, value = np.uint64(terms[entry]), rows.screened[entry]
            if index.dense_at[term] >= 0:
                run[index.dense_at[term] * RUN + row % RUN] = value
            else:
                index.rows[np.uint64(ends[term])], index.values[np.uint64(ends[term])] = row, value
                ends[term] += 1


@step
def _weighted(rows: Rows, factors: Any, entry: int) -> Any:
    return rows.values[entry] * factors[rows.columns[entry]] if len(factors) else rows.values[entry]


@routine
def _distance(gauge: Gauge, rows: Rows, row: int, queries: Rows, query: int) -> Any:
    """Every value keeps its lane and its turn in that lane, so the bits are those of the dense rows."""
    packed, filled, out = gauge.packed, local_array(SUM_LANES, np.int64), local_array(1, np.float64)
    left, left_end = rows.offsets[row], rows.offsets[row + 1]
    right, right_end = queries.offsets[query], queries.offsets[query + 1]
    for lane in range(SUM_LANES):
        filled[lane] = lane
    while left < left_end or right < right_end:
        row_column = rows.columns[np.uint64(left)] if left < left_end else gauge.width
        query_column = queries.columns[np.uint64(right)] if right < right_end else gauge.width
        column = np.uint64(min(row_column, query_column))
        in_row, in_query = row_column <= query_column, query_column <= row_column
        place = np.uint64(filled[column % np.uint64(SUM_LANES)])
        filled[column % np.uint64(SUM_LANES)] += SUM_LANES
        packed[0, place] = (
            rows.values[np.uint64(min(left, left_end - 1))] * in_row if left < left_end else 0.0
        )
        packed[1, place] = queries.values[np.uint64(right)] * in_query if right < right_end else 0.0
        if len(gauge.factors):
            packed[2, place] = gauge.factors[column]
        left, right = left + in_row, right + in_query
    width = SUM_LANES
    for lane in range(SUM_LANES):
        width = max(width, filled[lane] - lane)
    pick = local_array(1, np.int32)
    gauge.ruler.width, pick[0] = width, 0
    measure(gauge.ruler, row_of(packed, 1), pick, out)
    for first in range(0, width, SUM_LANES):
        store(row_of(packed, 0), first, splat(0.0, SUM_LANES))
        store(row_of(packed, 1), first, splat(0.0, SUM_LANES))
    return np.rint(out[0] * width) / gauge.width if gauge.kind == HAMMING else out[0]


@step
def _sum_common(kind: int, index: Postings, queries: Rows, terms: Any, batch: int, scratch: Any) -> None:
    """Start the overlaps of a batch of queries, which share one pass over the common terms.

    A sum starts at -0.0, which any addition changes, so that marks a row with no shared column.
    """
    overlaps, _, places, values, _ = scratch
    size, ends, count = min(len(overlaps), len(queries.bases) - batch), local_array(BATCH, np.int64), 0
    for guest in range(size):
        for entry in range(queries.offsets[batch + guest], queries.offsets[batch + guest + 1]):
            if terms[entry] >= 0 and index.dense_at[terms[entry]] >= 0:
                places[count], values[count] = index.dense_at[terms[entry]] * RUN, queries.screened[entry]
                count += 1
        ends[guest] = count
    for run in range(len(index.dense)):
        columns, start = row_of(index.dense, run), 0
        for guest in range(size):
            total = splat(np.float32(-0.0), RUN)
            for common in range(np.uint64(start), np.uint64(ends[guest])):
                column, value = load(columns, places[common], RUN), values[common]
                if kind == MANHATTAN:
                    total += maximum(minimum(column if value > 0 else column * -1, abs(value)), 0)
                else:
                    total += column * value
            store(row_of(overlaps, guest), run * RUN, total)
            start = ends[guest]


@step
def _add_postings(kind: int, index: Postings, terms: Any, values: Any, overlaps: Any) -> None:
    for entry in range(len(terms)):
        term, value = terms[entry], values[entry]
        if term < 0:
            continue
        postings = range(np.uint64(index.offsets[term]), np.uint64(index.offsets[term + 1]))
        if kind == MANHATTAN:
            sign, size = np.float32(math.copysign(1.0, value)), abs(value)
            for posting in postings:
                overlaps[index.rows[posting]] += max(min(index.values[posting] * sign, size), np.float32(0))
        else:
            for posting in postings:
                overlaps[index.rows[posting]] += index.values[posting] * value


@step
def _limit(kind: int, cutoff: float, query_base: float) -> Any:
    """No row within the cutoff has a higher `row base - overlap - margin`."""
    total = cutoff if kind <= INNER else cutoff * cutoff / 2 if kind == EUCLIDEAN else cutoff / 2
    total += 1e-9 * abs(total) + 1e-30
    return total - (1 - 1e-9 if kind == COSINE else query_base) if query_base > -np.inf else np.inf


@kernel
def search_postings(
    gauge: Gauge, rows: Rows, index: Postings, queries: Rows, terms: Any, keeper: Keeper, scratch: Any
) -> None:
    """The k rows with the lowest bounds are measured first, which leaves few others worth measuring."""
    batch, lowers, _, _, favourites = scratch
    kind, height = gauge.kind, len(rows.bases)
    for query in range(len(queries.bases)):
        state, base, start = keeper.slots[query], queries.bases[query], queries.offsets[query]
        count, overlaps = queries.offsets[query + 1] - start, row_of(batch, query % len(batch))
        if query % len(batch) == 0:
            _sum_common(kind, index, queries, terms, query, scratch)
        _add_postings(kind, index, part(terms, start, count), part(queries.screened, start, count), overlaps)
        margin = np.float32((count + 8) * 2.0**-23 * queries.lengths[query])
        for first in range(0, len(overlaps), _LANES):
            margins = (
                splat(margin, _LANES) if kind == MANHATTAN else load(index.lengths, first, _LANES) * margin
            )
            bounds = load(index.bases, first, _LANES) - margins - load(overlaps, first, _LANES)
            store(lowers, first, convert(bounds, np.float64))
        chosen = 0
        if keeper.k:
            keep_run(keeper, query, lowers, np.int64(0), height)
            tidy(keeper, query)
            chosen = state.count
            for entry in range(chosen):
                favourites[entry] = keeper.rows[query, entry]
            state.count, state.cutoff, state.last_row = 0, np.inf, height
        to_origin = np.nan
        for entry in range(chosen):
            to_origin = _consider(
                gauge, rows, index, queries, query, favourites[entry], keeper, overlaps, to_origin
            )
            lowers[favourites[entry]] = np.nan
        tidy(keeper, query)
        for first in range(state.start // _LANES * _LANES, state.stop, _LANES):
            lanes = (load(lowers, first, _LANES) <= _limit(kind, state.cutoff, base)) & first_lanes(
                height - first
            )
            while lanes:
                lane, lanes = lowest_lane(lanes)
                if admits(keeper, query, first + lane):
                    to_origin = _consider(
                        gauge, rows, index, queries, query, first + lane, keeper, overlaps, to_origin
                    )


@step
def _consider(
    gauge: Gauge,
    rows: Rows,
    index: Postings,
    queries: Rows,
    query: int,
    row: int,
    keeper: Keeper,
    overlaps: Any,
    to_origin: float,
) -> Any:
    """Keep a row if it is near enough. Returns the query's distance from an empty row, once that is known.

    Rows with nothing in common tie in their thousands, so their distances are not measured each time.
    """
    is_empty_row = rows.offsets[row] == rows.offsets[row + 1]
    is_empty_query = queries.offsets[query] == queries.offsets[query + 1]
    distance = to_origin if is_empty_row else index.from_origin[row] if is_empty_query else np.nan
    if gauge.kind <= INNER and reinterpret(overlaps[row], np.uint32) == 1 << 31:
        distance = 1.0 if gauge.kind == COSINE else 0.0
    if np.isnan(distance):
        distance = _distance(gauge, rows, row, queries, query)
    if is_empty_query:
        index.from_origin[row] = distance
    keep(keeper, query, distance, row)
    return distance if is_empty_row else to_origin
