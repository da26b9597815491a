"""What every search structure is asked, and what it answers."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

NO_ROW = -1

Order = Literal["distance", "row"]  # of each query's rows within a radius; equal distances go by row


class Scope(NamedTuple):
    """The stored rows that a search may return. A part that is None restricts nothing."""

    allowed: NDArray[np.bool_] | None = None  # per stored row
    start: NDArray[np.int64] | None = None  # per query: the first row that counts
    stop: NDArray[np.int64] | None = None  # per query: the row after the last that counts
    excluded: NDArray[np.int64] | None = None  # per query: one row to leave out, or NO_ROW

    def of_queries(self, which: Any) -> "Scope":
        """The scope of some of the queries."""
        return Scope(self.allowed, *(None if part is None else part[which] for part in self[1:]))

    def of_rows(self, first: int, stop: int) -> "Scope":
        """The scope within a run of stored rows, renumbered from zero."""
        allowed = None if self.allowed is None else self.allowed[first:stop]
        return Scope(allowed, *(None if part is None else part - first for part in self[1:]))


EVERY_ROW = Scope()


class Nearest(NamedTuple):
    """The k nearest rows of each query, ordered by (distance, row); both arrays are (queries, k).

    Where a scope leaves a query fewer than k rows, the rest are NO_ROW at infinite distance.
    Public interfaces never pass those on.
    """

    distances: NDArray[np.float64]
    rows: NDArray[np.int64]


class Within(NamedTuple):
    """The rows within a radius. Those of query i are `offsets[i]:offsets[i + 1]`."""

    distances: NDArray[np.float64]
    rows: NDArray[np.int64]
    offsets: NDArray[np.int64]


class Structure(Protocol):
    """An unchanging arrangement of some rows. Its input has been checked, and k is at most the row count."""

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None) -> Nearest: ...

    def within(
        self, queries: Any, radii: NDArray[np.float64], scope: Scope, n_jobs: int | None, order: Order
    ) -> Within: ...


class Approximate(Protocol):
    """A structure that may miss rows, and misses fewer the more effort it is given.

    It is built as `Kind(space, seed=..., progress=..., **its_own_options)`, where `progress` is to be told
    the fraction built, or from a saved `state` as `Kind.restore(space, state)`, which must check all that a
    kernel would trust. A line in `options.KINDS` gives it a name, and with that everything else.
    """

    most_effort: int  # beyond this, nothing more is gained; a class may add `is_exact_at_most_effort = True`

    def nearest(self, queries: Any, k: int, scope: Scope, n_jobs: int | None, effort: int) -> Nearest:
        """True distances, in order. A query for which too few rows were found may end in NO_ROW."""

    def seconds_per_query(self, k: int, effort: int, together: int) -> float:
        """A rough cost on one thread, when a call has `together` queries."""

    def state(self) -> Mapping[str, Any]:
        """Arrays and JSON values that mean the same on every CPU."""
