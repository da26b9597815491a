"""Sending blocks of queries to every shard. An answer depends on all the shards, so none can be left out."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import getitem
from typing import Any, TypeAlias

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef
from numpy.typing import NDArray

from nearkin.distributed.cluster import fresh_name, on_one_thread, sending_data
from nearkin.distributed.found import merged
from nearkin.distributed.parts import dense_rows
from nearkin.distributed.shard import Shard
from nearkin.distributed.shards import Shards
from nearkin.distributed.sources import in_whole_rows
from nearkin.rows import check_finite
from nearkin.threads import spans

_MERGED_AT_ONCE = 16
_BLOCK_VALUES = 1 << 21  # of queries
_BLOCK_NEIGHBOURS = 1 << 19
_LEAST_SPLIT = 64  # queries; fewer are not worth a task of their own
_MOST_REPEATED_BYTES = (
    1 << 25
)  # beyond this, the workers fetch queries from each other, not from the scheduler


class Block:
    """The tasks that answer some consecutive queries, which are `rows` of all if that is known."""

    def __init__(self, shards: Shards, name: str, number: int, rows: slice | None) -> None:
        self._shards, self._name, self._number, self.rows = shards, name, number, rows
        self.tasks: dict[Any, Task] = {}

    def kept(self, purpose: str, work: Callable[..., Any], *arguments: Any) -> TaskRef:
        """Add a task. Dask keeps a running time for each purpose."""
        key = f"nearkin-{purpose}-{len(self.tasks)}-{self._name}", self._number
        self.tasks[key] = Task(key, partial(on_one_thread, work), *arguments)
        return TaskRef(key)

    def nearest(self, queries: Any, k: int, wanted: Sequence[str], where: Any, effort: int | None) -> Task:
        return self._from_all(
            partial(Shard.nearest, k=k, where=where, effort=effort, wanted=wanted), k, queries
        )

    def within(self, queries: Any, radius: Any, wanted: Sequence[str], where: Any) -> Task:
        return self._from_all(partial(Shard.within, where=where, wanted=wanted), None, queries, radius)

    def _from_all(self, work: Callable[..., Any], k: int | None, *arguments: Any) -> Task:
        """The last merge is left to run inside the task that uses it."""
        found = [
            self.kept("search", each.checking(work), each.future, *arguments) for each in self._shards.held
        ]
        while len(found) > _MERGED_AT_ONCE:
            groups = spans(len(found), 1, _MERGED_AT_ONCE)
            found = [self.kept("merge", merged, k, List(*found[group])) for group in groups]
        return Task(None, merged, k, List(*found))


# Given a block and its queries, it returns the task that makes a tuple of arrays with a row for each query.
Recipe: TypeAlias = Callable[[Block, Any], TaskRef]


def _checked(width: int, allows_nan: bool, first_row: int, queries: Any) -> NDArray[Any]:
    queries = dense_rows(queries, "the queries")
    if queries.shape[1] != width:
        raise ValueError(f"the queries have {queries.shape[1]} columns, but the stored rows have {width}")
    check_finite(queries, "the queries", allows_nan, first_row)
    return queries


def _checker(shards: Shards, first_row: int) -> Callable[[Any], NDArray[Any]]:
    return partial(_checked, shards.summary.width, shards.summary.metric == "nan_euclidean", first_row)


def _block_size(shards: Shards, k: int) -> int:
    return max(1, min(_BLOCK_VALUES // shards.summary.width, _BLOCK_NEIGHBOURS // max(k, 1)))


def answered_now(shards: Shards, queries: Any, k: int, recipe: Recipe) -> list[NDArray[Any]]:
    """For queries that the client holds, each of which has about k neighbours."""
    client, queries, ways = shards.client, _checker(shards, 0)(queries), 1
    if len(queries) >= 2 * _LEAST_SPLIT:
        ways = min(-(-sum(shards.threads().values()) // len(shards.held)), len(queries) // _LEAST_SPLIT)
    futures = []
    for rows in spans(len(queries), ways, _block_size(shards, k)) or [slice(0, 0)]:
        # A name to itself keeps each task with its shard, as in `cluster.submit`.
        block, asked = Block(shards, fresh_name("block"), 0, rows), queries[rows]
        is_large = asked.nbytes * len(shards.held) > _MOST_REPEATED_BYTES
        last = recipe(block, block.kept("queries", np.asarray, asked) if is_large else asked)
        with sending_data():
            futures.append(client.get(block.tasks, last.key, sync=False))
    return [np.concatenate(parts) for parts in zip(*shards.gathered(futures), strict=True)]


def answered_lazily(
    shards: Shards, queries: Any, k: int, recipe: Recipe, examples: Sequence[NDArray[Any]]
) -> list[Any]:
    """For a Dask array or frame. There is a Dask array like each of `examples`, which have no rows."""
    queries = queries if isinstance(queries, da.Array) else queries.to_dask_array()
    _checker(shards, 0)(np.zeros((0, *queries.shape[1:])[: queries.ndim], queries.dtype))
    queries, is_counted = in_whole_rows(queries), not np.isnan(queries.shape[0])
    if is_counted and max(queries.chunks[0]) > (most := _block_size(shards, k)):
        sizes = (span.stop - span.start for size in queries.chunks[0] for span in spans(size, 1, most))
        queries = queries.rechunk({0: tuple(sizes)})
    name, first, answers = fresh_name("answers"), 0, []
    tasks: dict[Any, Task] = {}
    for number, size in enumerate(queries.chunks[0]):
        block = Block(shards, name, number, None)
        asked = block.kept("queries", _checker(shards, first), TaskRef((queries.name, number, 0)))
        answers.append(recipe(block, asked))
        tasks |= block.tasks
        first += size if is_counted else 0
    shared, arrays = HighLevelGraph.from_collections(name, tasks, [queries]), []
    for place, example in enumerate(examples):
        own = f"{name}-{place}"
        keys: list[Any] = [(own, number, *[0] * (example.ndim - 1)) for number in range(len(answers))]
        layer = {key: Task(key, getitem, answer, place) for key, answer in zip(keys, answers, strict=True)}
        graph = HighLevelGraph({**shared.layers, own: layer}, {**shared.dependencies, own: {name}})
        chunks = queries.chunks[0], *((size,) for size in example.shape[1:])
        arrays.append(da.Array(graph, own, chunks, meta=example))
    return arrays


def is_lazy(queries: Any) -> bool:
    return bool(dask.is_dask_collection(queries))
