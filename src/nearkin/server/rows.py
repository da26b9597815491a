"""The rows of a request, as a table that a model takes."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.files.expected import reader_for
from nearkin.files.layout import match_columns
from nearkin.files.options import BadFile, ReadOptions
from nearkin.server.calls import Call, check_count, shown

_NUMBERS = {int, float, type(None)}
_CELLS = {str, bool, *_NUMBERS}
_COMMAND_LINE_OPTION = re.compile(r"--(decimal|dates) ")


def json_table(rows: list[Any], schema: Any, left_out: bool) -> dict[str, NDArray[Any]]:
    """Each row must name every column in use, so that a mistyped name is never taken for a blank.

    With `left_out`, the columns that the model only stores are read too.
    """
    if not rows:
        raise ValueError("rows is empty.")
    optional = [name for name, kind in schema.kinds.items() if left_out and kind == "ignored"]
    optional += [schema.id_column] if schema.id_column is not None else []
    names = {*schema.used, *optional}
    spellings: dict[tuple[str, ...], dict[str, int]] = {}

    def respelled(number: int, row: Any) -> dict[str, Any]:
        if type(row) is list and not schema.named and len(row) == len(schema.names):
            return dict(zip(schema.names, row, strict=True))
        if type(row) is not dict:
            raise ValueError(
                f"rows[{number}] must be an object with a key for each column, not {shown(row)}."
            )
        if (keys := tuple(row)) not in spellings:
            try:
                spellings[keys] = match_columns(keys, [*schema.used, *optional], optional, False)
            except BadFile as error:
                problem = str(error).replace("The file has", "It has")
                raise ValueError(f"rows[{number}]: {problem} For a blank, give null.") from None
        return {name: row[keys[at]] for name, at in spellings[keys].items()}

    used = set(schema.used)
    rows = [
        row if type(row) is dict and (row.keys() == used or row.keys() >= names) else respelled(number, row)
        for number, row in enumerate(rows)
    ]
    columns = {name: [row.get(name) for row in rows] for name in [*schema.used, *optional]}
    return {
        name: _column(cells, name, schema.kinds.get(name) == "number")
        for name, cells in columns.items()
        if name in used or cells.count(None) < len(cells)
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
    blocks, count = [], 0
    try:
        for block in reader_for(model, text.encode(), options, left_out=left_out, note=note).blocks():
            check_count(count := count + len(block), most_rows, "rows")
            blocks.append(block)
    except ValueError as error:
        raise ValueError(_COMMAND_LINE_OPTION.sub(r"?\1=", str(error))) from None
    return pl.concat(blocks)
