"""Search that measures every pair through SciPy, a bounded block at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nearkin.metrics import Metric
from nearkin.rows import is_sparse
from nearkin.search.contract import NO_ROW, Nearest, Scope, Structure, Within
from nearkin.search.merging import chain_within
from nearkin.threads import spans


def untuned_structure(rows: Any, metric: Metric) -> Structure:
    """The structure for sparse rows, and for metrics that the compiled engine does not serve."""
    return Pairwise(rows, metric)


class Pairwise:
    def __init__(self, rows: Any, metric: Metric) -> None:
        self._metric, self._rows = metric, rows

    def _dense(self, rows: Any) -> Any:
        rows = (rows.toarray() if is_sparse(rows) else rows).astype(np.float64)
        return rows if self._metric.feature_weights is None else rows * self._metric.feature_weights

    def _blocks(self, queries: Any, scope: Scope) -> Iterator[tuple[slice, Any]]:
        """Distances from runs of queries to every row; NaN outside the scope."""
        from scipy.spatial.distance import cdist

        metric, rows = self._metric, self._dense(self._rows)
        name = metric.function or {"manhattan": "cityblock"}.get(metric.name, metric.name)
        params = {**metric.params, **({"p": metric.p} if name == "minkowski" else {})}
        numbers = np.arange(queries.shape[1] if name == "precomputed" else len(rows))
        for span in spans(queries.shape[0], 1, (1 << 21) // len(rows)):
            block, local = self._dense(queries[span]), scope.of_queries(span)
            if name != "precomputed":
                block = -block @ rows.T if name == "inner_product" else cdist(block, rows, name, **params)
            if local.allowed is not None:
                block[:, ~local.allowed] = np.nan
            for bound, outside in zip(local[1:], (np.less, np.greater_equal, np.equal), strict=True):
                if bound is not None:
                    block[outside(numbers, bound[:, None])] = np.nan
            yield span, block

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None) -> Nearest:
        found = Nearest(np.empty((queries.shape[0], k)), np.empty((queries.shape[0], k), np.int64))
        for span, block in self._blocks(queries, scope):
            rows = np.argsort(block, axis=1, kind="stable")[:, :k]
            distances = np.take_along_axis(block, rows, 1)
            found.rows[span] = np.where(np.isnan(distances), NO_ROW, rows)
            found.distances[span] = np.where(np.isnan(distances), np.inf, distances)
        return found

    def within(self, queries: Any, radii: Any, scope: Scope, n_jobs: int | None) -> Within:
        parts = []
        for span, block in self._blocks(queries, scope):
            query, rows = np.nonzero(block <= radii[span, None])
            order = np.lexsort((block[query, rows], query))
            offsets = np.searchsorted(query, np.arange(len(block) + 1))
            parts.append(Within(block[query, rows][order], rows[order], offsets))
        return chain_within(parts)
