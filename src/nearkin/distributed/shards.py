"""The client's record of the shards at one moment, and the running of work on them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Future, KilledWorker

from nearkin.distributed.cluster import submit
from nearkin.distributed.placement import workers_in_turn
from nearkin.distributed.shard import Shard, Summary
from nearkin.index.cells import BLANK
from nearkin.index.columns import Column
from nearkin.index.filters import matching


class ShardLost(RuntimeError):
    """A worker was lost, and a shard that it held could not be made again as it was."""


class Held(NamedTuple):
    future: Future
    summary: Summary

    def checking(self, work: Callable[..., Any]) -> Callable[..., Any]:
        """`work`, which takes this shard first, refusing one that was built again from other rows."""
        return partial(_if_unchanged, self.summary.checksum, work)


def _if_unchanged(checksum: int, work: Callable[..., Any], shard: Shard, *arguments: Any) -> Any:
    if shard.checksum != checksum:
        raise ShardLost(
            "a worker was lost, and the rows that its shard was built from have changed since. "
            "Build or load the index again."
        )
    return work(shard, *arguments)


def kinds_of_columns(summaries: Sequence[Summary]) -> dict[str, str]:
    """Raises TypeError for a column that is of two kinds."""
    kinds: dict[str, str] = {}
    for summary in summaries:
        for name, kind in summary.column_kinds.items():
            if kinds.setdefault(name, kind) == BLANK:
                kinds[name] = kind
            elif kind not in (BLANK, kinds[name]):
                raise TypeError(f"metadata column {name!r} mixes {kinds[name]} and {kind}")
    return kinds


@dataclass(frozen=True, eq=False)
class Shards:
    """An edit makes new shards, and a search that has begun keeps the old."""

    client: Client
    options: Mapping[str, Any]  # of each shard's `Index`
    held: Sequence[Held] = field(default_factory=tuple)
    next_number: int = 0  # rows are numbered as they arrive, and ties go to the lowest number
    next_id: int = 0
    ids_are_numbers: bool = True

    def __len__(self) -> int:
        return sum(held.summary.rows for held in self.held)

    def __reduce__(self) -> Any:
        raise TypeError("the shards lie on Dask's workers, and cannot be pickled or copied")

    @property
    def summary(self) -> Summary:
        """For what is the same in every shard."""
        return self.held[0].summary

    @cached_property
    def column_kinds(self) -> dict[str, str]:
        return kinds_of_columns([held.summary for held in self.held])

    @property
    def id_dtype(self) -> type:
        fullest = max((held.summary for held in self.held), key=lambda summary: summary.rows)
        return object if fullest.id_kind == "text" else np.int64

    def check_filter(self, where: Any) -> None:
        if where is not None:
            matching(where, dict.fromkeys(self.column_kinds, Column.blank(1)), 1)

    def threads(self) -> dict[str, int]:
        """Of each worker, once there is one."""
        while not (threads := self.client.nthreads()):
            self.client.wait_for_workers(1)
        return threads

    def workers(self) -> Iterator[str]:
        """Whose turn it is to take a shard."""
        holders = self.client.who_has([held.future for held in self.held]) if self.held else {}
        load: Counter[str] = Counter()
        for future, summary in self.held:
            load.update(dict.fromkeys(holders.get(future.key, ()), summary.rows))
        return workers_in_turn(self.threads(), load)

    def start(self, held: Held, work: Callable[..., Any], *arguments: Any) -> Future:
        return submit(self.client, "shard", held.checking(work), held.future, *arguments)

    def each(self, work: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The result of `work(shard, *arguments)` for every shard."""
        return self.gathered([self.start(held, work, *arguments) for held in self.held])

    def summarised(self, futures: Sequence[Future]) -> list[Held]:
        """Wait for new shards."""
        summaries = self.gathered([submit(self.client, "summary", Shard.summary, each) for each in futures])
        return list(map(Held, futures, summaries))

    def gathered(self, futures: Any) -> Any:
        try:
            return self.client.gather(futures)
        except KilledWorker as error:
            raise ShardLost(
                "workers keep dying at the same task, most often for lack of memory. "
                "Use more or larger workers, or more shards."
            ) from error
        except CancelledError as error:
            raise ShardLost(f"the cluster no longer has some of the rows ({error})") from error
        except Exception as error:
            if any(held.future.status == "error" for held in self.held):
                raise ShardLost(f"a worker was lost, and its shard cannot be built again: {error}") from error
            raise
