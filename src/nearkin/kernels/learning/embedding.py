"""Rows of a table as points: each feature picks a vector from a lookup table, and the vectors are added."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.compiling import kernel, routine
from nearkin.kernels.learning.soft_vote import AXES
from nearkin.kernels.vector import load, load_first, splat, store, store_first


class Rows(NamedTuple):
    positions: Any  # (rows, features), from `locate`
    offsets: Any  # where each feature's slots start in a table
    features: Any  # those that count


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


@routine
def add_up(rows: Rows, chosen: Any, table: Any, points: Any) -> None:
    """Add up the features' vectors for the chosen rows, interpolating between slots."""
    width = table.shape[1]
    for axis in range(0, width, AXES):
        for at in range(len(chosen)):
            point = splat(np.float32(0), AXES)
            for feature in rows.features:
                position = rows.positions[chosen[at], feature]
                slot = int(position)
                share, start = position - np.float32(slot), (rows.offsets[feature] + slot) * width + axis
                low = load_first(table, start, width - axis, AXES)
                high = load_first(table, start + width * (share > 0), width - axis, AXES)
                point += low + (high - low) * share
            store_first(points, at * width + axis, width - axis, point)


@routine
def hand_back(rows: Rows, chosen: Any, pulls: Any, table: Any) -> None:
    """The transpose of `add_up`, for a multiple of AXES: add each row's pull to the slots of its point."""
    width = table.shape[1]
    for axis in range(0, width, AXES):
        for at in range(len(chosen)):
            pull = load(pulls, at * width + axis, AXES)
            for feature in rows.features:
                position = rows.positions[chosen[at], feature]
                slot = int(position)
                share, low = position - np.float32(slot), (rows.offsets[feature] + slot) * width + axis
                high, upper = low + width * (share > 0), pull * share
                store(table, low, load(table, low, AXES) + (pull - upper))
                store(table, high, load(table, high, AXES) + upper)


@kernel
def embed(rows: Rows, chosen: Any, table: Any, points: Any) -> None:
    add_up(rows, chosen, table, points)


@kernel
def scatter(rows: Rows, chosen: Any, pulls: Any, table: Any) -> None:
    hand_back(rows, chosen, pulls, table)
