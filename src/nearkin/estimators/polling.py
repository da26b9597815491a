"""How the classifiers and regressors gather their ballots."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.estimators.base import KNeighborsMixin, RadiusNeighborsMixin, Repeats, Searched
from nearkin.rows import check_finite
from nearkin.search import Scope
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


def _repeats(parts: list[NDArray[Any]]) -> Repeats | None:
    """Which rows are the same in all of these arrays, if any are."""
    count = len(parts[0])
    keys = np.hstack([np.ascontiguousarray(part).reshape(count, -1).view(np.uint8) for part in parts])
    _, firsts, copies = np.unique(
        keys.view(f"V{keys.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    return Repeats(firsts, copies) if len(firsts) < count else None


class PollsNearest(KNeighborsMixin):
    weights: Weighting
    ties: str
    _target_columns: Callable[[], list[NDArray[Any]]]

    def _poll(self, X: Any, count: Count) -> list[NDArray[Any]]:
        queries, k, scope = self._request(X, None)
        found, repeats = (
            (X.found, X.repeats) if isinstance(X, Searched) else (None, self._repeats(queries, scope))
        )
        if repeats:
            queries, scope = queries[repeats.firsts], scope.of_queries(repeats.firsts)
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
            found=found,
        )
        results = gathered(parts, count, queries.shape[0])
        return [result[repeats.copies] for result in results] if repeats else results

    def _repeats(self, queries: Any, scope: Scope) -> Repeats | None:
        """Queries that must get the same answer. Repeated rows make large ties, which are slow to share."""
        if self.ties != "share" or not isinstance(queries, np.ndarray) or len(queries) == 1:
            return None
        if scope.excluded is None:
            check_finite(
                queries, "the queries", self._stored.searcher.metric.allows_nan
            )  # before renumbering
            return _repeats([queries])
        weights = self._stored.row_weights
        return _repeats([queries, *self._target_columns(), *([] if weights is None else [weights])])

    def _search_ahead(self, X: Any, k: int) -> Searched:
        """Search once for votes of k neighbours or fewer."""
        queries, k, scope = self._request(X, k)
        repeats, depth = self._repeats(queries, scope), min(k + (self.ties == "share"), self.n_samples_fit_)
        asked, seen = (
            (queries[repeats.firsts], scope.of_queries(repeats.firsts)) if repeats else (queries, scope)
        )
        return Searched(
            queries, scope, repeats, self._stored.searcher.nearest(asked, depth, seen, self.n_jobs)
        )


class PollsWithin(RadiusNeighborsMixin):
    weights: Weighting

    def _poll(self, X: Any, count: Count) -> list[NDArray[Any]]:
        queries, scope = self._queries(X)
        # A kernel ends just past the radius, so that a row on the boundary still has a say.
        stored, width = self._stored, self.radius * (1 + 1e-9)
        runs = runs_within(stored.searcher, queries, self.radius, scope, self.n_jobs)
        parts = ((run, weigh(found, self.weights, stored.row_weights, width=width)) for run, found in runs)
        return gathered(parts, count, queries.shape[0])
