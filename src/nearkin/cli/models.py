"""Opening a saved table model."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nearkin import storage
from nearkin.cli.terminal import warn
from nearkin.tables import restore


def open_model(path: Path) -> Any:
    """Like `nearkin.load`, but without the second that importing scikit-learn takes."""
    kind, state = storage.read(path)
    if kind == "Index":
        raise ValueError(f"{path} holds a vector index, and this command needs a model from 'nearkin fit'.")
    with storage.refusing(path):
        return restore(kind, state)


@contextmanager
def editing(path: Path) -> Iterator[Any]:
    """Yield the model, and save it unless there is an error. Other edits wait their turn."""
    with storage.locked(path):
        model = open_model(path)
        yield model
        model.save(path)


def target_of(model: Any, stated: str | None) -> str:
    if name := stated or model.target_name_:
        return str(name)
    raise ValueError("this model does not know the name of its target column. Give it with --target.")


def pass_on(notices: Iterable[Any]) -> None:
    for notice in notices:
        warn(notice.message)
