"""Telling the caller how far a fit has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Progress = Callable[[str, float], None]

_QUIET_SECONDS = 2.0


@contextmanager
def reporting(setting: Any) -> Iterator[Progress]:
    """The caller's own function, or a bar on standard error that appears once a fit has proved long."""
    if callable(setting):
        yield setting
        return
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    wanted = watched if setting is None else bool(setting)
    due = time.monotonic() + (_QUIET_SECONDS if setting is None else 0)
    bars: list[Any] = []

    def report(stage: str, fraction: float) -> None:
        if not wanted or time.monotonic() < due:
            return
        if not bars:
            from rich import console, progress

            bars.append(progress.Progress(console=console.Console(stderr=True), transient=setting is None))
            bars[0].add_task(stage, total=1.0)
            bars[0].start()
        bars[0].update(bars[0].task_ids[0], description=stage, completed=fraction)

    try:
        yield report
    finally:
        for bar in bars:
            bar.stop()
