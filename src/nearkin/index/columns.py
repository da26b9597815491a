"""A stored column of metadata."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.growing import Growing
from nearkin.index.cells import BLANK, KINDS_OF_DTYPES, TEXT, TIME, Cells, check_exact_as_floats
from nearkin.storage import checked


class Words:
    """The distinct values of a text column, numbered. It only grows, so all its versions share it."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self._codes: dict[str, int] | None = None

    @property
    def codes(self) -> dict[str, int]:
        """Made on first use, so that loading is quick, and again if an edit was interrupted."""
        if self._codes is None or len(self._codes) != len(self.words):
            self._codes = {word: code for code, word in enumerate(self.words)}
        return self._codes

    def encode(self, values: list[str]) -> NDArray[np.int32]:
        codes = self.codes
        encoded = np.array([codes.setdefault(word, len(codes)) for word in values], np.int32)
        self.words += list(islice(reversed(codes), len(codes) - len(self.words)))[::-1]
        return encoded


class Column(NamedTuple):
    """A value for every stored row; zero where it is blank. Text is held as codes into `words`."""

    kind: str
    values: Growing
    present: Growing
    words: Words

    @classmethod
    def blank(cls, count: int) -> "Column":
        return cls(BLANK, Growing(np.zeros(count, bool)), Growing(np.zeros(count, bool)), Words([]))

    def appended(self, cells: Cells, title: str) -> "Column":
        kind, old, given = self.kind, self.values, cells.values
        if cells.kind == BLANK:
            given = old.values[:0]
        elif kind not in (BLANK, cells.kind):
            raise TypeError(f"{title} holds {kind}, but was given {cells.kind}")
        elif cells.kind == TEXT:
            given = self.words.encode(given.tolist())
        if kind == BLANK:
            kind = cells.kind
            old = old if kind == BLANK else Growing(np.zeros(len(old.values), given.dtype))
        elif given.dtype != old.values.dtype:
            check_exact_as_floats(given if given.dtype.kind == "i" else old.values, title)
        values = np.zeros(len(cells.present), given.dtype)
        values[cells.present] = given
        return Column(kind, old.appended(values), self.present.appended(cells.present), self.words)

    def forked(self) -> "Column":
        return Column(self.kind, self.values, self.present, Words(self.words.words.copy()))

    def at(self, rows: NDArray[np.int64]) -> Cells:
        present = self.present.values[rows]
        values = self.values.values[rows[present]]
        if self.kind == TEXT:
            values = np.array([self.words.words[code] for code in values.tolist()], object)
        return Cells(self.kind, values, present)

    def only(self, rows: NDArray[np.int64]) -> "Column":
        """A column of these rows that keeps no trace of the others."""
        values, present, words = self.values.values[rows], self.present.values[rows], []
        if self.kind == TEXT:
            is_used = np.bincount(values[present]) > 0
            values[present] = (np.cumsum(is_used) - 1)[values[present]]
            words = [self.words.words[code] for code in np.flatnonzero(is_used).tolist()]
        return Column(self.kind, Growing(values), Growing(present), Words(words))

    def state(self) -> dict[str, Any]:
        words = np.array(self.words.words, object)
        return {
            "kind": self.kind,
            "values": self.values.values,
            "present": self.present.values,
            "words": words,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], count: int) -> "Column":
        kind, values = state["kind"], checked(state["values"], "bifM", (count,))
        present, words = (
            checked(state["present"], "b", (count,)),
            checked(state["words"], "O", (None,)).tolist(),
        )
        if kind == TEXT:
            codes = values[present]
            is_sound = values.dtype == np.int32 and np.all((codes >= 0) & (codes < len(words)))
        else:
            is_typed = values.dtype in (bool, np.int64, np.float64, TIME)
            is_sound = is_typed and (
                kind == KINDS_OF_DTYPES[values.dtype.kind] or (kind == BLANK and not present.any())
            )
        if not is_sound or not set(map(type, words)) <= {str}:
            raise ValueError("a metadata column is malformed")
        return cls(kind, Growing(values), Growing(present), Words(words))
