"""Checking ids, and finding the rows that they name."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.index.cells import BLANK, TEXT, cells_of
from nearkin.search import NO_ROW

# int64, or objects that are str
Ids = NDArray[Any]


def as_ids(given: Any) -> Ids:
    """Read one id or several into an array of their own."""
    if isinstance(given, str | Integral):
        given = [given]
    elif hasattr(given, "to_numpy") or isinstance(given, np.ndarray):
        given = np.atleast_1d(given)
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        given = list(given)
    else:
        raise TypeError(f"ids must be integers or text, not {type(given).__name__}")
    cells = cells_of(given, "ids")
    if not cells.present.all():
        raise ValueError(f"the id in row {np.argmin(cells.present)} is blank")
    if cells.kind == BLANK:
        return np.empty(0, np.int64)
    if cells.kind != TEXT and cells.values.dtype != np.int64:
        raise TypeError(f"ids must be integers or text, unlike {cells.values[0]}")
    return cells.values


def kind_of(ids: Ids) -> str:
    return "text" if ids.dtype == object else "integers"


def check_distinct(ids: Ids) -> None:
    if len(ids) < 2:
        return
    if len(set(ids.tolist())) < len(ids) if ids.dtype == object else not np.diff(np.sort(ids)).all():
        first_rows: dict[Any, int] = {}
        for row, name in enumerate(ids.tolist()):
            if first_rows.setdefault(name, row) != row:
                raise ValueError(f"the id {name!r} is given twice, in rows {first_rows[name]} and {row}")


def ids_for(given: Any, count: int) -> Ids:
    ids = as_ids(given)
    if len(ids) != count:
        raise ValueError(f"there are {count} vectors but {len(ids)} ids")
    check_distinct(ids)
    return ids


def flat_ids(given: Any) -> tuple[Ids, tuple[int, ...]]:
    if isinstance(given, np.ndarray | list | str | int | np.integer):
        nested = np.asarray(given, getattr(given, "dtype", object))
        return as_ids(nested.ravel()), nested.shape
    ids = as_ids(given)
    return ids, ids.shape


class UnknownId(KeyError, ValueError):
    """An id is not in the index."""

    __str__ = ValueError.__str__


class Finder:
    """The row of each id."""

    def __init__(self, ids: Ids, rows: NDArray[np.int64]) -> None:
        # A sorted array is a tenth the size of a dict, but only integers can be looked up in it quickly.
        is_text = ids.dtype == object
        order = np.empty(0, np.int64) if is_text else np.argsort(ids, kind="stable")
        self._sorted, self._rows = ids[order], rows[order]
        self._recent: dict[Any, int] = dict(zip(ids.tolist(), rows.tolist(), strict=True)) if is_text else {}

    @property
    def is_bloated(self) -> bool:
        """Whether most integer ids have come since the sort."""
        return len(self._recent) > max(len(self._sorted), 1000) and isinstance(next(iter(self._recent)), int)

    def record(self, ids: Ids, first_row: int) -> None:
        self._recent.update(zip(ids.tolist(), range(first_row, first_row + len(ids)), strict=True))

    def forget(self, ids: Ids) -> None:
        self._recent.update(dict.fromkeys(ids.tolist(), NO_ROW))

    def rows_of(self, ids: Ids) -> NDArray[np.int64]:
        rows = np.full(len(ids), NO_ROW)
        if len(self._sorted) and ids.dtype != object:
            places = self._sorted.searchsorted(ids, "right") - 1
            rows = np.where(self._sorted[places] == ids, self._rows[places], NO_ROW)
        if self._recent:
            rows = np.fromiter(map(self._recent.get, ids.tolist(), rows.tolist()), np.int64, len(ids))
        return rows
