"""Steps of Adam on the weights behind a lookup table, to lower the error of the soft vote."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.compiling import kernel, routine
from nearkin.kernels.embedding import Rows, add_up, hand_back
from nearkin.kernels.soft_vote import AXES, Sample, Scratch, soft_vote
from nearkin.kernels.vector import load, multiply_add, row_of, splat, square_root, store

_ZERO = np.float32(0)
_MEAN_RATE, _SQUARE_RATE = 0.1, 0.01


class Targets(NamedTuple):
    """Per row, what `Sample` holds for the rows of a batch."""

    labels: Any
    amounts: Any
    firsts: Any
    lasts: Any


class Basis(NamedTuple):
    """A sparse matrix that turns weights into a table. Slot s has the terms `starts[s]:starts[s + 1]`."""

    starts: Any
    sources: Any
    factors: Any


class Weights(NamedTuple):
    """All of shape (slots, dimensions), but for `rates`. For amounts, the last axis is the effect."""

    current: Any
    averaged: Any  # over recent steps; it is the one that gets used
    means: Any
    squares: Any
    slopes: Any
    table: Any
    rates: Any  # (dimensions,)


@routine
def _tabulate(rows: Rows, basis: Basis, source: Any, gates: Any, table: Any) -> None:
    width = table.shape[1]
    for at in range(len(rows.features)):
        for slot in range(rows.offsets[rows.features[at]], rows.offsets[rows.features[at] + 1]):
            for axis in range(0, width, AXES):
                total = splat(_ZERO, AXES)
                for term in range(basis.starts[slot], basis.starts[slot + 1]):
                    total = multiply_add(
                        load(source, basis.sources[term] * width + axis, AXES), basis.factors[term], total
                    )
                store(table, slot * width + axis, total * gates[at])


@routine
def _learn_from(
    rows: Rows, basis: Basis, weights: Weights, gates: Any, step: int, pace: float, averaging: float
) -> None:
    """Take one step, given the slopes along the table in `weights.table`."""
    width, zeros = weights.table.shape[1], splat(_ZERO, AXES)
    mean_scale = np.float32(pace / (1 - (1 - _MEAN_RATE) ** step))
    square_scale = np.float32(1 / (1 - (1 - _SQUARE_RATE) ** step))
    for at in range(len(rows.features)):
        first, stop = rows.offsets[rows.features[at]], rows.offsets[rows.features[at] + 1]
        for axis in range(0, width, AXES):
            for slot in range(first, stop):
                pull = load(weights.table, slot * width + axis, AXES) * gates[at]
                for term in range(basis.starts[slot], basis.starts[slot + 1]):
                    place = basis.sources[term] * width + axis
                    store(
                        weights.slopes,
                        place,
                        multiply_add(pull, basis.factors[term], load(weights.slopes, place, AXES)),
                    )
            rates = load(weights.rates, axis, AXES) * mean_scale
            for place in range(first * width + axis, stop * width, width):
                # The tiny terms keep the averages of an idle weight from becoming denormal, and slow.
                slope = load(weights.slopes, place, AXES) + np.float32(1e-15)
                mean, square = load(weights.means, place, AXES), load(weights.squares, place, AXES)
                mean += (slope - mean) * np.float32(_MEAN_RATE)
                square += (slope * slope - square) * np.float32(_SQUARE_RATE)
                current = load(weights.current, place, AXES)
                current -= rates * mean / (square_root(square * square_scale) + np.float32(1e-5))
                averaged = load(weights.averaged, place, AXES)
                store(weights.averaged, place, averaged + (current - averaged) * np.float32(averaging))
                store(weights.current, place, current)
                store(weights.means, place, mean)
                store(weights.squares, place, square)
                store(weights.slopes, place, zeros)


@routine
def _gather(rows: Rows, targets: Targets, table: Any, batch: Any, sample: Sample) -> None:
    add_up(rows, batch, table, sample.points)
    last = table.shape[1] - 1
    for at in range(len(batch)):
        row = batch[at]
        sample.labels[at], sample.amounts[at], sample.places[at] = (
            targets.labels[row],
            targets.amounts[row],
            row,
        )
        sample.firsts[at], sample.lasts[at] = targets.firsts[row], targets.lasts[row]
        if sample.votes.shape[1] == 1:
            sample.amounts[at] -= sample.points[at, last]
            sample.points[at, last] = 0


class Lesson(NamedTuple):
    """A run of steps. Without `leniency` it only votes, with the averaged weights, and leaves their table."""

    batches: Any  # (steps, rows)
    gates: Any  # (steps, features): what each feature's vectors are multiplied by
    queries: int
    scoped: bool
    leniency: float
    steps_before: int
    pace: float
    averaging: float


@kernel
def descend(
    rows: Rows,
    targets: Targets,
    basis: Basis,
    weights: Weights,
    sample: Sample,
    scratch: Scratch,
    lesson: Lesson,
) -> None:
    table, last = weights.table, weights.table.shape[1] - 1
    for turn in range(len(lesson.batches)):
        batch, gates = row_of(lesson.batches, turn), row_of(lesson.gates, turn)
        _tabulate(rows, basis, weights.current if lesson.leniency else weights.averaged, gates, table)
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
        step = lesson.steps_before + turn + 1
        _learn_from(rows, basis, weights, gates, step, lesson.pace, max(lesson.averaging, 2 / (step + 1)))
