"""What `nearkin add` and `nearkin remove` do to a vector index."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from nearkin.cli.index_options import DROPPED, ID_COLUMN
from nearkin.cli.terminal import Progress
from nearkin.explanations.wording import counted
from nearkin.files.collection import USUAL_ID_COLUMN, Layout, read_collection
from nearkin.files.conditions import TRUTHS, filter_from
from nearkin.files.errors import about
from nearkin.files.options import Kind, ReadOptions
from nearkin.files.vectors import holds_an_array
from nearkin.index.cells import BOOLEANS, NUMBERS, TEXT, TIMES
from nearkin.text import Embedder, text_column

_READ_AS: dict[str, Kind] = {NUMBERS: "number", TIMES: "date", TEXT: "text", BOOLEANS: "text"}


def add_to_index(
    index: Any, source: Path, layout: Layout, model: str | None, reading: ReadOptions, show: Progress
) -> str:
    """Read a file as the index's own source was read, add its rows, and say what was done."""
    id_column, stored_text = index.notes.get(ID_COLUMN), text_column(index)
    layout = replace(
        layout,
        text=layout.text or (None if layout.vectors or holds_an_array(source) else stored_text),
        usual_id_column=id_column or (None if USUAL_ID_COLUMN in index.columns else USUAL_ID_COLUMN),
        known={name: _READ_AS[kind] for name, kind in index.column_kinds.items() if kind in _READ_AS},
        known_dropped=index.notes.get(DROPPED, ()),
    )
    rows = read_collection(source, layout, reading, progress=lambda share: show("reading", share))
    if rows.ids is None and (id_column or index.id_type is str):
        needed = f"a column {id_column!r}" if id_column else "ids"
        raise ValueError(f"{rows.name}: the rows of this index need {needed}. Name them with --id or --ids.")
    with about(rows.name):
        ids = None if rows.ids is None else _ids_like(index, rows.ids.to_list())
    vectors, metadata = rows.vectors, _with_truths(rows.metadata, index.column_kinds)
    if rows.texts:
        embedder = Embedder.of(index, model)
        embedder.mark(index, stored_text)
        vectors = embedder.passages(rows.texts, lambda share: show("embedding", share))
        if stored_text and layout.text != stored_text:
            metadata = metadata.drop(stored_text, strict=False).rename({str(layout.text): stored_text})
    show("adding", None)
    before = len(index)
    with about(rows.name):
        ids = index.add(vectors, ids, metadata if metadata.width else None)
    added = len(index) - before
    detail = f", with ids from {ids[0]}" if rows.ids is None else f" and replaced {len(ids) - added:,}"
    return f"Added {counted(added, 'row')}{detail}."


def remove_from_index(index: Any, ids: Sequence[str], where: Sequence[str]) -> None:
    index.remove(_ids_like(index, ids) if ids else index.select(filter_from(where, index.column_kinds)))


def _ids_like(index: Any, given: Sequence[Any]) -> list[Any]:
    """Ids as integers where the index's are, and as text where those are text."""
    if not len(index):
        return list(given)
    if index.id_type is str:
        return [str(each) if isinstance(each, int) else each for each in given]
    for each in given:
        if isinstance(each, str) and not re.fullmatch(r"0|-?[1-9][0-9]*", each):
            raise ValueError(f"the ids of this index are integers, unlike {each!r}.")
    return [int(each) if isinstance(each, str) else each for each in given]


def _with_truths(metadata: pl.DataFrame, kinds: dict[str, str]) -> pl.DataFrame:
    """Read "true" and "false" in the columns where the index has Booleans."""
    for column in metadata.select(pl.col(pl.String)):
        words = column.str.to_lowercase()
        if kinds.get(column.name) == BOOLEANS and words.is_in(list(TRUTHS)).all():
            metadata = metadata.with_columns(words.replace_strict(TRUTHS, return_dtype=pl.Boolean))
    return metadata
