"""The public class."""

import operator
import os
import threading
from collections.abc import Callable, Mapping
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin import storage
from nearkin.index.cells import columns_of
from nearkin.index.columns import Column
from nearkin.index.contents import Contents
from nearkin.index.ids import Finder, Ids, UnknownId, as_ids, flat_ids, ids_for, kind_of
from nearkin.index.saving import contents_from, state_of
from nearkin.metrics import resolve_metric
from nearkin.rows import as_rows, is_sparse
from nearkin.search import NO_ROW, Scope, Searcher


class Index:
    """Vectors that can be searched, filtered, edited and saved.

    Answers are exact, and ordered by distance, then by age. Threads may search while others edit;
    each search sees the index wholly before or wholly after each edit.

    Parameters
    ----------
    vectors : array-like or sparse matrix of shape (n_rows, width)
        Copied in their own dtype. A read-only memory map is used in place. There may be no rows.
    metric : str or callable, default="euclidean"
        Such as "cosine", "inner_product", "manhattan" or "hamming".
    ids : array-like of shape (n_rows,), optional
        Distinct integers or strings. By default, the row numbers.
    metadata : data frame, dict of columns or list of dicts, optional
        Text, numbers, Booleans and times to filter on, with a row for each vector. Blanks are allowed.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
    p : float, default=2
        The power of the "minkowski" metric.
    metric_params : dict, optional
        The metric's own parameters, named as in scikit-learn.
    n_jobs : int, optional
        Threads for searches that name no number. By default, the cores that this process may use.
    """

    def __init__(
        self,
        vectors: Any,
        metric: str | Callable[..., float] = "euclidean",
        *,
        ids: Any = None,
        metadata: Any = None,
        algorithm: str = "auto",
        p: float = 2,
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        if metric == "precomputed":
            raise ValueError("an Index holds vectors; for precomputed distances use NearestNeighbors")
        searcher = Searcher(vectors, resolve_metric(metric, p, deepcopy(metric_params)), algorithm)
        count = len(searcher)
        ids = np.arange(count) if ids is None else ids_for(ids, count)
        given = {} if metadata is None else columns_of(metadata, count)
        columns = {name: Column.blank(0).appended(cells, name) for name, cells in given.items()}
        self.__setstate__((Contents.of(searcher, ids, columns), n_jobs))

    def __getstate__(self) -> tuple[Contents, int | None]:
        return self._contents.compacted(), self.n_jobs

    def __setstate__(self, state: tuple[Contents, int | None]) -> None:
        self._contents, n_jobs = state
        self.n_jobs = None if n_jobs is None else operator.index(n_jobs)
        self._finder: Finder | None = None
        self._locks: dict[int, threading.Lock] = {}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "Index":
        index = object.__new__(cls)
        index.__setstate__((contents_from(state), state["n_jobs"]))
        return index

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index to one file, which `nearkin.load` opens. A failed save leaves the old file."""
        storage.save(path, "Index", {**state_of(self._contents), "n_jobs": self.n_jobs})

    def __len__(self) -> int:
        return len(self._contents)

    def __contains__(self, id: int | str) -> bool:
        with self._lock():
            return bool(self._rows_of(as_ids([id]))[0] != NO_ROW)

    def __repr__(self) -> str:
        columns = f", columns={list(self.columns)}" if self.columns else ""
        return f"Index({len(self):,} x {self.width}, metric={self.metric!r}{columns})"

    @property
    def width(self) -> int:
        """The length of each vector."""
        return self._contents.vectors.width

    @property
    def metric(self) -> str:
        """The metric's standard name."""
        return self._contents.vectors.metric.name

    @property
    def plan(self) -> Any:
        """The `algorithm` in use, and the `reason` for it."""
        return self._contents.searcher.plan

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the metadata columns."""
        return tuple(self._contents.columns)

    @property
    def ids(self) -> Ids:
        """Every id, oldest first."""
        return self.select(None)

    def select(self, where: Mapping[str, Any] | None) -> Ids:
        """The ids of the rows that pass a filter, oldest first. `where` is as in `search`."""
        contents = self._contents
        return contents.ids.values[contents.selected(where)]

    def search(
        self, queries: Any, k: int = 10, *, where: Mapping[str, Any] | None = None, n_jobs: int | None = None
    ) -> tuple[NDArray[np.float64], Ids]:
        """Find the k nearest rows of each query.

        Parameters
        ----------
        queries : array-like or sparse matrix of shape (n_queries, width) or (width,)
        k : int, default=10
        where : dict, optional
            Conditions on metadata columns, all of which must hold. Each is a value, a list or set of
            values, or a dict of comparisons such as ``{">=": 2020, "<": 2024}`` or ``{"!=": "draft"}``.
        n_jobs : int, optional

        Returns
        -------
        distances, ids : ndarrays of shape (n_queries, n_found), or (n_found,) for one bare vector
            Nearest first. `n_found` is k, or the number of rows that match if that is smaller.
        """
        contents = self._contents
        searcher, scope, matches, ids = (where is None and contents.whole) or contents.view(where)
        if type(queries) is not np.ndarray:
            queries = _as_array(queries)
        is_bare = queries.ndim == 1
        if is_bare:
            queries = queries[None]
        if type(k) is not int or not 0 < k <= matches:
            k = min(_checked_k(k), matches)
        if k:
            distances, rows = searcher.nearest(queries, k, scope, self.n_jobs if n_jobs is None else n_jobs)
        else:
            distances, rows = _nothing(searcher, queries)
        if is_bare:
            distances, rows = distances[0], rows[0]
        return distances, rows if ids is None else ids[rows]

    def search_radius(
        self, queries: Any, radius: Any, *, where: Mapping[str, Any] | None = None, n_jobs: int | None = None
    ) -> tuple[Any, Any]:
        """Find the rows at most `radius` from each query.

        Parameters
        ----------
        queries : array-like or sparse matrix of shape (n_queries, width) or (width,)
        radius : float or array-like of shape (n_queries,)
        where : dict, optional
            As in `search`.
        n_jobs : int, optional

        Returns
        -------
        distances, ids : lists of n_queries ndarrays, or two ndarrays for one bare vector
            Nearest first.
        """
        contents, queries = self._contents, _as_array(queries)
        searcher, scope, _, ids = (where is None and contents.whole) or contents.view(where)
        batch = queries[None] if queries.ndim == 1 else queries
        distances, rows, offsets = searcher.within(
            batch, radius, scope, self.n_jobs if n_jobs is None else n_jobs
        )
        found = rows if ids is None else ids[rows]
        if queries.ndim == 1:
            return distances, found
        runs = [slice(*ends) for ends in pairwise(offsets.tolist())]
        return [distances[run] for run in runs], [found[run] for run in runs]

    def vectors(self, ids: Any) -> Any:
        """Look up stored vectors.

        Parameters
        ----------
        ids : int, str or array-like of any shape

        Returns
        -------
        ndarray of shape (*ids.shape, width), or a sparse array with a row for each id
        """
        contents, rows = self._located(ids)
        taken = contents.searcher.take(rows.ravel())
        return taken if is_sparse(taken) else taken.reshape(*rows.shape, self.width)

    def metadata(self, ids: Any) -> dict[str, Any]:
        """Look up metadata.

        Parameters
        ----------
        ids : int, str or array-like of any shape

        Returns
        -------
        dict
            For each column, a value or lists of values, nested as `ids` are. A blank is None.
        """
        contents, rows = self._located(ids)
        found = {}
        for name, column in contents.columns.items():
            cells, values = column.at(rows.ravel()), np.full(rows.size, None)
            values[cells.present] = cells.values.astype(object)
            found[name] = values.reshape(rows.shape).tolist()
        return found

    def add(self, vectors: Any, ids: Any = None, metadata: Any = None) -> Ids:
        """Add rows, and replace those whose ids exist. After an error, nothing has changed.

        Parameters
        ----------
        vectors : array-like or sparse matrix of shape (n_rows, width) or (width,)
        ids : array-like of shape (n_rows,), optional
            By default, the integers after the largest id that the index has ever held.
        metadata : data frame, dict of columns or list of dicts, optional
            A column that is left out is blank for a new row, and unchanged for a replaced one.
            For one bare vector, a dict of values.

        Returns
        -------
        ndarray of shape (n_rows,)
            The ids.
        """
        vectors = _as_array(vectors)
        if vectors.ndim == 1:
            vectors = vectors[None]
            if isinstance(metadata, Mapping) and not any(map(np.ndim, metadata.values())):
                metadata = [metadata]
        rows = as_rows(vectors, "the rows")
        count = rows.shape[0]
        new_ids = None if ids is None else ids_for(ids, count)
        given = {} if metadata is None else columns_of(metadata, count)
        with self._lock():
            contents = self._contents
            if count == 0:
                return contents.ids.values[:0]
            if new_ids is None:
                new_ids, old_rows = contents.fresh_ids(count), np.full(count, NO_ROW)
            else:
                old_rows = self._rows_of(new_ids)
            edited = contents.with_rows(rows, new_ids, given, old_rows)
            self._commit(edited, count, lambda finder: finder.record(new_ids, contents.stored))
        return new_ids

    def remove(self, ids: Any) -> None:
        """Remove rows. If any id is unknown, this raises a KeyError and removes none.

        Parameters
        ----------
        ids : int, str or array-like of any shape
        """
        wanted, _ = flat_ids(ids)
        with self._lock():
            edited = self._contents.without_rows(np.unique(self._known_rows(wanted)))
            self._commit(edited, len(wanted), lambda finder: finder.forget(wanted))

    def _lock(self) -> threading.Lock:
        # One for each process: a fork can copy a lock that a thread left behind still holds.
        return self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), threading.Lock())

    def _commit(self, edited: Contents, count: int, update: Callable[[Finder], None]) -> None:
        # The finder is set aside meanwhile, so that after Ctrl-C it is rebuilt and never stale.
        finder, self._finder = self._finder, None
        if edited.is_wasteful:
            edited, finder = edited.compacted(), None
        self._contents = edited
        if finder is not None and 2 * count <= edited.stored:
            update(finder)
            self._finder = None if finder.is_bloated else finder

    def _rows_of(self, ids: Ids) -> NDArray[np.int64]:
        if self._finder is None:
            live = self._contents.live_rows()
            self._finder = Finder(self._contents.ids.values[live], live)
        return self._finder.rows_of(ids)

    def _known_rows(self, ids: Ids) -> NDArray[np.int64]:
        rows, stored = self._rows_of(ids), self._contents.ids.values
        if len(unknown := ids[rows == NO_ROW]):
            others = f", nor {len(unknown) - 1} more of those given" if len(unknown) > 1 else ""
            hint = f"; its ids are {kind_of(stored)}" if stored.dtype != ids.dtype and len(stored) else ""
            raise UnknownId(f"the index has no id {unknown[:1].tolist()[0]!r}{others}{hint}")
        return rows

    def _located(self, ids: Any) -> tuple[Contents, NDArray[np.int64]]:
        wanted, shape = flat_ids(ids)
        with self._lock():
            return self._contents, self._known_rows(wanted).reshape(shape)


def _as_array(rows: Any) -> Any:
    return rows if is_sparse(rows) else np.asanyarray(rows)


def _checked_k(k: Any) -> int:
    if not isinstance(k, int | np.integer) or k < 1:
        raise ValueError(f"k must be a whole number, 1 or more, not {k!r}")
    return int(k)


def _nothing(searcher: Searcher, queries: Any) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """No neighbours for each query, after the same checks as any search."""
    count = len(searcher.within(queries, 0.0, Scope(np.zeros(len(searcher), bool))).offsets) - 1
    return np.empty((count, 0)), np.empty((count, 0), np.int64)
