"""One column's cells, and reading them as numbers, dates or text."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.explanations.wording import folded

BLANK = -1

# Beside numbers or dates these mean "no value". Beside other words they are words.
BLANK_WORDS = frozenset({"na", "n/a", "#n/a", "nan", "nat", "null", "none", "nil", "-", "--", "?", "."})

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE | re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, eq=False)
class Text:
    """A column of text, as positions in a list of its distinct words."""

    codes: NDArray[np.int32]  # BLANK for an empty cell
    words: list[str]

    @classmethod
    def of(cls, cells: Iterable[str | None]) -> "Text":
        positions: dict[str | None, int] = {}
        codes = np.array([positions.setdefault(cell, len(positions)) for cell in cells], np.int32)
        words: dict[str, int] = {}
        stripped = (cell and cell.strip() for cell in positions)
        renumbered = [words.setdefault(word, len(words)) if word else BLANK for word in stripped]
        return cls(np.array(renumbered, np.int32)[codes], list(words))

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def keys(self) -> list[str]:
        return [folded(word) for word in self.words]

    def spread(self, per_word: Sequence[Any], blank: Any, dtype: Any) -> NDArray[Any]:
        """One value per cell, from one value per word."""
        return np.array([*per_word, blank], dtype)[self.codes]

    def cells(self, rows: Any = slice(None)) -> NDArray[np.object_]:
        return np.array(
            [None if code < 0 else self.words[code] for code in self.codes[rows].tolist()], object
        )

    def key_counts(self) -> dict[str, int]:
        counts: dict[str, int] = {}
        per_word = np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:]
        for key, count in zip(self.keys, per_word.tolist(), strict=True):
            counts[key] = counts.get(key, 0) + count
        return counts

    def take(self, rows: Any) -> "Text":
        """Some of the cells. Words that they do not use are forgotten."""
        used, codes = np.unique(np.append(self.codes[rows], BLANK), return_inverse=True)
        return Text((codes[:-1] - 1).astype(np.int32), [self.words[code] for code in used[1:].tolist()])

    def followed_by(self, other: "Text") -> "Text":
        words = {word: code for code, word in enumerate(self.words)}
        codes = other.spread([words.setdefault(word, len(words)) for word in other.words], BLANK, np.int32)
        return Text(np.concatenate([self.codes, codes]), list(words))


# An array holds numbers, Booleans or datetime64.
Raw = NDArray[Any] | Text


def _is_missing(cell: Any) -> bool:
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(cell, float | np.floating | np.datetime64 | Decimal) and cell != cell


def spelled(cell: Any) -> str | None:
    """A cell as text. A whole number is spelled the same whatever type it came in."""
    if isinstance(cell, str):
        return cell
    if _is_missing(cell):
        return None
    if isinstance(cell, float | np.floating) and float(cell).is_integer() and -(2**53) < float(cell) < 2**53:
        return str(int(cell))
    if isinstance(cell, datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return str(cell)


def from_objects(cells: Sequence[Any]) -> Raw:
    """Python values of any types, as one column."""
    types = set(map(type, cells))
    if types <= {str, type(None)}:
        return Text.of(cells)
    if types <= {int, float} or types == {bool}:
        array = np.array(cells)
        if array.dtype != object and (array.dtype.kind != "f" or float in types):
            return array
    present = {type(cell) for cell in cells if not _is_missing(cell)}
    if present and all(issubclass(kind, float | np.floating | Decimal) for kind in present):
        return np.array([math.nan if _is_missing(cell) else float(cell) for cell in cells])
    if present and all(issubclass(kind, timedelta) for kind in present):
        return np.array([math.nan if _is_missing(cell) else cell.total_seconds() for cell in cells])
    return Text.of(map(spelled, cells))


def from_array(array: NDArray[Any]) -> Raw:
    if array.dtype.kind in "biufM":
        return array
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s")
    return from_objects((array.astype(str) if array.dtype.kind == "S" else array).tolist())


def as_text(raw: Raw) -> Text:
    if isinstance(raw, Text):
        return raw
    distinct, codes = np.unique(raw, return_inverse=True)
    cells = distinct.astype("M8[us]") if raw.dtype.kind == "M" else distinct
    text = Text.of(map(spelled, cells if raw.dtype == np.float32 else cells.tolist()))
    return Text(text.codes[codes], text.words)


def number_in(word: str) -> float | None:
    return float(word) if _NUMBER.fullmatch(word) else None


def seconds_in(word: str) -> float | None:
    """Seconds since 1970 of an ISO 8601 date or time. One with a time zone is taken in UTC."""
    if not _DATE.match(word):
        return None
    try:
        moment = datetime.fromisoformat(word)
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH).total_seconds()


def _parsed(
    text: Text, parse: Callable[[str], float | None], what: str, name: str, blanks: Sequence[str]
) -> NDArray[np.float64]:
    values = [parse(word) for word in text.words]
    for code, value in enumerate(values):
        if value is None and (key := folded(text.words[code])) not in BLANK_WORDS and key not in blanks:
            row = int(np.argmax(text.codes == code))
            raise ValueError(f"column {name!r} holds {what}, but row {row} has {text.words[code]!r}")
    return text.spread(values, None, np.float64)


def as_numbers(raw: Raw, name: str, blanks: Sequence[str] = ()) -> NDArray[Any]:
    """Cells as numbers, with NaN for a blank and for the words in `blanks`."""
    if isinstance(raw, np.ndarray) and raw.dtype.kind != "M":
        return raw
    return _parsed(as_text(raw), number_in, "numbers", name, blanks)


def as_seconds(raw: Raw, name: str, blanks: Sequence[str] = ()) -> NDArray[np.float64]:
    """Dates as seconds since 1970, with NaN for a blank and for the words in `blanks`."""
    if isinstance(raw, np.ndarray) and raw.dtype.kind == "M":
        return (raw.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    return _parsed(as_text(raw), seconds_in, "dates such as 2024-04-03", name, blanks)


def as_dates(seconds: NDArray[Any]) -> NDArray[np.datetime64]:
    """The inverse of `as_seconds`, in the coarsest of days, seconds and microseconds that loses nothing."""
    moments = np.round(seconds.astype(np.float64) * 1e6).astype("M8[us]")
    present = seconds[~np.isnan(seconds)]
    unit = "us" if (present % 1).any() else "s" if (present % 86400).any() else "D"
    return moments.astype(f"M8[{unit}]")
