"""The rows of a request, as a table that a model takes."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.files.expected import reader_for
from nearkin.files.formats import SEPARATORS
from nearkin.files.layout import HEADER_WITHIN, match_columns
from nearkin.files.options import BadFile, ReadOptions
from nearkin.server.calls import Call, check_count, shown
from nearkin.server.options import MOST_OTHER_COLUMNS

_NUMBERS = {int, float, type(None)}
_CELLS = {str, bool, *_NUMBERS}
_PLAIN = {
    "number": re.compile(r"-?[0-9]{1,20}(\.[0-9]+)?"),
    "date": re.compile(r"(19|20)[0-9]{2}-[0-9]{2}-[0-9]{2}"),
}
_PLAIN_TEXT = re.compile(r"[!#-~]+( [!#-~]+)*")  # ASCII with no quotation marks or stray spaces
_COMMAND_LINE_OPTION = re.compile(r"--(decimal|dates) ")


def json_table(rows: list[Any], schema: Any, left_out: bool) -> dict[str, NDArray[Any]]:
    """With `left_out`, the columns that the model only stores are read too."""
    if not rows:
        raise ValueError("rows is empty.")
    rows = named_rows(rows, schema, left_out)
    given = [name for name in _optional(schema, left_out) if any(row.get(name) is not None for row in rows)]
    return table_of(rows, [*schema.used, *given], schema)


def _optional(schema: Any, left_out: bool) -> list[str]:
    stored = [name for name, kind in schema.kinds.items() if kind == "ignored"] if left_out else []
    return stored if schema.id_column is None else [*stored, schema.id_column]


def named_rows(rows: list[Any], schema: Any, left_out: bool) -> list[dict[str, Any]]:
    """Rows with the model's spelling of its columns.

    Each must name every column in use, so that a mistyped name is never taken for a blank.
    """
    optional = _optional(schema, left_out)
    used, every = set(schema.used), {*schema.used, *optional}
    spellings: dict[tuple[str, ...], dict[str, int]] = {}

    def named(number: int, row: Any) -> dict[str, Any]:
        if type(row) is list and not schema.named and len(row) == len(schema.names):
            return dict(zip(schema.names, row, strict=True))
        if type(row) is not dict:
            raise ValueError(f"rows[{number}] must be an object, a key for each column, not {shown(row)}.")
        if row.keys() >= every or row.keys() == used:
            return row
        if (keys := tuple(row)) not in spellings:
            try:
                spellings[keys] = match_columns(keys, [*schema.used, *optional], optional, False)
            except BadFile as error:
                raise ValueError(f"rows[{number}]: {error} For a blank, give null.") from None
        return {name: row[keys[at]] for name, at in spellings[keys].items()}

    return [named(number, row) for number, row in enumerate(rows)]


def table_of(rows: list[dict[str, Any]], names: list[str], schema: Any) -> dict[str, NDArray[Any]]:
    return {
        name: _column([row.get(name) for row in rows], name, schema.kinds.get(name) == "number")
        for name in names
    }


def _column(cells: list[Any], name: str, holds_numbers: bool) -> NDArray[Any]:
    types = set(map(type, cells))
    if holds_numbers and types <= _NUMBERS:
        with suppress(OverflowError):
            return np.array(cells, np.float64)
    if wrong := types - (_CELLS - {bool} if holds_numbers else _CELLS):
        number = next(number for number, cell in enumerate(cells) if type(cell) in wrong)
        expected = "a number" if holds_numbers else "a single value"
        raise ValueError(f"rows[{number}]: column {name!r} must be {expected}, not {shown(cells[number])}.")
    return np.array(cells, object)


def plain_csv_row(call: Call, model: Any) -> list[dict[str, Any]]:
    """The one row of a CSV that leaves nothing to interpret, or else no rows.

    The full reader takes many times as long as the prediction itself.
    """
    schema, lines = model.schema_, call.text().read().removesuffix("\n").split("\n")
    if len(lines) != 2:
        return []
    names, cells = (line.split(",") for line in lines)
    row: dict[str, Any] = dict(zip(names, cells, strict=True))
    if len(row) < len(names) or not any(cells) or not row.keys() <= {*schema.names, model.target_name_}:
        return []
    for name, cell in row.items():
        kind = schema.kinds.get(name)
        if cell and not _PLAIN.get(kind, _PLAIN_TEXT).fullmatch(cell):
            return []
        row[name] = None if not cell else float(cell) if kind == "number" else cell
    return [row]


def csv_table(
    call: Call, model: Any, options: ReadOptions, left_out: bool, most_rows: int, note: Callable[[str], None]
) -> pl.DataFrame:
    """Read as the command line reads a file."""
    try:
        text = call.text().read()
    except UnicodeError:
        raise ValueError(
            "the body is not UTF-8 text. Name its encoding, as in Content-Type: text/csv; charset=cp1252"
        ) from None
    if "\0" in text:  # the reader would unpack a workbook, far past the limit on a body
        raise ValueError("the body is not CSV text. If it is Unicode text, add charset=utf-16 to its type.")
    widest = max(
        line.count(mark) for line in text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN] for mark in SEPARATORS
    )
    check_count(widest + 1, len(model.schema_.names) + MOST_OTHER_COLUMNS, "columns")
    blocks, count = [], 0
    try:
        for block in reader_for(model, text.encode(), options, left_out=left_out, note=note).blocks():
            check_count(count := count + len(block), most_rows, "rows")
            blocks.append(block)
    except ValueError as error:
        raise ValueError(_COMMAND_LINE_OPTION.sub(r"?\1=", str(error))) from None
    return pl.concat(blocks)
