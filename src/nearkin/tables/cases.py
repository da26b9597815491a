"""The stored rows: their ids, cells and targets."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.explanations.wording import counted, folded
from nearkin.tables.columns import BLANK_WORDS, Raw, Text, as_numbers, as_text, number_in, spelled
from nearkin.tables.notices import Notice, listed, suggestion
from nearkin.tables.schema import Cells, Schema
from nearkin.tables.table import Table, read_column

_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)


@dataclass(frozen=True, eq=False)
class Cases:
    """Rows whose outcome is known, in the order in which they came."""

    ids: NDArray[Any]  # int64, or objects that are text
    cells: Cells
    targets: NDArray[Any]
    next_id: int  # for rows without an id column; a removed row's number is not given out again

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Any) -> "Cases":
        return Cases(self.ids[rows], self.cells.take(rows), self.targets[rows], self.next_id)

    def followed_by(self, other: "Cases") -> "Cases":
        ids = np.concatenate(_comparable(self.ids, other.ids))
        targets = np.concatenate([self.targets, other.targets])
        return Cases(ids, self.cells.followed_by(other.cells), targets, other.next_id)

    def rows_of(self, ids: NDArray[Any]) -> NDArray[np.int64]:
        """The row that has each id, or -1."""
        own, ids = _comparable(self.ids, ids)
        wanted = dict.fromkeys(ids.tolist(), -1)
        for row, identifier in enumerate(own.tolist()):
            if identifier in wanted:
                wanted[identifier] = row
        return np.array([wanted[identifier] for identifier in ids.tolist()], np.int64)

    def require(self, ids: Any) -> NDArray[np.int64]:
        """The rows of one id or several, all of which must be stored."""
        if isinstance(ids, str | int | np.generic):
            ids = [ids]
        ids = read_ids(read_column(ids if hasattr(ids, "shape") else list(ids)))
        rows = self.rows_of(ids)
        if missing := ids[rows < 0].tolist():
            hint = suggestion(str(missing[0]), map(str, self.ids[:20_000].tolist()))
            raise ValueError(f"no stored row has the id {listed(missing)}, so nothing was changed{hint}")
        return rows


def _comparable(*both: NDArray[Any]) -> list[NDArray[Any]]:
    """Two arrays of ids in one type: numbers if the first has numbers and that changes no spelling."""
    first, second = both
    if first.dtype == second.dtype:
        return [first, second]
    if second.dtype == object and all(_WHOLE_NUMBER.fullmatch(word or "") for word in second):
        return [first, second.astype(np.int64)]
    return [ids if ids.dtype == object else np.array(list(map(str, ids.tolist())), object) for ids in both]


def read_ids(raw: Raw) -> NDArray[Any]:
    """Whole numbers as int64; anything else as text, with None for a blank."""
    if isinstance(raw, np.ndarray) and raw.dtype.kind in "iu" and raw.max(initial=0) < 2**63:
        return raw.astype(np.int64)
    return as_text(raw).cells()


def read_amounts(raw: Raw, name: str) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """A regressor's targets, and which rows have one."""
    amounts = as_numbers(raw, name).astype(np.float64)
    if (endless := np.abs(amounts) > 1e150).any():
        raise ValueError(f"{name} is infinite or too large in row {int(np.argmax(endless))}")
    return amounts, ~np.isnan(amounts)


def read_labels(raw: Raw, known: NDArray[Any] | None) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """A classifier's labels, spelled and typed as the `known` classes are, and which rows have one."""
    if known is not None and known.dtype.kind in "iuf":
        raw = as_numbers(raw, "y")
    if isinstance(raw, Text) or raw.dtype.kind == "M" or (known is not None and known.dtype.kind in "bO"):
        labels, present = _text_labels(as_text(raw), known)
        if known is None or known.dtype.kind == "O":
            return labels, present
        if strays := sorted(set(labels[present]) - {"True", "False", "1", "0"}):
            raise ValueError(f"the classes are True and False, but y has {listed(strays)}")
        return (labels == "True") | (labels == "1"), present
    present = ~np.isnan(raw)
    if raw.dtype.kind == "f":
        if np.isinf(raw).any():
            raise ValueError(f"y contains infinity in row {int(np.argmax(np.isinf(raw)))}")
        if (raw[present] % 1).any():
            raise ValueError("Unknown label type: continuous. To predict an amount, use AutoRegressor")
        if known is not None and known.dtype.kind in "iu":
            return np.where(present, raw, 0).astype(np.int64), present
    return raw.copy(), present


def _text_labels(text: Text, known: NDArray[Any] | None) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    classes = [] if known is None else ["False", "True"] if known.dtype.kind == "b" else known.tolist()
    # In an alphabet, a and A are two classes. Anywhere else, letter case is a slip.
    alphabet = len({folded(word) for word in [*classes, *text.words] if len(word) == 1}) > 5
    key = (lambda word: word if len(word) == 1 else folded(word)) if alphabet else folded
    counts = np.bincount(text.codes + 1, minlength=len(text.words) + 1)[1:]
    spellings: dict[str, str | None] = {}
    for word in [*classes, *(word for _, word in sorted(zip(-counts, text.words, strict=True)))]:
        spellings.setdefault(key(word), word)
    others = [word for word in spellings if word not in BLANK_WORDS]
    if others and all(number_in(word) is not None or word in ("true", "false") for word in others):
        spellings |= dict.fromkeys(BLANK_WORDS - set(map(key, classes)))
    per_word = [spellings[key(word)] for word in text.words]
    present = text.spread([word is not None for word in per_word], False, bool)
    return text.spread(per_word, None, object), present


def split_target(table: Table, y: Any) -> tuple[Raw, str | None]:
    """The targets, and their name if they have one. `y` may name a column of the table."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    if isinstance(y, str):
        name = table.require(y)
        return table[name], name
    raw = read_column(y)
    if len(raw) != table.height:
        raise ValueError(f"X has {counted(table.height)}, but y has {counted(len(raw), 'value')}")
    own = getattr(y, "name", None)
    return raw, own if isinstance(own, str) and own else None


def read_cases(
    schema: Schema,
    table: Table,
    targets: NDArray[Any],
    labelled: NDArray[np.bool_],
    numbers: NDArray[np.int64],
) -> tuple[Cases, list[Notice]]:
    """The rows of an aligned table that have a target. Without an id column, `numbers` name them."""
    cells = schema.read(table)
    if schema.id_column is None:
        ids = numbers
    else:
        ids = read_ids(table[table.require(schema.id_column, schema.kinds)])
        _check_ids(ids, np.flatnonzero(labelled), schema.id_column)
    check_times(schema, cells, labelled)
    cases = Cases(ids, cells, targets, int(numbers[-1]) + 1)
    if labelled.all():
        return cases, []
    blank = np.flatnonzero(~labelled)
    message = f"skipped {counted(len(blank))} with a blank target"
    return cases.take(labelled), [Notice("blank_labels", None, message, blank)]


def check_times(schema: Schema, cells: Cells, among: Any = True) -> None:
    if (
        schema.time is not None
        and (blank := np.isnan(cells.numbers[:, schema.numeric[schema.time]]) & among).any()
    ):
        raise ValueError(
            f"the time column {schema.time!r} is blank in row {int(np.argmax(blank))}; "
            "without it, earlier and later cases cannot be told apart"
        )


def _check_ids(ids: NDArray[Any], rows: NDArray[np.int64], name: str) -> None:
    first_rows: dict[Any, int] = {}
    for row, identifier in zip(rows.tolist(), ids[rows].tolist(), strict=True):
        if identifier is None:
            raise ValueError(f"the id column {name!r} is blank in row {row}")
        if (first := first_rows.setdefault(identifier, row)) != row:
            raise ValueError(
                f"the id column {name!r} has {spelled(identifier)!r} twice, in rows {first} and {row}"
            )
