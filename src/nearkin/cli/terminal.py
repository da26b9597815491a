"""Results go to standard output; progress and warnings to standard error."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nearkin.explanations.wording import printable

Progress = Callable[[str, float | None], None]


def say(text: str = "") -> None:
    print(printable(text))


def say_json(data: object) -> None:
    print(json.dumps(data, allow_nan=False))


def warn(text: str) -> None:
    print("Warning:", printable(text), file=sys.stderr)


def complain(text: str) -> None:
    print("Error:", printable(text), file=sys.stderr)


@contextmanager
def progress_bar(wanted: bool = True) -> Iterator[Progress]:
    """Yield a function that takes what is being done and the share that is done, if that is known."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda stage, share: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def show(stage: str, share: float | None) -> None:
            # A bar that reaches its total stops its clock, though another stage may follow.
            bar.tasks[0].total = None if share is None else 1.001  # `update` cannot make it unknown again
            bar.update(task, description=stage[:1].upper() + stage[1:], completed=share or 0)

        yield show
