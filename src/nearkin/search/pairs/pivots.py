"""Search under a user's function that obeys the triangle inequality, calling it as seldom as possible."""

from typing import Any

import numpy as np

from nearkin.kernels.pairs.keeping import Keeper, keep_links
from nearkin.search.pairs.exhaustive import Exhaustive
from nearkin.search.pairs.measures import Called

_MOST_PIVOTS = 12
_ROUNDING = 1e-6  # the function may compute in float32


class Pivots(Exhaustive):
    """Each row knows its distance from a few pivots, which bounds its distance from any query."""

    holds_the_gil = True

    def __init__(self, measure: Called) -> None:
        super().__init__(measure.height, measure.values_per_query, measure.height * 1e-7)
        self._measure, self._pivots, table = measure, [measure.rows[0]], []
        for _ in range(min(_MOST_PIVOTS, measure.height.bit_length() // 2)):
            table.append(measure.distances(self._pivots[-1], measure.rows))
            self._pivots.append(measure.rows[np.min(table, axis=0).argmax()])
        self._pivots, self._table = self._pivots[:-1], np.reshape(table, (-1, measure.height))

    def _scan(self, queries: Any, keeper: Keeper) -> None:
        found = [
            self._candidates(query, keeper, slot) for slot, query in enumerate(self._measure.prepare(queries))
        ]
        rows, distances = zip(*found, strict=True)
        keep_links(keeper, np.cumsum([0, *map(len, rows)]), np.concatenate(rows), np.concatenate(distances))

    def _candidates(self, query: Any, keeper: Keeper, slot: int) -> tuple[Any, Any]:
        """Rows in order of their bounds, measured until the rest cannot be neighbours."""
        measure, state, k = self._measure, keeper.slots[slot], keeper.k
        rows = np.arange(state["start"], state["stop"])
        rows = rows[(rows != state["excluded"]) & (keeper.masks[0, rows] if len(keeper.masks) else True)]
        table, from_query = self._table[:, rows], measure.distances(query, self._pivots)[:, None]
        with np.errstate(invalid="ignore"):
            bounds = np.fmax.reduce(abs(table - from_query) - _ROUNDING * (table + from_query), initial=0)
        order, cutoff, distances = bounds.argsort(), state["cutoff"], np.empty(0)
        rows, bounds = rows[order], bounds[order]
        while len(distances) < (wanted := bounds.searchsorted(cutoff, "right")):
            more = rows[len(distances) : min(wanted, 2 * len(distances) + k) if k else wanted]
            distances = np.append(
                distances, measure.distances(query, [measure.rows[row] for row in more.tolist()])
            )
            if 0 < k <= len(distances):
                cutoff = np.partition(distances, k - 1)[k - 1]
        return rows[: len(distances)], distances
