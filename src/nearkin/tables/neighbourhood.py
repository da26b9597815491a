"""Searching the stored rows, and counting their votes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.metrics import Metric
from nearkin.search import NO_ROW, Nearest, Options, Scope, Searcher
from nearkin.search.options import DEFAULT_RECALL
from nearkin.tables.spaces import Placed, Space
from nearkin.voting import Ballot, weigh

_VOTES_AT_ONCE = 1 << 20
REACH_NEIGHBOURS = 3


class Outcomes(NamedTuple):
    """Targets as numbers: amounts, or positions among the sorted classes."""

    values: NDArray[Any]
    classes: NDArray[Any] | None

    @classmethod
    def of(cls, targets: NDArray[Any], classify: bool) -> "Outcomes":
        if not classify:
            return cls(targets, None)
        if targets.dtype != object:
            classes, codes = np.unique(targets, return_inverse=True)
            return cls(codes, classes)
        labels = targets.tolist()
        numbers = {label: number for number, label in enumerate(sorted(set(labels)))}
        return cls(np.array([numbers[label] for label in labels]), np.array(list(numbers), object))

    def take(self, rows: Any) -> "Outcomes":
        return Outcomes(self.values[rows], self.classes)

    def base_rate(self) -> NDArray[np.float64]:
        """The vote of all the rows."""
        if self.classes is None:
            return np.array([self.values.mean()])
        return np.bincount(self.values, minlength=len(self.classes)) / len(self.values)

    def squared_errors(self, votes: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each row, the Brier score or the squared error of its vote."""
        if self.classes is None:
            return (votes[:, 0] - self.values) ** 2
        return (votes**2).sum(axis=1) - 2 * votes[np.arange(len(votes)), self.values] + 1


class Tally(NamedTuple):
    """The counted votes of some queries."""

    votes: NDArray[np.float64]  # (queries, classes) of shares, or (queries, 1) of mean adjusted targets
    spreads: NDArray[np.float64]  # how far the adjusted targets stray from that mean
    reaches: NDArray[np.float64]  # the mean distance of the nearest few cases; infinite without any
    counts: NDArray[np.int64]  # how many cases voted

    def take(self, rows: Any) -> "Tally":
        return Tally._make(part[rows] for part in self)

    @classmethod
    def joined(cls, tallies: list["Tally"]) -> "Tally":
        return tallies[0] if len(tallies) == 1 else cls._make(map(np.concatenate, zip(*tallies, strict=True)))


class Method(NamedTuple):
    """How the stored rows are searched. By default, exactly."""

    algorithm: str = "auto"
    recall: float | None = None
    reduction: str | None = None
    reduced_width: int | None = None

    def _options(self, width: int) -> Options:
        recall = DEFAULT_RECALL if self.recall is None and self.reduction else self.recall
        # A caller cannot know beforehand how many dimensions the points will have.
        reduced_width = self.reduced_width
        if isinstance(reduced_width, Integral):
            reduced_width = min(reduced_width, width)
        return Options(recall, reduction=self.reduction, reduced_width=reduced_width)

    def check(self, metric: Metric) -> None:
        self._options(1).settled(self.algorithm, metric, np.zeros((1, 1)))

    def searcher(self, points: NDArray[Any], metric: Metric, layout: Any = None) -> Searcher:
        return Searcher(points, metric, self.algorithm, self._options(points.shape[1]), layout)


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """The stored rows in one space. Rows here are places in the `Arrangement`."""

    space: Space
    searcher: Searcher
    effects: NDArray[np.float64] | None
    outcomes: Outcomes

    @classmethod
    def of(
        cls, space: Space, placed: Placed, outcomes: Outcomes, method: Method, layout: Any = None
    ) -> "Neighbourhood":
        return cls(space, method.searcher(placed.points, space.metric, layout), placed.effects, outcomes)

    @cached_property
    def base_rate(self) -> NDArray[np.float64]:
        return self.outcomes.base_rate()

    @cached_property
    def _residuals(self) -> NDArray[np.float64]:
        return self.outcomes.values if self.effects is None else self.outcomes.values - self.effects

    def placed(self, places: NDArray[np.int64]) -> Placed:
        return Placed(self.searcher.take(places), None if self.effects is None else self.effects[places])

    def nearest(self, queries: Placed, scope: Scope, k: int, n_jobs: int | None) -> Nearest:
        return self.searcher.nearest(queries.points, min(k, len(self.searcher)), scope, n_jobs)

    def weigh(self, found: Nearest) -> Ballot:
        return weigh(found, self.space.weighting)

    def ballots(
        self, queries: Placed, scope: Scope, k: int, n_jobs: int | None
    ) -> Iterator[tuple[slice, Ballot]]:
        step = max(1, _VOTES_AT_ONCE // k)
        for first in range(0, len(queries.points), step):
            some = slice(first, first + step)
            yield some, self.weigh(self.nearest(queries.take(some), scope.of_queries(some), k, n_jobs))

    def tally(self, queries: Placed, scope: Scope, k: int, n_jobs: int | None) -> Tally:
        ballots = self.ballots(queries, scope, k, n_jobs)
        return Tally.joined([self.count(ballot, queries.take(some)) for some, ballot in ballots])

    def votes(self, ballot: Ballot, queries: Placed) -> NDArray[np.float64]:
        """What each query's neighbours say; the base rate for a query that has none."""
        if self.outcomes.classes is not None:
            votes = ballot.probabilities(self.outcomes.values, len(self.outcomes.classes))
        else:
            votes = ballot.means(self._residuals)[:, None]
            if queries.effects is not None:
                votes += queries.effects[:, None]
        votes[ballot.rows[:, 0] == NO_ROW] = self.base_rate
        return votes

    def count(self, ballot: Ballot, queries: Placed) -> Tally:
        votes, filled = self.votes(ballot, queries), ballot.rows != NO_ROW
        counts = filled.sum(axis=1)
        few = np.where(filled[:, :REACH_NEIGHBOURS], ballot.distances[:, :REACH_NEIGHBOURS], 0)
        reaches = np.where(counts, few.sum(axis=1) / counts.clip(1, REACH_NEIGHBOURS), np.inf)
        if self.outcomes.classes is not None:
            return Tally(votes, np.zeros(len(votes)), reaches, counts)
        centres = votes if queries.effects is None else votes - queries.effects[:, None]
        # Flatter weights, or one very near case would seem to be a unanimous vote.
        flatter = np.sqrt(ballot.weights)
        strays = np.einsum("qk,qk->q", flatter, np.abs(self._residuals[ballot.rows] - centres))
        return Tally(votes, strays / np.where(counts, flatter.sum(axis=1), 1), reaches, counts)
