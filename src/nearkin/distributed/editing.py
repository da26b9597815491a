"""Adding and removing rows. Each edit returns new `Shards`, so one that fails changes nothing."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import getitem
from typing import Any

import numpy as np
from distributed import Future

from nearkin.distributed.cluster import sending_data, submit
from nearkin.distributed.parts import IDS, METADATA, NUMBERS
from nearkin.distributed.placement import MOST_SHARD_BYTES, place, shard_count
from nearkin.distributed.shard import Arrival, Shard, Summary, built
from nearkin.distributed.shards import Held, Shards, kinds_of_columns
from nearkin.distributed.sources import Spread
from nearkin.index.ids import Ids, UnknownId

_IDS_AT_ONCE = 20_000_000  # that one task compares


def with_rows(shards: Shards, sources: Sequence[Spread], count: int | None = None) -> Shards:
    """These shards and more rows, in `count` new shards if that is given. A new id replaces an old one."""
    client, vectors = shards.client, sources[0]
    if shards.held and not len(vectors):
        return shards
    workers, threads = shards.workers(), sum(shards.threads().values())
    host = _with_room(shards, vectors) if len(shards) and len(shards.held) >= threads else None
    placed: list[tuple[str | None, list[range]]]
    if host:
        placed = [(None, [range(*ends) for ends in pairwise(vectors.starts) if ends[0] < ends[1]])]
    else:
        count = count or shard_count(vectors.nbytes, threads)
        placed = [(s.worker, s.runs) for s in place(vectors.starts, vectors.homes(client), workers, count)]
    futures = []
    for worker, runs in placed:
        origins = [vectors.origin(run.start) for run in runs]
        arrival = Arrival(runs, origins, shards.next_number, shards.next_id, shards.options)
        parts = [[part for run in runs for part in source.between(client, run)] for source in sources]
        if host:
            futures.append(shards.start(host, partial(_extended, arrival), parts))
        else:
            futures.append(submit(client, "shard", partial(built, arrival), None, parts, near=worker))
    new = shards.summarised(futures)
    _check_alike([held.summary for held in shards.held], [held.summary for held in new])
    others = [held for held in shards.held if held is not host and len(shards)]
    next_id = max(shards.next_id, *(held.summary.next_id for held in new))
    edited = replace(
        shards, held=[*others, *new], next_number=shards.next_number + len(vectors), next_id=next_id
    )
    if IDS not in new[0].summary.latest:
        return edited
    return _with_distinct_ids(replace(edited, ids_are_numbers=False), shards, new)


def _with_room(shards: Shards, vectors: Spread) -> Held | None:
    """The shard that a few rows can join. Many small shards would slow every search."""
    smallest = min(shards.held, key=lambda held: held.summary.nbytes)
    if vectors.nbytes > max(smallest.summary.nbytes // 2, MOST_SHARD_BYTES // 64):
        return None
    return smallest if smallest.summary.nbytes + vectors.nbytes <= MOST_SHARD_BYTES else None


def _extended(arrival: Arrival, old: Shard, parts: Any) -> Shard:
    return built(arrival, old, parts)


def _check_alike(old: Sequence[Summary], new: Sequence[Summary]) -> None:
    if len(widths := sorted({summary.width for summary in (*old, *new)})) > 1:
        raise ValueError(f"some rows have {widths[0]} columns, and some have {widths[1]}")
    if len({IDS in summary.latest for summary in new}) > 1:
        raise ValueError("only some of the rows have ids")
    if len({summary.id_kind for summary in (*old, *new) if summary.rows}) > 1:
        raise TypeError("some of the ids are text, and some are not")
    kinds_of_columns([*old, *new])


def _with_distinct_ids(edited: Shards, before: Shards, new: Sequence[Held]) -> Shards:
    """Refuse an id that the new rows have twice, and drop the old rows whose ids they have."""
    client, first, count = edited.client, before.next_number, edited.next_number - before.next_number
    arrived = [edited.start(held, partial(_ids_since, first)) for held in new]
    buckets = -(-count // _IDS_AT_ONCE)
    dealt = [submit(client, "deal", _dealt, ids, buckets) for ids in arrived]
    for bucket in range(buckets):
        same = [submit(client, "bucket", getitem, each, bucket) for each in dealt]
        if repeated := edited.gathered(submit(client, "compare", _repeated, same)):
            raise ValueError(f"the id {repeated[0]!r} is given twice")
    if not before.held:
        return edited
    replaced = _without(edited, submit(client, "ids", np.concatenate, arrived), older_than=first)
    lacking = [name for name in before.column_kinds if any(METADATA + name not in s.latest for _, s in new)]
    if lacking and len(replaced) < len(edited):
        raise ValueError(f"a row is replaced whole, so the new rows need the metadata column {lacking[0]!r}")
    return replaced


def _ids_since(number: int, shard: Shard) -> Ids:
    return shard.carried[IDS][shard.carried[NUMBERS].searchsorted(number) :]


def _dealt(ids: Ids, buckets: int) -> list[Ids]:
    """Equal ids fall in the same bucket on every worker."""
    if buckets == 1:
        return [ids]
    keys = ids if ids.dtype != object else np.array([zlib.crc32(ascii(each).encode()) for each in ids])
    return [ids[keys % buckets == bucket] for bucket in range(buckets)]


def _repeated(groups: Sequence[Ids]) -> list[Any]:
    ids = np.sort(np.concatenate(groups))
    return list(ids[1:][ids[1:] == ids[:-1]][:1].tolist())


def _without(shards: Shards, ids: Future, older_than: int) -> Shards:
    """Only the shards that lose rows are touched."""
    counts = shards.each(partial(Shard.count_held, older_than=older_than), ids)
    losing = [held for held, count in zip(shards.held, counts, strict=True) if count]
    kept = [held for held, count in zip(shards.held, counts, strict=True) if not count]
    drop = partial(Shard.without, older_than=older_than)
    return replace(
        shards, held=[*kept, *shards.summarised([shards.start(held, drop, ids) for held in losing])]
    )


def without_ids(shards: Shards, ids: Ids) -> Shards:
    with sending_data():
        sent = submit(shards.client, "ids", np.asarray, ids)
    check_known(ids, shards.each(Shard.held, sent))
    return _without(shards, sent, shards.next_number)


def check_known(wanted: Ids, held: Sequence[Ids]) -> None:
    known = {each for ids in held for each in ids.tolist()}
    for each in wanted.tolist():
        if each not in known:
            raise UnknownId(f"the index has no id {each!r}")
