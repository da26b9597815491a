"""Exact distances under the metrics that have no screen.

Stored rows lie in panels of ROWS, column after column, so each lane sums one row in a fixed order.
"""

from typing import Any

import numpy as np

from nearkin.kernels.compiling import kernel, step
from nearkin.kernels.pairs.keeping import Keeper, keep, lowest_lane, tidy
from nearkin.kernels.vector import (
    bit_count,
    convert,
    lane_min,
    load,
    local_array,
    maximum,
    minimum,
    row_of,
    splat,
    square_root,
    store,
)

ROWS = 32
CANBERRA, BRAY_CURTIS, SQUARES_OF_KNOWN, ROOTS = range(4)
DICE, JACCARD, ROGERS_TANIMOTO, RUSSELL_RAO, SOKAL_SNEATH, YULE = range(6)
_ROUNDING = 1 - 1e-12


@step
def _ratio(above: Any, below: Any) -> Any:
    """0/0 is 0: two rows with nothing to compare do not differ."""
    return maximum(above / below, 0.0)


@step
def _distances(formula: int, panel: Any, query: Any) -> Any:
    total = sizes = splat(0.0, ROWS)
    for column in range(len(query)):
        values, value = load(panel, column * ROWS, ROWS), query[column]
        gaps = values - value
        if formula == SQUARES_OF_KNOWN:
            total += maximum(gaps * gaps, 0.0)
        elif formula == BRAY_CURTIS:
            total, sizes = total + abs(gaps), sizes + abs(values + value)
        elif formula == CANBERRA:
            total += _ratio(abs(gaps), abs(values) + abs(value))
        else:
            total += square_root(abs(gaps))
    if formula == BRAY_CURTIS:
        return _ratio(total, sizes)
    return total * total if formula == ROOTS else total


@kernel
def measure_panels(formula: int, panels: Any, queries: Any, out: Any) -> None:
    for number in range(len(panels)):
        for query in range(len(queries)):
            distances = _distances(formula, row_of(panels, number), row_of(queries, query))
            store(row_of(out, query), number * ROWS, distances)


@step
def _shared_bits(panel: Any, query: Any) -> Any:
    total = splat(np.uint64(0), ROWS)
    for word in range(len(query)):
        total += bit_count(load(panel, word * ROWS, ROWS) & query[word])
    return convert(convert(total, np.int32), np.float64)


@kernel
def fill_unknown(known: Any, query_known: Any, width: float, unit: float, squared: bool, block: Any) -> None:
    """Turn sums of squares over the columns known in both rows into distances; infinite if there are none."""
    for number in range(len(known)):
        for query in range(len(query_known)):
            shared, out = (
                _shared_bits(row_of(known, number), row_of(query_known, query)),
                row_of(block, query),
            )
            squares = minimum(load(out, number * ROWS, ROWS) / shared * width, np.inf)
            store(out, number * ROWS, squares * unit * unit if squared else square_root(squares) * unit)


@kernel
def count_shared(bits: Any, query_bits: Any, out: Any) -> None:
    for number in range(len(bits)):
        for query in range(len(query_bits)):
            store(
                row_of(out, query),
                number * ROWS,
                _shared_bits(row_of(bits, number), row_of(query_bits, query)),
            )


@kernel
def compare_sets(formula: int, sizes: Any, query_sizes: Any, width: float, block: Any) -> None:
    """Turn counts of shared members into distances."""
    for query in range(len(block)):
        out = row_of(block, query)
        for first in range(0, len(out), ROWS):
            both = load(out, first, ROWS)
            row_only, query_only = load(sizes, first, ROWS) - both, query_sizes[query] - both
            above = row_only + query_only
            if formula == JACCARD:
                below = above + both
            elif formula == DICE:
                below = above + both * 2
            elif formula == SOKAL_SNEATH:
                above, below = above * 2, above * 2 + both
            elif formula == ROGERS_TANIMOTO:
                above, below = above * 2, above + width
            elif formula == RUSSELL_RAO:
                above, below = width - both, splat(width, ROWS)
            else:
                above, below = (
                    row_only * query_only * 2,
                    both * (width - both - above) + row_only * query_only,
                )
            store(out, first, _ratio(above, below))


@step
def _box_bounds(formula: int, lows: Any, highs: Any, query: Any, corner: Any) -> Any:
    """For a panel of boxes, a distance that no row inside is nearer than."""
    total = sizes = splat(0.0, ROWS)
    for column in range(len(query)):
        low, high, value = load(lows, column * ROWS, ROWS), load(highs, column * ROWS, ROWS), query[column]
        nearest = minimum(maximum(low, value), high)
        store(corner, column * ROWS, nearest)
        total, sizes = total + abs(nearest - value), sizes + maximum(abs(low + value), abs(high + value))
    return (
        _ratio(total, sizes) if formula == BRAY_CURTIS else _distances(formula, corner, query)
    ) * _ROUNDING


@kernel
def search_boxes(formula: int, boxed: Any, queries: Any, keeper: Keeper, corner: Any, bounds: Any) -> None:
    """Measure the rows of each box that could hold a neighbour, in rounds of ever farther boxes."""
    panels, rows, lows, highs = boxed
    per_box, distances = len(panels) // len(bounds), local_array(ROWS, np.float64)
    for slot in range(len(queries)):
        query, state = row_of(queries, slot), keeper.slots[slot]
        for number in range(len(lows)):
            store(
                bounds,
                number * ROWS,
                _box_bounds(formula, row_of(lows, number), row_of(highs, number), query, corner),
            )
        reach = -1.0 if keeper.k else np.inf
        while True:
            for first in range(0, len(bounds), ROWS):
                boxes = load(bounds, first, ROWS) <= min(reach, state.cutoff)
                while boxes:
                    box, boxes = lowest_lane(boxes)
                    bounds[first + box] = np.nan
                    for number in range((first + box) * per_box, (first + box + 1) * per_box):
                        measured = _distances(formula, row_of(panels, number), query)
                        store(distances, 0, measured)
                        lanes = measured <= state.cutoff
                        while lanes:
                            lane, lanes = lowest_lane(lanes)
                            keep(keeper, slot, distances[lane], rows[number * ROWS + lane])
            if reach >= state.cutoff:
                break
            tidy(keeper, slot)
            nearest_left = splat(np.inf, ROWS)
            for first in range(0, len(bounds), ROWS):
                nearest_left = minimum(load(bounds, first, ROWS), nearest_left)
            reach = max(
                lane_min(nearest_left), 1.5 * reach, state.cutoff / 2 if state.cutoff < np.inf else 0.0
            )
