"""One private thread pool, remade after `fork`, and the rule for how much of it to use."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

# Waking a thread takes about as long as this much work.
WORTH_A_THREAD_SECONDS = 150e-6


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(os.cpu_count() or 1, 4), thread_name_prefix="nearkin")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@cache
def _native_pools() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().lib_controllers


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _outer_limit(cores: int) -> int:
    """What threadpoolctl, or joblib through its workers' environment, leaves to this process."""
    limits = [cores, *(pool.num_threads or cores for pool in _native_pools())]
    if (stated := os.getenv("OMP_NUM_THREADS", "")).isdigit():
        limits.append(int(stated))
    if joblib := sys.modules.get("joblib.parallel"):
        backend, n_jobs = joblib.get_active_backend()
        if backend.nesting_level:
            limits.append(1 if backend.uses_threads and "LokyProcess" not in _process_name() else cores)
        elif n_jobs is not None:
            limits.append(thread_count(n_jobs))
    return max(1, min(limits))


def _process_name() -> str:
    from multiprocessing import current_process

    return current_process().name


def thread_count(n_jobs: int | None, seconds: float = float("inf")) -> int:
    """How many threads to use for about `seconds` of work. Negative `n_jobs` counts back from all cores."""
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0; use None for all the cores that this process may use")
    if seconds < 2 * WORTH_A_THREAD_SECONDS:
        return 1
    if n_jobs is None:
        n_jobs = _outer_limit(_cores())
    elif n_jobs < 0:
        n_jobs = max(1, _cores() + 1 + n_jobs)
    return int(min(n_jobs, seconds / WORTH_A_THREAD_SECONDS))


def spans(count: int, threads: int, most: int) -> list[slice]:
    """Cut `range(count)` into even slices of at most `most`, the same number for each thread."""
    parts = min(count, -(-count // (max(most, 1) * threads)) * threads)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def run_all(work: Callable[[Task], Result], tasks: Sequence[Task], threads: int) -> list[Result]:
    """Do every task, on the calling thread and `threads - 1` others. An error or Ctrl-C drops the rest."""
    if threads == 1 or len(tasks) <= 1:
        return [work(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = list(reversed(range(len(tasks))))

    def drain() -> None:
        try:
            while True:
                try:
                    position = waiting.pop()
                except IndexError:
                    return
                results[position] = work(tasks[position])
        finally:
            waiting.clear()

    helpers = [_pool().submit(drain) for _ in range(min(threads, len(tasks)) - 1)]
    drain()
    for helper in helpers:
        # One that has not started has nothing left to do, and waiting for it could deadlock a nested call.
        if not helper.cancel():
            helper.result()
    return results
