"""Opening a saved table model, and reading a file as that model expects it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nearkin import storage
from nearkin.cli.terminal import warn
from nearkin.files.options import Kind, ReadOptions
from nearkin.files.reading import TableReader
from nearkin.tables import restore

_READ_AS: dict[str, Kind] = {"number": "number", "date": "date", "category": "text", "ignored": "text"}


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


def classifies(model: Any) -> bool:
    return hasattr(model, "classes_")


def reader_for(
    model: Any,
    path: Path,
    options: ReadOptions,
    *,
    target: str | None = None,
    also: Iterable[str] = (),
    left_out: bool = False,
    partial: bool = False,
) -> TableReader:
    """A reader of the columns that the model uses, of its id column if that is there, and of those in `also`.

    With `left_out`, the columns that it only stores are read too. With `partial`, only `also` must be there.
    """
    schema, also = model.schema_, list(also)
    columns = {name: _READ_AS[kind] for name, kind in schema.kinds.items() if left_out or kind != "ignored"}
    if schema.id_column is not None:
        columns[schema.id_column] = "text"
    required = {*schema.used, *also}
    if target is not None:
        is_text = classifies(model) and model.classes_.dtype.kind not in "iuf"
        columns[target] = "text" if is_text else "number"
        required.add(target)
    for name in also:
        columns.setdefault(name, "text")
    return TableReader(path, columns, options, optional=columns.keys() - (set(also) if partial else required))


def target_of(model: Any, stated: str | None) -> str:
    if name := stated or model.target_name_:
        return str(name)
    raise ValueError("this model does not know the name of its target column. Give it with --target.")


@contextmanager
def about(source: object) -> Iterator[None]:
    """Put the name of a file before what a model says against its rows."""
    try:
        yield
    except storage.FileError:
        raise
    except (ValueError, TypeError) as error:
        raise ValueError(f"{source}: {error}") from None


def pass_on(notices: Iterable[Any]) -> None:
    for notice in notices:
        warn(notice.message)
