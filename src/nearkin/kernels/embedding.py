"""Rows of a table as points: each feature picks a vector from a lookup table, and the vectors are added."""

from typing import Any

import numpy as np

from nearkin.kernels.compiling import kernel


@kernel
def locate(values: Any, knots: Any, knot_starts: Any, offsets: Any, positions: Any) -> None:
    """Place each value among its feature's slots. A feature without knots already holds slot numbers."""
    for row in range(values.shape[0]):
        for feature in range(values.shape[1]):
            value = values[row, feature]
            first, last = knot_starts[feature], knot_starts[feature + 1] - 1
            if np.isnan(value):
                position = float(offsets[feature + 1] - offsets[feature] - 1)
            elif last < first:
                position = value
            elif value <= knots[first]:
                position = 0.0
            elif value >= knots[last]:
                position = float(last - first)
            else:
                below = first
                for knot in range(first + 1, last):
                    below += knots[knot] <= value
                # Halved, so that the widest range of numbers does not overflow.
                share = (value / 2 - knots[below] / 2) / (knots[below + 1] / 2 - knots[below] / 2)
                position = below - first + (share if share > 0 else 0.0)
            positions[row, feature] = position


@kernel
def embed(positions: Any, rows: Any, offsets: Any, table: Any, points: Any) -> None:
    """Add up the features' vectors for some rows, interpolating between slots."""
    for at in range(len(rows)):
        point = points[at]
        for axis in range(len(point)):
            point[axis] = 0
        for feature in range(positions.shape[1]):
            position = positions[rows[at], feature]
            slot = int(position)
            share = position - np.float32(slot)
            low = table[offsets[feature] + slot]
            high = table[offsets[feature] + slot + (share > 0)]
            for axis in range(len(point)):
                point[axis] += low[axis] + share * (high[axis] - low[axis])


@kernel
def scatter(positions: Any, rows: Any, offsets: Any, pulls: Any, table: Any) -> None:
    """The transpose of `embed`: add each row's pull to the slots that made its point."""
    for at in range(len(rows)):
        pull = pulls[at]
        for feature in range(positions.shape[1]):
            position = positions[rows[at], feature]
            slot = int(position)
            share = position - np.float32(slot)
            low = table[offsets[feature] + slot]
            for axis in range(len(pull)):
                low[axis] += (np.float32(1) - share) * pull[axis]
            if share > 0:
                high = table[offsets[feature] + slot + 1]
                for axis in range(len(pull)):
                    high[axis] += share * pull[axis]
