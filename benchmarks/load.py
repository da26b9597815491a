"""A load generator for servers on loopback, light enough to share their cores."""

import asyncio
import gc
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import uvloop

_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
_HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


class Outcome(NamedTuple):
    latencies: Any  # in seconds
    seconds: float
    errors: int

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


def post(path: str, body: bytes, content_type: str = "application/json", accept: str = "*/*") -> bytes:
    headers = f"Host: localhost\r\nContent-Type: {content_type}\r\nAccept: {accept}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


async def _connect(port: int) -> Any:
    return await asyncio.open_connection("127.0.0.1", port)


async def _succeeds(connection: Any, request: bytes) -> bool:
    reader, writer = connection
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    await reader.readexactly(int(_LENGTH.search(head)[1]))
    return head.startswith(b"HTTP/1.1 200")


def flat_out(
    port: int, requests: Sequence[bytes], connections: int, seconds: float, most: int = 10**9
) -> Outcome:
    """Each connection sends its next request as soon as the last is answered."""
    latencies, errors, start = [], 0, time.perf_counter()
    numbers = iter(range(most))

    async def client() -> None:
        nonlocal errors
        connection = await _connect(port)
        while (sent := time.perf_counter()) < start + seconds and (number := next(numbers, None)) is not None:
            succeeded = await _succeeds(connection, requests[number % len(requests)])
            errors += not succeeded
            latencies.append(time.perf_counter() - sent)
        connection[1].close()

    async def everyone() -> None:
        await asyncio.gather(*(client() for _ in range(connections)))

    uvloop.run(everyone())
    return Outcome(np.array(latencies), time.perf_counter() - start, errors)


def steadily(
    port: int, requests: Sequence[bytes], rate: float, seconds: float, connections: int = 64
) -> Outcome:
    """Requests fall due at random moments, whether or not the server keeps up, and are timed from then."""
    moments = np.sort(np.random.default_rng(0).uniform(0, seconds, round(rate * seconds))).tolist()
    latencies, errors = [], 0

    async def ask(idle: asyncio.Queue, request: bytes, due: float) -> None:
        nonlocal errors
        succeeded = await _succeeds(connection := await idle.get(), request)
        errors += not succeeded
        latencies.append(time.perf_counter() - due)
        idle.put_nowait(connection)

    async def everyone() -> float:
        idle: asyncio.Queue = asyncio.LifoQueue()
        for _ in range(connections):
            idle.put_nowait(await _connect(port))
        start = time.perf_counter()
        async with asyncio.TaskGroup() as tasks:
            for number, moment in enumerate(moments):
                while start + moment > time.perf_counter():
                    await asyncio.sleep(0.001)  # the finest that the loop's timers go
                tasks.create_task(ask(idle, requests[number % len(requests)], start + moment))
        while not idle.empty():
            idle.get_nowait()[1].close()
        return time.perf_counter() - start

    gc.freeze()  # or a collection in this process would count as the server's delay
    elapsed = uvloop.run(everyone())
    return Outcome(np.array(latencies), elapsed, errors)


def health_during(port: int, request: bytes) -> Outcome:
    """The latencies of health checks, 5 ms apart, while one request is answered; and how long that took."""

    async def both() -> Outcome:
        busy, probing, latencies, errors = await _connect(port), await _connect(port), [], 0
        start = time.perf_counter()
        batch = asyncio.create_task(_succeeds(busy, request))
        while not (await asyncio.wait([batch], timeout=0.005))[0]:
            sent = time.perf_counter()
            errors += not await _succeeds(probing, _HEALTH)
            latencies.append(time.perf_counter() - sent)
        seconds = time.perf_counter() - start
        busy[1].close()
        probing[1].close()
        return Outcome(np.array(latencies), seconds, errors + (not batch.result()))

    return uvloop.run(both())
