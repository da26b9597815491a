"""The current contents of an index, and the edits that replace them, one at a time."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.index.cells import Cells
from nearkin.index.contents import Contents
from nearkin.index.ids import Finder, Ids, UnknownId, kind_of
from nearkin.locks import ProcessLock
from nearkin.search import NO_ROW


class Ledger:
    """A search reads `contents` once and takes no lock. Whatever looks up an id takes its turn with edits."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._finder: Finder | None = None
        self._lock = ProcessLock()

    def has(self, ids: Ids) -> NDArray[np.bool_]:
        with self._lock.here:
            return self._rows_of(ids) != NO_ROW

    def located(self, ids: Ids) -> tuple[Contents, NDArray[np.int64]]:
        with self._lock.here:
            return self.contents, self._known_rows(ids)

    def add(self, rows: Any, ids: Ids | None, given: Mapping[str, Cells]) -> Ids:
        count = rows.shape[0]
        with self._lock.here:
            contents = self.contents
            if count == 0:
                return contents.ids.values[:0]
            new_ids = contents.fresh_ids(count) if ids is None else ids
            old_rows = np.full(count, NO_ROW) if ids is None else self._rows_of(ids)
            edited = contents.with_rows(rows, new_ids, given, old_rows)
            self._commit(edited, count, lambda finder: finder.record(new_ids, contents.stored))
        return new_ids

    def remove(self, ids: Ids) -> None:
        with self._lock.here:
            edited = self.contents.without_rows(np.unique(self._known_rows(ids)))
            self._commit(edited, len(ids), lambda finder: finder.forget(ids))

    def for_keeping(self) -> Contents:
        """Structures are rebuilt as a file must hold them, here too, so that both give the same answers."""
        with self._lock.here:
            if self.contents.vectors.options.recall is not None:
                compacted = self.contents.compacted()
                if compacted.searcher is not self.contents.searcher:
                    self.contents, self._finder = compacted, None
            return self.contents

    def _commit(self, edited: Contents, count: int, update: Callable[[Finder], None]) -> None:
        # The finder is set aside meanwhile, so that after Ctrl-C it is rebuilt and never stale.
        finder, self._finder = self._finder, None
        if edited.is_wasteful:
            edited, finder = edited.compacted(), None
        self.contents = edited
        if finder is not None and 2 * count <= edited.stored:
            update(finder)
            self._finder = None if finder.is_bloated else finder

    def _rows_of(self, ids: Ids) -> NDArray[np.int64]:
        if self._finder is None:
            live = self.contents.live_rows()
            self._finder = Finder(self.contents.ids.values[live], live)
        return self._finder.rows_of(ids)

    def _known_rows(self, ids: Ids) -> NDArray[np.int64]:
        rows, stored = self._rows_of(ids), self.contents.ids.values
        if len(unknown := ids[rows == NO_ROW]):
            others = f", nor {len(unknown) - 1} more of those given" if len(unknown) > 1 else ""
            hint = f"; its ids are {kind_of(stored)}" if stored.dtype != ids.dtype and len(stored) else ""
            raise UnknownId(f"the index has no id {unknown[:1].tolist()[0]!r}{others}{hint}")
        return rows
