"""Which columns a model reads, and as what."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.tables.columns import (
    BLANK,
    BLANK_WORDS,
    Raw,
    Text,
    as_dates,
    as_numbers,
    as_seconds,
    as_text,
    number_in,
    seconds_in,
)
from nearkin.tables.notices import Notice, listed
from nearkin.tables.table import Table

KINDS = ("number", "date", "category", "ignored")

_CODE = re.compile(r"0\d+|\d{16,}")  # digits that would not survive being read as a number
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index|idx))$|[a-z]I[Dd]$")
_ROWS_TO_JUDGE = 20  # in fewer rows than this, it means nothing that all cells differ


class Column(NamedTuple):
    """How one column is read.

    Attributes
    ----------
    name : str
    kind : {"number", "date", "category", "ignored"}
        An ignored column is kept for display, but plays no part in a prediction.
    reason : str
        Why it is ignored.
    blanks : tuple of str
        Stray words among its numbers or dates, which are read as blanks.
    """

    name: str
    kind: str
    reason: str = ""
    blanks: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Cells:
    """Rows as a schema reads them."""

    numbers: NDArray[np.floating]  # a column for each of `Schema.numeric`; dates are in seconds
    texts: dict[str, Text]

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Any) -> "Cells":
        return Cells(self.numbers[rows], {name: text.take(rows) for name, text in self.texts.items()})

    def followed_by(self, other: "Cells") -> "Cells":
        texts = {name: text.followed_by(other.texts[name]) for name, text in self.texts.items()}
        return Cells(np.concatenate([self.numbers, other.numbers]), texts)


@dataclass(frozen=True)
class Schema:
    """The columns of the table that a model was fitted on.

    Attributes
    ----------
    columns : tuple of Column
        All but the id and the target, in the table's order.
    id_column, same, time : str or None
        The columns with those roles.
    names : tuple of str
        `columns` and the id column, in the order in which an array gives them.
    named : bool
        Whether the table had column names.
    """

    columns: tuple[Column, ...]
    id_column: str | None
    same: str | None
    time: str | None
    names: tuple[str, ...]
    named: bool

    @cached_property
    def used(self) -> list[str]:
        """The names of the columns that new rows must have."""
        return [column.name for column in self.columns if column.kind != "ignored"]

    @cached_property
    def numeric(self) -> dict[str, int]:
        """The position in `Cells.numbers` of each number or date column."""
        names = (column.name for column in self.columns if column.kind in ("number", "date"))
        return {name: position for position, name in enumerate(names)}

    @cached_property
    def kinds(self) -> dict[str, str]:
        return {column.name: column.kind for column in self.columns}

    @cached_property
    def _all_numbers(self) -> bool:
        return all(self.kinds.get(name) == "number" for name in self.names)

    def aligned(self, table: Table, owner: str) -> Table:
        """The table, with the schema's names if it has none of its own or the schema had none."""
        if table.named and (self.named or all(table.find(name) for name in self.used)):
            return table
        if len(table.names) != len(self.names):
            raise ValueError(
                f"X has {len(table.names)} features, but {owner} is expecting "
                f"{len(self.names)} features as input"
            )
        return Table(list(self.names), table.height, table.column_at, True, table.block)

    def read(self, table: Table, ignored: bool = True) -> Cells:
        """Read an aligned table. Ignored columns are blank if it lacks them, and absent unless `ignored`."""
        if table.block is not None and self._all_numbers:
            return Cells(np.array(table.block, np.result_type(table.block, np.float32), order="C"), {})
        numbers = np.empty((len(self.numeric), table.height))
        texts = {}
        for name, kind, _, blanks in self.columns:
            if kind == "category":
                texts[name] = as_text(table[table.require(name, self.kinds)])
            elif kind != "ignored":
                convert = as_numbers if kind == "number" else as_seconds
                numbers[self.numeric[name]] = convert(table[table.require(name, self.kinds)], name, blanks)
            elif ignored:
                found = table.find(name)
                texts[name] = (
                    as_text(table[found]) if found else Text(np.full(table.height, BLANK, np.int32), [])
                )
        return Cells(np.ascontiguousarray(numbers.T), texts)

    def shown(self, cells: Cells, rows: Any = slice(None)) -> dict[str, NDArray[Any]]:
        """Some rows in their original values, column by column."""
        numbers = np.array(cells.numbers[rows])
        shown: dict[str, NDArray[Any]] = {}
        for name, kind in self.kinds.items():
            if name in self.numeric:
                values = numbers[:, self.numeric[name]]
                shown[name] = as_dates(values) if kind == "date" else values
            else:
                shown[name] = cells.texts[name].cells(rows)
        return shown

    def notices(self) -> list[Notice]:
        found = []
        for name, kind, reason, blanks in self.columns:
            if kind == "ignored":
                found.append(Notice("left_out", name, f"column {name!r} is left out: {reason}"))
            if blanks:
                message = f"column {name!r} holds {kind}s, so {listed(blanks)} is read as a blank"
                found.append(Notice("words_as_blanks", name, message))
        return found


def infer_schema(
    table: Table,
    target: str | None = None,
    id_column: Any = None,
    same: Any = None,
    time: Any = None,
    kinds: Mapping[Any, str] | None = None,
) -> Schema:
    """Decide what each column holds. `kinds` overrules the decision for the columns it names."""
    id_column, same, time = (
        None if name is None else table.require(name) for name in (id_column, same, time)
    )
    roles = [name for name in (target, id_column, same, time) if name is not None]
    if len(set(roles)) < len(roles):
        raise ValueError("the target, id_column, same and time must be different columns")
    stated = {table.require(name): kind for name, kind in (kinds or {}).items()}
    for name, kind in stated.items():
        if kind not in (*KINDS, "ignore"):
            raise ValueError(f"the kind of {name!r} must be number, date, category or ignore, not {kind!r}")
    names = tuple(name for name in table.names if name != target)
    columns = []
    for name in names:
        if name == id_column:
            continue
        if name == same:
            column = Column(name, "category")
        elif name in stated:
            ignored = stated[name].startswith("ignore")
            column = Column(name, "ignored", "as asked") if ignored else Column(name, stated[name])
        elif table.block is not None:
            column = Column(name, "number")
        else:
            column = _judged(name, table[name], name in table.categorical, name == time or not table.named)
        if name == time and column.kind not in ("number", "date"):
            raise ValueError(f"the time column {name!r} must hold numbers or dates such as 2024-04-03")
        columns.append(column)
    if not any(column.kind != "ignored" and column.name != same for column in columns):
        reasons = "".join(f"; {column.name!r}: {column.reason}" for column in columns[:5] if column.reason)
        advice = ". To use one anyway, state its kind" if reasons else ""
        raise ValueError(f"no column is left to measure distances with{reasons}{advice}")
    return Schema(tuple(columns), id_column, same, time, names, table.named)


def _judged(name: str, raw: Raw, categorical: bool, may_count: bool) -> Column:
    if isinstance(raw, np.ndarray) and raw.dtype.kind == "b":
        categorical = True
    if categorical:
        return _judged_words(name, as_text(raw))
    if not isinstance(raw, Text):
        column = Column(name, "date" if raw.dtype.kind == "M" else "number")
    elif (parsed := _parseable(name, raw)) is None:
        return _judged_words(name, raw)
    else:
        column = parsed
    values = (as_seconds if column.kind == "date" else as_numbers)(raw, name, column.blanks)
    present = values[~np.isnan(values)]
    if not len(present):
        return Column(name, "ignored", "it is empty")
    if column.kind == "number" and not may_count and (reason := _numbering(name, present)):
        return Column(name, "ignored", reason)
    return column


def _parseable(name: str, text: Text) -> Column | None:
    """The column as numbers or dates, if that is what it holds apart from a few stray words."""
    for kind, parse in (("number", number_in), ("date", seconds_in)):
        strays, parsed = set(), 0
        for word, key in zip(text.words, text.keys, strict=True):
            if parse(word) is not None:
                parsed += 1
            elif key not in BLANK_WORDS:
                strays.add(key)
                if len(strays) > 3:
                    break
        if not parsed or len(strays) > min(3, parsed // 10):
            continue
        if kind == "number" and any(_CODE.fullmatch(word) for word in text.words):
            return None
        for stray in strays:
            if any(character.isdigit() for character in stray):
                # Probably a value in another spelling, such as 1,200: reading it says so, and names its row.
                return Column(name, kind)
        return Column(name, kind, blanks=tuple(sorted(strays)))
    return None


def _numbering(name: str, values: NDArray[Any]) -> str:
    """Why these numbers only name their rows, if they do."""
    if len(values) < _ROWS_TO_JUDGE or not np.isfinite(values).all() or (values % 1).any():
        return ""
    if len(np.unique(values)) < len(values):
        return ""
    # Measurements packed this closely would repeat. A sample of a counter's values does not.
    if float(values.max()) - float(values.min()) < max(len(values), len(values) ** 2 / 40):
        return "it counts the rows"
    return "it is an identifier" if _ID_NAME.search(name) else ""


def _judged_words(name: str, text: Text) -> Column:
    counts = text.key_counts()
    present = sum(counts.values())
    if not present:
        return Column(name, "ignored", "it is empty")
    if present >= _ROWS_TO_JUDGE:
        lone_share = sum(count == 1 for count in counts.values()) / present
        words_per_cell = sum(key.count(" ") + 1 for key in counts) / len(counts)
        if words_per_cell >= 4 and lone_share > 0.3:
            return Column(name, "ignored", "it is free text")
        if lone_share > 0.9:
            return Column(name, "ignored", "nearly every row has its own value")
    return Column(name, "category")
