"""How the classifiers and regressors gather their ballots."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.estimators.base import KNeighborsMixin, RadiusNeighborsMixin
from nearkin.voting import Ballot, Weighting, ballots, weigh

# From a ballot to some arrays, each with an entry for every query.
Count = Callable[[Ballot], list[NDArray[Any]]]


def gathered(parts: Iterable[tuple[Any, Ballot]], count: Count, n_queries: int) -> list[NDArray[Any]]:
    """Count ballots that between them cover each query once."""
    results: list[NDArray[Any]] = []
    for which, ballot in parts:
        counted = count(ballot)
        if ballot.n_queries == n_queries:
            return counted
        results = results or [np.empty((n_queries, *part.shape[1:]), part.dtype) for part in counted]
        for result, part in zip(results, counted, strict=True):
            result[which] = part
    return results


class PollsNearest(KNeighborsMixin):
    weights: Weighting
    ties: str

    def _poll(self, X: Any, count: Count) -> list[NDArray[Any]]:
        queries, k, scope = self._request(X, None)
        stored = self._stored
        parts = ballots(
            stored.searcher,
            queries,
            k,
            self.weights,
            stored.row_weights,
            share_ties=self.ties == "share",
            scope=scope,
            n_jobs=self.n_jobs,
        )
        return gathered(parts, count, queries.shape[0])


class PollsWithin(RadiusNeighborsMixin):
    weights: Weighting

    def _poll(self, X: Any, count: Count) -> list[NDArray[Any]]:
        # A kernel ends just past the radius, so that a row on the boundary still has a say.
        found = self._within(X, None)
        return count(weigh(found, self.weights, self._stored.row_weights, width=self.radius * (1 + 1e-9)))
