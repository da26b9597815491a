"""Steps of Adam on the weights behind a lookup table, to lower the error of the soft vote."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.compiling import kernel, routine, step
from nearkin.kernels.learning.embedding import Rows, add_up, hand_back
from nearkin.kernels.learning.soft_vote import AXES, Sample, Scratch, soft_vote
from nearkin.kernels.vector import (
    lane_sum,
    load,
    maximum,
    minimum,
    multiply_add,
    row_of,
    splat,
    square_root,
    store,
)

_ZERO, _ONE = np.float32(0), np.float32(1)
_MEAN_RATE, _SQUARE_RATE = 0.1, 0.01
_DECAY, _GAIN_RATE = np.float32(0.005), np.float32(0.015)
_LEAST_GAIN, _MOST_GAIN = np.float32(1e-3), np.float32(30)
_AVERAGING = 0.05


class Targets(NamedTuple):
    """Per row, what `Sample` holds for the rows of a batch."""

    labels: Any
    amounts: Any
    firsts: Any
    lasts: Any


class Basis(NamedTuple):
    """How weights become a table: slot s is `carries[s]` times the slot before, plus some terms."""

    starts: Any  # the terms of slot s are `starts[s]:starts[s + 1]`
    sources: Any  # per term: a row of the weights
    factors: Any
    carries: Any


class Learned(NamedTuple):
    """Some numbers, and in arrays of the same shape what Adam knows about each."""

    values: Any
    slopes: Any
    means: Any
    squares: Any


class Map(NamedTuple):
    """A table is the basis times the weights, times a gain for each feature.

    A gain lets a whole feature grow or fade far sooner than its weights could, one by one.
    """

    weights: Learned  # (slots, dimensions), as are the next two
    averaged: Any  # the weights times their gains, over recent steps; it is what gets used
    table: Any
    gains: Learned  # (features,), padded to a multiple of AXES
    rates: Any  # (dimensions,)
    spatial: Any  # (dimensions,): 1, but 0 for the effect on amounts, which has no gain or decay


class Lesson(NamedTuple):
    """A run of steps. Without `leniency` it only votes, with the averaged weights, and leaves their table."""

    batches: Any  # (steps, rows)
    gates: Any  # (steps, features): what each feature's vectors are multiplied by
    queries: int
    scoped: bool
    leniency: float
    steps_before: int


@step
def _gains(learned: Map, at: int, axis: int) -> Any:
    return multiply_add(load(learned.spatial, axis, AXES), learned.gains.values[at] - _ONE, _ONE)


@routine
def _tabulate(rows: Rows, basis: Basis, learned: Map, gates: Any, is_learning: bool) -> None:
    width, source = learned.table.shape[1], learned.weights.values if is_learning else learned.averaged
    for at in range(len(rows.features)):
        for axis in range(0, width, AXES):
            gains = (_gains(learned, at, axis) if is_learning else splat(_ONE, AXES)) * gates[at]
            total = splat(_ZERO, AXES)
            for slot in range(rows.offsets[rows.features[at]], rows.offsets[rows.features[at] + 1]):
                total *= basis.carries[slot]
                for term in range(basis.starts[slot], basis.starts[slot + 1]):
                    weights = load(source, basis.sources[term] * width + axis, AXES)
                    total = multiply_add(weights, basis.factors[term], total)
                store(learned.table, slot * width + axis, total * gains)


@step
def _move(numbers: Learned, place: int, corrections: Any) -> Any:
    """Use up some slopes, and return Adam's step against them at a rate of 1."""
    # The tiny term keeps the averages of an idle weight from becoming denormal, and slow.
    slope = load(numbers.slopes, place, AXES) + np.float32(1e-15)
    mean, square = load(numbers.means, place, AXES), load(numbers.squares, place, AXES)
    mean += (slope - mean) * np.float32(_MEAN_RATE)
    square += (slope * slope - square) * np.float32(_SQUARE_RATE)
    store(numbers.slopes, place, splat(_ZERO, AXES))
    store(numbers.means, place, mean)
    store(numbers.squares, place, square)
    return mean * corrections[0] / (square_root(square * corrections[1]) + np.float32(1e-5))


@routine
def _learn_from(rows: Rows, basis: Basis, learned: Map, gates: Any, count: int) -> None:
    """Take step number `count`, given the slopes along the table in `learned.table`."""
    width, weights = learned.table.shape[1], learned.weights
    averaging = np.float32(max(_AVERAGING, 2 / (count + 1)))
    corrections = (
        np.float32(-1 / (1 - (1 - _MEAN_RATE) ** count)),
        np.float32(1 / (1 - (1 - _SQUARE_RATE) ** count)),
    )
    for at in range(len(rows.features)):
        first, stop = rows.offsets[rows.features[at]], rows.offsets[rows.features[at] + 1]
        for axis in range(0, width, AXES):
            gains, along_gain, pull = _gains(learned, at, axis), splat(_ZERO, AXES), splat(_ZERO, AXES)
            for slot in range(stop - 1, first - 1, -1):
                pull += load(learned.table, slot * width + axis, AXES) * gains * gates[at]
                for term in range(basis.starts[slot], basis.starts[slot + 1]):
                    place = basis.sources[term] * width + axis
                    slopes = multiply_add(pull, basis.factors[term], load(weights.slopes, place, AXES))
                    store(weights.slopes, place, slopes)
                pull *= basis.carries[slot]
            rates, spatial = load(learned.rates, axis, AXES), load(learned.spatial, axis, AXES)
            for place in range(first * width + axis, stop * width, width):
                values, averaged = load(weights.values, place, AXES), load(learned.averaged, place, AXES)
                along_gain += values * load(weights.slopes, place, AXES)
                values += rates * _move(weights, place, corrections) - spatial * _DECAY * values
                store(weights.values, place, values)
                store(learned.averaged, place, averaged + (values * gains - averaged) * averaging)
            learned.gains.slopes[at] += lane_sum(along_gain * spatial)
    for place in range(0, len(learned.gains.values), AXES):
        gains = load(learned.gains.values, place, AXES)
        gains += gains * _move(learned.gains, place, corrections) * _GAIN_RATE
        store(learned.gains.values, place, minimum(maximum(gains, _LEAST_GAIN), _MOST_GAIN))


@routine
def _gather(rows: Rows, targets: Targets, table: Any, batch: Any, sample: Sample) -> None:
    add_up(rows, batch, table, sample.points)
    last = table.shape[1] - 1
    for at in range(len(batch)):
        row = batch[at]
        sample.labels[at], sample.amounts[at] = targets.labels[row], targets.amounts[row]
        sample.places[at], sample.firsts[at], sample.lasts[at] = row, targets.firsts[row], targets.lasts[row]
        if sample.votes.shape[1] == 1:
            sample.amounts[at] -= sample.points[at, last]
            sample.points[at, last] = 0


@kernel
def descend(
    rows: Rows, targets: Targets, basis: Basis, learned: Map, sample: Sample, scratch: Scratch, lesson: Lesson
) -> None:
    table, last = learned.table, learned.table.shape[1] - 1
    for turn in range(len(lesson.batches)):
        batch, gates = row_of(lesson.batches, turn), row_of(lesson.gates, turn)
        _tabulate(rows, basis, learned, gates, lesson.leniency > 0)
        _gather(rows, targets, table, batch, sample)
        soft_vote(sample, scratch, lesson.queries, len(batch), lesson.scoped, lesson.leniency)
        if not lesson.leniency:
            continue
        if sample.votes.shape[1] == 1:
            for at in range(len(batch)):
                sample.pulls[at, last] = -sample.amount_pulls[at]
        for place in range(0, table.size, AXES):
            store(table, place, splat(_ZERO, AXES))
        hand_back(rows, batch, sample.pulls, table)
        _learn_from(rows, basis, learned, gates, lesson.steps_before + turn + 1)
