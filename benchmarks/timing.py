"""Timing contenders side by side, and printing the results as Markdown."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

# OpenMP and BLAS threads spin for a while after their work, and would slow whoever is timed next.
SETTLE_SECONDS = 0.12


def best_seconds(
    work: Callable[[], Any], budget: float = 0.5, most_runs: int = 15, repeat_under: float = 2
) -> tuple[float, Any]:
    """The fastest of as many runs as fit in the budget, and the result. A short run is always repeated."""
    time.sleep(SETTLE_SECONDS)
    times: list[float] = []
    while len(times) < most_runs and (sum(times) < budget or (len(times) < 2 and times[0] < repeat_under)):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def side_by_side(
    contenders: Mapping[str, Callable[[], Any]], budget: float = 0.5
) -> dict[str, tuple[float, Any]]:
    return {name: best_seconds(work, budget) for name, work in contenders.items()}


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs))


def duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= size:
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"
    return f"{float(f'{seconds * 1e6:.3g}'):g} µs"


def print_header(*columns: str) -> None:
    print()
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
