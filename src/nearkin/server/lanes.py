"""The threads that work out answers, so that the event loop is always free for a health check."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

from nearkin.server.calls import Action, Call, Gathering, Reply

_SMALL_BODY_BYTES = 64 << 10
_SMALL_AT_ONCE = 4
_LARGE_AT_ONCE = 2  # each already uses every core for its search
_MOST_GATHERED = 64


class _Waiting(NamedTuple):
    gathering: Gathering
    call: Call
    reply: asyncio.Future[Reply | None]


class Lanes:
    """A lane each for single rows, small bodies and large ones, so that none queues behind a slower kind.

    Most of the cost of one row is the same for many, so the single rows that arrive while the lane is busy
    are answered together. Nothing waits for company.
    """

    def __init__(self) -> None:
        self._singles: SimpleQueue[_Waiting | None] = SimpleQueue()
        self._small, self._large = ThreadPoolExecutor(_SMALL_AT_ONCE), ThreadPoolExecutor(_LARGE_AT_ONCE)

    @contextmanager
    def running(self) -> Iterator[None]:
        def gather() -> None:
            while self._answer_singles():
                pass

        gatherer = Thread(target=gather, name="nearkin-gatherer")
        gatherer.start()
        try:
            with self._small, self._large:
                yield
        finally:
            self._singles.put(None)
            gatherer.join()

    async def answer(self, action: Action, call: Call) -> Reply:
        loop, is_small = asyncio.get_running_loop(), len(call.body) <= _SMALL_BODY_BYTES
        if is_small and action.gathering:
            self._singles.put(waiting := _Waiting(action.gathering, call, loop.create_future()))
            if (reply := await waiting.reply) is not None:
                return reply
        return await loop.run_in_executor(self._small if is_small else self._large, action.alone, call)

    def _answer_singles(self) -> bool:
        """Wait for some, and answer them. False once the lanes are closing."""
        taken = [self._singles.get()]
        while len(taken) < _MOST_GATHERED and not self._singles.empty():
            taken.append(self._singles.get())
        if waiting := [each for each in taken if each is not None]:
            replies = together([(each.gathering, each.call) for each in waiting])
            with suppress(RuntimeError):  # the loop has closed, having given up on these
                waiting[0].reply.get_loop().call_soon_threadsafe(_deliver, waiting, replies)
        return len(waiting) == len(taken)


def together(calls: Sequence[tuple[Gathering, Call]]) -> list[Reply | None]:
    """None is for a call that must be answered alone, which is also how any error reaches its own caller."""
    replies: list[Reply | None] = [None] * len(calls)
    groups: dict[tuple[Gathering, Any], dict[int, Any]] = defaultdict(dict)
    for position, (gathering, call) in enumerate(calls):
        with suppress(Exception):
            if (single := gathering.read(call)) is not None:
                groups[gathering, single.options][position] = single.row
    for (gathering, options), rows in groups.items():
        with suppress(Exception):
            for position, reply in zip(rows, gathering.answer(options, list(rows.values())), strict=True):
                replies[position] = reply
    return replies


def _deliver(waiting: list[_Waiting], replies: list[Reply | None]) -> None:
    for each, reply in zip(waiting, replies, strict=True):
        if not each.reply.cancelled():
            each.reply.set_result(reply)
