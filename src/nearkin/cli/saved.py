"""Opening a saved model or index."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nearkin import storage
from nearkin.cli.terminal import warn


def open_saved(path: Path) -> Any:
    """Like `nearkin.load`, but without the second that importing scikit-learn takes."""
    kind, state = storage.read(path)
    if kind not in ("Index", "AutoClassifier", "AutoRegressor"):
        raise ValueError(f"{path} holds a {kind!r}, not a model from 'nearkin fit' or an index.")
    with storage.refusing(path):
        if kind == "Index":
            from nearkin.index import Index

            return Index._from_state(state)
        from nearkin.tables import restore

        return restore(kind, state)


def is_index(saved: Any) -> bool:
    return not hasattr(saved, "schema_")


def row_count(saved: Any) -> int:
    return len(saved) if is_index(saved) else saved.n_rows_


def open_model(path: Path) -> Any:
    if is_index(model := open_saved(path)):
        raise ValueError(f"{path} holds a vector index, and this command needs a model from 'nearkin fit'.")
    return model


def open_index(path: Path) -> Any:
    if not is_index(index := open_saved(path)):
        raise ValueError(f"{path} holds a model of a table. Use 'nearkin predict' or 'nearkin explain'.")
    return index


@contextmanager
def editing(path: Path, opener: Callable[[Path], Any] = open_saved) -> Iterator[Any]:
    """Yield what the file holds, and save it unless there is an error. Other edits wait their turn."""
    with storage.locked(path):
        saved = opener(path)
        yield saved
        saved.save(path)


def target_of(model: Any, stated: str | None) -> str:
    if name := stated or model.target_name_:
        return str(name)
    raise ValueError("this model does not know the name of its target column. Give it with --target.")


def pass_on(notices: Iterable[Any]) -> None:
    for notice in notices:
        warn(notice.message)
