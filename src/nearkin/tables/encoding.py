"""From cells to features: numbers between knots, and categories as levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.learning.embedding import locate
from nearkin.tables.schema import Cells, Schema

_LEAST_RAMPS, _MOST_RAMPS = 16, 32
_TAIL_CROWDING = 0.7
_ALL_RAMPS = 2000  # shared among the numbers of a wide table, down to one each
_LEVELS_ALWAYS_KEPT = 32  # beyond these, a level seen once shares a slot with those never seen
_DAY = 86_400.0
_FLOATS = np.finfo(np.float64)

# Each cyclic part of a date: its length, where it starts, and the span of dates that makes it worth having.
CYCLES = {
    "time of day": (_DAY, 0.0, 2 * _DAY),
    "day of week": (7 * _DAY, 4 * _DAY, 14 * _DAY),
    "time of year": (365.2425 * _DAY, 0.0, 540 * _DAY),
}


class Feature(NamedTuple):
    """A number, a category, or one part of a date.

    It has a slot for each knot or level, then one for any other level, then one for a blank.
    """

    column: str
    knots: NDArray[np.float64]  # ascending; empty for a category
    levels: list[str]  # one that has been forgotten is empty, which no cell is
    cycle: str = ""

    @property
    def is_category(self) -> bool:
        return not len(self.knots)

    @property
    def slots(self) -> int:
        return len(self.knots) + len(self.levels) + 2


def _phase(seconds: NDArray[Any], cycle: str) -> NDArray[Any]:
    length, start, _ = CYCLES[cycle]
    return (seconds - start) % length


def _knots(values: NDArray[Any], ramps: int, crowding: float = 0.0) -> NDArray[np.float64]:
    finite = np.sort(values[np.isfinite(values)]).astype(np.float64)
    if not len(finite) or finite[0] == finite[-1]:
        return np.zeros(1)
    distinct = finite[np.append(True, finite[1:] > finite[:-1])]
    if len(distinct) <= ramps + 1:
        return _rounded(distinct)
    # A value that fills most of a column, such as zero, must not use up the knots.
    counts = np.diff(np.append(np.searchsorted(finite, distinct), len(finite)))
    mass = np.cumsum(np.minimum(counts, len(finite) / ramps))
    turns = np.linspace(0, 2 * np.pi, ramps + 1)[1:-1]
    chosen = np.searchsorted(mass, mass[-1] * (turns - crowding * np.sin(turns)) / (2 * np.pi))
    return _rounded(np.unique(distinct[[0, *chosen, -1]]))


def _rounded(knots: NDArray[np.float64]) -> NDArray[np.float64]:
    """With only the digits that their spacing needs, so that a removed row's cell does not live on in one."""
    gaps = np.diff(knots / 2, prepend=-np.inf, append=np.inf).clip(_FLOATS.smallest_subnormal)
    sizes = np.log10(np.abs(knots).clip(_FLOATS.smallest_subnormal))
    digits = np.ceil(sizes - np.log10(np.minimum(gaps[:-1], gaps[1:])) + 1).clip(2, 17).astype(int)
    rounded = [float(f"{knot:.{count}e}") for knot, count in zip(knots.tolist(), digits, strict=True)]
    return np.unique(np.clip(rounded, _FLOATS.min, _FLOATS.max))


@dataclass(frozen=True, eq=False)
class Encoder:
    """The features of a table."""

    schema: Schema
    features: list[Feature]

    @classmethod
    def fit(cls, schema: Schema, cells: Cells, cycles: bool = True) -> "Encoder":
        ramps = int(np.clip(len(cells) ** 0.5 / 2, _LEAST_RAMPS, _MOST_RAMPS))
        ramps = int(np.clip(_ALL_RAMPS // max(len(schema.numeric), 1), 1, ramps))
        features = []
        for name in schema.used:
            if name in schema.numeric:
                values = cells.numbers[:, schema.numeric[name]]
                # Knots crowd in the tails, where few rows span much of the range. But every new row lies in
                # the tail of a time, which must not make it seem far from all the others.
                is_time = name == schema.time or schema.kinds[name] == "date"
                knots = _knots(values, ramps, 0.0 if is_time else _TAIL_CROWDING)
                features.append(Feature(name, knots, []))
                for cycle, (_, _, span) in CYCLES.items() if cycles and schema.kinds[name] == "date" else ():
                    if knots[-1] - knots[0] >= span and len(turns := _knots(_phase(values, cycle), 12)) > 1:
                        features.append(Feature(name, turns, [], cycle))
            elif name != schema.same:
                counts = cells.texts[name].key_counts()
                least = 1 if len(counts) <= _LEVELS_ALWAYS_KEPT else 2
                features.append(Feature(name, np.empty(0), sorted(k for k in counts if counts[k] >= least)))
        return cls(schema, features)

    def forgetting(self, cells: Cells) -> "Encoder":
        """The same slots, without the names of levels that none of these rows has."""
        features = []
        for feature in self.features:
            known = set(cells.texts[feature.column].keys) if feature.levels else ()
            features.append(feature._replace(levels=[key if key in known else "" for key in feature.levels]))
        return Encoder(self.schema, features)

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """Where each feature's slots start, and where the last one's end."""
        return np.cumsum([0, *(feature.slots for feature in self.features)], dtype=np.int64)

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(feature.column for feature in self.features))

    @cached_property
    def column_starts(self) -> NDArray[np.int64]:
        """The first feature of each of `columns`."""
        return np.flatnonzero([not feature.cycle for feature in self.features])

    @cached_property
    def _knot_table(self) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        starts = np.cumsum([0, *(len(feature.knots) for feature in self.features)], dtype=np.int64)
        return np.concatenate([feature.knots for feature in self.features]), starts

    @cached_property
    def _sources(self) -> tuple[list[int], list[int], list[tuple[int, Feature, dict[str, int]]]]:
        """The features that are copies of numeric columns, those columns, and the other features."""
        copies, sources, others = [], [], []
        for position, feature in enumerate(self.features):
            if feature.is_category or feature.cycle:
                others.append((position, feature, {key: level for level, key in enumerate(feature.levels)}))
            else:
                copies.append(position)
                sources.append(self.schema.numeric[feature.column])
        return copies, sources, others

    def values(self, cells: Cells) -> NDArray[np.float64]:
        """Each feature as a number or the number of a level, with NaN for a blank."""
        copies, sources, others = self._sources
        if not others:
            return np.ascontiguousarray(cells.numbers, np.float64)
        values = np.empty((len(cells), len(self.features)))
        values[:, copies] = cells.numbers[:, sources]
        for position, feature, levels in others:
            if feature.cycle:
                seconds = cells.numbers[:, self.schema.numeric[feature.column]]
                values[:, position] = _phase(seconds, feature.cycle)
            else:
                text = cells.texts[feature.column]
                values[:, position] = text.spread(
                    [levels.get(key, len(feature.levels)) for key in text.keys], np.nan, float
                )
        return values

    def positions(self, values: NDArray[np.float64]) -> NDArray[np.float32]:
        """Where each value lies among its feature's slots. 0.5 is halfway between the first two knots."""
        positions = np.empty(values.shape, np.float32)
        locate(np.require(values, requirements=["C", "W"]), *self._knot_table, self.offsets, positions)
        return positions
