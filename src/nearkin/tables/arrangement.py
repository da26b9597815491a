"""The order in which stored rows are searched, and which of them a query may see."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.search import EVERY_ROW, Scope
from nearkin.tables.schema import Cells, Schema


def _scrambled(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for factor in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:
        bits = (bits ^ bits >> np.uint64(31)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(29)


def content_keys(positions: NDArray[np.float32], outcomes: NDArray[Any]) -> NDArray[np.uint64]:
    """A pseudo-random number for each row that depends on what the rows hold, and not on their order."""
    factors = _scrambled(np.arange(1, positions.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    keys = np.einsum("rf,f->r", positions.view(np.uint32), factors, dtype=np.uint64)
    keys = _scrambled(_scrambled(keys) + _scrambled((outcomes + 0.0).view(np.uint64)))
    # Copies are numbered, so that they scatter: a tie among them is then a fair draw of their outcomes.
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    keys[order] += (np.arange(len(keys)) - np.searchsorted(ordered, ordered)).astype(np.uint64)
    return _scrambled(keys)


@dataclass(frozen=True, eq=False)
class Arrangement:
    """Rows sorted by group, then time, then content. A row's place is its position in that order.

    The rows that a query may see then form one run, and neither learning nor the breaking of ties depends
    on the order in which the rows came.
    """

    schema: Schema
    rows: NDArray[np.int64]  # the row at each place
    places: NDArray[np.int64]  # the place of each row
    groups: dict[str, int]
    times: NDArray[np.floating]  # distinct and ascending
    keys: NDArray[np.int64]  # per place: its group and time as one ascending number

    @classmethod
    def of(cls, schema: Schema, cells: Cells, content: NDArray[np.uint64]) -> "Arrangement":
        names = [] if schema.same is None else sorted(set(cells.texts[schema.same].keys))
        groups = {name: number for number, name in enumerate(names)}
        times = np.unique(cells.numbers[:, schema.numeric[schema.time]]) if schema.time else np.empty(0)
        keys = _keys(schema, cells, groups, times)
        rows = np.lexsort((content, keys)) if schema.same or schema.time else np.argsort(content)
        places = np.empty_like(rows)
        places[rows] = np.arange(len(rows))
        return cls(schema, rows, places, groups, times, keys[rows])

    @property
    def is_scoped(self) -> bool:
        return self.schema.same is not None or self.schema.time is not None

    @property
    def moments(self) -> NDArray[np.int64]:
        """For each place, the rank of its time."""
        return self.keys % (len(self.times) + 1)

    def scope(self, queries: Cells) -> Scope:
        return (
            self._scope(_keys(self.schema, queries, self.groups, self.times)) if self.is_scoped else EVERY_ROW
        )

    def own_scope(self, places: NDArray[np.int64]) -> Scope:
        """What stored rows may see, which is never themselves."""
        return (self._scope(self.keys[places]) if self.is_scoped else EVERY_ROW)._replace(excluded=places)

    def _scope(self, keys: NDArray[np.int64]) -> Scope:
        start = np.searchsorted(self.keys, keys - keys % (len(self.times) + 1))
        return Scope(start=start, stop=np.searchsorted(self.keys, keys, "right"))


def _keys(schema: Schema, cells: Cells, groups: dict[str, int], times: NDArray[Any]) -> NDArray[np.int64]:
    keys = np.zeros(len(cells), np.int64)
    if schema.same is not None:
        # Blanks form a group of their own, and so do all the groups that are not stored.
        text = cells.texts[schema.same]
        keys += text.spread([groups.get(key, len(groups) + 1) for key in text.keys], len(groups), np.int64)
    if schema.time is not None:
        moments = np.searchsorted(times, cells.numbers[:, schema.numeric[schema.time]], "right")
        keys = keys * (len(times) + 1) + moments
    return keys
