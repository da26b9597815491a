"""One map from rows to points, taught by gradient descent on some rows and examined on others."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.learning.descent import Basis, Learned, Lesson, Map, Targets, descend
from nearkin.kernels.learning.embedding import Rows, scatter
from nearkin.kernels.learning.soft_vote import AXES, buffers_for
from nearkin.tables.basis import scaled
from nearkin.tables.encoding import Encoder
from nearkin.tables.head_start import first_effects
from nearkin.tables.screening import feature_scales

RATE, EFFECT_RATE = 0.018, 0.01
DROPOUT = 0.04
LENIENCY_FOR_CLASSES, LENIENCY_FOR_AMOUNTS = 0.03, 0.5
_RUN = 16


class Course(NamedTuple):
    """What all the learners of one table share."""

    encoder: Encoder
    positions: NDArray[np.float32]
    targets: Targets
    labels: int  # 1 for amounts
    basis: Basis
    scoped: bool
    dimensions: int
    queries: int  # in a batch
    most_voters: int


class Split(NamedTuple):
    taught: NDArray[np.int64]
    held: NDArray[np.int64]
    seed: int


class Learner:
    def __init__(self, course: Course, split: Split, screened: bool) -> None:
        taught, self.held, seed = split
        self.course, self.random = course, np.random.default_rng(seed)
        encoder, positions, targets = course.encoder, course.positions, course.targets
        exam = self._shuffled(np.arange(len(positions)))[: 3 * course.most_voters]
        is_held = np.isin(exam, self.held)
        self._exam, self._exam_queries = np.concatenate([exam[is_held], exam[~is_held]]), int(is_held.sum())
        self._buffers = buffers_for(len(exam), course.dimensions, course.labels)

        outcomes = targets.amounts if course.labels == 1 else targets.labels
        shuffled, self._scales = self.random.permutation(taught), np.ones(positions.shape[1], np.float32)
        if screened:
            self._scales = feature_scales(positions, encoder.offsets, outcomes, course.labels, shuffled)
        self.rows = Rows(positions, encoder.offsets, np.flatnonzero(self._scales))
        self.teach_with(taught)
        self.map, self.steps = self._first_map(), 0
        if course.labels == 1:
            self.map.weights.values[:, -1] = first_effects(
                encoder, positions, self._scales, outcomes, shuffled
            )

    def teach_with(self, taught: NDArray[np.int64]) -> None:
        """Learn from these rows from now on."""
        sums, ones = np.zeros((self.rows.offsets[-1], AXES), np.float32), np.ones((4096, AXES), np.float32)
        for first in range(0, len(taught), len(ones)):
            scatter(self.rows, taught[first : first + len(ones)], ones, sums)
        self._taught, self._usage = taught, sums[:, 0].copy()  # how many of the rows use each slot
        self._basis = scaled(self.course.basis, self.course.encoder, self._scales, self._usage)

    def _first_map(self) -> Map:
        width, breadth = self.course.dimensions, max(float((self._scales**2).sum()), 1)
        weights = Learned(*np.zeros((4, self.rows.offsets[-1], width), np.float32))
        gains = Learned(*np.zeros((4, -(-len(self.rows.features) // AXES) * AXES), np.float32))
        rates, spatial = np.full(width, RATE, np.float32), np.ones(width, np.float32)
        if self.course.labels == 1:
            rates[-1], spatial[-1] = EFFECT_RATE, 0
        rates *= (8 / max(breadth, 4)) ** 0.5  # the steps of many features add up
        # A large random start keeps every admitted feature in the distance until there is reason to drop it.
        weights.values[:] = self.random.standard_normal(weights.values.shape) * spatial / breadth**0.5
        gains.values[:] = 1
        averaged, table = np.zeros((2, *weights.values.shape), np.float32)
        return Map(weights, averaged, table, gains, rates, spatial)

    def _shuffled(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        if self.course.encoder.schema.same is None:
            return self.random.permutation(places)
        # In short runs, so that a batch holds others of each row's group however many groups there are.
        runs = self.random.permutation(len(places) // _RUN + 2)[:, None] * _RUN
        order = (runs + np.arange(_RUN) - self.random.integers(_RUN)).ravel()
        return places[order[(order >= 0) & (order < len(places))]]

    def _batches(self, count: int, size: int) -> NDArray[np.int64]:
        """No batch holds a row twice, or that row would vote on itself."""
        each = len(self._taught) // size
        passes = [self._shuffled(self._taught)[: each * size] for _ in range(0, count, each)]
        batches = np.concatenate(passes).reshape(-1, size)[:count]
        return batches if self.course.encoder.schema.same is None else self.random.permuted(batches, axis=1)

    def _run(self, batches: Any, gates: Any, queries: int, leniency: float) -> None:
        lesson = Lesson(batches, gates.astype(np.float32), queries, self.course.scoped, leniency, self.steps)
        descend(self.rows, self.course.targets, self._basis, self.map, *self._buffers, lesson)

    def study(self, steps: int, voters: int) -> None:
        """Each step leaves a few features out, so that no vote leans on one alone."""
        voters = min(voters, len(self._taught))
        gates = self.random.random((steps, len(self.rows.features))) >= DROPOUT
        leniency = LENIENCY_FOR_AMOUNTS if self.course.labels == 1 else LENIENCY_FOR_CLASSES
        self._run(self._batches(steps, voters), gates, min(self.course.queries, voters), leniency)
        self.steps += steps

    def _vote(self, queries: int) -> None:
        gates = np.full((1, len(self.rows.features)), (1 - DROPOUT) ** 0.5)
        self._run(self._exam[None], gates, queries, 0.0)

    def examine(self) -> float:
        """The summed squared error on held-out rows."""
        count, sample = self._exam_queries, self._buffers[0]
        self._vote(count)
        errors = sample.votes.transpose(0, 2, 1).reshape(-1, self.course.labels)[:count].astype(np.float64)
        errors[np.arange(count), sample.labels[:count]] -= sample.amounts[:count]
        return float((errors**2).sum())

    def table(self) -> NDArray[np.float32]:
        """The map, with each feature's mean vector at the origin, where its unused slots are put."""
        self._vote(0)
        table, offsets = self.map.table, self.rows.offsets
        means = np.add.reduceat(table * self._usage[:, None], offsets[:-1]) / np.float32(len(self._taught))
        used = (self._usage > 0) | (np.diff(self._basis.starts) > 1)
        return (table - np.repeat(means, np.diff(offsets), axis=0)) * used[:, None]
