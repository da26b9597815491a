"""Reading a file as a fitted model expects it."""

from collections.abc import Callable, Iterable
from typing import Any

from nearkin.files.options import Kind, ReadOptions
from nearkin.files.reading import Source, TableReader

_READ_AS: dict[str, Kind] = {"number": "number", "date": "date", "category": "text", "ignored": "text"}


def classifies(model: Any) -> bool:
    return hasattr(model, "classes_")


def reader_for(
    model: Any,
    source: Source,
    options: ReadOptions,
    *,
    target: str | None = None,
    also: Iterable[str] = (),
    left_out: bool = False,
    partial: bool = False,
    note: Callable[[str], None] | None = None,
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
    optional = columns.keys() - (set(also) if partial else required)
    return TableReader(source, columns, options, optional=optional, note=note)
