"""One map from rows to points, taught by gradient descent on some rows and examined on others."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.descent import Basis, Lesson, Targets, Weights, descend
from nearkin.kernels.embedding import Rows, scatter
from nearkin.kernels.soft_vote import AXES, buffers_for
from nearkin.tables.basis import scaled
from nearkin.tables.encoding import Encoder
from nearkin.tables.screening import feature_scales

RATE, EFFECT_RATE = 0.025, 0.008
FEATURE_POWER = 0.5
FIRST_SPREAD = 1.0
DROPOUT = 0.08
AVERAGING = 0.05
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
    batch_rows: int
    batch_queries: int
    exam_rows: int


class Learner:
    def __init__(
        self, course: Course, taught: NDArray[np.int64], held: NDArray[np.int64], random: np.random.Generator
    ) -> None:
        self.course, self.taught, self.held, self.random = course, taught, held, random
        encoder, positions, targets = course.encoder, course.positions, course.targets
        outcomes = targets.amounts if course.labels == 1 else targets.labels
        scales = feature_scales(
            positions, encoder.offsets, outcomes, course.labels, random.permutation(taught)
        )
        self.rows = Rows(positions, encoder.offsets, np.flatnonzero(scales))
        self.usage = self._usage()
        self.basis = scaled(course.basis, encoder, scales, self.usage)

        shape, breadth = (int(encoder.offsets[-1]), course.dimensions), max(float((scales**2).sum()), 1)
        # A large random start keeps every admitted feature in the distance until there is reason to drop it.
        first = random.standard_normal(shape, np.float32) * np.float32(FIRST_SPREAD / breadth**0.5)
        rates = np.full(course.dimensions, RATE, np.float32)
        if course.labels == 1:
            first[:, -1], rates[-1] = 0, EFFECT_RATE
        # The steps of many features add up.
        rates *= (8 / max(breadth, 4)) ** FEATURE_POWER
        self.weights = Weights(first, first.copy(), *np.zeros((4, *shape), np.float32), rates)
        self.steps = 0

        self._waiting = np.empty((0, min(course.batch_rows, len(taught))), np.int64)
        exam = self._shuffled(np.arange(len(positions)))[: course.exam_rows]
        is_held = np.isin(exam, held)
        self._exam, self._exam_queries = np.concatenate([exam[is_held], exam[~is_held]]), int(is_held.sum())
        self._buffers = buffers_for(max(len(exam), self._waiting.shape[1]), course.dimensions, course.labels)

    def _usage(self) -> NDArray[np.float32]:
        """How many of the taught rows use each slot."""
        sums, ones = np.zeros((self.rows.offsets[-1], AXES), np.float32), np.ones((4096, AXES), np.float32)
        for first in range(0, len(self.taught), len(ones)):
            scatter(self.rows, self.taught[first : first + len(ones)], ones, sums)
        return sums[:, 0]

    def _shuffled(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        if self.course.encoder.schema.same is None:
            return self.random.permutation(places)
        # In short runs, so that a batch holds others of each row's group however many groups there are.
        runs = self.random.permutation(len(places) // _RUN + 2)[:, None] * _RUN
        order = (runs + np.arange(_RUN) - self.random.integers(_RUN)).ravel()
        return places[order[(order >= 0) & (order < len(places))]]

    def _batches(self, count: int) -> NDArray[np.int64]:
        size, parts = self._waiting.shape[1], [self._waiting]
        while sum(map(len, parts)) < count:
            parts.append(self._shuffled(self.taught)[: len(self.taught) // size * size].reshape(-1, size))
        batches, self._waiting = np.split(np.concatenate(parts) if len(parts) > 1 else parts[0], [count])
        return batches if self.course.encoder.schema.same is None else self.random.permuted(batches, axis=1)

    def _run(self, batches: Any, gates: Any, queries: int, leniency: float, pace: float) -> None:
        lesson = Lesson(batches, gates, queries, self.course.scoped, leniency, self.steps, pace, AVERAGING)
        descend(self.rows, self.course.targets, self.basis, self.weights, *self._buffers, lesson)

    def study(self, steps: int, pace: float) -> None:
        """Each step leaves a few features out, so that no vote leans on one alone."""
        batches = self._batches(steps)
        gates = self.random.random((steps, len(self.rows.features))) >= DROPOUT
        leniency = LENIENCY_FOR_AMOUNTS if self.course.labels == 1 else LENIENCY_FOR_CLASSES
        queries = min(self.course.batch_queries, batches.shape[1])
        self._run(batches, gates.astype(np.float32), queries, leniency, pace)
        self.steps += steps

    def examine(self) -> tuple[float, NDArray[np.float32]]:
        """The summed squared error on held-out rows, and the table that made it."""
        count, sample = self._exam_queries, self._buffers[0]
        gates = np.full((1, len(self.rows.features)), (1 - DROPOUT) ** 0.5, np.float32)
        self._run(self._exam[None], gates, count, 0.0, 0.0)
        errors = sample.votes.transpose(0, 2, 1).reshape(-1, self.course.labels)[:count].astype(np.float64)
        errors[np.arange(count), sample.labels[:count]] -= sample.amounts[:count]
        return float((errors**2).sum()), self.weights.table.copy()

    def centred(self, table: NDArray[np.float32]) -> NDArray[np.float32]:
        """The same map, with each feature's mean vector at the origin, where its unused slots are put."""
        offsets = self.rows.offsets
        means = np.add.reduceat(table * self.usage[:, None], offsets[:-1]) / np.float32(len(self.taught))
        used = (self.usage > 0) | (np.diff(self.basis.starts) > 1)
        return (table - np.repeat(means, np.diff(offsets), axis=0)) * used[:, None]
