"""Weighted neighbours, and the ways to count them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels import counting


class Ballot(NamedTuple):
    """The neighbours of some queries, nearest first, and the weight of each one's vote.

    `distances`, `rows` and `weights` are C-contiguous and have one shape: (queries, k), or flat where
    queries differ in their number of neighbours. Flattened, query i has `offsets[i]:offsets[i + 1]`.
    A query with no weight gets zero probabilities, `NO_CLASS`, and NaN for its means and quantiles.

    The methods take `labels` (class numbers from zero) or `targets` with an entry for each stored row.
    """

    distances: NDArray[np.float64]
    rows: NDArray[np.int64]
    weights: NDArray[np.float64]
    offsets: NDArray[np.int64]

    @property
    def n_queries(self) -> int:
        return len(self.offsets) - 1

    def spread(self, per_query: NDArray[Any]) -> NDArray[Any]:
        """A value for each query, in a shape that lines up with that query's votes."""
        return per_query[:, None] if self.rows.ndim == 2 else np.repeat(per_query, np.diff(self.offsets))

    def scaled(self, factors: NDArray[Any]) -> "Ballot":
        """This ballot with each vote's weight multiplied."""
        return Ballot(self.distances, self.rows, self.weights * factors, self.offsets)

    def totals(self) -> NDArray[np.float64]:
        """Each query's sum of weights."""
        out = np.empty(self.n_queries)
        counting.totals(self.weights.ravel(), self.offsets, out)
        return out

    def shares(self) -> NDArray[np.float64]:
        """The weights, scaled to sum to 1 for each query."""
        totals = self.totals()
        return self.weights / self.spread(np.where(totals == 0, 1.0, totals))

    def probabilities(self, labels: Any, n_classes: int) -> NDArray[np.float64]:
        """Each class's share of the weight, as (queries, classes)."""
        out = np.zeros((self.n_queries, n_classes))
        counting.probabilities(self._votes(labels, np.int64), self.weights.ravel(), self.offsets, out)
        return out

    def winners(self, labels: Any, n_classes: int, *, nearer_first: bool = False) -> NDArray[np.int64]:
        """Each query's heaviest class. A tie goes to the first class, or before that to the nearer one."""
        out = np.empty(self.n_queries, np.int64)
        votes, weights, distances = (
            self._votes(labels, np.int64),
            self.weights.ravel(),
            self.distances.ravel(),
        )
        counting.winners(votes, weights, distances, self.offsets, nearer_first, np.zeros(n_classes), out)
        return out

    def means(self, targets: NDArray[Any]) -> NDArray[np.float64]:
        """Weighted means, as (queries,) or, for targets of shape (rows, outputs), as (queries, outputs)."""
        values = self._votes(targets, np.float64)
        out = np.empty((self.n_queries, *targets.shape[1:]))
        if targets.ndim == 1:
            counting.means(values[:, None], self.weights.ravel(), self.offsets, out[:, None])
        else:
            counting.means(values, self.weights.ravel(), self.offsets, out)
        return out

    def quantiles(self, targets: NDArray[Any], level: float) -> NDArray[np.float64]:
        """Weighted quantiles, shaped like the means."""
        if targets.ndim == 2:
            return np.column_stack([self.quantiles(column, level) for column in targets.T])
        values = self._votes(targets, np.float64)
        if self.rows.ndim == 2:
            order = (values.reshape(self.rows.shape).argsort(axis=1) + self.offsets[:-1, None]).ravel()
        else:
            order = np.lexsort((values, self.spread(np.arange(self.n_queries))))
        out = np.empty(self.n_queries)
        counting.quantiles(values[order], self.weights.ravel()[order], self.offsets, float(level), out)
        return out

    def medians(self, targets: NDArray[Any]) -> NDArray[np.float64]:
        """Weighted medians, shaped like the means. With equal weights they are `numpy.median`'s."""
        return self.quantiles(targets, 0.5)

    def _votes(self, per_row: Any, dtype: type) -> NDArray[Any]:
        return np.ascontiguousarray(per_row[self.rows.ravel()], dtype)
