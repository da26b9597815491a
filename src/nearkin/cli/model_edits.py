"""What `nearkin add` does to a table model."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

import polars as pl

from nearkin.cli.saved import target_of
from nearkin.explanations.wording import counted, series
from nearkin.files.errors import about
from nearkin.files.expected import reader_for
from nearkin.files.layout import plain
from nearkin.files.options import ReadOptions
from nearkin.report.stored import stored_frame


def add_to_model(
    model: Any, table: Path, target: str | None, numbered_by: str | None, reading: ReadOptions
) -> str:
    """Store or correct the rows of a file, and say what was done."""
    target, own_id = target_of(model, target), model.schema_.id_column
    if own_id and numbered_by not in (None, own_id):
        raise ValueError(f"the rows of this model are named by {own_id!r}, so --id is not needed.")
    id_column = own_id or numbered_by
    ids = [id_column] if id_column else []
    reader = reader_for(model, table, reading, target=target, also=ids, left_out=True, partial=bool(ids))
    rows, before = reader.read(), model.n_rows_
    with about(reader.name):
        if id_column:
            rows = _completed(model, rows, id_column, target, reader.unread)
        model.add(rows, target)
        skipped = sum(len(notice.rows) for notice in model.notices_ if notice.kind == "blank_labels")
        if renumbered := None if own_id else numbered_by:
            model.remove(rows[renumbered])
    added = model.n_rows_ - before
    corrected = len(rows) - skipped - added
    numbers = f", which now have the numbers from {model.ids_[-corrected]}" if renumbered else ""
    return f"Added {counted(added, 'row')} and corrected {corrected:,}{numbers}."


def _completed(
    model: Any, rows: pl.DataFrame, id_column: str, target: str, unread: list[str]
) -> pl.DataFrame:
    """The rows, with each column that they lack taken from the stored row of the same id."""
    ids = pl.Series(list(map(str, model.ids_.tolist())))
    places = rows[id_column].replace_strict(ids, pl.int_range(len(ids), eager=True), default=None)
    lacking = [name for name in [*model.schema_.used, target] if name not in rows.columns]
    by_plain = {plain(name): name for name in lacking}
    for name in unread:
        # Passing over a misspelt column would lose the very correction that was meant.
        if near := get_close_matches(plain(name), by_plain, n=1, cutoff=0.7):
            raise ValueError(
                f"the model has no column {name!r}. Rename it to {by_plain[near[0]]!r}, or delete it."
            )
    numbered = model.schema_.id_column is None
    if places.has_nulls() and (lacking or numbered):
        unknown = rows[id_column].filter(places.is_null())[0]
        needs = f" A new row also needs {series(list(map(repr, lacking)), 4)}." if not numbered else ""
        raise ValueError(f"no stored row has the id {unknown or ''!r}, so nothing was changed.{needs}")
    if numbered and places.is_duplicated().any():
        raise ValueError(f"row {rows[id_column].filter(places.is_duplicated())[0]} is named twice.")
    if rows.width == 1:
        raise ValueError(
            f"it has none of the model's columns but the id. To correct outcomes, add {target!r}."
        )
    stored = stored_frame(model).with_columns(pl.Series(target, model.targets_.tolist()))
    filled = []
    for column in stored.select(pl.all().gather(places)):
        if column.name not in rows.columns:
            filled.append(column)
        elif lacking or (numbered and column.name == target):
            filled.append(rows[column.name].fill_null(column.cast(rows[column.name].dtype)))
    return rows.with_columns(filled)
