"""Everything that an index is made from, or searched with: vectors or texts, with ids and metadata."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.files.errors import about
from nearkin.files.formats import decoded, text_errors
from nearkin.files.layout import listed
from nearkin.files.options import BadFile, Kind, ReadOptions, quoted
from nearkin.files.reading import name_of, opened, warn_of
from nearkin.files.vector_tables import Table, Wanted
from nearkin.files.vectors import Role, holds_an_array, read_array, read_npy

USUAL_ID_COLUMN = "id"


@dataclass(frozen=True)
class Layout:
    """Where the parts of a collection are."""

    text: str | None = None
    vectors: str | None = None  # a column, or an array's name
    id_column: str | None = None
    usual_id_column: str | None = USUAL_ID_COLUMN  # gives the ids if it is there and nothing else does
    ids_file: Path | None = None
    metadata_file: Path | None = None
    drop: Sequence[str] = ()
    category: Sequence[str] = ()
    # Columns that are known from before, and that the file may lack.
    known: Mapping[str, Kind] = field(default_factory=dict)
    known_dropped: Sequence[str] = ()
    with_metadata: bool = True
    role: Role = "train"
    scratch: Path | None = None  # the folder for a copy that is too large for memory


class Collection(NamedTuple):
    name: str
    vectors: NDArray[Any] | None  # None where there are texts to embed
    texts: list[str] | None
    numbers: NDArray[np.int64]  # each row's place in the file, from 0
    ids: pl.Series | None
    id_column: str | None
    metadata: pl.DataFrame
    metric: str | None

    def numbered_if_need_be(self) -> "Collection":
        """If the ids do not tell the rows apart, they become metadata."""
        if self.ids is None or self.ids.drop_nulls().n_unique() == len(self.ids):
            return self
        problem = f"column {quoted(self.ids.name)} has blanks or repeats"
        warn_of(f"{self.name}: {problem}, so the rows are numbered instead. Name other ids with --id.")
        return self._replace(ids=None, id_column=None, metadata=self.metadata.with_columns(self.ids))


def read_collection(
    path: Path,
    layout: Layout,
    options: ReadOptions,
    progress: Callable[[float], None] = lambda share: None,
) -> Collection:
    """Read an array file and its companions, or a table."""
    if layout.text and (layout.vectors or holds_an_array(path)):
        raise ValueError("--text embeds a column of a table. Leave it out for ready-made vectors.")
    if layout.id_column and layout.ids_file:
        raise ValueError("give the ids with --id or with --ids, not both.")
    if clash := {layout.text, layout.vectors, layout.id_column}.intersection(layout.drop):
        raise ValueError(f"the column {clash.pop()!r} is needed, so it cannot be dropped.")
    vectors = metric = table = None
    if holds_an_array(path):
        with about(path):
            vectors, metric = read_array(path, layout.vectors, layout.role, layout.scratch)
        name, count = str(path), len(vectors)
        if layout.metadata_file:
            table = Table(layout.metadata_file, _wanted(layout, None), options)
            _check_count(table.name, table.height, "rows below its header", name, count)
        elif layout.id_column:
            raise ValueError(f"{path} has no columns. Give a table with --metadata, or a list with --ids.")
    elif layout.metadata_file:
        raise ValueError(f"--metadata goes with an array file. The metadata of {path} is its other columns.")
    else:
        table = Table(path, _wanted(layout, layout.text or layout.vectors), options)
        name, count = table.name, table.height
        if not layout.text:
            vectors = table.take_vectors(layout.vectors or _vector_column(table), layout.scratch, progress)
    if table and table.left_out and layout.with_metadata:
        warn_of(f"{table.name}: left out {listed(table.left_out, 'and')}, because metadata is single values.")
    frame = pl.DataFrame() if table is None else table.frame
    ids, id_column = None, layout.id_column or layout.usual_id_column
    if layout.ids_file:
        ids = _read_ids(layout.ids_file, options.encoding)
        _check_count(str(layout.ids_file), len(ids), "ids", name, count)
    elif id_column in frame.columns:
        ids = frame[id_column]
        frame = frame if id_column == layout.text else frame.drop(id_column)
    elif layout.id_column:
        raise ValueError(f"{name}: column {quoted(layout.id_column)} holds vectors, not ids.")
    id_column = None if ids is None or layout.ids_file else id_column
    found = Collection(name, vectors, None, np.arange(count), ids, id_column, frame, metric)
    return _with_texts(found, layout.text) if layout.text else found


def read_lines(path: Path, encoding: str) -> list[str]:
    """The lines of a text file or of standard input that are not empty, trimmed."""
    with opened(path) as stream, about(name_of(path)), text_errors(encoding):
        if lines := [line.strip() for line in decoded(stream, encoding) if line.strip()]:
            return lines
        raise BadFile("it is empty.")


def _wanted(layout: Layout, content: str | None) -> Wanted:
    usual = None if layout.id_column or layout.ids_file else layout.usual_id_column
    required = [name for name in (content, layout.id_column, *layout.category, *layout.drop) if name]
    kinds: dict[str, Kind | None] = dict.fromkeys([*layout.known_dropped, *filter(None, [usual])], "text")
    kinds = {**layout.known, **kinds, **dict.fromkeys(required, "text")}
    skip = {*layout.drop, *(set(layout.known_dropped) - set(required))}
    return Wanted(kinds, kinds.keys() - set(required), skip, others=layout.with_metadata or content is None)


def _check_count(source: str, found: int, what: str, name: str, count: int) -> None:
    if found != count:
        raise ValueError(f"{source} has {found:,} {what}, and {name} has {count:,} rows. They must match.")


def _vector_column(table: Table) -> str:
    found = table.vector_columns
    if len(found) > 1:
        raise ValueError(f"{table.name}: {listed(found, 'and')} hold vectors. Choose one with --vectors.")
    if not found:
        raise ValueError(
            f"{table.name}: no column holds vectors such as [0.5, 0.25]; it has "
            f"{listed(table.frame.columns or ['none'], 'and')}. To embed one, pass --text COLUMN. "
            "A vector on each line needs plain decimal numbers, and no header."
        )
    return found[0]


def _read_ids(path: Path, encoding: str) -> pl.Series:
    if path.suffix.lower() != ".npy":
        return pl.Series(read_lines(path, encoding), dtype=pl.String)
    with about(path):
        ids = read_npy(path)
        if ids.ndim != 1 or ids.dtype.kind not in "iuU":
            raise BadFile(
                f"ids are a list of integers or text, and this is {ids.dtype} of shape {ids.shape}."
            )
    return pl.Series(ids.tolist())


def _with_texts(found: Collection, column: str) -> Collection:
    """Without the rows that have no text."""
    if column not in found.metadata.columns:
        raise ValueError(f"{found.name}: column {quoted(column)} holds vectors, not text.")
    texts = found.metadata[column].cast(pl.String)
    filled = (texts.str.strip_chars() != "").fill_null(False)
    if not filled.any():
        raise ValueError(f"{found.name}: column {quoted(column)} is blank in every row.")
    if len(blank := (~filled).arg_true()):
        note = f"skipped {len(blank):,} of the rows, first row {blank[0]}, for a blank {quoted(column)}."
        warn_of(f"{found.name}: {note}")
    return found._replace(
        texts=texts.filter(filled).to_list(),
        numbers=found.numbers[filled.to_numpy()],
        ids=None if found.ids is None else found.ids.filter(filled),
        metadata=found.metadata.with_columns(texts).filter(filled),
    )
