"""How new rows differ from the stored ones, column by column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.explanations.record import plain
from nearkin.explanations.wording import counted
from nearkin.tables.columns import BLANK, as_dates
from nearkin.tables.notices import Notice, listed
from nearkin.tables.schema import Cells, Schema

_SAMPLE = 5000
_RARE = 0.01  # a surprise that stored rows spring less often than this makes a row unusual
_RESCALED_BY = 30
_ROWS_TO_COMPARE = 5


def _magnitudes(numbers: NDArray[Any]) -> NDArray[np.float64]:
    """Per column, the 10th, 50th and 90th percentiles of the sizes other than zero; NaN if too few."""
    sizes = np.abs(numbers[:: len(numbers) // _SAMPLE + 1], dtype=np.float64)
    sizes = np.sort(np.where((sizes > 0) & (sizes < np.inf), sizes, np.nan), axis=0)
    counts = (sizes > 0).sum(axis=0)
    picked = np.take_along_axis(sizes, (np.outer([0.1, 0.5, 0.9], counts)).astype(np.int64), axis=0)
    return np.where(counts >= _ROWS_TO_COMPARE, picked, np.nan)


@dataclass(frozen=True, eq=False)
class Profile:
    """What the stored rows hold in each column that is in use."""

    schema: Schema
    lows: NDArray[np.float64]  # these four have an entry for each numeric column
    highs: NDArray[np.float64]
    magnitudes: NDArray[np.float64]
    is_date: NDArray[np.bool_]
    blank_shares: dict[str, float]
    categories: dict[str, dict[str, int]]
    lone_shares: dict[str, float]  # how often a row is the only one of its category

    @classmethod
    def of(cls, schema: Schema, cells: Cells) -> "Profile":
        finite = np.isfinite(cells.numbers)
        lows = cells.numbers.min(axis=0, where=finite, initial=np.inf).astype(np.float64)
        highs = cells.numbers.max(axis=0, where=finite, initial=-np.inf).astype(np.float64)
        is_date = np.array([schema.kinds[name] == "date" for name in schema.numeric], bool)
        blanks = dict(zip(schema.numeric, np.isnan(cells.numbers).mean(axis=0).tolist(), strict=True))
        categories = {
            name: cells.texts[name].key_counts() for name in schema.used if name not in schema.numeric
        }
        blanks |= {name: 1 - sum(counts.values()) / len(cells) for name, counts in categories.items()}
        lone = {name: list(counts.values()).count(1) / len(cells) for name, counts in categories.items()}
        return cls(schema, lows, highs, _magnitudes(cells.numbers), is_date, blanks, categories, lone)

    def range_of(self, name: str) -> tuple[Any, Any]:
        position = self.schema.numeric[name]
        ends = np.array([self.lows[position], self.highs[position]])
        low, high = plain(list(as_dates(ends) if self.is_date[position] else ends))
        return low, high

    def outside(self, cells: Cells) -> NDArray[np.bool_]:
        """Which numbers and dates lie outside the stored range."""
        return ((cells.numbers < self.lows) | (cells.numbers > self.highs)) & (self.lows <= self.highs)

    def compare(self, cells: Cells) -> tuple[list[Notice], NDArray[np.bool_]]:
        """What is new in some rows, and which of them that makes unusual."""
        findings = [*self._blanks(cells), *self._sizes(cells), *self._categories(cells)]
        unusual = np.zeros(len(cells), bool)
        for notice, is_unusual in findings:
            unusual[notice.rows] |= is_unusual
        return [notice for notice, _ in findings], unusual

    def _blanks(self, cells: Cells) -> Any:
        names, blank_numbers = list(self.schema.numeric), np.isnan(cells.numbers)
        blanks = {names[at]: blank_numbers[:, at] for at in np.flatnonzero(blank_numbers.any(axis=0))}
        blanks |= {name: cells.texts[name].codes == BLANK for name in self.categories}
        for name, blank in blanks.items():
            share, count = self.blank_shares[name], np.count_nonzero(blank)
            if count == len(cells) > 1 and share**count < 1e-4:
                message = f"column {name!r} is blank in every row, but in {share:.0%} of the stored rows"
            elif count and share == 0:
                message = f"column {name!r} is blank in {counted(int(count))}, but in no stored row"
            else:
                continue
            yield Notice("new_blanks", name, message, np.flatnonzero(blank)), True

    def _sizes(self, cells: Cells) -> Any:
        names, rescaled = list(self.schema.numeric), np.zeros(len(self.lows), bool)
        if len(cells) >= _ROWS_TO_COMPARE:
            (low, usual, high), now = self.magnitudes, _magnitudes(cells.numbers)[1]
            larger, smaller = (
                (now > high) & (now / _RESCALED_BY > usual),
                (now < low) & (now < usual / _RESCALED_BY),
            )
            rescaled = (larger | smaller) & ~self.is_date
            for at in np.flatnonzero(rescaled):
                message = (
                    f"column {names[at]!r} is typically {now[at]:.3g} here, but {usual[at]:.3g} "
                    "in the stored rows; has its unit changed?"
                )
                yield Notice("rescaled", names[at], message, np.arange(len(cells))), True
        outside = self.outside(cells)
        for at in np.flatnonzero(outside.any(axis=0) & ~rescaled):
            # Some values fall a little outside any sample's range, and tomorrow always does.
            values, span = cells.numbers[:, at].astype(np.float64), self.highs[at] - self.lows[at]
            far = np.flatnonzero((values < self.lows[at] - span) | (values > self.highs[at] + span))
            if len(far):
                low, high = self.range_of(names[at])
                message = (
                    f"column {names[at]!r} is far outside the stored range, {low} to {high}, "
                    f"in {counted(len(far))}"
                )
                yield Notice("out_of_range", names[at], message, far), True

    def _categories(self, cells: Cells) -> Any:
        for name, known in self.categories.items():
            text = cells.texts[name]
            is_new = [key not in known for key in text.keys]
            if any(is_new):
                rows = np.flatnonzero(text.spread(is_new, False, bool))
                words = [word for word, new in zip(text.words, is_new, strict=True) if new]
                message = (
                    f"column {name!r} has {listed(words)}, which no stored row has, in {counted(len(rows))}"
                )
                yield Notice("new_category", name, message, rows), self.lone_shares[name] < _RARE
