"""The two ways in which a row becomes a point: by a learned map, or by the textbook's scaling."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.learning.embedding import Rows, embed
from nearkin.metrics import Metric, resolve_metric
from nearkin.tables.encoding import Encoder, Feature
from nearkin.tables.schema import Cells

_CELLS_AT_ONCE = 1 << 21
_MOST_AXES = 128  # a category with more levels gives each a fixed random direction instead
_SHARED_AXES = 32


class Placed(NamedTuple):
    """Rows as points. An effect is the part of a row's target that its columns account for one by one."""

    points: NDArray[np.floating]
    effects: NDArray[np.float64] | None = None

    def take(self, rows: Any) -> "Placed":
        return Placed(self.points[rows], None if self.effects is None else self.effects[rows])


def positions_of(encoder: Encoder, cells: Cells) -> NDArray[np.float32]:
    step = max(1, _CELLS_AT_ONCE // len(encoder.features))
    if len(cells) <= step:
        return encoder.positions(encoder.values(cells))
    positions = np.empty((len(cells), len(encoder.features)), np.float32)
    for first in range(0, len(cells), step):
        some = slice(first, first + step)
        positions[some] = encoder.positions(encoder.values(cells.take(some)))
    return positions


@dataclass(frozen=True, eq=False)
class LearnedSpace:
    """A row's point is the sum of a vector from each feature. A neighbour's weight is exp(-distance)."""

    encoder: Encoder
    vectors: NDArray[np.float32]  # (slots, dimensions)
    effects: NDArray[np.float32] | None  # (slots, 1), in units of `effect_unit`
    effect_unit: float = 1.0

    @cached_property
    def metric(self) -> Metric:
        return resolve_metric("euclidean")

    @cached_property
    def _live_features(self) -> NDArray[np.int64]:
        live = self.vectors.any(axis=1) | (self.effects is not None and self.effects.any(axis=1))
        return np.flatnonzero(np.logical_or.reduceat(live, self.encoder.offsets[:-1]))

    @staticmethod
    def weighting(distances: NDArray[np.float64]) -> NDArray[np.float64]:
        weights = np.minimum(distances[:, :1], np.finfo(float).max) - distances
        return np.exp(weights, out=weights)

    def place(self, cells: Cells) -> Placed:
        return self.place_positions(positions_of(self.encoder, cells))

    def place_positions(self, positions: NDArray[np.float32], rows: Any = None) -> Placed:
        rows = np.arange(len(positions)) if rows is None else rows

        def sums(table: NDArray[np.float32]) -> NDArray[np.float32]:
            points = np.empty((len(rows), table.shape[1]), np.float32)
            embed(Rows(positions, self.encoder.offsets, self._live_features), rows, table, points)
            return points

        if self.effects is None:
            return Placed(sums(self.vectors))
        return Placed(sums(self.vectors), sums(self.effects)[:, 0].astype(np.float64) * self.effect_unit)

    def _gaps(self, table: NDArray[np.float32], query: Cells, cases: Cells) -> NDArray[np.float32]:
        """The query's vector less each case's, as (cases, columns, dimensions)."""
        parts = []
        for cells in query, cases:
            shares, slots = np.modf(positions_of(self.encoder, cells))
            slots = slots.astype(np.int64) + self.encoder.offsets[:-1]
            low = table[slots]
            parts.append(low + shares[..., None] * (table[slots + (shares > 0)] - low))
        gaps = parts[0] - parts[1]
        starts = self.encoder.column_starts
        return gaps if len(starts) == gaps.shape[1] else np.add.reduceat(gaps, starts, axis=1)

    def contributions(self, query: Cells, cases: Cells) -> NDArray[np.float64]:
        """Each column's part of each squared distance."""
        gaps = self._gaps(self.vectors, query, cases)
        return np.einsum("kcd,kd->kc", gaps, gaps.sum(axis=1)).astype(np.float64)

    def adjustments(self, query: Cells, cases: Cells) -> NDArray[np.float64] | None:
        """Each column's part of each case's adjustment."""
        if self.effects is None:
            return None
        return self._gaps(self.effects, query, cases)[..., 0].astype(np.float64) * self.effect_unit


@dataclass(frozen=True, eq=False)
class ScaledSpace:
    """Numbers are standardised, with the mean for a blank, and categories are one-hot. Votes are equal."""

    encoder: Encoder
    means: NDArray[np.float64]  # per feature
    deviations: NDArray[np.float64]
    metric_name: str

    weighting = "uniform"

    @classmethod
    def fit(cls, encoder: Encoder, cells: Cells, metric_name: str) -> "ScaledSpace":
        means, deviations = np.zeros(len(encoder.features)), np.ones(len(encoder.features))
        for position, column in enumerate(encoder.values(cells).T):
            # Sorted, so that not even the last bits depend on the order of the rows.
            finite = np.sort(column[np.isfinite(column)])
            if len(finite) and (unit := np.abs(finite).max()):
                means[position] = (finite / unit).mean() * unit
                deviations[position] = (finite / unit).std() * unit or 1.0
        return cls(encoder, means, deviations, metric_name)

    @cached_property
    def metric(self) -> Metric:
        return resolve_metric(self.metric_name)

    @cached_property
    def _axes(self) -> list[NDArray[np.float64] | None]:
        return [_level_axes(feature) if feature.is_category else None for feature in self.encoder.features]

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.cumsum([0, *(1 if axes is None else axes.shape[1] for axes in self._axes)])

    def place(self, cells: Cells) -> Placed:
        return self.place_values(self.encoder.values(cells))

    def place_values(self, values: NDArray[np.float64]) -> Placed:
        with np.errstate(over="ignore"):
            scaled = np.nan_to_num((values - self.means) / self.deviations).clip(-1e12, 1e12)
        if all(axes is None for axes in self._axes):
            return Placed(scaled)
        points = np.empty((len(values), self._starts[-1]))
        for position, axes in enumerate(self._axes):
            part = points[:, self._starts[position] : self._starts[position + 1]]
            if axes is None:
                part[:, 0] = scaled[:, position]
            else:
                part[:] = axes[np.nan_to_num(values[:, position], nan=-1).astype(np.int64)]
        return Placed(points)

    def contributions(self, query: Cells, cases: Cells) -> NDArray[np.float64]:
        """Each column's part of each distance, up to a factor for each case."""
        gaps = np.abs(self.place(query).points - self.place(cases).points)
        if np.isinf(self.metric.p):
            gaps = (gaps == gaps.max(axis=1, keepdims=True, initial=0)) * gaps
        else:
            gaps = gaps**self.metric.p
        return np.add.reduceat(gaps, self._starts[:-1], axis=1)

    def adjustments(self, query: Cells, cases: Cells) -> None:
        return None


def _level_axes(feature: Feature) -> NDArray[np.float64]:
    """A point for each slot of a category. An unseen level and a blank lie at the origin."""
    levels = len(feature.levels)
    if levels <= _MOST_AXES:
        return np.eye(feature.slots, max(levels, 1)) * (np.arange(feature.slots) < levels)[:, None]
    bits = np.random.PCG64(0).random_raw(levels)[:, None] >> np.arange(_SHARED_AXES, dtype=np.uint64) & 1
    return np.vstack([(2.0 * bits - 1) / np.sqrt(_SHARED_AXES), np.zeros((2, _SHARED_AXES))])


Space = LearnedSpace | ScaledSpace
