"""What an index holds at one moment. An edit makes new contents, and a search keeps the old."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.growing import Growing
from nearkin.index.cells import Cells
from nearkin.index.columns import Column
from nearkin.index.filters import fingerprint, matching
from nearkin.index.ids import Ids, kind_of
from nearkin.index.unopened import Unopened
from nearkin.search import EVERY_ROW, NO_ROW, Scope, Searcher

_MOST_REMOVED_SHARE = 0.2
_REMEMBERED_FILTERS = 16
NO_ROWS = np.empty(0, np.int64)


class View(NamedTuple):
    """All that a search under one filter needs."""

    searcher: Searcher | Unopened
    scope: Scope
    matches: int
    ids: Ids | None  # None where each id is its row's number


@dataclass(slots=True, eq=False)
class Contents:
    """Stored rows, in the order of their arrival. Removed ones stay until there are enough to drop."""

    vectors: Searcher | Unopened
    ids: Growing
    columns: dict[str, Column]
    next_id: int
    ids_are_rows: bool
    removed: Growing
    whole: View | None = field(default=None, init=False)
    _filtered: dict[Hashable, View] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, vectors: Searcher | Unopened, ids: Ids, columns: dict[str, Column], next_id: int = 0
    ) -> "Contents":
        next_id = max(next_id, _after(ids))
        return cls(vectors, Growing(ids), columns, next_id, _count_from(0, ids), Growing(NO_ROWS))

    def __len__(self) -> int:
        return self.stored - len(self.removed.values)

    @property
    def stored(self) -> int:
        return len(self.ids.values)

    @property
    def searcher(self) -> Searcher:
        return self.vectors.open() if isinstance(self.vectors, Unopened) else self.vectors

    @property
    def reader(self) -> Searcher | Unopened:
        return self.vectors.for_reading() if isinstance(self.vectors, Unopened) else self.vectors

    def selected(self, where: Any = None) -> NDArray[np.bool_]:
        """Which stored rows are in the index and pass a filter."""
        mask = matching({} if where is None else where, self.columns, self.stored)
        mask[self.removed.values] = False
        return mask

    def live_rows(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.selected())

    def view(self, where: Any) -> View:
        if where is None:
            self.whole = self._view(self.selected() if len(self.removed.values) else None)
            return self.whole
        try:
            key = fingerprint(where)
            view = self._filtered.get(key)
        except TypeError:
            return self._view(self.selected(where))
        if view is None:
            if len(self._filtered) >= _REMEMBERED_FILTERS:
                self._filtered = {}
            view = self._filtered[key] = self._view(self.selected(where))
        return view

    def _view(self, allowed: NDArray[np.bool_] | None) -> View:
        matches = self.stored if allowed is None else int(np.count_nonzero(allowed))
        if allowed is not None:
            allowed.flags.writeable = False  # which lets the searcher remember it
        scope = EVERY_ROW if matches == self.stored else Scope(allowed)
        return View(self.reader, scope, matches, None if self.ids_are_rows else self.ids.values)

    def fresh_ids(self, count: int) -> Ids:
        if self.ids.values.dtype == object and len(self):
            raise ValueError("the ids of this index are text, so new rows need ids too")
        if self.next_id + count > 2**63:
            raise ValueError("there are no integers left after the largest id, so new rows need ids")
        return self.next_id + np.arange(count)

    def with_rows(
        self, rows: Any, ids: Ids, given: Mapping[str, Cells], old_rows: NDArray[np.int64]
    ) -> "Contents":
        """These contents and more rows, each in place of its old row unless that is NO_ROW."""
        stored_ids = self.ids if len(self) else Growing(ids[:0])
        if ids.dtype != stored_ids.values.dtype:
            raise TypeError(
                f"the ids of this index are {kind_of(stored_ids.values)}, but these are {kind_of(ids)}"
            )
        searcher, is_replacement = self.searcher.extended(rows), old_rows != NO_ROW
        replaced, columns = old_rows[is_replacement], {}
        for name in {**self.columns, **given}:
            column = self.columns.get(name) or Column.blank(self.stored)
            cells = given.get(name) or column.at(replaced).spread(is_replacement)
            columns[name] = column.appended(cells, f"metadata column {name!r}")
        return Contents(
            searcher,
            stored_ids.appended(ids),
            columns,
            max(self.next_id, _after(ids)),
            (self.ids_are_rows or not self.stored) and _count_from(self.stored, ids),
            self.removed.appended(replaced) if len(replaced) else self.removed,
        )

    def without_rows(self, rows: NDArray[np.int64]) -> "Contents":
        return replace(self, removed=self.removed.appended(rows))

    def forked(self) -> "Contents":
        """The same contents, such that edits of either leave the other as it is."""
        columns = {name: column.forked() for name, column in self.columns.items()}
        return replace(self, columns=columns)

    @property
    def is_wasteful(self) -> bool:
        return len(self.removed.values) > _MOST_REMOVED_SHARE * self.stored

    def compacted(self) -> "Contents":
        """The same index without its removed rows, sharing nothing that an edit writes to."""
        live = self.live_rows()
        columns = {name: column.only(live) for name, column in self.columns.items()}
        return Contents.of(self.searcher.only(live), self.ids.values[live], columns, self.next_id)


def _after(ids: Ids) -> int:
    return int(ids.max()) + 1 if len(ids) and ids.dtype != object else 0


def _count_from(first: int, ids: Ids) -> bool:
    return ids.dtype != object and bool((ids == np.arange(first, first + len(ids))).all())
