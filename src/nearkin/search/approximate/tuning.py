"""Turning a recall into an effort, by measuring against exact search. No clock has a say."""

import math
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.target import GUESTS
from nearkin.metrics import Metric
from nearkin.search.contract import EVERY_ROW, Approximate, Nearest, Scope
from nearkin.search.options import MOST_SAMPLES
from nearkin.search.streaming import Streamed

TOLERANCE = 0.01  # unseen queries get at least the target less this ...
_STANDARD_ERRORS = 3.0  # ... unless the sample flatters by this much
_DEPTH = 128  # one exact search serves every k up to this
_SCOUTS = 128  # queries that find roughly the right effort, for the rest to confirm
_FINENESS = 1.06
_RARE = 0.97  # as a quantile
_FAR = 0.5  # past the farthest sample, as a share of its lead over the median one
_NEVER_TOO_SLOW_SECONDS = 1e-3
_LARGEST = 1e307  # infinite distances are taken as this, so that they can be subtracted


class Setting(NamedTuple):
    """An effort for some k, and what the samples showed with it."""

    effort: int
    recall: float
    rare: float  # the `remoteness` that few samples reach
    far: float  # and one that is well beyond them all


class CurvePoint(NamedTuple):
    """The recall and the speed, in one batch on this machine, that an effort gives."""

    effort: int
    recall: float
    queries_per_second: float


class Exam(NamedTuple):
    """Queries with the true distance of each one's k-th nearest row."""

    queries: NDArray[Any]
    scope: Scope
    k: int
    edges: NDArray[np.float64]

    def first(self, count: int) -> "Exam":
        return Exam(self.queries[:count], self.scope.of_queries(slice(count)), self.k, self.edges[:count])

    def recalls(self, structure: Approximate, effort: int) -> NDArray[np.float64]:
        """Of each query. A row that ties with the k-th is as good as it."""
        found = structure.nearest(self.queries, self.k, self.scope, None, effort)
        return (found.distances <= self.edges[:, None]).mean(axis=1)


def is_enough(recalls: NDArray[np.float64], target: float) -> bool:
    # Half a miss is added to the spread, so that a few perfect answers do not prove perfection.
    error = math.sqrt(recalls.var() * len(recalls) + 0.25) / len(recalls)
    return bool(recalls.mean() >= max(target, target - TOLERANCE + _STANDARD_ERRORS * error))


def least_passing(
    passes: Callable[[int], bool], guess: int, least: int, most: int, stride: float
) -> int | None:
    """Stride ever faster from a guess until the answer lies between two efforts, then halve the gap."""
    failing, passing, effort = least - 1, most + 1, min(max(guess, least), most)
    while True:
        failing, passing = (failing, effort) if passes(effort) else (effort, passing)
        if failing == most:
            return None
        if passing <= most and passing <= max(failing + 1, failing * _FINENESS):
            return passing
        if passing > most:
            effort = math.ceil(failing * stride)
        else:
            effort = int(passing / stride) if failing < least else round(math.sqrt(failing * passing))
        effort, stride = min(max(effort, failing + 1), passing - 1), min(stride**2, 2)


def remoteness(edges: NDArray[np.float64], queries: NDArray[Any], by_length: bool) -> NDArray[np.float64]:
    """The k-th distances of some queries, on one scale. Inner products grow `by_length` of the query."""
    if not by_length:
        return edges
    with np.errstate(all="ignore"):
        return edges / np.sqrt(np.einsum("ij,ij->i", queries, queries, dtype=np.float64)).clip(1e-300)


class AtMostEffort(NamedTuple):
    """A structure that then misses nothing. In place of a `Streamed`, it spares building another."""

    structure: Approximate
    rows: NDArray[Any]
    metric: Metric

    def nearest_with_cost(
        self, queries: Any, k: int, scope: Scope, n_jobs: int | None
    ) -> tuple[Nearest, float]:
        structure, effort = self.structure, self.structure.most_effort
        seconds = structure.seconds_per_query(1, effort, MOST_SAMPLES)
        return structure.nearest(queries, k, scope, n_jobs, effort), seconds


class Examiner:
    """Holds sample queries and their exact answers. Unless some are `given`, stored rows are the samples."""

    def __init__(self, exact: Streamed | AtMostEffort, given: NDArray[Any] | None, seed: int) -> None:
        self._exact, self._pool = exact, exact.rows if given is None else given
        self.by_length = exact.metric.name == "inner_product"
        # Shuffled, so that the first few stand for all.
        count = len(self._pool)
        self._picks = np.random.default_rng(seed).choice(count, min(count, MOST_SAMPLES), replace=False)
        self._truths: dict[int, NDArray[np.float64]] = {}  # the nearest distances, by how many there are
        self._exact_seconds = 0.0  # for one query of a batch; known once the first truth is

    def state(self) -> dict[str, Any]:
        """With the exact answers, another k can be tuned after loading without an exact search."""
        return {"picks": self._picks, "truth": self._truth(1), "exact_seconds": self._exact_seconds}

    def restore(self, state: Mapping[str, Any]) -> None:
        picks, truth = np.array(state["picks"]), np.array(state["truth"])
        if (picks.dtype, picks.ndim) != (np.int64, 1) or not 0 <= picks.min() <= picks.max() < len(
            self._pool
        ):
            raise ValueError("its sample queries are malformed")
        if (truth.dtype, truth.shape) != (np.float64, (len(picks), self._depth(1))):
            raise ValueError("the answers to its sample queries are malformed")
        self._picks, self._truths = picks, {self._depth(1): truth}
        self._exact_seconds = float(state["exact_seconds"])

    def exact_seconds(self, together: int) -> float:
        """The rough cost of one of `together` exact answers; a tile costs as much when it is not full."""
        self._truth(1)
        return self._exact_seconds * GUESTS / min(together, GUESTS)

    def _samples(self, count: int) -> tuple[NDArray[Any], Scope]:
        picks = self._picks[:count]
        return self._pool[picks], Scope(excluded=picks) if self._pool is self._exact.rows else EVERY_ROW

    def _depth(self, k: int) -> int:
        return min(max(_DEPTH, 1 << (k - 1).bit_length()), len(self._exact.rows) - 1)

    def _truth(self, k: int) -> NDArray[np.float64]:
        if (depth := self._depth(k)) not in self._truths:
            # The recall of a query varies less at a larger k, so fewer samples do.
            queries, scope = self._samples(max(2 * _SCOUTS, MOST_SAMPLES * _DEPTH // depth))
            found, seconds = self._exact.nearest_with_cost(queries, depth, scope, None)
            if depth == self._depth(1):
                self._exact_seconds = seconds
            self._truths[depth] = found.distances
        return self._truths[depth]

    def _exam(self, k: int) -> Exam:
        truth = self._truth(k)
        return Exam(*self._samples(len(truth)), k, truth[:, k - 1])

    def _most_effort(self, structure: Approximate, k: int, least: int) -> int:
        """Past the point where exact search is much quicker, more effort is of no use."""
        affordable, most = max(4 * self.exact_seconds(MOST_SAMPLES), _NEVER_TOO_SLOW_SECONDS), least
        while (
            most < structure.most_effort and structure.seconds_per_query(k, most, MOST_SAMPLES) < affordable
        ):
            most = min(2 * most, structure.most_effort)
        return most

    def setting(self, structure: Approximate, k: int, least: int, target: float) -> Setting | None:
        """The least effort that reaches the target, if any does. There must be more than k rows."""
        exam, most = self._exam(k), self._most_effort(structure, k, least)
        scouts, recalls = exam.first(_SCOUTS), cache(lambda effort: exam.recalls(structure, effort))
        guess = least_passing(lambda e: scouts.recalls(structure, e).mean() >= target, least, least, most, 2)
        effort = least_passing(lambda e: is_enough(recalls(e), target), guess or most, least, most, 1.12)
        if effort is None:
            return None
        edges = remoteness(exam.edges, exam.queries, self.by_length)
        middle, rare, last = np.quantile(edges.clip(-_LARGEST, _LARGEST), [0.5, _RARE, 1])
        limits = np.nextafter([rare, last + _FAR * (last - middle)], np.inf)
        return Setting(effort, float(recalls(effort).mean()), *limits.tolist())

    def curve(self, structure: Approximate, k: int, least: int, chosen: int) -> list[CurvePoint]:
        """Efforts on both sides of the chosen one, up to where nearly nothing is missed."""
        exam, points = self._exam(k), []
        most = max(self._most_effort(structure, k, least), chosen)
        ladder = {min(max(round(chosen * 2 ** (rung / 2)), least), most) for rung in range(-6, 9)}
        exam.recalls(structure, chosen)  # the first search after loading has more to do
        for effort in sorted(ladder):
            began = time.perf_counter()
            recall = float(exam.recalls(structure, effort).mean())
            points.append(CurvePoint(effort, recall, len(exam.edges) / (time.perf_counter() - began)))
            if recall >= 0.999 and effort >= chosen:
                break
        return points
