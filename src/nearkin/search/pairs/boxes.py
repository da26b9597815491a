"""Rare metrics on few columns: rows are sorted into boxes, most of which a query never opens."""

from typing import Any

import numpy as np

from nearkin.kernels.pairs.keeping import Keeper
from nearkin.kernels.pairs.rare_metrics import ROWS, search_boxes
from nearkin.metrics import Metric
from nearkin.search.contract import NO_ROW
from nearkin.search.pairs.exhaustive import Exhaustive
from nearkin.search.pairs.measures import in_panels, weighted


class Boxes(Exhaustive):
    @staticmethod
    def pay_for(height: int, width: int) -> bool:
        return width < 16 and height >= ROWS * ROWS

    def __init__(self, rows: Any, metric: Metric, formula: int) -> None:
        height, width = rows.shape
        super().__init__(height, width, 2e-9 * width * height**0.7)
        self._formula, self._weights = formula, metric.feature_weights
        # A query bounds every box and opens a few, so the boxes should be about as many as their rows.
        halvings = min(int(np.log2(height / ROWS)), int(np.log2(height) / 2) + 3)
        per_box = -(-height // (ROWS << halvings)) * ROWS
        # Repeated rows fill the boxes without widening them, and are never returned.
        order, columns = np.arange(per_box << halvings), np.ascontiguousarray(weighted(rows, self._weights).T)
        for level in range(halvings):
            runs = order.reshape(1 << level, -1)
            keys = columns[level % width].take(runs, mode="wrap")
            order = np.take_along_axis(runs, keys.argpartition(runs.shape[1] // 2), 1).ravel()
        ordered = columns.take(order, axis=1, mode="wrap")
        by_box = ordered.reshape(width, -1, per_box)
        corners = in_panels(by_box.min(axis=2).T), in_panels(by_box.max(axis=2).T)
        self._boxed = in_panels(ordered.T), np.where(order < height, order, NO_ROW), *corners

    def _scan(self, queries: Any, keeper: Keeper) -> None:
        lows = self._boxed[2]
        scratch = np.empty(lows[0].size), np.empty(len(lows) * ROWS)
        search_boxes(self._formula, self._boxed, weighted(queries, self._weights), keeper, *scratch)
