"""How the classifiers and regressors gather their ballots."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.estimators.base import KNeighborsMixin, RadiusNeighborsMixin, Searched
from nearkin.voting import Ballot, Weighting, ballots, runs_within, weigh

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


def _distinct(queries: Any) -> tuple[Any, NDArray[np.intp] | None]:
    """The distinct queries, and which of them each query is, if there are repeats."""
    if not isinstance(queries, np.ndarray) or len(queries) == 1:
        return queries, None
    keys = np.ascontiguousarray(queries).view(f"V{queries.shape[1] * queries.itemsize}").ravel()
    _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) == len(queries) or not np.isfinite(queries).all():  # an error must name the user's row
        return queries, None
    return queries[firsts], copies


class PollsNearest(KNeighborsMixin):
    weights: Weighting
    ties: str

    def _poll(self, X: Any, count: Count) -> list[NDArray[Any]]:
        queries, k, scope = self._request(X, None)
        found, share_ties, copies = X.found if isinstance(X, Searched) else None, self.ties == "share", None
        if share_ties and found is None and scope.excluded is None:
            # Repeated rows make for large ties, and their queries tend to be repeated as well.
            queries, copies = _distinct(queries)
        stored = self._stored
        parts = ballots(
            stored.searcher,
            queries,
            k,
            self.weights,
            stored.row_weights,
            share_ties=share_ties,
            scope=scope,
            n_jobs=self.n_jobs,
            found=found,
        )
        results = gathered(parts, count, queries.shape[0])
        return results if copies is None else [result[copies] for result in results]

    def _search_ahead(self, X: Any, k: int) -> Searched:
        """Search once for votes of k neighbours or fewer."""
        queries, k, scope = self._request(X, k)
        depth = min(k + (self.ties == "share"), self.n_samples_fit_)
        return Searched(queries, scope, self._stored.searcher.nearest(queries, depth, scope, self.n_jobs))


class PollsWithin(RadiusNeighborsMixin):
    weights: Weighting

    def _poll(self, X: Any, count: Count) -> list[NDArray[Any]]:
        queries, scope = self._queries(X)
        # A kernel ends just past the radius, so that a row on the boundary still has a say.
        stored, width = self._stored, self.radius * (1 + 1e-9)
        runs = runs_within(stored.searcher, queries, self.radius, scope, self.n_jobs)
        parts = ((run, weigh(found, self.weights, stored.row_weights, width=width)) for run, found in runs)
        return gathered(parts, count, queries.shape[0])
