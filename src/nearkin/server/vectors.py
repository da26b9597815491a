"""Rows of bare numbers, in CSV without a header or in JSON."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.server.calls import shown

Vectors = NDArray[np.float64]

# Parsing this many values holds the interpreter for about a hundredth of a second.
_VALUES_AT_ONCE = 1 << 17
_LEAST_ROWS = 16


def rows_at_once(values_per_row: int) -> int:
    return max(_LEAST_ROWS, _VALUES_AT_ONCE // values_per_row)


def csv_blocks(text: Iterable[str], width: int, rows: int, expected: str) -> Iterator[Vectors]:
    """Blocks of up to `rows` rows. `expected` says, in an error, why a row needs `width` values."""
    first, text = 1, iter(text)
    while lines := _next_lines(text, rows):
        if filled := [line for line in lines if not line.isspace()]:
            if (block := _parsed(filled, width)) is None:
                raise ValueError(_first_fault(lines, first, width, expected))
            yield block
        first += len(lines)


def _next_lines(text: Iterator[str], count: int) -> list[str]:
    try:
        return list(islice(text, count))
    except UnicodeError:
        raise ValueError("this is not UTF-8 text, nor in a charset that its content type names.") from None


def _parsed(lines: list[str], width: int) -> Vectors | None:
    try:
        block = np.loadtxt(lines, delimiter=",", comments=None, quotechar='"', ndmin=2)
    except ValueError:
        return None
    return block if block.shape == (len(lines), width) and np.isfinite(block).all() else None


def _first_fault(lines: list[str], first: int, width: int, expected: str) -> str:
    for number, line in enumerate(lines, first):
        if line.isspace() or _parsed([line], width) is not None:
            continue
        if (count := line.count(",") + 1) != width:
            return f"line {number} has {count:,} comma-separated values, but {expected}."
        for column, cell in enumerate(line.split(","), 1):
            if not cell.strip() or _parsed([cell], 1) is None:
                advice = " Leave out any header." if number == 1 else ""
                return (
                    f"line {number}, column {column}: {shown(cell.strip())} is not a finite number.{advice}"
                )
    return f"the quotation marks from line {first} on do not pair up."


def json_vector(values: Any, field: str) -> Vectors:
    """A JSON list of finite numbers, of any length."""
    if not isinstance(values, list):
        raise ValueError(f"{field} must be a list of numbers, not {shown(values)}.")
    if (vector := _numbers(values)) is None:
        at = next(at for at, value in enumerate(values) if _numbers([value]) is None)
        raise ValueError(f"{field}[{at}] must be a finite number, not {shown(values[at])}.")
    return vector


def _numbers(values: list[Any]) -> Vectors | None:
    try:
        vector = np.frombuffer(array("d", values))  # NumPy alone would take text and nested lists too
    except (TypeError, OverflowError):
        return None
    return vector if np.isfinite(vector).all() else None
