"""A vote weighted by exp(-distance) among some points, and how its error depends on each point.

The lanes of every vector are queries, so the sums over voters need no shuffling.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.compiling import routine, step
from nearkin.kernels.target import GUESTS, PANEL
from nearkin.kernels.vector import (
    convert,
    lane_sum,
    load,
    local_array,
    maximum,
    minimum,
    multiply_add,
    nearest_integer,
    reinterpret,
    splat,
    spread,
    square_root,
    store,
    tile_of,
)
from nearkin.memory import aligned

AXES = 32  # the number of dimensions is a multiple of this
_CHUNK = min(AXES, PANEL)
_TILE = GUESTS * _CHUNK
_ZERO, _ONE = np.float32(0), np.float32(1)
_FAR = np.float32(1e6)
_LEAST_SQUARE = np.float32(1e-3)
_LEAST_EXPONENT = np.float32(-40)  # beyond it, products would become denormal and slow


class Sample(NamedTuple):
    """Some rows, padded with finite values so that a panel or a tile never reads past the end."""

    points: Any  # (rows, dimensions)
    labels: Any  # a row votes its amount for its label: 1 for a class, or its target for label 0
    amounts: Any
    places: Any  # float32; a row may see the places from its first to its last
    firsts: Any
    lasts: Any
    pulls: Any  # out: the slope of the error along each point
    amount_pulls: Any  # out: the slope along each amount
    votes: Any  # out: (rows / PANEL, labels, PANEL)


class Scratch(NamedTuple):
    squares: Any  # (rows,)
    distances: Any  # (rows, PANEL)
    weights: Any  # (rows, PANEL)
    across: Any  # (dimensions + GUESTS, PANEL)
    slopes: Any  # (labels, PANEL)


def _aligned(*shape: int, dtype: Any = np.float32) -> Any:
    return aligned(shape, dtype, 0)


def buffers_for(rows: int, dimensions: int, labels: int) -> tuple[Sample, Scratch]:
    panels = (rows + GUESTS) // PANEL + 1
    rows = panels * PANEL
    amounts, places, firsts, lasts = _aligned(4, rows)
    sample = Sample(
        _aligned(rows, dimensions),
        _aligned(rows, dtype=np.int32),
        amounts,
        places,
        firsts,
        lasts,
        _aligned(rows, dimensions),
        _aligned(rows),
        _aligned(panels, labels, PANEL),
    )
    across, slopes = _aligned(dimensions + GUESTS, PANEL), _aligned(labels, PANEL)
    distances, weights = _aligned(2, rows, PANEL)
    return sample, Scratch(_aligned(rows), distances, weights, across, slopes)


@step
def _exp(exponents: Any) -> Any:
    """To four digits, for exponents that are not positive."""
    doublings = maximum(exponents, _LEAST_EXPONENT) * np.float32(1.442695)
    whole = nearest_integer(doublings)
    rest = doublings - whole
    series = multiply_add(
        multiply_add(rest, np.float32(0.0551716), np.float32(0.2426111)), rest, np.float32(0.693261)
    )
    series = multiply_add(series, rest, np.float32(0.999928))
    return reinterpret(reinterpret(series, np.int32) + (convert(whole, np.int32) << 23), np.float32)


@routine
def _measure(sample: Sample, scratch: Scratch, first: int, voters: int) -> None:
    points, distances, across = sample.points, scratch.distances, scratch.across
    width = points.shape[1]
    for lane in range(PANEL):
        for axis in range(width):
            across[axis, lane] = np.float32(-2) * points[first + lane, axis]
    own = load(scratch.squares, first, PANEL)
    for voter in range(0, voters, GUESTS):
        squares = spread(scratch.squares, voter, 1, PANEL) + own
        for axis in range(width):
            squares = multiply_add(
                spread(points, voter * width + axis, width, PANEL), load(across, axis * PANEL, PANEL), squares
            )
        store(distances, voter * PANEL, square_root(maximum(squares, _LEAST_SQUARE)))
    for lane in range(PANEL):
        distances[first + lane, lane] = _FAR


@routine
def _hide(sample: Sample, scratch: Scratch, first: int, voters: int) -> None:
    firsts, lasts = load(sample.firsts, first, PANEL), load(sample.lasts, first, PANEL)
    for voter in range(voters):
        outside = minimum(maximum(firsts - sample.places[voter], sample.places[voter] - lasts), _ONE)
        store(
            scratch.distances,
            voter * PANEL,
            maximum(load(scratch.distances, voter * PANEL, PANEL), outside * _FAR),
        )


@routine
def _count(sample: Sample, scratch: Scratch, first: int, voters: int) -> Any:
    """Fill in the votes. Returns what turns weights into shares, which is 0 for a query that sees no row."""
    votes, labels = sample.votes, sample.votes.shape[1]
    nearest, totals = splat(_FAR, PANEL), splat(_ZERO, PANEL)
    for voter in range(voters):
        nearest = minimum(nearest, load(scratch.distances, voter * PANEL, PANEL))
    for label in range(labels):
        store(votes, first * labels + label * PANEL, totals)
    for voter in range(voters):
        weights = _exp(nearest - load(scratch.distances, voter * PANEL, PANEL))
        store(scratch.weights, voter * PANEL, weights)
        totals += weights
        at = first * labels + sample.labels[voter] * PANEL
        store(votes, at, multiply_add(weights, sample.amounts[voter], load(votes, at, PANEL)))
    scales = minimum(_FAR - nearest, _ONE) / totals
    for label in range(labels):
        at = first * labels + label * PANEL
        store(votes, at, load(votes, at, PANEL) * scales)
    return scales


@routine
def _judge(sample: Sample, scratch: Scratch, first: int, queries: int, leniency: Any) -> None:
    """The slope of each query's error along its votes: log loss for classes, and Huber's for amounts."""
    votes, slopes, panel = sample.votes, scratch.slopes, first // PANEL
    for label in range(len(slopes)):
        store(slopes, label * PANEL, splat(_ZERO, PANEL))
    for lane in range(min(PANEL, queries - first)):
        label = sample.labels[first + lane]
        if len(slopes) > 1:
            slopes[label, lane] = -_ONE / (votes[panel, label, lane] + leniency)
        else:
            slopes[0, lane] = min(
                max(votes[panel, 0, lane] - sample.amounts[first + lane], -leniency), leniency
            )


@routine
def _tensions(sample: Sample, scratch: Scratch, first: int, voters: int, scales: Any) -> None:
    """Replace each weight with the slope of the error along that distance, divided by the distance."""
    labels, width = sample.votes.shape[1], sample.points.shape[1]
    means, totals = splat(_ZERO, PANEL), splat(_ZERO, PANEL)
    for label in range(labels):
        slopes = load(scratch.slopes, label * PANEL, PANEL) * scales
        store(scratch.slopes, label * PANEL, slopes)
        means = multiply_add(slopes, load(sample.votes, first * labels + label * PANEL, PANEL), means)
    for voter in range(voters):
        weights = load(scratch.weights, voter * PANEL, PANEL)
        slopes = load(scratch.slopes, sample.labels[voter] * PANEL, PANEL)
        if labels == 1:
            sample.amount_pulls[voter] += lane_sum(weights * slopes)
        tensions = (
            weights * (means - slopes * sample.amounts[voter]) / load(scratch.distances, voter * PANEL, PANEL)
        )
        store(scratch.weights, voter * PANEL, tensions)
        totals += tensions
        total = lane_sum(tensions)
        for at in range(voter * width, (voter + 1) * width, AXES):
            store(
                sample.pulls,
                at,
                multiply_add(load(sample.points, at, AXES), total, load(sample.pulls, at, AXES)),
            )
    store(scratch.slopes, 0, totals)


@routine
def _pull(sample: Sample, scratch: Scratch, first: int, voters: int) -> None:
    points, pulls, tensions, width = sample.points, sample.pulls, scratch.weights, sample.points.shape[1]
    tile = local_array(_TILE, np.float32)
    for voter in range(0, voters, GUESTS):
        for axis in range(0, width, _CHUNK):
            sums = tile_of(splat(_ZERO, _CHUNK))
            for lane in range(PANEL):
                query = load(points, (first + lane) * width + axis, _CHUNK)
                sums = multiply_add(spread(tensions, voter * PANEL + lane, PANEL, _CHUNK), query, sums)
            store(tile, 0, sums)
            for guest in range(min(GUESTS, voters - voter)):
                at = (voter + guest) * width + axis
                store(pulls, at, load(pulls, at, _CHUNK) - load(tile, guest * _CHUNK, _CHUNK))
    for axis in range(0, width, GUESTS):
        across = tile_of(splat(_ZERO, PANEL))
        for voter in range(voters):
            across = multiply_add(
                spread(points, voter * width + axis, 1, PANEL), load(tensions, voter * PANEL, PANEL), across
            )
        store(scratch.across, axis * PANEL, across)
    for lane in range(PANEL):
        for axis in range(width):
            pulls[first + lane, axis] += (
                scratch.slopes[0, lane] * points[first + lane, axis] - scratch.across[axis, lane]
            )


@routine
def soft_vote(
    sample: Sample, scratch: Scratch, queries: int, voters: int, scoped: bool, leniency: float
) -> None:
    """Let the first `voters` rows vote on the first `queries`, each without itself.

    With a positive `leniency`, also find the slopes of the summed error.
    """
    width = sample.points.shape[1]
    for row in range(min(len(sample.points), voters + PANEL)):
        squares = splat(_ZERO, AXES)
        for at in range(row * width, (row + 1) * width, AXES):
            squares = multiply_add(load(sample.points, at, AXES), load(sample.points, at, AXES), squares)
            store(sample.pulls, at, splat(_ZERO, AXES))
        scratch.squares[row], sample.amount_pulls[row] = lane_sum(squares), 0
    for first in range(0, queries, PANEL):
        _measure(sample, scratch, first, voters)
        if scoped:
            _hide(sample, scratch, first, voters)
        scales = _count(sample, scratch, first, voters)
        if leniency > 0:
            _judge(sample, scratch, first, queries, np.float32(leniency))
            if len(scratch.slopes) == 1:
                # A query's own amount is what its vote is judged against.
                own = load(scratch.slopes, 0, PANEL) * minimum(scales * _FAR * _FAR, _ONE)
                store(sample.amount_pulls, first, load(sample.amount_pulls, first, PANEL) - own)
            _tensions(sample, scratch, first, voters, scales)
            _pull(sample, scratch, first, voters)
