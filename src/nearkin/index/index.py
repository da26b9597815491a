"""The public class."""

import operator
import os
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
from nearkin.index.ids import Ids, as_ids, flat_ids, ids_for
from nearkin.index.ledger import Ledger
from nearkin.index.saving import contents_from, state_of
from nearkin.metrics import resolve_metric
from nearkin.rows import as_rows, counting_number, is_sparse, is_tensor, on_host
from nearkin.search import CurvePoint, Options, Plan, Scope, Searcher
from nearkin.search.devices import on_device


class Index:
    """Vectors that can be searched, filtered, edited and saved.

    Answers are ordered by distance, then by age. They are exact unless `recall` is below 1 or `algorithm` is
    approximate, and distances are always true ones. Threads may search while others edit; each search sees
    the index wholly before or wholly after each edit.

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
    algorithm : {"auto", "brute", "kd_tree", "ball_tree", "hnsw", "ivf", "ivf_pq"}, default="auto"
        The last three are approximate, for dense vectors under "euclidean", "cosine" or "inner_product".
    recall : float, optional
        The share of the true k nearest to find, on average. Queries like the samples get at least this less
        0.01. By default 0.95 with an approximate algorithm, and otherwise 1.
    sample_queries : array-like of shape (n_samples, width), optional
        50 or more queries like those to come. By default, stored rows, each left out of its own results.
    memory : int or str, optional
        A budget in bytes, or such as "2GB". Vectors that do not fit stay on disk, under "ivf_pq".
    reduction : {"pca", "sign", "fjlt"}, optional
        Find candidates in fewer columns: by principal components, random signs or the fast
        Johnson-Lindenstrauss transform.
    reduced_width : int, optional
        By default, enough for 95% of the variance with "pca", and otherwise a quarter of the width.
    lists : int, optional
        How many lists "ivf" and "ivf_pq" group the vectors into.
    subvectors : int, optional
        How many parts "ivf_pq" codes each vector in.
    degree : int, optional
        How many links each vector has in "hnsw".
    seed : int, default=0
    progress : callable, optional
        Called as ``progress(stage, fraction)`` while an approximate index is built.
    p : float, default=2
        The power of the "minkowski" metric.
    metric_params : dict, optional
        The metric's own parameters, named as in scikit-learn.
    n_jobs : int, optional
        Threads for searches that name no number. By default, the cores that this process may use.
    device : {"cpu", "cuda"}, default="cpu"
        With "cuda", `search` runs on a GPU, and answers a PyTorch tensor with tensors.

    Attributes
    ----------
    notes : dict
        JSON values of your own, which are saved with the index.
    """

    def __init__(
        self,
        vectors: Any,
        metric: str | Callable[..., float] = "euclidean",
        *,
        ids: Any = None,
        metadata: Any = None,
        algorithm: str = "auto",
        recall: float | None = None,
        sample_queries: Any = None,
        memory: int | str | None = None,
        reduction: str | None = None,
        reduced_width: int | None = None,
        lists: int | None = None,
        subvectors: int | None = None,
        degree: int | None = None,
        seed: int = 0,
        progress: Callable[[str, float], None] | None = None,
        p: float = 2,
        metric_params: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        if metric == "precomputed":
            raise ValueError("an Index holds vectors; for precomputed distances use NearestNeighbors")
        options = Options(
            recall, sample_queries, memory, reduction, reduced_width, lists, subvectors, degree, seed
        )
        searcher = Searcher(vectors, resolve_metric(metric, p, deepcopy(metric_params)), algorithm, options)
        searcher, count = on_device(searcher, device), len(searcher)
        ids = np.arange(count) if ids is None else ids_for(ids, count)
        given = {} if metadata is None else columns_of(metadata, count)
        columns = {name: Column.blank(0).appended(cells, name) for name, cells in given.items()}
        searcher.prepare(progress=progress)
        self.__setstate__((Contents.of(searcher, ids, columns), n_jobs, {}))

    def __getstate__(self) -> tuple[Contents, int | None, dict[str, Any]]:
        return self._ledger.for_keeping().compacted(), self.n_jobs, self.notes

    def __setstate__(self, state: tuple[Contents, int | None, dict[str, Any]]) -> None:
        contents, n_jobs, self.notes = state
        if not isinstance(self.notes, dict):
            raise ValueError("its notes are malformed")
        self._ledger, self.n_jobs = Ledger(contents), None if n_jobs is None else operator.index(n_jobs)

    @classmethod
    def _of(cls, contents: Contents, n_jobs: int | None, notes: dict[str, Any]) -> "Index":
        index = object.__new__(cls)
        index.__setstate__((contents, n_jobs, notes))
        return index

    def __copy__(self) -> "Index":
        return self._of(self._ledger.contents.forked(), self.n_jobs, deepcopy(self.notes))

    def to(self, device: str) -> "Index":
        """A copy that searches on "cpu" or "cuda". The two share their vectors, but not their edits."""
        contents = self._ledger.contents.forked()
        contents.vectors = on_device(contents.searcher, device)
        return self._of(contents, self.n_jobs, deepcopy(self.notes))

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "Index":
        return cls._of(contents_from(state), state["n_jobs"], state["notes"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index to one file, which `nearkin.load` opens. A failed save leaves the old file."""
        state = state_of(self._ledger.for_keeping())
        storage.save(path, "Index", {**state, "n_jobs": self.n_jobs, "notes": self.notes})

    def __len__(self) -> int:
        return len(self._ledger.contents)

    def __contains__(self, id: int | str) -> bool:
        return bool(self._ledger.has(as_ids([id]))[0])

    def __repr__(self) -> str:
        columns = f", columns={list(self.columns)}" if self.columns else ""
        recall = "" if self.recall is None else f", recall={self.recall}"
        return f"Index({len(self):,} x {self.width}, metric={self.metric!r}{recall}{columns})"

    @property
    def width(self) -> int:
        """The length of each vector."""
        return self._ledger.contents.vectors.width

    @property
    def metric(self) -> str:
        """The metric's standard name."""
        return self._ledger.contents.vectors.metric.name

    @property
    def device(self) -> str:
        """Where `search` runs. A file does not record it."""
        return self._ledger.contents.vectors.device

    @property
    def recall(self) -> float | None:
        """The recall that is promised, or None if answers must be exact."""
        return self._ledger.contents.vectors.options.recall

    @property
    def plan(self) -> Plan:
        """The `algorithm` and the `reason`; if approximate, the `recall` found at `k` and `effort`."""
        return self._ledger.contents.reader.plan

    def recall_curve(self, k: int = 10) -> list[CurvePoint]:
        """Measure a range of efforts on the sample queries.

        Parameters
        ----------
        k : int, default=10

        Returns
        -------
        list of (effort, recall, queries_per_second)
            Empty if there is no approximate structure. Speed is that of a batch on this machine.
        """
        return self._ledger.contents.reader.recall_curve(counting_number(k, "k"))

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the metadata columns."""
        return tuple(self._ledger.contents.columns)

    @property
    def column_kinds(self) -> dict[str, str]:
        """What each metadata column holds, such as "text", "numbers" or "times"."""
        return {name: column.kind for name, column in self._ledger.contents.columns.items()}

    @property
    def id_type(self) -> type:
        """Whether the ids are `int` or `str`."""
        return str if self._ledger.contents.ids.values.dtype == object else int

    @property
    def ids(self) -> Ids:
        """Every id, oldest first."""
        return self.select(None)

    def select(self, where: Mapping[str, Any] | None) -> Ids:
        """The ids of the rows that pass a filter, oldest first. `where` is as in `search`."""
        contents = self._ledger.contents
        return contents.ids.values[contents.selected(where)]

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        where: Mapping[str, Any] | None = None,
        effort: int | None = None,
        n_jobs: int | None = None,
    ) -> tuple[NDArray[np.float64], Ids]:
        """Find the k nearest rows of each query.

        Parameters
        ----------
        queries : array-like or sparse matrix of shape (n_queries, width) or (width,)
        k : int, default=10
        where : dict, optional
            Conditions on metadata columns, all of which must hold. Each is a value, a list or set of
            values, or a dict of comparisons such as ``{">=": 2020, "<": 2024}`` or ``{"!=": "draft"}``.
        effort : int, optional
            The beam width or the lists probed, in place of the tuned one. No recall is then promised.
        n_jobs : int, optional

        Returns
        -------
        distances, ids : ndarrays of shape (n_queries, n_found), or (n_found,) for one bare vector
            Nearest first. `n_found` is k, or the number of rows that match if that is smaller.
        """
        contents = self._ledger.contents
        searcher, scope, matches, ids = (where is None and contents.whole) or contents.view(where)
        if type(queries) is not np.ndarray:
            if is_tensor(queries) and searcher.device == "cuda":
                gpu: Any = searcher
                return gpu.search_tensor(queries, min(counting_number(k, "k"), matches), scope, ids)
            queries = _as_array(queries)
        is_bare = queries.ndim == 1
        if is_bare:
            queries = queries[None]
        if type(k) is not int or not 0 < k <= matches:
            k = min(counting_number(k, "k"), matches)
        if effort is not None and (type(effort) is not int or effort < 1):
            effort = counting_number(effort, "effort")
        if k:
            distances, rows = searcher.nearest(
                queries, k, scope, self.n_jobs if n_jobs is None else n_jobs, effort
            )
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
        contents, queries = self._ledger.contents, _as_array(queries)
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
        taken = contents.reader.take(rows.ravel())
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
        return self._ledger.add(rows, new_ids, given)

    def remove(self, ids: Any) -> None:
        """Remove rows. If any id is unknown, this raises a KeyError and removes none.

        Parameters
        ----------
        ids : int, str or array-like of any shape
        """
        self._ledger.remove(flat_ids(ids)[0])

    def _located(self, ids: Any) -> tuple[Contents, NDArray[np.int64]]:
        wanted, shape = flat_ids(ids)
        contents, rows = self._ledger.located(wanted)
        return contents, rows.reshape(shape)


def _as_array(rows: Any) -> Any:
    return rows if is_sparse(rows) else np.asanyarray(on_host(rows))


def _nothing(searcher: Any, queries: Any) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """No neighbours for each query, after the same checks as any search."""
    count = len(searcher.within(queries, 0.0, Scope(np.zeros(len(searcher), bool))).offsets) - 1
    return np.empty((count, 0)), np.empty((count, 0), np.int64)
