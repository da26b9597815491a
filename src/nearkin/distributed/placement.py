"""Deciding which rows make up each shard, and which worker builds it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice, pairwise

# Building a shard takes about three times its size for a moment, and a lost one is built again whole.
MOST_SHARD_BYTES = 1 << 30
_SLACK = 0.03  # a shard may be this much above or below its share, so that no block is cut for a sliver


@dataclass
class Placed:
    worker: str
    runs: list[range] = field(default_factory=list)  # of rows, ascending

    def __len__(self) -> int:
        return sum(map(len, self.runs))


def shard_count(nbytes: int, threads: int) -> int:
    """The fewest that give each thread as many as the others. Each shard adds to the work of a search."""
    return threads * max(1, -(-nbytes // (threads * MOST_SHARD_BYTES)))


def workers_in_turn(threads: Mapping[str, int], load: Mapping[str, int]) -> Iterator[str]:
    """Each worker as often as it has threads, without end, and those with the least load first."""
    workers = sorted(threads, key=lambda worker: (load.get(worker, 0) / threads[worker], worker))
    return cycle([each for turn in range(max(threads.values())) for each in workers if turn < threads[each]])


def place(
    starts: Sequence[int], homes: Sequence[str | None], workers: Iterator[str], count: int
) -> list[Placed]:
    """Deal blocks of rows into at most `count` even shards. A block stays at its home if there is room."""
    shards = [Placed(worker) for worker in islice(workers, count)]
    share = -(-starts[-1] // count)
    slack = int(share * _SLACK)
    left: list[range] = []
    at_home: dict[str | None, list[Placed]] = {}
    for shard in shards:
        at_home.setdefault(shard.worker, []).append(shard)
    for (first, stop), home in zip(pairwise(starts), homes, strict=True):
        with_room = (shard for shard in at_home.get(home, ()) if len(shard) + stop - first <= share + slack)
        (next((shard.runs for shard in with_room), left)).append(range(first, stop))
    left.reverse()
    for shard in shards:
        room = share - len(shard)
        while left and (room > slack or shard is shards[-1]):
            run = left.pop()
            if len(run) > room + slack and shard is not shards[-1]:
                left.append(run[room:])
                run = run[:room]
            shard.runs.append(run)
            room -= len(run)
        shard.runs = sorted(filter(None, shard.runs), key=lambda run: run.start)
    return [shard for shard in shards if shard.runs] or [Placed(shards[0].worker, [range(0)])]
