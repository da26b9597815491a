"""The language of `where=`."""

import operator
from collections.abc import Collection, Mapping
from datetime import datetime
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.index.cells import BLANK, NUMBERS, TEXT, TIMES, Cells, cells_of
from nearkin.index.columns import Column

_BOUNDS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_PLAIN = {str, int, float, bool, type(None)}


def fingerprint(condition: Any) -> tuple[Any, ...]:
    """Equal for filters that mean the same. Raises TypeError for one that is not worth remembering."""
    kind = type(condition)
    if kind in _PLAIN:
        return kind, condition
    if kind is dict:
        return kind, tuple([(name, fingerprint(part)) for name, part in condition.items()])
    if kind in (list, set, frozenset, tuple):
        return kind, tuple(condition), frozenset(map(type, condition))
    return kind, condition


def matching(where: Any, columns: Mapping[str, Column], count: int) -> NDArray[np.bool_]:
    """Which of the stored rows meet every condition."""
    if not isinstance(where, Mapping):
        raise TypeError(f"where must be a dict such as {{'language': 'en'}}, not {type(where).__name__}")
    matches = np.ones(count, bool)
    for name, condition in where.items():
        if name in columns:
            matches &= _meeting(condition, columns[name], f"where[{name!r}]")
        elif count or columns:
            near = get_close_matches(str(name), list(columns), 1)
            advice = f"did you mean {near[0]!r}?" if near else f"the columns are {list(columns)}"
            raise ValueError(f"there is no metadata column {name!r}; {advice}")
    return matches


def _meeting(condition: Any, column: Column, title: str) -> NDArray[np.bool_]:
    if isinstance(condition, range) and condition.step == 1:
        condition = {">=": condition.start, "<": condition.stop}
    if not isinstance(condition, Mapping):
        return _among(condition, column, title)
    matches = np.ones(len(column.present.values), bool)
    for sign, operand in condition.items():
        if sign == "!=":
            matches &= ~_among(operand, column, title)
        elif sign in _BOUNDS:
            matches &= _bounded(_BOUNDS[sign], operand, column, title)
        else:
            raise ValueError(
                f"{title} uses {sign!r}; the comparisons are {', '.join(map(repr, _BOUNDS))} and '!='"
            )
    return matches


def _comparable(operands: Any, column: Column, title: str) -> Cells:
    cells = cells_of(operands, title)
    if (cells.kind, column.kind) == (TEXT, TIMES):
        try:
            return cells_of(list(map(datetime.fromisoformat, cells.values)), title).spread(cells.present)
        except ValueError:
            raise ValueError(
                f"{title} needs a time, or text such as '2024-03-31' or '2024-03-31T12:00'"
            ) from None
    if BLANK not in (cells.kind, column.kind) and cells.kind != column.kind:
        raise TypeError(f"{title} gives {cells.kind}, but that column holds {column.kind}")
    return cells


def _among(wanted: Any, column: Column, title: str) -> NDArray[np.bool_]:
    if isinstance(wanted, tuple) and len(wanted) == 2 and column.kind in (NUMBERS, TIMES):
        low, high = wanted
        raise ValueError(
            f"{title} is ambiguous: write [{low!r}, {high!r}] for these two values, "
            f"or {{'>=': {low!r}, '<=': {high!r}}} for a range"
        )
    if isinstance(wanted, str | bytes) or not (isinstance(wanted, Collection) or hasattr(wanted, "__len__")):
        wanted = [wanted]
    cells = _comparable(wanted if hasattr(wanted, "__array__") else list(wanted), column, title)
    values, present = column.values.values, column.present.values
    choices = cells.values
    if column.kind == TEXT:
        codes = column.words.codes
        choices = np.array([codes[word] for word in choices.tolist() if word in codes], np.int32)
    if column.kind == BLANK or not len(choices):
        matches = np.zeros(len(values), bool)
    else:
        # Up to a few dozen choices, "sort" just compares with each, which is fastest.
        matches = np.isin(values, choices, kind="sort" if len(choices) <= 8 else None) & present
    return matches if cells.present.all() else matches | ~present


def _bounded(compare: Any, operand: Any, column: Column, title: str) -> NDArray[np.bool_]:
    cells = _comparable([operand], column, title)
    if cells.kind == BLANK:
        raise ValueError(f"{title} has a blank bound; leave that bound out")
    values, present, bound = column.values.values, column.present.values, cells.values[0]
    if column.kind == BLANK or not present.any():
        return np.zeros(len(values), bool)
    if column.kind == TEXT:
        return compare(np.array(column.words.words, object), cells.values)[values] & present
    return compare(values, bound) & present
