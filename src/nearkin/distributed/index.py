"""The public class."""

import inspect
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef
from numpy.typing import NDArray

from nearkin.distributed import editing, saving
from nearkin.distributed.cluster import current_client, fresh_name, sending_data
from nearkin.distributed.folders import is_path
from nearkin.distributed.found import Found
from nearkin.distributed.parts import IDS
from nearkin.distributed.querying import Block, answered_lazily, answered_now, is_lazy
from nearkin.distributed.shard import Shard
from nearkin.distributed.shards import Shards
from nearkin.distributed.sources import given_with, spread
from nearkin.index import Index as OneIndex
from nearkin.index.ids import Ids, flat_ids
from nearkin.metrics import resolve_metric
from nearkin.rows import counting_number, is_sparse
from nearkin.voting import per_query

_RADIUS_AS_K = 256  # for the size of a block


def no_shards(options: Mapping[str, Any]) -> Shards:
    """Where an index starts. Mistakes in the options are reported before any rows are read."""
    if "n_jobs" in options or "progress" in options:
        raise TypeError("n_jobs and progress do not apply here: Dask sets the threads and shows the progress")
    inspect.signature(OneIndex).bind(None, **options)
    resolve_metric(options["metric"], options.get("p", 2), options.get("metric_params"))
    if (samples := options.get("sample_queries")) is not None:
        options = {**options, "sample_queries": np.asarray(samples)}
    return Shards(current_client(), deepcopy(options))


class Index:
    """Vectors that are kept and searched on the workers of the current Dask client.

    Each shard is a `nearkin.Index`. Exact answers are those of one machine, bit for bit.

    Parameters
    ----------
    vectors : Dask array or frame of shape (n_rows, width), or path
        A path is a folder of Parquet or .npy files, or one such file, that every worker can read.
    metric : str or callable, default="euclidean"
    ids : Dask array or series of shape (n_rows,), or str, optional
        Distinct integers or strings, or the Parquet column that has them. By default a column called "id"
        if there is one, and otherwise the row numbers.
    metadata : Dask frame, dict of Dask arrays or list of str, optional
        With Parquet, the columns to keep; by default all.
    column : str, optional
        The Parquet column of vectors, if several could be.
    shards : int, optional
        By default, the smallest multiple of the cluster's threads at which none is above 1 GiB.
    **options
        For each shard, as `nearkin.Index` takes them: `recall`, `algorithm`, `memory`, `p` and so on.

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
        column: str | None = None,
        shards: int | None = None,
        **options: Any,
    ) -> None:
        count = None if shards is None else counting_number(shards, "shards")
        none = no_shards({"metric": metric, **options})
        sources = spread(none.client, vectors, column, given_with(ids, metadata))
        self._hold(editing.with_rows(none, sources, count), {}, None)

    def _hold(self, shards: Shards, notes: dict[str, Any], folder: Path | None) -> None:
        self._shards, self.notes, self._loaded_from = shards, notes, folder
        self._editing = threading.Lock()

    def __len__(self) -> int:
        return len(self._shards)

    def __contains__(self, id: int | str) -> bool:
        return any(map(len, self._shards.each(Shard.held, flat_ids([id])[0])))

    def __repr__(self) -> str:
        recall = "" if self.recall is None else f", recall={self.recall}"
        return (
            f"Index({len(self):,} x {self.width}, metric={self.metric!r}{recall}, shards={len(self.shards)})"
        )

    @property
    def shards(self) -> list[int]:
        """The number of rows in each shard."""
        return [held.summary.rows for held in self._shards.held]

    @property
    def width(self) -> int:
        """The length of each vector."""
        return self._shards.summary.width

    @property
    def metric(self) -> str:
        """The metric's standard name."""
        return self._shards.summary.metric

    @property
    def recall(self) -> float | None:
        """The recall that each shard promises, or None if answers must be exact."""
        return self._shards.summary.recall

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the metadata columns."""
        return tuple(self._shards.column_kinds)

    @property
    def column_kinds(self) -> dict[str, str]:
        """What each metadata column holds."""
        return dict(self._shards.column_kinds)

    @property
    def id_type(self) -> type:
        """`int` or `str`."""
        return str if self._shards.id_dtype is object else int

    @property
    def ids(self) -> da.Array:
        """Every id, shard by shard."""
        return self.select(None)

    def select(self, where: Mapping[str, Any] | None) -> da.Array:
        """The ids of the rows that pass a filter, shard by shard."""
        shards, name = self._shards, fresh_name("ids")
        counts, select = _matches(shards, where), partial(Shard.ids, where=where)
        tasks = [Task((name, at), held.checking(select), held.future) for at, held in enumerate(shards.held)]
        return da.Array({task.key: task for task in tasks}, name, (tuple(counts),), shards.id_dtype)

    def search(
        self, queries: Any, k: int = 10, *, where: Mapping[str, Any] | None = None, effort: int | None = None
    ) -> tuple[Any, Any]:
        """Find the k nearest rows of each query.

        Parameters
        ----------
        queries : array-like of shape (n_queries, width) or (width,), or Dask array or frame
        k, where, effort
            As for `nearkin.Index.search`.

        Returns
        -------
        distances, ids : arrays of shape (n_queries, n_found), or (n_found,) for one bare vector
            Dask arrays if the queries are lazy. Compute both in one call, or the search runs twice.
        """
        shards, k = self._shards, counting_number(k, "k")
        effort = None if effort is None else counting_number(effort, "effort")
        shards.check_filter(where)

        def recipe(block: Block, asked: Any) -> TaskRef:
            found = block.nearest(asked, k, _wanted(shards), where, effort)
            return block.kept("answer", _nearest_ids, found, shards.id_dtype)

        queries, is_bare = _as_batch(queries)
        if is_lazy(queries):
            shape = 0, min(k, sum(_matches(shards, where)))
            examples: Any = np.empty(shape), np.empty(shape, shards.id_dtype)
            distances, ids = answered_lazily(shards, queries, k, recipe, examples)
        else:
            distances, ids = answered_now(shards, queries, min(k, len(shards)), recipe)
        return (distances[0], ids[0]) if is_bare else (distances, ids)

    def search_radius(
        self, queries: Any, radius: Any, *, where: Mapping[str, Any] | None = None
    ) -> tuple[Any, Any]:
        """Find the rows at most `radius` from each query.

        Parameters
        ----------
        queries, where
            As for `search`.
        radius : float, or array-like of shape (n_queries,) if the queries are not lazy

        Returns
        -------
        distances, ids : lists of n_queries ndarrays, or two ndarrays for one bare vector
            Dask arrays of such ndarrays if the queries are lazy.
        """
        shards, radii = self._shards, np.asarray(radius, np.float64)
        shards.check_filter(where)
        queries, is_bare = _as_batch(queries)
        if np.isnan(radii).any() or (radii.ndim and (is_lazy(queries) or radii.shape != queries.shape[:1])):
            raise ValueError("the radius must be a number, or one number for each query that is in memory")

        def recipe(block: Block, asked: Any) -> TaskRef:
            found = block.within(asked, radii[block.rows] if radii.ndim else radii, _wanted(shards), where)
            return block.kept("answer", _ids_within, found)

        if is_lazy(queries):
            distances, ids = answered_lazily(shards, queries, _RADIUS_AS_K, recipe, [np.empty(0, object)] * 2)
        else:
            distances, ids = map(list, answered_now(shards, queries, _RADIUS_AS_K, recipe))
        return (distances[0], ids[0]) if is_bare else (distances, ids)

    def _look_up(self, ids: Any, method: str) -> tuple[list[tuple[Ids, Any]], NDArray[np.int64]]:
        """What the shards say of the ids that they hold, and the place of each id among all those."""
        wanted, shape = flat_ids(np.asarray(ids) if is_lazy(ids) else ids)
        with sending_data():
            answers = self._shards.each(partial(Shard.look_up, method=method), wanted)
        editing.check_known(wanted, [held for held, _ in answers])
        places = {each: at for at, each in enumerate(each for held, _ in answers for each in held.tolist())}
        return answers, np.array([places[each] for each in wanted.tolist()], np.int64).reshape(shape)

    def vectors(self, ids: Any) -> NDArray[Any]:
        """Fetch stored vectors, as `nearkin.Index.vectors` does."""
        answers, places = self._look_up(ids, "vectors")
        return np.concatenate([vectors for _, vectors in answers])[places]

    def metadata(self, ids: Any) -> dict[str, Any]:
        """Fetch metadata, as `nearkin.Index.metadata` does."""
        answers, places = self._look_up(ids, "metadata")
        found = {}
        for name in self.columns:
            cells = [cell for held, columns in answers for cell in columns.get(name, [None] * len(held))]
            found[name] = np.array(cells, object)[places.ravel()].reshape(places.shape).tolist()
        return found

    def add(self, vectors: Any, ids: Any = None, metadata: Any = None, *, column: str | None = None) -> None:
        """Add rows, and replace those whose ids exist. After an error, nothing has changed.

        Parameters
        ----------
        vectors, ids, metadata, column
            As for the constructor, or held in memory. By default the ids are the integers after the largest
            that the index has ever held. Rows that replace others must have every metadata column.
        """
        if not is_path(vectors):
            vectors, is_bare = _as_batch(vectors)
            ids = [ids] if isinstance(ids, str) and not is_lazy(vectors) else ids
            if is_bare and isinstance(metadata, Mapping) and not any(map(np.ndim, metadata.values())):
                metadata = [metadata]
        sources = spread(self._shards.client, vectors, column, given_with(ids, metadata))
        with self._editing:
            self._shards = editing.with_rows(self._shards, sources)

    def remove(self, ids: Any) -> None:
        """Remove rows. If any id is unknown, this raises a KeyError and removes none.

        Parameters
        ----------
        ids : int, str or array-like of any shape
        """
        wanted, _ = flat_ids(np.asarray(ids) if is_lazy(ids) else ids)
        with self._editing:
            self._shards = editing.without_ids(self._shards, wanted)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Have the workers write a folder that `load` opens. A failed save leaves the old index there.

        Parameters
        ----------
        folder : str or path-like
            The client and the workers must all reach it by this path.
        """
        folder = Path(folder).expanduser().resolve()
        with self._editing:
            saving.save(self._shards, self.notes, folder)
            if folder == self._loaded_from:  # the files from which a lost shard would be made are gone
                self._shards, _ = saving.load(folder)


def load(folder: str | os.PathLike[str]) -> Index:
    """Open a saved index on the workers of the current client, however many there are.

    Parameters
    ----------
    folder : str or path-like

    Returns
    -------
    Index
    """
    index, folder = object.__new__(Index), Path(folder).expanduser().resolve()
    index._hold(*saving.load(folder), folder)
    return index


def _as_batch(rows: Any) -> tuple[Any, bool]:
    """Rows of two dimensions, and whether they were one bare vector."""
    rows = rows if is_lazy(rows) or is_sparse(rows) else np.asanyarray(rows)
    return (rows[None], True) if rows.ndim == 1 else (rows, False)


def _matches(shards: Shards, where: Any) -> Sequence[int]:
    shards.check_filter(where)
    if where is None:
        return [held.summary.rows for held in shards.held]
    return shards.each(partial(Shard.count, where=where))


def _wanted(shards: Shards) -> tuple[str, ...]:
    return () if shards.ids_are_numbers else (IDS,)


def _nearest_ids(found: Found, dtype: type) -> tuple[NDArray[Any], ...]:
    distances, rows = found.answer
    return distances, found.carried.get(IDS, rows).astype(dtype, copy=False).reshape(rows.shape)


def _ids_within(found: Found) -> tuple[NDArray[Any], ...]:
    distances, rows, offsets = found.answer
    return per_query(distances, offsets), per_query(found.carried.get(IDS, rows), offsets)
